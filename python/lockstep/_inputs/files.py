"""Which files are meant, which value each holds, and how they add up to data sets."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from lockstep import _core
from lockstep._inputs import binary
from lockstep._inputs.wanted import Reading, Wanted, within
from lockstep._util.files import to_path
from lockstep._util.formats import format_of
from lockstep.errors import LockstepError

_ONE_VALUE = (".npy", ".pb")
TYPED_SUFFIXES = (".npz", *_ONE_VALUE)
_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv", ".psv", ".tab")
_FORMATS = "an .npz, .npy, .pb, JSON or CSV file"


class File(NamedTuple):
    path: str
    name: str | None = None
    """The value that it holds, if the user said."""

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.path)[1].lower()

    @property
    def stem(self) -> str:
        return os.path.splitext(os.path.basename(self.path))[0]


def _parse(argument: str | os.PathLike[str], wanted: Wanted) -> File:
    """FILE or NAME=FILE, where both may hold equals signs."""
    text = os.fsdecode(argument)
    if not isinstance(argument, str) or os.path.exists(text):
        return File(text)
    ways = [File(os.path.expanduser(text[i + 1 :]), text[:i]) for i, c in enumerate(text) if c == "=" and i]
    ways = [way for way in ways if os.path.exists(way.path)] or [way for way in ways if way.name in wanted.types]
    return next((way for way in ways if way.name in wanted.types), ways[0] if ways else File(text))


def files_in(source: object, wanted: Wanted) -> list[File] | None:
    """The files that a path, a list of paths or a dict of paths names. None if the source holds the values itself."""
    if isinstance(source, (str, os.PathLike)):
        return [_parse(source, wanted)]
    named = isinstance(source, Mapping)
    items: list[Any] = list(source.values()) if isinstance(source, Mapping) else []
    items = list(source) if isinstance(source, (list, tuple)) else items
    if not items or not all(isinstance(item, (str, os.PathLike)) for item in items):
        return None
    if isinstance(source, Mapping):
        files = [File(os.fsdecode(path), name) for name, path in source.items()]
    else:
        files = [_parse(item, wanted) for item in items]
    # Text may also be the value of a string input.
    names = [file.name or "" for file in files] if named else wanted.required
    if all(isinstance(item, str) for item in items) and all(wanted.type_of(n).dtype == "string" for n in names):
        return files if not names or (not named and any(os.path.exists(file.path) for file in files)) else None
    return files


def _read_text(data: bytes, suffix: str, wanted: Wanted) -> Reading:
    from ftfy import guess_bytes  # These are slow to import, and most files need none.

    from lockstep._inputs.delimited import read_delimited
    from lockstep._inputs.json_values import read_json

    try:
        text, encoding = guess_bytes(data)
    except UnicodeDecodeError as error:
        raise LockstepError(f"it is not valid {error.encoding} text: {error.reason}") from None
    if not encoding.startswith("utf"):
        if suffix not in (*_JSON, *_TABLES, ".txt"):
            raise LockstepError(f"it is not {_FORMATS}")
        wanted.notes.append(f"A file that is not UTF-8 was read as {encoding.removeprefix('sloppy-')}.")
    if "\0" in text:
        raise LockstepError(
            "it holds NUL bytes, as UTF-32 or UTF-16 without its byte order mark does: save it as UTF-8"
        )
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    if suffix in _JSON or (suffix not in _TABLES and text.lstrip().startswith(("[", "{"))):
        return read_json(text, wanted)
    return read_delimited(text, wanted)


def read_file(file: File, wanted: Wanted) -> Reading:
    """The values in one file, whose first bytes or suffix tell its format."""
    with within(file.path):
        if file.name is not None and wanted.types and file.name not in wanted.types:
            raise LockstepError(f"the model has no {wanted.role} '{file.name}'; it has {wanted.listed()}")
        reading = _read(file, wanted if file.name is None else wanted.only(file.name))
        if file.name is None:
            return reading
        for values in reading.sets:
            if file.name not in values:
                raise LockstepError(f"it has no value named '{file.name}', only {', '.join(values) or 'nothing'}")
        return Reading([{file.name: values[file.name]} for values in reading.sets], reading.by_row)


def _read(file: File, wanted: Wanted) -> Reading:
    try:
        with open(to_path(file.path), "rb") as stream:
            if file.suffix in (".xlsx", ".xls", ".ods", ".parquet", ".feather"):
                raise LockstepError("save the table as CSV, since this format is not read")
            if format_of(stream.peek()) in ("npy", "zip"):
                return Reading([binary.read_numpy(stream, wanted)])
            if file.suffix in (".npz", ".npy"):
                raise LockstepError("it is not an .npz or .npy file")
            data = stream.read()
    except OSError as error:
        raise LockstepError(error.strerror or str(error)) from None
    if file.suffix == ".pb":
        return Reading([binary.read_message(data, wanted)])
    return _read_text(data, file.suffix, wanted)


def _own_name(file: File, wanted: Wanted) -> str | None:
    """The name in a file's message, or else that of the file, if the model has it."""
    if file.suffix == ".pb" and os.path.isfile(file.path):
        with open(file.path, "rb") as stream:
            if (name := _core.name_in_message(stream.read())) in wanted.types:
                return name
    return file.stem if file.stem in wanted.types and not os.path.isdir(file.path) else None


def _with_names(files: list[File], wanted: Wanted) -> list[File]:
    """Files of one value each go by their own names, or else by their order."""
    if len(files) == 1 and files[0].suffix not in _ONE_VALUE:
        return files
    files = [
        file if file.name is not None or file.suffix == ".npz" else file._replace(name=_own_name(file, wanted))
        for file in files
    ]
    unnamed = [file for file in files if file.name is None and file.suffix in _ONE_VALUE]
    left = [name for name in wanted.required if name not in {file.name for file in files}]
    if len(wanted.required) < 2 or not unnamed:
        return files
    if len(unnamed) != len(left):
        raise LockstepError(
            f"{unnamed[0].path}: which of {wanted.listed()} is it? Give a file for each {wanted.role}, as NAME=FILE"
        )
    pairs = ", ".join(f"{file.path} as '{name}'" for file, name in zip(unnamed, left, strict=True))
    wanted.notes.append(f"Files were taken in the order of the model's {wanted.role}s: {pairs}.")
    return [file._replace(name=left.pop(0)) if file in unnamed else file for file in files]


def _read_folder(folder: str, wanted: Wanted, model: _core.Model | None) -> Reading:
    outputs = wanted.role == "output"
    if model is not None:
        exposed = _core.expose_all(model) if outputs else model
        folders = _core.data_set_folders(to_path(folder)) or [to_path(folder)]
        sets = [_core.load_data_set(one, exposed)[outputs] for one in folders]
        if any(sets) or not wanted.required:
            return Reading(sets)
    found = [File(os.path.join(folder, entry)) for entry in sorted(os.listdir(folder))]
    files = [file for file in found if os.path.basename(file.path) == f"{wanted.role}s.npz"]
    files = files or [file for file in found if file.suffix in _ONE_VALUE and _own_name(file, wanted)]
    if not files:
        raise LockstepError(f"{folder} holds no {wanted.role}_N.pb files, nor any named after an {wanted.role}")
    return read_files(files, wanted, model)


def read_files(files: list[File], wanted: Wanted, model: _core.Model | None = None) -> Reading:
    """Files of different values make up a data set together. Each further file of the same values is another set."""
    parts: dict[frozenset[str], Reading] = {}
    holders: dict[str, str] = {}
    for file in _with_names(files, wanted):
        is_folder = file.name is None and os.path.isdir(file.path)
        reading = _read_folder(file.path, wanted, model) if is_folder else read_file(file, wanted)
        names = frozenset(reading.sets[0])
        if names in parts:
            parts[names] = Reading(parts[names].sets + reading.sets)
            continue
        if twice := sorted(names & holders.keys()):
            raise LockstepError(f"both {holders[twice[0]]} and {file.path} hold the {wanted.role} '{twice[0]}'")
        holders |= dict.fromkeys(names, file.path)
        parts[names] = reading
    if len({len(part.sets) for part in parts.values()}) > 1:
        counts = ", ".join(f"{len(part.sets):,} of '{min(names, default='')}'" for names, part in parts.items())
        raise LockstepError(f"the files must hold as many sets of each {wanted.role}, but there are {counts}")
    together = zip(*(part.sets for part in parts.values()), strict=True)
    sets = [{name: value for values in pieces for name, value in values.items()} for pieces in together]
    return Reading(sets, all(part.by_row for part in parts.values()))
