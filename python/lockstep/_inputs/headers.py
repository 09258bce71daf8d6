"""Whether the first line of a table names its columns, or holds values."""

from __future__ import annotations

import itertools
import re

from lockstep._inputs.fitting import parse_number
from lockstep._inputs.numerals import is_number, is_word
from lockstep._inputs.tables import columns_by_name, map_type
from lockstep._inputs.wanted import Wanted
from lockstep.errors import LockstepError

_YEARS = range(1900, 2101)
_WHOLE = re.compile(r"\s*-?[0-9]{1,15}\s*")
_ROWS_TO_JUDGE_BY = 200
_ROWS_TO_DOUBT = 3  # Above fewer rows of decimals, a line of whole numbers is no surprise.


def names_values(cells: list[str], wanted: Wanted) -> bool:
    return bool(columns_by_name([cell.strip() for cell in cells if not is_number(cell)], wanted))


def has_header(cells: list[str], below: list[list[str]], wanted: Wanted) -> bool:
    types = [wanted.type_of(name) for name in wanted.required]
    if any(map(map_type, types)) or names_values(cells, wanted):
        return True
    if types and all(declared.dtype == "string" for declared in types):
        raise LockstepError(
            f"its first line may be a header or values: start with a line that names the columns as {wanted.listed()}"
        )
    if _counts_columns(cells, below, wanted) or _has_numbers_for_names(cells, below, wanted):
        return True
    # A line with numbers among its words is more likely values with a mistake, which must not pass for a header.
    return any(map(is_word, cells)) and not any(map(is_number, cells))


def _by_batch(count: int, wanted: Wanted) -> bool | None:
    """Whether there is a header above so many rows, where a fixed batch settles that."""
    batch = (wanted.type_of(wanted.required[0]).shape or [None])[0] if wanted.required else None
    return batch == count if batch in (count, count + 1) and batch != 1 else None


def _unclear(cause: str) -> LockstepError:
    return LockstepError(f"its first line {cause}: start with a line of names, in place of it or above it")


def _counts_columns(cells: list[str], below: list[list[str]], wanted: Wanted) -> bool:
    """Whether the first line is 0, 1, 2 and on because pandas wrote it for columns that have no names."""
    if cells[0] == "" and cells[1:] == [str(i) for i in range(len(cells) - 1)]:
        return len(cells) > 1 and all(row[0] for row in below)
    if not below or cells != [str(i) for i in range(len(cells))]:
        return False
    if (settled := _by_batch(len(below), wanted)) is not None:
        return settled
    if len(cells) > 1 and not any(cell.lstrip("-").isdigit() for row in below for cell in row):
        return True
    if len(cells) > 2:
        raise _unclear("counts from 0, so it may be values or the header that pandas writes")
    wanted.notes.append(f"The first line, {','.join(cells)}, was read as values and not as a header.")
    return False


def _has_numbers_for_names(cells: list[str], below: list[list[str]], wanted: Wanted) -> bool:
    """Whether the first line is of years, wavelengths or the like, which the rows below are unlike."""
    columns = [c for c, cell in enumerate(cells) if is_number(cell)]
    rows = below[:_ROWS_TO_JUDGE_BY]
    under = [row[c] for row in rows for c in columns if is_number(row[c])]
    if not under or not all(_WHOLE.fullmatch(cells[c]) for c in columns):
        return False
    names = [int(cells[c]) for c in columns]
    if len(set(names)) < len(names) or names == list(range(len(names))):
        return False
    steps = {after - before for before, after in itertools.pairwise(names)}
    is_series = len(steps) == 1 and (len(names) > 2 or steps <= {1, -1})
    is_ordered = len({step > 0 for step in steps}) == 1
    whole = [int(cell) for cell in under if _WHOLE.fullmatch(cell)]
    # Words above numbers are names, whatever stands beside them.
    has_names = any(is_word(cell) and is_number(under_it) for cell, under_it in zip(cells, rows[0], strict=True))
    are_years = all(name in _YEARS for name in names) and 2 * sum(one in _YEARS for one in whole) < len(under)
    are_years &= not whole or is_series or has_names or (is_ordered and len(names) > 2)
    sizes = [abs(number) for cell in under if (number := parse_number(cell.replace(",", "."))) is not None]
    stands_out = not whole and len(rows) >= _ROWS_TO_DOUBT and len(names) > 1
    is_larger = stands_out and min(map(abs, names)) > 10 * max(sizes, default=max(names))
    if not (are_years or is_larger or (stands_out and is_series and len(names) > 2)):
        if not whole and len(names) > 1:
            wanted.notes.append("The first line alone has whole numbers, but was read as values and not as a header.")
        return False
    settled = _by_batch(len(below), wanted)
    is_clear = (is_series or has_names or (is_ordered and not whole)) if are_years else is_larger and is_series
    settled = True if settled is None and is_clear else settled
    if settled is None:
        raise _unclear(f"is unlike the rows below, so {cells[columns[0]].strip()} may be a value or a column's name")
    if settled:
        wanted.notes.append(
            f"The first line, {', '.join(cells[:3])}{', ...' * (len(cells) > 3)}, was read as a header."
        )
    return settled
