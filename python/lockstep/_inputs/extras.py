"""The libraries that only some formats need."""

from __future__ import annotations

import importlib
from typing import Any

from lockstep.errors import LockstepError


def optional_module(name: str, extra: str) -> Any:
    """The module, or an error that names the extra which installs it."""
    try:
        return importlib.import_module(name)
    except (ImportError, OSError) as error:  # A module may fail to find its shared library.
        raise LockstepError(f"reading it needs an extra: pip install 'onnx-lockstep[{extra}]' ({error})") from None
