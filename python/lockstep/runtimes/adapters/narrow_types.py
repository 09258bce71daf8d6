"""The element types that numpy lacks, for the adapters that leave their arrays to the onnx package."""

from __future__ import annotations

import onnx

from lockstep.runtimes.base import AdapterError


def refuse_if_onnx_lacks(graph: onnx.GraphProto) -> None:
    """Before 1.19, onnx takes such values for float32 or for their bits, and the runtime would get the blame."""
    if onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16).name == "bfloat16":
        return
    for info in (*graph.input, *graph.output):
        if info.type.tensor_type.elem_type >= onnx.TensorProto.BFLOAT16:  # Every later type is such a one too.
            raise AdapterError(f"'{info.name}' is of a type that numpy lacks, which needs onnx 1.19 or later")
