"""Tree ensembles against the libraries that trained them, and against ONNX Runtime."""

from functools import partial

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pytest
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from scipy import special
from sklearn import ensemble

import lockstep
from helpers import assert_agrees, node_model
from ml_models import FEATURES, in_both_precisions, table, target

TYPES = [("X", FloatTensorType([None, FEATURES]))]
SKLEARN = {"n_estimators": 10, "random_state": 0}
LIGHTGBM = {"n_estimators": 12, "verbose": -1, "n_jobs": 1, "min_data_per_group": 5, "min_child_samples": 5}
XGBOOST = {"n_estimators": 12, "n_jobs": 1}

# Each has its classifier, its regressor, their options, and the share of missing values that its converter handles.
FAMILIES = {
    "random forest": (ensemble.RandomForestClassifier, ensemble.RandomForestRegressor, SKLEARN, 0),
    "extra trees": (ensemble.ExtraTreesClassifier, ensemble.ExtraTreesRegressor, {"max_depth": 5, **SKLEARN}, 0),
    "boosting": (ensemble.GradientBoostingClassifier, ensemble.GradientBoostingRegressor, SKLEARN, 0),
    "histograms": (
        ensemble.HistGradientBoostingClassifier,
        ensemble.HistGradientBoostingRegressor,
        {"max_iter": 6},
        0.1,
    ),
    "lightgbm": (lightgbm.LGBMClassifier, lightgbm.LGBMRegressor, LIGHTGBM, 0.1),
    "xgboost": (xgboost.XGBClassifier, xgboost.XGBRegressor, XGBOOST, 0.1),
}


def fit(family, classes):
    classifier, regressor, options, missing = FAMILIES[family]
    x = table(500, 1, missing)
    estimator = (classifier if classes else regressor)(**options)
    if family == "lightgbm":
        estimator.fit(x, target(x, classes), categorical_feature=[5])
        model = onnxmltools.convert_lightgbm(estimator, initial_types=TYPES, zipmap=False)
    elif family == "xgboost":
        model = onnxmltools.convert_xgboost(estimator.fit(x, target(x, classes)), initial_types=TYPES)
    else:
        estimator.fit(x, target(x, classes))
        model = skl2onnx.to_onnx(estimator, x[:1], options={"zipmap": False} if classes else None)
    for output in model.graph.output:
        output.type.tensor_type.ClearField("shape")  # LightGBM's converter declares one label, whatever the batch.
    return estimator, model, table(300, 2, missing)


@pytest.mark.parametrize("family", FAMILIES)
def test_regressors_agree_with_their_library(family):
    estimator, model, x = fit(family, None)
    for (y,) in in_both_precisions(model, {"X": x}):
        np.testing.assert_allclose(y[:, 0], estimator.predict(x), atol=3e-6)
    assert_agrees(model, {"X": x})


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("family", FAMILIES)
def test_classifiers_agree_with_their_library(family, classes):
    estimator, model, x = fit(family, classes)
    for labels, probabilities in in_both_precisions(model, {"X": x}):
        np.testing.assert_allclose(probabilities, estimator.predict_proba(x), atol=1e-6)
        np.testing.assert_array_equal(labels, estimator.predict(x))
    assert_agrees(model, {"X": x})


def test_the_bits_depend_on_neither_the_batch_nor_the_threads():
    _, model, _ = fit("xgboost", None)
    x = table(3000, 3, 0.1)
    evaluator = lockstep.Evaluator(model, threads=1)
    (whole,) = evaluator.run(None, {"X": x})
    np.testing.assert_array_equal(lockstep.Evaluator(model, threads=3).run(None, {"X": x})[0], whole)
    for rows in (1, 20):
        np.testing.assert_array_equal(evaluator.run(None, {"X": x[:rows]})[0], whole[:rows])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda labels, scores: (1 - labels, scores),
        lambda labels, scores: ((scores[:, 1] > 0).astype(np.int64), scores),
        lambda labels, scores: (labels, scores * np.float32(1.001)),
    ],
    ids=["flipped labels", "a probability read as a margin", "scaled scores"],
)
def test_faults_in_a_two_class_forest_are_wrong(spoil):
    _, model, x = fit("random forest", 2)

    def runtime(part, feeds, optimize):
        return list(spoil(*lockstep.Evaluator(part).run(None, feeds)))

    assert lockstep.check(model, {"X": x}, runtime=runtime).verdict == "wrong"


def complete_trees(random, dtype, targets, trees=5, depth=3):
    """TreeEnsemble's attributes, with every mode but those in which ONNX Runtime departs from the specification."""
    inner, count = 2**depth - 1, trees * (2**depth - 1)
    tree, node = np.divmod(np.arange(count), inner)
    attributes = {}
    for side, child in (("true", 2 * node + 1), ("false", 2 * node + 2)):
        leaf = child >= inner
        attributes[f"nodes_{side}leafs"] = leaf.astype(int).tolist()
        attributes[f"nodes_{side}nodeids"] = np.where(
            leaf, tree * (inner + 1) + child - inner, tree * inner + child
        ).tolist()
    leaves = trees * (inner + 1)
    return attributes | {
        "n_targets": targets,
        "tree_roots": list(range(0, count, inner)),
        "nodes_modes": onnx.numpy_helper.from_array(random.integers(0, 5, count).astype(np.uint8)),
        "nodes_featureids": random.integers(0, 3, count).tolist(),
        "nodes_splits": onnx.numpy_helper.from_array(random.integers(-2, 3, count).astype(dtype)),
        "nodes_missing_value_tracks_true": random.integers(0, 2, count).tolist(),
        "leaf_targetids": random.integers(0, targets, leaves).tolist(),
        "leaf_weights": onnx.numpy_helper.from_array(random.uniform(0.01, 0.19, leaves).astype(dtype)),
    }


def random_ensemble(aggregate, transform, dtype=np.float32):
    random = np.random.default_rng(aggregate)
    x = random.choice([-2, -1, 0, 0.5, 1, 2, np.nan], size=(70, 3)).astype(dtype)
    options = {"aggregate_function": aggregate, "post_transform": transform}
    return node_model("TreeEnsemble", [x], opset=5, domain="ai.onnx.ml", **options, **complete_trees(random, dtype, 3))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("aggregate", range(4))
def test_every_aggregate_against_onnxruntime(aggregate, dtype):
    assert_agrees(*random_ensemble(aggregate, 0, dtype))


@pytest.mark.parametrize("transform", [3, 4], ids=["SOFTMAX_ZERO", "PROBIT"])
def test_transforms_against_onnxruntime(transform):
    # Its PROBIT is an approximation, and PROBIT of zero is no number.
    assert_agrees(*random_ensemble(1, transform), allow=["imprecise", "unspecified"] if transform == 4 else [])


# ONNX Runtime 1.32 takes 1 for LOGISTIC and 2 for SOFTMAX, so here the specification decides.
@pytest.mark.parametrize(
    ("transform", "function"), [(1, partial(special.softmax, axis=1)), (2, special.expit), (4, special.ndtri)]
)
def test_transforms_against_scipy(transform, function):
    model, feeds = random_ensemble(1, 0, np.float64)
    (raw,) = lockstep.Evaluator(model).run(None, feeds)
    for (y,) in in_both_precisions(*random_ensemble(1, transform, np.float64)):
        np.testing.assert_allclose(y, function(raw), rtol=1e-14, atol=1e-15)
