"""An engine and a referee for ONNX models."""

import importlib
from types import ModuleType

from lockstep.checking import check
from lockstep.converting import Conversion, convert
from lockstep.errors import LockstepError, UnsupportedError
from lockstep.evaluator import Evaluator
from lockstep.report import Finding, Report
from lockstep.tensors import from_array_extended

__version__ = "0.1.0"
__all__ = [
    "Conversion",
    "Evaluator",
    "Finding",
    "LockstepError",
    "Report",
    "UnsupportedError",
    "check",
    "convert",
    "from_array_extended",
]


def __getattr__(name: str) -> ModuleType:
    # These load when first used, since importing onnx takes longer than most commands do.
    if name in ("backend", "cases"):
        return importlib.import_module(f"lockstep.{name}")
    raise AttributeError(f"module 'lockstep' has no attribute '{name}'")
