"""Other Python interpreters: those of frameworks, and those that the user names."""

from __future__ import annotations

import importlib.util
import os
import shutil
import sys

from lockstep.errors import LockstepError


def variable(format_name: str) -> str:
    """The environment variable that names the framework's interpreter."""
    return f"LOCKSTEP_{format_name.upper()}_PYTHON"


def of_framework(format_name: str) -> str | None:
    """A Python that has the framework, if one is known."""
    if named := os.environ.get(variable(format_name)):
        return named
    # A folder that merely has the name would pass for a namespace package, which has no origin.
    spec = importlib.util.find_spec(format_name)
    return sys.executable if spec is not None and spec.origin else None


def find_interpreter(python: str) -> str:
    path = os.path.expanduser(python)
    # Links stay as they are: a virtual environment is known by the path of its link to the interpreter.
    found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
    if found is None:
        raise LockstepError(
            f"there is no Python interpreter at '{python}': after the @, name one or the folder of its environment"
        )
    return os.path.abspath(found)
