"""The string operators against Python's own strings, scikit-learn and ONNX Runtime."""

import numpy as np
import skl2onnx
from hypothesis import given
from hypothesis import strategies as st
from skl2onnx.common.data_types import StringTensorType
from sklearn.feature_extraction.text import CountVectorizer

import lockstep
from helpers import assert_agrees, node_model, seeded
from ml_models import in_both_precisions


@seeded(40)
@given(st.lists(st.text("ab, \té", max_size=8), max_size=4), st.sampled_from(["", ",", "a,", "é"]), st.integers(-1, 3))
def test_split_is_pythons(texts, delimiter, most):
    options = {"delimiter": delimiter, "maxsplit": most if most >= 0 else None}
    model, feeds = node_model("StringSplit", [np.array(texts, dtype=object)], opset=20, outputs=2, **options)
    pieces, counts = lockstep.Evaluator(model).run(None, feeds)
    expected = [text.split(delimiter, most) if delimiter else text.strip().split(None, most) for text in texts]
    assert [row[:count].tolist() for row, count in zip(pieces, counts, strict=True)] == expected


@seeded(40)
@given(st.integers(0, 2**32), st.sampled_from(["TF", "IDF", "TFIDF"]), st.integers(1, 3), st.integers(0, 2))
def test_n_grams_against_onnxruntime(seed, mode, shortest, skips):
    random = np.random.default_rng(seed)
    grams = [np.unique(random.integers(0, 3, size=(4, length)), axis=0) for length in (1, 2, 3)]
    count = sum(map(len, grams))
    model, feeds = node_model(
        "TfIdfVectorizer",
        [random.integers(0, 4, size=(3, random.integers(1, 40)))],
        opset=20,
        mode=mode,
        min_gram_length=shortest,
        max_gram_length=int(random.integers(shortest, 4)),
        max_skip_count=skips,
        pool_int64s=np.concatenate([gram.ravel() for gram in grams]).tolist(),
        ngram_counts=[0, grams[0].size, grams[0].size + grams[1].size],
        ngram_indexes=random.permutation(count).tolist(),
        weights=random.random(count).tolist(),
    )
    assert_agrees(model, feeds)


def test_a_converted_count_vectorizer():
    documents = ["the cat sat on the mat", "the dog sat", "cat and dog and cat"]
    vectorizer = CountVectorizer(ngram_range=(1, 2)).fit(documents)
    converted = skl2onnx.to_onnx(vectorizer, initial_types=[("X", StringTensorType([None, 1]))])
    (node,) = (node for node in converted.graph.node if node.op_type == "TfIdfVectorizer")
    text = "the cat and the dog sat on the cat"
    model, feeds = node_model("TfIdfVectorizer", [np.array([text.split()], dtype=object)], opset=20)
    model.graph.node[0].attribute.extend(node.attribute)
    for (y,) in in_both_precisions(model, feeds):
        np.testing.assert_array_equal(y, vectorizer.transform([text]).toarray())
