"""Tells a file's format from its first bytes."""

from __future__ import annotations

import os
from typing import Literal

from lockstep.errors import LockstepError

Format = Literal["protobuf", "zip", "npy", "lfs", "other"]

_OPENINGS: dict[bytes, Format] = {
    b"\x08": "protobuf",  # The key of the IR version, with which an ONNX model opens.
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
    b"\x93NUMPY": "npy",
    b"version https://git-lfs": "lfs",
}


def format_of(start: bytes) -> Format:
    return next((name for opening, name in _OPENINGS.items() if start.startswith(opening)), "other")


def format_of_file(path: str) -> Format:
    """What is no regular file, or cannot be read, is "other"."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return "other"
    with open(path, "rb") as file:
        return format_of(file.peek())


def refuse_lfs_pointer(path: str, label: str = "it") -> None:
    """Git LFS leaves a few lines of text in place of a file that it has not fetched."""
    if format_of_file(path) == "lfs":
        raise LockstepError(f"{label} is a Git LFS pointer, not the file itself; run `git lfs pull`")
