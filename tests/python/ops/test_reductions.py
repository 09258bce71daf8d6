"""Reductions, rankings, scans and Einsum against ONNX Runtime."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lockstep
from helpers import assert_agrees, node_model, random_array, seeded

FLOATS = [np.float32, np.float32, np.float64]
# Sizes on both sides of a vector's.
SHAPES = st.lists(st.sampled_from([1, 2, 3, 9, 33]), min_size=1, max_size=4).filter(lambda shape: np.prod(shape) < 4000)
REDUCTIONS = ["Sum", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp", "Prod", "Max", "Min"]


def axis_of(shape):
    return st.integers(-len(shape), len(shape) - 1)


@pytest.mark.parametrize("kind", REDUCTIONS)
@seeded(25)
@given(data=st.data(), shape=SHAPES, dtype=st.sampled_from([*FLOATS, np.float16]), opset=st.sampled_from([11, 13, 18]))
def test_reduce(kind, data, shape, dtype, opset):
    x = random_array(shape, dtype)
    x = {"LogSum": np.abs(x), "Prod": 1 + x / 16, "LogSumExp": 30 * x}.get(kind, x)
    axes = data.draw(st.lists(axis_of(shape), unique_by=lambda axis: axis % len(shape)))
    inputs, attributes = [x], {"keepdims": data.draw(st.integers(0, 1))}
    if opset >= (13 if kind == "Sum" else 18):
        inputs.append(np.array(axes, np.int64))
        attributes["noop_with_empty_axes"] = data.draw(st.integers(0, 1))
    elif axes:
        attributes["axes"] = axes
    assert_agrees(*node_model(f"Reduce{kind}", inputs, opset=opset, **attributes))


@seeded(40)
@given(data=st.data(), shape=SHAPES, kind=st.sampled_from(["Sum", "Mean", "L1", "L2", "SumSquare", "Max", "Min"]))
def test_reduce_integers(data, shape, kind):
    x = random_array(shape, data.draw(st.sampled_from([np.int32, np.int64])))
    axes = np.array([data.draw(axis_of(shape))])
    assert_agrees(*node_model(f"Reduce{kind}", [x, axes], opset=18))


@seeded()
@given(data=st.data(), shape=SHAPES, op=st.sampled_from(["ArgMax", "ArgMin"]), last=st.integers(0, 1))
def test_arg_extremes(data, shape, op, last):
    x = random_array(shape, np.int32).astype(data.draw(st.sampled_from([*FLOATS, np.int32])))  # With many ties.
    assert_agrees(*node_model(op, [x], opset=13, axis=data.draw(axis_of(shape)), select_last_index=last))


@seeded()
@given(data=st.data(), shape=SHAPES | st.just([2, 2000]), largest=st.integers(0, 1), ordered=st.integers(0, 1))
def test_top_k(data, shape, largest, ordered):
    x = np.round(random_array(shape) * 8).astype(data.draw(st.sampled_from([*FLOATS, np.int64])))
    axis = data.draw(axis_of(shape))
    k = np.array([data.draw(st.integers(1, min(shape[axis], 12)))])
    assert_agrees(*node_model("TopK", [x, k], opset=11, outputs=2, axis=axis, largest=largest, sorted=ordered))


@seeded(40)
@given(data=st.data(), shape=SHAPES, op=st.sampled_from(["CumSum", "CumProd"]), flags=st.integers(0, 3))
def test_scans(data, shape, op, flags):
    x = 1 + random_array(shape, data.draw(st.sampled_from(FLOATS))) / 4
    axis = np.array(data.draw(axis_of(shape)))
    assert_agrees(*node_model(op, [x, axis], opset=26, exclusive=flags % 2, reverse=flags // 2))


@seeded(120)
@given(data=st.data(), dtype=st.sampled_from([*FLOATS, np.int64]), explicit=st.booleans(), batched=st.booleans())
def test_einsum(data, dtype, explicit, batched):
    sizes = {label: data.draw(st.sampled_from([1, 2, 3, 7])) for label in "abcD"}
    terms = data.draw(st.lists(st.text("abcD", min_size=1, max_size=3), min_size=1, max_size=3))
    batches = [[data.draw(st.sampled_from([1, 2]))] if batched else [] for _ in terms]
    inputs = [random_array(batches[i] + [sizes[c] for c in term], dtype, i) for i, term in enumerate(terms)]
    dots = "..." if batched else ""
    equation = ",".join(dots + term for term in terms)
    if explicit:
        equation += "->" + "".join(data.draw(st.lists(st.sampled_from("".join(terms)), unique=True))) + dots
    # ONNX Runtime may refuse upper-case labels.
    assert_agrees(
        *node_model("Einsum", inputs, opset=12, equation=equation), allow=["failed"] if "D" in equation else []
    )


@seeded(20)
@given(batch=st.lists(st.integers(1, 3), max_size=2), size=st.integers(1, 24), rank_deficient=st.booleans())
def test_det(batch, size, rank_deficient):
    x = random_array([*batch, size, size])
    if rank_deficient:
        x[..., 0] = x[..., -1] / 3
    assert_agrees(*node_model("Det", [x], opset=11))


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.float32, 3e38), (np.float32, 1e-30), (np.float64, 1.7e308), (np.float64, 1e-200)]
)
@pytest.mark.parametrize("op", ["ReduceMean", "ReduceL2"])
def test_a_result_within_range_survives_a_sum_that_is_not(op, dtype, size):
    x = np.array([[0.6 * size, 0.7 * size], [3, 4]], dtype)
    model, feeds = node_model(op, [x], opset=13, axes=[1], keepdims=0)
    expected = [0.65 * size, 3.5] if op == "ReduceMean" else [0.85**0.5 * size, 5]
    np.testing.assert_allclose(lockstep.Evaluator(model).run(None, feeds)[0], expected, rtol=1e-6)
    assert_agrees(model, feeds, allow=["unspecified"])


@pytest.mark.parametrize(
    ("op", "attributes", "size", "expected"),
    [
        ("GlobalLpPool", {}, 1e30, [5e30]),
        ("GlobalLpPool", {}, 1e-30, [5e-30]),
        ("MeanVarianceNormalization", {"axes": [2]}, 1e30, [1, -1]),
    ],
)
def test_so_does_a_norm(op, attributes, size, expected):
    model, feeds = node_model(op, [np.float32([[[3 * size, -4 * size]]])], opset=18, **attributes)
    np.testing.assert_allclose(lockstep.Evaluator(model).run(None, feeds)[0].ravel(), expected, rtol=1e-6)


def test_so_does_a_deviation_in_float64():
    x = np.float64([[3e300, -4e300], [1e308, 1e308]])
    model, feeds = node_model("MeanVarianceNormalization", [x], opset=18, axes=[1])
    np.testing.assert_allclose(lockstep.Evaluator(model).run(None, feeds)[0], [[1, -1], [0, 0]])


@pytest.mark.parametrize(("largest", "verdict"), [(951, "unspecified"), (100, "wrong")])
def test_log_sum_exp_may_overflow_only_where_its_definition_does(largest, verdict):
    model, feeds = node_model("ReduceLogSumExp", [np.float32([largest, 3])], opset=18)
    (finding,) = lockstep.check(model, feeds, lambda *_: [np.float32([np.inf])]).findings
    assert finding.verdict == verdict
