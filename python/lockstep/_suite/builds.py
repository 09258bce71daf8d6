"""Tells one build from another of the same version, by the contents of its files and not by where they lie."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping

from lockstep import _core
from lockstep._process.child import BOOTSTRAP, Child
from lockstep._process.interpreters import find_interpreter
from lockstep._util.files import digest, files_under
from lockstep.runtimes import catalog

# What changes while the build stays: the system's state, compiled caches and the installer's records.
_NO_PART = re.compile(r"^/(proc|sys|dev)/|/__pycache__/|\.(dist|egg)-info/")
# To import a large runtime from a cold disk, as a worker may take.
_LOAD_SECONDS = 120.0


def own_build() -> str:
    """A fingerprint of this Lockstep."""
    return _fingerprint([_core.__file__, *files_under(os.path.dirname(os.path.dirname(__file__)))])


def runtime_build(runtime: str, options: Mapping[str, str], model: bytes, timeout: float) -> str:
    """A fingerprint of the files that the runtime loads to run a model with one input, `float[2] x`.

    If it cannot be had, it is one that nothing else has, so that no stored result is trusted.
    """
    spelling, at, python = runtime.partition("@")
    python = python if at else catalog.named_interpreter(spelling.partition(":")[0])
    interpreter = find_interpreter(python) if python else None
    search_path = None if interpreter else [os.path.abspath(entry) for entry in sys.path]
    request = {"spelling": spelling, "options": dict(options), "search_path": search_path, "model": model.hex()}
    child = Child(
        [interpreter or sys.executable, BOOTSTRAP],
        ["foreign" if interpreter else "same", "lockstep.runtimes.files", json.dumps(request)],
        interpreter,
    )
    paths = None
    try:
        with contextlib.suppress(OSError, ValueError), child.socket.makefile("rb") as answers:
            for seconds in (_LOAD_SECONDS, min(timeout, _LOAD_SECONDS)):
                child.socket.settimeout(seconds)
                paths = json.loads(answers.readline())
    finally:
        child.kill()
        child.process.wait()
        child.close_files()
    return os.urandom(16).hex() if paths is None else _fingerprint(paths)


def _fingerprint(paths: Iterable[str]) -> str:
    digests = set()
    for path in set(map(os.path.realpath, paths)):
        if os.path.isfile(path) and not _NO_PART.search(path):
            with contextlib.suppress(OSError):
                digests.add(f"{os.path.basename(path)} {digest(path)}")
    return hashlib.sha256(json.dumps(sorted(digests)).encode()).hexdigest()
