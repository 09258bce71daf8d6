"""Layers that give a referee a reason to excuse a difference, and layers that hide one from the outputs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from planting import layers
from planting.builder import Array, Builder, typical
from planting.layers import Layer


def _with_elements(b: Builder, x: str, values: list[float]) -> str:
    """Puts these values into a few elements, through the feeds where it can."""
    places = b.some(b.shape, b.pick([1, 1, 3, 8]))
    odd = np.where(places, b.rng.choice(values, b.shape), 0).astype(b.dtype)
    if x in b.feeds:
        b.feeds[x] = np.where(places, odd, b.feeds[x])
        return x
    return b.add("Add", x, b.feed(odd) if b.chance(0.5) else b.constant(odd))


def nan(b: Builder, x: str) -> str:
    return _with_elements(b, x, [np.nan])


def root_of_negatives(b: Builder, x: str) -> str:
    signs = np.where(b.some(b.shape, 3), -1, 1)
    return b.add(
        b.pick(["Sqrt", "Log"]), b.add("Mul", b.add("Add", b.add("Abs", x), b.constant(0.5)), b.constant(signs))
    )


def infinity(b: Builder, x: str) -> str:
    return _with_elements(b, x, b.pick([[np.inf], [-np.inf], [np.inf, -np.inf]]))


def division_by_zero(b: Builder, x: str) -> str:
    return b.add("Div", x, b.constant(~b.some(b.shape, 2)))


def _outlier(b: Builder) -> float:
    return b.pick([100, 1000] if b.dtype == np.float16 else [1e3, 1e4, 1e6])


def outliers(b: Builder, x: str) -> str:
    size = _outlier(b)
    return _with_elements(b, x, [size, -size])


def outlier_channel(b: Builder, x: str) -> str:
    shape = b.pick([b.shape[-1:], (b.shape[1], 1, 1)])
    return b.add("Mul", x, b.constant(np.where(b.some(shape, 1), _outlier(b), 1)))


def zero_rows(b: Builder, x: str) -> str:
    if x in b.feeds:
        b.feeds[x] = np.where(b.some_rows(), 0, b.feeds[x])
    else:
        x = b.add("Mul", x, b.feed((~b.some_rows()).astype(b.dtype)))
    return b.pick([layers.layer_norm, layers.spelled_rms_norm, layers.softmax, _unit_rows, layers.linear])(b, x)


def _unit_rows(b: Builder, x: str) -> str:
    return b.add("Div", x, b.add("Max", b.add("ReduceL2", x, b.ints(-1)), b.constant(2.0**-12)))


def root_of_zero_sum(b: Builder, x: str) -> str:
    """Each row has two terms. In some rows they cancel exactly, so any noise on the sum leaves Sqrt's domain."""
    size = b.add("ReduceMax", b.add("Abs", x), b.ints(-1))
    terms = b.add("Mul", size, b.constant(np.where(b.some_rows() | b.chance(0.3), [1, -1], [1, 1])))
    return b.add("Add", x, b.add("Sqrt", b.add("ReduceSum", terms, b.ints(-1))))


def arccosine_of_one(b: Builder, x: str) -> str:
    """The largest element of a row, divided by itself, is exactly 1."""
    sizes = b.add("Abs", x)
    ratio = b.add("Div", x, b.add("Max", b.add("ReduceMax", sizes, b.ints(-1)), b.constant(2.0**-12)))
    op = b.pick(["Acos", "Asin"])
    return b.from_float32(b.add(op, b.to_float32(ratio))) if b.dtype == np.float64 else b.add(op, ratio)


def log_of_tiny_sigmoid(b: Builder, x: str) -> str:
    """A sigmoid is accurate only in absolute terms, so its logarithm may be anything in the elements far below 0."""
    lowered = b.add("Add", x, b.constant(b.some(b.shape, b.pick([1, 8])) * b.pick([-12, -17, -30])))
    return b.add("Log", b.add("Sigmoid", lowered))


def _moved(b: Builder, x: str, targets: Callable[[Array], Array]) -> str:
    """Mostly moves some elements to within rounding of their targets, which `targets` gives for the present values."""
    if b.chance(0.25):
        return x
    values = b.value(x).astype(np.float64)
    moves = np.nan_to_num(targets(values) - values, posinf=0, neginf=0)
    return b.add("Add", x, b.constant(np.where(b.some_rows(), moves, 0)))


def _at_multiples(b: Builder, x: str, step: float, offset: float = 0) -> str:
    chosen = b.some(b.shape[-1:], b.pick([1, 3]))
    return _moved(b, x, lambda values: np.where(chosen, (np.round(values / step) + offset) * step, values))


def _tied(b: Builder, x: str, rank: int) -> str:
    """In some rows, the element that follows the `rank` largest is raised to the least of those."""

    def targets(values: Array) -> Array:
        ordered = -np.sort(-values, axis=-1)
        return np.where(values == ordered[..., rank, None], ordered[..., rank - 1, None], values)

    return _moved(b, x, targets)


def _an_element(b: Builder, x: str) -> str:
    """A threshold that one of the tensor's elements is equal to."""
    values = b.value(x)
    ordered = np.sort(values[np.isfinite(values)])
    return b.constant(ordered[int(ordered.size * b.rng.uniform(0.3, 0.7))] if ordered.size else 0)


def _maybe_output(b: Builder, x: str) -> str:
    if b.chance(0.4):
        b.outputs.append(x)
    return x


def rounding(b: Builder, x: str) -> str:
    op = b.pick(["Floor", "Ceil", "Round"])
    return b.add(op, _at_multiples(b, b.add("Mul", x, b.constant(4)), 1, 0.5 if op == "Round" else 0))


def cast_to_integer(b: Builder, x: str) -> str:
    scaled = _at_multiples(b, b.add("Mul", x, b.constant(8)), 1)
    integers = b.cast(scaled, dtype := b.pick([np.int32, np.int64]))
    if b.chance(0.5):
        integers = b.add(b.pick(["Add", "Mul"]), integers, b.constant(3, dtype))
    return b.add("Mul", b.cast(_maybe_output(b, integers)), b.constant(0.125))


def comparison(b: Builder, x: str) -> str:
    holds = _maybe_output(b, b.add(b.pick(["Greater", "Less", "GreaterOrEqual"]), x, _an_element(b, x)))
    return b.add("Where", holds, x, b.pick([*b.results, b.constant(-1)]))


def labels(b: Builder, x: str) -> str:
    label = _maybe_output(b, b.add("ArgMax", _tied(b, x, 1), axis=-1))
    if b.chance(0.5):
        return b.add("Add", x, b.cast(label))
    width = b.shape[-1]
    return b.add("Reshape", b.add("Gather", b.normal(width, width), label), b.ints(*b.shape))


def top_k(b: Builder, x: str) -> str:
    half = b.shape[-1] // 2
    values, indices = b.add_many("TopK", 2, _tied(b, x, b.pick([1, half])), b.ints(half))
    others = b.add("GatherElements", b.pick(b.results), _maybe_output(b, indices), axis=-1)
    return b.add("Concat", values, others, axis=-1)


def _quantised(b: Builder, x: str, step: float, dtype: Any) -> str:
    parameters = b.constant(step, np.float32), b.constant(128 if dtype == np.uint8 else 0, dtype)
    codes = b.add("QuantizeLinear", x, *parameters)
    if b.chance(0.15):
        b.outputs.append(codes)
    return b.add("DequantizeLinear", codes, *parameters)


def _step(b: Builder, x: str) -> float:
    """Eight bits then reach six times the typical magnitude, or four standard deviations of normal values."""
    return float(np.float32((typical(b.value(x)) or 1) * 6 / 128))


def _byte_weights(b: Builder) -> tuple[str, float]:
    """Of 7 bits: without VNNI, ONNX Runtime saturates on pairs of full-range products."""
    width = b.shape[-1]
    return b.constant(b.rng.integers(-63, 64, (width, width)), np.int8), width**-0.5 / 36


def quantiser(b: Builder, x: str) -> str:
    step = _step(b, x)
    x = b.to_float32(_at_multiples(b, x, step, 0.5))
    return b.from_float32(_quantised(b, x, step, b.pick([np.uint8, np.int8])))


def quantised_products(b: Builder, x: str) -> str:
    step = _step(b, x)
    x = _quantised(b, b.to_float32(_at_multiples(b, x, step, 0.5)), step, np.uint8)
    for _ in range(b.pick([1, 1, 2, 3])):
        codes, scale = _byte_weights(b)
        weight = b.add("DequantizeLinear", codes, b.constant(scale, np.float32), b.constant(0, np.int8))
        x = _quantised(b, b.add("MatMul", x, weight), step, np.uint8)
    return b.from_float32(x)


def dynamic_quantiser(b: Builder, x: str) -> str:
    codes, step, zero = b.add_many("DynamicQuantizeLinear", 3, b.to_float32(x))
    weight, scale = _byte_weights(b)
    sums = b.cast(b.add("MatMulInteger", codes, weight, zero, b.constant(0, np.int8)), np.float32)
    return b.from_float32(b.add("Mul", sums, b.add("Mul", step, b.constant(scale, np.float32))))


def _selection(b: Builder, x: str, select: Callable[[str, str], str]) -> str:
    """Selects the elements past a threshold. They become an output, or their mean rejoins the graph, or both."""
    flat = b.add("Reshape", x, b.ints(-1))
    selected = select(flat, b.add("Greater", flat, _an_element(b, x)))
    if b.chance(0.5):
        selected = layers.activation(b, selected)
    shown = b.chance(0.7)
    if shown:
        b.outputs.append(selected)
    return x if shown and b.chance(0.5) else b.add("Add", x, b.add("ReduceMean", selected))


def compress(b: Builder, x: str) -> str:
    return _selection(b, x, lambda flat, chosen: b.add("Compress", flat, chosen, axis=0))


def non_zero(b: Builder, x: str) -> str:
    return _selection(b, x, lambda flat, chosen: b.add("Gather", flat, _maybe_output(b, b.add("NonZero", chosen))))


SURROUNDINGS: dict[str, list[Layer]] = {
    "none": [layers.any_layer],
    "NaN": [nan, nan, root_of_negatives],
    "infinity": [infinity, infinity, division_by_zero],
    "outliers": [outliers, outlier_channel],
    "zero rows": [zero_rows],
    "domain edge": [root_of_zero_sum, arccosine_of_one, log_of_tiny_sigmoid],
    "step": [rounding, cast_to_integer, comparison, labels, top_k],
    "quantiser": [quantiser, quantised_products, quantised_products, dynamic_quantiser],
    "varying length": [compress, non_zero],
}


# Each of these gives a tensor, and then the layer's result, which some gross faults in that tensor do not reach.


def behind_argmax(b: Builder, x: str) -> tuple[str, str]:
    scores = layers.linear(b, x)
    label = _maybe_output(b, b.add("ArgMax", scores, axis=-1))
    return scores, b.add("Add", b.results[0], b.cast(label))


def behind_saturation(b: Builder, x: str) -> tuple[str, str]:
    large = b.add("Add", x, b.constant(b.rng.uniform(20, 40, b.shape[-1])))
    saturated = layers.clip(b, large) if b.chance(0.3) else b.add(b.pick(["Sigmoid", "Tanh"]), large)
    return large, b.add("Mul", b.results[0], saturated)


def behind_mask(b: Builder, x: str) -> tuple[str, str]:
    """Drops the last row of the last channel, or that whole channel."""
    x = layers.linear(b, x)
    kept = np.ones((*b.shape[1:3], 1), bool)
    kept[-1, b.pick([-1, 0]) :] = False
    if b.chance(0.5):
        return x, b.add("Mul", x, b.constant(kept))
    return x, b.add("Where", b.constant(kept, bool), x, b.constant(0))


COVERS: dict[str, Callable[[Builder, str], tuple[str, str]]] = {
    "ArgMax": behind_argmax,
    "saturation": behind_saturation,
    "mask": behind_mask,
}
