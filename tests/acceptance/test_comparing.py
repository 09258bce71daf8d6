"""`diff` and `precision` on MiniLM, with the copies that ONNX Runtime's tools make of it."""

from copy import deepcopy

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import corpus
import faults
import lockstep
from graphs import needs_published, summary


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


def converted_as_printed(model, report):
    text, scope = str(report), {"model": deepcopy(model)}
    exec(text[text.index("node_block_list = ") :], scope)
    return scope["model"]


def test_the_list_repairs_a_minilm_that_overflows():
    path, feeds = corpus.large_model("minilm")
    assert lockstep.precision(path, feeds).verdict == "ok"

    # The layer norm that follows undoes this scaling in float32, but its squares overflow float16.
    model = onnx.load(path)
    table = next(each for each in model.graph.initializer if each.dims[0] == 30522)
    table.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(table) * 1e4, table.name))
    report = lockstep.precision(model, feeds)
    assert report.unblocked[0].gap.relative > 0.5
    assert report.node_block_list == [f"/embeddings/LayerNorm/{op}" for op in ("Pow", "ReduceMean_1", "Add", "Sqrt")]

    halved = converted_as_printed(model, report)
    (right,) = lockstep.Evaluator(model, exact=True).run(None, feeds)
    for runner in (lockstep.Evaluator(halved), onnxruntime.InferenceSession(halved.SerializeToString())):
        assert np.abs(runner.run(None, feeds)[0] - right).max() <= report.max_error * np.abs(right).max()


@needs_published
def test_the_list_repairs_magika_whose_layer_norm_overflows():
    ((_, model, feeds),) = corpus.published(["magika"])
    report = lockstep.precision(model, feeds)
    assert [name.rpartition("/")[2] for name in report.node_block_list] == ["Sum_1", "truediv_1"]
    assert summary(lockstep.diff(model, faults.in_float16(model), feeds))[0][2] == report.node_block_list[:1]
    assert lockstep.diff(model, converted_as_printed(model, report), feeds).verdict == "imprecise"


@needs_published
def test_halved_weights_that_cancel_are_no_alarm():
    ((_, model, feeds),) = corpus.published(["openseeface-detection"])
    assert lockstep.diff(model, faults.in_float16(model), feeds).verdict == "imprecise"
