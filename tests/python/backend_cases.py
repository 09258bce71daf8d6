"""The cases of ONNX's backend suite, and the suite's own way of comparing outputs."""

from __future__ import annotations

import json
import os
import pickle
import shutil
import tempfile
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lockstep"
DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"
# Newer releases of onnx no longer ship the PyTorch sets. tools/fetch_pytorch_cases.py puts them here.
PYTORCH_DATA = CACHE / "pytorch-cases"
PYTORCH_KINDS = ("pytorch-converted", "pytorch-operator")
KINDS = ("node", "simple", *PYTORCH_KINDS, "real")


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    path: Path
    rtol: float = 1e-3
    atol: float = 1e-7
    operator: str = ""  # Of a node case: the operator that it tests, alone or expanded into its function body.

    def load(self):
        """The model, and for each data set the feeds by name and the outputs in order."""
        if self.kind == "node":
            serialized, data_sets = pickle.loads(self.path.read_bytes())
            model = onnx.load_from_string(serialized)
        elif self.kind == "real":
            model = onnx.load(self.path)
            outputs = _read_values(self.path.parent, f"{self.path.stem}_output", model.graph.output)
            data_sets = [([_ramp(value) for value in _required_inputs(model)], outputs)]
        else:
            model = onnx.load(self.path / "model.onnx")
            inputs, outputs = _required_inputs(model), model.graph.output
            folders = sorted(self.path.glob("test_data_set_*"))
            data_sets = [(_read_values(f, "input", inputs), _read_values(f, "output", outputs)) for f in folders]
        names = [value.name for value in _required_inputs(model)]
        return model, [(dict(zip(names, inputs, strict=True)), outputs) for inputs, outputs in data_sets]


def _required_inputs(model):
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def _ramp(value):
    """The input that the suite gives its light models."""
    shape = [dim.dim_value or 1 for dim in value.type.tensor_type.shape.dim]
    size = int(np.prod(shape))
    return (np.arange(size).reshape(shape) / size).astype(np.float32)


def _read_values(folder, prefix, infos):
    values = []
    for i, info in enumerate(infos):
        data = (folder / f"{prefix}_{i}.pb").read_bytes()
        if info.type.HasField("sequence_type"):
            values.append(numpy_helper.to_list(onnx.SequenceProto.FromString(data)))
        else:
            values.append(numpy_helper.to_array(onnx.TensorProto.FromString(data)))
    return values


def _as_arrays(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, (list, tuple)):
        return [_as_arrays(item) for item in value]
    return None if value is None else np.asarray(value)


def _generate_node_cases(folder):
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        generated = collect_testcases(None)
    CACHE.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(dir=CACHE))
    operators, index = {}, []
    for case in generated:
        operator = operators.setdefault(case.name.partition("_expanded")[0], case.model.graph.node[0].op_type)
        (staging / case.name).write_bytes(pickle.dumps((case.model.SerializeToString(), _as_arrays(case.data_sets))))
        index.append((case.name, case.rtol, case.atol, operator))
    (staging / "index.json").write_text(json.dumps(index))
    try:
        staging.rename(folder)
    except OSError:  # Another process was quicker.
        shutil.rmtree(staging)


@cache
def cases(kind):
    """The cases of one kind. Generating the node cases is slow, so they are kept on disk."""
    if kind == "node":
        folder = CACHE / f"node-cases-{onnx.__version__}-numpy{np.__version__}"
        if not folder.exists():
            _generate_node_cases(folder)
        index = json.loads((folder / "index.json").read_text())
        return [Case(name, kind, folder / name, *rest) for name, *rest in sorted(index)]
    root = DATA / kind if (DATA / kind).exists() else PYTORCH_DATA / kind
    found = []
    for folder in sorted(root.glob("test_*")):
        data = json.loads((folder / "data.json").read_text()) if (folder / "data.json").exists() else {}
        path = DATA / "light" / Path(data["url"]).name if kind == "real" else folder
        found.append(Case(folder.name, kind, path, data.get("rtol", Case.rtol), data.get("atol", Case.atol)))
    return found


def all_cases():
    return [case for kind in KINDS for case in cases(kind)]


def exceptions():
    """The cases that Lockstep does not pass, by name: the precisions in which they fail, and why."""
    groups = json.loads(Path(__file__).with_name("backend_exceptions.json").read_text())
    return {name: (group["precisions"], group["reason"]) for group in groups for name in group["cases"]}


def assert_matches(got, expected, case):
    """Compares types, shapes and values, with the case's tolerances."""
    if isinstance(expected, (list, tuple)):
        assert isinstance(got, (list, tuple)), f"got {type(got).__name__}, expected a sequence"
        assert len(got) == len(expected), f"got {len(got)} values, expected {len(expected)}"
        for one, other in zip(got, expected, strict=True):
            assert_matches(one, other, case)
    elif expected is None or got is None:
        assert got is expected, "only one side is an empty optional"
    else:
        got = np.asarray(got)
        assert got.shape == expected.shape, f"got the shape {got.shape}, expected {expected.shape}"
        if expected.dtype.kind in "OU":
            np.testing.assert_array_equal(got, expected)
            return
        assert got.dtype == expected.dtype, f"got {got.dtype}, expected {expected.dtype}"
        rtol = max(case.rtol, 2**-6) if got.dtype == ml_dtypes.bfloat16 else case.rtol  # The suite allows two ulp.
        if got.dtype.type.__module__.startswith("ml_dtypes"):
            got, expected = got.astype(np.float32), expected.astype(np.float32)
        np.testing.assert_allclose(got, expected, rtol=rtol, atol=case.atol)


def run_lockstep(model, feeds, *, exact):
    """The outputs in their declared types, to which an exact run is rounded."""
    from lockstep import backend

    return backend.run_model(model, feeds, exact=exact)


def failure(case, run):
    """Why `run(model, feeds)` fails the case, or None if it passes."""
    model, data_sets = case.load()
    try:
        for feeds, expected in data_sets:
            assert_matches(run(model, feeds), expected, case)
    except Exception as error:
        return " ".join(str(error).split()) or type(error).__name__
    return None
