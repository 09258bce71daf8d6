"""An engine and a referee for ONNX models."""

import importlib
from typing import TYPE_CHECKING, Any

from lockstep import _address_space  # noqa: F401 (it must come before numpy)
from lockstep.checking import check
from lockstep.converting import Conversion, convert
from lockstep.errors import LimitError, LockstepError, UnsupportedError
from lockstep.evaluator import Evaluator
from lockstep.report import Finding, Report
from lockstep.tensors import from_array_extended

if TYPE_CHECKING:
    from lockstep.batch.running import suite as suite
    from lockstep.benchmarking.latency import bench as bench
    from lockstep.comparing.diffing import diff as diff
    from lockstep.comparing.narrowing import precision as precision
    from lockstep.export import check_export as check_export
    from lockstep.fuzzing.campaign import fuzz as fuzz

__version__ = "0.1.0"
__all__ = [
    "Conversion",
    "Evaluator",
    "Finding",
    "LimitError",
    "LockstepError",
    "Report",
    "UnsupportedError",
    "check",
    "convert",
    "from_array_extended",
]
_LAZY_FUNCTIONS = {
    "bench": "benchmarking.latency",
    "check_export": "export",
    "diff": "comparing.diffing",
    "fuzz": "fuzzing.campaign",
    "precision": "comparing.narrowing",
    "suite": "batch.running",
}


def __getattr__(name: str) -> Any:
    # These load when first used, since importing onnx takes longer than most commands do.
    if name in ("backend", "cases", "export", "limits", "testing"):
        return importlib.import_module(f"lockstep.{name}")
    if name in _LAZY_FUNCTIONS:
        return getattr(importlib.import_module(f"lockstep.{_LAZY_FUNCTIONS[name]}"), name)
    raise AttributeError(f"module 'lockstep' has no attribute '{name}'")
