"""What the terminal and the page say that a verdict is worth."""

import dataclasses

import numpy as np
import pytest

import lockstep
from graphs import normal, parse
from lockstep._report import coverage
from lockstep._report.report import Report
from lockstep._report.results import (
    Account,
    Evidence,
    Finding,
    NodeInfo,
    NodeResult,
    OutputResult,
    ProviderShare,
    Unjudged,
    Workaround,
)
from lockstep._util.text import printable

CHAIN = parse("(float[2,4] x) => (float[2,4] y) { a = Exp (x)  b = Sqrt (a)  y = Tanh (b) }")
FEEDS = {"x": normal(2, 4)}
NODES = [NodeResult(f"n{i}", f"n{i}", "Relu", "ok", 0.1) for i in range(40)]
DETAILS = [NodeInfo(node.name, node.path, "Relu", "", 14, {}, [], []) for node in NODES]


def output(name="y", resolution=1e-6, **fields):
    plain = OutputResult(name, "float32[8]", True, 1e-7, 1e-6, False, "ok", resolution, Account(within=8))
    return dataclasses.replace(plain, **fields)


def test_a_whole_check_takes_two_lines():
    assert list(coverage.lines(Report(nodes=NODES, outputs=[output(), output("label", 0)], screened=40))) == [
        "Resolution (the smallest relative fault that would show): 1.0e-06 in 'y', any in 'label'",
        "Nothing went unjudged. 40 nodes were screened for bad fusions.",
    ]


def test_three_lines_tell_of_the_coarsest_outputs_and_of_every_kind_of_gap():
    outputs = [output(f"y{i}", 10.0**-i) for i in reversed(range(9))]
    unjudged = [
        Unjudged("unspecified", "a NaN goes in", ["n0"], "a", 3),
        Unjudged("unspecified", "a tie", ["n1"], "b", 1000),
        Unjudged("budget", "the budget ran out", [node.name for node in NODES[5:]]),
        Unjudged("random", "it is random", ["n2"]),
        Unjudged("refused", "no kernel", ["n3", "n4"]),
    ]
    placement = [ProviderShare("npu", 39), ProviderShare("cpu", 1)]
    assert list(coverage.lines(Report(nodes=NODES, outputs=outputs, unjudged=unjudged, placement=placement))) == [
        "Resolution (the smallest relative fault that would show): 10% in 'y1', 1% in 'y2', 1.0e-03 in 'y3', "
        "1.0e-04 in 'y4', at worst 1.0e-05 in 4 more outputs, none would in 'y0'",
        "Not judged: 1,003 elements of 2 tensors (a NaN goes in, and 1 like reason); 35 nodes (the budget ran out); "
        "the node 'n2' (it is random); 2 nodes (refused)",
        "No node was screened for bad fusions. npu ran 39 nodes, cpu ran 1 node.",
    ]


@pytest.mark.parametrize(
    ("finding", "gist"),
    [
        (Finding("unchecked", kind="low-resolution", evidence=Evidence("y")), "rounding can move 'y' so far that"),
        (Finding("unchecked", kind="budget", details=DETAILS), "the budget ran out"),
        (Finding("wrong", "kernel", kind="runs-differ", details=DETAILS[:1]), "runs on the same inputs differ"),
        (Finding("wrong", details=DETAILS), "the fault lies in the 40 nodes from Relu 'n0' to Relu 'n39'"),
        (Finding("wrong", details=DETAILS[:1]), "the fault lies in Relu 'n0'"),
    ],
)
def test_the_headline_says_what_kind_of_finding_decided(finding, gist):
    report = Report("m", "acme", findings=[finding], nodes=NODES)
    assert str(report).startswith(f"{report.verdict.upper()}  m on acme: {gist}")
    assert len(str(report).splitlines()) < 20


@pytest.mark.parametrize(
    ("account", "edges", "why"),
    [
        (Account(within=7, open=1), [], "1 element is left open by the specification"),
        (Account(explained=6, unjudged=2), [], "6 elements are explained by a named cause and 2 elements are not"),
        (Account(within=8), ["Floor 'f'"], "a step before it decides within rounding of an edge"),
        (Account(within=8), [], "the rest was not explained"),
    ],
)
def test_a_tolerance_that_would_not_do_is_not_advised(account, edges, why):
    text = str(Report(outputs=[output(error=1.0, drifts=True, elements=account)], edges=edges))
    assert "atol" not in text and f"'y' is off by up to 1.0e+00; rounding explains 1.0e-06, and {why}" in text


def test_a_tolerance_that_would_do_is_advised():
    assert "it needs atol=1.0e-03" in str(Report(outputs=[output(error=1e-4, tolerance=1e-3, drifts=True)]))


def test_a_real_check_says_what_it_was_worth():
    whole = lockstep.check(CHAIN, FEEDS)
    assert whole.verdict == "ok" and 0 < whole.outputs[0].resolution < 1e-4
    assert "Nothing went unjudged. 3 nodes were screened" in str(whole)

    hurried = lockstep.check(CHAIN, FEEDS, budget=1e-9)
    assert str(hurried).startswith("INCOMPLETE") and "Not judged: 3 nodes (the budget ran out" in str(hurried)
    assert {entry["kind"] for entry in hurried.to_dict()["unjudged"]} == {"budget"}


def test_a_real_recording_of_some_tensors_says_what_it_lacks_and_where_its_fault_lies():
    a = np.exp(FEEDS["x"])
    some = lockstep.check(CHAIN, FEEDS, outputs={"a": a})
    assert some.verdict == "ok" and "Not judged: 'y' (the recording does not hold it)" in str(some)
    faulty = lockstep.check(CHAIN, FEEDS, outputs={"a": a, "y": np.tanh(np.sqrt(a)) * np.float32(1.2)})
    assert str(faulty).splitlines()[0].endswith("the fault lies in the 2 nodes from Sqrt 'b' to Tanh 'y'")


@pytest.mark.parametrize("budget", [0, -1, float("nan"), "5", True])
def test_a_budget_is_a_positive_number(budget):
    with pytest.raises(lockstep.LockstepError, match="the budget must be a positive number of seconds"):
        lockstep.check(CHAIN, FEEDS, budget=budget)


def test_a_workaround_without_code_names_its_option():
    report = Report(workaround=Workaround(None, [], options={"threads": "1"}))
    assert str(report).endswith("Workaround, tried on this model: set the runtime's option threads=1.")


def test_the_page_has_it_all(show, hostile):
    outputs = [output(f"y{i}", 0.125, elements=Account(within=6, open=2), error=3.0) for i in range(9)]
    unjudged = [Unjudged(f"kind{i}", f"{hostile}{i}", [hostile, "n1"]) for i in range(9)]
    find = show(
        Report(nodes=NODES, outputs=outputs, unjudged=unjudged, screened=7, placement=[ProviderShare("npu", 3)])
    )
    assert [cell.text for cell in find("#outputs tbody tr:last-child td")][2:] == [
        "12.5%",
        "6 within, 2 open",
        "off by up to 3; rounding explains 1e-06, and 2 elements are left open by the specification",
    ]
    assert [cell.text for cell in find("#unjudged td:last-child")] == [printable(entry.reason) for entry in unjudged]
    find("#unjudged summary")[0].click()
    assert find("#unjudged details")[0].text == f"2 nodes\n{printable(hostile)}, n1" and not find("img")
    assert find("#facts")[0].text == "7 nodes were screened for bad fusions. npu ran 3 nodes."
