"""The models that bench/engine.py times. bench/trees.py has the tree ensembles."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tools"))

import faults  # noqa: E402
import models  # noqa: E402

UnavailableError = models.UnavailableError


@dataclass(frozen=True)
class Workload:
    name: str
    group: str  # "models" or "small steps".
    prepare: Callable[[Path], tuple[Path, models.Feeds]]  # Is given a scratch folder.


def _large(name: str, _scratch: Path) -> tuple[Path, models.Feeds]:
    return models.model_path(name), models.MODELS[name].feeds()


def _published(folder: Path, _scratch: Path) -> tuple[Path, models.Feeds]:
    return folder / "model.onnx", faults.published_inputs(folder.name)


def _parsed(name: str, body: str, scratch: Path) -> tuple[Path, models.Feeds]:
    text = f'<ir_version: 8, opset_import: ["": 17]> main (float[16] x) => (float[16] y) {{ {body} }}'
    path = scratch / f"{name}.onnx"
    onnx.save(onnx.parser.parse_model(text), path)
    return path, {"x": np.ones(16, np.float32)}


_LOOP = """
    trips = Constant<value = int64 {10000}>()
    y = Loop<body = step (int64 i, bool go, float[16] state) => (bool again, float[16] next) {
        again = Identity(go)
        product = Mul(state, x)
        squashed = Tanh(product)
        next = Add(squashed, x)
    }>(trips, "", x)
"""


def _chain() -> str:
    names = ["x", *(f"v{i}" for i in range(999)), "y"]
    steps = ("Mul({}, x)", "Tanh({})", "Add({}, x)", "Sqrt({})")
    return "\n".join(f"{names[i + 1]} = {steps[i % 4].format(names[i])}" for i in range(1000))


def workloads() -> Iterator[Workload]:
    for name in models.MODELS:
        yield Workload(name, "models", partial(_large, name))
    for spec in sorted(faults.PUBLISHED.glob("*/inputs.json")):
        yield Workload(spec.parent.name, "models", partial(_published, spec.parent))
    yield Workload("loop-10000", "small steps", partial(_parsed, "loop", _LOOP))
    yield Workload("chain-1000", "small steps", partial(_parsed, "chain", _chain()))
