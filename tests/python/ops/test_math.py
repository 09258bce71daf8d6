"""Elementwise operators, activations and casts, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from onnx import helper

import lockstep
from helpers import assert_agrees, node_model, random_array, seeded

MICROSOFT = {"domain": "com.microsoft", "opset": 1}


def wide_range(dtype, largest=1e4):
    """Values of both signs, dense near 0 and spread over many orders of magnitude."""
    sizes = np.concatenate([np.linspace(0, 10, 4001), np.geomspace(1e-6, largest, 2000)])
    return np.concatenate([sizes, -sizes]).astype(dtype)


UNARY = """Abs Neg Sign Floor Ceil Round Sqrt Reciprocal Exp Log Erf Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh
Acosh Atanh Relu LeakyRelu ThresholdedRelu Elu Selu Sigmoid HardSigmoid HardSwish Tanh Softplus Softsign Mish Gelu
Shrink"""


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("op", UNARY.split())
def test_functions_over_their_range(op, dtype):
    assert_agrees(*node_model(op, [wide_range(dtype)], opset=21))


@pytest.mark.parametrize("op", ["Sqrt", "Exp", "Log", "Sin", "Cos", "Tanh", "Sigmoid"])
def test_functions_of_float64(op):
    assert_agrees(*node_model(op, [wide_range(np.float64)], opset=21))


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Celu", {"opset": 21, "alpha": 30.0}),
        ("Elu", {"opset": 21, "alpha": 100.0}),
        ("Selu", {"opset": 21, "alpha": 7.0, "gamma": 9.0}),
        ("HardSigmoid", {"opset": 21, "alpha": 3.3, "beta": -25.0}),
        ("Shrink", {"opset": 21, "lambd": 0.3, "bias": 0.7}),
        ("Gelu", {"opset": 21, "approximate": "tanh"}),
        ("Swish", {"opset": 24, "alpha": 0.1}),
        ("Gelu", MICROSOFT),
        ("FastGelu", MICROSOFT),
        ("QuickGelu", MICROSOFT),
    ],
)
def test_activations_with_attributes(op, attributes):
    assert_agrees(*node_model(op, [wide_range(np.float32)], **attributes))


@pytest.mark.parametrize("op", ["BiasGelu", "FastGelu"])
def test_gelu_with_a_bias(op):
    assert_agrees(*node_model(op, [3 * random_array((2, 50, 37)), random_array((37,))], **MICROSOFT))


@pytest.mark.parametrize("op", ["Sigmoid", "Tanh", "Erf", "Gelu", "Exp", "Sin", "Mish", "Elu"])
def test_an_output_scaled_by_a_thousandth_is_wrong(op):
    def scaled(model, feeds, optimize):
        return [y * np.float32(1.001) for y in lockstep.Evaluator(model).run(None, feeds)]

    assert lockstep.check(*node_model(op, [random_array((50,))], opset=21), scaled).verdict == "wrong"


@seeded(100)
@given(
    op=st.sampled_from(["Add", "Sub", "Mul", "Div", "Min", "Max", "Equal", "Less", "GreaterOrEqual", "Mod"]),
    dtype=st.sampled_from([np.float32, np.float16, np.float64, np.int32, np.int64]),
    shapes=mutually_broadcastable_shapes(num_shapes=2, max_dims=5, max_side=4),
)
def test_binary_operators_broadcast(op, dtype, shapes):
    a, b = (random_array(shape, dtype, seed) for seed, shape in enumerate(shapes.input_shapes))
    attributes = {"fmod": int(np.issubdtype(dtype, np.floating) or a.size % 2)} if op == "Mod" else {}
    assert_agrees(*node_model(op, [a, np.where(b == 0, dtype(3), b)], opset=21, **attributes))


@seeded(30)
@given(
    op=st.sampled_from(["Sum", "Mean", "Max", "Where"]),
    shapes=mutually_broadcastable_shapes(num_shapes=3, max_dims=4, max_side=5),
)
def test_three_operands_broadcast(op, shapes):
    inputs = [random_array(shape, seed=seed) for seed, shape in enumerate(shapes.input_shapes)]
    if op == "Where":
        inputs[0] = inputs[0] > 0
    assert_agrees(*node_model(op, inputs, opset=21))


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1, 1, 0, 4, -2.5, 1.7])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_pow(exponent, dtype):
    assert_agrees(*node_model("Pow", [wide_range(dtype)[::7], dtype(exponent)], opset=21))


CAST_TYPES = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.int64, np.int32, np.int8, np.uint8, np.bool_]
FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz]


@pytest.mark.parametrize("source", [np.float64, np.float32, np.float16, np.int64, np.uint8])
def test_casts(source):
    x = wide_range(np.float64, largest=6e4)[::5]
    x = x.astype(source) if np.issubdtype(source, np.floating) else (x * x * x * x / 2).astype(np.int64).astype(source)
    for target in [*CAST_TYPES, object]:
        to = helper.np_dtype_to_tensor_dtype(np.dtype(target))
        assert_agrees(*node_model("Cast", [x], opset=21, to=to), allow=["unspecified"])


@pytest.mark.parametrize("target", FLOAT8)
def test_casts_to_float8_round_as_ml_dtypes_does(target):
    x = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    model, feeds = node_model("Cast", [x], opset=25, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)), saturate=0)
    with np.errstate(all="ignore"):
        expected = x.astype(target).astype(np.float32)
    np.testing.assert_array_equal(lockstep.Evaluator(model).run(None, feeds)[0].astype(np.float32), expected)


def test_the_oracle_rounds_only_at_a_narrowing_cast():
    def third_through(to):
        model, feeds = node_model("Reciprocal", [np.float32(3)], opset=21)
        model.graph.node.append(helper.make_node("Cast", ["y0"], ["between"], to=to))
        model.graph.node.append(helper.make_node("Cast", ["between"], ["wide"], to=helper.TensorProto.DOUBLE))
        model.graph.output[0].name = "wide"
        return lockstep.Evaluator(model, exact=True).run(None, feeds)[0]

    assert third_through(helper.TensorProto.FLOAT) == 1 / 3
    assert third_through(helper.TensorProto.FLOAT16) == float(np.float16(1 / 3))
