"""ONNX Runtime's bugs in elementwise operators, reductions, data movement, control flow, strings and random draws."""

import numpy as np


def test_integer_pow_goes_through_float64(confirm_wrong):
    model = "g (int64[1] x, int64[1] n) => (int64[1] y) { y = Pow(x, n) }"
    confirm_wrong(model, {"x": np.array([3]), "n": np.array([39])}, np.array([3**39]))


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


def test_string_split_knows_no_whitespace_but_the_space(confirm_wrong):
    model = "g (string[1] x) => (string[1,?] y, int64[1] n) { y, n = StringSplit(x) }"
    words = "a\tb\nc".split()  # noqa: SIM905
    confirm_wrong(model, {"x": np.array(["a\tb\nc"], object)}, [np.array([words], object), np.array([len(words)])])


def test_bernoulli_draws_ones_with_the_chance_of_zeros(confirm_wrong):
    model = "g (float[1000] p) => (float[1000] y) { y = Bernoulli(p) }"
    confirm_wrong(model, {"p": np.full(1000, 0.9, np.float32)}, lambda outputs: abs(outputs[0].mean() - 0.9) < 0.1)
