"""Fused graphs must give what the oracle, which fuses nothing, gives.

The graphs are the patterns and their near misses: other axes, constants and broadcasts, second readers and exposed
outputs. tests/cpp/fusion_test.cc checks what is fused.
"""

import math

import numpy as np
import onnx
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

import lockstep
from helpers import seeded


class Graph:
    """Builds a model from Hypothesis's choices, and knows the shape of each value."""

    def __init__(self, data):
        self.data = data
        self.random = np.random.default_rng(0)
        self.byte = np.uint8  # The usual type of quantised values.
        self.nodes, self.weights, self.feeds, self.shapes = [], [], {}, {}

    def pick(self, *choices):
        return self.data.draw(st.sampled_from(choices))

    def usually(self, usual, *others):
        return self.pick(*others) if self.data.draw(st.integers(0, 7)) == 7 else usual

    def _name(self, shape):
        name = f"v{len(self.shapes)}"
        self.shapes[name] = list(shape)
        return name

    def constant(self, value, dtype=np.float32):
        value = np.asarray(value, dtype)
        self.weights.append(numpy_helper.from_array(value, name := self._name(value.shape)))
        return name

    def normal(self, shape, scale=1.0):
        return self.constant(self.random.standard_normal(shape) * scale)

    def input(self, shape):
        self.feeds[name := self._name(shape)] = np.asarray(self.random.standard_normal(shape), np.float32)
        return name

    def model(self, outputs, *, typed_shapes=True):
        inputs = [helper.make_tensor_value_info(k, 1, v.shape if typed_shapes else None) for k, v in self.feeds.items()]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "graph", inputs, results, self.weights)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets)

    def __call__(self, op, *inputs, outputs=1, **attributes):
        names = [self._name([]) for _ in range(outputs)]
        if op in ("Add", "Mul") and self.pick(False, True):
            inputs = inputs[::-1]
        self.nodes.append(helper.make_node(op, inputs, names, **attributes))
        for name, value in zip(
            names, lockstep.Evaluator(self.model(names), exact=True).run(None, self.feeds), strict=True
        ):
            self.shapes[name] = list(value.shape)
        return names[0] if outputs == 1 else names

    def scalar(self, value):
        return self.constant(np.reshape(self.usually(value, 1.01 * value), self.usually([], [1], [1] * 5)))

    def broadcast_against(self, x):
        """An input or a constant that broadcasts with x, either way."""
        shape = [self.pick(size, 1) if size > 1 else self.usually(1, 2) for size in self.shapes[x]]
        shape = self.pick(self.shapes[x], shape, shape[1:], self.shapes[x][-1:])
        return self.pick(self.input, self.normal)(shape)

    def assert_fusion_is_harmless(self, y):
        inner = [node.output[0] for node in self.nodes[:-1]] or [y]
        spy = self.pick(*inner)
        exposed = self.pick(list, list, lambda: [spy], lambda: [self("Abs", spy)])()
        model = self.model(dict.fromkeys([y, *exposed]), typed_shapes=self.usually(True, False))
        exact = lockstep.Evaluator(model, exact=True).run(None, self.feeds)
        for got, right in zip(lockstep.Evaluator(model).run(None, self.feeds), exact, strict=True):
            assert got.shape == right.shape
            np.testing.assert_allclose(got, right, rtol=0, atol=2e-5 * max(1, np.abs(right, dtype=float).max()))


def gelu(g, x):
    if g.pick(False, True):
        gate = g("Erf", g("Div", x, g.scalar(2**0.5)))
    else:
        cubic = g("Add", x, g("Mul", g("Pow", x, g.constant(g.usually(3, 2))), g.scalar(0.044715)))
        gate = g("Tanh", g("Mul", cubic, g.scalar((2 / np.pi) ** 0.5)))
    other = g.usually(x, None) or g("Neg", x)
    first, second, third = g.data.draw(st.permutations([other, g.scalar(0.5), g("Add", gate, g.scalar(1))]))
    return g("Mul", g("Mul", first, second), third)


def hard_swish(g, x):
    gate = g("Clip", g("Add", x, g.scalar(3)), g.constant(g.usually(0, 1)), g.constant(g.usually(6, 4)))
    return g("Div", g("Mul", x, gate), g.scalar(6))


def layer_norm(g, x):
    rank = len(g.shapes[x])

    def mean(value):
        return g("ReduceMean", value, axes=g.usually(g.pick([-1], [rank - 1]), [0], [-2, -1]))

    centred = g("Sub", x, mean(x))
    squares = (
        g("Pow", g.usually(centred, x), g.constant(g.usually(2, 4))) if g.pick(0, 1) else g("Mul", centred, centred)
    )
    y = g("Div", g.usually(centred, x), g("Sqrt", g("Add", mean(squares), g.scalar(0.1))))
    for op in g.usually(["Mul", "Add"], ["Add", "Mul"], ["Mul", "Mul"], ["Add", "Add"]):
        y = g(op, y, g.normal(g.usually(g.shapes[x][-1:], [1], [g.shapes[x][-2], 1])))
    return y


EPILOGUES = [
    lambda g, x: g(g.pick("Relu", "Sigmoid", "Tanh", "HardSwish", "LeakyRelu"), x),
    lambda g, x: g("Clip", x, g.constant(-0.5), g.pick("", g.constant(0.5), g.input([]))),
    lambda g, x: g("Add", x, g.broadcast_against(x)),
    lambda g, x: g("Add", x, g.normal(g.shapes[x][-1:])),
    lambda g, x: g("Add", x, x),
    lambda g, x: g("Mul", x, g.broadcast_against(x)),
    lambda g, x: g(g.pick("Mul", "Div"), x, g.constant(1.7)),
    lambda g, x: g("Mul", x, g("Sigmoid", g("Mul", x, g.constant(1.7)) if g.pick(0, 1) else x)),
    lambda g, x: g("Identity", x),
]


def conv(g, x):
    _, channels, *image = g.shapes[x]
    narrow = (channels // 4 if channels % 4 == 0 else 1, channels)
    group, filters = g.pick((1, 8), (1, 24), (1, 2), (channels, channels), (channels, 2 * channels), narrow)
    size = g.pick(1, 3)
    w = g.normal([filters, channels // group, *[size] * len(image)], (group / channels / size ** len(image)) ** 0.5)
    bias = [g.normal([filters])] * g.pick(0, 1)
    return g(
        "Conv", x, w, *bias, group=group, pads=[size // 2] * 2 * len(image), strides=[g.usually(1, 2)] * len(image)
    )


def batch_norm(g, x):
    channels = g.shapes[x][1:2]
    statistics = [g.usually(g.normal, g.input)(channels) for _ in range(3)]
    return g("BatchNormalization", x, *statistics, g.constant(g.random.uniform(0.5, 2, channels)), epsilon=0.1)


def pool(g, x):
    rank = len(g.shapes[x]) - 2
    window = {"kernel_shape": [3] * rank, "strides": [2] * rank, "pads": [1] * 2 * rank, "ceil_mode": g.pick(0, 1)}
    return g.pick(
        lambda: g("MaxPool", x, **window),
        lambda: g("AveragePool", x, count_include_pad=g.pick(0, 1), **window),
        lambda: g(g.pick("GlobalMaxPool", "GlobalAveragePool"), x),
        lambda: g("ReduceMean", x, axes=g.usually(list(range(2, rank + 2)), [1], [-1])),
    )()


def rearrange(g, x):
    shape = g.shapes[x]
    axis = g.pick(*range(-len(shape), len(shape)))

    def integers(*values):
        return g.constant(values, np.int64)

    return g.pick(
        lambda: g("Concat", x, g("Abs", x), axis=axis),
        lambda: g("Add", *g("Split", g("Concat", x, g("Abs", x), axis=axis), axis=axis, outputs=2)),
        lambda: g("Slice", x, integers(-2), integers(99), integers(axis)),
        lambda: g("Pad", x, integers(*g.random.integers(0, 2, 2 * len(shape))), mode=g.pick("constant", "edge")),
        lambda: g("Resize", x, "", g.constant([1, 1, 2, *[1] * (len(shape) - 3)]), mode=g.pick("nearest", "linear")),
        lambda: g("Reshape", x, g("Shape", x)),
        lambda: g("PRelu", x, g.normal([shape[1], *[1] * (len(shape) - 2)])),
        lambda: g("Softmax", x, axis=axis),
    )()


def as_tokens(g, x):
    """There and back, through Reshapes that keep the channels, or mix them with the batch or the pixels."""
    batch, channels, *image = shape = g.shapes[x]
    pixels = math.prod(image)
    flat = g.usually([0, channels, -1], [channels, batch, pixels], [batch, pixels, channels], [1, -1, pixels])
    tokens = g("Transpose", g("Reshape", x, g.constant(flat, np.int64)), perm=[0, 2, 1])
    width = g.shapes[tokens][-1]
    mixed = g.pick(lambda: g("Neg", tokens), lambda: g("MatMul", tokens, g.normal([width, width], width**-0.5)))()
    back = g("Transpose", mixed, perm=[0, 2, 1])
    return g("Reshape", g.pick(lambda: back, lambda: g("Relu", back))(), g.constant(shape, np.int64))


@seeded(300)
@given(st.data())
def test_convolutions(data):
    g = Graph(data)
    y = first = conv(g, g.input([g.pick(1, 2), g.pick(3, 8, 24), *g.pick([7], [8, 8], [12, 11], [3, 4, 3])]))
    for step in data.draw(
        st.lists(st.sampled_from([conv, batch_norm, pool, rearrange, as_tokens] * 3 + EPILOGUES), max_size=4)
    ):
        y = step(g, y)
    g.assert_fusion_is_harmless(g("Add", y, first) if g.shapes[y] == g.shapes[first] and g.pick(0, 1) else y)


def operand(g, shape):
    """A value of this shape, perhaps transposed into it and scaled."""
    perm = g.data.draw(st.permutations(range(len(shape)))) if g.pick(0, 1) else None
    x = g.pick(g.input, g.normal)([shape[i] for i in np.argsort(perm)] if perm else shape)
    x = g("Transpose", x, perm=perm) if perm else x
    return g.usually(x, None) or g(
        "Mul", x, g.constant(np.reshape(0.6, g.pick([], [1], [1, 1]) if len(shape) > 1 else []))
    )


def transpose(g, x):
    return g("Transpose", x, perm=g.data.draw(st.permutations(range(len(g.shapes[x])))))


@seeded(200)
@given(st.data())
def test_products(data):
    g = Graph(data)
    if g.pick(0, 0, 1):
        y = g("Gemm", g.input([4, 4]), g.normal([4, 4]), *[g.normal(g.pick([4], [4, 1]))] * g.pick(0, 1), beta=0.5)
    else:
        a, b = g.pick(
            ([4], [3, 4, 4]), ([2, 4, 4], [4]), ([2, 3, 4], [4, 4]), ([2, 1, 3, 4], [3, 4, 1]), ([1, 4], [4, 9])
        )
        y = g("MatMul", operand(g, a), operand(g, b))
    for step in data.draw(st.lists(st.sampled_from([*EPILOGUES, transpose]), min_size=1, max_size=4)):
        y = step(g, y)
    g.assert_fusion_is_harmless(y)


@seeded(60)
@given(st.data())
def test_attention(data):
    g = Graph(data)
    rows, keys = g.pick((1, 9), (9, 9), (50, 17))
    q, k, v = (
        g("Transpose", g.input([g.usually(2, 1), size, 3, 4]), perm=perm)
        for size, perm in [(rows, [0, 2, 1, 3]), (keys, [0, 2, 3, 1]), (keys, [0, 2, 1, 3])]
    )
    scores = g("Div", g("MatMul", q, k), g.constant(2))
    if g.pick(0, 1):
        scores = g("Add", scores, g.broadcast_against(scores))
    y = g("MatMul", g("Softmax", scores, axis=g.usually(g.pick(-1, 3), 1, 2)), v)
    g.assert_fusion_is_harmless(g("Transpose", y, perm=g.usually([0, 2, 1, 3], [0, 1, 3, 2], [2, 1, 0, 3])))


@seeded(200)
@given(st.data(), st.sampled_from([gelu, hard_swish, layer_norm]))
def test_spelt_out_functions(data, function):
    g = Graph(data)
    x = g.input(g.pick([4, 4], [2, 3, 5], [3, 1]))
    x = g("MatMul", x, g.normal([g.shapes[x][-1], 4])) if g.pick(0, 1) else x
    g.assert_fusion_is_harmless(function(g, x))


def grid(g, shape=(), *, dtype=None, fine=0):
    """A scale and a zero point. With powers of two for scales nothing rounds, so ties must fall as in the oracle."""
    dtype = dtype or g.usually(g.byte, np.int8, np.uint8)
    zero = g.random.integers(-9, 10, shape) * g.pick(0, 1) + (128 if dtype == np.uint8 else 0)
    scale = 2.0 ** (g.random.integers(-4, -2, shape) - fine)
    return [g.constant(scale), g.constant(np.full(shape, g.usually(None, np.iinfo(dtype).min) or zero), dtype)]


def requantized(g, x):
    axis = g.usually(None, 1, -1)
    coding = grid(g, g.usually((), (1,)) if axis is None else (g.shapes[x][axis],))
    attributes = {} if axis is None else {"axis": axis}
    return g("DequantizeLinear", g("QuantizeLinear", x, *coding, **attributes), *coding, **attributes)


def byte_weights(g, shape, axis):
    """The bytes, their scales and their zero points."""
    dtype = g.pick(np.int8, np.uint8)
    values = g.random.integers(-7, 8, shape) + (128 if dtype == np.uint8 else 0)
    return [g.constant(values, dtype), *grid(g, g.pick((), (shape[axis],)), dtype=dtype, fine=2)]


def decoded_weights(g, shape, axis):
    axis = g.usually(axis, 1 - axis)
    operands = byte_weights(g, shape, axis)[: g.usually(3, 2)]
    return g("DequantizeLinear", *operands, axis=axis - g.pick(0, len(shape)))


def quantized_window(g, x):
    """The shape of a convolution's weights, and its attributes."""
    _, channels, *image = g.shapes[x]
    group, filters = g.pick((1, 8), (1, 21), (1, 2), (channels, channels), (channels, 6 * channels))
    size, dilation, rank = g.pick(1, 3), g.usually(1, 2), len(image)
    attributes = {"group": group, "strides": [g.usually(1, 2)] * rank, "dilations": [dilation] * rank}
    return [filters, channels // group, *[size] * rank], attributes | {"pads": [size // 2 * dilation] * 2 * rank}


def conv_between_quantizers(g, x):
    shape, attributes = quantized_window(g, x)
    levels = g.random.integers(-99, 100, shape[:1])
    bias = g.pick(
        list,
        lambda: [g.constant(levels / 64)],
        lambda: [g("DequantizeLinear", g.constant(levels, np.int32), g.constant(2.0**-8))],
        # A quantiser gives a dead channel a bias that fills its 32 bits.
        lambda: [g("DequantizeLinear", g.constant(np.full(shape[0], 2**31 - 128), np.int32), g.constant(2.0**-7))],
    )()
    return g("Conv", x, decoded_weights(g, shape, 0), *bias, **attributes)


def clipped(g, x):
    low, high = g.usually((0, 6), (-1.5, 0.3), (2, 1))
    return g.pick(lambda: x, lambda: g("Relu", x), lambda: g("Clip", x, g.constant(low), g.constant(high)))()


def max_pool(g, x):
    rank = len(g.shapes[x]) - 2
    return g("MaxPool", x, kernel_shape=[3] * rank, pads=[1] * 2 * rank, strides=[g.pick(1, 2)] * rank)


def image(g):
    g.byte = g.pick(np.uint8, np.int8)
    return g.input([g.pick(1, 2), g.pick(3, 8, 17), *g.pick([7], [8, 8], [17, 16], [3, 4, 3])])


@seeded(200)
@given(st.data())
def test_nodes_between_quantizers(data):
    g = Graph(data)
    y = first = requantized(g, image(g))
    steps = [
        conv_between_quantizers,
        conv_between_quantizers,
        max_pool,
        lambda g, x: g("Add", x, first if g.shapes[x] == g.shapes[first] else requantized(g, g("Neg", x))),
        lambda g, x: g("Add", x, requantized(g, g.input(g.shapes[x][-2:]))),
        lambda g, x: g("MatMul", x, decoded_weights(g, [g.shapes[x][-1]] * 2, 1)),
    ]
    for step in data.draw(st.lists(st.sampled_from(steps), min_size=1, max_size=3)):
        y = requantized(g, clipped(g, step(g, y)))
    g.assert_fusion_is_harmless(y)


def qlinear_conv(g, x):
    shape, attributes = quantized_window(g, x)
    bias = [g.constant(g.random.integers(-999, 1000, shape[:1]), np.int32)] * g.pick(0, 1)
    coding = [grid(g, dtype=g.byte) for _ in range(2)]
    return g("QLinearConv", x, *coding[0], *byte_weights(g, shape, 0), *coding[1], *bias, **attributes)


def qlinear(g, x):
    def coded(*values):
        return [name for value in values for name in (value, *grid(g, dtype=g.byte))]

    result = grid(g, dtype=g.byte)
    op = g.pick("QLinearAdd", "QLinearMul", "QLinearConcat", "QLinearLeakyRelu")
    if op == "QLinearConcat":
        return g(op, *result, *coded(x, x), axis=g.pick(0, 1, -1), domain="com.microsoft")
    if op == "QLinearLeakyRelu":
        return g(op, *coded(x), *result, alpha=0.25, domain="com.microsoft")
    shape = g.pick([g.shapes[x][1], *[1] * (len(g.shapes[x]) - 2)], g.shapes[x][-1:])
    other = g.pick(x, g.constant(g.random.integers(0, 128, shape), g.byte))
    return g(op, *coded(*g.pick([x, other], [other, x])), *result, domain="com.microsoft")


@seeded(200)
@given(st.data())
def test_operators_on_bytes(data):
    g = Graph(data)
    y = qlinear_conv(g, g("QuantizeLinear", image(g), *grid(g, dtype=g.byte)))
    for step in data.draw(st.lists(st.sampled_from([qlinear_conv, qlinear, max_pool]), max_size=3)):
        y = step(g, y)
    g.assert_fusion_is_harmless(g("Cast", y, to=onnx.TensorProto.FLOAT))
