"""Bugs in ONNX Runtime's own operators."""

import platform

import numpy as np
import onnx.parser
import pytest

import lockstep

saturates = pytest.mark.usefixtures("saturating_cpu")


def floats(values):
    return np.array(values, np.float32)


def contrib(text):
    return f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "com.microsoft.nchwc": 1]> {text}'


def test_bnb4_without_transb_transposes_its_weights(confirm_wrong):
    # In FP4 the code 3 is 1, and 5 is 0.5. The high half of a byte comes first.
    model = """g (float[1,2] a) => (float[1,2] y) <uint8[2] codes = {53, 0}, float[1] largest = {1}> {
        y = com.microsoft.MatMulBnb4 <K = 2, N = 2, block_size = 16, quant_type = 0, transB = 0> (a, codes, largest)
    }"""
    a = floats([[1, 10]])
    confirm_wrong(contrib(model), {"a": a}, a @ floats([[1, 0.5], [0, 0]]))


@pytest.mark.parametrize(
    ("given", "constant", "feed"),
    [
        ("float[1,1] scale", "uint8[1,1] zero = {7}", {"scale": floats([[1]])}),
        ("uint8[1,1] zero", "float[1,1] scale = {1}", {"zero": np.uint8([[7]])}),
    ],
)
def test_the_int8_kernel_of_matmul_nbits_needs_constant_parameters(confirm_wrong, given, constant, feed):
    nines = ",".join(["153"] * 16)  # Two codes in each byte.
    model = f"""g (float[2,32] a, {given}) => (float[2,1] y) <uint8[1,1,16] w = {{{nines}}}, {constant}> {{
        y = com.microsoft.MatMulNBits <K = 32, N = 1, block_size = 32, accuracy_level = 4> (a, w, scale, zero)
    }}"""
    confirm_wrong(contrib(model), {"a": np.ones((2, 32), np.float32), **feed}, floats([[32 * (9 - 7)]] * 2))


def test_fused_matmul_with_a_vector_ignores_transa(confirm_wrong):
    model = "g (float[2,2] a, float[2] b) => (float[2] y) { y = com.microsoft.FusedMatMul <transA = 1> (a, b) }"
    a, b = floats([[1, 2], [3, 4]]), floats([1, 10])
    confirm_wrong(contrib(model), {"a": a, "b": b}, a.T @ b)


def test_a_quantised_average_counts_what_ceil_mode_lets_hang_over(confirm_wrong):
    model = """g (uint8[1,1,3] x) => (uint8[1,1,2] y) <float scale = {1}, uint8 zero = {0}> {
        y = com.microsoft.QLinearAveragePool <kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1>
            (x, scale, zero, scale, zero)
    }"""
    confirm_wrong(contrib(model), {"x": np.uint8([[[2, 4, 8]]])}, np.uint8([[[3, 8]]]))


# With every channel alike, the size of the blocks does not matter.
@pytest.mark.skipif(platform.machine() != "x86_64", reason="ONNX Runtime may have no blocked layout here")
@pytest.mark.parametrize(
    ("op", "attributes", "right"),
    [
        ("AveragePool", "strides = [1,2], ceil_mode = 1, count_include_pad = 1", [8, 8]),
        ("MaxPool", 'dilations = [1,2], auto_pad = "SAME_UPPER"', [8, 8, 8]),
    ],
)
def test_blocked_pools(confirm_wrong, op, attributes, right):
    model = f"""g (float[1,16,1,3] x) => (float[1,16,1,N] y) {{
        y = com.microsoft.nchwc.{op} <kernel_shape = [1,2], {attributes}> (x)
    }}"""
    confirm_wrong(contrib(model), {"x": np.full((1, 16, 1, 3), 8, np.float32)}, np.tile(floats(right), (1, 16, 1, 1)))


def test_same_padding_of_nhwc_max_pool_ignores_dilations(confirm_wrong):
    model = """g (uint8[1,4,1] x) => (uint8[1,N,1] y) {
        y = com.microsoft.NhwcMaxPool <kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER"> (x)
    }"""
    confirm_wrong(contrib(model), {"x": np.uint8([[[1], [2], [3], [4]]])}, np.uint8([[[2], [3], [4], [3]]]))


def test_where_crashes_on_a_zero_point_that_is_an_input(confirm_crash):
    model = """g (bool[1] c, uint8[1] x, uint8 given) => (uint8[1] y) <float one = {1}, uint8 zero = {0}> {
        y = com.microsoft.QLinearWhere (c, x, one, zero, x, one, given, one, zero)
    }"""
    confirm_crash(
        contrib(model), {"c": np.array([True]), "x": np.uint8([7]), "given": np.array(0, np.uint8)}, np.uint8([7])
    )


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_an_empty_constant_operand_crashes(confirm_crash, op):
    model = f"""g (uint8[0] x, uint8 given) => (uint8[0] y)
        <uint8[0] w = {{}}, float one = {{1}}, uint8 zero = {{0}}> {{
        y = com.microsoft.{op} (x, one, given, w, one, zero, one, zero)
    }}"""
    confirm_crash(contrib(model), {"x": np.uint8([]), "given": np.array(0, np.uint8)}, np.uint8([]))


@saturates
@pytest.mark.parametrize(
    "node",
    [
        "y = com.microsoft.MatMulIntegerToFloat (a, w, one, one)",
        "y = com.microsoft.QGemm (a, one, zero, w, one, signed_zero)",
        "f = Cast <to = 1> (a)  y = com.microsoft.DynamicQuantizeMatMul (f, w, one)",
    ],
)
def test_products_of_bytes_saturate(confirm_wrong, node):
    model = f"""g (uint8[1,2] a) => (float[1,1] y)
        <int8[2,1] w = {{127, 127}}, float one = {{1}}, uint8 zero = {{0}}, int8 signed_zero = {{0}}> {{ {node} }}"""
    confirm_wrong(contrib(model), {"a": np.uint8([[255, 255]])}, floats([[2 * 255 * 127]]))


@saturates
def test_the_projection_of_quantised_attention_saturates(confirm_wrong):
    # A single token attends to itself, so the result is its value.
    model = """g (uint8[1,1,2] a) => (float[1,1,1] y)
        <int8[2,3] w = {0, 0, 127, 0, 0, 127}, float[3] bias = {0, 0, 0}, float one = {1}> {
        y = com.microsoft.QAttention <num_heads = 1> (a, w, bias, one, one)
    }"""
    confirm_wrong(contrib(model), {"a": np.uint8([[[255, 255]]])}, floats([[[2 * 255 * 127]]]))


@saturates
def test_the_gates_of_a_quantised_lstm_saturate(confirm_wrong):
    model = """g (float[1,1,2] x) => (float[1,1,1,1] y)
        <int8[1,2,4] w = {127,127,127,127,127,127,127,127}, int8[1,1,4] r = {0,0,0,0}, float[1] scale = {0.002},
         int8[1] zero = {0}> {
        y = com.microsoft.DynamicQuantizeLSTM <hidden_size = 1> (x, w, r, "", "", "", "", "", scale, zero, scale, zero)
    }"""
    total = 2 * 127 * 0.002
    gate = 1 / (1 + np.exp(-total))
    confirm_wrong(contrib(model), {"x": floats([[[1, 1]]])}, floats([[[[gate * np.tanh(gate * np.tanh(total))]]]]))


def test_sparse_attention_misreads_the_shorter_sequences_of_a_batch(onnxruntime):
    model = onnx.parser.parse_model(
        contrib("""g (float[2,1,16] q, float[2,1,16] v, float[2,1,16,16] keys, float[2,1,16,16] values)
            => (float[2,1,16] y, float[2,1,16,16] new_keys, float[2,1,16,16] new_values)
            <int32[1,2] rows = {0, 1}, int32[1,1] columns = {0}, int32 total = {4}, int32[2] lengths = {4, 2}> {
            y, new_keys, new_values = com.microsoft.SparseAttention
                <num_heads = 1, kv_num_heads = 1, sparse_block_size = 16>
                (q, q, v, keys, values, rows, columns, total, lengths)
        }""")
    )
    values = np.tile(np.eye(16, dtype=np.float32), (2, 1, 1, 1))
    feeds = {
        "q": np.zeros((2, 1, 16), np.float32),
        "v": values[[0, 1], :, [3, 1]],
        "keys": 0 * values,
        "values": values,
    }
    right = floats([[np.arange(16) < count] for count in (4, 2)]) / floats([[[4]], [[2]]])  # All scores are equal.

    # It runs only if each cache is bound to its input and to its output.
    session = onnxruntime.InferenceSession(model.SerializeToString())
    binding, bound = (
        session.io_binding(),
        {k: onnxruntime.OrtValue.ortvalue_from_numpy(v.copy()) for k, v in feeds.items()},
    )
    for name, value in bound.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y")
    for name in ("keys", "values"):
        binding.bind_ortvalue_output(f"new_{name}", bound[name])
    session.run_with_iobinding(binding)
    got = binding.copy_outputs_to_cpu()[0]
    assert np.allclose(got[0], right[0]) and not np.allclose(got[1], right[1])
    assert np.allclose(lockstep.Evaluator(model, exact=True).run(None, feeds)[0], right)
