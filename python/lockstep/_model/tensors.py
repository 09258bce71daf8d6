"""Between arrays and ONNX's tensor messages, for every element type and beside any release of onnx."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from lockstep import _core

if TYPE_CHECKING:
    import numpy as np
    import onnx

# Before onnx took up ml_dtypes, it marked an integer array as holding another type by the name of its one field.
_MARKED_TYPES = {
    "bfloat16": "bfloat16",
    "e4m3fn": "float8_e4m3fn",
    "e4m3fnuz": "float8_e4m3fnuz",
    "e5m2": "float8_e5m2",
    "e5m2fnuz": "float8_e5m2fnuz",
    "float4e2m1": "float4_e2m1fn",
    "int4": "int4",
    "uint4": "uint4",
}


def from_array_extended(tensor: Any, name: str | None = None) -> onnx.TensorProto:
    """The array as a TensorProto, also if it is of bfloat16, a float8 or float4 kind, or a sub-byte integer."""
    import ml_dtypes
    import numpy as np
    import onnx

    array = np.asarray(tensor)
    if array.dtype.names and array.dtype.names[0] in _MARKED_TYPES:
        array = array.view(getattr(ml_dtypes, _MARKED_TYPES[array.dtype.names[0]]))
    proto: onnx.TensorProto = onnx.TensorProto.FromString(_core.serialize_value(array, name or ""))
    if not name:
        proto.ClearField("name")
    return proto


def dtype_of(element: int) -> np.dtype[Any]:
    """That of an element type's number. onnx before 1.19 gives a wider one for each that numpy lacks."""
    import onnx

    dtype: np.dtype[Any] = to_array_extended(onnx.TensorProto(data_type=element, dims=[0])).dtype
    return dtype


def element_of(dtype: Any) -> int:
    import numpy as np

    return from_array_extended(np.empty(0, dtype)).data_type


def to_array_extended(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Any:
    """The array in a TensorProto of any element type, or the SciPy matrix in a SparseTensorProto."""
    if not hasattr(tensor, "indices"):
        return _core.parse_value(tensor.SerializeToString(), _core.ValueType())
    import numpy as np

    shape, indices = tuple(tensor.dims), to_array_extended(tensor.indices)
    positions = np.unravel_index(indices, shape) if indices.ndim == 1 else tuple(indices.T)
    sparse = importlib.import_module("scipy.sparse")
    make = sparse.coo_matrix if len(shape) == 2 else sparse.coo_array
    return make((to_array_extended(tensor.values), positions), shape=shape)
