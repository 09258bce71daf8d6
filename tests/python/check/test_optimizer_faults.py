"""Faults that show only with optimisation on, and differences that are nobody's fault."""

import itertools

import numpy as np
import onnx
import pytest

import lockstep
from faults import Planted, honest, scaled
from graphs import normal, parse, summary


def chain(length):
    layers = ["MatMul (t{}, w)", "Tanh (t{})"]
    nodes = "\n".join(f"[n{i}] t{i + 1} = {layers[i % 2].format(i)}" for i in range(length))
    return parse(f"(float[4,16] t0) => (float[4,16] t{length}) {{ {nodes} }}", w=normal(16, 16) / 4)


@pytest.mark.parametrize("first", [0, 7, 19, 20, 38])
def test_a_bad_fusion_is_blamed_on_its_nodes(first):
    pair = [f"n{first}", f"n{first + 1}"]
    report = lockstep.check(chain(40), None, Planted(pair, scaled(1.01)))
    assert summary(report) == [("wrong", "optimizer", pair)]
    assert report.workaround.level == "off"


@pytest.mark.parametrize("factor", [1, 1.001])
def test_a_large_model_is_judged_beside_its_cleared_run(factor):
    nodes = "[product] p = MatMul (x, w)  [shift] s = Add (p, far)  [back] d = Sub (s, far)  [squash] y = Tanh (d)"
    weights = {"w": normal(1500, 1500) / 40, "far": np.float32([256])}
    model = parse(f"(float[4,1500] x) => (float[4,1500] y) {{ {nodes} }}", **weights)
    pair = ["back", "squash"]
    report = lockstep.check(model, None, Planted(pair, scaled(factor)))
    assert summary(report) == ([] if factor == 1 else [("wrong", "optimizer", pair)])
    assert report.amplifier == "Sub 'back'"
    if factor == 1:
        # Rounding a sum near 256 costs up to 2^-16.
        assert 2**-17 < report.outputs[0].error < report.outputs[0].tolerance < 2**-12


def test_a_bad_fusion_is_found_where_the_outputs_hide_it():
    model = parse(
        "(float[4,9] x) => (int64[4,1] y) { [exp] e = Exp (x)  [root] r = Sqrt (e)  y = ArgMax <axis = 1> (r) }"
    )
    pair = ["exp", "root"]
    assert summary(lockstep.check(model, None, Planted(pair, scaled(1.001)))) == [("wrong", "optimizer", pair)]


def test_several_faults_of_both_kinds_are_all_found():
    planted = [Planted(nodes, scaled(1.05)) for nodes in (["n2", "n3"], ["n9"], ["n14", "n15"])]

    def runtime(model, feeds, optimize):
        for fault in planted:
            model = fault.planted(model, optimize)
        return honest(model, feeds, optimize)

    assert sorted(summary(lockstep.check(chain(20), None, runtime))) == [
        ("wrong", "kernel", ["n9"]),
        ("wrong", "optimizer", ["n14", "n15"]),
        ("wrong", "optimizer", ["n2", "n3"]),
    ]


def test_an_optimiser_that_refuses_is_narrowed_to_its_pattern():
    def runtime(model, feeds, optimize):
        if optimize and {"n4", "n5"} <= {node.name for node in model.graph.node}:
            raise RuntimeError("the fusion went wrong")
        return honest(model, feeds, optimize)

    assert summary(lockstep.check(chain(12), None, runtime)) == [("failed", "optimizer", ["n4", "n5"])]


def test_an_output_that_no_node_explains_has_no_cause():
    def runtime(model, feeds, optimize):
        outputs = honest(model, feeds, optimize)
        return [outputs[0] + 1] if model.doc_string == "whole" else outputs

    model = chain(6)
    model.doc_string = "whole"
    assert summary(lockstep.check(model, None, runtime)) == [("wrong", None, [])]


def test_a_second_run_that_differs_is_wrong():
    class Stateful(lockstep.runtimes.Runtime):
        def prepare(self, model, *, optimize=True, **_):
            runs = itertools.count()

            class Session(lockstep.runtimes.Session):
                def run(self, feeds):
                    fault = Planted(["n3"], scaled(1 + next(runs)))
                    return fault(onnx.load_from_string(model), feeds, optimize)

            return Session()

    assert summary(lockstep.check(chain(6), None, Stateful())) == [("wrong", "kernel", ["n3"])]


def test_one_large_value_does_not_hide_the_rest():
    model = parse("(float[64] x) => (float[64] y) { [exp] e = Exp (x)  [add] y = Add (e, e) }")
    x = normal(64)
    x[0] = 25
    small_ones = np.where(np.arange(64) == 0, 1, 1.01).astype("f")
    report = lockstep.check(model, {"x": x}, Planted(["exp", "add"], scaled(small_ones)))
    assert summary(report) == [("wrong", "optimizer", ["exp", "add"])]


EDGY = parse(
    """(float[64,32] x) => (float[64,32] y) {
        [third] a = Div (x, three)
        [back] b = Mul (a, three)
        [floor] c = Floor (b)
        [dense] d = MatMul (c, w)
        [tanh] y = Tanh (d)
    }""",
    three=np.float32(0.7),
    w=normal(32, 32) / 500,
)
WHOLE_NUMBERS = {"x": np.random.default_rng(0).integers(1, 200, (64, 32)).astype("f")}


def test_a_step_at_its_edge_is_rounding_and_is_named():
    report = lockstep.check(EDGY, WHOLE_NUMBERS, honest)
    assert report.verdict == "ok"
    assert any("Floor 'floor'" in note for note in report.notes)


@pytest.mark.parametrize("pair", [["third", "back"], ["dense", "tanh"]])
def test_a_step_at_its_edge_hides_no_fault_on_either_side(pair):
    assert summary(lockstep.check(EDGY, WHOLE_NUMBERS, Planted(pair, scaled(1.001)))) == [("wrong", "optimizer", pair)]


def test_drift_is_explained_with_the_amplifier_and_a_tolerance():
    model = parse(
        """(float[8,64] x) => (float[8,64] y) {
            [lift] a = Add (x, big)
            [cancel] b = Sub (a, big)
            y = Tanh (b)
        }""",
        big=np.float32(3000.3),
    )
    report = lockstep.check(model, None, honest)
    (output,) = report.outputs
    assert (report.verdict, report.amplifier, output.drifts) == ("ok", "Sub 'cancel'", True)
    assert output.error < output.tolerance < 50 * output.error
    assert "atol=" in str(report)


def test_overflow_in_float16_is_the_models_doing():
    model = parse("(float16[32] x) => (float16[32] y) { [square] s = Mul (x, x)  r = Sqrt (s)  y = Div (r, r) }")
    for runtime in ("onnxruntime", "reference", "lockstep"):
        report = lockstep.check(model, {"x": normal(32, dtype=np.float16) * 500}, runtime)
        assert report.verdict == "ok", str(report)
        assert any("'square' overflows float16" in note for note in report.notes)


def test_a_fusion_may_drop_a_nan_only_where_the_specification_allows():
    def verdicts(op):
        def runtime(model, feeds, optimize):
            outputs = lockstep.Evaluator(model).run(None, feeds)
            fused = optimize and len(model.graph.node) == 2 and len(outputs) == 1
            return [np.nan_to_num(outputs[0])] if fused else outputs

        model = parse(f"(float[3] x) => (float[3] y) {{ a = Neg (x)  y = {op} (a) }}")
        return [f.verdict for f in lockstep.check(model, {"x": np.array([1, np.nan, -1], "f")}, runtime).findings]

    assert (verdicts("Relu"), verdicts("Exp")) == (["unspecified"], ["wrong"])


def test_random_operators_are_judged_by_their_distribution():
    model = parse(
        """(float[4000] x) => (float[4000] y) {
            [draw] r = RandomNormalLike (x)
            [add] s = Add (x, r)
            [tanh] y = Tanh (s)
        }"""
    )
    assert lockstep.check(model, None, honest).verdict == "ok"
    assert summary(lockstep.check(model, None, Planted(["draw"], scaled(3)))) == [("wrong", "kernel", ["draw"])]
    pair = ["add", "tanh"]
    assert summary(lockstep.check(model, None, Planted(pair, scaled(1.01)))) == [("wrong", "optimizer", pair)]


def test_sizes_computed_in_float32_keep_their_float32_value():
    model = parse(
        """(float[N] x) => (float[M] y) {
            size = Shape (x)
            real = Cast <to = 1> (size)
            part = Mul (real, share)
            count = Cast <to = 7> (part)
            y = Slice (x, zero, count)
        }""",
        share=np.float32(0.7),  # A little under 0.7, yet ten times it rounds to 7.
        zero=np.array([0]),
    )
    report = lockstep.check(model, {"x": normal(10)}, honest)
    assert (report.verdict, report.notes, report.outputs[0].type) == ("ok", [], "float32[7]")
