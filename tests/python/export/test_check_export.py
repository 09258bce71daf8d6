"""`check_export` on a framework that a user has added."""

import functools
import json
import pickle
import random
import types

import numpy as np
import pytest

import lockstep
from export.tape import Layer, Tape, Traced, apply, peek, runtime_with_wrong_tanh
from lockstep import cases, runtimes
from lockstep.export import Dim, Inputs, TrainingModeWarning, arguments, graphs, variations
from lockstep.testing import CheckFailure, assert_export

X = np.random.default_rng(0).random((3, 4), np.float32)
check = functools.partial(lockstep.check_export, runtime=runtimes.resolve("lockstep", isolate=False), framework="tape")


class Step(Layer):
    def __init__(self, function):
        self.function = function

    def forward(self, x):
        return self.function(x)


class Pair(Layer):
    def __init__(self, first, second):
        self.first, self.second = first, second

    def forward(self, x):
        return self.second(self.first(x))


def tanh(x):
    return apply("Tanh", x)


def inside(function):
    return Pair(Step(lambda x: apply("Mul", x, 2)), Pair(Step(function), Step(tanh)))


def test_a_sound_export():
    report = lockstep.check_export(
        Step, X, [13, 18], function=tanh, dynamic_shapes={"x": {0: "n"}}, ops=["Tanh", "taped"]
    )
    assert (report.verdict, report.framework, report.findings) == ("ok", "tape", [])
    assert [result.opset for result in report.results] == [13, 18]
    assert {"fresh values", "n=1", "n=4", "n=6"} <= set(report.trials)
    assert str(report).startswith("OK  Step from tape on onnxruntime")


FAULTS = {
    "branch on a sum": lambda x: apply("Add", x, 1 if peek(x).sum() > 0 else 2),
    "branch on an extreme": lambda x: apply("Add", x, 1 if peek(x).max() > 10 else 2),
    "branch on smallness": lambda x: apply("Add", x, 1 if np.abs(peek(x)).max() < 0.5 else 2),
    "frozen value": lambda x: apply("Mul", x, peek(x).mean()),
    "frozen size": lambda x: apply("Mul", x, 1 / len(peek(x))),
    "size of one": lambda x: apply("Add", x, 1 if len(peek(x)) == 1 else 2),
    "slightly wrong": lambda x: apply("Mul", x, 0.10001 if isinstance(x, Traced) else 0.1),
    "wrong type": lambda x: apply("Add", x, 1, exported_as=("Cast", {"to": 11})),
    "wrong shape": lambda x: apply("Add", x, 1, exported_as=("Flatten", {"axis": 0})),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_layer_at_fault_is_named(name):
    report = check(inside(FAULTS[name]), X, dynamic_shapes={0: "n"})
    finding = report.findings[0]
    assert (report.verdict, finding.cause, finding.nodes) == ("wrong", "exporter", [])
    assert (finding.layer.path, finding.layer.class_name, finding.layer.file) == ("second.first", "Step", __file__)
    assert finding.layer.line == Step.forward.__code__.co_firstlineno
    assert json.loads(report.to_json())["findings"][0]["layer"]["path"] == "second.first"


def test_nothing_is_squeezed():
    report = check(lambda x: apply("Add", x, 1, exported_as=("Squeeze", {})), X[:1])
    assert report.findings[0].reason == "the graph gives float32[4], but the model float32[1,4]"


def test_a_fault_in_the_runtime():
    report = check(inside(tanh), X, runtime=runtime_with_wrong_tanh)
    assert {(finding.verdict, finding.cause, finding.details[0].op_type) for finding in report.findings} == {
        ("wrong", "kernel", "Tanh")
    }
    assert report.layer is None


def test_an_export_that_raises_or_changes_the_opset():
    report = check(inside(lambda x: apply("Add", x, x.sum())), X)
    assert (report.verdict, report.findings[0].cause, report.layer.path) == ("failed", "exporter", "second.first")
    assert "AttributeError" in report.findings[0].reason
    report = check(tanh, X, [11, 13])
    assert [result.verdict for result in report.results] == ["failed", "ok"]
    assert report.findings[0].reason == "opset 11 was asked for, but the graph has opset 13"


def test_a_missing_operator():
    report = check(tanh, X, ops=["Tanh", "Tan"])
    assert report.verdict == "failed"
    assert "has Tan (the nearest: Tanh)" in report.findings[0].reason


def test_the_frameworks_own_rounding_is_no_fault():
    def lossy(x):
        return apply("Mul", x, 3) if isinstance(x, Traced) else ((x + 1000) - 1000) * 3

    report = check(lossy, X)
    assert report.verdict == "ok"
    assert "in float64 it agrees" in str(report)
    assert check(lambda x: apply("Mul", lossy(x), 1.01 if isinstance(x, Traced) else 1), X).verdict == "wrong"


def test_a_random_model_whose_draw_was_frozen():
    report = check(lambda x: apply("Add", x, np.float32(np.random.rand() + isinstance(x, Traced))), X)
    assert "random" in report.findings[0].reason


def test_a_tolerance_replaces_the_bound():
    assert check(FAULTS["slightly wrong"], X, rtol=1e-3).verdict == "ok"
    assert check(FAULTS["slightly wrong"], X, rtol=1e-5).findings[0].cause == "exporter"
    strict = check(lambda x: tanh(apply("Mul", x, 0.1)), X, atol=0)
    assert (strict.verdict, strict.findings[0].cause) == ("wrong", None)
    assert "rounding explains it" in str(strict)


def test_inputs_and_outputs_nest():
    def function(pair, batch, factor, scalar):
        return {
            "a": [apply("Add", pair[0], pair[1][0]), None],
            "b": (apply("Mul", apply("Mul", batch["x"], factor), scalar),),
        }

    inputs = ([X, (X[0],)], {"x": X, "mode": "text"}, 2, np.float32(0.5))
    report = check(function, inputs, dynamic_shapes={"pair": [{0: Dim("n", 2, 5)}], "batch_x": ["n", None]})
    assert report.verdict == "ok"
    assert [info.name for info in report.results[0].model.graph.input] == ["pair_0", "pair_1_0", "batch_x", "scalar"]
    assert [title for title in report.trials if "=" in title] == ["n=2", "n=4", "n=5"]
    assert check(lambda pair: apply("Add", *pair), [X, X]).verdict == "ok"
    assert check(lambda batch: tanh(batch["x"]), {"x": X}).verdict == "ok"
    assert check(lambda y, x: apply("Add", x, y), {"x": X, "y": X[0]}).verdict == "ok"


def test_inputs_outside_the_domain_are_left_out():
    def positive_only(x):
        assert (peek(x) >= 0).all() and len(peek(x)) > 1
        return tanh(x)

    report = check(positive_only, X, dynamic_shapes=[[0]])
    assert report.verdict == "ok"
    assert "negated values" not in report.trials and "x_0=2" in report.trials


def test_made_up_values_keep_the_structure_of_the_given_ones():
    offsets, index = np.array([0, 2, 5, 9]), np.array([[0, 0, 0], [7, 7, 7]], np.uint8)
    mask, bias = np.tril(np.ones((4, 4), bool)), np.array([0.5, -np.inf, 1, np.finfo(np.float32).min], np.float32)
    for variation in variations.of_values(Inputs((offsets, index, mask, bias)), 0):
        a, b, c, d = variation.candidates[0][1].args
        assert a[0] == 0 and (np.diff(a) > 0).all() and a[-1] <= 9
        assert (b[0] != b[1]).all() and b.max() <= 7 and b.dtype == np.uint8
        assert (c.sum(1) == mask.sum(1)).all() and c[:, 0].all()
        assert (d[1::2] == bias[1::2]).all() and d[0] != bias[0]


def test_training_mode_warns():
    model = Step(tanh)
    model.training = True
    with pytest.warns(TrainingModeWarning, match="Step is in training mode"):
        assert check(model, X).verdict == "ok"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opsets": []}, "opsets must be"),
        ({"opsets": ["18"]}, "opsets must be"),
        ({"rtol": -1}, "rtol must be"),
        ({"seed": -1}, "the seed must be"),
        ({"exporter": "other"}, "the exporter is 'other'"),
        ({"framework": "other"}, "no framework 'other'"),
        ({"dynamic_shapes": {"y": [0]}}, "'y' is no tensor; the tensors are 'x'"),
        ({"dynamic_shapes": {"x": [2]}}, "no axis 2"),
        ({"dynamic_shapes": {"x": ["n", "n"]}}, "'n' is 3, but 4 in 'x'"),
        ({"dynamic_shapes": {"x": {0: Dim("n", 5)}}}, "out of its range"),
        ({"dynamic_shapes": 3}, "expected a dict or a list"),
        ({"inputs": "text"}, "tape cannot run Step on the inputs"),
        ({"typo": 1}, "built already, so it cannot take typo"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(lockstep.LockstepError, match=message):
        check(Step(tanh), **{"inputs": X, **options})


def test_dynamic_shapes_may_cover_a_container():
    axes = arguments.dynamic_axes(Inputs(([X, X], np.array(1.0)), parameters=("pair",)), {"pair": {-2: "n"}})
    assert axes == [{0: Dim("n")}, {0: Dim("n")}, {}]


def test_a_subject_of_no_framework():
    with pytest.raises(lockstep.LockstepError, match="pass framework="):
        lockstep.check_export(lambda x: x, X)


@pytest.mark.parametrize("name", ["frozen size", "wrong type"])
def test_a_failure_is_kept_as_a_case_that_fails_again(name, tmp_path):
    with pytest.raises(CheckFailure, match=r"second\.first") as caught:
        assert_export(inside(FAULTS[name]), X, dynamic_shapes={0: "n"}, runtime="lockstep")
    assert "WRONG" in str(pickle.loads(pickle.dumps(caught.value)))
    (folder,) = caught.value.report.save(tmp_path)
    inputs, outputs = cases.load_data_sets(folder)[caught.value.report.findings[0].data_set]
    assert lockstep.check(folder, inputs, outputs=outputs).verdict == "wrong"
    assert "second.first" in next(tmp_path.glob("*/report.html")).read_text()


def frozen_difference(a, b):
    return apply("Add", apply("Add", apply("Mul", a, 0), 1), len(peek(a)) - len(peek(b)))


def test_a_name_that_is_a_formula_follows_the_other_sizes():
    shapes = [["past"], ["seq"], ["past + 2*seq"]]
    report = check(
        lambda a, b, c: (tanh(a), tanh(b), tanh(c)), (X[:1], X[:2], np.resize(X, (5, 4))), dynamic_shapes=shapes
    )
    assert report.verdict == "ok" and {"past=2, past + 2*seq=6", "seq=1, past + 2*seq=3"} <= set(report.trials)
    assert not [title for title in report.trials if title.startswith("past + ")]


def test_unnamed_sizes_may_be_one_but_named_ones_may_not():
    report = check(frozen_difference, (X, X), dynamic_shapes=[[0], [0]])
    assert report.verdict == "ok" and "only while these sizes change together: a_0, b_0" in str(report)
    assert "a_0=1, b_0=1" in report.trials and "a_0=1" not in report.trials
    assert check(frozen_difference, (X, X), dynamic_shapes=[["m"], ["n"]]).verdict == "wrong"
    square = check(lambda x: apply("Add", x, len(peek(x)) - peek(x).shape[1]), X[:, :3], dynamic_shapes=[[0, 1]])
    assert square.verdict == "wrong"


def test_a_size_may_be_the_sum_of_two():
    def step(past, new, mask):
        return apply("Add", mask, len(peek(mask)) - len(peek(past)) - len(peek(new)))

    for past, new in ((3, 2), (3, 3)):
        inputs = (X[:past], X[:new], np.resize(X, (past + new, 4)))
        for shapes in ([["past"], ["new"], ["total"]], {0: True}):
            assert check(step, inputs, dynamic_shapes=shapes).verdict == "ok"


@pytest.mark.parametrize("name", ["frozen size", "size of one"])
def test_no_tie_hides_a_frozen_size(name):
    """The first two must agree for the model to run, and their 3 happens to be the third's 2 and a fixed 1."""

    def function(x, y, z, w):
        return apply("Add", FAULTS[name](x), y), tanh(z), tanh(w)

    assert check(function, (X, X, X[:2], X[:1]), dynamic_shapes=[[0], [0], [0]]).verdict == "wrong"


def test_the_callers_objects_and_generators_stay_as_they_were():
    def function(x, state):
        state.calls += 1
        return {"y": apply("Add", x, state.calls), "state": state if not isinstance(x, Traced) else None}

    state, before = types.SimpleNamespace(calls=0), (random.getstate(), np.random.get_state()[1].tolist())
    report = check(function, (X, state))
    assert report.verdict == "ok" and state.calls == 0
    assert before == (random.getstate(), np.random.get_state()[1].tolist())
    assert "Left out of the graph, as neither tensors nor numbers: output['state'] (SimpleNamespace)." in report.notes
    assert [(entry.kind, entry.tensor) for entry in report.unjudged] == [("left-out", "output['state']")]


def test_no_error_of_the_layer_search_escapes(monkeypatch):
    def conform(self, model, outputs, graph):
        if isinstance(model, Step):
            raise RuntimeError("only in the search")
        return outputs

    monkeypatch.setattr(Tape, "conform", conform)
    report = check(inside(FAULTS["slightly wrong"]), X)
    assert (report.verdict, report.layer.path) == ("wrong", "second")


def test_a_graph_too_large_for_a_message_goes_by_file(monkeypatch, tmp_path):
    monkeypatch.setattr(graphs, "_LARGEST_MESSAGE", 1024)
    weight = np.linspace(0, 1, 1024, dtype=np.float32).reshape(256, 1, 4)
    assert check(lambda x: apply("Mul", x, weight), X, vary=False).verdict == "ok"
    report = check(lambda x: apply("Mul", x, weight + isinstance(x, Traced)), X, vary=False)
    (folder,) = report.save(tmp_path)
    assert report.verdict == lockstep.check(folder, outputs=folder).verdict == "wrong"
    assert report.results[0].model.graph.node[0].attribute[0].t.raw_data == (weight + 1).tobytes()
