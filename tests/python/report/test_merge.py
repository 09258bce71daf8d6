"""One report for several data sets."""

import copy
import dataclasses

from lockstep._report.report import Report, merge
from lockstep._report.results import Account, Evidence, Finding, NodeInfo, OutputResult, Unjudged

SPLIT = NodeInfo("split", "split", "Split", "", 18, {}, [("x", "")], [("a", ""), ("b", "")])


def merged(*sets):
    return merge([Report(findings=[dataclasses.replace(f, data_set=i) for f in found]) for i, found in enumerate(sets)])


def test_findings_that_say_different_things_all_stay():
    findings = [
        Finding("wrong", evidence=Evidence("y")),
        Finding("wrong", evidence=Evidence("z")),
        Finding("wrong", evidence=Evidence("z"), kind="runs-differ"),
        Finding("wrong", "kernel", details=[SPLIT], evidence=Evidence("a")),
        Finding("wrong", "kernel", details=[SPLIT], evidence=Evidence("b")),
        Finding("failed", reason="out of memory", failure="refused"),
        Finding("failed", reason="no such device", failure="refused"),
        Finding("failed", details=[SPLIT], failure="crashed"),
        Finding("failed", details=[SPLIT], failure="hung"),
    ]
    assert merged(findings).findings == findings
    # Across sets, one kernel that is wrong in two of its outputs is one fault.
    apart = merged(*([finding] for finding in findings)).findings
    assert [(each.data_set, each.other_data_sets) for each in apart] == [
        (n, [4] * (n == 3)) for n in range(9) if n != 4
    ]


def test_one_fault_is_told_once_with_every_set_that_shows_it():
    finding = Finding("wrong", "kernel", details=[SPLIT], evidence=Evidence("a"))
    (kept,) = merged([], [finding], [], [finding], [finding]).findings
    assert (kept.data_set, kept.other_data_sets) == (1, [3, 4])


def test_outputs_and_what_went_unjudged_add_up():
    def report(verdict, resolution, account, unjudged, screened):
        output = OutputResult("y", "float32[4]", True, 0, 0, False, verdict, resolution, account)
        return Report(outputs=[output], unjudged=unjudged, screened=screened, edges=["Floor 'f'"])

    nan, spent = Unjudged("unspecified", "a NaN", ["relu"], "y", 1), Unjudged("budget", "out of time", ["add"])
    parts = [
        report("unspecified", 1e-6, Account(within=3, open=1), [nan], 5),
        report("imprecise", 1e-3, Account(within=1, explained=2, open=1), [nan, spent], 2),
    ]
    before = copy.deepcopy(parts)
    whole = merge(parts)
    (output,) = whole.outputs
    assert (output.verdict, output.resolution, output.elements) == ("imprecise", 1e-6, Account(4, 2, 2, 0, 0))
    assert whole.unjudged == [dataclasses.replace(nan, elements=2), spent]
    assert (whole.screened, whole.edges) == (5, ["Floor 'f'"])
    assert parts == before
