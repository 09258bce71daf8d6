"""Which framework a subject belongs to."""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Iterator
from typing import Any, TypeVar

from lockstep._inputs.nesting import leaves
from lockstep.errors import LockstepError
from lockstep.export.framework import Framework

# By the name of the framework's own package: the module that defines the adapter, and the extra that installs it.
_BUILT_IN = {
    "torch": ("lockstep.export.pytorch", "torch"),
    "paddle": ("lockstep.export.paddle", "paddle"),
    "sklearn": ("lockstep.export.scikit_learn", "sklearn"),
}
_registered: dict[str, type[Framework]] = {}
_Adapter = TypeVar("_Adapter", bound=type[Framework])


def register_framework(adapter: _Adapter) -> _Adapter:
    """Makes an adapter known under its `name`. It can be a class decorator, as it is on the built-in ones."""
    if not (isinstance(adapter, type) and issubclass(adapter, Framework) and adapter.name):
        raise LockstepError(f"{adapter!r} is not a subclass of lockstep.export.Framework with a name")
    _registered[adapter.name] = adapter
    return adapter


def named(name: str) -> type[Framework]:
    """The adapter of that name. A built-in one is imported now."""
    if name not in _registered and name in _BUILT_IN:
        module, extra = _BUILT_IN[name]
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise LockstepError(f"{error}: to check exports from {name}, install onnx-lockstep[{extra}]") from None
    if name not in _registered:
        raise LockstepError(f"there is no framework '{name}'; there are {', '.join(_BUILT_IN | _registered)}")
    return _registered[name]


def recognise(subject: Any, inputs: Any) -> type[Framework]:
    """The framework of the subject, or else of its inputs, or else of what its code refers to."""
    for clue in (subject, *(value for _, value in (*leaves(inputs), *referred_to(subject)))):
        # A user's adapter goes first. A built-in one is imported only for something of its own package.
        for adapter in reversed([adapter for name, adapter in _registered.items() if name not in _BUILT_IN]):
            if adapter.recognises(clue):
                return adapter
        for name in _BUILT_IN:
            if name in sys.modules and _probe(name).recognises(clue):
                return named(name)
    raise LockstepError(
        f"cannot tell which framework {getattr(subject, '__qualname__', type(subject).__name__)} is written in: "
        f"pass framework=, one of {', '.join(_BUILT_IN | _registered)}"
    )


@functools.cache
def _probe(package: str) -> type[Framework]:
    return type("Probe", (Framework,), {"packages": (package,)})


def referred_to(function: Any, depth: int = 3) -> Iterator[tuple[str, Any]]:
    """What a function takes from outside, by name, and what the functions among that take in turn."""
    if isinstance(function, functools.partial):
        found = {"func": function.func, **{f"arg_{i}": arg for i, arg in enumerate(function.args)}, **function.keywords}
    elif inspect.ismethod(function):
        found = {"self": function.__self__, "func": function.__func__}
    elif inspect.isfunction(function):
        try:
            variables = inspect.getclosurevars(function)
        except ValueError:  # One of its variables is not set yet.
            return
        found = {**variables.nonlocals, **variables.globals}
    else:
        return
    yield from found.items()
    for item in found.values() if depth else ():
        yield from referred_to(item, depth - 1)
