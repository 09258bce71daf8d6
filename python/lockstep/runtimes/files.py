"""The inside of a child process that tells which files a runtime is made of.

It loads the runtime as a worker does, and runs a model on it, and notes the modules, the programs and the data that
this took. Like a worker, it must load on Python 3.8 and without the extension.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
from typing import Any

import numpy as np

from lockstep._process.remote import serve_function
from lockstep.runtimes import catalog
from lockstep.runtimes.base import Runtime

_loaded: list[Runtime] = []
_read: set[str] = set()
_written: set[str] = set()


def _note(event: str, details: tuple[Any, ...]) -> None:
    """An audit hook."""
    if event == "open" and not isinstance(details[0], int):
        (_written if details[2] & (os.O_WRONLY | os.O_RDWR) else _read).add(os.path.abspath(os.fsdecode(details[0])))
    elif event == "subprocess.Popen":
        words = [os.fsdecode(word) for word in (details[0], *details[1])]
        _read.update(os.path.abspath(shutil.which(word) or word) for word in words)


def _files(spelling: str, options: dict[str, str], model: bytes | None) -> tuple[list[str], list[str]]:
    """Those that were read, and those that were written. The first call loads the runtime, and has no model."""
    name = spelling.partition(":")[0]
    module = catalog.BUILT_IN[name].imports if name in catalog.BUILT_IN else catalog.plug_ins()[name].value
    if model is None:
        sys.addaudithook(_note)
        _loaded.append(catalog.load(spelling, options))
        _loaded[0].version()
    else:
        with contextlib.suppress(Exception):
            _loaded[0].prepare(model).run({"x": np.ones(2, np.float32)})
    paths = _read | {vars(each).get("__file__") or "" for each in list(sys.modules.values()) if each is not None}
    # All of the runtime's own package counts, since it may load a part only for the operator that needs it.
    package = module.partition(":")[0].partition(".")[0].strip()
    for folder in getattr(sys.modules.get(package), "__path__", ()):
        paths |= {os.path.join(parent, file) for parent, _, files in os.walk(folder) for file in files}
    return list(paths), list(_written)


def serve(connection: int) -> None:
    serve_function(connection, _files)
