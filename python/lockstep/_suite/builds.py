"""Tells one build from another of the same version, by the contents of its files and not by where they lie."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping

from lockstep import _core
from lockstep._process import system
from lockstep._process.interpreters import find_interpreter
from lockstep._process.remote import RemoteFunction
from lockstep._util.files import digest, files_under
from lockstep.errors import LockstepError
from lockstep.runtimes import catalog
from lockstep.runtimes.adapters.command_program import Program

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
    if runtime.startswith("command:"):
        return _program_build(runtime.partition(":")[2])
    spelling, at, python = runtime.partition("@")
    python = python if at else catalog.named_interpreter(spelling.partition(":")[0])
    paths = None
    with (
        contextlib.suppress(LockstepError),
        RemoteFunction("lockstep.runtimes.files", find_interpreter(python) if python else None) as files,
    ):
        # Once before the run, which may crash, and once after.
        for given, seconds in ((None, _LOAD_SECONDS), (model, min(timeout, _LOAD_SECONDS))):
            read, written = files(spelling, dict(options), given, timeout=seconds)
            if (libraries := system.loaded_libraries(files.child.process.pid)) is None:
                break
            paths = {*read, *libraries} - set(written)
    return os.urandom(16).hex() if paths is None else _fingerprint(paths)


def _program_build(spelling: str) -> str:
    """A script may call anything, on any machine. So only a program that says what it is made of is known again."""
    program = Program(spelling)
    described = program.describe()
    if described.files is None and described.build is None:
        return os.urandom(16).hex()
    paths = [program.path]
    for name in described.files or ():
        path = os.path.join(os.path.dirname(program.path), name)
        if not os.path.exists(path):
            raise LockstepError(f"the program '{spelling}' lists '{name}' among its files, but there is no {path}")
        paths += files_under(path) if os.path.isdir(path) else [path]
    return _fingerprint(paths) + json.dumps(described)


def _fingerprint(paths: Iterable[str]) -> str:
    digests = set()
    for path in set(map(os.path.realpath, paths)):
        if os.path.isfile(path) and not _NO_PART.search(path):
            with contextlib.suppress(OSError):
                digests.add(f"{os.path.basename(path)} {digest(path)}")
    return hashlib.sha256(json.dumps(sorted(digests)).encode()).hexdigest()
