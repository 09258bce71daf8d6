"""From the columns of a table to a model's values."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._inputs.fitting import Misfit, fit_items, is_missing
from lockstep._inputs.numerals import is_number, is_word, respell_numbers
from lockstep._inputs.other_rows import drop_headings, drop_totals
from lockstep._inputs.table import Table
from lockstep._inputs.uses import Uses
from lockstep._inputs.wanted import Reading, Rows, Wanted
from lockstep._util.arrays import Array
from lockstep._util.text import counted
from lockstep.errors import LockstepError


def row_width(declared: _core.ValueType) -> int | None:
    """How many columns fill one row of a value, if that is known."""
    shape = declared.shape
    if shape is None or declared.kind != "tensor" or (len(shape) == 1 and shape[0] != 1):
        return None
    return None if None in shape[1:] else math.prod(size or 0 for size in shape[1:])


def map_type(declared: _core.ValueType) -> _core.ValueType | None:
    """The type of the maps in a value that is one, or a sequence of them."""
    held = declared.element if declared.kind == "sequence" else declared
    return held if held.kind == "map" else None


def _key(name: str) -> str:
    """Exporters turn what is not a letter or a digit into underscores."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", name).casefold()).strip("_")


def columns_by_name(header: Sequence[str], wanted: Wanted) -> dict[str, list[int]]:
    """For each value that the header names: its column, or its columns NAME_0, NAME_1 and on."""
    exact, loose, numbered = defaultdict(list), defaultdict(list), defaultdict(list)
    for column, title in enumerate(header):
        exact[title].append(column)
        if title in wanted.types:
            continue
        loose[_key(title)].append(column)
        if match := re.fullmatch(r"(.*?)_?([0-9]{1,9})", _key(title)):
            numbered[match[1]].append((int(match[2]), column))
    found = {}
    for name in wanted.types:
        key, width = _key(name), row_width(wanted.type_of(name))
        columns = exact.get(name) or (loose.get(key) if key else None)
        parts = sorted(numbered.get(key, []) if key else [])
        if columns and len(columns) > 1:
            raise LockstepError(
                f"the columns {columns[0] + 1} and {columns[1] + 1} both name the {wanted.role} '{name}'"
            )
        if columns and width in (None, 1):
            found[name] = columns
        elif len(parts) > 1 and width in (None, len(parts)) and parts[-1][0] - parts[0][0] == len(parts) - 1:
            found[name] = [column for _, column in parts]
    return found


def _some(names: Sequence[str]) -> str:
    return ", ".join([f"'{name}'" for name in names[:8]] + ["..."] * (len(names) > 8))


def _data_columns(table: Table, width: int | None) -> list[int]:
    """All but the index that pandas or R wrote, and the empty ones that a separator at the end of each line makes."""
    columns = list(range(table.width))
    while len(columns) > (width or 1) and all(row[columns[-1]] == "" for row in table.rows):
        if table.header and table.header[columns[-1]]:
            break
        columns.pop()
    for column, title in enumerate(table.header[:-1] if table.header else []):
        is_index = title == "" or title.startswith("Unnamed: 0") or (title == "index" and len(columns) - 1 == width)
        if not is_index or column != columns[0] or len(columns) == 1:
            break
        columns.pop(0)
    return columns


def _without_words(table: Table, name: str, wanted: Wanted) -> list[int]:
    """The columns of a lone value, less those of names or labels if the others then fill it."""
    declared = wanted.type_of(name)
    columns = _data_columns(table, width := row_width(declared))
    if declared.dtype == "string" or width in (None, len(columns)):
        return columns
    # One word alone may be a slip among numbers.
    words = [c for c in columns if not any(is_number(row[c]) for row in table.rows)]
    words = [c for c in words if sum(is_word(row[c]) for row in table.rows) > 1]
    if len(columns) - len(words) != width:
        return columns
    wanted.notes += [f"No {wanted.role} takes the words in {table.name_column(column)}." for column in words]
    return [column for column in columns if column not in words]


def _assign(table: Table, wanted: Wanted) -> dict[str, list[int]]:
    if not wanted.types:
        raise wanted.needs_names("a table: pass NAME=FILE")
    lone = wanted.required[0] if len(wanted.required) == 1 else None
    found = columns_by_name(table.header, wanted) if table.header else {}
    used = {column for columns in found.values() for column in columns}
    extra = (
        [table.header[column] for column in _data_columns(table, None) if column not in used] if table.header else []
    )
    missing = [name for name in wanted.required if name not in found and wanted.types[name].kind != "optional"]
    # A recording may lack outputs. But the columns of an only output may be named anything, even as an intermediate.
    if wanted.role == "output" and found and (lone is None or not extra):
        missing = []
    elif lone is not None and map_type(wanted.type_of(lone)):
        if table.header is None:
            raise LockstepError(f"the {wanted.role} '{lone}' is a map, so the table needs a header with its keys")
        return {lone: _data_columns(table, None)}
    if found and not missing:
        if extra:
            wanted.notes.append(f"No {wanted.role} takes the column{'s' * (len(extra) > 1)} {_some(extra)}.")
        return found
    if lone is not None:
        if table.header and table.width == 1:
            wanted.notes.append(f"The column named {_some(table.header)} was taken as '{lone}'.")
        elif table.header:
            wanted.notes.append(f"The model does not name the columns of '{lone}', so they go in the table's order.")
        return {lone: _without_words(table, lone, wanted)}
    if table.header:
        raise LockstepError(f"it has no column for {_some(missing or wanted.required)}, only {_some(table.header)}")
    widths = [row_width(wanted.type_of(name)) or 1 for name in wanted.required]
    columns = _data_columns(table, sum(widths))
    if len(columns) != sum(widths):
        raise wanted.needs_names(f"{counted(len(columns), 'column')} with no header")
    wanted.notes.append(f"The table has no header, so its columns were taken as {_some(wanted.required)}.")
    return {name: [columns.pop(0) for _ in range(width)] for name, width in zip(wanted.required, widths, strict=True)}


def _arranged(matrix: Array, shape: list[int | None] | None) -> Any:
    """The rows in the declared shape, or None if they cannot take it."""
    count, width = matrix.shape
    if shape is None:
        return matrix
    if not shape:
        return Rows(row.reshape(()) for row in matrix) if width == 1 else None
    batch, *rest = shape
    if not rest:
        if width == 1 and batch in (None, count):
            return matrix[:, 0]
        return Rows(matrix) if batch in (None, width) else None
    if rest == [None] or (None not in rest and math.prod(size or 0 for size in rest) == width):
        rows = matrix if rest == [None] else matrix.reshape(count, *(size or 0 for size in rest))
        return rows if batch in (None, count) else Rows(rows[:, None]) if batch == 1 else None
    # One sample with a row for each step, such as a time series.
    is_sample = len(rest) == 2 and rest[1] == width and (batch, rest[0]) in ((1, count), (1, None), (None, count))
    return matrix[None] if is_sample else None


def _maps(table: Table, columns: list[int], declared: _core.ValueType) -> list[dict[Any, Any]]:
    """An empty cell leaves its key out."""
    titles = [(table.header or [])[column] for column in columns]
    try:
        keys = fit_items(titles, declared.dtype).tolist()
    except Misfit as misfit:
        raise LockstepError(f"in the header, the key {misfit}") from None
    if len(set(keys)) != len(keys):
        raise LockstepError(f"the header has '{next(key for key in keys if keys.count(key) > 1)}' twice")
    strings = declared.element.dtype == "string"
    maps: list[dict[Any, Any]] = [{} for _ in table.rows]
    for key, column in zip(keys, columns, strict=True):
        cells = [row[column] for row in table.rows]
        empty = [c is None or c == "" or (not strings and isinstance(c, str) and is_missing(c)) for c in cells]
        present = [row for row, is_empty in enumerate(empty) if not is_empty]
        try:
            values = fit_items([cells[row] for row in present], declared.element.dtype).tolist()
        except Misfit as misfit:
            raise LockstepError(f"{table.place(present[misfit.index], column)}: {misfit}") from None
        for row, value in zip(present, values, strict=True):
            maps[row][key] = value
    return maps


def _respell_categories(table: Table, name: str, columns: list[int], wanted: Wanted) -> None:
    """Spells a text as the model's category from which nobody could tell it by eye. Any other text stays."""

    def visible(text: str) -> str:
        return " ".join(unicodedata.normalize("NFC", text).split())

    def loose(text: str) -> str:
        return _key(text) or text

    known = Uses(wanted.model).categories() if wanted.model and wanted.role == "input" else set()
    unknown = sorted({row[c] for row in table.rows for c in columns if isinstance(row[c], str)} - known)
    same, alike = ({key(one): one for one in sorted(known)} for key in (visible, loose))
    changes = {text: same[visible(text)] for text in unknown if visible(text) in same}
    for row in table.rows if changes else ():
        for column in columns:
            row[column] = changes.get(row[column], row[column])
    subject = f"The {wanted.role} '{name}' has"
    if changes:
        text = min(changes)
        wanted.notes.append(f"{subject} {text[:40]!a}, which was read as the model's category {changes[text][:40]!a}.")
    unknown = [text for text in unknown if text not in changes]
    if near := next((text for text in unknown if loose(text) in alike), None):
        wanted.notes.append(
            f"{subject} {near[:40]!r}, which stays, though the model knows only {alike[loose(near)]!r}."
        )
    if padded := next((text for text in unknown if text != text.strip()), None):
        wanted.notes.append(f"{subject} text with spaces around it, which stay: {padded[:40]!r}.")
    if split := next((text for text in unknown if not unicodedata.is_normalized("NFC", text)), None):
        wanted.notes.append(f"{subject} accents as characters of their own, which stay: {split[:40]!a}.")


def _value(table: Table, name: str, columns: list[int], wanted: Wanted) -> Any:
    declared = wanted.type_of(name)
    if held := map_type(declared):
        maps = _maps(table, columns, held)
        return Rows(maps) if declared.kind == "map" else maps
    if declared.kind == "sequence":
        raise LockstepError(f"the {wanted.role} '{name}' is a {declared}, which a table cannot hold: use JSON")
    # The shape goes first, since a column too many is the likely cause of text among the numbers.
    if _arranged(np.empty((len(table.rows), len(columns)), bool), declared.shape) is None:
        titles = f" ({_some([table.header[column] for column in columns])})" if table.header else ""
        size = f"{counted(len(table.rows), 'row')} of {counted(len(columns), 'column')}{titles}"
        raise LockstepError(f"it has {size}, but the {wanted.role} '{name}' is {declared}")
    if declared.dtype == "string" and (gaps := [(row, c) for row in table.rows for c in columns if row[c] is None]):
        wanted.note_missing_text(name, len(gaps))
        for row, column in gaps:
            row[column] = ""
    if declared.dtype == "string":
        _respell_categories(table, name, columns, wanted)
    matrix = table.read(columns, declared.dtype)
    if matrix.dtype.kind == "f" and (count := int(np.isnan(matrix).sum())):
        wanted.notes.append(f"The {wanted.role} '{name}' has {counted(count, 'missing value')}, read as NaN.")
    return _arranged(matrix, declared.shape)


def read_table(table: Table, wanted: Wanted) -> Reading:
    assigned = _assign(table, wanted)
    dtypes: dict[int, str] = {}
    for name, columns in assigned.items():
        held = map_type(wanted.type_of(name))
        dtypes |= dict.fromkeys(columns, (held.element if held else wanted.type_of(name)).dtype)
    numbers = [column for column, dtype in dtypes.items() if dtype != "string"]
    strings = [column for column, dtype in dtypes.items() if dtype == "string"]
    wanted.notes += drop_headings(table, numbers, strings)
    respell_numbers(table, numbers, {column for column in numbers if "int" in dtypes[column]})
    wanted.notes += drop_totals(table, numbers, strings)
    return Reading.of({name: _value(table, name, columns, wanted) for name, columns in assigned.items()})
