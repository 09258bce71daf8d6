"""The values that a caller feeds to a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from lockstep import _core
from lockstep._util.text import counted
from lockstep.errors import LockstepError

Feeds: TypeAlias = dict[str, Any]


def by_name(values: Any, role: str, *orders: Sequence[str]) -> dict[str, Any]:
    """A dict, a list or one bare array as a dict. A list takes the first of the `orders` that is of its length."""
    if isinstance(values, Mapping):
        return dict(values)
    listed = values if isinstance(values, (list, tuple)) else [values]
    for names in orders:
        if len(names) == len(listed):
            return {name: value for name, value in zip(names, listed, strict=True) if name}
    expected = ", ".join(f"'{name}'" for name in orders[0])
    raise LockstepError(f"expected {counted(len(orders[0]), role)} ({expected or 'none'}), but got {len(listed)}")


def explain(error: LockstepError, model: _core.Model, feeds: dict[str, Any]) -> LockstepError:
    """The error, with how the feeds differ from the declared inputs, since that is often its cause."""
    try:
        model.check_feeds(feeds)
    except LockstepError as mismatch:
        if str(mismatch).partition(";")[0] == str(error).partition(";")[0]:
            return mismatch
        return type(error)(f"{error} (note that {mismatch})")
    return error


@dataclass
class InputInfo:
    """An input that was fed."""

    name: str
    type: str
    shape: list[int] | None
    generated: str | None
    """How it was made, unless it was given."""


@dataclass
class SetInfo:
    """A set of inputs that was fed."""

    number: int
    purpose: str | None
    """What it was made for, unless it was given."""
    sizes: dict[str, int]
    """Its value for each open size. One with no name goes by its input and axis: `x[1]`."""
    extreme: bool = False
    """Whether its values are far from those that a model is trained or calibrated on."""
    step: int | None = None
    """Where a model's state is fed back: how many runs made it. Their inputs are the sets just before."""
