"""From what the user asked for to a runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from lockstep._process.interpreters import find_interpreter
from lockstep.errors import LockstepError
from lockstep.runtimes import catalog
from lockstep.runtimes.base import Runtime, overridden
from lockstep.runtimes.front import Front
from lockstep.runtimes.guarded import GuardedRuntime
from lockstep.runtimes.isolated import IsolatedRuntime

DEFAULT_TIMEOUT = 300.0
"""Seconds for one load or one run. onnx.reference takes minutes on a large model."""


def resolve(
    runtime: str | Runtime | Callable[..., Any],
    *,
    options: Mapping[str, str] | None = None,
    timeout: float | None = None,
    isolate: bool = True,
) -> Runtime:
    """Returns the runtime for `NAME[:VARIANT][@PYTHON]`, an adapter, or a function `(model, feeds, optimize)`.

    A named runtime runs in a worker process, unless `isolate` is false. This does not wait for the worker, so a
    mistake that only the runtime can see, such as a bad option, raises its `LockstepError` on first use.
    `timeout` is in seconds, for each load and each run in a worker.
    """
    if timeout is not None and not timeout > 0:
        raise LockstepError(f"the timeout must be a positive number of seconds, not {timeout}")
    texts = option_texts(options or {})
    if not isinstance(runtime, str):
        return _in_this_process(runtime, texts)
    spelling, at, python = catalog.split_interpreter(runtime)
    name = spelling.partition(":")[0]
    python = python if at else catalog.named_interpreter(name)
    interpreter = find_interpreter(python) if at or python else None
    if interpreter is None:
        catalog.require(name)
    if interpreter is None and not isolate:
        adapter = catalog.load(spelling, texts)
    else:
        adapter = IsolatedRuntime(runtime, spelling, interpreter, texts, timeout or DEFAULT_TIMEOUT)
    return _with_front(name, adapter, texts)


def _with_front(name: str, adapter: Runtime, options: Mapping[str, str]) -> Runtime:
    """Adds the part that needs the extension, which a worker may lack."""
    if name == "mxnet":
        from lockstep.runtimes.converted import ConvertedRuntime

        return ConvertedRuntime(adapter)
    if name in catalog.BUILT_IN and catalog.BUILT_IN[name].module.startswith("optimizers."):
        from lockstep.runtimes.rewriting import RewritingRuntime

        return RewritingRuntime(adapter, options)
    return adapter


def option_texts(options: Mapping[str, object]) -> dict[str, str]:
    return {str(key): str(int(value) if isinstance(value, bool) else value) for key, value in options.items()}


def _in_this_process(source: Runtime | Callable[..., Any], options: Mapping[str, str]) -> Runtime:
    if isinstance(source, (Front, GuardedRuntime, IsolatedRuntime)):
        if options:
            raise LockstepError(f"the runtime '{source.name}' is already set up: give the options to resolve()")
        return source
    adapter = catalog.adapter_for(source)
    adapter.name = adapter.name or type(adapter).__name__
    if options or isinstance(source, type):
        adapter.configure("", options)
    if not isinstance(source, type):  # Only its owner knows how it was made.
        return GuardedRuntime(adapter, adapter.name)
    return GuardedRuntime(
        adapter, adapter.name, remake=lambda more: _in_this_process(source, overridden(options, more))
    )
