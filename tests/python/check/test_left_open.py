"""What the specification leaves open is granted, and a fault beside it is still found."""

import re
from pathlib import Path

import numpy as np
import onnx.defs
import pytest

import lockstep
import operator_docs
from decoders import grouped
from graphs import normal, parse
from helpers import node_model
from lockstep import _core
from lockstep._check.judging import judge_rounding
from lockstep._model.loading import to_model
from open_cases import CASES

needs_our_onnx = pytest.mark.skipif(
    onnx.defs.onnx_opset_version() != _core.newest_opset(""), reason="the engine is built on another release of onnx"
)


@needs_our_onnx
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.operator)
def test_another_reading_is_granted_and_nothing_else(case):
    assert f"| {case.name} | {case.reason()} |" in operator_docs.OPEN_PAGE.read_text()
    if case.wrong is not None:
        assert case.report(case.wrong).verdict == "wrong"


@needs_our_onnx
def test_the_page_is_current():
    assert operator_docs.OPEN_PAGE.read_text() == operator_docs.render_open(), "run tools/operator_docs.py"


def test_every_reason_in_the_rules_is_on_the_page():
    # Those that are not given straight to `unspecified` are known by their words.
    literal = r'((?:"(?:[^"\\\n]|\\.)*"\s*)+)'
    words = re.compile("left open|the specification|the documentation|not defined|may be broadcast")
    reasons = set()
    for path in (Path(__file__).parents[3] / "src" / "ops").rglob("*.*"):
        for call, pieces in re.findall(r"(::unspecified\(\s*)?" + literal, re.sub("//.*", "", path.read_text())):
            text = "".join(re.findall('"(.*?)"', pieces))
            if call or words.search(text):
                reasons.add(text)
    page = operator_docs.OPEN_PAGE.read_text()
    assert {reason for reason in reasons if f"| {reason} |" not in page} == {
        "the operator is internal to Lockstep",
        # Their nodes have bodies, which the examples of the page have not. test_bodies.py tries them.
        "the values past the end of a sequence are undefined",
        "the softmax of a row that is masked throughout is undefined",
    }


def with_one(value, *shape):
    x = normal(*shape)
    x.flat[3] = value
    return x


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        ("Relu", [with_one(np.nan, 4, 8)], {}),
        ("Softmax", [with_one(np.inf, 4, 8)], {}),
        ("ReduceMax", [with_one(np.nan, 1, 8)], {}),
        ("MaxPool", [with_one(np.nan, 1, 1, 8)], {"kernel_shape": [8]}),
        ("TopK", [with_one(np.nan, 1, 8), np.array([3])], {"outputs": 2}),
        ("Unique", [with_one(np.nan, 8)], {}),
        ("OneHot", [with_one(np.nan, 8), np.int64(3), np.float32([2, 5])], {}),
        ("ScatterND", [normal(1), np.zeros((2, 1), np.int64), normal(2, seed=1)], {}),
        ("Mod", [normal(8), normal(8, seed=1)], {}),
        ("AveragePool", [normal(1, 2, 12)], {"kernel_shape": [1], "strides": [6], "auto_pad": "SAME_UPPER"}),
        ("ConvTranspose", [normal(1, 2, 4), normal(2, 2, 1)], {"strides": [3], "auto_pad": "SAME_UPPER"}),
        ("AffineGrid", [normal(1, 2, 3), np.array([1, 1, 1, 5])], {"align_corners": 1}),
        ("Attention", [*(normal(1, 1, 3, 4, seed=seed) for seed in range(3)), np.zeros(1, np.float32)], {}),
    ],
)
def test_one_open_element_hides_no_gross_fault(op, inputs, options):
    def runtime(model, feeds, _):
        first, *rest = lockstep.Evaluator(model).run(None, feeds)
        return [np.nan_to_num(first, nan=7) * np.float32(-1.5), *rest]

    assert lockstep.check(*node_model(op, inputs, opset=24, **options), runtime).verdict == "wrong"


def test_parameters_per_channel_need_a_spatial_batch_normalization():
    model = parse(
        "(float[2,3,4] x) => (float[2,3,4] y) { [norm] y = BatchNormalization <spatial=0> (x, one, zero, zero, one) }",
        opset=7,
        one=np.ones(3, np.float32),
        zero=np.zeros(3, np.float32),
    )
    x = normal(2, 3, 4)
    with pytest.raises(lockstep.LockstepError, match=r"'norm'.*spatial=0.*\[3,4\], but has \[3\]"):
        lockstep.check(model, {"x": x}, "onnxruntime")
    # MXNet's exporter wrote such models, and they still run.
    np.testing.assert_allclose(lockstep.Evaluator(model).run(None, {"x": x})[0], x, rtol=1e-4)


def test_what_is_open_stays_out_of_the_test_of_the_whole_tensor():
    model = grouped(dtype=np.float16)
    empty = np.zeros((1, 1, 0, 16), np.float16)
    feeds = {"input_ids": np.arange(64)[None] % 8, "attention_mask": (np.arange(64) < 24)[None].astype(np.int64)}
    feeds |= {"past_key": empty, "past_value": empty}
    right = lockstep.Evaluator(model).run(None, feeds)[0]
    first = judge_rounding(to_model(model), feeds, {"logits": right})
    # Each of them is within its own bound.
    shift = np.float16(0.6 * first.outputs[0].tolerance)

    def verdict(tokens):
        got = right.copy()
        got[:, tokens] += shift
        return judge_rounding(to_model(model), feeds, {"logits": got}).verdict

    assert verdict(slice(24, None)) != "wrong"
    assert verdict(slice(None)) == "wrong"
