"""The runtimes that a worker of a batch keeps from one task to the next."""

from __future__ import annotations

from collections.abc import Mapping

from lockstep import limits
from lockstep._process.inside import off_the_clock
from lockstep.runtimes.base import Runtime
from lockstep.runtimes.front import isolated_part
from lockstep.runtimes.resolving import resolve

_runtimes: dict[object, Runtime] = {}


def cached_runtime(name: str, options: Mapping[str, str] | None = None, timeout: float | None = None) -> Runtime:
    """The runtime, started once in this process. Call this for each model, pass it to `check`, and do not close it."""
    key = (name, tuple(sorted((options or {}).items())), timeout, limits.current())
    if key not in _runtimes:
        with off_the_clock():
            started = resolve(name, options=options, timeout=timeout)
            started.version()  # Waits for it.
        _runtimes[key] = started
        return started
    runtime = _runtimes[key]
    if isolated := isolated_part(runtime):
        isolated.start_next_model()
    return runtime
