"""Runs a model on the retired framework that it belongs to, where that is installed.

Each framework needs an old Python of its own, so `run_<format>.py` is a script for that interpreter. It takes an .npz
file that holds the names of the inputs and then each input, the path for an .npz file of the outputs in order, and the
model's files.
"""

from __future__ import annotations

import importlib.util
import os
import sys
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from lockstep.errors import LockstepError
from lockstep.inputs import Feeds

_TIMEOUT = 600


def variable(format_name: str) -> str:
    """The environment variable that names the framework's interpreter."""
    return f"LOCKSTEP_{format_name.upper()}_PYTHON"


def interpreter(format_name: str) -> str | None:
    """A Python that has the framework, if one is known."""
    if named := os.environ.get(variable(format_name)):
        return named
    # A folder that merely has the name would pass for a namespace package, which has no origin.
    spec = importlib.util.find_spec(format_name)
    return sys.executable if spec is not None and spec.origin else None


def run(format_name: str, python: str, files: Sequence[str], feeds: Feeds) -> list[Any]:
    """The outputs in order. Raises `LockstepError` with the framework's last words if it fails."""
    import subprocess  # Slow to import, and seldom needed.

    script = os.path.join(os.path.dirname(__file__), f"run_{format_name}.py")
    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        inputs, outputs = os.path.join(folder, "inputs.npz"), os.path.join(folder, "outputs.npz")
        np.savez(inputs, np.array(list(feeds), dtype=str), *feeds.values())
        try:
            done = subprocess.run(
                [python, script, inputs, outputs, *files], capture_output=True, timeout=_TIMEOUT, check=False
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise LockstepError(str(error)) from None
        if done.returncode != 0 or not os.path.exists(outputs):
            lines = done.stderr.decode(errors="replace").strip().splitlines() or [f"exit code {done.returncode}"]
            raise LockstepError(lines[-1][:400])
        with np.load(outputs) as arrays:
            return [arrays[f"arr_{i}"] for i in range(len(arrays))]
