"""On random graphs in awkward surroundings, no gross fault passes and no honest run is blamed.

`python bench/planted.py --show SEED` and `--show-honest SEED` print a trial that a failure names.
"""

import numpy as np
import onnx
import pytest

import planting
from planting.truth import Truth

BATCH = 100  # Few enough to share among workers, and enough for a share of 95% to mean something.


@pytest.mark.parametrize("first", range(0, 300, BATCH))
@pytest.mark.parametrize("honest", [False, True], ids=["faults", "honest"])
def test_no_verdict_is_false_and_nearly_all_are_right(honest, first):
    results = list(planting.outcomes(range(first, first + BATCH), honest=honest))
    assert len(results) == BATCH
    assert not (lines := planting.shortfalls(results)), "\n".join(lines)


@pytest.mark.parametrize(
    ("draw", "seed", "verdicts"),
    [
        pytest.param(planting.honest_trial, 20104, {"ok"}, id="a small jump before a mean"),
        pytest.param(planting.honest_trial, 21628, {"ok"}, id="the Log of what is shown as zero"),
        pytest.param(planting.honest_trial, 51587, {"imprecise", "incomplete"}, id="float16 weights change a length"),
        pytest.param(planting.honest_trial, 870294, {"imprecise"}, id="float16 operands cancel"),
        pytest.param(planting.faulty_trial, 2196, {"wrong", "incomplete"}, id="one row beside outliers"),
        pytest.param(planting.faulty_trial, 25805, {"wrong", "incomplete"}, id="labels after float16 sums"),
        pytest.param(planting.faulty_trial, 50535, {"wrong"}, id="one row after a quantiser that is left open"),
    ],
)
def test_rare_surroundings(draw, seed, verdicts):
    assert draw(seed).judge().verdict in verdicts


@pytest.mark.parametrize("draw", [planting.faulty_trial, planting.honest_trial])
def test_a_trial_is_a_valid_model_and_a_function_of_its_seed(draw):
    for seed in range(10):
        first, second = draw(seed), draw(seed)
        onnx.checker.check_model(first.model, full_check=True)
        assert (str(first), first.model) == (str(second), second.model)
        np.testing.assert_equal(first.feeds, second.feeds)


def test_only_a_large_change_in_defined_elements_is_gross():
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> g (float[16,8] x) => (int64[16,1] label, float[16,8] floor) {'
        " label = ArgMax<axis=1>(x) floor = Floor(x) negated = Neg(x) }"
    )
    rng = np.random.default_rng(0)
    x = rng.standard_normal((16, 8)).astype(np.float32)
    x[:4, 0], x[4] = np.nan, np.arange(1, 9)
    truth = Truth(model, {"x": x}, 2.0**-20, rng)

    def is_gross(name, rows, change):
        got = truth.right[name].copy()
        got[rows] = change(got[rows])
        return truth.is_gross(name, got)

    assert is_gross("negated", 8, lambda y: y * -1.5)
    assert not is_gross("negated", slice(None), lambda y: y * 1.05)
    assert is_gross("label", slice(8, 12), lambda y: (y + 4) % 8)
    assert not is_gross("label", slice(0, 4), lambda y: (y + 4) % 8)
    assert is_gross("floor", 8, lambda y: y - 1)
    assert not is_gross("floor", 4, lambda y: y - 1)
