"""Numbers as spreadsheets format them: decimal commas, groups of thousands, currency, and accountants' signs."""

from __future__ import annotations

import itertools
import re
from typing import Any, NamedTuple

from lockstep._inputs.fitting import is_missing, parse_number
from lockstep._inputs.table import Table
from lockstep.errors import LockstepError

_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")  # Nearly every cell, told quickly.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("("), ord("9") + 1)}
_CURRENCY = r"[$€£¥₹₩₽]"
_SIGN = "[-\N{MINUS SIGN}\N{EN DASH}]"
_NUMERAL = re.compile(
    rf"(?:\+|(?P<minus>{_SIGN}))?(?:{_CURRENCY}\s*(?P<inner>{_SIGN})?)?"
    rf"(?P<digits>[0-9.,](?:[0-9.,'\N{{RIGHT SINGLE QUOTATION MARK}}\s]*[0-9])?)(?P<exponent>[eE][+-]?[0-9]+)?"
    rf"(?:\s*{_CURRENCY})?(?P<after>{_SIGN})?"
)
# Groups of three, or India's of two before the last.
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([^0-9])(?:[0-9]{3}\1)*[0-9]{3}|[1-9][0-9]?,(?:[0-9]{2},)+[0-9]{3}")


class _Readings(NamedTuple):
    """A cell in plain spelling, if its file has decimal points and if it has decimal commas. None where it cannot."""

    point: str | None
    comma: str | None


def _unformatted(digits: str, decimal: str) -> str | None:
    whole, mark, fraction = digits.partition(decimal)
    if _GROUPED.fullmatch(whole):
        whole = re.sub(r"[^0-9]", "", whole)
    return whole + "." * len(mark) + fraction if (whole + fraction).isdecimal() else None


def _readings(cell: str) -> _Readings:
    text = cell.translate(_FULL_WIDTH).strip()
    in_brackets = text.startswith("(") and text.endswith(")")
    match = _NUMERAL.fullmatch(text[1:-1].strip() if in_brackets else text) if len(text) < 100 else None
    signs = in_brackets + sum(map(bool, match.group("minus", "inner", "after"))) if match else 0
    if match is None or signs > 1:
        return _Readings(None, None)
    point, comma = (_unformatted(match["digits"], decimal) for decimal in ".,")
    return _Readings(*(one and "-" * signs + one + (match["exponent"] or "") for one in (point, comma)))


def is_number(cell: Any) -> bool:
    """In any spelling."""
    if not isinstance(cell, str):
        return isinstance(cell, (int, float))
    return parse_number(cell) is not None or any(_readings(cell))


def is_word(cell: Any) -> bool:
    return isinstance(cell, str) and not (is_missing(cell) or is_number(cell))


def respell_numbers(table: Table, columns: list[int], whole: set[int]) -> None:
    """Spells the numbers in those columns plainly. The `whole` ones are for integers.

    1,234 and 1.234 can each be read in two ways, so they follow the cells that can be read in only one.
    """
    texts = {cell for row in table.rows for c in columns if isinstance(cell := row[c], str)}
    odd = {
        text
        for text in itertools.filterfalse(_PLAIN.fullmatch, texts)
        if parse_number(text) is None and not is_missing(text)
    }
    if not odd:
        return
    readings = {text: found for text in texts if any(found := _readings(text))}

    def first(cells: set[str], among: list[int] = columns) -> str:
        places = ((r, c) for r, row in enumerate(table.rows) for c in among if isinstance(row[c], str))
        return next((f"{table.place(r, c)}: '{table.rows[r][c]}'" for r, c in places if table.rows[r][c] in cells), "")

    if percent := first({text for text in odd if text.strip().endswith("%") and is_number(text.strip()[:-1])}):
        raise LockstepError(f"{percent} may stand for that number or for a hundredth of it: write it without the sign")
    points = {text for text, found in readings.items() if found.comma is None}
    commas = {text for text, found in readings.items() if found.point is None}
    unclear = {text for text, found in readings.items() if all(found) and found.point != found.comma}
    if commas and not any("." in text for text in commas):
        points |= {text for text in unclear if "." in text}
    if points and commas:
        place, _, cell = first(points).rpartition(": '")
        raise LockstepError(f"{first(commas)} has a decimal comma, but {place} has a point: '{cell}")
    if not points and not commas:
        with_comma = {text for text in unclear if "," in text}
        # An integer has no decimals, unless they are all 0.
        is_clear = first({text for text in with_comma if ",000" not in text}, sorted(whole))
        if with_comma and not is_clear:
            raise LockstepError(
                f"{first(with_comma)} may have a decimal comma or group thousands: write a point, or no comma"
            )
    for row in table.rows:
        for column in columns:
            if isinstance(row[column], str) and row[column] in readings:
                row[column] = readings[row[column]][bool(commas)]
