"""An engine and a referee for ONNX models."""

from lockstep.checking import check
from lockstep.errors import LockstepError, UnsupportedError
from lockstep.evaluator import Evaluator
from lockstep.report import Finding, Report

__version__ = "0.1.0"
__all__ = ["Evaluator", "Finding", "LockstepError", "Report", "UnsupportedError", "check"]
