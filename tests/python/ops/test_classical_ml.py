"""The other ai.onnx.ml operators, in real scikit-learn pipelines and on maps."""

import numpy as np
import onnx
import pytest
import skl2onnx
from skl2onnx.common import data_types
from sklearn import compose, feature_extraction, impute, linear_model, preprocessing, svm
from sklearn.pipeline import make_pipeline

import lockstep
from helpers import assert_agrees
from ml_models import in_both_precisions, table, target

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

KERNELS = ["linear", "poly", "rbf", "sigmoid"]


@pytest.mark.parametrize("classes", [2, 4])
def test_a_pipeline_with_string_labels(classes):
    x, unseen = table(200, 1), table(60, 2)
    x[::7, 0] = unseen[::5, 0] = np.nan
    columns = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), preprocessing.Normalizer()), [0, 1, 2]),
        (preprocessing.Normalizer("l1"), [1, 3]),
        (preprocessing.Binarizer(threshold=0.5), [4]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False), [5]),
    )
    pipeline = make_pipeline(columns, linear_model.LogisticRegression())
    pipeline.fit(x, np.array(["a", "b", "c", "d"])[target(x, classes)])
    model = skl2onnx.to_onnx(pipeline, x[:1])
    for labels, maps in in_both_precisions(model, {"X": unseen}):
        assert labels.tolist() == pipeline.predict(unseen).tolist()
        probabilities = [[row[name] for name in pipeline.classes_] for row in maps]
        np.testing.assert_allclose(probabilities, pipeline.predict_proba(unseen), atol=1e-6)
    assert_agrees(model, {"X": unseen})


@pytest.mark.parametrize(
    "estimator", [linear_model.Ridge(), svm.LinearSVR(), *(svm.SVR(kernel=k, coef0=0.5) for k in KERNELS)], ids=str
)
def test_regressors(estimator):
    x, unseen = table(150, 1), table(70, 2)
    model = skl2onnx.to_onnx(estimator.fit(x, target(x)), x[:1])
    for (y,) in in_both_precisions(model, {"X": unseen}):
        np.testing.assert_allclose(y[:, 0], estimator.predict(unseen), atol=1e-4)
    assert_agrees(model, {"X": unseen})


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", KERNELS)
def test_support_vector_classifiers(kernel, classes, probability):
    x, unseen = table(120, 1), table(70, 2)
    estimator = svm.SVC(kernel=kernel, probability=probability, decision_function_shape="ovo", random_state=0)
    model = skl2onnx.to_onnx(estimator.fit(x, target(x, classes)), x[:1], options={"zipmap": False})
    model.graph.output[1].type.tensor_type.ClearField("shape")  # It says one score per class, not one per pair.
    expected = estimator.predict_proba(unseen) if probability else estimator.decision_function(unseen)
    for labels, scores in in_both_precisions(model, {"X": unseen}):
        np.testing.assert_array_equal(labels, estimator.predict(unseen))
        np.testing.assert_allclose(scores[:, 0] if expected.ndim == 1 else scores, expected, atol=1e-4)
    assert_agrees(model, {"X": unseen})


@pytest.mark.parametrize("estimator", [svm.SVR(), svm.SVR(kernel="poly"), linear_model.Ridge()], ids=str)
def test_scaled_scores_are_wrong(estimator):
    x = table(150, 1)
    model = skl2onnx.to_onnx(estimator.fit(x, target(x)), x[:1])

    def runtime(part, feeds, optimize):
        return [y * np.float32(1.001) for y in lockstep.Evaluator(part).run(None, feeds)]

    # The first node is the model proper; a Cast may follow.
    assert model.graph.node[0].name in lockstep.check(model, {"X": x}, runtime=runtime).findings[0].nodes


def test_ordinal_encoding_of_strings():
    encoder = preprocessing.OrdinalEncoder().fit(np.array([["b", "x"], ["a", "y"], ["é", "x"]]))
    x = np.array([["é", "y"], ["a", "x"]], dtype=object)
    model = skl2onnx.to_onnx(encoder, initial_types=[("X", data_types.StringTensorType([None, 2]))])
    for (y,) in in_both_precisions(model, {"X": x}):
        np.testing.assert_array_equal(y, encoder.transform(x))


def test_dictionaries():
    vectorizer = feature_extraction.DictVectorizer(sparse=False).fit([{"a": 1.0, "b": 2.0}, {"z": 3.0}])
    kind = data_types.DictionaryType(data_types.StringTensorType([1]), data_types.FloatTensorType([1]))
    model = skl2onnx.to_onnx(vectorizer, initial_types=[("X", kind)])
    for row in ({"z": 0.5, "unknown": 1.0, "a": -2.0}, {}):
        for (y,) in in_both_precisions(model, {"X": row}):
            np.testing.assert_array_equal(y, vectorizer.transform([row]))


def cast_map(values, attributes):
    header = '<ir_version: 8, opset_import: ["" : 17, "ai.onnx.ml" : 1]>'
    return onnx.parser.parse_model(
        f"{header} g (map(int64, {values}) x) => (y) {{ y = ai.onnx.ml.CastMap {attributes} (x) }}"
    )


@pytest.mark.parametrize(
    ("values", "attributes", "given", "expected"),
    [
        ("float", "", {5: 1.5, 2: -2.5}, [-2.5, 1.5]),
        ("float", '<cast_to="TO_INT64", map_form="SPARSE", max_map=4>', {3: 1.5, 1: -2.5}, [0, -2, 0, 1]),
        ("string", "", {1: "1e3", 0: "-0.5"}, [-0.5, 1000]),
        ("string", '<cast_to="TO_INT64">', {0: "9007199254740993"}, [9007199254740993]),
        ("string", '<cast_to="TO_STRING">', {1: "b", 0: "a"}, ["a", "b"]),
    ],
)
def test_cast_map(values, attributes, given, expected):
    for (y,) in in_both_precisions(cast_map(values, attributes), {"x": given}):
        assert y.tolist() == [expected]


@pytest.mark.parametrize(
    ("values", "attributes", "given", "message"),
    [
        ("float", '<map_form="SPARSE", max_map=2>', {2: 1.0}, "the key 2 does not fit"),
        ("string", "", {0: "many"}, "'many' is no float32"),
    ],
)
def test_cast_map_refusals(values, attributes, given, message):
    with pytest.raises(lockstep.LockstepError, match=message):
        lockstep.Evaluator(cast_map(values, attributes)).run(None, {"x": given})
