"""MXNet checkpoints in a tar archive, such as the `model.tar.gz` in which SageMaker delivers one."""

from __future__ import annotations

import contextlib
import gzip
import io
import json
import os
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO

from lockstep import _core, limits
from lockstep._inputs.stated import Stated
from lockstep._model import text_forms
from lockstep._util.text import printable
from lockstep.errors import LockstepError

USUAL_NAME = "model.tar.gz"
_SYMBOL, _SHAPES, _PARAMETERS = "symbol.json", "shapes.json", ".params"
# SageMaker's tabular algorithms put the checkpoint in a zip of this name.
_INNER_ZIP = re.compile(r"model_algo-\d+")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, NotImplementedError)


def _open(path: str) -> io.BufferedIOBase:
    with open(path, "rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if compressed else open(path, "rb")


def is_tarball(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    try:
        with _open(path) as stream:
            return stream.read(262)[257:] == b"ustar"
    except (OSError, *_DAMAGE):
        return False


def identify(paths: Sequence[str]) -> tuple[str, list[str]]:
    """The name of a model's format, and all its files. A tarball stands for the checkpoint in it."""
    if len(paths) == 1 and text_forms.is_one(paths[0]):  # Its names could make it pass for MXNet's JSON.
        return "onnx", list(paths)
    format_name, files = _core.identify(paths)
    if format_name != "onnx":
        return format_name, files
    path = files[0]
    if os.path.isdir(path) and not any(name.endswith(".onnx") for name in os.listdir(path)):
        path = os.path.join(path, USUAL_NAME)
    return ("mxnet", [path]) if is_tarball(path) else (format_name, files)


@contextlib.contextmanager
def unpacked(files: list[str], stated: list[Stated]) -> Iterator[tuple[list[str], list[Stated]]]:
    """A model's files and what is stated of its inputs, as they are unless they are a tarball.

    That gives way to temporary copies of its checkpoint, and adds the shapes that it records. An error within the block
    names the members in place of the copies.
    """
    if len(files) != 1 or not is_tarball(files[0]):
        yield files, stated
        return
    with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
        archive = _Archive(files[0], folder)
        try:
            archive.read()
            yield archive.checkpoint(), archive.with_shapes(stated)
        except LockstepError as error:
            message = str(error)
            for name, copy in archive.copies.items():
                message = message.replace(copy, f"{files[0]}: {printable(name)}")
            raise type(error)(message) from None


class _Archive:
    """Members are copied under numbers, so that neither their names nor links lead anywhere."""

    def __init__(self, path: str, folder: str) -> None:
        self._path, self._folder, self._size = path, folder, os.path.getsize(path)
        self._unpacked = 0
        self.copies: dict[str, str] = {}

    def read(self) -> None:
        try:
            # The whole stream is bounded first, since `tarfile` reads a header of any stated size into memory.
            with _open(self._path) as stream, tempfile.TemporaryFile(dir=self._folder) as plain:
                while block := stream.read(io.DEFAULT_BUFFER_SIZE << 7):
                    limits.check_unpacked(plain.tell() + len(block), self._size, self._path)
                    plain.write(block)
                plain.seek(0)
                with tarfile.open(fileobj=plain, mode="r:") as tar:
                    for member in tar:
                        if member.isfile() and (content := tar.extractfile(member)):
                            self._take_member(member.name, member.size, content)
        except _DAMAGE as error:
            raise LockstepError(f"{self._path}: the archive is truncated or damaged ({error})") from None
        except OSError as error:
            raise LockstepError(f"cannot unpack {self._path}: {error.strerror or error}") from None

    def _take_member(self, name: str, size: int, content: IO[bytes]) -> None:
        if not (_INNER_ZIP.fullmatch(posixpath.basename(name)) and zipfile.is_zipfile(content)):
            self._copy(name, size, content)
            return
        with zipfile.ZipFile(content) as inner:
            for entry in inner.infolist():
                if entry.flag_bits & 1:
                    raise LockstepError(f"{self._path}: {printable(name)} is encrypted")
                with inner.open(entry) as nested:
                    self._copy(f"{name}/{entry.filename}", entry.file_size, nested)

    def _copy(self, name: str, size: int, content: IO[bytes]) -> None:
        name = posixpath.normpath(name)
        # macOS adds a hidden twin of each file.
        if not name.endswith((_SYMBOL, _SHAPES, _PARAMETERS)) or posixpath.basename(name).startswith("._"):
            return
        self._unpacked += size
        limits.check_unpacked(self._unpacked, self._size, self._path)
        limits.check_unpacked(size, self._size, f"{self._path}: {printable(name)}", graph=name.endswith(".json"))
        # A later member of the same name replaces the earlier, as it does for `tar`.
        copy = self.copies.setdefault(name, os.path.join(self._folder, f"{len(self.copies)}.member"))
        with open(copy, "wb") as file:
            shutil.copyfileobj(content, file)

    def _named(self, suffix: str) -> list[str]:
        """The member with that suffix, if there is one."""
        names = sorted(name for name in self.copies if name.endswith(suffix))
        if len(names) > 1:
            listed = printable(", ".join(names[:8])) + (" and more" if names[8:] else "")
            raise LockstepError(f"{self._path} holds several checkpoints ({listed}): unpack it, and name one")
        return names

    def checkpoint(self) -> list[str]:
        if not self._named(_SYMBOL):
            raise LockstepError(
                f"{self._path}: it is a tar archive with no MXNet -symbol.json in it; unpack it, and name the model"
            )
        return [self.copies[name] for name in self._named(_SYMBOL) + self._named(_PARAMETERS)]

    def with_shapes(self, stated: list[Stated]) -> list[Stated]:
        """The recorded shapes count only where the user gives none."""
        if any(sizes is not None for _, _, sizes in stated) or not self._named(_SHAPES):
            return stated
        copy = self.copies[self._named(_SHAPES)[0]]
        types = {name: number for name, number, _ in stated}
        try:
            with open(copy, "rb") as file:
                shapes = {str(entry["name"]): [int(size) for size in entry["shape"]] for entry in json.load(file)}
            if any(size not in range(-1, 1 << 31) for sizes in shapes.values() for size in sizes):
                raise ValueError
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
            raise LockstepError(f"{copy}: it is no list of names and shapes; pass --shape in its place") from None
        return [(name, types.get(name, 0), shapes.get(name)) for name in {**shapes, **types}]
