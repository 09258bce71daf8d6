"""Bad fusions that leave no trace in the outputs, and what a check says when it could not look for them."""

import itertools
import time

import numpy as np
import onnx
import pytest

import lockstep
from decoders import grouped
from faults import Planted, honest, scaled
from graphs import normal, parse, summary
from lockstep.runtimes import Runtime, RuntimeFailure, Session

LAYERS = ["MatMul ({}, w)", "Add ({}, bias)", "Tanh ({})", "LayerNormalization ({}, gain)"]
FEEDS = {"ids": np.arange(8)}


def classifier(length, rows=16):
    nodes = "  ".join(f"[n{i}] t{i + 1} = {LAYERS[i % 4].format(f't{i}')}" for i in range(length))
    text = (
        f"(int64[8] ids) => (int64[8,1] y) {{ t0 = Gather (table, ids)  {nodes}  y = ArgMax <axis = 1> (t{length}) }}"
    )
    return parse(text, table=(rows, 16), w=normal(16, 16) / 4, bias=(16,), gain=np.ones(16, "f"))


def is_fused(model, names):
    """Whether the nodes feed one another, with no tensor between them exposed."""
    nodes = {node.name: node for node in model.graph.node}
    shown = {output.name for output in model.graph.output}
    return nodes.keys() >= set(names) and all(
        nodes[a].output[0] in nodes[b].input and nodes[a].output[0] not in shown for a, b in itertools.pairwise(names)
    )


def fusing(names, factor=1.01, dtype=np.float32):
    def run(model, feeds, optimize):
        if optimize and is_fused(model, names):
            model = Planted(names[-1:], scaled(factor, dtype)).planted(model, True)
        return honest(model, feeds, False)

    return run


@pytest.mark.parametrize("length", range(2, 13))
@pytest.mark.parametrize("last", [14, 19, 27])  # Before a norm, a product and the ArgMax.
def test_a_hidden_fusion_of_up_to_twelve_nodes_is_found(length, last):
    names = [f"n{i}" for i in range(last - length + 1, last + 1)]
    assert summary(lockstep.check(classifier(28), FEEDS, fusing(names))) == [("wrong", "optimizer", names)]


def test_a_longer_one_takes_a_thorough_check():
    names = [f"n{i}" for i in range(8, 28)]
    reports = [lockstep.check(classifier(28), FEEDS, fusing(names), thorough=flag) for flag in (False, True)]
    assert [summary(report) for report in reports] == [[], [("wrong", "optimizer", names)]]


def test_the_size_of_a_model_does_not_matter():
    names = ["n1", "n2", "n3"]
    report = lockstep.check(classifier(4, rows=200_000), FEEDS, fusing(names))
    assert (summary(report), report.screened) == ([("wrong", "optimizer", names)], 6)


def test_a_fusion_across_the_end_of_a_span_is_found():
    names = [f"n{i}" for i in range(1994, 2003)]  # A span ends after 2,000 nodes.
    assert summary(lockstep.check(classifier(2010), FEEDS, fusing(names))) == [("wrong", "optimizer", names)]


def test_a_hidden_fusion_in_a_branch_is_found():
    model = parse(
        """(bool which, float[4,8] x) => (int64[4,1] y) { [if] y = If (which) <
            then_branch = yes () => (int64[4,1] a) {
                [exp] e = Exp (x)  [root] r = Sqrt (e)  a = ArgMax <axis = 1> (r) },
            else_branch = no () => (int64[4,1] b) { b = ArgMin <axis = 1> (x) }> }"""
    )
    report = lockstep.check(model, {"which": np.array(True), "x": normal(4, 8)}, fusing(["exp", "root"]))
    assert [[node.path for node in finding.details] for finding in report.findings] == [
        ["if/then_branch/exp", "if/then_branch/root"]
    ]


def test_a_node_with_a_nan_stays_in_the_search():
    def runtime(model, feeds, optimize):
        outputs = lockstep.Evaluator(model).run(None, feeds)
        return [np.nan_to_num(outputs[0]) * factor] if optimize and is_fused(model, ["neg", "relu"]) else outputs

    model = parse("(float[64] x) => (float[64] y) { [neg] a = Neg (x)  [relu] y = Relu (a) }")
    x = np.where(np.arange(64) == 3, np.nan, normal(64)).astype("f")
    factor = 1
    assert lockstep.check(model, {"x": x}, runtime).verdict == "ok"
    factor = 2
    assert summary(lockstep.check(model, {"x": x}, runtime)) == [("wrong", "optimizer", ["neg", "relu"])]


class Moody(Runtime):
    """Fails on every optimised model but the user's own."""

    def __init__(self, kind, count):
        self.kind, self.count = kind, count

    def prepare(self, model, *, optimize=True, **_):
        proto = onnx.load_from_string(model)
        if optimize and len(proto.graph.node) != self.count and is_fused(proto, ["n1", "n2"]):
            raise RuntimeFailure(self.kind, "no such fusion")

        class Loaded(Session):
            def run(self, feeds):
                return honest(proto, feeds, False)

        return Loaded()


def test_a_crash_in_the_screen_is_a_finding():
    report = lockstep.check(classifier(6), FEEDS, Moody("crashed", 8))
    assert (summary(report), report.findings[0].failure) == ([("failed", "optimizer", ["n1", "n2"])], "crashed")


def test_a_refusal_in_the_screen_is_told():
    report = lockstep.check(classifier(6), FEEDS, Moody("refused", 8))
    (entry,) = report.unjudged
    assert (report.verdict, entry.kind, report.screened) == ("ok", "refused", 8 - len(entry.nodes))
    assert "no such fusion" in entry.reason and "n2" in entry.nodes


def test_every_suspect_is_followed_up():
    pairs = [[f"n{i}", f"n{i + 1}"] for i in range(1, 160, 4)]  # Each ends before a norm.

    def runtime(model, feeds, optimize):
        for pair in pairs:
            if optimize and is_fused(model, pair):
                model = Planted(pair[-1:], scaled(1.01)).planted(model, True)
        return honest(model, feeds, False)

    assert sorted(finding.nodes for finding in lockstep.check(classifier(160), FEEDS, runtime).findings) == sorted(
        pairs
    )


def test_a_spent_budget_leaves_a_partial_verdict():
    def slow(runtime):
        return lambda *arguments: time.sleep(0.002) or runtime(*arguments)

    report = lockstep.check(classifier(28), FEEDS, slow(honest), budget=0.001)
    assert (report.verdict, report.exit_code(), report.findings[0].kind) == ("incomplete", 3, "budget")
    assert {node.verdict for node in report.nodes} == {"ok"} and report.screened < 30
    assert {entry.kind for entry in report.unjudged} == {"budget"}
    assert lockstep.check(classifier(28), FEEDS, slow(fusing(["n26", "n27"], -1.5)), budget=0.001).verdict == "wrong"


@pytest.mark.parametrize("hidden", [False, True])
def test_a_fusion_that_only_a_cut_gets_is_a_note_if_the_outputs_rule_it_out(hidden):
    def runtime(model, feeds, optimize):
        ends_there = "r" in {output.name for output in model.graph.output}
        return fusing(["exp", "root"], 2)(model, feeds, optimize and ends_there)

    last = "ArgMax" if hidden else "Neg"
    model = parse(f"(float[4,9] x) => (y) {{ [exp] e = Exp (x)  [root] r = Sqrt (e)  y = {last} (r) }}")
    report = lockstep.check(model, {"x": normal(4, 9)}, runtime)
    assert report.verdict == ("wrong" if hidden else "ok")
    assert hidden or "the 2 nodes that make 'r' are computed wrongly" in report.notes[0]


def test_a_spent_budget_does_not_keep_such_a_fusion_from_being_ruled_out():
    def runtime(model, feeds, optimize):
        meets = optimize and "r" in {output.name for output in model.graph.output} and is_fused(model, ["exp", "root"])
        time.sleep(1 if meets else 0)
        return fusing(["exp", "root"], 2)(model, feeds, meets)

    model = parse("(float[4,9] x) => (y) { [exp] e = Exp (x)  [root] r = Sqrt (e)  y = Neg (r) }")
    assert lockstep.check(model, {"x": normal(4, 9)}, runtime, budget=0.9).verdict == "incomplete"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "ok"), (1.01, "wrong")])
def test_rubbish_in_a_caches_unused_rows_casts_no_doubt_on_the_rest(factor, verdict):
    model = grouped(", local_window_size = 8, sliding_window_cache = 1")
    # Rounding may move this output by more than its size, and optimisation does not change it.
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(3e6), "big"))
    model.graph.node.extend(
        [onnx.helper.make_node("Add", ["a", "big"], ["raised"]), onnx.helper.make_node("Sub", ["raised", "big"], ["z"])]
    )
    model.graph.output.append(onnx.helper.make_tensor_value_info("z", onnx.TensorProto.FLOAT, None))
    cache = np.zeros((1, 1, 8, 16), np.float32)
    feeds = {"input_ids": np.arange(5)[None], "attention_mask": np.ones((1, 5), np.int64)}

    def runtime(model, feeds, optimize):
        outputs = honest(model, feeds, optimize)
        for output in outputs:
            if output.shape == cache.shape:
                output[:, :, 5:] = 7 if optimize else 1
                output[:, :, :5] *= factor if optimize else 1
        return outputs

    report = lockstep.check(model, feeds | {"past_key": cache, "past_value": cache}, runtime)
    assert report.verdict == verdict, str(report)


SUM = ["exp", "sub", "sum"]


def drifting(faulty):
    """Each Exp is an ulp too high, which is right, but adds up to 1% in the sum. Fused, the sum is 2% higher still."""
    higher = Planted(["exp"], scaled(1 + 2.0**-23))

    def run(model, feeds, optimize):
        fused = [(names, factor) for names, factor in ((SUM, 1.02), (faulty, 4)) if names and is_fused(model, names)]
        for names, factor in fused if optimize else ():
            model = Planted(names[-1:], scaled(factor)).planted(model, True)
        return honest(higher.planted(model, optimize), feeds, False)

    return run


@pytest.mark.parametrize("faulty", [None, SUM, [*SUM, "neg", "abs"]], ids=["rounding", "fault", "longer fault"])
def test_a_fusion_is_judged_beside_the_plain_run_where_the_noise_falls_short(faulty):
    model = parse(
        """(float[4,65536] x) => (float[4,1] y) <float one = {1}, float zero = {0}, int64[1] axes = {1}> {
            [exp] e = Exp (x)  [sub] d = Sub (e, one)  [sum] s = ReduceSum (d, axes)  [neg] n = Neg (s)
            [abs] a = Abs (n)  y = Mul (a, zero) }"""
    )
    report = lockstep.check(model, {"x": np.abs(normal(4, 65536)) / 50_000}, drifting(faulty))
    assert summary(report) == ([("wrong", "optimizer", faulty)] if faulty else [])
    assert faulty or [(entry.kind, entry.nodes) for entry in report.unjudged] == [("beyond-noise", SUM)]


@pytest.mark.parametrize(
    ("faulty", "findings"),
    [
        (None, []),
        (SUM, [("wrong", "optimizer", SUM)]),
        ([*SUM, "neg", "abs"], [("wrong", "optimizer", [*SUM, "neg", "abs"])]),
        (["decode", *SUM], [("unchecked", None, ["decode", *SUM])]),
    ],
    ids=["rounding", "fault", "longer fault", "fault from the grid on"],
)
def test_so_it_is_behind_a_quantiser(faulty, findings):
    model = parse(
        """(float[4,65536] raw) => (float[4,1] y)
            <float one = {1}, float zero = {0}, int64[1] axes = {1}, float step = {1e-6}> {
            [encode] q = QuantizeLinear (raw, step)  [decode] x = DequantizeLinear (q, step)
            [exp] e = Exp (x)  [sub] d = Sub (e, one)  [sum] s = ReduceSum (d, axes)  [neg] n = Neg (s)
            [abs] a = Abs (n)  y = Mul (a, zero) }"""
    )
    report = lockstep.check(model, {"raw": np.abs(normal(4, 65536)) / 50_000}, drifting(faulty))
    assert summary(report) == findings
