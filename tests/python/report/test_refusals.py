"""A refusal that recurs is one finding, and the report counts its loads."""

import onnx
import pytest

import lockstep
from graphs import normal, parse
from lockstep._report import html, junit
from lockstep._report.grouping import apart, signature
from lockstep.runtimes import Runtime, resolve

OPERATORS = ["Erf", "Tanh", "Sin", "Erf", "Softmax", "Erf", "Softmax <axis = 0>", "Cos", "Sin"]
NODES = "  ".join(f"[n{i}] t{i + 1} = {operator} (t{i})" for i, operator in enumerate(OPERATORS))
MODEL = parse(f"(float[2,4] t0) => (float[2,4] t{len(OPERATORS)}) {{ {NODES} }}")
FEEDS = {"t0": normal(2, 4)}


def sparse(model, feeds, optimize):
    for node in model.graph.node:
        if node.op_type in ("Erf", "Sin") or node.attribute:
            raise ValueError(f"layer {node.name} of type {node.op_type} is not supported ({node.op_type}Layer.cpp)")
        if node.op_type == "Cos":
            raise ValueError("out of registers")
    return lockstep.Evaluator(model).run(None, feeds)


def test_nodes_that_are_refused_in_the_same_words_are_one_finding(tmp_path):
    report = lockstep.check(MODEL, FEEDS, sparse, reproducer=tmp_path / "repro")
    many, other = report.to_dict()["findings"]
    assert (many["nodes"], many["lacking"]) == (["n0", "n2", "n3", "n5", "n6", "n8"], ["Erf", "Sin"])
    assert (other["nodes"], other["lacking"]) == (["n7"], [])
    assert sum(node.verdict == "failed" for node in report.nodes) == 7
    for shown in (str(report), html.render(report), junit.render(report, "wrong")):
        assert "the runtime lacks Erf, Sin" in shown and "3 x Erf" in shown and "1 x Softmax" in shown
    folders = sorted(path.name.rpartition("_")[2] for path in (tmp_path / "repro").iterdir())
    assert folders == ["Cos", "Erf", "Sin", "Softmax"]
    # A suite still groups them by operator, so that two models that lack one are in one group.
    groups = {signature(finding, "sparse").operators for finding in apart(report.findings)}
    assert groups == {("Cos",), ("Erf",), ("Sin",), ("Softmax",)}


@pytest.mark.parametrize("words", ["an input has no binding", "the node {name} has no kernel"])
def test_a_name_that_is_a_word_keeps_no_refusals_apart(words):
    def refusing(model, feeds, optimize):
        for node in model.graph.node:
            if node.op_type != "Identity":
                raise ValueError(words.format(name=node.name))
        return list(feeds.values())

    model = parse("(float[2] input) => (float[2] y) { [first] t = Erf (input)  [second] y = Sin (t) }")
    (finding,) = lockstep.check(model, {"input": normal(2)}, refusing).findings
    assert finding.nodes == ["first", "second"]


class Counting(Runtime):
    loads = 0

    def prepare(self, model, **options):
        self.loads += 1
        return resolve("lockstep", isolate=False).prepare(model, **options)

    def placement(self, model, feeds):
        self.loads += 1
        return {"npu": len(onnx.load_from_string(model).graph.node)}


def test_every_load_is_counted():
    runtime = Counting()
    report = lockstep.check(MODEL, [FEEDS, {"t0": normal(2, 4, seed=1)}], runtime)
    assert report.verdict == "ok" and report.to_dict()["loads"] == runtime.loads > 2
    assert f"The runtime loaded {runtime.loads} models." in str(report)


def test_a_refusal_that_recurs_is_not_bisected_again():
    def runtime(model, feeds, optimize):
        if any(node.op_type == "Erf" for node in model.graph.node):
            raise ValueError("no kernel")
        return lockstep.Evaluator(model).run(None, feeds)

    nodes = " ".join(f"t{i + 1} = {'Erf' if i % 8 == 7 else 'Neg'} (t{i})" for i in range(160))
    report = lockstep.check(parse(f"(float[2] t0) => (float[2] t160) {{ {nodes} }}"), {"t0": normal(2)}, runtime)
    (finding,) = report.findings
    assert (len(finding.nodes), finding.lacking) == (20, ["Erf"])
    assert report.loads <= 2 * 20 + 20
