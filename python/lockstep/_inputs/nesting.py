"""Values that nest in lists, tuples, mappings and dataclasses."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Path = tuple[Any, ...]
"""The keys and indices that lead to a leaf."""


def _items(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, (list, tuple)):
        return enumerate(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((part.name, getattr(value, part.name)) for part in dataclasses.fields(value))
    return None


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Everything that is no container, in order, each with its path."""
    if (items := _items(value)) is None:
        yield path, value
        return
    for key, item in items:
        yield from leaves(item, (*path, key))


def map_leaves(change: Callable[[Any], Any], value: Any, is_leaf: Callable[[Any], bool] | None = None) -> Any:
    """A copy in which `change` has replaced each leaf, in the order of `leaves`. `is_leaf` keeps containers whole."""
    if (is_leaf and is_leaf(value)) or (items := _items(value)) is None:
        return change(value)
    changed = {key: map_leaves(change, item, is_leaf) for key, item in items}
    if isinstance(value, tuple):
        return type(value)(*changed.values()) if hasattr(value, "_fields") else tuple(changed.values())
    if isinstance(value, list):
        return list(changed.values())
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return changed
    result = copy.copy(value)
    for key, item in changed.items():
        if isinstance(result, dict):
            result[key] = item
        else:
            object.__setattr__(result, key, item)
    return result


def spell(path: Path) -> str:
    """A path as Python would index with it, such as `[0]['mask']`."""
    return "".join(f"[{key!r}]" for key in path)


@dataclass(frozen=True)
class Inputs:
    """The arguments of one call. Each tensor in them is a numpy array, and every other leaf is a constant."""

    args: tuple[Any, ...] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    parameters: tuple[str, ...] = ()
    """The names of the positional arguments, as far as they are known."""

    @property
    def arguments(self) -> list[str]:
        """The name of each argument."""
        known = self.parameters[: len(self.args)]
        return [*known, *(f"input_{i}" for i in range(len(known), len(self.args))), *self.kwargs]

    def _placed(self) -> Iterator[tuple[Path, np.ndarray[Any, Any]]]:
        for name, value in zip(self.arguments, (*self.args, *self.kwargs.values()), strict=True):
            yield from ((path, leaf) for path, leaf in leaves(value, (name,)) if isinstance(leaf, np.ndarray))

    @property
    def tensors(self) -> list[np.ndarray[Any, Any]]:
        """The tensors, in order: those of the positional arguments, then those of the keywords."""
        return [tensor for _, tensor in self._placed()]

    @property
    def paths(self) -> list[Path]:
        """For each tensor, its argument's name and the keys that lead on from there."""
        return [path for path, _ in self._placed()]

    @property
    def names(self) -> list[str]:
        """A distinct name for each tensor, such as `x` or `batch_mask`, which the graph's inputs should take."""
        names: list[str] = []
        for path in self.paths:
            name = "_".join(map(str, path))
            while name in names:
                name += "_"
            names.append(name)
        return names

    def filled(self, tensors: Iterable[Any]) -> Inputs:
        """The same arguments with other tensors, which may be a framework's own."""
        rest = iter(tensors)
        args, kwargs = map_leaves(
            lambda leaf: next(rest) if isinstance(leaf, np.ndarray) else leaf, (self.args, self.kwargs)
        )
        return Inputs(args, kwargs, self.parameters)
