"""The random operators: their seeds, and their rules on ONNX Runtime's draws."""

import numpy as np
import pytest

import lockstep
from helpers import assert_agrees, node_model, random_array

X = random_array([100, 200])


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("RandomNormal", [], {"shape": [20000], "mean": 5.0, "scale": 0.01}),
        ("RandomNormalLike", [X], {"dtype": 11}),
        ("RandomUniform", [], {"shape": [20000], "low": -3.0, "high": 1e6}),
        ("RandomUniformLike", [X], {}),
        ("Multinomial", [X], {"sample_size": 100}),
        ("Dropout", [X, np.float32(0.2), np.True_], {"outputs": 2}),
    ],
)
def test_honest_draws_pass(op, inputs, attributes):
    assert_agrees(*node_model(op, inputs, opset=21, **attributes))


@pytest.mark.parametrize(("exact", "seed", "repeats"), [(False, None, False), (True, None, True), (False, 1.5, True)])
def test_only_native_runs_without_a_seed_differ(exact, seed, repeats):
    evaluator = lockstep.Evaluator(node_model("RandomUniform", [], opset=21, shape=[16], seed=seed)[0], exact=exact)
    assert np.array_equal(evaluator.run(None, {}), evaluator.run(None, {})) == repeats


@pytest.mark.parametrize(("op", "method"), [("RandomUniform", "rand"), ("RandomNormal", "randn")])
def test_a_whole_seed_gives_numpys_numbers(op, method):
    model, _ = node_model(op, [], opset=21, shape=[9], seed=7.0, dtype=11)
    expected = getattr(np.random.RandomState(7), method)(9)
    np.testing.assert_allclose(lockstep.Evaluator(model).run(None, {})[0], expected, rtol=1e-14)
