from xml.etree import ElementTree

from lockstep._report import junit
from lockstep._report.report import Report
from lockstep._util.text import printable


def outcomes(document):
    suite = ElementTree.fromstring(document.encode()).find("testsuite")
    cases = {case.get("name"): case[0].tag if len(case) else "passed" for case in suite.iter("testcase")}
    counts = [int(suite.get(key)) for key in ("tests", "failures", "errors", "skipped")]
    assert counts == [len(cases), *(list(cases.values()).count(tag) for tag in ("failure", "error", "skipped"))]
    return cases


def test_each_node_is_a_test_and_no_finding_is_lost(report, hostile):
    document = junit.render(report)
    cases = outcomes(document)
    assert len(cases) == 5001
    assert {name: tag for name, tag in cases.items() if tag != "passed"} == {
        printable(hostile): "failure",
        "add": "failure",
        "logits": "failure",
        "loop/body/mul": "error",
        "twin": "skipped",
        "conv": "system-out",
    }
    assert cases["twin #2"] == "passed"
    assert "got 1.5, right 2.5" in ElementTree.fromstring(document.encode()).find(".//*[@name='add']/failure").text


def test_imprecise_fails_only_when_asked(report):
    assert outcomes(junit.render(report, "imprecise"))["conv"] == "failure"


def test_outputs_judged_without_nodes_still_make_a_test():
    assert outcomes(junit.render(Report())) == {"the outputs": "passed"}
