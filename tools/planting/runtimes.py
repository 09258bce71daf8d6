"""The runtimes of the trials, which are honest until a fault is planted, and honest copies of a model."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from faults import Feeds, session
from lockstep import runtimes
from planting.builder import Array
from planting.editing import Detour, changed, copied
from planting.faults import Fault
from planting.graphs import computed_tensors, tensor_types

Run = Callable[[onnx.ModelProto, Feeds, bool], list[Any]]

# Rewrites that are really wrong on some of our graphs, so a run with them would not be honest.
_UNSOUND = [
    "WeightBiasQuantization",  # It hands float weights to the saturating 8-bit kernel: see docs/found-bugs.md.
    "FuseReluClip",  # It refuses float64.
]


def onnx_runtime(model: onnx.ModelProto, feeds: Feeds, optimize: bool) -> list[Any]:
    return list(session(model, optimize, disabled=_UNSOUND).run(None, feeds))


def native(model: onnx.ModelProto, feeds: Feeds, optimize: bool) -> list[Any]:
    engine = runtimes.resolve("lockstep", isolate=False, options={"threads": "1"})
    with engine, engine.prepare(model.SerializeToString(), optimize=optimize) as loaded:
        return loaded.run(feeds)


def _halved(values: Array) -> Array:
    return values.astype(np.float16).astype(np.float32) if values.dtype == np.float32 else values


def _with_halved_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    copy = copied(model)
    for weight in copy.graph.initializer:
        weight.CopyFrom(numpy_helper.from_array(_halved(numpy_helper.to_array(weight)), weight.name))
    return copy


def float16_weights(model: onnx.ModelProto, feeds: Feeds, optimize: bool) -> list[Any]:
    """A device that stores a float32 model's constants in float16."""
    return onnx_runtime(_with_halved_weights(model), feeds, False)


def float16_throughout(model: onnx.ModelProto, feeds: Feeds, optimize: bool) -> list[Any]:
    """A device that stores every float32 tensor in float16."""

    def halve(detour: Detour, x: str) -> None:
        detour.cast(detour.cast(x, np.float16), np.float32)

    floats = [name for name, type_ in tensor_types(model).items() if type_.elem_type == onnx.TensorProto.FLOAT]
    halved = changed(_with_halved_weights(model), dict.fromkeys(floats, halve))
    return onnx_runtime(halved, {name: _halved(np.asarray(value)) for name, value in feeds.items()}, False)


ALWAYS_OPTIMISING = "always optimising"
RUNTIMES: dict[str, Run] = {"onnxruntime": onnx_runtime, ALWAYS_OPTIMISING: onnx_runtime, "native": native}
DEVICES: dict[str, Run] = {"float16 weights": float16_weights, "float16 throughout": float16_throughout}


@dataclass
class Subject:
    """One of `RUNTIMES` or `DEVICES`, perhaps with a fault, as a plain function."""

    kind: str
    fault: Fault | None = None

    def __call__(self, model: onnx.ModelProto, feeds: Feeds, optimize: bool) -> list[Any]:
        if self.fault:
            model = self.fault.planted(model, optimize)
        with np.errstate(over="ignore"):
            return (RUNTIMES | DEVICES)[self.kind](model, feeds, optimize)

    def for_check(self) -> Run | runtimes.Runtime:
        return _AlwaysOptimising(self) if self.kind == ALWAYS_OPTIMISING else self


@dataclass
class _OptimisedSession(runtimes.Session):
    subject: Subject
    model: onnx.ModelProto

    def run(self, feeds: Feeds) -> list[Any]:
        return self.subject(self.model, feeds, True)


class _AlwaysOptimising(runtimes.Runtime):
    name = ALWAYS_OPTIMISING
    can_disable_optimization = False

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def prepare(self, model: bytes | str, **_: Any) -> runtimes.Session:
        proto = onnx.load(model) if isinstance(model, str) else onnx.load_from_string(model)
        return _OptimisedSession(self._subject, proto)


def with_identities(model: onnx.ModelProto, rng: np.random.Generator) -> onnx.ModelProto:
    names = computed_tensors(model)
    chosen = rng.choice(names, max(1, len(names) // 3), replace=False).tolist()
    return changed(model, dict.fromkeys(chosen, lambda detour, x: detour.add("Identity", x)))


def with_swapped_operands(model: onnx.ModelProto, rng: np.random.Generator) -> onnx.ModelProto:
    copy = copied(model)
    for node in copy.graph.node:
        if node.op_type in ("Add", "Mul"):
            node.input.reverse()
    return copy


def optimised(model: onnx.ModelProto, rng: np.random.Generator) -> onnx.ModelProto:
    """What ONNX Runtime saves at its basic level, which has only standard operators."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "optimised.onnx"
        level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        session(model, True, disabled=_UNSOUND, graph_optimization_level=level, optimized_model_filepath=str(path))
        return onnx.load(path)


COPIES = {"identities": with_identities, "swapped operands": with_swapped_operands, "optimised": optimised}
