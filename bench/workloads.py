"""The models that bench/engine.py times. Each is a file with inputs.npz beside it, or is made into one."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tools"))

import models  # noqa: E402

PUBLISHED = ROOT.parent / "shared" / "published" / "onnx"


@dataclass(frozen=True)
class Workload:
    name: str
    group: str  # "models", "trees" or "small steps".
    prepare: Callable[[Path], tuple[Path, models.Feeds]]  # Is given a scratch folder.


def _large(name: str, _scratch: Path) -> tuple[Path, models.Feeds]:
    return models.model_path(name), models.MODELS[name].feeds()


def _published(folder: Path, _scratch: Path) -> tuple[Path, models.Feeds]:
    random = np.random.default_rng(0)
    feeds = {}
    for name, spec in json.loads((folder / "inputs.json").read_text()).items():
        if np.issubdtype(spec["dtype"], np.floating):
            values = random.uniform(spec["low"], spec["high"], spec["shape"])
        else:
            values = random.integers(spec["low"], spec["high"], spec["shape"], endpoint=True)
        feeds[name] = np.asarray(values, spec["dtype"])
    return folder / "model.onnx", feeds


def _saved(model: onnx.ModelProto, path: Path) -> Path:
    onnx.save(model, path)
    return path


def _train(kind: str, x: Any, y: Any) -> Any:
    if kind == "random-forest":
        from skl2onnx import to_onnx
        from sklearn.ensemble import RandomForestRegressor

        forest = RandomForestRegressor(100, max_depth=12, max_features="sqrt", random_state=0)
        return to_onnx(forest.fit(x, y), x[:1])
    import onnxmltools
    from onnxmltools.convert.common.data_types import FloatTensorType

    types = [("X", FloatTensorType([None, x.shape[1]]))]
    if kind == "lightgbm":
        from lightgbm import LGBMRegressor

        return onnxmltools.convert_lightgbm(LGBMRegressor(verbose=-1, n_jobs=1).fit(x, y), initial_types=types)
    from xgboost import XGBRegressor

    return onnxmltools.convert_xgboost(XGBRegressor(n_jobs=1).fit(x, y), initial_types=types)


def _trees(kind: str, rows: int, scratch: Path) -> tuple[Path, models.Feeds]:
    random = np.random.default_rng(0)
    x = random.standard_normal((15_000, 30), dtype=np.float32)
    path = scratch / f"{kind}.onnx"
    if not path.exists():
        train = x[10_000:]
        _saved(_train(kind, train, np.sin(train[:, :15] * train[:, 15:]).sum(axis=1) + train.sum(axis=1)), path)
    return path, {"X": x[:rows]}


def _parsed(name: str, body: str, scratch: Path) -> tuple[Path, models.Feeds]:
    text = f'<ir_version: 8, opset_import: ["": 17]> main (float[16] x) => (float[16] y) {{ {body} }}'
    return _saved(onnx.parser.parse_model(text), scratch / f"{name}.onnx"), {"x": np.ones(16, np.float32)}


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
    for spec in sorted(PUBLISHED.glob("*/inputs.json")):
        yield Workload(spec.parent.name, "models", partial(_published, spec.parent))
    for kind in ("random-forest", "lightgbm", "xgboost"):
        yield Workload(f"{kind}-10000-rows", "trees", partial(_trees, kind, 10_000))
        yield Workload(f"{kind}-1-row", "trees", partial(_trees, kind, 1))
    yield Workload("loop-10000", "small steps", partial(_parsed, "loop", _LOOP))
    yield Workload("chain-1000", "small steps", partial(_parsed, "chain", _chain()))
