"""The rows of a table that are no samples: units, repeated headers, totals and footnotes."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import Any

import numpy as np

from lockstep._inputs.fitting import is_missing, parse_number
from lockstep._inputs.numerals import is_number, is_word
from lockstep._inputs.table import Table
from lockstep._util.arrays import Array
from lockstep.errors import LockstepError

_TOTAL = re.compile(
    r"(^|\W)((sub-?|sous-)?tot(als?|ale|aal|alt|aux)|sum|(zwischen|gesamt)?summe|(ins)?gesamt|somme|suma|summa|razem|"
    r"итого|всего|合計|合计|总计|總計|小計|小计|합계)(\W|$)",
    re.IGNORECASE,
)
# These are ordinary categories too, so the numbers must bear them out.
_STATISTIC = re.compile(r"all|overall|mean|average|avg|median|min(imum)?|max(imum)?|std|count|mittelwert|moyenne", re.I)
_UNIT = re.compile(r"[\[(].*[\])]|-+")
_LONGEST_UNIT = 24
# Fewer rows or columns may well add up to the next one by chance, in a table of small whole numbers.
_ROWS_TO_TELL, _COLUMNS_TO_TELL = 3, 2


def _is_empty(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _value(cell: Any) -> float:
    number = parse_number(cell) if isinstance(cell, str) else cell
    is_usable = isinstance(number, (int, float)) and not isinstance(number, bool) and abs(number) < 1e150
    return float(number) if is_usable and number is not None else math.nan


def _values(rows: list[list[Any]], columns: list[int]) -> Array:
    return np.array([[_value(row[column]) for column in columns] for row in rows]).reshape(len(rows), len(columns))


def _last_digit(cell: Any) -> float:
    """The step to which a cell may have been rounded. Whole numbers are taken as exact."""
    decimals = re.search(r"\.([0-9]+)\s*$", str(cell))
    return 10.0 ** -len(decimals[1]) if decimals and decimals[1].strip("0") else 0.0


def _matches(row: list[Any], above: Array, columns: list[int], *, sums_only: bool) -> list[bool]:
    """For each number in the row, whether it sums up its column."""
    found = []
    for column, values in zip(columns, above.T, strict=True):
        stated, known = _value(row[column]), values[~np.isnan(values)]
        if math.isnan(stated) or not known.size:
            continue
        # A spreadsheet adds up more digits than it shows, and those errors add up as a random walk.
        step = _last_digit(row[column])
        others = [known.mean(), np.median(known), known.min(), known.max(), known.size]
        others += [known.std(ddof=ddof) for ddof in range(min(2, known.size))]
        is_sum = math.isclose(stated, known.sum(), rel_tol=1e-6, abs_tol=step * math.sqrt(known.size))
        found.append(is_sum or (not sums_only and any(math.isclose(stated, x, abs_tol=step) for x in others)))
    return found


def _is_units(row: list[Any], numbers: list[int], strings: list[int]) -> bool:
    words = [row[column].strip() for column in numbers if is_word(row[column])]
    if not words or any(map(is_number, row)) or any(re.match(r"#\w|.*[0-9]{2}", word) for word in words):
        return False
    if not all(_is_empty(row[column]) or _UNIT.fullmatch(str(row[column]).strip()) for column in strings):
        return False
    # One word alone may be a slip in the first sample.
    return max(map(len, words)) <= _LONGEST_UNIT and (len(words) > 1 or bool(_UNIT.fullmatch(words[0])))


def _label(row: list[Any]) -> tuple[int, str]:
    """The first words of a row, and their column."""
    for column, cell in enumerate(row[:3]):  # After an index and an empty cell, at the latest.
        if isinstance(cell, str) and not is_missing(cell) and parse_number(cell) is None:
            return column, cell.strip(" :*")
    return 0, ""


def drop_headings(table: Table, numbers: list[int], strings: list[int]) -> list[str]:
    """Drops a row of units, repeats of the header, and footnotes. Returns notes on them."""
    rows, dropped = table.rows, {}
    if table.header and len(rows) > 1 and _is_units(rows[0], numbers, strings):
        dropped[0] = "holds units or more names"
    if table.header and table.width > 1:
        dropped |= {r: "repeats the header" for r, row in enumerate(rows) if r and row == table.header}
    for r in range(len(rows) - 1, 0, -1) if table.width > 1 and 0 not in strings else ():
        is_text = is_word(rows[r][0]) and (" " in rows[r][0].strip() or ":" in rows[r][0])
        # In a column of names, it may be a sample whose values are all missing.
        if not is_text or not all(map(_is_empty, rows[r][1:])) or (is_word(rows[0][0]) and ":" not in rows[r][0]):
            break
        dropped[r] = "is a footnote"
    return _drop(table, dropped)


def drop_totals(table: Table, numbers: list[int], strings: list[int]) -> list[str]:
    """Drops the rows that sum up those above them. Raises if a row may or may not be one. Returns notes."""
    rows, labels = table.rows, [_label(row) for row in table.rows]
    counts = Counter(labels)
    totals = {r for r, (_, text) in enumerate(labels) if _TOTAL.search(text)}
    suspects = totals | {r for r, label in enumerate(labels) if counts[label] == 1 and _STATISTIC.fullmatch(label[1])}
    if not numbers or len(rows) < 2:
        return []
    if not suspects and not all(_matches(rows[-1], _values(rows[:-1], numbers[:1]), numbers[:1], sums_only=True)):
        return []  # The first column spares most tables the reading of the others.
    values, last = _values(rows, numbers), len(rows) - 1
    is_sample, dropped, start = np.ones(len(rows), bool), {}, 0
    notes = []
    for r in sorted(suspects - {0}):
        column, text = labels[r]
        blocks = [values[begin:r][is_sample[begin:r]] for begin in {0, start}]
        found = [_matches(rows[r], block, numbers, sums_only=False) for block in blocks if len(block)]
        is_last = all(later in suspects for later in range(r, last + 1))
        is_named = r in totals and is_last and counts[labels[r]] == 1
        sums = [_matches(rows[r], block, numbers, sums_only=True) for block in blocks if len(block)]
        # Beside the sums, a row of totals may hold ratios.
        adds_up = r in totals and any(one and (any(one) if is_named else 2 * sum(one) > len(one)) for one in sums)
        is_statistic = is_last and any(len(one) > (column in strings) and all(one) for one in found) and r > 1
        if adds_up or is_statistic:
            dropped[r], is_sample[r], start = f"sums up the rows above ('{text[:40]}')", False, r + 1
        elif is_named and _TOTAL.fullmatch(re.sub(r"(?i)^grand ", "", text)) and column not in numbers:
            raise LockstepError(
                f"{table.labels[r]} is named '{text}', but is not the sum of the rows above: "
                "remove it or, if it is a sample, move it up"
            )
        elif is_named:
            notes.append(f"{table.labels[r].capitalize()} is named '{text[:40]}', but was read as a sample.")
    if 0 in totals and len(rows) > 2:
        below = _matches(rows[0], values[1:][is_sample[1:]], numbers, sums_only=True)
        dropped |= {0: "sums up the rows below"} if 2 * sum(below) > len(below) else {}
    if last not in suspects:
        dropped |= _unnamed_total(table, values[:last][is_sample[:last]], numbers)
    return notes + _drop(table, dropped)


def _unnamed_total(table: Table, above: Array, numbers: list[int]) -> dict[int, str]:
    row = table.rows[-1]
    telling = [c for c, values in zip(numbers, above.T, strict=True) if np.count_nonzero(np.nan_to_num(values)) > 1]
    sums = _matches(row, above, numbers, sums_only=True)
    if not sums or not all(sums) or all(math.isnan(_value(row[column])) for column in telling):
        return {}
    others = [c for c in range(table.width) if c not in numbers or _is_empty(row[c])]
    if any(_is_empty(row[c]) and not any(_is_empty(one[c]) for one in table.rows[:-1]) for c in others) and (
        len(sums) >= _COLUMNS_TO_TELL or len(above) >= _ROWS_TO_TELL
    ):
        return {len(table.rows) - 1: "sums up the rows above"}
    if len(above) >= _ROWS_TO_TELL and len(telling) >= _COLUMNS_TO_TELL:
        raise LockstepError(
            f"{table.labels[-1]} is the sum of the rows above, so it may be their total: "
            "remove it or, if it is a sample, move it up"
        )
    return {}


def _drop(table: Table, reasons: dict[int, str]) -> list[str]:
    notes = [f"{table.labels[r].capitalize()} was passed over, since it {why}." for r, why in sorted(reasons.items())]
    if reasons:
        table.drop(reasons)
    return notes if len(notes) <= 4 else [*notes[:3], f"So were {len(notes) - 3:,} more rows."]
