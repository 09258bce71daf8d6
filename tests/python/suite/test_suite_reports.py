"""A suite's reports, for thousands of models with hostile names."""

from xml.etree import ElementTree

import pytest

from lockstep._report.grouping import Signature
from lockstep._suite import html, junit
from lockstep._suite.results import Cell, Column, Row, SuiteFinding, SuiteReport, gather_groups, unjudged
from lockstep._util.text import printable


@pytest.fixture
def zoo(hostile):
    def cell(verdict, operator, new):
        signature = Signature("acme", verdict, "kernel", (operator,), None, (), None)
        return Cell(verdict, 1, [SuiteFinding(signature, [hostile], hostile, [hostile], new=new)])

    rows = [Row(f"net{i:04}", str(i), {"acme": Cell("ok", 1), "other": Cell("ok", 1)}) for i in range(5000)]
    for row in rows[:300]:
        row.results["acme"] = cell("wrong", "Conv", new=False)
    rows[400].name, rows[400].results["acme"] = hostile, cell("wrong", hostile, new=True)
    rows[500].results["other"] = unjudged("error", hostile, "it is damaged")
    rows[500].results["other"].findings[0].new = True
    columns = [Column("acme", "acme", {hostile: hostile}, hostile), Column("other", "other")]
    return SuiteReport(columns, rows, gather_groups(rows), fixed=[])


def test_the_matrix(browser, show, zoo, hostile):
    find = show(zoo, html.render)
    assert find("h1")[0].text == "WRONG" and not find("img") and len(find("script")) == 2
    assert len(find("#rows tr")) == 200 and find("#matches")[0].text == "5,000 of 5,000"

    find("#groups button")[2].click()  # The two new groups come before it.
    assert find("#matches")[0].text == "300 of 5,000" and "Conv is wrong" in find("#chosen")[0].text
    find("#more")[0].click()
    assert len(find("#rows tr")) == 300

    find("#clear")[0].click()
    find("#filter option[value=new]")[0].click()
    new_rows = [printable(hostile), "wrongnew", "ok", "net0500", "ok", "errornew"]
    assert [cell.text for cell in find("#rows td")] == new_rows
    find("#rows button")[0].click()
    assert find("#rows pre")[0].text.count(printable(hostile)) == 3 and not find("img")

    find("#filter option[value=differing]")[0].click()
    find("#search")[0].send_keys("damaged")
    assert [cell.text for cell in find("#rows td")] == ["net0500", "ok", "errornew"]


def test_junit_fails_only_what_is_new(zoo, hostile):
    root = ElementTree.fromstring(junit.render(zoo).encode())
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["10000", "1", "1"]
    assert [case.get("name") for case in root.findall(".//testcase[failure]")] == [printable(hostile)]
    assert root[0].get("skipped") == "300"


def test_the_terminal_gets_only_printable_lines(zoo):
    assert all(line.isprintable() for line in str(zoo).split("\n"))
    assert "Conv" not in str(zoo) and "Known from the baseline: 1 group" in str(zoo)
