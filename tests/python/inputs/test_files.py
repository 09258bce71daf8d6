"""Which file holds which input, JSON, and the commands."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import lockstep
from faults import honest
from graphs import normal, parse
from input_files import lists, read, read_text, taking
from lockstep._cli.main import main

PAIR = "float[N] a, float[N] b"
CAFFE2 = Path(__file__).parents[2] / "data" / "caffe2" / "fc-transposed"


def save(path, *values, name=None):
    if path.endswith(".pb"):
        onnx.save_tensor(onnx.numpy_helper.from_array(np.float32(values), name), path)
    else:
        np.save(path, np.float32(values))
    return path


@pytest.mark.parametrize(
    "source",
    [
        lambda: [save("1.npy", 1), save("2.pb", 2)],
        lambda: [save("b.npy", 2), save("a.npy", 1)],
        lambda: [save("a.pb", 2, name="b"), save("other.npy", 1)],
        lambda: ["b=" + save("a.pb", 2, name="a"), "a=" + save("k=v.npy", 1)],
        lambda: {"b": save("2.npy", 2), "a": Path(save("1.npy", 1))},
        lambda: [save("b.npy", 2), save("a.pb", 1)] and ".",
        lambda: [np.savez("some.npz", a=np.float32([1])) or "some.npz", save("b.npy", 2)],
        lambda: [np.savez("some.npz", a=np.float32([1]), c=0) or "a=some.npz", save("b.npy", 2)],
    ],
)
def test_a_file_for_each_input(source):
    assert lists(read(PAIR, source())) == [{"a": [1], "b": [2]}]


def test_a_name_may_hold_anything():
    model = taking("float[N] x")
    model.graph.input[0].name = model.graph.node[0].input[0] = "serving/k=v:0"
    assert lockstep.check(model, "serving/k=v:0=" + save("lr=1.npy", 3), honest).inputs[0].name == "serving/k=v:0"


def test_more_files_of_the_same_inputs_are_more_sets():
    assert lists(read("float[N] x", [save("1.npy", 1), save("2.npy", 2, 3)])) == [{"x": [1]}, {"x": [2, 3]}]


def test_text_is_the_value_of_a_string_input():
    assert lists(read("string x", {"x": "a.npy"})) == lists(read("string x", ["a.npy"])) == [{"x": "a.npy"}]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: save("1.npy", 1), "1.npy: which of 'a' (float32[N]), 'b' (float32[N]) is it?"),
        (lambda: save("a.npy", 1), "a.npy: the input 'b' is missing"),
        (lambda: "c=" + save("1.npy", 1), "1.npy: the model has no input 'c'"),
        (lambda: "a=absent.npy", "absent.npy: No such file"),
        (lambda: [np.savez("ab.npz", a=[1], b=[2]) or "ab.npz", save("b.npy", 2)], "both ab.npz and b.npy hold"),
        (lambda: [save("a.npy", 1), "a=a.npy", save("b.npy", 2)], "2 of 'a', 1 of 'b'"),
        (lambda: Path("a.pb").write_bytes(b"\xff" * 9) and "a.pb", "a.pb: "),
        (lambda: Path("a.dat").write_bytes(b"\x89\0\r\n") and "a.dat", "a.dat: it is not an .npz, .npy, .pb, JSON"),
        (lambda: ".", "holds no input_N.pb files"),
    ],
)
def test_unclear_files_are_refused(source, message):
    with pytest.raises(lockstep.LockstepError, match=re.escape(message)):
        read(PAIR, source())


def test_an_npz_may_not_expand_without_limit(monkeypatch):
    monkeypatch.setattr(lockstep.limits, "_FREE_EXPANSION", 0)
    np.savez_compressed("x.npz", x=np.zeros(1 << 20, np.float32))
    with pytest.raises(lockstep.limits.LimitError, match=r"x\.npz: .*--max-expansion"):
        read("float[N] x", "x.npz")


COLUMNS = "float[N,1] age, string[N,1] sex"
PEOPLE = [{"age": [[29], [None]], "sex": [["f"], ["m"]]}]


@pytest.mark.parametrize(
    ("declared", "text", "expected"),
    [
        (PAIR, '{"b": [2], "a": [NaN, null, "NaN", "1.5"]}', [{"a": [None, None, None, 1.5], "b": [2]}]),
        (PAIR, '[{"a": [1], "b": [2]}, {"a": [], "b": [4]}]', [{"a": [1], "b": [2]}, {"a": [], "b": [4]}]),
        (PAIR, '{"a": [1], "b": [2]}\n{"a": [3], "b": [4]}\n', [{"a": [1], "b": [2]}, {"a": [3], "b": [4]}]),
        ("float[N,2] x", "\ufeff[[1, 2], [3, 4]]", [{"x": [[1, 2], [3, 4]]}]),
        ("float[N,2] x", "[1, 2]", [{"x": [[1, 2]]}]),
        ("float[1,2,2] x", '{"x": [1, 2, 3, 4]}', [{"x": [[[1, 2], [3, 4]]]}]),
        ("float[1,2] x", "[[1, 2], [3, 4]]", [{"x": [[1, 2]]}, {"x": [[3, 4]]}]),
        ("float[N,2] x", '[{"p": 1, "q": 2}, {"q": 4, "p": 3}]', [{"x": [[1, 2], [3, 4]]}]),
        ("float x, bool flag", '{"x": 2, "flag": true}', [{"x": 2, "flag": True}]),
        (COLUMNS, '[{"sex": "f", "age": 29, "id": 7}, {"sex": "m"}]', PEOPLE),
        (COLUMNS, '{"age": [29, null], "sex": ["f", "m"]}', PEOPLE),
        (COLUMNS, '{"age": {"0": 29, "1": null}, "sex": {"0": "f", "1": "m"}}', PEOPLE),
        (COLUMNS, '{"columns": ["sex", "age"], "index": [0, 1], "data": [["f", 29], ["m", null]]}', PEOPLE),
        ("map(string, float) x", '{"p": 1, "x": 2}', [{"x": {"p": 1, "x": 2}}]),
        ("map(int64, float) x", '{"x": {"7": 1}}', [{"x": {7: 1}}]),
        ("map(string, float) x", '[{"p": 1}, {"q": 2}]', [{"x": {"p": 1}}, {"x": {"q": 2}}]),
        ("seq(float[N]) x", "[[1], [2, 3]]", [{"x": [[1], [2, 3]]}]),
        ("optional(float[N]) x", '{"x": null}', [{"x": None}]),
    ],
)
def test_json_layouts(declared, text, expected):
    assert lists(read_text(declared, "x.json", text)) == expected


@pytest.mark.parametrize(
    ("declared", "text", "message"),
    [
        (PAIR, "[[1], [2]]", "give them by name"),
        (PAIR, '{"a": [1],\n "b": [2,]}', "line 2, column 10: it is not valid JSON"),
        (PAIR, '{"a": [1], "a": [2]}', "the key 'a' twice"),
        (PAIR, '[{"a": [1], "b": [2]}, {"a": [1], "b": ["two"]}]', "set 1: the input 'b': at [0], 'two' is not"),
        (PAIR, " ", "it is empty"),
        (PAIR, "[" * 100_000, "nests too deeply"),
        ("float[N,2] x", '{"y": [1, 2]}', "no input 'y'"),
        ("float[N,M] x", "[[1, 2], [3]]", "differ in length"),
        ("float[N,M] x", "[1, 2]", "is float32[2], but the model expects float32[N,M]"),
        (COLUMNS, '[{"age": 1, "sex": 2}]', "record 1, 'sex': 2 is not text"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_json_is_refused(declared, text, message):
    with pytest.raises(lockstep.LockstepError, match=f"x.json: .*{re.escape(message)}"):
        read_text(declared, "x.json", text)


@pytest.fixture
def product():
    model = parse("(float[N,2] a, float[N,2] b) => (float[N,2] y) { t = Mul (a, b) y = Relu (t) }")
    onnx.save(model, "model.onnx")
    a, b = normal(3, 2), normal(3, 2, seed=1)
    np.save("first.npy", a.astype(float))
    np.savetxt("second.csv", b, delimiter=",")
    return a * b


FLAGS = ["--inputs", "b=second.csv", "--inputs", "a=first.npy"]


@pytest.mark.parametrize(
    "command",
    [
        ["run", "model.onnx"],
        ["check", "model.onnx", "--runtime", "lockstep"],
        ["diff", "model.onnx", "model.onnx"],
        ["precision", "model.onnx"],
        ["reduce", "model.onnx", "--while", "true"],
        ["convert", "model.onnx", "--opset", "18", "--output", "new.onnx"],
    ],
)
def test_every_command_takes_files(product, command, capsys):
    assert main([*command, *FLAGS]) == 0
    Path("second.csv").write_text("1,2\n3,1e40\n")
    assert main([*command, *FLAGS]) == 2
    assert "second.csv: line 2, column 2: '1e40' does not fit float32" in capsys.readouterr().err


def test_recorded_outputs_come_in_the_same_formats(product, capsys):
    np.savetxt("y.csv", np.maximum(product, 0), delimiter=";")
    assert main(["check", "model.onnx", *FLAGS, "--outputs", "y.csv"]) == 0
    assert "'a' was converted from float64 to float32" in capsys.readouterr().out
    Path("t.json").write_text(json.dumps((product * 1.01).tolist()))
    assert main(["check", "model.onnx", *FLAGS, "--outputs", "y.csv", "--outputs", "t=t.json"]) == 1
    assert "Mul 't'" in capsys.readouterr().out


def test_a_model_that_is_not_onnx_takes_its_shapes_from_any_file():
    arrays = dict(np.load(CAFFE2 / "inputs.npz"))
    Path("x.json").write_text(json.dumps({name: array.tolist() for name, array in arrays.items()}))
    for name, array in arrays.items():
        np.save(f"{name}.npy", array)
    for inputs in ("x.json", [f"{name}={name}.npy" for name in arrays]):
        assert lockstep.convert(CAFFE2, inputs=inputs, expected=CAFFE2 / "outputs.npz").verdict == "ok"
