"""Operators that make a tensor from a few numbers, or draw one."""

from __future__ import annotations

import math

import numpy as np
from onnx import helper

from lockstep._model.tensors import from_array_extended
from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Shape, tensor_type
from lockstep.fuzzing.operators._data import bounded, ceiling
from lockstep.fuzzing.registry import recipe

_PLAIN_VALUES = {"value_float": elements.FLOAT, "value_int": elements.INT64, "value_string": elements.STRING}


def _sample_shape(b: Builder) -> Shape:
    """Most often large enough to tell a distribution by."""
    return b.shape() if b.chance(0.3) else (*b.shape((0, 2), most=4, empty=0), b.integer(500, 1000))


def _seed(b: Builder) -> int | None:
    return b.maybe(b.integer(0, 1000))


@recipe("Constant")
def constant(b: Builder) -> None:
    name = b.pick(name for name in sorted(b.schema.attributes) for _ in range(4 if name == "value" else 1))
    if name == "value":
        b.node(value=b.values(b.type("T"), b.shape(), full_range=True))
    elif name == "sparse_value":
        element, shape = b.type("T", elements.NUMBERS), b.shape((1, 3), empty=0)
        flat = np.sort(b.sample(range(math.prod(shape)), b.integer(1, math.prod(shape))))
        indices = flat if b.chance() else np.stack(np.unravel_index(flat, shape), -1)
        values = from_array_extended(b.values(element, flat.shape), b.name("sparse"))
        (y,) = b.node(sparse_value=helper.make_sparse_tensor(values, from_array_extended(indices), shape))
        b.expose(b.add("Identity", y), tensor_type(element, shape))
    else:
        shape = (b.integer(1, 5),) if name.endswith("s") else ()
        b.node(**{name: b.values(_PLAIN_VALUES[name.removesuffix("s")], shape, full_range=True).tolist()})


@recipe("ConstantOfShape")
def constant_of_shape(b: Builder) -> None:
    b.node(b.ints(b.shape(empty=0.1), 0.5), value=b.maybe(b.values(b.type("T2"), [1], full_range=True), 0.9))


@recipe("EyeLike")
def eye_like(b: Builder) -> None:
    rows, columns = b.shape(2)
    k = b.maybe(b.integer(-rows - 1, columns + 1), 0.8)
    b.node(b.tensor(b.type("T1"), (rows, columns)), dtype=b.maybe(b.type("T2")), k=k)


@recipe("Range")
def range_(b: Builder) -> None:
    element, count = b.type("T"), b.size(-1, 9, longest=65)
    if elements.is_integer(element):
        reach = b.pick((9, ceiling(element) // 4))
        start = bounded(b, elements.INT64, (), reach).item()
        delta = bounded(b, elements.INT64, (), b.pick((3, max(1, reach // 65))), nonzero=True).item()
        limit = start + delta * count - (1 if delta > 0 else -1) * b.integer(0, abs(delta) - 1)
    else:  # The limit lies between two steps.
        start, delta = b.real(-5, 5), b.pick((-1, 1)) * b.real(0.1, 3)
        limit = start + delta * (count - 0.5)
    stash = b.pick((None, elements.FLOAT, elements.DOUBLE)) if b.has("stash_type") else None
    b.node(*(b.scalar(value, element, 0.5) for value in (start, limit, delta)), stash_type=stash)


@recipe("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", weight=0.5)
def random_tensor(b: Builder) -> None:
    shape = _sample_shape(b) or (1,)
    if b.has("mean"):
        spread = {"mean": b.maybe(b.real(-5, 5)), "scale": b.maybe(b.real(0.1, 4))}
    else:
        spread = {"low": b.maybe(b.real(-5, 0.9)), "high": b.maybe(b.real(1, 6))}
    if b.has("shape"):
        b.node(outputs=1, shape=shape, dtype=b.maybe(b.type("T")), seed=_seed(b), **spread)
    else:
        dtype = b.maybe(b.type("T2"))
        like = b.tensor(b.type("T1", None if dtype else b.types("T2")), shape)
        b.node(like, outputs=1, dtype=dtype, seed=_seed(b), **spread)


@recipe("Bernoulli", weight=0.5)
def bernoulli(b: Builder) -> None:
    low, high = sorted((b.real(0, 1), b.real(0, 1)))
    b.node(b.tensor(b.type("T1"), _sample_shape(b), low=low, high=high), dtype=b.maybe(b.type("T2")), seed=_seed(b))


@recipe("Multinomial", weight=0.5)
def multinomial(b: Builder) -> None:
    logits = b.tensor(b.type("T1"), (b.integer(1, 4), b.size(longest=33)))
    b.node(logits, dtype=b.maybe(b.type("T2")), sample_size=b.pick((None, 3, 500)), seed=_seed(b))


@recipe("Dropout")
def dropout(b: Builder) -> None:
    x = b.tensor(b.type("T", elements.FLOATS), _sample_shape(b))
    ratio = b.pick((None, 0, b.real(0.05, 0.9), b.real(0.05, 0.9)))
    if b.has("ratio"):
        b.node(x, ratio=ratio, is_test=1 if b.has("is_test") else None)
        return
    chance = None if ratio is None else b.scalar(ratio, b.type("T1", elements.FLOATS))
    training = b.scalar(b.chance(0.7), elements.BOOL) if b.chance(0.7) else None
    b.node(x, chance, training, outputs=b.integer(1, 2), seed=_seed(b))
