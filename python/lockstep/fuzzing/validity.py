"""Lets through only models that are valid, and whose outputs are finite."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import checker, shape_inference

from lockstep._util.arrays import Array
from lockstep.fuzzing import elements, oracle
from lockstep.fuzzing.builder import sequence_type, tensor_type
from lockstep.fuzzing.choices import Discard


def completed(model: onnx.ModelProto, feeds: dict[str, Any], *, finite: bool = True) -> bytes:
    """The model with its outputs' types filled in, once onnx's checker and the oracle have both taken it."""
    if not model.graph.output:
        raise Discard("it has no outputs")
    try:
        inferred = shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    except (shape_inference.InferenceError, checker.ValidationError, ValueError, RuntimeError) as error:
        raise Discard(f"shape inference refuses it: {error}") from None
    results = oracle.run(inferred.SerializeToString(), feeds)
    if finite and not all(_is_finite(array) for result in results for array in _arrays(result)):
        raise Discard("an output is not finite")
    known = {value.name: value.type for value in inferred.graph.value_info}
    for output, result in zip(inferred.graph.output, results, strict=True):
        if not output.type.WhichOneof("value") and output.name in known:
            output.type.CopyFrom(known[output.name])
        _settle(output.type, result)
    del inferred.graph.value_info[:]
    data: bytes = inferred.SerializeToString()
    try:
        checker.check_model(data)  # With the strict inference above, this is its full check.
    except checker.ValidationError as error:
        raise Discard(f"the checker refuses it: {error}") from None
    return data


def _arrays(value: Any) -> Iterator[Array]:
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _arrays(item)


def _is_finite(array: Array) -> bool:
    return not elements.is_float(elements.element_of(array.dtype)) or bool(np.isfinite(array).all())


def _settle(declared: onnx.TypeProto, result: Any) -> None:
    """Takes from the result what inference left open and the checker asks for."""
    if not declared.WhichOneof("value") and isinstance(result, list) and result and isinstance(result[0], np.ndarray):
        declared.CopyFrom(sequence_type(elements.element_of(result[0].dtype)))
    if not isinstance(result, np.ndarray) or declared.HasField("optional_type"):
        return
    if not declared.tensor_type.HasField("shape"):
        declared.CopyFrom(tensor_type(elements.element_of(result.dtype), [None] * result.ndim))
    stated = [size.dim_value if size.HasField("dim_value") else None for size in declared.tensor_type.shape.dim]
    if len(stated) != result.ndim or any(a not in (None, b) for a, b in zip(stated, result.shape, strict=True)):
        raise Discard(f"shape inference gives {stated}, but the oracle {list(result.shape)}")
