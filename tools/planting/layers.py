"""The everyday layers of a random graph. Each gives a tensor of the shape and type that it takes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from planting.builder import Builder

Layer = Callable[[Builder, str], str]


def activation(b: Builder, x: str) -> str:
    ops = ["Relu", "Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Sin"]
    if b.dtype != np.float64:
        ops += ["Erf", "Gelu", "Elu", "LeakyRelu", "Softplus", "HardSwish"]
    return b.add(b.pick(ops), x)


def gate(b: Builder, x: str) -> str:
    return b.add("Mul", x, b.add(b.pick(["Sigmoid", "Tanh"]), x))


def clip(b: Builder, x: str) -> str:
    return b.add("Clip", x, b.constant(b.pick([0, -1])), b.constant(b.pick([1, 6])))


def arithmetic(b: Builder, x: str) -> str:
    _, channels, _, width = b.shape
    shape = b.pick([(), (width,), (channels, 1, 1)])
    op = b.pick(["Add", "Sub", "Mul", "Div"])
    return b.add(op, x, b.normal(*shape) if op in ("Add", "Sub") else b.constant(b.rng.uniform(0.5, 2, shape)))


def linear(b: Builder, x: str) -> str:
    width = b.shape[-1]
    y = b.add("MatMul", x, b.normal(width, width, deviation=width**-0.5))
    return b.add("Add", y, b.normal(width, deviation=0.3)) if b.chance(0.5) else y


def gemm(b: Builder, x: str) -> str:
    width = b.shape[-1]
    rows = b.add("Flatten", x, axis=3)
    y = b.add("Gemm", rows, b.normal(width, width, deviation=width**-0.5), b.normal(width), transB=b.pick([0, 1]))
    return b.add("Reshape", y, b.ints(*b.shape))


def attention(b: Builder, x: str) -> str:
    height = b.shape[2]
    keys = b.add("Transpose", b.pick(b.results), perm=[0, 1, 3, 2])
    scores = b.add("Mul", b.add("MatMul", x, keys), b.constant(0.25))
    if b.chance(0.5):
        scores = b.add("Add", scores, b.constant(np.triu(np.full((height, height), b.pick([-1e4, -np.inf])), 1)))
    return b.add("MatMul", b.add("Softmax", scores), x)


def convolution(b: Builder, x: str) -> str:
    channels, size = b.shape[1], b.pick([1, 3, 3])
    group = b.pick([1, 1, channels])
    fan_in = channels // group * size**2
    weight = b.normal(channels, channels // group, size, size, deviation=fan_in**-0.5)
    return b.add("Conv", x, weight, b.normal(channels, deviation=0.3), group=group, pads=[size // 2] * 4)


def pool(b: Builder, x: str) -> str:
    return b.add(b.pick(["MaxPool", "AveragePool"]), x, kernel_shape=[3, 3], pads=[1] * 4)


def _scale_and_bias(b: Builder, size: int) -> tuple[str, str]:
    return b.constant(b.rng.uniform(0.5, 1.5, size)), b.normal(size, deviation=0.3)


def batch_norm(b: Builder, x: str) -> str:
    channels = b.shape[1]
    statistics = b.normal(channels, deviation=0.3), b.constant(b.rng.uniform(0.5, 2, channels))
    return b.add("BatchNormalization", x, *_scale_and_bias(b, channels), *statistics)


def instance_norm(b: Builder, x: str) -> str:
    return b.add("InstanceNormalization", x, *_scale_and_bias(b, b.shape[1]))


def layer_norm(b: Builder, x: str) -> str:
    return b.add("LayerNormalization", x, *_scale_and_bias(b, b.shape[-1]))


def spelled_rms_norm(b: Builder, x: str) -> str:
    mean_square = b.add("ReduceMean", b.add("Mul", x, x), b.ints(-1))
    return b.add("Div", x, b.add("Sqrt", b.add("Add", mean_square, b.constant(2.0**-10))))


def softmax(b: Builder, x: str) -> str:
    # In float64, ONNX Runtime's LogSoftmax gives numbers for a row that holds a NaN, so its runs would not be honest.
    op = "LogSoftmax" if b.chance(0.3) and b.dtype != np.float64 else "Softmax"
    return b.add(op, x, axis=b.pick([1, -1, -1]))


def reduction(b: Builder, x: str) -> str:
    op = b.pick(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"])
    return b.add(b.pick(["Sub", "Add"]), x, b.add(op, x, b.ints(b.pick([1, 2, 3]))))


def shuffle(b: Builder, x: str) -> str:
    return b.add("Reshape", b.add("Transpose", x, perm=b.pick([[0, 2, 3, 1], [0, 1, 3, 2]])), b.ints(*b.shape))


def gather(b: Builder, x: str) -> str:
    axis = b.pick([1, 2, 3])
    return b.add("Gather", x, b.ints(*b.rng.permutation(b.shape[axis])), axis=axis)


def swap_halves(b: Builder, x: str) -> str:
    axis = b.pick([1, 3])
    return b.add("Concat", *reversed(b.add_many("Split", 2, x, axis=axis, num_outputs=2)), axis=axis)


def shift(b: Builder, x: str) -> str:
    padded = b.add("Pad", x, b.ints(0, 0, 0, 1, 0, 0, 0, 0), mode=b.pick(["constant", "edge"]))
    return b.add("Slice", padded, b.ints(0), b.ints(-1), b.ints(3))


def mask(b: Builder, x: str) -> str:
    kept = b.rng.random(b.shape[2:]) < 0.75
    return (
        b.add("Where", b.constant(kept, bool), x, b.constant(0)) if b.chance(0.5) else b.add("Mul", x, b.constant(kept))
    )


def residual(b: Builder, x: str) -> str:
    return b.add("Add", b.pick([linear, activation, layer_norm])(b, x), b.pick([x, b.pick(b.results)]))


def branches(b: Builder, x: str) -> str:
    return b.add(b.pick(["Add", "Mul", "Max"]), linear(b, x), activation(b, x))


_IN_EVERY_TYPE = [activation, activation, activation, gate, clip, arithmetic, arithmetic, linear, linear, gemm]
_IN_EVERY_TYPE += [attention, batch_norm, layer_norm, spelled_rms_norm, softmax, reduction, shuffle, gather]
_IN_EVERY_TYPE += [swap_halves, shift, mask, residual, residual, branches]
_NOT_IN_FLOAT64 = [convolution, convolution, convolution, pool, instance_norm]  # ONNX Runtime has no such kernels.


def any_layer(b: Builder, x: str) -> str:
    return b.pick(_IN_EVERY_TYPE + ([] if b.dtype == np.float64 else _NOT_IN_FLOAT64))(b, x)
