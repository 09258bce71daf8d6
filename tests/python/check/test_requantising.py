"""Rewrites of quantised nodes may lose a step of accuracy, and no more."""

import numpy as np
import onnx
import pytest

import lockstep
from graphs import normal, parse, summary


def rewriting(edit):
    """A runtime whose optimiser edits the whole pattern and its feeds, when nothing within it is exposed."""

    def run(model, feeds, optimize):
        if optimize and [output.name for output in model.graph.output] == ["y"]:
            feeds = edit(model.graph, feeds)
        return lockstep.Evaluator(model).run(None, feeds)

    return run


@pytest.mark.parametrize(("levels", "verdict"), [(127, "imprecise"), (7, "wrong")])
def test_a_product_may_quantise_its_float_operand_to_eight_bits(levels, verdict):
    def quantise(graph, feeds):
        if len(graph.node) < 2:
            return feeds
        step = np.abs(feeds["x"]).max() / np.float32(levels)
        return {"x": np.round(feeds["x"] / step) * step}

    text = "(float[8,256] x) => (float[8,16] y) { [dq] w = DequantizeLinear (q, s)  [dot] y = MatMul (x, w) }"
    model = parse(text, q=(30 * normal(256, 16, seed=1)).astype(np.int8), s=np.float32(0.01))
    report = lockstep.check(model, {"x": normal(8, 256)}, rewriting(quantise))
    assert summary(report) == [(verdict, "optimizer", ["dq", "dot"])]


@pytest.mark.parametrize("repeated", [False, True])
@pytest.mark.parametrize(("second_scale", "verdict"), [(0.031415, "imprecise"), (0.003, "wrong")])
def test_a_grid_may_be_dropped_unless_it_saturates(second_scale, verdict, repeated):
    def drop_second_pair(graph, feeds):
        if len(graph.node) == 4:
            del graph.node[2:]
            graph.node.append(onnx.helper.make_node("Identity", ["b"], ["y"]))
        return feeds

    text = """(float[64] x) => (float[64] y) {
        a = QuantizeLinear (x, s, z)  b = DequantizeLinear (a, s, z)
        c = QuantizeLinear (b, t, z)  y = DequantizeLinear (c, t, z) }"""
    model = parse(text, s=np.float32(0.041421), t=np.float32(second_scale), z=np.uint8(128))
    if repeated:  # Of two initialisers with one name, the last counts.
        model.graph.initializer.insert(0, onnx.numpy_helper.from_array(np.float32(100), "t"))
    assert lockstep.check(model, {"x": normal(64)}, rewriting(drop_second_pair)).verdict == verdict


GRID = "a = QuantizeLinear (x, s, z)  b = DequantizeLinear (a, s, z)"
WEIGHTS = "w = DequantizeLinear (q, u)"


@pytest.mark.parametrize(
    ("outputs", "nodes"),
    [
        pytest.param(
            "float[4,4] y",
            f"a = QuantizeLinear (x, fine, wide)  b = DequantizeLinear (a, fine, wide)  {WEIGHTS}  y = MatMul (b, w)",
            id="a 16-bit operand goes to bytes",
        ),
        pytest.param(
            "uint8[4,4] y, float[4,4] g",
            f"{GRID}  {WEIGHTS}  g = Gemm (b, w, bias)  y = QuantizeLinear (g, t, z)",
            id="a float bias goes on the grid of the sums",
        ),
        pytest.param(
            "uint8[4,4] y, float[4,4] r",
            f"{GRID}  {WEIGHTS}  g = Gemm (b, w, bias)  r = Relu (g)  y = QuantizeLinear (r, t, z)",
            id="a quantiser moves before an output",
        ),
        pytest.param(
            "float[4,4] y",
            f"{GRID}  e = Expand (b, same)  c = QuantizeLinear (e, t, z)  y = DequantizeLinear (c, t, z)",
            id="two grids merge across a node that does nothing",
        ),
    ],
)
def test_what_onnxruntime_gives_up_by_design_is_not_wrong(outputs, nodes):
    scales = {"s": 0.041421, "t": 0.031415, "u": 0.01, "fine": 2e-4}
    model = parse(
        f"(float[4,4] x) => ({outputs}) {{ {nodes} }}",
        opset=21,
        **{name: np.float32(scale) for name, scale in scales.items()},
        z=np.uint8(128),
        wide=np.int16(0),
        q=(20 * normal(4, 4, seed=1)).astype(np.int8),
        bias=normal(4, seed=2),
        same=np.int64([4, 4]),
    )
    report = lockstep.check(model, {"x": normal(4, 4)})
    assert report.verdict in ("ok", "imprecise"), str(report)


RARE = np.zeros((16, 4), np.int8)
RARE[2, 1], RARE[9, 3] = 1, -1


@pytest.mark.parametrize(
    ("tail", "steps", "verdict"),
    [
        ("y = Flatten (q)", RARE, "imprecise"),
        ("r = Transpose <perm = [0, 1]> (q)  y = Concat <axis = 0> (r, q)", np.vstack([RARE, RARE]), "imprecise"),
        ("y = Flatten (q)", 9 * RARE, "wrong"),
        pytest.param("y = Flatten (q)", 1, "wrong", id="a wrong zero point"),
        pytest.param("y = Flatten (q)", -(normal(16, 4) > 0).astype(np.int8), "wrong", id="a truncation"),
        pytest.param("y = Flatten (q)", np.sign(normal(16, 4, seed=3)), "wrong", id="every element, either way"),
        ("y = Concat <axis = 0> (q, bytes)", np.vstack([RARE, [[0, 0, 0, 0]]]), "imprecise"),
        ("y = Concat <axis = 0> (q, bytes)", np.vstack([RARE, [[0, 1, 0, 0]]]), "wrong"),
        ("y = Pad (q, pads)", np.vstack([RARE, [[0, 0, 0, 0]]]), "imprecise"),
        ("y = Pad (q, pads)", np.vstack([0 * RARE, [[0, 1, 0, 0]]]), "wrong"),
    ],
)
def test_a_step_off_is_rare_has_both_signs_and_comes_from_a_quantiser(tail, steps, verdict):
    text = f"(float[16,4] x) => (int8[?,4] y) {{ q = QuantizeLinear (x, s, z)  {tail} }}"
    model = parse(text, s=np.float32(0.1), z=np.int8(0), bytes=np.ones((1, 4), np.int8), pads=[0, 0, 1, 0])

    def run(cut, feeds, optimize):
        outputs = lockstep.Evaluator(cut).run(None, feeds)
        whole = len(cut.graph.node) == len(model.graph.node) and len(outputs) == 1
        return [outputs[0] + np.int8(steps)] if optimize and whole else outputs

    assert lockstep.check(model, {"x": normal(16, 4)}, run).verdict == verdict


@pytest.mark.parametrize(("bound", "verdict"), [(2.48, "imprecise"), (2.4, "wrong")])
def test_a_clip_may_have_its_bound_put_on_the_grid(bound, verdict):
    def move_bound(graph, feeds):
        for weight in graph.initializer:
            if weight.name == "top" and len(graph.node) == 2:
                weight.CopyFrom(onnx.numpy_helper.from_array(np.float32(bound), "top"))
        return feeds

    text = "(uint8[128] x) => (float[128] y) { d = DequantizeLinear (x, s)  y = Clip (d, , top) }"
    model = parse(text, s=np.float32(0.04), top=np.float32(2.5))
    assert lockstep.check(model, {"x": np.arange(128, dtype="u1")}, rewriting(move_bound)).verdict == verdict


@pytest.mark.parametrize(("zero", "verdict"), [(100, "ok"), (99, "wrong")])
def test_a_float16_dequantiser_may_round_its_two_products(zero, verdict):
    step, x = np.float16(0.0437), np.arange(128, dtype="i1")
    model = parse("(int8[128] x) => (float16[128] y) { y = DequantizeLinear (x, s, z) }", 19, s=step, z=np.int8(100))
    assert lockstep.check(model, {"x": x}, lambda *_: [x.astype("e") * step - zero * step]).verdict == verdict
