"""Saves one run of a model as an .npz file, for `lockstep replay`. Paste it into your program.

record("recording.npz", session, feeds)                 # An InferenceSession of ONNX Runtime.
save_recording("recording.npz", {**feeds, **outputs})   # Any other runtime: arrays by name.
"""

from __future__ import annotations

import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np


def save_recording(path: Any, tensors: Mapping[str, Any]) -> None:
    """Sequences and maps are left out. Unlike numpy.savez, this takes any name and writes no pickle."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, value in tensors.items():
            if value is not None and not isinstance(value, (list, dict)):
                array = np.asarray(value)
                with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                    np.save(file, array.astype(str) if array.dtype.hasobject else array)


def record(path: Any, session: Any, feeds: Mapping[str, Any]) -> None:
    names = [output.name for output in session.get_outputs()]
    save_recording(path, {**dict(zip(names, session.run(names, feeds))), **feeds})  # noqa: B905 (for Python 3.9)
