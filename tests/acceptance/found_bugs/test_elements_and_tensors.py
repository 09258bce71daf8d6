"""ONNX Runtime's bugs in elementwise operators, reductions, data movement, control flow, strings and random draws."""

import math

import numpy as np
import pytest


def test_integer_pow_goes_through_float64(confirm_wrong):
    model = "g (int64[1] x, int64[1] n) => (int64[1] y) { y = Pow(x, n) }"
    confirm_wrong(model, {"x": np.array([3]), "n": np.array([39])}, np.array([3**39]))


def test_integer_shrink_goes_through_float32(confirm_wrong):
    model = "g (int32[1] x) => (int32[1] y) { y = Shrink(x) }"
    x = np.int32([2**24 + 1])
    confirm_wrong(model, {"x": x}, x)


def test_cast_like_ignores_the_round_mode(confirm_wrong):
    """The fault is inherited: the operator's function body in onnx does not pass the attribute on."""
    model = """<ir_version: 12, opset_import: ["": 24]>
    g (float[1] x) => (float[1] y) {
        like = Cast<to = 24>(x)
        power = CastLike<round_mode = "down">(x, like)
        y = Cast<to = 1>(power)
    }"""
    confirm_wrong(model, {"x": np.float32([9])}, np.float32([2 ** math.floor(math.log2(9))]))


@pytest.mark.parametrize(
    ("op", "values", "reduce"),
    [
        ("ReduceSum", [2**53, 1], sum),
        ("ReduceL1", [2**53, 1], sum),
        ("ReduceMean", [2**53, 2**53 + 2], lambda values: sum(values) // len(values)),
        ("ReduceProd", [2**27 + 1, 2**27 + 1], math.prod),
        ("ReduceSumSquare", [2**27, 1], lambda values: sum(value**2 for value in values)),
    ],
)
def test_int64_reductions_go_through_float64(confirm_wrong, op, values, reduce):
    model = f"g (int64[2] x) => (int64[1] y) {{ y = {op}(x) }}"
    confirm_wrong(model, {"x": np.array(values)}, np.array([reduce(values)]))


def test_integer_log_sum_exp_drops_every_term_but_the_largest(confirm_wrong):
    model = "g (int32[100] x) => (int32[1] y) { y = ReduceLogSumExp(x) }"
    x = np.int32([5] + [4] * 99)
    confirm_wrong(model, {"x": x}, lambda outputs: abs(outputs[0].item() - np.log(np.exp(x).sum())) < 1)


def test_gather_copies_only_the_first_string_of_each_slice(confirm_wrong):
    model = "g (string[2,2] x, int64[1] i) => (string[1,2] y) { y = Gather(x, i) }"
    x, i = np.array([["a", "b"], ["c", "d"]], object), np.array([1])
    confirm_wrong(model, {"x": x, "i": i}, x[i])


def test_backward_slice_takes_the_largest_end_for_the_smallest(confirm_wrong):
    model = """g (float[3] x, int64[1] start, int64[1] end, int64[1] step) => (float[?] y) {
        y = Slice(x, start, end, "", step)
    }"""
    x, end = np.float32([1, 2, 3]), 2**63 - 1
    feeds = {"x": x, "start": np.array([2]), "end": np.array([end]), "step": np.array([-1])}
    confirm_wrong(model, feeds, x[2:end:-1])


def test_nonzero_gives_a_scalar_one_coordinate(confirm_wrong):
    model = "g (float x) => (int64[?,?] y) { y = NonZero(x) }"
    x = np.array(5, np.float32)
    confirm_wrong(model, {"x": x}, np.argwhere(x).T)


def test_unique_aborts_on_empty_slices(confirm_crash):
    model = "g (float[2,0] x) => (float[?,0] y) { y = Unique<axis = 0>(x) }"
    x = np.zeros((2, 0), np.float32)
    confirm_crash(model, {"x": x}, np.unique(x, axis=0))


def test_split_to_sequence_heeds_keepdims_beside_a_split(confirm_wrong):
    model = "g (float[2,3] x, int64 size) => (seq(float[]) y) { y = SplitToSequence<keepdims = 0>(x, size) }"
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    confirm_wrong(model, {"x": x, "size": np.array(1)}, [np.split(x, 2)])


def test_for_loop_heeds_the_condition_of_its_body(confirm_wrong):
    """With a trip count and no condition, the specification's table has the body's condition ignored."""
    model = """g (int64 trips, float x) => (float y) {
        y = Loop(trips, "", x) <body = twice (int64 i, bool going, float a) => (bool never, float b) {
            never = Less(i, i)
            b = Add(a, a)
        }>
    }"""
    confirm_wrong(model, {"trips": np.array(3), "x": np.array(1, np.float32)}, np.float32(2**3))


def test_string_split_knows_no_whitespace_but_the_space(confirm_wrong):
    model = "g (string[1] x) => (string[1,?] y, int64[1] n) { y, n = StringSplit(x) }"
    x = np.array(["a\tb\nc"], object)
    words = x[0].split()
    confirm_wrong(model, {"x": x}, [np.array([words], object), np.array([len(words)])])


def test_bernoulli_draws_ones_with_the_chance_of_zeros(confirm_wrong):
    model = "g (float[1000] p) => (float[1000] y) { y = Bernoulli(p) }"
    confirm_wrong(model, {"p": np.full(1000, 0.9, np.float32)}, lambda outputs: abs(outputs[0].mean() - 0.9) < 0.1)
