"""The oracle, as the generator calls it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from lockstep import _core
from lockstep.errors import LockstepError
from lockstep.fuzzing.choices import Discard

_calls_left: ContextVar[int | None] = ContextVar("calls_left", default=None)


class Intercepted(Exception):
    """Holds what the oracle was about to run."""

    def __init__(self, model: bytes, feeds: dict[str, Any]) -> None:
        super().__init__()
        self.model = model
        self.feeds = feeds


def run(model: bytes, feeds: dict[str, Any]) -> list[Any]:
    """The outputs in the model's own types. A refusal discards the model."""
    if (left := _calls_left.get()) is not None:
        if left == 0:
            raise Intercepted(model, feeds)
        _calls_left.set(left - 1)
    try:
        return _core.Engine(_core.parse_model(model), exact=True, threads=1).run(feeds, narrow=True)
    except LockstepError as error:
        raise Discard(f"the oracle refuses it: {error}") from None


@contextlib.contextmanager
def intercepting(after: int) -> Iterator[None]:
    """Lets so many runs pass, and raises `Intercepted` for the next. That rescues a model that crashes the oracle."""
    token = _calls_left.set(after)
    try:
        yield
    finally:
        _calls_left.reset(token)
