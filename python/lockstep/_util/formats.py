"""Tells a file's format from its first bytes."""

from __future__ import annotations

import os
from typing import Literal

Format = Literal["protobuf", "zip", "npy", "other"]

_OPENINGS: dict[bytes, Format] = {
    b"\x08": "protobuf",  # The key of the IR version, with which an ONNX model opens.
    b"PK\x03\x04": "zip",
    b"PK\x05\x06": "zip",
    b"\x93NUMPY": "npy",
}


def format_of(start: bytes) -> Format:
    return next((name for opening, name in _OPENINGS.items() if start.startswith(opening)), "other")


def format_of_file(path: str) -> Format:
    """What is no regular file, or cannot be read, is "other"."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return "other"
    with open(path, "rb") as file:
        return format_of(file.peek())
