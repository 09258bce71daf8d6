"""Fetch or export the large models that the benchmarks and the model tests use, and print their paths.

    python tools/models.py resnet50 minilm

Each becomes NAME/model.onnx under $LOCKSTEP_MODELS, or ~/.cache/lockstep/models, beside inputs.npz with seeded inputs.
Exporting needs torch, torchvision, timm and transformers in the interpreter that $LOCKSTEP_TORCH_PYTHON names, or else
in this one.
"""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

Feeds = dict[str, np.ndarray[Any, Any]]


class UnavailableError(Exception):
    """A model could not be fetched or exported."""


def _normal(name: str, *shape: int) -> Callable[[], Feeds]:
    return lambda: {name: np.random.default_rng(0).standard_normal(shape, dtype=np.float32)}


def _tokens(*, segments: bool) -> Callable[[], Feeds]:
    def make() -> Feeds:
        ids = np.random.default_rng(0).integers(1000, 30000, (1, 128), dtype=np.int64)
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        return feeds | {"token_type_ids": np.zeros_like(ids)} if segments else feeds

    return make


def _timm(name: str) -> Any:
    import timm

    return timm.create_model(name, pretrained=True)


def _untrained(architecture: str) -> Any:
    """A torchvision model with seeded weights, whose batch norms have seen data so that its values keep their scale."""
    import torch
    import torchvision

    torch.manual_seed(0)
    model = torchvision.models.get_model(architecture, weights=None)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.randn(2, 3, 224, 224))
    return model


def _transformer(kind: str, repository: str, forward: Callable[..., Any]) -> Any:
    import torch
    import transformers

    module = torch.nn.Module()
    module.model = getattr(transformers, kind).from_pretrained(repository, attn_implementation="eager")
    module.forward = lambda *inputs: forward(module.model, *inputs)
    return module


def _vit() -> Any:
    return _transformer("ViTForImageClassification", "google/vit-base-patch16-224", lambda m, x: m(x).logits)


def _distilgpt2() -> Any:
    def forward(model: Any, ids: Any, mask: Any) -> Any:
        return model(input_ids=ids, attention_mask=mask, use_cache=False).logits

    return _transformer("GPT2LMHeadModel", "distilbert/distilgpt2", forward)


def _whisper_encoder() -> Any:
    return _transformer("WhisperModel", "openai/whisper-tiny", lambda m, x: m.encoder(x).last_hidden_state)


@dataclass(frozen=True)
class Source:
    feeds: Callable[[], Feeds]
    hub_file: tuple[str, str] | None = None  # A repository on the Hugging Face Hub, and an ONNX file in it.
    quantized: tuple[str, str] | None = None  # Or another of these models, and ONNX Runtime's format to quantise it to.
    module: Callable[[], Any] | None = None  # Otherwise, the PyTorch module to export.
    dynamic_axes: dict[str, dict[int, str]] = field(default_factory=dict)


_IMAGE = _normal("input", 1, 3, 224, 224)
_MINILM = "Xenova/all-MiniLM-L6-v2"
MODELS = {
    "resnet18": Source(
        _IMAGE,
        module=lambda: _timm("resnet18.a1_in1k"),
        dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
    ),
    "resnet50": Source(
        _IMAGE,
        module=lambda: _timm("resnet50.a1_in1k"),
        dynamic_axes={"input": {0: "batch"}, "output": {0: "batch"}},
    ),
    "mobilenetv2": Source(_IMAGE, module=lambda: _untrained("mobilenet_v2")),
    "resnet50-int8": Source(_IMAGE, quantized=("resnet50", "QDQ")),
    "mobilenetv2-int8": Source(_IMAGE, quantized=("mobilenetv2", "QOperator")),
    "squeezenet": Source(_IMAGE, module=lambda: _untrained("squeezenet1_1")),
    "shufflenetv2": Source(_IMAGE, module=lambda: _untrained("shufflenet_v2_x1_0")),
    "densenet121": Source(_IMAGE, module=lambda: _untrained("densenet121")),
    "regnet-y": Source(_IMAGE, module=lambda: _untrained("regnet_y_400mf")),
    "efficientnet-b0": Source(_IMAGE, module=lambda: _untrained("efficientnet_b0")),
    "vit-base": Source(_IMAGE, module=_vit),
    "minilm": Source(_tokens(segments=True), hub_file=(_MINILM, "onnx/model.onnx")),
    "minilm-int8": Source(_tokens(segments=True), hub_file=(_MINILM, "onnx/model_quantized.onnx")),
    "distilgpt2": Source(_tokens(segments=False), module=_distilgpt2),
    "whisper-tiny-encoder": Source(_normal("input", 1, 80, 3000), module=_whisper_encoder),
}


def cache_folder() -> Path:
    return Path(os.environ.get("LOCKSTEP_MODELS") or Path.home() / ".cache" / "lockstep" / "models")


def _export(name: str, path: Path) -> None:
    import torch

    source = MODELS[name]
    assert source.module is not None
    feeds = source.feeds()
    with torch.no_grad():
        torch.onnx.export(
            source.module().eval(),
            tuple(torch.from_numpy(value) for value in feeds.values()),
            str(path),
            input_names=list(feeds),
            output_names=["output"],
            dynamic_axes=source.dynamic_axes,
            opset_version=17,
            dynamo=False,
        )


def _quantize(original: str, form: str, path: Path) -> None:
    from onnxruntime import quantization

    samples = iter([MODELS[original].feeds()])
    quantization.quantize_static(
        model_path(original),
        path,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quant_format=quantization.QuantFormat[form],
        activation_type=quantization.QuantType.QUInt8,
        per_channel=True,
    )


def _obtain(name: str, path: Path) -> None:
    if quantized := MODELS[name].quantized:
        _quantize(*quantized, path)
        return
    hub_file = MODELS[name].hub_file
    if hub_file is None:
        python = os.environ.get("LOCKSTEP_TORCH_PYTHON") or sys.executable
        command = [python, __file__, "--export-to", str(path), name]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
        if run.returncode != 0:
            cause = (run.stderr.strip().splitlines() or [f"exit code {run.returncode}"])[-1]
            raise UnavailableError(f"{python} could not export it (LOCKSTEP_TORCH_PYTHON chooses another): {cause}")
        return
    from huggingface_hub import hf_hub_download

    shutil.move(hf_hub_download(*hub_file, local_dir=path.parent / "download"), path)


def model_path(name: str) -> Path:
    """The model's file, which is fetched or exported if it is not in the cache yet."""
    path = cache_folder() / name / "model.onnx"
    if path.exists():
        return path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_name("inputs.npz"), allow_pickle=False, **MODELS[name].feeds())
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # So that no half-written model is ever found.
            _obtain(name, Path(folder) / path.name)
            (Path(folder) / path.name).replace(path)
    except Exception as error:  # The hub's client has many kinds of its own.
        raise UnavailableError(f"{name} is not available: {error}") from error
    return path


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="+", choices=list(MODELS), metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--export-to", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.export_to is not None:
        _export(arguments.names[0], arguments.export_to)
        return 0
    status = 0
    for name in arguments.names:
        try:
            print(model_path(name), flush=True)
        except UnavailableError as error:
            print(error, file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
