"""`lockstep diff` on quantised copies, which ONNX Runtime's real quantisers make."""

import json

import numpy as np
import onnx
import pytest

import lockstep
from compare.quantised import anonymous, convnet, cosine, images, mlp, quantised, rows, run, standard
from graphs import normal, parse
from lockstep._compare import html

PRODUCTS = {"op_types_to_quantize": ["MatMul"]}


def decibels(right, got):
    return 10 * np.log10(np.sum(right.astype(float) ** 2) / np.sum((got - right).astype(float) ** 2))


def assert_adds_up_to_the_copy(report):
    """With every ranked node quantised, the analysis has the copy itself, and with none the original."""
    whole, *_, none = report.damage.tradeoffs
    assert report.snr[-1].snr == pytest.approx(report.accuracy[0].snr, abs=0.5)
    assert (whole.quantized, none.quantized, none.max) == (1, 0, 0)


@pytest.mark.parametrize("rename", [lambda model: model, anonymous], ids=["named", "anonymous"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_an_outlier_channel_leads_the_ranking(form, rename, tmp_path):
    model, feeds = mlp(), rows(64)
    report = lockstep.diff(model, rename(quantised(model, form, [feeds], tmp_path, **PRODUCTS)), feeds)
    worst = report.damage.nodes[0]
    assert (worst.name, worst.kind) == ("fc3", "outlier-channel")
    assert "'h': channel 5 is" in worst.reason
    assert {node.name for node in report.damage.nodes if node.has_weights} == {"fc1", "fc2", "fc3", "fc4"}
    assert {use.tensor for use in report.damage.quantizers if use.kind == "weight"} == {"w1", "w2", "w3", "w4"}
    assert str(report).index(worst.reason) < str(report).index("They first part")
    assert_adds_up_to_the_copy(report)


@pytest.mark.parametrize("rename", [lambda model: model, anonymous], ids=["named", "anonymous"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_folded_and_moved_nodes_are_not_ranked_apart(form, rename, tmp_path):
    model, feeds = convnet(), images(16)
    report = lockstep.diff(model, rename(quantised(model, form, [feeds], tmp_path)), feeds)
    worst = report.damage.nodes[0]
    assert (worst.name, "the weight 'w2'" in worst.reason) == ("conv2", True)
    assert {node.name for node in report.damage.nodes} - {"sum"} == {"conv1", "conv2", "fc"}
    assert max(use.clipped for use in report.damage.quantizers) == 0
    assert_adds_up_to_the_copy(report)


def test_a_conv_that_onnx_runtime_would_quantise_again_is_followed_by_its_neighbour(tmp_path):
    model, feeds = convnet(), images(16)
    report = lockstep.diff(model, quantised(model, "QDQ", [feeds], tmp_path), feeds)
    names = [node.name for node in report.damage.nodes]
    assert (names[:2], report.damage.nodes[0].needs) == (["conv2", "sum"], ["sum"])
    assert "exclude 'sum' too" in str(report)
    (right,) = run(model, feeds)
    real = [
        1 - cosine(right, run(quantised(model, "QDQ", [feeds], tmp_path, nodes_to_exclude=names[:count]), feeds)[0])
        for count in (1, 2)
    ]
    assert real[0] > 10 * real[1]
    assert [point.cosine for point in report.damage.tradeoffs[1:3]] == pytest.approx(real, rel=0.3)


@pytest.mark.parametrize("form", ["QDQ", "dynamic", "weights"])
def test_a_nodes_cost_is_that_of_a_copy_with_it_alone(form, tmp_path):
    model, feeds = mlp(), rows(64)
    options = {} if form == "weights" else PRODUCTS
    report = lockstep.diff(model, quantised(model, form, [feeds], tmp_path, **options), feeds)
    node = next(node for node in report.damage.nodes if node.name == "fc4")
    alone = quantised(model, form, [feeds], tmp_path, nodes_to_exclude=["fc1", "fc2", "fc3"], **options)
    (right,), (got,) = run(model, feeds), lockstep.Evaluator(alone).run(None, feeds)
    p, q = (np.exp(each) / np.exp(each).sum(axis=1, keepdims=True) for each in (right.astype(float), got.astype(float)))
    assert node.snr == pytest.approx(decibels(right, got), abs=0.05)
    assert (node.cost, node.cost_measure) == (pytest.approx(np.sum(p * np.log(p / q)) / 64, rel=0.02), "divergence")
    weight = next(use for use in report.damage.quantizers if use.tensor == "w4")
    assert (weight.bits, weight.one_scale) == ((4, False) if form == "weights" else (8, True))


@pytest.mark.parametrize(("scale", "kind"), [(0.2, "clipping"), (30, "unused-range")])
def test_a_calibration_on_other_data_shows(scale, kind, tmp_path):
    model, feeds = standard(parse("(float[N,32] x) => (float[N,8] y) { [fc] y = MatMul(x, w) }", w=(32, 8))), rows(64)
    report = lockstep.diff(model, quantised(model, "QDQ", [{"x": feeds["x"] * np.float32(scale)}], tmp_path), feeds)
    use, x = next(use for use in report.damage.quantizers if use.tensor == "x"), feeds["x"]
    assert report.damage.nodes[0].kind == kind
    assert use.clipped == pytest.approx(np.mean((x < scale * x.min()) | (x > scale * x.max())), abs=0.01)
    assert use.used == pytest.approx(min(1, 1 / scale), rel=0.02)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("constant", [-1e4, -3.4e38])
def test_a_masks_constant_is_named(form, constant, tmp_path):
    model = parse(
        """(float[N,32] x, float[N,32] mask) => (float[N,8] y) {
            [scores] s = MatMul(x, w1)  [hide] t = Add(s, mask)  [weigh] p = Softmax(t)  [mix] y = MatMul(p, w2) }""",
        w1=normal(32, 32) / 4,
        w2=(32, 8),
    )
    feeds = rows(8) | {"mask": np.tile(np.where(np.arange(32) < 20, 0, constant), (8, 1)).astype(np.float32)}
    report = lockstep.diff(standard(model), anonymous(quantised(model, form, [feeds], tmp_path)), feeds)
    assert {(node.name, node.kind) for node in report.damage.nodes[:2]} == {("hide", "mask"), ("weigh", "mask")}
    assert next(each.snr for each in report.snr if each.name == "t") < 1


def test_a_fault_that_is_no_rounding_is_told_apart(tmp_path):
    model, feeds = convnet(), images(16)
    copy = quantised(model, "QDQ", [feeds], tmp_path, nodes_to_exclude=["conv2", "relu2", "sum", "relu3"])
    bias = next(weight for weight in copy.graph.initializer if weight.name == "b1_quantized")
    bias.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(bias), bias.name))
    worst = lockstep.diff(model, copy, feeds).damage.nodes[0]
    assert (worst.name, worst.kind) == ("conv1", "unexplained")


def test_lost_labels_are_not_missed_behind_a_small_error(tmp_path):
    """All the scores are near 100, so that an error of 1% of the largest is larger than their leads."""
    model = parse(
        "(float[N,32] x) => (float[N,10] y) { s = MatMul(x, w) y = Add(s, b) }",
        w=normal(32, 10) / 60,
        b=np.full(10, 100, "f"),
    )
    sets = [rows(25, seed) for seed in range(4)]
    copy = quantised(standard(model), "QDQ", sets, tmp_path)
    report = lockstep.diff(model, copy, sets, max_error=0.05)
    rights, gots = (
        np.concatenate([lockstep.Evaluator(each).run(None, feeds)[0] for feeds in sets]) for each in (model, copy)
    )
    kept = np.mean(rights.argmax(axis=1) == gots.argmax(axis=1))
    (accuracy,) = report.accuracy
    assert (accuracy.top1, accuracy.labels) == (pytest.approx(kept), 100)
    assert kept < 0.6 and accuracy.cosine > 0.9999
    assert (report.verdict, report.findings[0].kind) == ("wrong", "labels")
    assert f"keeps {kept:.0%} of the labels" in str(report).splitlines()[0]


def test_each_output_gets_the_measures_that_apply(tmp_path):
    model = parse(
        """(float[N,32] x) => (float[N,10] probabilities, int64[N] label, float[N,10] embedding) {
            [fc] embedding = MatMul(x, w)  probabilities = Softmax(embedding)
            label = ArgMax<axis=1, keepdims=0>(probabilities) }""",
        w=normal(32, 10) / 6,
    )
    feeds = rows(200)
    copy = quantised(standard(model), "weights", [], tmp_path)
    report = lockstep.diff(model, copy, feeds, max_error=0.5)
    scores, label, embedding = report.accuracy
    rights, gots = run(model, feeds), lockstep.Evaluator(copy).run(None, feeds)
    assert scores.top1 == label.top1 == pytest.approx(np.mean(rights[1] == gots[1]))
    assert scores.kl == pytest.approx(np.sum(rights[0] * np.log(rights[0] / gots[0])) / 200, rel=1e-3)
    assert (label.cosine, label.kl, embedding.top1, embedding.kl) == (None, None, None, None)
    assert embedding.cosine == pytest.approx(cosine(rights[2], gots[2]), abs=1e-6)
    assert report.verdict == "imprecise"


def test_a_copy_that_is_not_quantised_has_figures_but_no_ranking():
    model, copy, feeds = mlp(), mlp(), rows(8)
    copy.graph.initializer[1].CopyFrom(
        onnx.numpy_helper.from_array(normal(32, 32, seed=2) / 6 * np.float32(1.01), "w2")
    )
    report = lockstep.diff(model, copy, feeds)
    snr = {each.name: each.snr for each in report.snr}
    assert (report.damage, snr["b"], snr["c"]) == (None, np.inf, pytest.approx(40, abs=0.01))
    assert json.loads(report.to_json())["snr"][0] == {"name": "a", "node": "fc1", "op_type": "MatMul", "snr": None}
    assert "where the models part" in html.render(report)


def test_a_ranking_that_runs_out_of_time_says_so(tmp_path):
    model, feeds = mlp(), rows(8)
    report = lockstep.diff(model, quantised(model, "dynamic", [], tmp_path), feeds, budget=1e-9)
    assert [node.cost is None for node in report.damage.nodes] == [False, True, True, True]
    assert report.damage.nodes[0].name == "fc3"
    assert "3 nodes are ranked by their own error alone" in str(report)
