"""Reports on networks of many like layers."""

from xml.etree import ElementTree

import numpy as np
import pytest

import lockstep
from faults import Planted, honest, scaled
from graphs import normal, parse
from lockstep._report import junit
from lockstep._report.layers import Layer, Layers, ranges, repeated_findings, sections
from lockstep._report.report import Report
from lockstep._report.results import Finding, NodeInfo, NodeResult, OutputResult, Unjudged


@pytest.mark.parametrize(
    ("pattern", "stem"),
    [
        ("/model/layers.{}/self_attn/MatMul_1", "/model/layers."),
        ("gpt2/h.{}.attn.c_proj", "gpt2/h."),
        ("/encoder/block.{}/layer.1/Add", "/encoder/block."),
        ("bert/encoder/layer_{}/output/dense", "bert/encoder/layer_"),
        ("resnetv17_stage{}_conv0_fwd", "resnetv17_stage"),
        ("efficientnetb0/block{}a_dwconv/depthwise", "efficientnetb0/block"),
        ("node_MatMul_{}", None),
        ("/model/constant_nodes/INT64/{}", None),
    ],
)
def test_layers_are_read_from_names(pattern, stem):
    names = [pattern.format(number) for number in (9, 10, 11)]
    assert list(map(Layers(names).of, names)) == [stem and Layer(stem, number) for number in (9, 10, 11)]


def test_every_node_is_in_one_section():
    names = ["h.1/early", "embed", "h.0/a", "Constant_7", "h.0/b", "pool", "h.1/a", "h.1/b", "h.1/c", "head"]
    assert [(section.title, section.members) for section in sections(names)] == [
        ("before the layers", [1]),
        ("h.0", [2, 3, 4]),
        ("between the layers", [5]),
        ("h.1", [0, 6, 7, 8]),
        ("after the layers", [9]),
    ]
    assert sections(["a", "b", "c", "h.0/a", "h.1/a"]) == []


def test_ranges_show_the_gaps():
    assert ranges([Layer("h.", n) for n in (10, 0, 1, 2, 9, 4)] + [Layer("z", 1)]) == "h.0-2, 4, 9-10; z1"


@pytest.fixture(scope="module")
def wrong():
    """Every Tanh of 30 layers is wrong, and one Sin."""
    body = "".join(
        f"a{i} = Tanh (x{i})  b{i} = Sin (a{i})  c{i} = Abs (b{i})  x{i + 1} = Add (c{i}, x{i}) " for i in range(30)
    )
    model = parse(f"(float[2,4] x0) => (float[2,4] x30) {{ {body} }}")
    for index, node in enumerate(model.graph.node):
        node.name = f"/h.{index // 4}/{node.op_type}"

    def runtime(model, feeds, optimize):
        for name in [node.name for node in model.graph.node if node.op_type == "Tanh" or node.name == "/h.7/Sin"]:
            model = Planted([name], scaled(1.5)).planted(model, optimize)
        return honest(model, feeds, optimize)

    return lockstep.check(model, {"x0": normal(2, 4) + np.float32(3)}, runtime)


def test_the_same_fault_in_30_layers_is_told_once(wrong):
    told = str(wrong)
    assert told.count(": wrong (cause: kernel)") == 2 and "Sin '/h.7/Sin': wrong" in told
    assert "the same in 30 layers" in told and "30 times in /h.0-29" in told
    assert len(wrong.to_dict()["findings"]) == 31 and len(wrong.to_dict()["nodes"]) == 120


def test_junit_fails_each_node_and_tells_the_fault_once(wrong):
    texts = [failure.text for failure in ElementTree.fromstring(junit.render(wrong).encode()).iter("failure")]
    assert len(texts) == 31 and sum("worst at" in text for text in texts) == 2
    assert sum("the same finding as at '/h.0/Tanh'" in text for text in texts) == 29


def test_other_faults_stay_apart():
    def finding(name, verdict="wrong", cause="kernel", **more):
        return Finding(verdict, cause, details=[NodeInfo(name, name, "MatMul", "", 13, {}, [], [])], **more)

    findings = [finding(f"h.{i}/q/MatMul") for i in range(2)]
    findings += [finding("h.2/up/MatMul"), finding("h.3/q/MatMul", cause="optimizer"), finding("fc1"), finding("fc2")]
    findings += [finding(f"h.{i}/q/MatMul", "failed", reason=why) for i, why in ((4, "no memory"), (5, "bad rank"))]
    assert [len(group.findings) for group in repeated_findings(Report(findings=findings))] == [2, *[1] * 6]


def test_the_page_groups_by_layer(show, wrong):
    find = show(wrong)
    assert len(find(".finding")) == 2 and len(find(".band")) == 15 and "by layer: /h.N" in find("#plot")[0].text
    assert len(find("#rows tr")) == len(find("#rows .layer")) == 30
    assert [each.text for each in find("#rows tr:nth-child(8) .verdict")] == ["2 wrong", "2 ok"]
    find("#rows .layer button")[7].click()
    assert {cell.text for cell in find("#rows tr:not(.layer) td:nth-child(2)")} == {
        f"/h.7/{name}" for name in ("Tanh", "Sin", "Abs", "Add")
    }
    find("#search")[0].send_keys("sin wrong")
    assert [cell.text for cell in find("#rows td:nth-child(2)")] == ["/h.7", "/h.7/Sin"]


def test_a_caches_outputs_are_one_row_but_for_those_that_fared_otherwise(show, hostile):
    outputs = [OutputResult(f"present.{i}.key", "float32[2]", True, i * 1e-4, 0.01, True) for i in range(60)]
    outputs[9].verdict = "unspecified"
    gaps = [Unjudged("edge", "why", [], output.name, 2) for output in outputs]
    nodes = [NodeResult(f"{hostile}.{i}/a", "", "Add", "ok", 0) for i in range(101)]
    report = Report(outputs=outputs, unjudged=gaps, nodes=nodes)
    assert "'present.0.key' and 58 like it are off by up to 5.9e-03" in str(report)
    find = show(report)
    assert len(find("#outputs tbody tr")) == 2 and len(find("#unjudged tbody tr")) == 1
    assert len(find("#rows .layer")) == 100 and not find("img")
