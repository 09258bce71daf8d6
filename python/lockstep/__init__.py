"""An engine and a referee for ONNX models."""

import importlib
from typing import TYPE_CHECKING, Any

from lockstep._process.system import spare_address_space as _spare_address_space
from lockstep._util import VERSION
from lockstep.errors import LimitError, LockstepError, UnsupportedError

if TYPE_CHECKING:
    from lockstep._bench.latency import bench as bench
    from lockstep._check.checking import check
    from lockstep._compare.diffing import diff as diff
    from lockstep._compare.narrowing import precision as precision
    from lockstep._convert.converting import Conversion, convert
    from lockstep._engine.evaluator import Evaluator
    from lockstep._model.tensors import from_array_extended
    from lockstep._report.report import Report
    from lockstep._report.results import Finding
    from lockstep._suite.running import suite as suite
    from lockstep.export import check_export as check_export
    from lockstep.fuzzing.campaign import fuzz as fuzz

_spare_address_space()

__version__ = VERSION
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
_MODULES = ("backend", "cases", "export", "limits", "runtimes", "testing")
_DEFINED_IN = {
    "Conversion": "_convert.converting",
    "Evaluator": "_engine.evaluator",
    "Finding": "_report.results",
    "Report": "_report.report",
    "bench": "_bench.latency",
    "check": "_check.checking",
    "check_export": "export",
    "convert": "_convert.converting",
    "diff": "_compare.diffing",
    "from_array_extended": "_model.tensors",
    "fuzz": "fuzzing.campaign",
    "precision": "_compare.narrowing",
    "suite": "_suite.running",
}


def __getattr__(name: str) -> Any:
    # Each name loads when it is first used, since importing them all takes longer than most commands do.
    if name in _MODULES:
        return importlib.import_module(f"lockstep.{name}")
    if name not in _DEFINED_IN:
        raise AttributeError(f"module 'lockstep' has no attribute '{name}'")
    return globals().setdefault(name, getattr(importlib.import_module(f"lockstep.{_DEFINED_IN[name]}"), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_DEFINED_IN})
