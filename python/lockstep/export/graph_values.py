"""The oracle's value of each tensor of a graph, to be looked up by value."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._inputs.gathering import describe
from lockstep._model.outline import Node, Outline
from lockstep._report.results import NodeInfo
from lockstep._util.arrays import Array, is_float

_NOISY_RUNS = 2
# Two runs that round differently part by about as much as a noisy one does from the oracle. This is the margin on that.
_MARGIN = 4
# For what the graph holds as constants, but the framework computes in a few steps of float32.
_LEAST_SHARE = 2.0**-20
# Where no noise is known, as in a graph that cannot run to its end.
_USUAL_SHARE = 2.0**-16
_FILLER = 1e30  # Of a mask. It says nothing of the scale of the values beside it.
_SAMPLES = 16


def tells_something(array: Array | None) -> bool:
    """A tensor of one value throughout would match many that have nothing to do with it."""
    if array is None or not (is_float(array.dtype) or array.dtype.kind in "biu") or not array.size:
        return False
    return bool((array != array.flat[0]).any() or (array.size == 1 and is_float(array.dtype) and array.flat[0] != 0))


def _scale(array: Array) -> float:
    return float(np.abs(array[np.abs(array) < _FILLER]).max(initial=0))


class GraphValues:
    def __init__(self, model: _core.Model, feeds: Mapping[str, Any]) -> None:
        self.outline = Outline(model)
        self.arrays: dict[str, Array] = {}
        self._types: dict[str, str] = {}
        self._noise: dict[str, float] = {}
        self._by_size: dict[int, list[str]] = defaultdict(list)
        for name, value in feeds.items():
            self._add(name, value, getattr(value, "dtype", ""))
        for name in self.outline.initializers:
            self._add(name, weight := self.outline.weight(name), weight.dtype)
        _, refusals, _ = _core.watch_exact(model, dict(feeds), self._add)
        self.refused = [self.outline.nodes[index] for index, _, _ in refusals]
        floats = [name for name in self.outline.producers if name in self.arrays and self.is_float(name)]
        if floats and not refusals:
            _core.watch_noise(model, dict(feeds), floats, _NOISY_RUNS, self._add_noise)

    def _add(self, name: str, value: Any, dtype: Any) -> None:
        if isinstance(value, np.ndarray) and name not in self.arrays:
            is_narrower = is_float(value.dtype) and str(dtype) != "float64"
            with np.errstate(over="ignore"):
                self.arrays[name] = value.astype(np.float32, copy=False) if is_narrower else value
            self._types[name] = f"{dtype}[{describe(name, value, None).type.partition('[')[2]}"
            self._by_size[value.size].append(name)

    def _add_noise(self, name: str, value: Any) -> None:
        right = self.arrays[name]
        if isinstance(value, np.ndarray) and value.shape == right.shape:
            with np.errstate(invalid="ignore"):
                noise = _scale(np.where(np.abs(right) < _FILLER, value - right, 0))
            self._noise[name] = max(noise, self._noise.get(name, 0))

    def is_float(self, name: str) -> bool:
        return is_float(self.arrays[name].dtype)

    def like(self, array: Array) -> list[str]:
        """The tensors of its size and kind."""
        return [name for name in self._by_size.get(array.size, ()) if self.is_float(name) == is_float(array.dtype)]

    def matching(self, array: Array) -> list[str]:
        """Those that hold its values, in their order but in any shape, as far as rounding lets one tell."""
        flat = array.reshape(-1)
        if not is_float(array.dtype):
            return [name for name in self.like(array) if np.array_equal(self.arrays[name].reshape(-1), flat)]
        flat = flat.astype(np.promote_types(np.float32, flat.dtype), copy=False)
        scale, some = _scale(flat), slice(None, None, max(1, flat.size // _SAMPLES) | 1)

        def is_near(name: str, part: slice) -> bool:
            noise = self._noise.get(name, _USUAL_SHARE * scale if self.refused else 0)
            room, theirs = _MARGIN * noise + _LEAST_SHARE * scale, self.arrays[name].reshape(-1)[part]
            return bool(np.allclose(flat[part], theirs, _LEAST_SHARE, room, equal_nan=True))

        with np.errstate(over="ignore"):
            return [name for name in self.like(array) if is_near(name, some) and is_near(name, slice(None))]

    def info(self, node: Node) -> NodeInfo:
        inputs, outputs = (
            [(name, self._types.get(name, "")) for name in names] for names in (node.inputs, node.outputs)
        )
        version, _ = self.outline.graph.settings(node.index)
        return NodeInfo(node.name, node.name, node.op_type, node.domain, version, node.attributes, inputs, outputs)
