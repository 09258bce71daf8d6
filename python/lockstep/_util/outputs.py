"""The one way from a command to the files that it writes.

An output is claimed before the work starts. That tries its path, and refuses one that is an input, another output, or
of a suffix that promises other contents. A write that fails afterwards is noted, and the other results still go out.
"""

from __future__ import annotations

import contextlib
import contextvars
import errno
import functools
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator

from lockstep._util.files import is_stream, move_into_place, replacing, stand_in, writing
from lockstep.errors import LockstepError

# The suffixes that each kind of output may have, besides those that name no format.
_SUFFIXES = {
    "JSON": (".json", ".txt"),
    "HTML": (".html", ".htm", ".txt"),
    "JUnit XML": (".xml", ".txt"),
    "an .npz file": (".npz", ".zip"),
    "an ONNX model": (".onnx", ".pb"),
    "a Caffe2 net": (".pb",),
}
_OF_FORMATS = {suffix for suffixes in _SUFFIXES.values() for suffix in suffixes} | {
    *(".npy", ".csv", ".tsv", ".psv", ".tab", ".jsonl", ".ndjson", ".xlsx", ".parquet", ".yaml", ".yml", ".md", ".pdf"),
    *(".onnxtxt", ".onnxtext", ".pbtxt", ".prototxt", ".textproto", ".ort", ".params", ".pdmodel", ".tflite"),
    *(".pt", ".pth", ".pkl", ".safetensors", ".h5", ".mat", ".gz", ".tar"),
}

STANDARD_STREAM = "-"

_current: contextvars.ContextVar[Outputs | None] = contextvars.ContextVar("outputs", default=None)


def _identity(path: str) -> tuple[int, int] | None:
    """What a file is known by under any of its names."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def _lies_within(path: str, folder: str) -> bool:
    return os.path.commonpath([path, folder]) == folder


class Outputs:
    """What one command, or one call of a function, reads and writes."""

    def __init__(self) -> None:
        self.failures: list[LockstepError] = []
        self.when_all_written: list[Callable[[], None]] = []
        """To be called only if every result has reached the user."""
        self.write_through = False
        """Whether `staged` writes into a file that exists, so that a handle on it reads the result, and takes streams
        and `-`. Otherwise a new file takes its place, which no failure can leave half-written."""
        self._sources: list[Iterable[str]] = []
        self._inputs: dict[tuple[int, int] | None, str] = {}
        self._files: dict[str, str] = {}  # The user's spelling, by real path.
        self._folders: dict[str, str] = {}

    def protect(self, paths: Iterable[str]) -> None:
        """Names inputs. They are gone through only if an output exists already, since that may take a model's parse."""
        self._sources.append(paths)
        for path in self._files.values():
            self.refuse_input(path)

    def input_at(self, path: str) -> str | None:
        """The name under which the file is an input, if it is one."""
        if (identity := _identity(path)) is None:
            return None
        while self._sources:
            for source in self._sources.pop(0):
                self._inputs.setdefault(_identity(source), source)
        return self._inputs.get(identity)

    def refuse_input(self, path: str) -> None:
        if (source := self.input_at(path)) is not None:
            which = "an input" if source == path else f"the input {source}"
            raise LockstepError(f"cannot write {path}: it is {which}, which would be lost; name another output")

    def is_claimed(self, path: str) -> bool:
        """Whether another output is at this path, or needs it as a folder."""
        return any(_lies_within(file, os.path.realpath(path)) for file in self._files)

    def claim_file(self, path: str | os.PathLike[str], kind: str | None = None) -> None:
        """Raises unless the file can be written, as that kind, with nothing lost."""
        path = os.fspath(path)
        if self.write_through and path == STANDARD_STREAM:
            return
        if not is_stream(path):
            self._claim_place(path)
        suffix = os.path.splitext(path)[1].lower()
        if kind is not None and suffix in _OF_FORMATS and suffix not in _SUFFIXES[kind]:
            raise LockstepError(f"cannot write {path}: it would be {kind}, so give it the suffix {_SUFFIXES[kind][0]}")
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise LockstepError(f"cannot write {path}: {os.strerror(errno.EACCES)}")
        if os.path.isfile(path):
            self.refuse_input(path)

    def _claim_place(self, path: str) -> None:
        if os.path.isdir(path) or os.path.basename(path) in ("", os.curdir, os.pardir):
            raise LockstepError(f"cannot write {path}: it is a folder")
        self.refuse_input(path)
        real, identity = os.path.realpath(path), _identity(path)
        for other, spelling in (self._files | self._folders).items():
            holds_it = other in self._files and _lies_within(real, other)
            if holds_it or _lies_within(other, real) or (identity is not None and identity == _identity(other)):
                raise LockstepError(f"cannot write both {spelling} and {path}: one would take the other's place")
        if self._is_written_through(path):
            with writing(path):
                os.close(os.open(path, os.O_WRONLY))
        else:
            _try(path, lambda staged: open(staged, "xb").close(), path)
        self._files[real] = path

    def _is_written_through(self, path: str) -> bool:
        return self.write_through and (path == STANDARD_STREAM or os.path.exists(path))

    def claim_folder(self, path: str | os.PathLike[str]) -> None:
        """Raises unless files can be written under the folder. It is not made yet."""
        path = os.fspath(path)
        real = os.path.realpath(path)
        for other, spelling in self._files.items():
            if _lies_within(real, other):
                raise LockstepError(f"cannot write both {spelling} and {path}: one would take the other's place")
        if os.path.exists(path) and not os.path.isdir(path):
            raise LockstepError(f"cannot write the folder {path}: it is a file")
        _try(path, functools.partial(os.makedirs, exist_ok=True), f"under {path}")
        self._folders[real] = path

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Notes it if the block fails to write, and goes on."""
        try:
            yield
        except LockstepError as error:
            self.failures.append(error)

    @contextlib.contextmanager
    def staged(self, paths: list[str]) -> Iterator[list[str]]:
        """Yields a stand-in for each path. If all goes well they move into place, with any file beside them."""
        through = set(filter(self._is_written_through, paths))
        for path in paths:
            if is_stream(path) and path not in through:
                raise LockstepError(f"cannot write {path}: it is not a regular file")
        with contextlib.ExitStack() as stack:
            stand_ins = [stack.enter_context(_scratch_file() if path in through else stand_in(path)) for path in paths]
            try:
                yield stand_ins
            except LockstepError as error:
                message = str(error)
                for path, staged in zip(paths, stand_ins, strict=True):
                    message = message.replace(staged, path)
                raise type(error)(message) from None
            moves = [
                (os.path.join(folder, name), os.path.join(os.path.dirname(os.path.realpath(path)), name))
                for path, folder in zip(paths, map(os.path.dirname, stand_ins), strict=True)
                if path not in through
                for name in os.listdir(folder)
            ]
            for _, target in moves:
                self.refuse_input(target)
            _copy_through({path: staged for path, staged in zip(paths, stand_ins, strict=True) if path in through})
            for staged, target in moves:
                move_into_place(staged, target)


def is_standard_output(path: str) -> bool:
    """Whether the path is `-`, or leads where standard output does."""
    return path == STANDARD_STREAM or (os.path.exists(path) and _identity(path) == _identity("/dev/stdout"))


@contextlib.contextmanager
def _scratch_file() -> Iterator[str]:
    """A stand-in for a file that is written through, whose own folder may be closed to us."""
    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        yield os.path.join(folder, "output")


def _copy_through(stand_ins: dict[str, str]) -> None:
    """Copies each stand-in into its path. Room is taken for all first, so that a full disk spoils no old contents."""
    for path, staged in stand_ins.items():
        if len(os.listdir(os.path.dirname(staged))) > 1:
            raise LockstepError(f"cannot write {path}: the model needs a second file for its weights; name a new file")
    files = {path: staged for path, staged in stand_ins.items() if path != STANDARD_STREAM and not is_stream(path)}
    with contextlib.ExitStack() as undo:
        for path, staged in files.items():
            with writing(path), open(path, "ab") as file:
                undo.callback(os.truncate, path, file.tell())
                if (growth := os.path.getsize(staged) - file.tell()) > 0:
                    os.posix_fallocate(file.fileno(), file.tell(), growth)
        undo.pop_all()
    for path, staged in stand_ins.items():
        with open(staged, "rb") as source:
            if path in files:
                with writing(path), open(os.open(path, os.O_WRONLY), "wb") as file:
                    shutil.copyfileobj(source, file)
                    file.truncate()
            elif path == STANDARD_STREAM:
                with writing("to standard output"), contextlib.suppress(BrokenPipeError):
                    shutil.copyfileobj(source, sys.stdout.buffer)
                    sys.stdout.buffer.flush()
            else:
                with replacing(path) as stream:
                    shutil.copyfileobj(source, stream)


def _try(path: str, create: Callable[[str], None], label: str) -> None:
    """Creates the like of the path, in a place that goes again. Permissions alone do not tell, for root least."""
    with writing(label), contextlib.suppress(FileNotFoundError):
        os.stat(path or os.curdir)
    with stand_in(path) as staged, writing(label):
        create(staged)


@contextlib.contextmanager
def collecting() -> Iterator[Outputs]:
    """The outputs of a command, which the functions that it calls add theirs to. The failures are left to it."""
    token = _current.set(outputs := Outputs())
    try:
        yield outputs
    finally:
        _current.reset(token)


@contextlib.contextmanager
def current_outputs() -> Iterator[Outputs]:
    """Those of the command that is running, or else those of this call alone, whose failures become warnings."""
    if (outputs := _current.get()) is not None:
        yield outputs
        return
    with collecting() as outputs:
        yield outputs
    for failure in outputs.failures:
        warnings.warn(str(failure), stacklevel=4)
    if not outputs.failures:
        for finish in outputs.when_all_written:
            finish()
