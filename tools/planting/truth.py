"""Whether a fault is gross, from plain numpy on honest and faulty runs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
import onnx
from onnx import helper

from faults import Feeds, exposing, honest, session
from planting.builder import Array, element_type, typical
from planting.editing import Detour, changed
from planting.graphs import computed_tensors, varying_tensors

_SHARE = 0.25  # Of the typical magnitude, and of the element's own. No rounding of a sound result comes near that.
_MARGIN = 4  # Over the largest move in the disturbed runs, which are few.
_FEWEST = 4  # Elements, so that no fault rests on one that the disturbed runs happened to leave alone.
_RUNS = 6
_QUANTILES = np.linspace(0.1, 0.9, 9)


def all_tensors(model: onnx.ModelProto, feeds: Feeds) -> dict[str, Array]:
    names = computed_tensors(model)
    return dict(zip(names, honest(exposing(model, names), feeds, False), strict=True))


class Truth:
    """A model's honest tensors, and how far each element can honestly move.

    Disturbed runs show the latter. They scale every float by up to 1 ± `jitter`, which moves the elements that are
    ill-conditioned or behind an edge. And they put large numbers for each NaN, which moves the finite elements that
    are not defined, such as the Relu or the ArgMax of a NaN.
    """

    def __init__(self, model: onnx.ModelProto, feeds: Feeds, jitter: float, rng: np.random.Generator) -> None:
        self._model, self._feeds, self._jitter, self._rng = model, feeds, jitter, rng
        self.right = all_tensors(model, feeds)
        self.varying = varying_tensors(model)

    def is_gross(self, name: str, got: Array, *honest_values: Array) -> bool:
        """Whether `got` is clearly not the tensor's value, in elements that are finite and defined."""
        right = self.right[name]
        if np.array_equal(got, right, equal_nan=True):
            return False
        others = [*honest_values, *(run[name] for run in self._disturbed)]
        if all(other.shape == right.shape for other in (got, *others)):
            return _differs(got, right, others, _scale(right))
        if _differs(np.array(got.size), np.array(right.size), [np.array(other.size) for other in others], 4):
            return True
        return _differs(_quantiles(got), _quantiles(right), [_quantiles(other) for other in others], _scale(right))

    def any_gross(self, got: Mapping[str, Array], without_fault: Mapping[str, Array]) -> bool:
        """The same for a recording. What the runtime also does without its fault is not the fault's doing."""
        return any(self.is_gross(name, value, without_fault[name]) for name, value in got.items())

    @cached_property
    def _disturbed(self) -> list[dict[str, Array]]:
        floats = {k: v for k, v in self.right.items() if v.dtype.kind == "f" and k not in self.varying}
        model = changed(self._model, {name: partial(_disturb, name, value) for name, value in floats.items()})
        model.graph.input.extend(
            helper.make_tensor_value_info(f"{name}_noise", element_type(value.dtype), value.shape)
            for name, value in floats.items()
        )
        loaded = session(exposing(model, list(self.right)), False)
        runs = []
        for run in range(_RUNS):
            feeds = {f"{name}_noise": self._noise(value, run) for name, value in floats.items()}
            for name, value in self._feeds.items():
                if value.dtype.kind == "f":
                    value = np.where(np.isnan(value), 1, value) * self._noise(value, run)
                feeds[name] = value
            runs.append(dict(zip(self.right, loaded.run(None, feeds), strict=True)))
        return runs

    def _noise(self, value: Array, run: int) -> Array:
        """A factor for each number, and a stand-in for each NaN."""
        noise = np.asarray(1 + self._jitter * self._rng.uniform(-1, 1, value.shape))
        if (nans := np.isnan(value)).any():
            noise = np.where(
                nans, (-1) ** run * 30 * (typical(value) or 1) * self._rng.uniform(1, 2, value.shape), noise
            )
        return np.asarray(noise, value.dtype)


def _disturb(name: str, right: Array, detour: Detour, x: str) -> None:
    scaled = detour.add("Mul", x, f"{name}_noise")
    if np.isnan(right).any():
        detour.add("Where", detour.constant(np.isnan(right), bool), f"{name}_noise", scaled)


def _scale(right: Array) -> float:
    """The typical magnitude. That of integers is taken from their median, since codes have a zero point."""
    if right.dtype.kind == "f":
        return typical(right) or 1
    values = right.astype(np.float64)
    scale = typical(values - np.median(values)) if values.size else 0
    return max(scale, 3 / _SHARE if right.itemsize == 1 and right.dtype != bool else 1)  # A code or two is rounding.


def _quantiles(values: Array) -> Array:
    finite = values[np.isfinite(values)].astype(np.float64)
    return np.quantile(finite, _QUANTILES) if finite.size else np.full_like(_QUANTILES, np.nan)


def _differs(got: Array, right: Array, others: list[Array], scale: float) -> bool:
    own = np.abs(right.astype(np.float64)) if right.dtype.kind == "f" else 0
    right = right.astype(np.float64)
    # A disturbed run that leaves an operator's domain says nothing, so fmax passes over its NaNs.
    spread = np.fmax.reduce([np.zeros(right.shape), *(np.abs(other - right) for other in others)])
    change = np.abs(got - right)
    gross = np.isfinite(change) & (change >= _SHARE * np.maximum(scale, own)) & (change > _MARGIN * spread)
    return int(gross.sum()) >= min(_FEWEST, max(1, right.size // 2))
