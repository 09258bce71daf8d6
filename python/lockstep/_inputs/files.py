"""Which files are meant, which value each holds, and how they add up to data sets."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from lockstep import _core
from lockstep._inputs import images, raw, sounds
from lockstep._inputs.completing import is_encoded
from lockstep._inputs.formats import MEDIA_SUFFIXES, read_media_files, read_path, suffix_of, system_errors
from lockstep._inputs.wanted import Reading, Wanted, within
from lockstep._util.files import to_path
from lockstep.errors import LockstepError

_ONE_VALUE = (".npy", ".pb", *raw.SUFFIXES)
_BY_NAME = (".npz", ".safetensors")
TYPED_SUFFIXES = (*_BY_NAME, ".npy", ".pb")


class File(NamedTuple):
    path: str
    name: str | None = None
    """The value that it holds, if the user said."""

    @property
    def suffix(self) -> str:
        return suffix_of(self.path)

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


def needs_model(file: File) -> bool:
    """Whether it can be read only for a model's declared inputs, as an image or a raw file."""
    suffixes = (*MEDIA_SUFFIXES, *raw.SUFFIXES)
    if os.path.isdir(file.path):
        found = {one.suffix for one in _files_under(file.path)}
        return not found.intersection(TYPED_SUFFIXES) and bool(found.intersection(suffixes))
    return file.suffix in suffixes


def read_file(file: File, wanted: Wanted) -> Reading:
    """The values in one file or, if it is named, that value alone."""
    with within(file.path):
        reading = read_path(file.path, wanted if file.name is None else wanted.only(wanted.known(file.name)))
        if file.name is None:
            return reading
        for values in reading.sets:
            if file.name not in values:
                raise LockstepError(f"it has no value named '{file.name}', only {', '.join(values) or 'nothing'}")
        return Reading([{file.name: values[file.name]} for values in reading.sets], reading.by_row)


def _own_name(file: File, wanted: Wanted) -> str | None:
    """The name in a file's message, or else that of the file, if the model has it."""
    if file.suffix == ".pb" and os.path.isfile(file.path):
        with open(file.path, "rb") as stream:
            if (name := _core.name_in_message(stream.read())) in wanted.types:
                return name
    if os.path.isdir(file.path):
        return None
    if file.stem in wanted.types:
        return file.stem
    # A file's name cannot hold every character of a tensor's.
    stem = re.sub(r"\W", "_", file.stem)
    alike = [name for name in wanted.types if re.sub(r"\W", "_", name) == stem] if file.suffix in raw.SUFFIXES else []
    return alike[0] if len(alike) == 1 else None


def _in_order(files: list[File], suffixes: tuple[str, ...], names: list[str], wanted: Wanted) -> list[File]:
    """Gives the unnamed files of one kind to those of several names that no file has."""
    unnamed = [file for file in files if file.name is None and file.suffix in suffixes]
    left = [name for name in names if name not in {file.name for file in files}]
    if len(names) < 2 or not unnamed:
        return files
    if len(unnamed) != len(left):
        raise LockstepError(
            f"{unnamed[0].path}: which of {wanted.listed()} is it? Give a file for each {wanted.role}, as NAME=FILE"
        )
    pairs = ", ".join(f"{file.path} as '{name}'" for file, name in zip(unnamed, left, strict=True))
    wanted.notes.append(f"Files were taken in the order of the model's {wanted.role}s: {pairs}.")
    return [file._replace(name=left.pop(0)) if file in unnamed else file for file in files]


def _with_names(files: list[File], wanted: Wanted) -> list[File]:
    """Files of one value each go by their own names, or else by their order."""
    if len(files) == 1 and files[0].suffix not in (*_ONE_VALUE, *MEDIA_SUFFIXES):
        return files
    files = [
        file if file.name is not None or file.suffix in _BY_NAME else file._replace(name=_own_name(file, wanted))
        for file in files
    ]
    for suffixes, takers in ((images.SUFFIXES, images.image_inputs), (sounds.SUFFIXES, sounds.sound_inputs)):
        if wanted.role == "input" and any(file.suffix in suffixes for file in files):
            files = _in_order(files, suffixes, takers(wanted), wanted)
    return _in_order(files, _ONE_VALUE, wanted.required, wanted)


def _files_under(folder: str) -> list[File]:
    """In the order of their paths, but for hidden ones, such as those that macOS leaves beside each file."""
    found = []
    for root, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        found += [os.path.join(root, name) for name in names if not name.startswith(".")]
    return [File(path) for path in sorted(found)]


def _read_folder(folder: str, wanted: Wanted) -> Reading:
    if wanted.model is not None and wanted.whole is wanted:
        folders = _core.data_set_folders(to_path(folder)) or [to_path(folder)]
        sets = [_core.load_data_set(one, wanted.model)[wanted.role == "output"] for one in folders]
        if any(sets) or not wanted.required:
            return Reading(sets)
    with within(folder), system_errors():
        entries = sorted(os.listdir(folder))
    found = [File(os.path.join(folder, entry)) for entry in entries]
    named = [file for file in found if os.path.basename(file.path) == f"{wanted.role}s.npz"]
    named = named or [file for file in found if file.suffix in _ONE_VALUE and _own_name(file, wanted)]
    media = [file for file in found if file.suffix in MEDIA_SUFFIXES]
    if wanted.role == "input" and not any(file.suffix == ".npz" for file in named) and len(wanted.required) > 1:
        named += media if all(_own_name(file, wanted) for file in media) else []
    if named:
        return read_files(named, wanted)
    if numbered := _numbered_sets(found, wanted):
        return Reading([values for file in numbered for values in _read(file, wanted).sets])
    return _read_samples(folder, wanted)


def _numbered_sets(entries: list[File], wanted: Wanted) -> list[File]:
    """The JSON files, or the folders of named raw files, in which Polygraphy and Qualcomm's tools keep a set each."""

    def is_set(entry: File) -> bool:
        if not os.path.isdir(entry.path):
            return entry.suffix == ".json"
        return any(file.suffix in raw.SUFFIXES and _own_name(file, wanted) for file in _files_under(entry.path))

    numbers = {
        entry: re.fullmatch(r"(?:result_|iter[a-z]*_?)?([0-9]+)", entry.stem, re.IGNORECASE) for entry in entries
    }
    has_media = any(entry.suffix in MEDIA_SUFFIXES for entry in entries)  # Then 0.json describes 0.jpg.
    found = [(int(match[1]), entry) for entry, match in numbers.items() if match and not has_media and is_set(entry)]
    return [entry for _, entry in sorted(found)]


def _read_samples(folder: str, wanted: Wanted) -> Reading:
    """The images, the sounds or the raw files in a folder and below it, each of which is a sample."""
    found = _files_under(folder) if wanted.role == "input" else []
    kinds = [kind for kind in (images.SUFFIXES, sounds.SUFFIXES, raw.SUFFIXES) if any(f.suffix in kind for f in found)]
    if kinds[:2] == [images.SUFFIXES, sounds.SUFFIXES] and sounds.sound_inputs(wanted):
        kinds.pop(0)
    files = [file for file in found if kinds and file.suffix in kinds[0]]
    if not files:
        samples = ", nor images or sounds" * (wanted.role == "input")
        raise LockstepError(
            f"{folder} holds no {wanted.role}_N.pb files, nor any named after an {wanted.role}{samples}"
        )
    if others := [file.path for file in found if file.suffix not in kinds[0]]:
        wanted.notes.append(f"Passed over {others[0]}{f' and {len(others) - 1:,} more' * (len(others) > 1)}.")
    if files[0].suffix in raw.SUFFIXES:
        return read_files(files, wanted)
    return read_media_files([file.path for file in files], wanted)


def _read(file: File, wanted: Wanted) -> Reading:
    if not os.path.isdir(file.path):
        return read_file(file, wanted)
    with within(file.path):
        part = wanted if file.name is None else wanted.only(wanted.known(file.name))
    return _read_folder(file.path, part)


def read_files(files: list[File], wanted: Wanted) -> Reading:
    return combine([(file.path, _read(file, wanted)) for file in _with_names(files, wanted)], wanted)


def combine(readings: list[tuple[str, Reading]], wanted: Wanted) -> Reading:
    """Files of different values make up a data set together. Each further file of the same values is another set."""
    if len(readings) == 1:
        return readings[0][1]
    parts: dict[frozenset[str], Reading] = {}
    holders: dict[str, str] = {}
    for label, reading in readings:
        names = frozenset(reading.sets[0])
        if names in parts:
            parts[names] = Reading(parts[names].sets + reading.sets)
            continue
        if twice := sorted(names & holders.keys()):
            raise LockstepError(f"both {holders[twice[0]]} and {label} hold the {wanted.role} '{twice[0]}'")
        holders |= dict.fromkeys(names, label)
        parts[names] = reading
    by_row = all(part.by_row for part in parts.values())
    # One value, such as a prompt or a state, goes with each of many images, texts or sounds.
    count = max((len(part.sets) for part in parts.values() if is_encoded(part.sets[0])), default=1)
    columns = [part.sets * count if len(part.sets) == 1 else part.sets for part in parts.values()]
    if len(set(map(len, columns))) > 1:
        counts = ", ".join(f"{len(part.sets):,} of '{min(names, default='')}'" for names, part in parts.items())
        raise LockstepError(f"the files must hold as many sets of each {wanted.role}, but there are {counts}")
    together = zip(*columns, strict=True)
    return Reading(
        [{name: value for values in pieces for name, value in values.items()} for pieces in together], by_row
    )
