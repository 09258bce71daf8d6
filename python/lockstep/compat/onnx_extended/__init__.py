"""The names of `onnx_extended.reference`, and each of Lockstep's operators as a class of its name, such as `Conv`."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from lockstep._model.tensors import from_array_extended, to_array_extended
from lockstep.compat.onnx_extended._evaluator import CReferenceEvaluator
from lockstep.compat.onnx_extended._operators import operator_classes

if TYPE_CHECKING:
    from onnx.reference.op_run import OpRun

__all__ = ["CReferenceEvaluator", "from_array_extended", "to_array_extended"]


def __getattr__(name: str) -> type[OpRun]:
    # One class serves every opset, so TreeEnsembleRegressor_3 is TreeEnsembleRegressor.
    op_type = re.sub(r"_\d+$", "", name)
    for cls in operator_classes():
        if cls.__name__ == op_type:
            return cls
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *(cls.__name__ for cls in operator_classes())})
