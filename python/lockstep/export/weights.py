"""Whether some nodes of a graph hold a layer's weights, which an exporter may have transposed or scaled."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from lockstep._model.outline import Node
from lockstep._util.arrays import Array, is_float
from lockstep.export.graph_values import GraphValues
from lockstep.export.pairing import distance

# Far above the rounding of a weight that was folded in float32, and far below a step of training.
_SAME = 2.0**-18
# The share of a difference that a fit may leave.
_FITS = 2.0**-7


def read_by(graph: GraphValues, nodes: Iterable[Node]) -> dict[str, Array]:
    names = (name for node in nodes for name in node.reads if name in graph.arrays)
    return {
        name: graph.arrays[name] for name in names if graph.outline.graph.is_constant(name) and graph.is_float(name)
    }


def _forms(weight: Array, like: Array) -> list[Array]:
    """The ways in which `like` may hold it, each in the weight's own shape."""
    theirs, shape = np.squeeze(like), np.squeeze(weight).shape
    return [form.reshape(weight.shape) for form in (theirs, theirs.T) if form.shape == shape]


def is_among(weight: Array, held: Mapping[str, Array]) -> bool:
    """An integer, such as a count of batches, has no place in a graph."""
    forms = (form for other in held.values() for form in _forms(weight, other))
    return not is_float(weight.dtype) or any(distance(form, weight) < _SAME for form in forms)


def _refitted(got: Array, right: Array, *, offset: bool) -> Array:
    """`right`, with each row scaled, and perhaps shifted, to lie nearest to that of `got`."""
    got, right = (x.reshape(len(x), -1).astype(np.float64) for x in (got, right))
    centre, right = (got.mean(1, keepdims=True), right - right.mean(1, keepdims=True)) if offset else (0, right)
    squares = np.square(right).sum(1, keepdims=True)
    fitted: Array = centre + right * (got * right).sum(1, keepdims=True) / np.where(squares, squares, 1)
    return fitted


def difference(
    mine: Mapping[str, Array], held: Mapping[str, Array], got: Array | None, right: Array | None, *, fused: bool
) -> str | None:
    """`got` and `right` are the result on each side. A fused layer's weights may be scaled row by row."""
    strange = {name: x for name, x in held.items() if not any(is_among(weight, {name: x}) for weight in mine.values())}
    is_folded = False
    for name, weight in mine.items():
        if is_among(weight, held) or (fused and weight.ndim < 2):
            continue
        forms = [(distance(form, weight), other, form) for other, x in strange.items() for form in _forms(weight, x)]
        rows = [(form.reshape(len(form), -1), _refitted(form, weight, offset=False)) for _, _, form in forms if fused]
        if any(distance(*pair) < _SAME for pair in rows):
            is_folded = True
        elif forms:
            _, nearest, _ = min(forms, key=lambda each: each[0])
            return f"the graph has other weights: its '{nearest}' is not the model's '{name}'"
    if is_folded and got is not None and right is not None and got.shape == right.shape and right[0, 0].size > 2:
        got, right = (x.swapaxes(0, 1).reshape(x.shape[1], -1) for x in (got, right))
        if distance(got, _refitted(got, right, offset=True)) < _FITS * distance(got, right):
            return "the graph has other weights: each channel is scaled or shifted, as by another batch norm or bias"
    return None
