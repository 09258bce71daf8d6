"""What spreadsheets add to a table: formatted numbers, headings, totals and footnotes."""

import re
from pathlib import Path

import numpy as np
import pytest

import lockstep
from graphs import parse
from input_files import lists, read, read_text

MATRIX = "double[N,3] x"
ROWS = "1211.35,-2.5,3\n0.25,7.5,1500\n4.5,1.5,2\n"
RIGHT = [{"x": [[1211.35, -2.5, 3], [0.25, 7.5, 1500], [4.5, 1.5, 2]]}]
NAMED = "shop,a,b,c\nAldi,1211.35,-2.5,3\nTotal,0.25,7.5,1500\nSpar,4.5,1.5,2\n"


@pytest.mark.parametrize(
    "text",
    [
        '"1,211.35",(2.5),3\n0.25,7.5,"1,500"\n4.5,1.5,2\n',
        "1.211,35;2,5-;3\n0,25;7,5;1.500\n4,5;1,5;2\n",
        "1\xa0211,35 €;-2,5 €;3\n0,25;7,5;1 500\n4,5;1,5;2\n",
        "$1'211.35;-$2.50;\N{FULLWIDTH DIGIT THREE}\n0.25;7.5;1'500\n4.5;1.5;2\n",
        "2021,2022,2023\n" + ROWS,
        "2023,2020,2010\n1211.35,-2.5,3.0\n0.25,7.5,1500.0\n4.5,1.5,2.0\n",
        "a,b,c\nkg,m,-\n" + ROWS,
        "Size,,Mass\nx0,x1,x2\n" + ROWS,
        "Exported,2024-01-31\nRows,3\na,b,c\n" + ROWS,
        "```csv\na,b,c\n" + ROWS + "```\n",
        "a,b,c\n" + ROWS.replace("\n", "\n# later\na,b,c\n", 1) + "Source: the till,,\n",
        "a,b,c\n" + ROWS + "Total,6.5,1505\n",
        NAMED,
        NAMED.replace("a,b,c", "2021,2022,2023", 1),
        NAMED + 'Grand Total:,"1,216.1",6.5,"1,505"\n',
        NAMED + ",1216.1,6.5,1505\n",
        NAMED + "Sum,1216.1,6.5,1505\nAverage,405.37,2.17,501.67\n",
        NAMED.replace("Total", "Lidl").replace("Spar", "Subtotal,1211.6,5,1503\nSpar") + "Total,1216.1,6.5,1505\n",
        NAMED.replace("Total", "Lidl").replace("Aldi", "Total,1216.1,6.5,1505\nAldi"),
        ",a,b,c\n0,1211.35,-2.5,3\n1,0.25,7.5,1500\n2,4.5,1.5,2\nTotal,1216.1,,0.4\n",
    ],
)
def test_only_the_samples_are_read(text):
    assert lists(read_text(MATRIX, "x.csv", text)) == RIGHT


@pytest.mark.parametrize(
    ("declared", "text", "right"),
    [
        ("string[N] shop, float[N] a", "shop,a\nEsso,1\nAral,2\nTotal,3\n", {"shop": ["Esso", "Aral"], "a": [1, 2]}),
        (
            "string[N] k, float[N] a",
            "k,a\nlow,1\nhigh,3\nAverage,2\n",
            {"k": ["low", "high", "Average"], "a": [1, 3, 2]},
        ),
        ("float[N] a", "film,a\nUp,1\nTotal Recall,5\n", {"a": [1, 5]}),
        ("float[N,2] x", "1,2\n1,2\n2,4\n", {"x": [[1, 2], [1, 2], [2, 4]]}),
        ("float[N,2] x", "2001,2002\n1999,2010\n", {"x": [[2001, 2002], [1999, 2010]]}),
        ("float[2,2] x", "2001,2002\n0.5,1.5\n", {"x": [[2001, 2002], [0.5, 1.5]]}),
        ("float[N,3] x", "1,2,3\n4.5,5.5,6.5\n", {"x": [[1, 2, 3], [4.5, 5.5, 6.5]]}),
        ("int64[N] n", 'n\n"1,500"\n7\n', {"n": [1500, 7]}),
    ],
)
def test_samples_that_only_look_like_something_else_stay(declared, text, right):
    assert lists(read_text(declared, "x.csv", text)) == [right]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NAMED.replace("Total", "Lidl") + "Total,9,9,9\n", "line 5 is named 'Total', but is not the sum of the rows"),
        (ROWS + "1216.1,6.5,1505\n", "line 4 is the sum of the rows above, so it may be their total"),
        ("1,2,3\n" + "0.5,1.5,2.5\n" * 3, "its first line is unlike the rows below, so 1 may be a value or a column's"),
        ("101,205,307\n" + "0.5,1.5,2.5\n" * 3, "its first line is unlike the rows below"),
        ("a,b,c\n1,12%,3\n", "line 2, column 2 ('b'): '12%' may stand for that number or for a hundredth"),
        ("a;b;c\n1;1.500;3\n2;950;4\n", "line 2, column 2 ('b'): '1.500' may have a decimal point or group thousands"),
        ('a,b,c\n"1,211.35","2,5",3\n', "line 2, column 2 ('b'): '2,5' has a decimal comma, but line 2, column 1"),
        ('a,b,c\n1,"12,34.5",3\n', "line 2, column 2 ('b'): '12,34.5' is not a number"),
        ("a,b,c\n1,31.01.2024,3\n", "line 2, column 2 ('b'): '31.01.2024' is not a number"),
    ],
)
def test_what_is_unclear_is_refused(text, message):
    with pytest.raises(lockstep.LockstepError, match=re.escape(f"x.csv: {message}")):
        read_text(MATRIX, "x.csv", text)


def test_text_takes_the_spelling_of_the_models_categories():
    model = parse("(string[N,1] town) => (y) { y = Equal (town, known) }", 19, known=np.array(["Köln", "Oslo"], object))
    Path("x.csv").write_text("town\nKo\N{COMBINING DIAERESIS}ln\nOslo \nOSLO\n", "utf-8")
    data = read(model, "x.csv")
    assert lists(data) == [{"town": [["Köln"], ["Oslo"], ["OSLO"]]}]
    assert "'OSLO', which stays, though the model knows only 'Oslo'" in data.notes[1]
