"""MatMul, Gemm and their fused forms against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import lockstep
from helpers import assert_agrees, node_model, random_array, seeded

sizes = st.sampled_from([1, 2, 3, 5, 7, 16, 33, 100])
depths = st.sampled_from([1, 4, 17, 64, 500])


@seeded(70)
@given(
    mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3),
    st.tuples(sizes, depths, sizes),
    st.sampled_from(["", "", "left", "right"]),
    st.sampled_from([np.float32, np.float32, np.float64, np.float16, np.int32, np.int64]),
    st.booleans(),
)
def test_matmul(batches, mkn, vector, dtype, constant):
    (a_batch, b_batch), (m, k, n) = batches.input_shapes, mkn
    a = random_array([k] if vector == "left" else [*a_batch, m, k], dtype)
    b = random_array([k] if vector == "right" else [*b_batch, k, n], dtype, seed=1)
    assert_agrees(*node_model("MatMul", [a, b], opset=13, constants=(1,) if constant else ()))


@seeded(70)
@given(
    st.tuples(sizes, depths, sizes),
    st.tuples(st.booleans(), st.booleans()),
    st.tuples(st.sampled_from([1.0, -0.3]), st.sampled_from([1.0, 0.0, 2.5])),
    st.sampled_from([np.float32, np.float64]),
    st.data(),
)
def test_gemm(mkn, transposed, scales, dtype, data):
    m, k, n = mkn
    a = random_array([k, m] if transposed[0] else [m, k], dtype)
    b = random_array([n, k] if transposed[1] else [k, n], dtype, seed=1)
    c_shape = data.draw(st.sampled_from([None, [], [n], [1, n], [m, 1], [m, n]]))
    inputs = [a, b, None if c_shape is None else random_array(c_shape, dtype, seed=2)]
    attributes = {"transA": int(transposed[0]), "transB": int(transposed[1]), "alpha": scales[0], "beta": scales[1]}
    constants = data.draw(st.sampled_from([(), (1, 2)]))
    assert_agrees(*node_model("Gemm", inputs, opset=13, constants=constants, **attributes))


@seeded(16)
@given(st.lists(st.booleans(), min_size=4, max_size=4))
def test_fused_matmul(flags):
    def operand(rows, columns, transposed, batch_second):
        rows, columns = (columns, rows) if transposed else (rows, columns)
        return random_array([rows, 2, 3, columns] if batch_second else [2, 3, rows, columns])

    attributes = dict(zip(["transA", "transBatchA", "transB", "transBatchB"], map(int, flags), strict=True))
    inputs = [operand(5, 20, *flags[:2]), operand(20, 7, *flags[2:])]
    assert_agrees(*node_model("FusedMatMul", inputs, opset=1, domain="com.microsoft", alpha=0.7, **attributes))


@seeded(8)
@given(st.sampled_from(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign"]))
def test_fused_gemm(activation):
    inputs = [random_array([6, 30]), random_array([30, 9]), random_array([9])]
    assert_agrees(*node_model("FusedGemm", inputs, opset=1, domain="com.microsoft", activation=activation))


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("bits", [7, 24, 25, 31])  # From 25 on the sums pass 2^53.
def test_large_integer_products_are_exact_and_wrap(dtype, bits):
    random = np.random.default_rng(bits)
    low = -(1 << bits) if np.iinfo(dtype).min else 0
    a, b = (random.integers(low, 1 << bits, shape).astype(dtype) for shape in [(2, 1, 9, 30), (3, 30, 11)])
    model, feeds = node_model("MatMul", [a, b], opset=13)
    np.testing.assert_array_equal(lockstep.Evaluator(model).run(None, feeds)[0], a @ b, strict=True)
