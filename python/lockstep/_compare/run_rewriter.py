"""ONNX Runtime's quantisers and its float16 converter. They log and may crash, so they run in a child process."""

from __future__ import annotations

import types
from typing import Any

import onnx

from lockstep._process.remote import serve_function


def _static(source: str, target: str, options: dict[str, Any], sets: list[Any], large: bool) -> list[str]:
    from onnxruntime.quantization import quantize_static, registry

    feeds = iter(sets)
    reader = types.SimpleNamespace(get_next=lambda: next(feeds, None))
    quantize_static(source, target, reader, use_external_data_format=large, **options)
    return [*registry.QLinearOpsRegistry, *registry.QDQRegistry]


def _dynamic(source: str, target: str, options: dict[str, Any], sets: list[Any], large: bool) -> list[str]:
    from onnxruntime.quantization import quantize_dynamic, registry

    quantize_dynamic(source, target, use_external_data_format=large, **options)
    return [*registry.IntegerOpsRegistry, "Gemm"]


def _weights(source: str, target: str, options: dict[str, Any], sets: list[Any], large: bool) -> list[str]:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), **options)
    quantizer.process()
    quantizer.model.save_model_to_file(target, large)
    return ["MatMul"]


def _float16(source: str, target: str, options: dict[str, Any], sets: list[Any], large: bool) -> list[str]:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.shape_inference.infer_shapes_path(source, target)
    model = onnx.load(target)
    typed = {info.name for info in model.graph.value_info if info.type.tensor_type.elem_type}
    for name in options.pop("floats"):
        if name not in typed:
            model.graph.value_info.add(name=name).type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    halved = convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=True, **options)
    onnx.save(halved, target, save_as_external_data=large)
    return []


def _rewrite(tool: str, *arguments: Any) -> list[str]:
    """Returns the operators that the tool quantises by default."""
    return {"static": _static, "dynamic": _dynamic, "weights": _weights, "float16": _float16}[tool](*arguments)


def _cause(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name == "onnx_ir":
        return "it needs another package: pip install onnx-ir"
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def serve(connection: int) -> None:
    serve_function(connection, _rewrite, _cause)
