"""Estimators and pipelines, through skl2onnx."""

import numpy as np
import pytest
from skl2onnx import update_registered_converter
from skl2onnx.algebra.onnx_ops import OnnxMul
from sklearn import (
    base,
    cluster,
    compose,
    datasets,
    decomposition,
    ensemble,
    feature_selection,
    impute,
    linear_model,
    mixture,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import Pipeline, make_pipeline, make_union

import lockstep
from graphs import OLD_PYTHON, needs_old_peers
from lockstep import runtimes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X, CLASSES = datasets.load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"])[CLASSES]
TWO = (CLASSES == 1).astype(np.int64)
AMOUNTS = X[:, 0] * X[:, 2]
ROWS = X.astype(np.float32)
Scaler = preprocessing.StandardScaler

PIPELINES = {
    "logistic": (NAMES, Scaler(), linear_model.LogisticRegression()),
    "ridge": (AMOUNTS, preprocessing.PolynomialFeatures(2), linear_model.Ridge()),
    "forest": (CLASSES, Scaler(), ensemble.RandomForestClassifier(10, random_state=0)),
    "boosting": (TWO, preprocessing.MinMaxScaler(), ensemble.GradientBoostingClassifier(n_estimators=10)),
    "tree": (AMOUNTS, preprocessing.RobustScaler(), tree.DecisionTreeRegressor(max_depth=5, random_state=0)),
    "svr": (AMOUNTS, Scaler(), svm.SVR()),
    "svc": (TWO, preprocessing.MaxAbsScaler(), svm.SVC()),
    "mlp": (CLASSES, Scaler(), neural_network.MLPClassifier((8,), max_iter=20, random_state=0)),
    "bayes": (CLASSES, feature_selection.SelectKBest(k=2), naive_bayes.GaussianNB()),
    "kmeans": (None, decomposition.PCA(2), cluster.KMeans(3, n_init=1, random_state=0)),
    "mixture": (None, Scaler(), mixture.GaussianMixture(2, random_state=0)),
    "neighbours": (AMOUNTS, Scaler(), neighbors.KNeighborsRegressor(3)),
    "union": (None, impute.SimpleImputer(), make_union(decomposition.PCA(2), preprocessing.Normalizer())),
    "columns": (
        TWO,
        compose.make_column_transformer((Scaler(), [0, 1]), (preprocessing.Binarizer(threshold=1.5), [2, 3])),
        linear_model.SGDClassifier(loss="log_loss", random_state=0),
    ),
}


@pytest.fixture(scope="module")
def runtime():
    with runtimes.resolve("onnxruntime") as shared:
        yield shared


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_raises_no_false_alarm(name, runtime):
    target, *steps = PIPELINES[name]
    # The rows that it was not fitted on fall exactly on thresholds, which lie midway between the others.
    model = make_pipeline(*steps).fit(X[::2], None if target is None else target[::2])
    report = lockstep.check_export(model, ROWS, [15, 18, 21], runtime=runtime)
    assert [(result.opset, result.verdict) for result in report.results] == [(15, "ok"), (18, "ok"), (21, "ok")], str(
        report
    )
    assert "rows=1" in report.trials


@pytest.mark.parametrize("target", [TWO, CLASSES], ids=["two", "three"])
@pytest.mark.parametrize("kind", [svm.LinearSVC, svm.SVC, linear_model.RidgeClassifier])
def test_scores_that_are_no_probabilities(kind, target, runtime):
    report = lockstep.check_export(kind().fit(X, target), ROWS, runtime=runtime)
    assert report.verdict == "ok", str(report)


def test_float64_weights_that_cancel_are_rounding(runtime):
    """The mean, once written as float32, is off by a thousandth of the spread."""
    far = X + 30000
    model = make_pipeline(decomposition.PCA(2), linear_model.LinearRegression()).fit(far, AMOUNTS)
    report = lockstep.check_export(model, far.astype(np.float32), runtime=runtime)
    assert report.verdict == "ok", str(report)
    assert "rounding of its constants" in str(report)


def test_text_float64_lists_and_maps(runtime):
    words = NAMES[:, None]
    assert lockstep.check_export(preprocessing.OneHotEncoder().fit(words), words, runtime=runtime).verdict == "ok"
    model = linear_model.LogisticRegression().fit(X, NAMES)
    assert lockstep.check_export(model, X[:5].tolist(), ops="LogisticRegression", runtime=runtime).verdict == "ok"
    report = lockstep.check_export(model, ROWS, options={"options": {"zipmap": True}}, ops="ZipMap", runtime=runtime)
    assert report.verdict == "ok", str(report)


def test_a_data_frame_gives_an_input_for_each_column(runtime):
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"length": ROWS[:, 0], "width": ROWS[:, 1], "kind": NAMES})
    columns = compose.make_column_transformer(
        (Scaler(), ["length", "width"]), (preprocessing.OneHotEncoder(), ["kind"])
    )
    report = lockstep.check_export(
        make_pipeline(columns, linear_model.Ridge()).fit(table, AMOUNTS), table, runtime=runtime
    )
    assert report.verdict == "ok", str(report)
    assert [info.name for info in report.results[0].model.graph.input] == ["length", "width", "kind"]


class Triple(base.TransformerMixin, base.BaseEstimator):
    def fit(self, x, y=None):
        self.fitted_ = True
        return self

    def transform(self, x):
        return 3 * x


def convert_wrongly(scope, operator, container):
    factor = np.array([3.0003], np.float32)
    node = OnnxMul(operator.inputs[0], factor, op_version=container.target_opset, output_names=operator.outputs[:1])
    node.add_to(scope, container)


def same_shape(operator):
    operator.outputs[0].type = operator.inputs[0].type


def test_a_wrong_converter_is_named(runtime):
    update_registered_converter(Triple, "Triple", same_shape, convert_wrongly)
    features = Pipeline([("scale", Scaler()), ("triple", Triple())])
    model = Pipeline([("features", features), ("fit", linear_model.Ridge())]).fit(X, AMOUNTS)
    report = lockstep.check_export(model, ROWS, 18, runtime=runtime)
    assert [(finding.verdict, finding.cause) for finding in report.findings] == [("wrong", "exporter")]
    assert (report.layer.path, report.layer.class_name, report.layer.file) == ("features.triple", "Triple", __file__)


def test_a_missing_converter_is_named(runtime):
    model = make_pipeline(Scaler(), preprocessing.FunctionTransformer(np.sinc), linear_model.Ridge()).fit(X, AMOUNTS)
    report = lockstep.check_export(model, ROWS, runtime=runtime)
    assert (report.verdict, report.layer.path) == ("failed", "functiontransformer")


@needs_old_peers
def test_onnxruntime_1_26_mislabels_a_forest_of_two_classes():
    model = ensemble.RandomForestClassifier(10, random_state=0).fit(X, TWO)
    report = lockstep.check_export(model, ROWS, runtime=f"onnxruntime@{OLD_PYTHON}")
    assert [(finding.verdict, finding.cause) for finding in report.findings] == [("wrong", "kernel")], str(report)
    assert report.findings[0].details[0].op_type == "TreeEnsembleClassifier"


def test_an_estimator_must_be_fitted():
    with pytest.raises(lockstep.LockstepError, match="not fitted"):
        lockstep.check_export(Scaler(), ROWS)
