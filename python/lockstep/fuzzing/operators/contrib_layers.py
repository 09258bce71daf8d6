"""The layers that ONNX Runtime's optimisers write, and the other float operators that only it has."""

from __future__ import annotations

from typing import Any

import numpy as np

from lockstep.fuzzing.builder import Builder, Shape, Value
from lockstep.fuzzing.elements import DOUBLE, FLOAT, FLOAT16, INT8, INT32, STRING, UINT8
from lockstep.fuzzing.operators._grids import scales, zero_points
from lockstep.fuzzing.operators._matrices import matmul_shapes
from lockstep.fuzzing.operators._windows import Layer, layer, window
from lockstep.fuzzing.registry import contrib

_BLOCKED = "com.microsoft.nchwc"


def _float(b: Builder) -> int:
    return b.element((FLOAT, FLOAT16))


def _epsilon(b: Builder) -> float | None:
    return b.pick((None, 1e-5, 0.01))


def _last(shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1])


@contrib("Gelu", "QuickGelu", "BiasGelu", "FastGelu")
def gelu(b: Builder) -> None:
    element, shape = _float(b), b.shape((1, 4))
    biased = b.op == "BiasGelu" or (b.op == "FastGelu" and b.chance())
    alpha = b.maybe(b.real(0.5, 2), 0.6 * (b.op == "QuickGelu"))
    b.node(b.tensor(element, shape, low=-6, high=6), b.weights(element, shape[-1:]) if biased else None, alpha=alpha)


@contrib("BiasAdd", "BiasSplitGelu")
def biased(b: Builder) -> None:
    element, shape = _float(b), (*b.shape(2, most=20), 2 * b.size(longest=65))
    skip = b.tensor(element, shape) if b.op == "BiasAdd" else None
    b.node(b.tensor(element, shape), b.weights(element, shape[-1:]), skip)


@contrib("BiasSoftmax")
def bias_softmax(b: Builder) -> None:
    element, shape, inner = _float(b), b.shape((2, 4), empty=0), b.chance()
    axis = b.integer(1, len(shape) - 1)
    cut = b.integer(0, axis)
    sizes = [1 if i < axis and (i >= cut) == inner else size for i, size in enumerate(shape)]
    b.node(b.tensor(element, shape), b.tensor(element, sizes), axis=axis, is_inner_broadcast=int(inner))


@contrib("GatedAdd")
def gated_add(b: Builder) -> None:
    element, shape = _float(b), b.shape((1, 4))
    b.node(b.tensor(element, shape), b.tensor(element, shape), b.tensor(element, (*shape[:-1], 1)))


@contrib("GatedRMSNorm")
def gated_rms_norm(b: Builder) -> None:
    element, length, reach = _float(b), b.size(long=0.4, longest=129), b.mostly(3, 30)
    shape = (*b.shape((0, 2), most=12), length * b.integer(1, 3))
    b.node(
        b.tensor(element, shape),
        b.weights(element, (length,)),
        b.tensor(element, shape, low=-reach, high=reach),
        epsilon=_epsilon(b),
        activation=b.pick((None, "silu", "swish", "sigmoid")),
    )


@contrib("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
def skip_norm(b: Builder) -> None:
    element, shape = _float(b), (*b.shape((1, 2), empty=0, most=12), b.size(2, long=0.5, longest=257))
    skip = b.mostly(shape, shape[1:], (1, *shape[1:])) if len(shape) == 3 else shape
    optional = 2 if b.op == "SkipLayerNormalization" else 1
    b.node(
        b.tensor(element, shape),
        b.tensor(element, skip),
        b.weights(element, shape[-1:]),
        *(b.weights(element, shape[-1:]) if b.chance() else None for _ in range(optional)),
        outputs=[True, False, False, b.chance()],
        epsilon=_epsilon(b),
    )


@contrib("EmbedLayerNormalization", "QEmbedLayerNormalization")
def embedding_norm(b: Builder) -> None:
    batch, tokens, width = b.integer(1, 3), b.size(longest=17), b.size(2, long=0.5, longest=129)
    b.symbolic = False  # ONNX Runtime must know the sizes of the tables.
    words, segments, plain = b.integer(1, 9), b.maybe(2), b.op == "EmbedLayerNormalization"
    element = FLOAT if plain else b.pick((INT8, UINT8))
    shapes = [(words, width), (tokens + b.integer(0, 2), width), segments and (segments, width), (width,), (width,)]

    def ids(count: int) -> Value:
        return b.given(b.indices((batch, tokens), count, negative=False, element=INT32))

    inputs = [ids(words), ids(segments) if segments else None]
    inputs += [b.weights(element, shape, full_range=True) if shape else None for shape in shapes]
    inputs.append(b.ints(np.arange(tokens) < b.rng.integers(1, tokens + 1, (batch, 1)), 0.1, INT32))
    if plain:
        inputs.append(ids(tokens) if b.chance(0.3) else None)
    else:
        inputs += [b.given(scales(b, FLOAT, (), 0.01), 0.9) if shape else None for shape in shapes]
        inputs += [b.given(zero_points(b, element, ()), 0.9) if shape else None for shape in shapes]
    b.node(*inputs, outputs=b.integer(2, 2 + plain), epsilon=_epsilon(b))


@contrib("GroupNorm", "SkipGroupNorm")
def group_norm(b: Builder) -> None:
    element, groups, last = _float(b), b.integer(1, 4), b.flag()
    batch, channels = b.integer(1, 3), groups * b.integer(1, 4)
    shape = (batch, channels, *b.shape(2, low=2, empty=0, most=100))
    shape = shape if last == 0 else _last(shape)
    inputs: list[Value | None] = [b.tensor(element, shape), *(b.weights(FLOAT, (channels,)) for _ in range(2))]
    if b.op == "SkipGroupNorm":
        inputs.append(b.tensor(element, b.pick((shape, (batch, channels)))))
        inputs.append(b.weights(element, (channels,)) if b.chance() else None)
    outputs = b.integer(1, 2 if b.op == "SkipGroupNorm" else 1)
    b.node(*inputs, outputs=outputs, groups=groups, activation=b.integer(0, 1), channels_last=last, epsilon=_epsilon(b))


@contrib("FusedMatMul")
def fused_matmul(b: Builder) -> None:
    element, shapes, flags = _float(b), [list(shape) for shape in matmul_shapes(b, empty=0.02)], {}
    for name, shape in zip("AB", shapes, strict=True):
        if len(shape) > 1 and b.chance(0.4):
            shape[-2:], flags[f"trans{name}"] = shape[:-3:-1], 1
        if len(shapes[0]) == len(shapes[1]) > 2 and b.chance(0.3):
            shape[:-1], flags[f"transBatch{name}"] = [shape[-2], *shape[:-2]], 1
    b.node(b.tensor(element, shapes[0]), b.weights(element, shapes[1]), alpha=b.maybe(b.real(-2, 2)), **flags)


@contrib("FusedGemm")
def fused_gemm(b: Builder) -> None:
    (m, k, n), left, right = (b.size(longest=65) for _ in range(3)), b.flag(), b.flag()
    name = b.pick(("Relu", "Sigmoid", "Tanh", "Softsign", "LeakyRelu", "HardSigmoid"))
    b.node(
        b.tensor(FLOAT, (k, m) if left else (m, k)),
        b.weights(FLOAT, (n, k) if right else (k, n)),
        b.weights(FLOAT, b.narrower((m, n))) if b.chance(0.7) else None,
        transA=left,
        transB=right,
        alpha=b.maybe(b.real(-2, 2)),
        beta=b.maybe(b.real(-2, 2)),
        activation=name,
        activation_alpha=b.real(0.1, 0.5) if name in ("LeakyRelu", "HardSigmoid") else None,
        activation_beta=b.real(0.3, 0.7) if name == "HardSigmoid" else None,
    )


@contrib("GemmFastGelu")
def gemm_fast_gelu(b: Builder) -> None:
    element, k, n = _float(b), b.size(longest=65), b.size(longest=65)
    x, w = b.tensor(element, (*b.shape((1, 2), most=20), k)), b.weights(element, (k, n), low=-1, high=1)
    b.node(x, w, b.weights(element, (n,)) if b.chance() else None)


def _conv_activation(b: Builder) -> dict[str, Any]:
    parameters = {"LeakyRelu": [b.real(0, 0.5)], "Clip": [-1.0, b.real(0, 6)], "HardSigmoid": [b.real(0.1, 0.5), 0.5]}
    name = b.pick((None, "Relu", "Relu", "Sigmoid", "Tanh", *parameters))
    return {"activation": name, "activation_params": parameters.get(name or "")}


@contrib("FusedConv", "NhwcConv", "NhwcFusedConv", like="Conv")
def conv(b: Builder) -> None:
    sizes, fused = layer(b), "Fused" in b.op
    order = tuple if b.op == "FusedConv" else _last
    result = (sizes.batch, sizes.weights[0], *sizes.window.positions)
    b.node(
        b.tensor(FLOAT, order(sizes.input), 0.05),
        b.weights(FLOAT, sizes.weights if fused else _last(sizes.weights)),
        b.weights(FLOAT, sizes.weights[:1]) if b.chance(0.6) else None,
        b.tensor(FLOAT, order(result)) if fused and not sizes.window.auto_pad and b.chance(0.4) else None,
        **sizes.attributes(b),
        **(_conv_activation(b) if fused else {}),
    )


@contrib("NhwcMaxPool", like="MaxPool")
def nhwc_max_pool(b: Builder) -> None:
    w = window(b, b.mostly(2, 1, 3))
    x = b.tensor(b.pick((INT8, UINT8)), (b.integer(1, 2), *w.image, b.size(long=0.4, longest=65)), full_range=True)
    b.node(x, ceil_mode=b.flag(), **w.attributes(b))


def _blocks(b: Builder, image: Shape | None = None) -> Value:
    """An image whose channels fill the blocks of any CPU."""
    return b.tensor(FLOAT, (b.integer(1, 2), 16 * b.integer(1, 2), *(image or b.shape(2, empty=0, most=40))), 0.05)


@contrib("Conv", domain=_BLOCKED, like="Conv")
def blocked_conv(b: Builder) -> None:
    wide = 16 * b.integer(1, 2)
    groups, channels, filters = b.pick(((1, 16, wide), (1, 32, 16), (2, 16, 16), (1, 3, wide), (wide, 1, 1)))
    sizes = Layer(b.integer(1, 2), groups, channels, filters, window(b, 2, kernel=b.maybe((1, 1), 0.2)))
    result = (sizes.batch, sizes.weights[0], *sizes.window.positions)
    b.node(
        b.tensor(FLOAT, sizes.input, 0.05),
        b.weights(FLOAT, sizes.weights, low=-0.5, high=0.5),
        b.weights(FLOAT, sizes.weights[:1]) if b.chance(0.6) else None,
        b.tensor(FLOAT, result) if not sizes.window.auto_pad and b.chance(0.4) else None,
        **sizes.attributes(b),
        **_conv_activation(b),
    )


@contrib("MaxPool", "AveragePool", domain=_BLOCKED, like="AveragePool", weight=0.25)
def blocked_pool(b: Builder) -> None:
    w = window(b, 2)
    counts_pads = b.flag() if b.op == "AveragePool" else None
    b.node(_blocks(b, w.image), ceil_mode=b.flag(), count_include_pad=counts_pads, **w.attributes(b))


@contrib("GlobalMaxPool", "GlobalAveragePool", domain=_BLOCKED, weight=0.25)
def blocked_global_pool(b: Builder) -> None:
    b.node(_blocks(b))


@contrib("Upsample", domain=_BLOCKED, weight=0.25)
def blocked_upsample(b: Builder) -> None:
    transform = b.pick((None, "asymmetric", "half_pixel", "align_corners"))
    mode = "linear" if transform else b.pick((None, "nearest", "linear"))
    b.node(_blocks(b), scales=[1, 1, *b.integers(2, 1, 4)], mode=mode, coordinate_transformation_mode=transform)


@contrib("ReorderInput", "ReorderOutput", domain=_BLOCKED, weight=0.25)
def reorder(b: Builder) -> None:
    last = b.flag()
    if b.op == "ReorderOutput":
        x = _blocks(b)
        b.node(x, channels=x.shape[1] - b.integer(0, 7), channels_last=last)
        return
    shape = (b.integer(1, 2), 4 * b.integer(1, 9), *b.shape(2, empty=0, most=40))
    b.node(b.tensor(FLOAT, _last(shape) if last else shape), channels_last=last)


@contrib("CDist")
def distances(b: Builder) -> None:
    element, depth, centre = b.element((FLOAT, DOUBLE)), b.size(long=0.3, longest=129), b.mostly(0, 100)
    points = [b.tensor(element, (b.size(longest=33), depth), low=centre - 3, high=centre + 3) for _ in range(2)]
    b.node(*points, metric=b.pick((None, "sqeuclidean", "euclidean")))


@contrib("Tokenizer")
def tokenizer(b: Builder) -> None:
    modes: list[dict[str, Any]] = [{"tokenexp": r"\w+"}, {"tokenexp": "[a-z]"}, {"separators": [" ", ","]}]
    x = b.tensor(STRING, b.shape((1, 2), empty=0, most=12))
    b.node(x, mark=b.integer(0, 1), mincharnum=b.integer(1, 2), pad_value="#", **b.pick(modes))


@contrib("Affine", "ImageScaler", "Crop", domain="", opset=9, weight=0.25)
def experimental(b: Builder) -> None:
    """The standard dropped these after opset 9."""
    x = b.tensor(FLOAT, b.shape(4, empty=0))
    if b.op == "Affine":
        b.node(x, alpha=b.maybe(b.real(-2, 2), 0.8), beta=b.maybe(b.real(-2, 2), 0.8))
    elif b.op == "ImageScaler":
        b.node(x, scale=b.maybe(b.real(-2, 2), 0.8), bias=[b.real(-2, 2) for _ in range(x.shape[1])])
    else:
        height, width = x.shape[2:]
        left, top = b.integer(0, width - 1), b.integer(0, height - 1)
        right, bottom = b.integer(0, width - left - 1), b.integer(0, height - top - 1)
        size = [b.integer(1, height - top - bottom), b.integer(1, width - left - right)]
        b.node(x, border=[left, top, right, bottom], scale=b.maybe(size))
