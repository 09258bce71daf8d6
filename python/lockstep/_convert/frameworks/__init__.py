"""Runs a model on the retired framework that it belongs to, where that is installed.

Each framework needs an old Python of its own, so `run_<format>.py` is a script for that interpreter. It takes an .npz
file that holds the names of the inputs and then each input, the path for an .npz file of the outputs in order, and the
model's files.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from lockstep._inputs.gathering import Feeds
from lockstep._model import paddle
from lockstep.errors import LockstepError

_TIMEOUT = 600


def run(format_name: str, python: str, files: Sequence[str], feeds: Feeds) -> list[Any]:
    """The outputs in order. Raises `LockstepError` with the framework's last words if it fails."""
    import subprocess  # Slow to import, and seldom needed.

    script = os.path.join(
        os.path.dirname(paddle.__file__ if format_name == "paddle" else __file__), f"run_{format_name}.py"
    )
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
