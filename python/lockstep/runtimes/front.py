"""A runtime of which one part needs the extension, and so stays in the caller's process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from lockstep.runtimes.base import Runtime
from lockstep.runtimes.isolated import IsolatedRuntime

if TYPE_CHECKING:
    from lockstep import _core


class Front(Runtime):
    """Stands before an adapter, whose interpreter need not have Lockstep."""

    def __init__(self, adapter: Runtime) -> None:
        self.adapter = adapter
        self.name = adapter.name

    def version(self) -> str:
        return self.adapter.version()

    def environment(self) -> dict[str, str]:
        return self.adapter.environment()

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        return self.adapter.workaround(level, disabled)

    def close(self) -> None:
        self.adapter.close()


def load(model: bytes | str) -> _core.Model:
    """Parses what `prepare` is given."""
    from lockstep import _core  # A worker imports this module too, and may lack the extension.

    return _core.load_model(model) if isinstance(model, str) else _core.parse_model(model)


def isolated_part(runtime: Runtime) -> IsolatedRuntime | None:
    """The part of a runtime that has a worker."""
    inner = runtime.adapter if isinstance(runtime, Front) else runtime
    return inner if isinstance(inner, IsolatedRuntime) else None
