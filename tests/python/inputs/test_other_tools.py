"""Tensors as other tools keep them: safetensors, raw files, and the JSON of Polygraphy, trtexec and KServe."""

import base64
import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import lockstep
from graphs import parse
from input_files import lists, read, read_text

PAIR = "float[N,2] a, int64[1] b"
VALUES = {"a": np.float32([[1.5, 2], [3, 4]]), "b": np.int64([7])}
RIGHT = {"a": [[1.5, 2], [3, 4]], "b": [7]}
NEGATION = parse("(float[1,2] x) => (float[1,2] y) { y = Neg (x) }")


def refused(message):
    return pytest.raises(lockstep.LockstepError, match=re.escape(message))


def test_safetensors():
    safetensors.numpy.save_file(VALUES | {"a": VALUES["a"].astype(ml_dtypes.bfloat16)}, "x.safetensors")
    assert lists(read(PAIR, "x.safetensors")) == [RIGHT]
    Path("x.safetensors").write_bytes(Path("x.safetensors").read_bytes()[:-1])
    with refused("x.safetensors: it is truncated, damaged or not safetensors"):
        read(PAIR, "x.safetensors")


def test_raw_files_take_the_declared_type_and_shape():
    VALUES["a"].tofile("a.bin")
    VALUES["b"].tofile("b.raw")
    assert lists(read(PAIR, ["b.raw", "a.bin"])) == lists(read(PAIR, ".")) == [RIGHT]
    assert lists(read("float[N,M] x", "a.bin", shapes={"": [4, 1]})) == [{"x": [[1.5], [2], [3], [4]]}]


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("float[1,2]", "it has 16 bytes, but the input 'x' is float32[1,2], which takes 8; it is as long as 64-bit"),
        ("float[N,3]", "it has 16 bytes, but the input 'x' is float32[N,3], which takes a multiple of 12"),
        ("float[N,M]", "a raw file does not state its shape, and the input 'x' is float32[N,M]: pass --shape x=DIMS"),
        ("bool[16]", "at [2], 192 does not fit bool"),
        ("int4[32]", "a raw file holds numbers of whole bytes"),
    ],
)
def test_a_raw_file_that_does_not_fit(declared, message):
    VALUES["a"].tofile("x.raw")
    with refused(f"x.raw: {message}"):
        read(f"{declared} x", "x.raw")


def test_the_list_and_the_results_of_qualcomms_tools():
    Path("data").mkdir()
    np.float32([1, 2]).tofile("data/floats.raw")
    np.int32([3, 4]).tofile("data/native.raw")
    text = "%y\nb:=floats.raw a:=floats.raw\nfloats.raw data/native.raw\n"
    data = read_text("float[2] a, int32[2] b", "data/list.txt", text)
    assert lists(data) == [{"a": [1, 2], "b": [1, 2]}, {"a": [1, 2], "b": [3, 4]}]
    for number in range(11):
        Path(f"out/Result_{number}").mkdir(parents=True)
        np.float32([-number, 1]).tofile(f"out/Result_{number}/y.raw")
    assert lockstep.check(NEGATION, [{"x": [[number, -1]]} for number in range(11)], outputs="out").verdict == "ok"


def polygraphy(array):
    np.save(saved := io.BytesIO(), array)
    return {"array": base64.b64encode(saved.getvalue()).decode(), "polygraphy_class": "ndarray"}


def run_results(values, runners=("trt",)):
    outputs = {"y": {"values": polygraphy(np.float32(values)), "polygraphy_class": "LazyArray"}}
    iteration = {"outputs": outputs, "runtime": None, "runner_name": "trt", "polygraphy_class": "IterationResult"}
    return {"lst": [[name, [iteration]] for name in runners], "polygraphy_class": "RunResults"}


def test_a_folder_with_a_file_for_each_iteration():
    for number in (2, 10):
        Path(f"{number}.json").write_text(json.dumps({"x": polygraphy(np.float32([number]))}))
    assert lists(read("float[1] x", ".")) == [{"x": [2]}, {"x": [10]}]


def tensor(name, datatype, shape, data):
    return {"name": name, "datatype": datatype, "shape": shape, "data": data}


B = tensor("b", "INT32", [1], [7])


@pytest.mark.parametrize(
    "document",
    [
        [{name: polygraphy(value) for name, value in VALUES.items()}],
        {"id": "1", "inputs": [B, tensor("a", "FP32", [2, 2], [1.5, 2, 3, 4])], "outputs": [{"name": "y"}]},
        {"inputs": [B, tensor("a", "FP64", [2, 2], RIGHT["a"])]},
        {"signature_name": "serving_default", "inputs": RIGHT},
    ],
)
def test_inputs_in_json(document):
    assert lists(read_text(PAIR, "x.json", json.dumps(document))) == [RIGHT]


@pytest.mark.parametrize("instances", [[[1, 2], [3, 4]], [{"x": [1, 2]}, {"x": [3, 4]}]])
def test_instances_are_rows(instances):
    assert lists(read_text("float[N,2] x", "x.json", json.dumps({"instances": instances}))) == [{"x": [[1, 2], [3, 4]]}]


@pytest.mark.parametrize(
    "document",
    [
        run_results,
        lambda y: {"model_name": "m", "outputs": [tensor("y", "FP32", [1, 2], y[0])]},
        lambda y: {"predictions": y},
        lambda y: [{"name": "y", "dimensions": "1x2", "values": y[0]}],
    ],
)
def test_outputs_in_json(document):
    for y, verdict in (([[-1, -2]], "ok"), ([[-1, 2]], "wrong")):
        Path("y.json").write_text(json.dumps(document(y)))
        assert lockstep.check(NEGATION, {"x": [[1, 2]]}, outputs="y.json").verdict == verdict


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            {"inputs": [tensor("a", "FP32", [2, 2], [1])]},
            "the input 'a': its data has 1 values, but its shape is [2, 2]",
        ),
        ({"inputs": [tensor("a", "FLOAT", [1], [1])]}, "the input 'a': its datatype is 'FLOAT'"),
        ({"inputs": [tensor("a", "FP32", [-1], [1])]}, "the input 'a': its shape: at [0], -1"),
        ({"inputs": [B, B]}, "each input needs a 'name' of its own"),
        ({"outputs": [B]}, "it is a response of KServe's protocol, which goes after --outputs"),
        ([{"a": {"array": "!", "polygraphy_class": "ndarray"}}], "it is damaged, or not what Polygraphy's"),
        ([{"a": {"tensor": "", "polygraphy_class": "Tensor"}}], "Polygraphy's value 'a': it is a pickled torch tensor"),
        (run_results([1], ["trt", "ort"]), "it holds the results of 2 runners of Polygraphy (trt, ort)"),
    ],
)
def test_bad_json_is_refused(document, message):
    with refused(f"x.json: {message}"):
        read_text(PAIR, "x.json", json.dumps(document))


def test_a_pickle_is_never_loaded():
    for name in ("x.pt", "x.dat"):
        Path(name).write_bytes(pickle.dumps(VALUES))
    with zipfile.ZipFile("x.bin", "w") as archive:
        archive.writestr("x/data.pkl", pickle.dumps(VALUES))
    for name in ("x.pt", "x.dat", "x.bin"):
        with pytest.raises(lockstep.LockstepError, match=f"{name}: it is a pickle.*numpy.savez.*safetensors"):
            read("float[N] x", name)
