"""CSV and its kin: which separator, whether there is a header, and how numbers are spelled."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lockstep._inputs.fitting import is_missing, parse_number
from lockstep._inputs.tables import Table, columns_by_name, map_type, read_table, row_width
from lockstep._inputs.wanted import Reading, Wanted
from lockstep._util.text import counted
from lockstep.errors import LockstepError

# Where several fit, the first is right: the later ones are the likelier to occur within a value.
_SEPARATORS = "\t;|, "
_NO_SEPARATOR = "\x1f"
_CHARACTERS_TO_JUDGE_BY = 1 << 15  # Hundreds of rows, and less than the longest cell that a CSV parser takes.
_WITH_COMMA = re.compile(r"\s*[-+\N{MINUS SIGN}]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?\s*")
_MAYBE_THOUSANDS = re.compile(r"\s*[-+\N{MINUS SIGN}]?[1-9][0-9]{0,2},[0-9]{3}\s*")


class _Line(NamedTuple):
    number: int
    cells: list[str]


def _split(text: str, separator: str) -> Iterator[_Line]:
    """The lines that are not blank."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=True)
    start = 1
    try:
        for cells in reader:
            if cells:
                yield _Line(start, cells)
            start = reader.line_num + 1
    except csv.Error as error:
        raise LockstepError(f"line {start}: {error}; is a quote left open?") from None


def _is_number(cell: str) -> bool:
    return parse_number(cell) is not None or bool(_WITH_COMMA.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not (is_missing(cell) or _is_number(cell))


def _count_titles(lines: list[_Line], width: int) -> int:
    """The lines above a table that has several columns: comments, and text in the first cell alone."""
    for count, (_, cells) in enumerate(lines):
        is_comment = cells[0].startswith("#") and len(cells) != width
        if width == 1 or not (is_comment or (not _is_number(cells[0]) and not any(cells[1:]))):
            return count
    return 0


def _usual_width(lines: list[_Line]) -> int:
    counts = Counter(len(line.cells) for line in lines if len(line.cells) > 1)
    return counts.most_common(1)[0][0] if counts else 1


def _separator(text: str, wanted: Wanted) -> str:
    """The one that gives the most regular rows and the most plausible cells, unless the model takes one column."""
    first = text.lstrip().partition("\n")[0].strip().strip('"')
    lone = wanted.type_of(wanted.required[0]) if len(wanted.required) == 1 else None
    is_one_column = lone is not None and (row_width(lone) == 1 or lone.shape == [None])
    has_spaces = not is_one_column or all(map(_is_number, first.split()))
    if is_one_column and not set(first) & set(_SEPARATORS if has_spaces else _SEPARATORS[:-1]):
        return _NO_SEPARATOR
    sample = text[:_CHARACTERS_TO_JUDGE_BY].replace("\0", "")
    present = [separator for separator in _SEPARATORS if separator in sample]
    if len(present) < 2:
        return present[0] if present else _NO_SEPARATOR
    from clevercsv.consistency import ConsistencyDetector  # It is slow to import.
    from clevercsv.dialect import SimpleDialect

    dialects = [SimpleDialect(separator, '"', "") for separator in present]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def _counts_columns(cells: list[str], below: list[_Line], wanted: Wanted) -> bool:
    """Whether the first line is 0, 1, 2 and on because pandas wrote it for columns that have no names."""
    if cells[0] == "" and cells[1:] == [str(i) for i in range(len(cells) - 1)]:
        return len(cells) > 1 and all(line.cells[0] for line in below)
    if not below or cells != [str(i) for i in range(len(cells))]:
        return False
    batch = (wanted.type_of(wanted.required[0]).shape or [None])[0] if wanted.required else None
    if batch in (len(below), len(below) + 1) and batch != 1:
        return batch == len(below)
    if len(cells) > 1 and not any(cell.lstrip("-").isdigit() for line in below for cell in line.cells):
        return True
    if len(cells) > 2:
        raise LockstepError(
            "its first line counts from 0, so it may be values or the header that pandas writes: "
            "put a line of names above the values"
        )
    wanted.notes.append(f"The first line, {','.join(cells)}, was read as values and not as a header.")
    return False


def _has_header(cells: list[str], below: list[_Line], wanted: Wanted) -> bool:
    types = [wanted.type_of(name) for name in wanted.required]
    if any(map(map_type, types)) or columns_by_name([cell.strip() for cell in cells if not _is_number(cell)], wanted):
        return True
    if types and all(declared.dtype == "string" for declared in types):
        raise LockstepError(
            f"its first line may be a header or values: start with a line that names the columns as {wanted.listed()}"
        )
    if _counts_columns(cells, below, wanted):
        return True
    # A line with numbers among its words is more likely values with a mistake, which must not pass for a header.
    return any(map(_is_word, cells)) and not any(map(_is_number, cells))


def _respell_decimal_commas(table: Table, columns: list[int]) -> None:
    """Turns decimal commas into points, if some cell shows that they are not there to group thousands."""
    places = [(r, c) for r, row in enumerate(table.rows) for c in columns if "," in row[c]]
    places = [(r, c) for r, c in places if _WITH_COMMA.fullmatch(table.rows[r][c])]
    if not places:
        return
    row, column = places[0]
    first = f"{table.place(row, column)}: '{table.rows[row][column]}'"
    if all(_MAYBE_THOUSANDS.fullmatch(table.rows[r][c]) for r, c in places):
        raise LockstepError(f"{first} may have a decimal comma or group thousands: write a point, or no comma")
    for r, cells in enumerate(table.rows):
        for c in columns:
            if "." in cells[c] and parse_number(cells[c]) is not None:
                raise LockstepError(f"{first} has a decimal comma, but {table.place(r, c)} has a point: '{cells[c]}'")
    for r, c in places:
        table.rows[r][c] = table.rows[r][c].replace(",", ".")


def _lines_of_table(text: str, wanted: Wanted) -> list[_Line]:
    stated = re.match(r'"?sep=([^"\r\n])"?[\r\n]', text)  # Excel's own way to name the separator.
    separator = stated[1] if stated else _separator(text, wanted)
    lines = list(_split(text, separator))[1 if stated else 0 :]
    for _, cells in lines if separator == " " else ():
        while len(cells) > 1 and not cells[-1]:
            cells.pop()
    width = _usual_width(lines)
    # In a table of one column, "" is a missing value.
    filled = [line for line in lines if any(map(str.strip, line.cells)) or width == 1]
    if empty := sum(len(line.cells) == width for line in lines) - sum(len(line.cells) == width for line in filled):
        wanted.notes.append(f"{counted(empty, 'row')} of empty cells {'was' if empty == 1 else 'were'} passed over.")
    titles = _count_titles(filled, width)
    # A first row may well have one value alone, but then no header follows it.
    if titles and any(map(_is_number, filled[titles].cells)) and len(filled[titles - 1].cells) == width:
        titles = 0
    if titles:
        wanted.notes.append(f"The table starts at line {filled[titles].number}; the lines above were passed over.")
    return filled[titles:]


def read_delimited(text: str, wanted: Wanted) -> Reading:
    lines = _lines_of_table(text, wanted)
    if not lines:
        raise LockstepError("it is empty")
    first = lines[0]
    for number, cells in lines:
        if len(cells) != len(first.cells):
            raise LockstepError(
                f"line {number} has {counted(len(cells), 'cell')}, but line {first.number} has {len(first.cells):,}"
            )
    header = None
    if _has_header(first.cells, lines[1:], wanted):
        header = [cell.strip() for cell in lines.pop(0).cells]
        header[0] = header[0].removeprefix("# ")  # As numpy.savetxt writes it.
    if not lines:
        raise LockstepError("it has a header, but no values")

    def place(row: int, column: int) -> str:
        title = f" ('{header[column]}')" if header and header[column] else ""
        return f"line {lines[row].number}, column {column + 1}{title}"

    return read_table(Table(header, [line.cells for line in lines], place, _respell_decimal_commas), wanted)
