"""Nodes inside If, Loop, Scan and functions."""

import numpy as np
import pytest

import lockstep
from faults import Planted, honest, scaled, then
from graphs import normal, parse, summary

BRANCHES = parse(
    """(bool which, float[8] x) => (float[8] y) {
        [if] y = If (which) <
            then_branch = yes () => (float[8] a) { [exp] e = Exp (x)  [neg] a = Neg (e) },
            else_branch = no () => (float[8] b) { [tanh] b = Tanh (x) }>
    }"""
)
LOOP = parse(
    """(int64 trips, float[4,4] x) => (float[4,4] y, float[N,4,4] all) {
        [loop] y, all = Loop (trips, , x) <
            body = body (int64 i, bool go, float[4,4] h) => (bool on, float[4,4] g, float[4,4] d) {
            on = Identity (go)
            [dense] d = MatMul (h, w)
            [tanh] g = Tanh (d)
        }>
    }""",
    w=normal(4, 4) / 2,
)
SCAN = parse(
    """(float[3] start, float[6,3] x) => (float[3] end, float[6,3] y) {
        [scan] end, y = Scan (start, x) <num_scan_inputs = 1,
            body = body (float[3] s, float[3] v) => (float[3] t, float[3] e) {
            [add] t = Add (s, v)
            [exp] e = Exp (t)
        }>
    }"""
)
CALLS = parse(
    """(float[8] x) => (float[8] y) { [call] y = custom.Leaky <slope = 0.3> (x) }
    <domain: "custom", opset_import: ["": 17]>
    Leaky <slope> (p) => (q) { [leak] l = LeakyRelu <alpha: float = @slope> (p)  [exp] q = Exp (l) }"""
)
CASES = {
    "if": (BRANCHES, {"which": np.array(True), "x": normal(8)}, ["exp", "neg"], "if/then_branch/"),
    "loop": (LOOP, {"trips": np.array(20), "x": normal(4, 4)}, ["dense", "tanh"], "loop/body[0]/"),
    "scan": (SCAN, {"start": normal(3), "x": normal(6, 3)}, ["exp"], "scan/body[0]/"),
    "function": (CALLS, {"x": normal(8)}, ["leak", "exp"], "call/"),
}


@pytest.mark.parametrize("name", CASES)
def test_a_node_in_a_body_is_named_by_its_path(name, tmp_path):
    model, feeds, nodes, path = CASES[name]
    assert lockstep.check(model, feeds).verdict == "ok"
    report = lockstep.check(model, feeds, Planted(nodes[-1:], scaled(1.01)), reproducer=tmp_path)
    assert summary(report) == [("wrong", "kernel", nodes[-1:])]
    (finding,) = report.findings
    assert finding.details[0].path == path + nodes[-1]
    assert (finding.reproducer.confirmed, finding.reproducer.model.node_count) == (True, 1)


@pytest.mark.parametrize("name", ["if", "loop", "function"])
def test_a_bad_fusion_in_a_body_is_found(name):
    model, feeds, nodes, path = CASES[name]
    report = lockstep.check(model, feeds, Planted(nodes, scaled(1.01)))
    # The loop hands out the tensor between the two, so nothing is fused there.
    assert summary(report) == ([] if name == "loop" else [("wrong", "optimizer", nodes)])
    assert all(node.path.startswith(path) for finding in report.findings for node in finding.details)


def test_a_fault_in_a_late_iteration_is_found_there():
    runtime = Planted(["add"], then("Min", np.float32(10.5)))
    x = np.zeros((6, 3), "f")
    x[5] = 20
    report = lockstep.check(SCAN, {"start": normal(3), "x": x}, runtime)
    assert [finding.details[0].path for finding in report.findings] == ["scan/body[5]/add"]


def test_a_fault_in_the_control_flow_itself_is_blamed_on_it():
    model, feeds, _, _ = CASES["loop"]
    assert summary(lockstep.check(model, feeds, Planted(["loop"], scaled(1.01)))) == [("wrong", "kernel", ["loop"])]


def test_branches_that_no_data_set_reaches_are_listed():
    yes, no = ({"which": np.array(which), "x": normal(8)} for which in (True, False))
    assert lockstep.check(BRANCHES, yes, honest).unreached == ["if/else_branch"]
    assert lockstep.check(LOOP, {"trips": np.array(0), "x": normal(4, 4)}, honest).unreached == ["loop/body"]
    report = lockstep.check(BRANCHES, [yes, no], Planted(["tanh"], scaled(2)))
    assert (report.unreached, report.data_sets, report.findings[0].data_set) == ([], 2, 1)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "ok"), (2, "wrong")])
def test_an_empty_output_of_a_loop_excuses_no_other(factor, verdict):
    def runtime(model, feeds, optimize):
        outputs = honest(model, feeds, optimize)
        return [outputs[0] * np.float32(factor), np.zeros(0, "f")]

    assert lockstep.check(LOOP, {"trips": np.array(0), "x": normal(4, 4)}, runtime).verdict == verdict


@pytest.mark.parametrize(("step", "verdict"), [(3, "ok"), (1, "wrong")])
def test_a_scan_is_open_only_past_the_end_of_a_sequence(step, verdict):
    model = parse(
        """(int64[1] lengths, float[1,4,2] x) => (float[1,4,2] y) {
            y = Scan (lengths, x) <num_scan_inputs = 1, body = body (float[2] v) => (float[2] e) { e = Exp (v) }> }""",
        opset=8,
    )

    def runtime(part, feeds, _optimize):
        outputs = lockstep.Evaluator(part).run(None, feeds)
        if "lengths" in feeds:
            outputs[0][0, step] = 7
        return outputs

    assert lockstep.check(model, {"lengths": np.array([2]), "x": normal(1, 4, 2)}, runtime).verdict == verdict


def test_a_loop_says_that_it_was_sampled():
    model, feeds, _, _ = CASES["loop"]
    assert [(entry.kind, entry.nodes) for entry in lockstep.check(model, feeds).unjudged] == [("sampled", ["loop"])]
