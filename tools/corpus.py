"""The models on which a check must raise no false alarm. Each function yields names, models and inputs."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import faults
import models

Entry = tuple[str, onnx.ModelProto, faults.Feeds]


def published(only: Collection[str] | None = None) -> Iterator[Entry]:
    for folder in sorted(faults.PUBLISHED.iterdir()):
        if not only or folder.name in only:
            yield folder.name, onnx.load(folder / "model.onnx"), faults.published_inputs(folder.name)


def backend() -> Iterator[Entry]:
    import backend_cases

    for case in backend_cases.all_cases():
        model, data_sets = case.load()
        yield case.name, model, data_sets[0][0]


def _optimized(source: Path, target: Path, _: faults.Feeds) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def _fused_for_bert(source: Path, target: Path, _: faults.Feeds) -> None:
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.onnx_model_bert import BertOnnxModel

    fused = BertOnnxModel(onnx.load(source))
    fused.optimize(FusionOptions("bert"))
    fused.save_model_to_file(str(target))


def _halved(source: Path, target: Path, _: faults.Feeds) -> None:
    onnx.save(faults.in_float16(onnx.load(source)), target)


def _quantized_dynamically(source: Path, target: Path, _: faults.Feeds) -> None:
    from onnxruntime import quantization

    quantization.quantize_dynamic(source, target, weight_type=quantization.QuantType.QUInt8)


def _quantized(form: str) -> Callable[[Path, Path, faults.Feeds], None]:
    def quantize(source: Path, target: Path, feeds: faults.Feeds) -> None:
        from onnxruntime import quantization

        class Reader(quantization.CalibrationDataReader):
            batches = iter([feeds])

            def get_next(self) -> faults.Feeds | None:
                return next(self.batches, None)

        # With 7-bit weights ONNX Runtime does not saturate, so any alarm would be a new one.
        quantization.quantize_static(
            source,
            target,
            Reader(),
            quant_format=quantization.QuantFormat[form],
            activation_type=quantization.QuantType.QUInt8,
            reduce_range=True,
        )

    return quantize


_COPIES = {
    "minilm": {"float16": _halved, "uint8": _quantized_dynamically, "optimized": _optimized, "fused": _fused_for_bert},
    "resnet50": {
        "float16": _halved,
        "qdq": _quantized("QDQ"),
        "qlinear": _quantized("QOperator"),
        "optimized": _optimized,
    },
}
LARGE = [
    *(name for base, copies in _COPIES.items() for name in [base, *(f"{base}.{copy}" for copy in copies)]),
    *("minilm-int8", "distilgpt2", "whisper-tiny-encoder", "piper"),
]


def large_model(name: str) -> tuple[Path, faults.Feeds]:
    """One of LARGE, which is made and cached if need be."""
    if name == "piper":
        from huggingface_hub import hf_hub_download

        path = hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
        phonemes = np.random.default_rng(0).integers(1, 100, (1, 16))
        scales = np.array([0.667, 1.0, 0.8], np.float32)
        return Path(path), {"input": phonemes, "input_lengths": np.array([16]), "scales": scales}
    base, _, copy = name.partition(".")
    source, feeds = models.model_path(base), models.MODELS[base].feeds()
    path = source.with_name(f"{copy}.onnx") if copy else source
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            _COPIES[base][copy](source, Path(folder, path.name), feeds)
            Path(folder, path.name).replace(path)
    return path, feeds


def large(only: Collection[str] | None = None) -> Iterator[Entry]:
    for name in LARGE:
        if not only or name in only:
            path, feeds = large_model(name)
            yield name, onnx.load(path), feeds
