"""ONNX Runtime's bugs in the rewrites of its optimiser."""

import math

import ml_dtypes
import numpy as np
import onnx.parser
import pytest

import lockstep
from graphs import has_avx2_without_vnni


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def normalised(centred, axes):
    return centred / np.sqrt((centred**2).mean(axes, keepdims=True) + 1e-5)


@pytest.fixture
def confirm_refusal(onnxruntime):
    """Asserts that ONNX Runtime gives `right` with optimisation off, an error with it on, and that `check` says so."""

    def run(model, feeds, level):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.graph_optimization_level = 4, level
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)[0]

    def confirm(text, feeds, right, words):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
        onnx.checker.check_model(model, full_check=True)
        levels = onnxruntime.GraphOptimizationLevel
        np.testing.assert_allclose(run(model, feeds, levels.ORT_DISABLE_ALL), right, rtol=1e-5)
        with pytest.raises(Exception, match=words):
            run(model, feeds, levels.ORT_ENABLE_ALL)
        (finding,) = lockstep.check(model, feeds).findings
        assert (finding.failure, finding.cause) == ("refused", "optimizer")

    return confirm


def test_a_transpose_before_a_product_with_a_vector_is_lost(confirm_wrong):
    model = "g (float[2,2] a, float[2] v) => (float[2] y) { t = Transpose(a) y = MatMul(t, v) }"
    a, v = np.float32([[1, 2], [3, 4]]), np.float32([1, 0])
    confirm_wrong(model, {"a": a, "v": v}, a.T @ v, cause="optimizer")


def test_a_transposed_batch_axis_before_a_float16_product_crashes(confirm_crash):
    # The text syntax gives float16 by its bits: 15360 is 1.
    model = """g (float16[2,1,3] a) => (float16[1,2] y) <float16[3] ones = {15360, 15360, 15360}> {
        t = Transpose <perm = [1, 0, 2]> (a)
        y = MatMul(t, ones)
    }"""
    a = np.arange(6, dtype=np.float16).reshape(2, 1, 3)
    confirm_crash(model, {"a": a}, a.transpose(1, 0, 2).sum(-1))


def test_integer_division_is_moved_past_a_product(confirm_wrong):
    model = "g (int32[1] a, int32[1] b) => (int32[1] y) <int32 one = {1}> { r = Div(one, a) y = Mul(r, b) }"
    confirm_wrong(model, {"a": np.int32([2]), "b": np.int32([6])}, np.int32([1 // 2 * 6]), cause="optimizer")


def test_the_rank_of_a_reciprocals_one_is_lost(confirm_wrong):
    model = "g (float[3] a, float[3] b) => (float[1,3] y) <float[1,1] one = {1}> { r = Div(one, a) y = Mul(r, b) }"
    a, b = np.float32([1, 2, 4]), np.float32([3, 5, 7])
    confirm_wrong(model, {"a": a, "b": b}, np.ones((1, 1)) / a * b, cause="optimizer")


def test_a_norm_after_a_sum_loses_its_axis(confirm_wrong):
    model = """g (float[1,2,3] a, float[1,2,3] b) => (float[1,2,3] y)
        <float[3] w = {1, 1, 1}, float[3] c = {0, 0, 0}> {
        s = Add(a, b)
        y = LayerNormalization <axis = 1> (s, w, c)
    }"""
    a, b = normal(1, 2, 3), normal(1, 2, 3, seed=1)
    confirm_wrong(model, {"a": a, "b": b}, normalised(a + b - (a + b).mean(), (1, 2)), cause="optimizer")


SPELLED_NORM = """g (float[3,3] x) => (float[3,3] y)
    <int64[1] last = {{-1}}, float two = {{2}}, float eps = {{1e-5}},
     float[3] w = {{1, 1, 1}}, float[3] c = {{0, 0, 0}}> {{
    mean = ReduceMean <keepdims = {keepdims}> (x, last)
    centred = Sub({operands})
    squares = Pow(centred, two)
    variance = ReduceMean(squares, last)
    padded = Add(variance, eps)
    spread = Sqrt(padded)
    unit = Div(centred, spread)
    scaled = Mul(unit, w)
    y = Add(scaled, c)
}}"""


def test_the_mean_minus_x_is_fused_as_x_minus_the_mean(confirm_wrong):
    model, x = SPELLED_NORM.format(keepdims=1, operands="mean, x"), normal(3, 3)
    confirm_wrong(model, {"x": x}, normalised(x.mean(-1, keepdims=True) - x, -1), cause="optimizer")


def test_a_layer_norm_is_fused_though_its_mean_drops_the_axis(confirm_wrong):
    model, x = SPELLED_NORM.format(keepdims=0, operands="x, mean"), normal(3, 3)
    confirm_wrong(model, {"x": x}, normalised(x - x.mean(-1), -1), cause="optimizer")


SPELLED_RMS = """g (float[3,3] x) => (float[{shape}] y)
    <int64[1] last = {{-1}}, float two = {{2}}, float{eps} eps = {{1e-5}}, float[3] w = {{1, 1, 1}}> {{
    squares = Pow(x, two)
    mean = ReduceMean <keepdims = {keepdims}> (squares, last)
    padded = Add(mean, eps)
    spread = Sqrt(padded)
    unit = Div(x, spread)
    y = Mul(unit, w)
}}"""


def test_an_rms_norm_is_fused_though_its_mean_drops_the_axis(confirm_wrong):
    model, x = SPELLED_RMS.format(shape="3,3", eps="", keepdims=0), normal(3, 3)
    confirm_wrong(model, {"x": x}, x / np.sqrt((x**2).mean(-1) + 1e-5), cause="optimizer")


def test_an_rms_norm_loses_the_rank_of_its_epsilon(confirm_wrong):
    model, x = SPELLED_RMS.format(shape="1,3,3", eps="[1,1,1]", keepdims=1), normal(3, 3)
    confirm_wrong(model, {"x": x}, normalised(x, -1)[None], cause="optimizer")


def test_an_rms_norm_of_a_vector_is_fused_into_a_broken_graph(confirm_refusal):
    model = """g (float[2] x) => (float[2] y)
        <int64[1] last = {-1}, float two = {2}, float eps = {1e-5}, float[2] w = {2, 3}> {
        squares = Pow(x, two)
        mean = ReduceMean(squares, last)
        padded = Add(mean, eps)
        spread = Sqrt(padded)
        unit = Div(x, spread)
        y = Mul(w, unit)
    }"""
    x = normal(2)
    confirm_refusal(model, {"x": x}, normalised(x, -1) * [2, 3], "is not a graph input")


def test_a_range_of_negative_indices_becomes_an_empty_slice(confirm_wrong):
    model = """g (float[4] x, int64 start, int64 limit) => (float[?] y) <int64 step = {1}> {
        indices = Range(start, limit, step)
        y = Gather(x, indices)
    }"""
    x = np.float32([1, 2, 3, 4])
    confirm_wrong(model, {"x": x, "start": np.array(-2), "limit": np.array(0)}, x[np.arange(-2, 0)], cause="optimizer")


INTEGER_PRODUCT = """g (uint8[1,2] a, float[{scale}] s) => (float[{result}] y)
    <uint8[2,3] w = {{1, 2, 3, 4, 5, 6}}, uint8 zero = {{0}}, float t = {{0.5}}, float[3] bias = {{10, 20, 30}}> {{
    whole = MatMulInteger(a, w, zero, zero)
    real = Cast <to = 1> (whole)
    scale = Mul(s, t)
    {last}
}}"""
BYTES = np.uint8([[1, 2]])
PRODUCT = np.float32([[1, 2]]) @ np.float32([[1, 2, 3], [4, 5, 6]])


def test_an_integer_product_loses_the_rank_of_its_scale(confirm_wrong):
    model = INTEGER_PRODUCT.format(scale="2,1,1", result="2,1,3", last="y = Mul(real, scale)")
    s = np.float32([1, 2]).reshape(2, 1, 1)
    confirm_wrong(model, {"a": BYTES, "s": s}, PRODUCT * s * 0.5, cause="optimizer")


def test_an_integer_product_adds_its_bias_before_a_scale_that_is_no_scalar(confirm_wrong):
    model = INTEGER_PRODUCT.format(scale="1,1", result="1,3", last="p = Mul(real, scale) y = Add(p, bias)")
    confirm_wrong(model, {"a": BYTES, "s": np.float32([[2]])}, PRODUCT + np.float32([10, 20, 30]), cause="optimizer")


def test_relu_before_clip_is_refused_for_integers(confirm_refusal):
    model = "g (int32[3] x) => (int32[3] y) <int32 low = {-1}, int32 high = {6}> { r = Relu(x) y = Clip(r, low, high) }"
    x = np.int32([-5, 3, 9])
    confirm_refusal(model, {"x": x}, x.clip(0, 6), "FuseReluClip")


def test_a_transpose_is_pushed_through_a_pad_without_regard_to_its_axes(confirm_refusal):
    model = """g (float[2,3] x) => (float[2,5] y) <int64[2] pads = {1, 1}, int64[1] axes = {0}> {
        t = Transpose <perm = [1, 0]> (x)
        p = Pad(t, pads, "", axes)
        y = Transpose <perm = [1, 0]> (p)
    }"""
    x = normal(2, 3)
    confirm_refusal(model, {"x": x}, np.pad(x, [(0, 0), (1, 1)]), "out of data bounds")


def test_signed_bytes_are_made_unsigned_against_their_stated_type(confirm_refusal):
    model = """g (int8[2] x) => (float[1,2] y) <float s = {0.5}, int8 z = {1}, int64[1] axes = {0}> {
        real = DequantizeLinear(x, s, z)
        y = Unsqueeze(real, axes)
    }"""
    confirm_refusal(model, {"x": np.int8([-3, 5])}, [[-2, 2]], "output_dtype INT8 does not match")


def test_a_quantised_average_pool_keeps_an_attribute_that_its_kernel_lacks(confirm_refusal):
    model = """g (uint8[1,1,2,2] x) => (uint8[1,1,1,1] y) <float s = {0.5}, uint8 z = {0}> {
        real = DequantizeLinear(x, s, z)
        mean = AveragePool <kernel_shape = [2, 2], dilations = [1, 1]> (real)
        y = QuantizeLinear(mean, s, z)
    }"""
    confirm_refusal(model, {"x": np.uint8([[[[2, 4], [6, 8]]]])}, [[[[5]]]], "dilations")


def test_a_quantised_convolution_saturates_once_its_weights_are_quantised_too(confirm_wrong):
    if not has_avx2_without_vnni():
        pytest.skip("it shows only on AVX2 without VNNI")
    model = """g (uint8[1,2,2,2] x) => (uint8[1,2,1,1] y)
        <float s = {1}, float t = {10}, uint8 z = {0}, float[2,2,2,2] w = {1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1}> {
        real = DequantizeLinear(x, s, z)
        sums = Conv(real, w)
        y = QuantizeLinear(sums, t, z)
    }"""
    x = np.full((1, 2, 2, 2), 250, np.uint8)
    confirm_wrong(model, {"x": x}, np.full((1, 2, 1, 1), x.sum() // 10), cause="optimizer")


def test_label_encoder_takes_minus_zero_for_zero_where_keys_are_compared_by_their_bits(confirm_wrong):
    model = """<ir_version: 8, opset_import: ["": 15, "ai.onnx.ml": 2]> g (float[2] x) => (int64[2] y) {
        y = ai.onnx.ml.LabelEncoder <keys_floats = [0.0], values_int64s = [7], default_int64 = -1> (x)
    }"""
    x = np.float32([0.0, -0.0])
    confirm_wrong(model, {"x": x}, np.where(x.view(np.uint32) == 0, 7, -1))


def test_a_quantised_gemm_ignores_the_scale_of_its_bias(confirm_wrong):
    model = """g (uint8[1,2] x) => (float[1,1] y)
        <float s = {1}, float t = {2}, uint8 z = {0}, uint8[2,1] w = {1, 1}, int32[1] c = {10}> {
        a = DequantizeLinear(x, s, z)
        b = DequantizeLinear(w, s, z)
        bias = DequantizeLinear(c, t)
        y = Gemm(a, b, bias)
    }"""
    confirm_wrong(model, {"x": np.uint8([[3, 4]])}, np.float32([[3 + 4 + 10 * 2]]), cause="optimizer")


def test_a_quantised_where_with_a_fed_zero_point_crashes(confirm_crash):
    model = """g (bool[2] c, int8[2] a, int8[2] b, int8 fed) => (int8[2] y) <float s = {0.5}, int8 z = {0}> {
        first = DequantizeLinear(a, s, fed)
        second = DequantizeLinear(b, s, z)
        chosen = Where(c, first, second)
        y = QuantizeLinear(chosen, s, z)
    }"""
    c, a, b = np.array([True, False]), np.int8([5, 6]), np.int8([7, 8])
    confirm_crash(model, {"c": c, "a": a, "b": b, "fed": np.array(1, np.int8)}, np.where(c, a - 1, b))


def test_inlining_two_ifs_loses_a_value_that_a_third_reads(confirm_refusal):
    model = """g (float x, bool c) => (float y) <bool yes = {1}> {
        y = If(yes) <then_branch = outer () => (float a) {
            a = If(yes) <then_branch = inner () => (float b) {
                v = Neg(x)
                b = If(c) <then_branch = one () => (float d) { d = Add(v, v) },
                           else_branch = two () => (float e) { e = Mul(v, v) }>
            }, else_branch = three () => (float f) { f = Abs(x) }>
        }, else_branch = four () => (float h) { h = Abs(x) }>
    }"""
    confirm_refusal(model, {"x": np.array(3, np.float32), "c": np.array(True)}, -6, "Missing Input")


def test_a_quantised_product_takes_scales_along_the_summed_axis_for_those_of_columns(confirm_wrong):
    model = """g (uint8[1,2] x) => (float[1,2] y)
        <float s = {1}, uint8 z = {0}, float[2] t = {1, 10}, uint8[2] u = {0, 0}, uint8[2,2] w = {1, 2, 3, 4}> {
        a = DequantizeLinear(x, s, z)
        b = DequantizeLinear <axis = 0> (w, t, u)
        y = MatMul(a, b)
    }"""
    x = np.uint8([[5, 6]])
    confirm_wrong(model, {"x": x}, x @ (np.float32([[1, 2], [3, 4]]) * np.float32([[1], [10]])), cause="optimizer")


def test_gelu_loses_the_rank_of_its_half(confirm_wrong):
    model = """g (float x) => (float[1] y) <float root = {1.4142135}, float[1] half = {0.5}, float one = {1}> {
        scaled = Div(x, root)
        error = Erf(scaled)
        gate = Add(error, one)
        halved = Mul(half, x)
        y = Mul(halved, gate)
    }"""
    right = np.float32([0.5 * (1 + math.erf(0.5**0.5))])
    confirm_wrong(model, {"x": np.array(1, np.float32)}, right, cause="optimizer")


def test_batch_normalization_is_folded_into_a_product_that_is_also_an_output(confirm_wrong):
    model = """g (float[2,2] x) => (float[2,2] y, float[2,2] shown)
        <float[2,2] w = {1, 2, 3, 4}, float[2] scale = {2, 3}, float[2] zeros = {0, 0}, float[2] ones = {1, 1}> {
        product = MatMul(x, w)
        shown = Transpose <perm = [0, 1]> (product)
        same = Transpose <perm = [0, 1]> (shown)
        y = BatchNormalization <epsilon = 0.0> (same, scale, zeros, zeros, ones)
    }"""
    x = np.float32([[1, 0], [1, 1]])
    product = x @ np.float32([[1, 2], [3, 4]])
    confirm_wrong(model, {"x": x}, [product * np.float32([2, 3]), product], cause="optimizer")


def test_an_output_between_a_cast_and_a_transpose_is_requantised(confirm_wrong):
    model = """g (int8[2,2] x) => (int8[2,2] y, float[2,2] shown)
        <float s = {1}, int8 z = {0}, int8 low = {-128}> {
        real = DequantizeLinear(x, s, z)
        shown = Cast <to = 1> (real)
        same = Transpose <perm = [0, 1]> (shown)
        y = QuantizeLinear(same, s, low)
    }"""
    x = np.int8([[-5, -6], [7, 8]])
    confirm_wrong(model, {"x": x}, [x.clip(0) + np.int8(-128), x.astype(np.float32)], cause="optimizer")


def test_a_cast_from_float16_to_bfloat16_is_dropped_even_with_optimisation_off(confirm_wrong):
    model = "g (float16[256] x) => (uint8[256] y) { short = Cast <to = 16> (x)\n y = Cast <to = 2> (short) }"
    x = (np.arange(256) % 60 + 64.875).astype(np.float16)
    right = x.astype(ml_dtypes.bfloat16).astype(np.float32).astype(np.uint8)
    confirm_wrong(model, {"x": x}, right, cause="optimizer", always=True)
