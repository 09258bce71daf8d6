"""CSV and its kin: which separator, and which lines are the table."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from lockstep._inputs.headers import has_header, names_values
from lockstep._inputs.numerals import is_number, is_word
from lockstep._inputs.table import Table
from lockstep._inputs.tables import read_table, row_width
from lockstep._inputs.wanted import Reading, Wanted
from lockstep._util.text import counted
from lockstep.errors import LockstepError

# Where several fit, the first is right: the later ones are the likelier to occur within a value.
_SEPARATORS = "\t;|, "
_NO_SEPARATOR = "\x1f"
_CHARACTERS_TO_JUDGE_BY = 1 << 15  # Hundreds of rows, and less than the longest cell that a CSV parser takes.
_LINES_OF_HEADINGS = 20  # Exports put a few details above the header, and never a page of them.
_GROUPED_WITH_POINT = re.compile(r"\s*-?[1-9][0-9]{0,2}\.[0-9]{3}\s*")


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


def _count_titles(lines: list[_Line], width: int) -> int:
    """The lines above a table that has several columns: comments, and text in the first cell alone."""
    for count, (_, cells) in enumerate(lines):
        is_comment = cells[0].startswith("#") and len(cells) != width
        if width == 1 or not (is_comment or (not is_number(cells[0]) and not any(cells[1:]))):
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
    has_spaces = not is_one_column or all(map(is_number, first.split()))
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


def _count_headings(lines: list[_Line], width: int, wanted: Wanted) -> int:
    """The lines above a header that are no titles: an export's details, or the names of groups of columns."""
    for count, (_, cells) in enumerate(lines[:_LINES_OF_HEADINGS]):
        is_names = len(cells) == width and all(map(is_word, cells[1:]))
        follows_details = count and is_names and all(len(line.cells) < width for line in lines[:count])
        if len(cells) == width and (
            follows_details or (names_values(cells, wanted) and not any(map(is_number, cells)))
        ):
            return count
        if is_number(cells[0]):
            break
    return 0


def _doubt_points(table: Table) -> None:
    """Semicolons go with decimal commas, so 1.500 beside 950 may well be a thousand and a half."""
    cells = [cell for row in table.rows for cell in row if re.search(r"[0-9][.,][0-9]", cell)]
    if cells and all(map(_GROUPED_WITH_POINT.fullmatch, cells)):
        for column in range(table.width):
            marked = [r for r, row in enumerate(table.rows) if _GROUPED_WITH_POINT.fullmatch(row[column])]
            bare = [row[column].strip() for row in table.rows if row[column].strip().isdecimal()]
            if marked and bare and max(map(len, bare)) == 3:
                cell = f"{table.place(marked[0], column)}: '{table.rows[marked[0]][column]}'"
                raise LockstepError(f"{cell} may have a decimal point or group thousands: add a 0, or drop the point")


def _lines_of_table(text: str, wanted: Wanted) -> tuple[list[_Line], str]:
    """With their separator."""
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
    if titles and any(map(is_number, filled[titles].cells)) and len(filled[titles - 1].cells) == width:
        titles = 0
    titles += _count_headings(filled[titles:], width, wanted) if width > 1 else 0
    if titles:
        wanted.notes.append(f"The table starts at line {filled[titles].number}; the lines above were passed over.")
    table = [line for line in filled[titles:] if len(line.cells) == width or not line.cells[0].startswith("#")]
    if comments := len(filled) - titles - len(table):
        wanted.notes.append(
            f"{counted(comments, 'line')} of comments {'was' if comments == 1 else 'were'} passed over."
        )
    return table, separator


def read_delimited(text: str, wanted: Wanted) -> Reading:
    lines, separator = _lines_of_table(text, wanted)
    if not lines:
        raise LockstepError("it is empty")
    first = lines[0]
    for number, cells in lines:
        if len(cells) != len(first.cells):
            raise LockstepError(
                f"line {number} has {counted(len(cells), 'cell')}, but line {first.number} has {len(first.cells):,}"
            )
    header = None
    if has_header(first.cells, [line.cells for line in lines[1:]], wanted):
        header = [cell.strip() for cell in lines.pop(0).cells]
        header[0] = header[0].removeprefix("# ")  # As numpy.savetxt writes it.
    if not lines:
        raise LockstepError("it has a header, but no values")

    def name_column(column: int) -> str:
        return f"column {column + 1}" + (f" ('{header[column]}')" if header and header[column] else "")

    table = Table(header, [line.cells for line in lines], [f"line {line.number}" for line in lines], name_column)
    if separator == ";":
        _doubt_points(table)
    return read_table(table, wanted)
