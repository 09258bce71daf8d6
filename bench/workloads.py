"""The models that bench/engine.py times. bench/trees.py has the tree ensembles."""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnxruntime.quantization import QuantType, quantize_dynamic

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tools"))

import faults  # noqa: E402
import language_models  # noqa: E402
import models  # noqa: E402

UnavailableError = models.UnavailableError


@dataclass(frozen=True)
class Workload:
    name: str
    group: str  # "models", "decoder" or "small steps".
    prepare: Callable[[Path], tuple[Path, models.Feeds]]  # Is given a scratch folder.


def _large(name: str, _scratch: Path) -> tuple[Path, models.Feeds]:
    return models.model_path(name), models.MODELS[name].feeds()


def _published(folder: Path, _scratch: Path) -> tuple[Path, models.Feeds]:
    return folder / "model.onnx", faults.published_inputs(folder.name)


def _smollm2(form: str, tokens: int, past: int, scratch: Path) -> tuple[Path, models.Feeds]:
    """As onnxruntime-genai's builder writes it. For int8, ONNX Runtime quantises its products dynamically."""
    (folder,) = language_models.model_folders([f"builder-smollm2-{'float32' if form == 'int8' else form}"])
    path = folder / "model.onnx"
    if form == "int8":
        original, path = path, scratch / "smollm2-int8.onnx"
        if not path.exists():
            options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            quantize_dynamic(original, path, ["MatMul"], weight_type=QuantType.QInt8, extra_options=options)
    random = np.random.default_rng(0)
    feeds = {
        "input_ids": random.integers(100, 40000, (1, tokens)),
        "attention_mask": np.ones((1, past + tokens), np.int64),
    }
    config = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    shape = (1, config["num_key_value_heads"], past, config["head_size"])
    for layer, half in itertools.product(range(config["num_hidden_layers"]), ("key", "value")):
        feeds[f"past_key_values.{layer}.{half}"] = random.standard_normal(shape, np.float32)
    return path, feeds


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
    for form in ("float32", "int8", "int4"):
        yield Workload(f"smollm2-{form}-prefill", "decoder", partial(_smollm2, form, 128, 0))
        yield Workload(f"smollm2-{form}-step", "decoder", partial(_smollm2, form, 1, 128))
    yield Workload("loop-10000", "small steps", partial(_parsed, "loop", _LOOP))
    yield Workload("chain-1000", "small steps", partial(_parsed, "chain", _chain()))
