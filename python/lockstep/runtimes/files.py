"""The inside of a child process that tells which files a runtime is made of.

It loads the runtime as a worker does, and runs a model on it. It sends the paths of the modules, the libraries, the
programs and the data that this took, a JSON list on a line: once before the run, which may crash, and once after. Like
a worker, it must load on Python 3.8 and without the extension.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import sys
from typing import Any

import numpy as np

from lockstep.runtimes import catalog

_read: set[str] = set()
_written: set[str] = set()


def _note(event: str, details: tuple[Any, ...]) -> None:
    """An audit hook."""
    if event == "open" and not isinstance(details[0], int):
        (_written if details[2] & (os.O_WRONLY | os.O_RDWR) else _read).add(os.path.abspath(os.fsdecode(details[0])))
    elif event == "subprocess.Popen":
        words = [os.fsdecode(word) for word in (details[0], *details[1])]
        _read.update(os.path.abspath(shutil.which(word) or word) for word in words)


def _files(package: str) -> list[str]:
    """With all of the runtime's own package, which may load a part only for the operator that needs it."""
    paths = _read | {vars(module).get("__file__") or "" for module in list(sys.modules.values()) if module is not None}
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        mappings = [line.rstrip("\n").split(None, 5) for line in maps]
        paths |= {fields[5] for fields in mappings if len(fields) == 6 and "x" in fields[1]}
    for folder in getattr(sys.modules.get(package), "__path__", ()):
        paths |= {os.path.join(parent, name) for parent, _, names in os.walk(folder) for name in names}
    return sorted(paths - _written)


def serve(connection: int, text: str) -> None:
    request = json.loads(text)
    if request["search_path"] is not None:
        sys.path[:] = request["search_path"]
    name = request["spelling"].partition(":")[0]
    module = catalog.BUILT_IN[name].imports if name in catalog.BUILT_IN else catalog.plug_ins()[name].value
    package = module.partition(":")[0].partition(".")[0].strip()
    sys.addaudithook(_note)
    runtime = catalog.load(request["spelling"], request["options"])
    runtime.version()
    with open(connection, "w", buffering=1) as answers:
        print(json.dumps(_files(package)), file=answers)
        with contextlib.suppress(Exception):
            runtime.prepare(bytes.fromhex(request["model"])).run({"x": np.ones(2, np.float32)})
        print(json.dumps(_files(package)), file=answers)
