"""Quantised operators, against ONNX Runtime and, where it lacks them, onnx.reference."""

import re

import numpy as np
import onnx
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import lockstep
from helpers import assert_agrees, node_model, random_array, seeded

MICROSOFT = {"domain": "com.microsoft", "opset": 1}
BYTES = st.sampled_from([np.uint8, np.int8])
SEEDS = st.integers(0, 1 << 16)


class Draws:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def levels(self, dtype, *shape):
        return np.asarray(self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, endpoint=True), dtype)

    def weights(self, dtype, *shape):
        """Seven bits of them, since without VNNI ONNX Runtime's products of full bytes saturate."""
        return np.asarray(self.levels(dtype, *shape) // 2)

    def scales(self, *shape, size=0.02):
        return np.asarray(self.rng.uniform(size / 2, size * 2, shape), np.float32)

    def quantized(self, dtype, *shape):
        return [self.levels(dtype, *shape), self.scales(), self.levels(dtype)]


@seeded(40)
@given(
    shape=st.lists(st.integers(1, 9), min_size=2, max_size=4),
    dtype=st.sampled_from([np.uint8, np.int8, np.int16, np.uint16]),
    real=st.sampled_from([np.float32, np.float16]),
    block=st.sampled_from([None, 0, 2, 3]),
    seed=SEEDS,
)
def test_quantize_and_dequantize(shape, dtype, real, block, seed):
    draws, axis = Draws(seed), seed % len(shape)
    sizes = [] if block is None else [shape[axis]]
    if block:
        sizes = [-(-size // block) if i == axis else size for i, size in enumerate(shape)]
    parameters = [draws.scales(*sizes).astype(real), draws.levels(dtype, *sizes)]
    attributes = {"opset": 21, "axis": axis, "block_size": block or 0}
    assert_agrees(*node_model("QuantizeLinear", [random_array(shape, real, seed), *parameters], **attributes))
    assert_agrees(*node_model("DequantizeLinear", [draws.levels(dtype, *shape), *parameters], **attributes))


@pytest.mark.parametrize("scale", [0.1, 0.25, 3.0, 1 / 255])
def test_quantize_on_every_edge(scale):
    x = (np.arange(-300, 300) / 2 * np.float32(scale)).astype(np.float32)
    x = np.concatenate([x, np.nextafter(x, np.float32(np.inf)), np.nextafter(x, np.float32(-np.inf))])
    assert_agrees(*node_model("QuantizeLinear", [x, np.float32(scale), np.uint8(127)], opset=21))


@pytest.mark.parametrize("x", [random_array((50, 1000)), np.linspace(-3, 3, 511), np.arange(1, 511) / 7, np.zeros(3)])
def test_dynamic_quantize(x):
    assert_agrees(*node_model("DynamicQuantizeLinear", [x.astype(np.float32)], opset=21, outputs=3))


@seeded(25)
@given(
    sizes=st.tuples(st.integers(1, 20), st.integers(1, 70), st.integers(1, 40)),
    batch=st.sampled_from([(), (2,), (2, 3)]),
    types=st.sampled_from([(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)]),
    per_column=st.booleans(),
    seed=SEEDS,
)
def test_products(sizes, batch, types, per_column, seed):
    (m, k, n), draws = sizes, Draws(seed)
    columns = (n,) if per_column else ()
    a, a_scale, a_zero = draws.quantized(types[0], *batch, m, k)
    b, b_scale, b_zero = draws.weights(types[1], k, n), draws.scales(*columns), draws.weights(types[1], *columns)
    operands = [a, a_scale, a_zero, b, b_scale, b_zero]
    output = [draws.scales(size=0.2), draws.levels(types[0])]
    bias = random_array((n,))
    assert_agrees(*node_model("MatMulInteger", [a, b, a_zero, b_zero], opset=21, constants=[1]))
    assert_agrees(*node_model("QLinearMatMul", operands + output, opset=21))
    assert_agrees(*node_model("MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, bias], **MICROSOFT))
    floats = random_array(a.shape, seed=seed)
    assert_agrees(*node_model("DynamicQuantizeMatMul", [floats, b, b_scale, b_zero, bias], **MICROSOFT))
    if not batch:
        inputs = [a, a_scale, a_zero, b.T.copy(), b_scale, b_zero, draws.levels(np.int16, n).astype(np.int32)]
        assert_agrees(*node_model("QGemm", inputs + output * (seed % 2), transB=1, alpha=0.7, **MICROSOFT))


@seeded(30)
@given(
    axes=st.lists(st.tuples(st.integers(5, 12), *[st.integers(1, 3)] * 2, st.integers(1, 2)), min_size=1, max_size=3),
    channels=st.tuples(st.integers(1, 3), st.integers(1, 4), st.integers(1, 7)),
    dtype=BYTES,
    seed=SEEDS,
)
def test_convolutions(axes, channels, dtype, seed):
    (image, kernel, strides, dilations), (group, depth, filters), draws = zip(*axes, strict=True), channels, Draws(seed)
    pads = draws.rng.integers(0, 3, 2 * len(axes)).tolist()
    window = {"group": group, "strides": strides, "dilations": dilations, "pads": pads}
    x = draws.quantized(np.uint8, 2, group * depth, *image)
    w = [draws.weights(dtype, group * filters, depth, *kernel), draws.scales(group * filters), draws.weights(dtype)]
    rest = [draws.scales(size=0.2), draws.levels(np.uint8), draws.levels(np.int16, group * filters).astype(np.int32)]
    assert_agrees(*node_model("ConvInteger", [x[0], w[0].view(np.uint8), x[2]], opset=21, **window))
    assert_agrees(*node_model("QLinearConv", x + w + rest, opset=21, constants=[3, 4, 5], **window))
    x[0] = np.moveaxis(x[0], 1, -1).copy()
    assert_agrees(*node_model("QLinearConv", x + w + rest, channels_last=1, **window, **MICROSOFT))


@seeded(6)
@given(dtype=BYTES, seed=SEEDS)
def test_the_qlinear_family(dtype, seed):
    draws = Draws(seed)
    x, other, row = (draws.quantized(dtype, *shape) for shape in [(2, 5, 9, 8), (2, 5, 9, 8), (9, 1)])
    output = [draws.scales(), draws.levels(dtype)]
    probabilities = [np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
    pool = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1], "count_include_pad": seed // 2 % 2}
    for op, inputs, attributes in [
        ("QLinearAdd", x + row + output, {}),
        ("QLinearMul", x + other + output, {}),
        ("QLinearSigmoid", x + probabilities, {}),
        ("QLinearLeakyRelu", x + output, {"alpha": 0.2}),
        ("QLinearWhere", [x[0] % 3 == 0, *x, *row, *output], {}),
        ("QLinearConcat", output + x + other, {"axis": -2}),
        ("QLinearAveragePool", x + output, {"channels_last": seed % 2, **pool}),
        ("QLinearGlobalAveragePool", x + output, {"channels_last": seed % 2}),
    ]:
        assert_agrees(*node_model(op, inputs, **attributes, **MICROSOFT))


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_qlinear_softmax(opset, dtype):
    inputs = [*Draws(opset).quantized(dtype, 20, 3, 4), np.float32(1 / 256), dtype(np.iinfo(dtype).min)]
    model, feeds = node_model("QLinearSoftmax", inputs, axis=1, **MICROSOFT)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    assert_agrees(model, feeds)


@seeded(40)
@given(
    sizes=st.tuples(st.integers(1, 9), st.integers(1, 200), st.integers(1, 120)),
    bits=st.sampled_from([2, 4, 8]),
    block=st.sampled_from([16, 32, 128]),
    level=st.sampled_from([0, 4]),
    zeros=st.booleans(),
    seed=SEEDS,
)
@example(sizes=(2, 1, 56), bits=2, block=32, level=4, zeros=False, seed=2)  # A weight equal to its zero point.
@example(sizes=(1, 200, 131), bits=4, block=32, level=0, zeros=True, seed=0)  # Decoded in registers.
@example(sizes=(3, 129, 70), bits=4, block=128, level=0, zeros=False, seed=0)
@example(sizes=(7, 803, 301), bits=4, block=32, level=0, zeros=True, seed=0)  # Decoded into panels.
@example(sizes=(13, 1001, 150), bits=4, block=128, level=0, zeros=False, seed=0)
def test_matmul_nbits(sizes, bits, block, level, zeros, seed):
    (m, k, n), draws = sizes, Draws(seed)
    blocks = -(-k // block)
    inputs = [random_array((m, k), seed=seed), draws.levels(np.uint8, n, blocks, block * bits // 8)]
    inputs += [draws.scales(n, blocks), draws.levels(np.uint8, n, -(-blocks * bits // 8)) if zeros else None]
    inputs += [None, random_array((n,))]
    attributes = {"K": k, "N": n, "bits": bits, "block_size": block, "accuracy_level": level}
    assert_agrees(
        *node_model("MatMulNBits", inputs, constants=[1, 2, 3], **attributes, **MICROSOFT),
        allow=["imprecise"] if level else [],
    )


def assert_as_the_reference(model, feeds):
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
    np.testing.assert_array_equal(lockstep.Evaluator(model).run(None, feeds)[0], expected, strict=True)
    return expected


needs_opset_29 = pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this onnx is older than opset 29")


@needs_opset_29
def test_every_packed_format_on_random_bytes():
    formats = re.findall(r"\| (gguf:\w+) \| \w+ \| (\d+) \| (\d+) \|", onnx.defs.get_schema("DequantizePacked").doc)
    assert len(formats) == 27
    for name, elements, size in formats:
        payload = Draws(0).levels(np.uint8, 300 * int(size))
        shape = [150, 2 * int(elements)]
        assert_as_the_reference(*node_model("DequantizePacked", [payload], opset=29, format=name, shape=shape))


@needs_opset_29
@seeded(60)
@given(
    shape=st.lists(st.integers(0, 12), min_size=1, max_size=3),
    code=st.sampled_from([(2, 1), (8, 1), (256, 1), (3, 5), (3, 39), (7, 3), (256, 7)]),
    word=st.sampled_from([onnx.TensorProto.UINT8, onnx.TensorProto.UINT32]),
    seed=SEEDS,
)
def test_pack_and_unpack(shape, code, word, seed):
    x = Draws(seed).rng.integers(0, code[0], shape).astype(np.uint8)
    attributes = {"opset": 29, "radix": code[0], "group_size": code[1], "axis": seed % len(shape)}
    packed = assert_as_the_reference(*node_model("Pack", [x], output_type=word, **attributes))
    count = np.int64(shape[attributes["axis"]])
    np.testing.assert_array_equal(assert_as_the_reference(*node_model("Unpack", [packed, count], **attributes)), x)
