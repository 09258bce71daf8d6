"""A model's defaults, for a runtime that takes each for a constant.

Reproducers hold a copy of this file, so it uses nothing of Lockstep's. A worker may lack onnx until it needs it.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def load_proto(model: Any) -> Any:
    """Parses bytes or a file. The format is named, since onnx would guess it from the file's suffix."""
    import onnx

    return onnx.load(model, format="protobuf") if isinstance(model, str) else onnx.load_from_string(model)


def with_defaults(model: Any, values: Any) -> bytes:
    """The model, which is bytes or a file, with these values by name in place of its defaults."""
    import onnx

    proto = load_proto(model)
    weights = {weight.name: weight for weight in proto.graph.initializer}
    inputs = {info.name for info in proto.graph.input}
    for name, value in values.items():
        if name not in inputs or name not in weights:
            raise ValueError(f"the model has no input '{name}' with a tensor as its default")
        weights[name].CopyFrom(onnx.numpy_helper.from_array(value, name))
    return bytes(proto.SerializeToString())


def marks_of(values: Any) -> object:
    """Equal only for the same values by name, bit for bit, and unchanged by what later happens to them."""
    arrays = {name: np.asarray(value) for name, value in values.items()}
    return {name: (x.dtype, x.shape, x.tolist() if x.dtype.kind == "O" else x.tobytes()) for name, x in arrays.items()}
