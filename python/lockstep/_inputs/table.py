"""A table's cells, and where each is in its file."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from lockstep._inputs.fitting import Misfit, fit_items
from lockstep._util.arrays import Array
from lockstep.errors import LockstepError


@dataclass
class Table:
    """Rows of equal length. A cell is text, a number, or None."""

    header: list[str] | None
    rows: list[list[Any]]
    labels: list[str]
    """Where each row is, such as "line 3"."""
    name_column: Callable[[int], str]

    @property
    def width(self) -> int:
        return len(self.rows[0])

    def place(self, row: int, column: int) -> str:
        return f"{self.labels[row]}, {self.name_column(column)}"

    def drop(self, rows: Collection[int]) -> None:
        kept = [row for row in range(len(self.rows)) if row not in rows]
        self.rows, self.labels = [self.rows[row] for row in kept], [self.labels[row] for row in kept]

    def read(self, columns: list[int], dtype: str) -> Array:
        try:
            cells = [row[column] for row in self.rows for column in columns]
            return fit_items(cells, dtype).reshape(len(self.rows), len(columns))
        except Misfit as misfit:
            row, column = divmod(misfit.index, len(columns))
            raise LockstepError(f"{self.place(row, columns[column])}: {misfit}") from None


def of_records(header: Sequence[Any], rows: list[list[Any]], row_word: str) -> Table:
    """A table that was not read from lines of text."""
    names = [str(name) for name in header]
    if not rows or not names:
        raise LockstepError("it holds no values")
    return Table(names, rows, [f"{row_word} {i + 1}" for i in range(len(rows))], lambda column: f"'{names[column]}'")
