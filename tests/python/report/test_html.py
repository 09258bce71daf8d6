"""The page, in a real browser."""

from lockstep._report.report import Report
from lockstep._report.results import NodeResult
from lockstep._util.text import printable


def test_the_verdict_comes_first_and_hostile_names_stay_text(browser, show, report, hostile):
    find = show(report)
    assert find("body > :first-child")[0].text.startswith(f"WRONG\n{printable(hostile)} on acme 1.0")
    assert browser.title.startswith("WRONG") and not find("img") and len(find("script")) == 2
    assert printable(hostile) in [cell.text for cell in find("#rows tr:nth-child(-n+2) td")]
    assert find("pre")[0].text == f"first line\n{printable(hostile)}"


def test_the_table_is_searched_sorted_and_paged(show, report):
    find = show(report)
    assert len(find("#rows tr")) == 100 and find("#matches")[0].text == "5,000 of 5,000"
    worst = [cell.text[2:] if cell.text[0] == "●" else cell.text for cell in find("#rows tr:nth-child(-n+6) .verdict")]
    assert worst == ["wrong", "wrong", "failed", "unchecked", "imprecise", "ok"]
    find("#more")[0].click()
    assert len(find("#rows tr")) == 200
    find("#order option[value=graph]")[0].click()
    find("#search")[0].send_keys("LAYER498/ relu")
    assert [cell.text for cell in find("#rows td:nth-child(2)")] == [f"layer498/n{i}" for i in range(4980, 4990)]
    assert not find("#more")[0].is_displayed()


def test_the_figures_show_the_finding(browser, show, report):
    find = show(report)

    def box(selector):
        return browser.execute_script("return arguments[0].getBBox()", find(selector)[0])

    bound = box(".bound")["y"]
    assert box(".dots.wrong")["y"] + box(".dots.wrong")["height"] < box(".dots.imprecise")["y"] < bound
    assert bound < box(".dots.ok")["y"]
    first = ".finding:first-of-type"
    assert [len(find(f"{first} .{kind}")) for kind in ("node", "tensor", "edge")] == [2, 2, 4]
    assert [box(".cells")[key] for key in ("x", "y", "width", "height")] == [7, 1, 1, 3]
    assert [box(".worst")[key] for key in ("x", "y")] == [7, 2]


def test_clicking_the_plot_finds_the_node(show):
    find = show(Report(nodes=[NodeResult(name, name, "Relu", "ok", 0.3) for name in ("left", "middle", "right")]))
    find("#plot")[0].click()
    assert [cell.text for cell in find("#rows td:nth-child(2)")] == ["middle"]
    assert "'middle': ok" in find("#readout")[0].text


def test_a_report_without_nodes_follows_the_colour_scheme(browser, show):
    find = show(Report())
    assert find("h1")[0].text == "OK"
    backgrounds = []
    for scheme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        backgrounds.append(find("body")[0].value_of_css_property("background-color"))
    assert backgrounds == ["rgba(20, 23, 27, 1)", "rgba(255, 255, 255, 1)"]
