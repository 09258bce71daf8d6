"""Finds the models under some paths, and the files that each needs. No model is parsed here: that may crash."""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import os
import re
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lockstep import _core
from lockstep._inputs.gathering import inputs_beside
from lockstep._model import tarballs, text_forms
from lockstep._suite.prompts import tokenizer_files
from lockstep._util.files import digest, to_path
from lockstep._util.formats import format_of
from lockstep.errors import LockstepError

_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".onnxtext")
_FOREIGN_SUFFIXES = (".pb", ".pbtxt", ".params")
_CASE_MODEL = "model.onnx"
_ARCHIVE_MODEL = "__MODEL_PROTO"
_DATA_SET = re.compile(r"test_data_set_[0-9]+")
# An entry of a tensor's external_data, as protobuf writes it, up to the length of its value.
_LOCATION = b"\n\x08location\x12"
_LOCATION_IN_TEXT = re.compile(rb'"location"\s*:\s*"([^"\n\0]{1,4096})"')
_LONGEST_PATH = 4096
_BLOCK_BYTES = 1 << 18
_MOST_UNPACKED_BYTES = 1 << 26


@dataclass
class Entry:
    """A model with its inputs. `model`, `inputs` and `files` are relative to `folder`."""

    path: str
    """As the user would give it to `lockstep check`."""
    folder: str
    model: str
    inputs: str | None = None
    parts: Sequence[str] = ()
    """The files and folders that make it up, besides external data."""
    error: str | None = None
    name: str = ""
    """In reports. It does not depend on where the paths themselves lie."""
    prompts: tuple[str, ...] = ()
    """For a model without inputs, in case it takes text."""

    @property
    def _tokenizer(self) -> dict[str, str]:
        return tokenizer_files(os.path.join(self.folder, self.model)) if self.prompts else {}

    @property
    def data_sets(self) -> list[str]:
        return list(filter(_DATA_SET.fullmatch, self.parts))

    @property
    def _model_file(self) -> str:
        path = os.path.join(self.folder, self.model)
        return os.path.join(path, _ARCHIVE_MODEL) if os.path.isdir(path) else path

    @functools.cached_property
    def external_data(self) -> list[str]:
        """What the model refers to, whether or not it is there."""
        return sorted(set(_locations(self._model_file)))

    @functools.cached_property
    def files(self) -> dict[str, bool]:
        """Each file that a check reads, with whether it may be read: external data may not be a link to elsewhere."""
        found = {name: True for part in self.parts for name in _files_at(self.folder, part)}
        for name in [*self.external_data, *(found if self.model == "." else ())]:
            name = os.path.normpath(name)
            inside = not os.path.isabs(name) and name.split(os.sep)[0] != os.pardir
            if inside and os.path.isfile(os.path.join(self.folder, name)):
                found[name] = _may_be_read(self._model_file, name)
        return found

    def digest(self) -> str:
        """Of the contents of its files. Raises `OSError` if one cannot be read."""
        whole = hashlib.sha256(os.fsencode(" ".join(self.data_sets)))
        for name, allowed in self.files.items():
            part = bytes.fromhex(digest(os.path.join(self.folder, name))) if allowed else hashlib.sha256().digest()
            whole.update((b"" if name == self.model else os.fsencode(name)) + b"\0" + part)
        for text in (*self.prompts, *map(digest, self._tokenizer.values())):
            whole.update(ascii(text).encode())
        return whole.hexdigest()[:32]

    def contents(self) -> dict[str, bytes | None]:
        """Its files for a worker with another disk. None stands for a link that leads out of the folder.

        A name that ends in a slash is a folder, which may be empty.
        """
        contents: dict[str, bytes | None] = dict.fromkeys(self.files)
        paths = {name: os.path.join(self.folder, name) for name in filter(self.files.get, self.files)}
        for name, path in (paths | self._tokenizer).items():
            with open(path, "rb") as file:
                contents[name] = file.read()
        return contents | {os.path.join(name, ""): b"" for name in self.data_sets}


def discover(paths: Sequence[str | os.PathLike[str]]) -> list[Entry]:
    """Every model once, sorted by name. What ought to be a model and cannot be read is there too."""
    given = [os.fsdecode(path) for path in paths]
    if not given:
        raise LockstepError("no path is given")
    for path in given:
        if not os.path.exists(path):
            raise LockstepError(f"{path}: there is no such file or folder")
    found = [*_walk([path for path in given if os.path.isdir(path)])]
    found += [_of_file(path) for path in given if not os.path.isdir(path)]
    unique: dict[tuple[str, str], Entry] = {}
    for entry in found:
        unique.setdefault((os.path.realpath(entry.folder), entry.model), entry)
    for folder, name in _data_files(unique):
        unique.pop((folder, name), None)
    if not unique:
        raise LockstepError(f"{', '.join(given)}: there is no ONNX model, archive or test case there")

    root = os.path.commonpath([os.path.abspath(path) for path in given])
    for entry in unique.values():
        path = os.path.abspath(entry.path)
        entry.name = os.path.basename(path) if path == root else os.path.relpath(path, root)
        try:
            to_path(os.path.abspath(entry.path))
        except LockstepError:
            entry.error = "its path is not valid UTF-8 text"
    return sorted(unique.values(), key=lambda entry: entry.name)


def _data_files(entries: dict[tuple[str, str], Entry]) -> list[tuple[str, str]]:
    """The external data of the models that have a neighbour, which may be just that under a model's suffix."""
    crowds = collections.Counter(folder for folder, _ in entries)
    return [
        (folder, os.path.normpath(name))
        for (folder, model), entry in entries.items()
        if crowds[folder] > 1
        for name in entry.external_data
        if os.path.normpath(name) != model
    ]


def _walk(roots: list[str]) -> Iterator[Entry]:
    """Links are followed last, so that a folder goes by its own name, and each folder is entered once."""
    waiting = collections.deque(roots)
    seen: set[tuple[int, int]] = set()
    while waiting:
        folder = waiting.popleft()
        try:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
        except OSError as error:
            yield Entry(folder, folder, ".", error=f"cannot list the folder: {error.strerror}")
            continue
        if _ARCHIVE_MODEL in names:
            yield Entry(folder, folder, ".", _inputs_in(folder), ["."])
            continue
        folders = [name for name in names if os.path.isdir(os.path.join(folder, name))]
        data_sets = [name for name in folders if _DATA_SET.fullmatch(name)]
        yield from _in_folder(folder, sorted(set(names) - set(folders)), data_sets)
        for name in reversed([name for name in folders if name not in data_sets]):
            path = os.path.join(folder, name)
            (waiting.append if os.path.islink(path) else waiting.appendleft)(path)


def _in_folder(folder: str, files: list[str], data_sets: list[str]) -> Iterator[Entry]:
    models = [name for name in files if _is_model(folder, name)]
    # The ONNX Model Zoo names the model of a test case after its network.
    main = _CASE_MODEL if _CASE_MODEL in models else models[0] if len(models) == 1 and data_sets else None
    inputs = "." if data_sets else _inputs_in(folder)
    for name in models:
        entry = _of_file(os.path.join(folder, name))
        if name == main and inputs:
            entry.inputs, entry.parts = inputs, [name, *(data_sets or [inputs])]
            entry.path = folder if name == _CASE_MODEL else entry.path
        yield entry
    if models:
        return
    if tarballs.USUAL_NAME in files or any(name.endswith(_FOREIGN_SUFFIXES) for name in files):
        with contextlib.suppress(LockstepError):
            format_name, sources = tarballs.identify([to_path(folder)])
            if format_name != "onnx":
                beside = _inputs_in(folder)
                yield Entry(folder, folder, "", beside, [*map(os.path.basename, sources), *filter(None, [beside])])
                return
    if tarballs.USUAL_NAME in files:  # It is damaged, or only a Git LFS pointer.
        yield _of_file(os.path.join(folder, tarballs.USUAL_NAME))
    elif data_sets:
        yield Entry(folder, folder, _CASE_MODEL, error=f"it has data sets, but no {_CASE_MODEL}")


def _inputs_in(folder: str) -> str | None:
    path = inputs_beside(folder)
    return path and os.path.basename(path)


def _of_file(path: str) -> Entry:
    folder, name = os.path.split(path)
    problem = "it is not a regular file" if os.path.exists(path) else "it is a link to nothing"
    entry = Entry(path, folder or ".", name, parts=[name], error=None if os.path.isfile(path) else problem)
    if name.endswith((*_FOREIGN_SUFFIXES, ".json")) and not entry.error:
        with contextlib.suppress(LockstepError):
            entry.parts = [os.path.basename(source) for source in _core.identify([to_path(path)])[1]]
    return entry


def _is_model(folder: str, name: str) -> bool:
    if name.lower().endswith(text_forms.SUFFIXES):
        return text_forms.is_surely_one(os.path.join(folder, name))
    return name.lower().endswith(_MODEL_SUFFIXES) or _is_archive(folder, name)


def _is_archive(folder: str, name: str) -> bool:
    """A zip that cannot be opened may be a model that was cut short, so that counts too."""
    path = os.path.join(folder, name)
    if not (name.lower().endswith(".zip") and os.path.isfile(path)):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return _ARCHIVE_MODEL in archive.namelist()
    except Exception:  # zipfile passes on whatever its parsers raise.
        return True


def _files_at(folder: str, part: str) -> Iterator[str]:
    path = os.path.join(folder, part)
    if not os.path.isdir(path):
        yield part
        return
    for parent, _, names in sorted(os.walk(path)):
        paths = (os.path.join(parent, name) for name in sorted(names))
        yield from (os.path.relpath(file, folder) for file in paths if os.path.isfile(file))


def _may_be_read(model_file: str, name: str) -> bool:
    try:
        _core.data_path(os.fsencode(model_file), os.fsencode(name))
    except LockstepError:
        return False
    return True


def _locations(path: str) -> Iterator[str]:
    """The external data that a model's file names, in any graph or function. A name too many does no harm."""
    if not os.path.isfile(path):
        return
    yield from text_forms.external_data(path)
    with contextlib.suppress(Exception), open(path, "rb") as file:  # The check will say what is wrong with it.
        kind = format_of(file.peek())
        if kind == "zip":
            with zipfile.ZipFile(file) as archive, archive.open(_ARCHIVE_MODEL) as message:
                yield from _locations_in(message.read(_MOST_UNPACKED_BYTES))
            return
        rest = b""
        while block := file.read(_BLOCK_BYTES):
            block = rest + block
            yield from _locations_in(block)
            if kind != "protobuf":
                yield from map(os.fsdecode, _LOCATION_IN_TEXT.findall(block))
            rest = block[-2 * _LONGEST_PATH :]


def _locations_in(message: bytes) -> Iterator[str]:
    place = 0
    while (place := message.find(_LOCATION, place)) >= 0:
        place += len(_LOCATION)
        low, high = message[place : place + 2].ljust(2, b"\0")
        start, length = (place + 1, low) if low < 0x80 else (place + 2, low - 0x80 + (high << 7))
        name = message[start : start + length]
        if 0 < len(name) == length and b"\0" not in name:
            yield os.fsdecode(name)
