"""Paths, and output files that are never half-written."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from typing import IO

from lockstep.errors import LockstepError

_BLOCK_BYTES = 1 << 18


@contextlib.contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turns the system's errors into one that names the path."""
    try:
        yield
    except OSError as error:
        raise LockstepError(f"cannot write {os.fspath(path)}: {error.strerror or error}") from None


def _own_descriptor(path: str | os.PathLike[str]) -> int | None:
    """That of standard output or error, if the path leads to the same file, as /dev/stdout does."""
    for descriptor in (1, 2):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether it is a pipe, a device or this process's own output, which are written to and cannot be replaced."""
    special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    return special or _own_descriptor(path) is not None


@contextlib.contextmanager
def stand_in(path: str | os.PathLike[str]) -> Iterator[str]:
    """Yields a path with the same last name in a temporary folder, from which a file can be renamed to `path`."""
    real = os.path.realpath(path)
    nearest = real
    while not os.path.isdir(nearest):
        nearest = os.path.dirname(nearest)
    with writing(path):
        folder = tempfile.mkdtemp(prefix=".lockstep-", dir=nearest)
    try:
        with writing(path):  # The folders that are missing are made here first, to see that they can be.
            staged = os.path.normpath(os.path.join(folder, os.path.relpath(real, nearest)))
            os.makedirs(os.path.dirname(staged), exist_ok=True)
        yield staged
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def move_into_place(staged: str, path: str | os.PathLike[str]) -> None:
    """A file that is replaced hands on its permissions, and a link to it stays a link."""
    target = os.path.realpath(path)
    with writing(path):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if os.path.isfile(target):
            shutil.copymode(target, staged)
        os.replace(staged, target)


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` only if the block ends well."""
    if not is_stream(path):
        with stand_in(path) as staged:
            with writing(path), open(staged, "wb") as file:
                yield file
            move_into_place(staged, path)
        return
    descriptor = _own_descriptor(path)
    if descriptor is not None:
        sys.stdout.flush()
    # A reader that stops early, as `head` does, has all that it wants.
    with (
        writing(path),
        contextlib.suppress(BrokenPipeError),
        open(path if descriptor is None else os.dup(descriptor), "wb") as file,
    ):
        yield file


def write_text(path: str | os.PathLike[str], text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_files(folder: str, contents: Mapping[str, bytes]) -> None:
    """Writes files by their paths within the folder."""
    for name, data in contents.items():
        with replacing(os.path.join(folder, name)) as file:
            file.write(data)


def files_under(folder: str) -> list[str]:
    """The paths of all but the folders at any depth, sorted. Links to folders are listed, and not followed."""
    found = []
    for parent, folders, files in os.walk(folder):
        found += [os.path.join(parent, name) for name in files]
        found += filter(os.path.islink, (os.path.join(parent, name) for name in folders))
    return sorted(found)


def digest(path: str) -> str:
    """The SHA-256 of a file, in hex."""
    whole = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            whole.update(block)
    return whole.hexdigest()


def to_path(path: str | os.PathLike[str]) -> str:
    """The path as the engine takes it."""
    text = os.fsdecode(path)
    if "\0" in text or text != text.encode(errors="replace").decode():
        raise LockstepError(f"the path {text!r} is not valid UTF-8 text")
    return text
