"""Recordings that hold only some of a model's outputs and intermediates, in every form."""

import json
import os
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphs import parse
from lockstep import LockstepError
from lockstep._inputs.gathering import gather_recordings
from lockstep._model.loading import to_model

TWO = to_model(parse("(float[N] x) => (float[N] y, float[N] z) { hidden = Relu (x)  y = Neg (hidden)  z = Abs (y) }"))
ONE = to_model(parse("(float[N] x) => (float[N] y) { hidden = Relu (x)  y = Neg (hidden) }"))
VALUE = np.float32([0.5, 2, 3])


def written(path, content):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    Path(path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def npy(path):
    np.save(written(path, ""), VALUE)
    return path


def npz(name):
    np.savez("some.npz", **{name: VALUE})
    return "some.npz"


def message(name):
    return onnx.numpy_helper.from_array(VALUE, name).SerializeToString()


FORMS = {
    "dict": lambda name: {name: VALUE},
    "dict of lists": lambda name: {name: VALUE.tolist()},
    "list of dicts": lambda name: [{name: VALUE}],
    "dict of paths": lambda name: {name: npy("some.npy")},
    "data frame": lambda name: pytest.importorskip("pandas").DataFrame({name: VALUE}),
    "npz": npz,
    "npy": lambda name: npy(f"{name}.npy"),
    "NAME=FILE": lambda name: [f"{name}={npy('some.npy')}"],
    "pb": lambda name: written("some.pb", message(name)),
    "data set": lambda name: os.path.dirname(written("set/output_0.pb", message(name))),
    "folder": lambda name: os.path.dirname(npy(f"folder/{name}.npy")),
    "json": lambda name: written("some.json", json.dumps({name: VALUE.tolist()})),
    "json records": lambda name: written("some.json", json.dumps([{name: v} for v in VALUE.tolist()])),
    "csv": lambda name: written("some.csv", f"{name}\n0.5\n2\n3\n"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("model", "name"), [(TWO, "z"), (TWO, "hidden"), (ONE, "hidden")], ids=["z", "two", "one"])
def test_one_tensor_is_a_recording(form, model, name):
    (values,), _ = gather_recordings(model, FORMS[form](name))
    assert list(values) == [name]
    np.testing.assert_array_equal(values[name], VALUE, strict=True)


def test_a_column_that_is_no_tensor_is_told_of():
    (values,), notes = gather_recordings(TWO, written("some.csv", "z,why\n1,2\n"))
    assert list(values) == ["z"] and notes == ["No output takes the column 'why'."]


def test_the_columns_of_an_only_output_may_be_named_as_an_intermediate():
    model = to_model(parse("(float[N,2] x) => (float[N,2] y) { a = ReduceSum <keepdims = 0> (x)  y = Div (x, a) }"))
    (values,), _ = gather_recordings(model, written("some.csv", "a,b\n0.25,0.75\n"))
    assert {name: value.tolist() for name, value in values.items()} == {"y": [[0.25, 0.75]]}


def test_an_intermediate_before_a_map_is_not_taken_for_the_map():
    model = parse("(float[1,2] x) => (seq(map(int64, float)) y) { p = Relu (x)  y = ai.onnx.ml.ZipMap (p) }")
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 1))
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("classlabels_int64s", [0, 1]))
    (values,), _ = gather_recordings(to_model(model), written("some.json", '{"p": [[1, 2]]}'))
    assert values["p"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (dict, "the recording holds nothing that a node of the model computes; the outputs are 'y'"),
        (list, "holds nothing"),
        (lambda: {"x": VALUE}, "holds nothing .* only 'x'"),
        (lambda: npz("logits"), r"some\.npz: the recording holds nothing .* only 'logits'; the outputs are 'y'.*'z'"),
        (lambda: written("some.json", '{"hiden": [1]}'), r"some\.json: .* nothing .* Did you mean 'hidden'"),
        (lambda: written("some.csv", "p,q\n1,2\n"), r"some\.csv: it has no column for 'y', 'z'"),
        (lambda: [{"y": VALUE}, {}], "set 1 of the recording holds nothing"),
        (lambda: {"y": VALUE, "hiden": VALUE}, "holds 'hiden', which no node .* Did you mean 'hidden'"),
        (lambda: [VALUE], "2 outputs, but 1 are given; give them by name"),
        (lambda: 7, "not int"),
    ],
)
def test_a_recording_of_something_else_is_refused(make, words):
    with pytest.raises(LockstepError, match=words):
        gather_recordings(TWO, make())
