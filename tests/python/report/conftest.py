import math

import pytest

from lockstep._report.report import Report
from lockstep._report.results import Evidence, Finding, NodeInfo, NodeResult, Workaround, Worst


@pytest.fixture
def report(hostile):
    """5,000 nodes, with a finding of every kind, and a hostile name wherever a model can put one."""

    def info(name, op_type, inputs, output, path=None):
        typed = [(value, "float32[4,8]") for value in inputs]
        return NodeInfo(name, path or name, op_type, "", 13, {hostile: hostile}, typed, [(output, "float32[4,8]")])

    nodes = [NodeResult(f"n{i}", f"layer{i // 10}/n{i}", "Relu", "ok", (i * 37 % 101) / 400) for i in range(4994)]
    nodes[100:100] = [
        NodeResult(hostile, hostile, hostile, "wrong", 3e4),
        NodeResult("add", "add", "Add", "wrong", math.inf),
        NodeResult("mul", "loop/body/mul", "Mul", "failed", 0),
        NodeResult("twin", "twin", "Custom", "unchecked", 0),
        NodeResult("twin", "twin", "Custom", "ok", 0),
        NodeResult("conv", "conv", "Conv", "imprecise", 12),
    ]
    cells = [[float(column == 7 and row > 0) for column in range(8)] for row in range(4)]
    evidence = Evidence(hostile, [4, 8], 3, Worst([2, 7], "1.5", "2.5", 1.0, 1e-6), 1.0, cells)
    pair = [info(hostile, hostile, ["x"], "t"), info("add", "Add", ["t", "x"], hostile)]
    findings = [
        Finding("wrong", "optimizer", details=pair, evidence=evidence),
        Finding("wrong", evidence=Evidence("logits"), reason="the shape differs"),
        Finding("failed", "kernel", hostile, [info("mul", "Mul", ["a"], "b", "loop/body[3]/mul")], failure="crashed"),
        Finding("unchecked", details=[info("twin", "Custom", [], "c")]),
        Finding("imprecise", "kernel", "Winograd", [info("conv", "Conv", ["c", "w", ""], "d")]),
    ]
    workaround = Workaround(None, ["Fusion"], f"first line\n{hostile}")
    return Report(hostile, "acme", "1.0", findings, nodes, notes=[hostile], unreached=[hostile], workaround=workaround)
