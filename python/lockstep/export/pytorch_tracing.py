"""Records each operation of a PyTorch model, with the layers that it ran in."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from lockstep._inputs.nesting import leaves, map_leaves
from lockstep._util.arrays import Array
from lockstep.export.tracing import TracedValue

_NOT_THE_USERS = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, os.path.dirname(__file__)))
_COPIES = ("aten::clone", "aten::_unsafe_view")


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _identity(tensor: Any) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _tensors(nest: Any) -> list[Any]:
    return [leaf for _, leaf in leaves(nest) if isinstance(leaf, torch.Tensor) and leaf.numel()]


def _calling_line() -> tuple[str, int] | None:
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_USERS):
        if frame.f_code.co_name == "trace" and "lockstep" in frame.f_globals["__name__"]:
            return None
        frame = frame.f_back
    return None if frame is None else (frame.f_code.co_filename, frame.f_lineno)


class Tracer(TorchDispatchMode):  # type: ignore[misc]
    """`replaced` holds tensors that take the place of the values at those places."""

    def __init__(self, to_numpy: Callable[[Any], Array | None], replaced: Mapping[int, Any]) -> None:
        super().__init__()
        self.values: list[TracedValue] = []
        self.weights: dict[str, Any] = {}
        self._to_numpy, self._replaced = to_numpy, replaced
        self._running = [""]
        self._weight_names: dict[int, str] = {}
        self._places: dict[tuple[Any, ...], int] = {}
        self._writes: dict[int, int] = {}  # The last write in place to each storage, which its other views see too.
        self._kept: list[Any] = []  # So that no address is used twice.

    @contextlib.contextmanager
    def watching(self, layers: Iterable[tuple[str, Any]], inputs: Iterable[Any]) -> Iterator[None]:
        for tensor in inputs:
            self._note(tensor, TracedValue(None))
        with contextlib.ExitStack() as hooks:
            for path, layer in layers:
                for name, weight in (*layer.named_parameters(path, False), *layer.named_buffers(path, False)):
                    self.weights[name] = weight
                    self._weight_names.setdefault(_storage(weight), name)
                if path and not isinstance(layer, torch.jit.ScriptModule):
                    enter = layer.register_forward_pre_hook(lambda *_, at=path: self._running.append(at), prepend=True)
                    hooks.enter_context(enter)
                    hooks.enter_context(layer.register_forward_hook(self._leave))
            with self:
                yield

    def _leave(self, *_: Any) -> None:
        self._running.pop()

    def place_of(self, tensor: Any) -> int | None:
        """What it holds after a write through another view of its storage is a value of its own."""
        place, write = self._places.get(_identity(tensor)), self._writes.get(_storage(tensor))
        if write is None or (place is not None and place >= write):
            return place
        sources = [write] if place is None else [place, write]
        varies = any(self.values[source].varies for source in sources)
        self._note(tensor, dataclasses.replace(self.values[write], array=None, sources=sources, varies=varies))
        return len(self.values) - 1

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        read = _tensors((args, kwargs))
        sources = sorted({place for place in map(self.place_of, read) if place is not None})
        weights = [self._weight_names[_storage(x)] for x in read if _storage(x) in self._weight_names]
        varies = any(self.values[source].varies for source in sources)
        moves = func.is_view or func._schema.name in _COPIES
        line = _calling_line()

        def note(result: Any) -> Any:
            if not isinstance(result, torch.Tensor) or not result.numel():
                return result
            value = TracedValue(None, sources, weights, tuple(self._running), line, varies, moves)
            if func._schema.is_mutable:
                self._writes[_storage(result)] = len(self.values)
            return self._note(result, value, in_place=func._schema.is_mutable)

        return map_leaves(note, func(*args, **(kwargs or {})))

    def _note(self, tensor: Any, value: TracedValue, *, in_place: bool = True) -> Any:
        with _disable_current_modes():
            if (other := self._replaced.get(len(self.values))) is not None:
                tensor = (tensor if in_place else torch.empty_like(tensor)).copy_(other)
            if _storage(tensor) not in self._weight_names:
                value.array = self._to_numpy(tensor)
        self._places[_identity(tensor)] = len(self.values)
        self._kept.append(tensor)
        self.values.append(value)
        return tensor
