"""Calling a converter or a runtime that says what went wrong only by printing it. Reproducers hold a copy of this."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import onnx

from lockstep.runtimes.adapters.mobile.boundary import passing


def last_words(log: bytes) -> str:
    """The last lines, less colours, tables, warnings and progress. With no times, one failure has one message."""
    text = re.sub(
        r"\x1b\[[\d;]*m|[\d-]{10} [\d:.]+|\[[\d:]{8}\]|\w+ \.\.\. +([\d.]+ms)?", "", log.decode(errors="replace")
    )
    lines = [line.strip() for line in text.splitlines()]
    return " ".join([line for line in lines if line and line[0].isascii() and not line.startswith(("#", "[W:"))][-2:])


@contextlib.contextmanager
def folder_with(model: onnx.ModelProto) -> Iterator[Path]:
    """Holds the model as model.onnx. A converter leaves files beside its input and in its working folder."""
    with contextlib.ExitStack() as stack:
        with passing():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lockstep-")))
            (folder / "model.onnx").write_bytes(model.SerializeToString())
        yield folder


def convert(name: str, command: Sequence[str], model: onnx.ModelProto, results: Sequence[str]) -> list[bytes]:
    """Runs a program on model.onnx, and returns the files that it has to write."""
    with folder_with(model) as folder:
        with passing():
            done = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
        if done.returncode == 0 and all((folder / result).exists() for result in results):
            return [(folder / result).read_bytes() for result in results]
    how = f"crashed ({signal.strsignal(-done.returncode)})" if done.returncode < 0 else "failed"
    raise RuntimeError(f"{name} {how}: {last_words(done.stdout)}")


@contextlib.contextmanager
def quoting(descriptor: int) -> Iterator[None]:
    """Adds to an error what the runtime has printed to that descriptor meanwhile."""
    flush = ctypes.CDLL(None).fflush
    with tempfile.TemporaryFile() as log:
        flush(None)
        original = os.dup(descriptor)
        os.dup2(log.fileno(), descriptor)
        try:
            yield
        except (RuntimeError, SystemError) as error:
            flush(None)
            log.seek(0)
            raise RuntimeError(f"{error.__cause__ or error} {last_words(log.read())}".strip()) from None
        finally:
            flush(None)
            os.dup2(original, descriptor)
            os.close(original)
