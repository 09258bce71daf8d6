"""The pages of `diff` and `precision` in a real browser, and the node data for Model Explorer."""

import json

import numpy as np
import onnx

import lockstep
from compare.quantised import mlp, quantised, rows
from graphs import lockstep_command
from lockstep._compare import html, node_figures
from lockstep._util.text import printable


def layered(name_of_worst="/layers.2/fc"):
    model = mlp()
    for node, layer in zip(model.graph.node, (0, 0, 1, 1, 2, 2, 2, 3), strict=True):
        node.name = name_of_worst if node.name == "fc3" else f"/layers.{layer}/{node.name}"
    return model


def test_the_page_of_a_quantised_copy(browser, show, hostile, tmp_path):
    name = hostile.encode(errors="replace").decode()
    model, feeds = layered(name), rows(32)
    report = lockstep.diff(model, quantised(model, "dynamic", [], tmp_path), feeds)
    find = show(report, html.render)
    assert find("h1")[0].text == "WRONG" and not find("img") and len(find("script")) == 2
    first = find("#ranking tbody tr")[0].text
    assert printable(name) in first and "an outlier channel" in first
    assert [cell.text for cell in find("#layers td:first-child")] == [f"/layers.{layer}" for layer in range(4)]
    heights = [float(point.get_attribute("cy")) for point in find("#curve .point")]
    assert len(heights) == len(report.damage.tradeoffs) and heights[0] < min(heights[1:])
    find("#plot")[0].click()
    assert "signal-to-noise ratio" in find("#readout")[0].text


def test_the_page_of_a_block_list(show):
    report = lockstep.precision(layered(), rows(8), max_error=5e-4)
    find = show(report, html.render)
    assert report.node_block_list and find("#ranking .verdict") and find("#curve .bound") and find(".dots.wrong")
    assert find("#recipe pre")[0].text.startswith("node_block_list = ")


def test_node_data_has_a_word_where_json_has_no_number(tmp_path):
    model = mlp()
    report = lockstep.diff(model, quantised(model, "weights", [], tmp_path, nodes_to_exclude=["fc1"]), rows(8))
    files = {name: json.loads(data) for name, data in node_figures.files(report).items()}
    assert files["snr.json"]["results"]["fc1"]["value"] == "exact"
    assert files["snr.json"]["results"]["fc4"] == {"value": report.snr[-1].snr}
    assert set(files["snr-alone.json"]["results"]) == set(files["clipped.json"]["results"]) == {"fc2", "fc3", "fc4"}
    assert [stop["stop"] for stop in files["cost.json"]["gradient"]] == [0, 0.5, 1]


def test_check_writes_node_data(tmp_path):
    onnx.save(mlp(), tmp_path / "m.onnx")
    np.savez(tmp_path / "x.npz", **rows(2))
    flags = ["--inputs", "x.npz", "--json", "r.json", "--node-data", "nodes"]
    assert lockstep_command("check", "m.onnx", *flags, cwd=tmp_path).returncode == 0
    nodes = json.loads((tmp_path / "r.json").read_text())["nodes"]
    for file, key in (("verdict.json", "verdict"), ("error-over-bound.json", "ratio")):
        results = json.loads((tmp_path / "nodes" / file).read_text())["results"]
        assert {name: each["value"] for name, each in results.items()} == {node["name"]: node[key] for node in nodes}
