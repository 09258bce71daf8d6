"""com.microsoft's Tokenizer against ONNX Runtime and scikit-learn."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper
from skl2onnx import to_onnx
from sklearn.feature_extraction.text import CountVectorizer

from lockstep import Evaluator, LockstepError

MODES = [{"tokenexp": pattern} for pattern in (r"\w+", r"\b\w\w+\b", "a|ab", ".")]
MODES += [{"separators": listed} for listed in ([" "], [",", " +"], ["ab", "b"], [""])]


def tokenizer(**attributes):
    node = helper.make_node("Tokenizer", ["x"], ["y"], domain="com.microsoft", pad_value="#", **attributes)
    graph = helper.make_graph(
        [node], "g", *([helper.make_tensor_value_info(n, TensorProto.STRING, None)] for n in "xy")
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text("ab ,é", max_size=8), max_size=3), st.sampled_from(MODES), st.booleans(), st.integers(1, 2))
def test_agrees_with_onnxruntime(texts, mode, mark, shortest):
    by_character = mode in ({"tokenexp": "."}, {"separators": [""]})
    model = tokenizer(mark=mark, mincharnum=1 if by_character else shortest, **mode)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    for x in (np.array(texts, object), np.array([texts], object)):
        assert_array_equal(Evaluator(model).run(None, {"x": x})[0], session.run(None, {"x": x})[0], strict=True)


def test_a_count_vectorizer_gives_scikit_learns_counts():
    corpus = np.array(["The first text, and the shortest.", "A second text: is the text longer?"])
    vectorizer = CountVectorizer().fit(corpus)
    (counts,) = Evaluator(to_onnx(vectorizer, corpus, target_opset=18)).run(None, {"X": corpus})
    assert_array_equal(counts, vectorizer.transform(corpus).toarray())


@pytest.mark.parametrize(("mode", "message"), [({}, "exactly one of"), ({"tokenexp": "("}, "not valid RE2")])
def test_bad_attributes_are_refused(mode, message):
    with pytest.raises(LockstepError, match=message):
        Evaluator(tokenizer(mark=0, mincharnum=1, **mode))
