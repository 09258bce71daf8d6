"""Reads one file, whose first bytes or suffix tell its format."""

from __future__ import annotations

import contextlib
import json
import os
import re
from collections.abc import Iterator

from lockstep._inputs import binary, images, raw, sounds, texts
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.fitting import parse_number
from lockstep._inputs.wanted import Reading, Wanted, within
from lockstep._util.files import to_path
from lockstep._util.formats import format_of, refuse_lfs_pointer
from lockstep.errors import LockstepError

MEDIA_SUFFIXES = (*images.SUFFIXES, *sounds.SUFFIXES)
_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv", ".psv", ".tab")
_FORMATS = "an .npz, .npy, .pb, JSON or CSV file, nor safetensors, text, an image, a sound or a .raw file"
_ADVICE = {
    **dict.fromkeys((".xlsx", ".xls", ".ods", ".parquet", ".feather"), "save the table as CSV"),
    **dict.fromkeys((".heic", ".heif", ".svg", ".pdf"), "save the image as PNG"),
    **dict.fromkeys((".m4a", ".aac", ".wma"), "save the sound as WAV"),
}
_FENCED = re.compile(r"(\s*)```\w*([\r\n](?:(?!```).)*)```", re.DOTALL)  # As it is copied from a README or a chat.
_PICKLE_OPENING = re.compile(rb"\x80(\x02[c\x8a}\]]|[\x04\x05]\x95)")


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()


@contextlib.contextmanager
def system_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LockstepError(error.strerror or str(error)) from None


def _contents(path: str, label: str) -> bytes:
    with within(label), system_errors(), open(to_path(path), "rb") as stream:
        refuse_lfs_pointer(path)
        return stream.read()


def read_path(path: str, wanted: Wanted) -> Reading:
    suffix = suffix_of(path)
    with system_errors(), open(to_path(path), "rb") as stream:
        refuse_lfs_pointer(path)
        if suffix in _ADVICE:
            raise LockstepError(f"{_ADVICE[suffix]}, since this format is not read")
        if format_of(stream.peek()) in ("npy", "zip"):
            return Reading(binary.read_numpy(stream, wanted))
        if suffix in (".npz", ".npy"):
            raise LockstepError("it is not an .npz or .npy file")
        if suffix in binary.PICKLE_SUFFIXES:
            raise LockstepError(binary.PICKLE_ADVICE)
        data = stream.read()
    if suffix == ".pb":
        return Reading([binary.read_message(data, wanted)])
    if suffix == ".safetensors":
        return Reading([binary.read_safetensors(data, wanted)])
    if suffix in raw.SUFFIXES:
        return Reading([raw.read_raw(data, wanted)])
    if suffix in MEDIA_SUFFIXES:
        return _read_media(iter([("", data)]), suffix, wanted)
    if suffix not in (*_TABLES, ".txt") and _PICKLE_OPENING.match(data):
        raise LockstepError(binary.PICKLE_ADVICE)
    return _read_text(_decode(data, suffix, wanted), path, wanted)


def read_media_files(paths: list[str], wanted: Wanted) -> Reading:
    """Several images, or several sounds."""
    return _read_media(((path, _contents(path, path)) for path in paths), suffix_of(paths[0]), wanted)


def _read_media(files: Iterator[tuple[str, bytes]], suffix: str, wanted: Wanted) -> Reading:
    if wanted.role != "input":
        raise LockstepError("an image or a sound has lost the digits of the outputs: save them as .npy")
    return (images.read_images if suffix in images.SUFFIXES else sounds.read_sounds)(files, wanted)


def _decode(data: bytes, suffix: str, wanted: Wanted) -> str:
    from ftfy import guess_bytes  # It is slow to import.

    try:
        text, encoding = guess_bytes(data)
    except UnicodeDecodeError as error:
        raise LockstepError(f"it is not valid {error.encoding} text: {error.reason}") from None
    if suffix not in (*_JSON, *_TABLES, ".txt") and (not encoding.startswith("utf") or "\0" in text):
        raise LockstepError(f"it is not {_FORMATS}")
    if not encoding.startswith("utf"):
        wanted.notes.append(f"A file that is not UTF-8 was read as {encoding.removeprefix('sloppy-')}.")
    if "\0" in text:
        raise LockstepError(
            "it holds NUL bytes, as UTF-32 or UTF-16 without its byte order mark does: save it as UTF-8"
        )
    return text.removeprefix("\N{BYTE ORDER MARK}")


def _read_text(text: str, path: str, wanted: Wanted) -> Reading:
    from lockstep._inputs.delimited import read_delimited
    from lockstep._inputs.json_values import read_json

    suffix = suffix_of(path)
    if fenced := _FENCED.fullmatch(text.rstrip()):
        text = fenced[1] + fenced[2]
    if suffix not in (*_JSON, *_TABLES):
        if texts.takes_text(wanted) and (lines := _lines_of_words(text, wanted)):
            return texts.read_texts(lines, wanted)
        if listed := raw.input_list(text, os.path.dirname(path)):
            return Reading([_read_listed(entries, wanted) for entries in listed])
    if suffix in _JSON or (suffix not in _TABLES and text.lstrip().startswith(("[", "{"))):
        return read_json(text, wanted)
    return read_delimited(text, wanted)


def _lines_of_words(text: str, wanted: Wanted) -> list[str]:
    """The lines that are not blank, unless they are JSON, token ids, files, or a table that names the inputs."""
    lines = [line.rstrip() for line in re.split(r"\r\n?|\n", text) if line.strip()]
    cells = [re.findall(r'[^\s,;|"]+', line) for line in lines]
    if not lines or (cells[0] and all(re.sub(r"_?[0-9]+$", "", cell) in wanted.types for cell in cells[0])):
        return []
    if text.lstrip().startswith(("[", "{")):
        with contextlib.suppress(ValueError, RecursionError):
            json.JSONDecoder().raw_decode(re.sub(r"^\[[0-9]+\] +\w", "", text.lstrip()))
            return []
    if any(declared.dtype == "string" for declared in wanted.types.values()):
        return [] if lines[0].strip() in wanted.types else lines
    numbers = [bool(row) and all(parse_number(cell) is not None for cell in row) for row in cells]
    is_table = all(numbers) or (numbers[1:] and all(numbers[1:]) and len(cells[0]) == len(cells[1]) > 1)
    return [] if is_table or lines[0].strip() in wanted.types or raw.input_list(text, "") else lines


def _read_listed(entries: list[tuple[str | None, str]], wanted: Wanted) -> Feeds:
    """One line of Qualcomm's list. Those tools take float32 for every type, unless they are told otherwise."""
    unnamed = [name for name in wanted.required if name not in dict(entries)]
    if sum(name is None for name, _ in entries) > len(unnamed):
        raise wanted.needs_names(f"a line of {len(entries)} files")
    values: Feeds = {}
    for stated, path in entries:
        name = stated or unnamed.pop(0)
        data = _contents(path, path)
        with within(path):
            values |= raw.read_raw(data, wanted.only(wanted.known(name)), maybe_float32=True)
    return values
