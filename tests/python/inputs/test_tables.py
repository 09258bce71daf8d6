"""CSV as people and their programs write it."""

import re

import numpy as np
import onnx
import pandas
import pytest

import lockstep
from faults import honest
from input_files import lists, read, read_text, taking
from lockstep._cli.main import main

MATRIX = "float[N,3] x"
ROWS = [{"x": [[1.5, -2, 3], [0.25, None, 6000]]}]
COLUMNS = "float[N,1] fare__usd_, string[N,1] town, int64[N,1] id"


@pytest.mark.parametrize(
    "text",
    [
        "1.5,-2,3\n0.25,,6e3",
        "a,b,c\r\n1.5,-2,3\r\n\r\n0.25,NaN,6000\r\n\r\n",
        "a,b,c\r1.5,-2,3\r0.25,NA,6000\r",
        "a;b;c\n1,5;\N{MINUS SIGN}2;3\n0,25;;6000\n;;\n",
        "1,5;-2,0;3,0\n0,25;#N/A;6000,0\n",
        "a\tb\tc\n1,500\t-2\t3\n0,250\t\t6000\n",
        "a|b|c\n 1.5 | -2 | +3\n.25|null|6000.\n",
        '"a, in m","b","c"\n"1,5","-2","3"\n"0,25","","6000"\n',
        "sep=;\na;b;c\n1.5;-2;3\n0.25;;6000\n",
        "a,b,c,\n1.5,-2,3,\n0.25,,6000,\n",
        ",a,b,c\n0,1.5,-2,3\n1,0.25,,6000\n",
        "Unnamed: 0,a,b,c\n0,1.5,-2,3\n1,0.25,,6000\n",
        ",0,1,2\n0,1.5,-2,3\n1,0.25,,6000\n",
        "0,1,2\n1.5,-2.0,3.0\n0.25,,6000.0\n",
        "x2,label,x0,x1\n3,yes,1.5,-2\n6000,no,0.25,\n",
        "Measured in May,,\n\na,b,c\n1.5,-2,3\n0.25,,6000\n",
        "# a b c\n1.5e+00  -2 3\n0.25 nan 6000 \n",
    ],
)
def test_one_input_of_several_columns(text):
    assert lists(read_text(MATRIX, "x.csv", text)) == ROWS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", ",;\t|")
def test_columns_go_by_their_header(encoding, separator):
    frame = pandas.DataFrame(
        {"id": [2**53 + 1, 7, 8], "paid": True, "Town": ['Köln, "Süd"\n1;2', "1,5", ""], "fare (USD)": [0.5, None, 2]}
    )
    expected = {
        "fare__usd_": [[0.5], [None], [2]],
        "town": [[town] for town in frame.Town],
        "id": [[2**53 + 1], [7], [8]],
    }
    data = read_text(COLUMNS, "x.csv", frame.to_csv(sep=separator, decimal="," if separator == ";" else "."), encoding)
    assert lists(data) == lists(read(COLUMNS, frame)) == [expected]
    assert data.notes == [
        *["A file that is not UTF-8 was read as windows-1252."] * (encoding == "cp1252"),
        "No input takes the column 'paid'.",
        "The input 'fare__usd_' has 1 missing value, read as NaN.",
    ]


@pytest.mark.parametrize(
    ("declared", "text", "expected"),
    [
        (COLUMNS, "2.5,Rome,7", [{"fare__usd_": [[2.5]], "town": [["Rome"]], "id": [[7]]}]),
        (
            "float[N] a, string[N] b",
            "16.5;well, yes\n-6.75;O'Hare",
            [{"a": [16.5, -6.75], "b": ["well, yes", "O'Hare"]}],
        ),
        ("float[N] a, float[N] A", "A,a\n1,2", [{"a": [2], "A": [1]}]),
        ("float[N,2] v, bool[N] on", "on,v[1],v[0]\nTRUE,2,1", [{"v": [[1, 2]], "on": [True]}]),
        ("float[1,2] x", "1,2\n3,4", [{"x": [[1, 2]]}, {"x": [[3, 4]]}]),
        ("float[2] x", "1,2\n3,4", [{"x": [1, 2]}, {"x": [3, 4]}]),
        ("float[N] x", "1,2,3", [{"x": [1, 2, 3]}]),
        ("float[N] x", "1\n2\n3", [{"x": [1, 2, 3]}]),
        ("float[N,1] x", 'my size\n1,5\n""\n2', [{"x": [[1.5], [None], [2]]}]),
        ("float[N,1,2,2] x", "1,2,3,4", [{"x": [[[[1, 2], [3, 4]]]]}]),
        ("float[1,T,2] x", "1,2\n3,4", [{"x": [[[1, 2], [3, 4]]]}]),
        ("int64[2,3] x", "0,1,2\n3,4,5", [{"x": [[0, 1, 2], [3, 4, 5]]}]),
        (MATRIX, "1,,\n4,5,6", [{"x": [[1, None, None], [4, 5, 6]]}]),
        ("string[N] text", "text\nwell, yes\nno, NA", [{"text": ["well, yes", "no, NA"]}]),
        ("map(string, float) x", "p,q\n1,\n3,4", [{"x": {"p": 1}}, {"x": {"p": 3, "q": 4}}]),
        ("map(int64, float) x", "0,5\n1,2", [{"x": {0: 1, 5: 2}}]),
    ],
)
def test_rows_take_the_declared_shape(declared, text, expected):
    assert lists(read_text(declared, "x.csv", text)) == expected


@pytest.mark.parametrize(
    ("declared", "text", "message"),
    [
        (MATRIX, "", "it is empty"),
        (MATRIX, "a,b,c\n", "a header, but no values"),
        (MATRIX, "1,2,3\n\n4,5\n", "line 3 has 2 cells, but line 1 has 3"),
        (MATRIX, "1,2,3\n4,5,6\ntotal\n", "line 3 has 1 cell"),
        (MATRIX, "1,2o,3\n4,5,6\n", "line 1, column 2: '2o' is not a number"),
        (MATRIX, "a,b,c\n1_0,2,3\n", "line 2, column 1 ('a'): '1_0' is not a number"),
        (MATRIX, 'a,b,c\n1,2,3\n"4,5,6\n', "line 3: unexpected end of data"),
        (
            MATRIX,
            "a,b,c,kind\n1,2,3,rose\n",
            "1 row of 4 columns ('a', 'b', 'c', 'kind'), but the input 'x' is float32[N,3]",
        ),
        (MATRIX, "1,234;2;3\n", "line 1, column 1: '1,234' may have a decimal comma or group thousands"),
        (MATRIX, "1,5;2;3\n1.234;5;6\n", "line 2, column 1 has a point: '1.234'"),
        (MATRIX, "0,1,2\n3,4,5\n", "may be values or the header that pandas writes"),
        ("float[N,1] x", "1,5\n2,5\n", "2 rows of 2 columns"),
        ("string[N] text", "good\nbad\n", "may be a header or values"),
        (COLUMNS, "town,id\nRome,1\n", "no column for 'fare__usd_', only 'town', 'id'"),
        (COLUMNS, "fare__usd_,town,id,id\n1,Rome,1,2\n", "the columns 3 and 4 both name the input 'id'"),
        (COLUMNS, 'fare__usd_,town,id\n1,"New\nYork",1\n2,Rome,\n', "line 4, column 3 ('id'): '' is a missing value"),
        (COLUMNS, "1,Rome\n", "2 columns with no header"),
        ("map(string, float) x", "p,q\n,1\nmuch,2", "line 3, column 1 ('p'): 'much' is not a number"),
    ],
)
def test_what_is_wrong_or_unclear_is_refused(declared, text, message):
    with pytest.raises(lockstep.LockstepError, match=f"x.csv: .*{re.escape(message)}"):
        read_text(declared, "x.csv", text)


def test_what_may_surprise_gets_a_note():
    assert "which stay: 'Rome '" in read_text(COLUMNS, "x.csv", "fare__usd_, town, id\n1, Rome , 2\n").notes[0]
    assert "column named '2o'" in read_text("float[N,1] x", "x.csv", "2o\n3\n").notes[0]
    assert "in the table's order" in read_text(MATRIX, "x.csv", "c,b,a\n1,2,3\n").notes[0]


def test_a_number_is_no_header_even_if_it_names_the_input():
    model = taking("float[N,1] x")
    model.graph.input[0].name = model.graph.node[0].input[0] = "0"
    np.savetxt("x.csv", [0, 7], fmt="%d")
    assert lockstep.check(model, "x.csv", honest).inputs[0].shape == [2, 1]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("text", ["Köln", "°C ©", "ÄÖÜ", "€5 Š™", "í"])
def test_a_short_text_keeps_its_letters(encoding, text):
    """Detectors that go by statistics take some of these for the other encoding."""
    assert lists(read_text("string[N] town", "x.csv", f"town\n{text}\n", encoding)) == [{"town": [text]}]


@pytest.mark.parametrize("encoding", ["utf-32", "utf-16-le"])
def test_an_encoding_that_is_not_read_is_named(encoding):
    with pytest.raises(lockstep.LockstepError, match=r"x\.csv: it holds NUL bytes.*save it as UTF-8"):
        read_text(MATRIX, "x.csv", "1,2,3\n", encoding)


def test_text_that_is_cut_within_a_letter_is_refused(tmp_path):
    (tmp_path / "x.csv").write_bytes("1,2,3".encode("utf-16")[:-1])
    with pytest.raises(lockstep.LockstepError, match=r"x\.csv: it is not valid utf-16"):
        read(MATRIX, "x.csv")


def test_run_joins_the_outputs_of_rows(capsys):
    onnx.save(taking("float[1,2] x"), "model.onnx")
    np.savetxt("x.txt", [[1, 2], [3, 4], [5, 6]])
    assert main(["run", "model.onnx", "--inputs", "x.txt", "--output", "y.npz"]) == 0
    assert np.load("y.npz")["x_out"].tolist() == [[1, 2], [3, 4], [5, 6]]
    assert "each of the 3 rows is a data set" in capsys.readouterr().out


def test_a_pipeline_predicts_from_its_own_table():
    from skl2onnx import to_onnx
    from sklearn.compose import make_column_transformer
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    frame = pandas.DataFrame({"size (m2)": np.float32([30.5, 80, 55, 120]), "town": ["Köln", "Rome", "Rome", "Oslo"]})
    steps = make_column_transformer((StandardScaler(), [0]), (OneHotEncoder(sparse_output=False), [1]))
    pipeline = make_pipeline(steps, LinearRegression()).fit(frame, [1, 4, 2, 9])
    onnx.save(to_onnx(pipeline, frame[:1]), "model.onnx")
    frame[["town", "size (m2)"]].to_csv("x.csv", sep=";", decimal=",", encoding="utf-8-sig")
    assert main(["run", "model.onnx", "--inputs", "x.csv", "--output", "y.npz"]) == 0
    np.testing.assert_allclose(np.load("y.npz")["variable"].ravel(), pipeline.predict(frame), rtol=1e-5)
