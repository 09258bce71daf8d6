"""`diff` and `precision` on MiniLM, with the copies that ONNX Runtime's tools make of it."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime.transformers.float16 import convert_float_to_float16

import corpus
import lockstep
from graphs import summary


@pytest.mark.parametrize(
    ("copy", "verdict"), [("optimized", "ok"), ("fused", "ok"), ("float16", "imprecise"), ("uint8", "wrong")]
)
def test_the_copies_of_minilm(copy, verdict):
    original, feeds = corpus.large_model("minilm")
    report = lockstep.diff(original, corpus.large_model(f"minilm.{copy}")[0], feeds)
    assert (report.verdict, report.weights) == (verdict, []), str(report)


@pytest.mark.parametrize(("shape", "position"), [((384, 1536), 3), ((384,), 20), ((30522, 384), 0)])
def test_one_altered_element_in_the_optimised_copy_is_found(shape, position):
    original, feeds = corpus.large_model("minilm")
    copy = onnx.load(corpus.large_model("minilm.optimized")[0])
    weight = [each for each in copy.graph.initializer if tuple(each.dims) == shape][position]
    array = numpy_helper.to_array(weight).copy()
    array.flat[100] += 0.01
    weight.CopyFrom(numpy_helper.from_array(array, weight.name))

    report = lockstep.diff(original, copy, feeds)
    assert summary(report) == [("wrong", None, [node.name for node in copy.graph.node if weight.name in node.input])]
    assert [(change.name, change.gap.changed) for change in report.weights] == [(weight.name, 1)]


def test_the_list_for_minilm_holds_through_the_real_converter():
    path, feeds = corpus.large_model("minilm")
    whole = lockstep.precision(path, feeds)
    assert whole.verdict == "ok"
    report = lockstep.precision(path, feeds, max_error=0.9 * whole.outputs[0].gap.relative)
    assert 0 < len(report.node_block_list) < report.node_count / 4
    assert not report.needs_cast_removal

    halved = convert_float_to_float16(onnx.load(path), keep_io_types=True, node_block_list=report.node_block_list)
    (right,) = lockstep.Evaluator(path, exact=True).run(None, feeds)
    (got,) = lockstep.Evaluator(halved).run(None, feeds)
    assert np.abs(got - right).max() <= report.max_error * np.abs(right).max()
