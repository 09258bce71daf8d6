"""An engine and a referee for ONNX models."""

from lockstep.errors import LockstepError, UnsupportedError
from lockstep.evaluator import Evaluator

__version__ = "0.1.0"
__all__ = ["Evaluator", "LockstepError", "UnsupportedError"]
