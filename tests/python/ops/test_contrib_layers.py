"""ONNX Runtime's own layers, against what they stand for and on the models that its tools write."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnxruntime.quantization import quantize_dynamic

import lockstep
from graphs import parse
from helpers import ONNXRUNTIME, assert_agrees, node_model, random_array

MICROSOFT = {"domain": "com.microsoft", "opset": 1}


def arrays(*shapes):
    return [random_array(shape, seed=seed) for seed, shape in enumerate(shapes)]


def standard(op, *inputs, **attributes):
    """What ONNX Runtime gives for an operator of the standard."""
    model, feeds = node_model(op, inputs, opset=21, **attributes)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


def assert_gives(right, op, inputs, **attributes):
    """The oracle's first output is `right`, and the rule takes that for right too."""
    model, feeds = node_model(op, inputs, **attributes, **MICROSOFT)
    right = right.astype(np.float32)
    assert_allclose(lockstep.Evaluator(model, exact=True).run(None, feeds)[0], right, rtol=1e-5, atol=1e-5)
    assert not lockstep.check(model, feeds, lambda *_: [right]).findings


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def last(x):
    return np.moveaxis(x, 1, -1).copy()


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize("silu", [0, 1])
@pytest.mark.parametrize("op", ["GroupNorm", "SkipGroupNorm"])
def test_group_norm(op, silu, channels_last):
    x, scale, shift, skip, bias = arrays([2, 6, 3, 4], [6], [6], [2, 6], [6])
    added = [skip, bias] if op == "SkipGroupNorm" else []
    y = standard("GroupNormalization", x + (skip + bias)[..., None, None] if added else x, scale, shift, num_groups=2)
    order = last if channels_last else np.asarray
    options = {"groups": 2, "activation": silu, "channels_last": channels_last}
    assert_gives(order(y * sigmoid(y) if silu else y), op, [order(x), scale, shift, *added], **options)


def test_the_fusions_of_a_diffusion_model():
    x, bias, skip, w = arrays([2, 3, 8], [8], [2, 3, 8], [8, 8])
    assert_gives(x + bias + skip, "BiasAdd", [x, bias, skip])
    assert_gives((x + bias)[..., :4] * standard("Gelu", (x + bias)[..., 4:].copy()), "BiasSplitGelu", [x, bias])
    assert_gives(standard("Gelu", x @ w + bias, approximate="tanh"), "GemmFastGelu", [x, w, bias])
    assert_gives(standard("Softmax", x + bias), "BiasSoftmax", [x, bias], axis=2, is_inner_broadcast=0)


def test_convolutions_with_their_channels_last():
    x, w, bias, residual = arrays([2, 4, 7, 5], [6, 2, 3, 2], [6], [2, 6, 3, 5])
    options = {"group": 2, "strides": [2, 1], "pads": [0, 1, 1, 0]}
    y = standard("Conv", x, w, bias, **options)
    assert_gives(last(y), "NhwcConv", [last(x), last(w), bias], **options)
    inputs = [last(x), w, bias, last(residual)]
    assert_gives(last(np.maximum(y + residual, 0)), "NhwcFusedConv", inputs, activation="Relu", **options)


def test_a_network_that_was_saved_in_blocks_means_the_same(tmp_path):
    model = parse(
        """(float[2,3,12,12] x) => (float[2,20,1,1] y, float[2,32,12,12] z) {
            a = Conv <pads = [1,1,1,1]> (x, first)
            r = Relu (a)
            p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (r)
            d = Conv <pads = [1,1,1,1], group = 32> (p, depthwise)
            g = Conv <pads = [1,1,1,1], group = 2> (d, grouped)
            s = Add (g, p)
            m = AveragePool <kernel_shape = [3,3], pads = [1,1,1,1]> (s)
            z = Resize <mode = "linear"> (m, "", twice)
            c = Conv (m, pointwise)
            y = GlobalAveragePool (c)
        }""",
        first=(32, 3, 3, 3),
        depthwise=(32, 1, 3, 3),
        grouped=(32, 16, 3, 3),
        pointwise=(20, 32, 1, 1),
        twice=np.float32([1, 1, 2, 2]),
    )
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    saved, feeds = onnx.load(tmp_path / "saved.onnx"), {"x": random_array([2, 3, 12, 12])}
    if not any(node.domain == "com.microsoft.nchwc" for node in saved.graph.node):
        pytest.skip("ONNX Runtime has no blocked layout on this CPU")
    assert_agrees(saved, feeds)
    for got, right in zip(*(lockstep.Evaluator(m).run(None, feeds) for m in (saved, model)), strict=True):
        assert_allclose(got, right, atol=1e-5 * np.abs(right).max())


def verdict_if_scaled(model, feeds, factor):
    def runtime(given, its_feeds, _optimize):
        outputs = onnxruntime.InferenceSession(given.SerializeToString()).run(None, its_feeds)
        return [y * np.float32(factor) for y in outputs]

    return lockstep.check(model, feeds, runtime).verdict


@pytest.mark.parametrize(("steps", "batch", "fault"), [(3, 1, 1.001), (60, 1, 1.05), (8, 5, 1.05)])
@pytest.mark.parametrize("reduce_range", [False, True])
def test_an_lstm_as_the_quantiser_writes_it(tmp_path, steps, batch, fault, reduce_range):
    w, r, x = arrays([2, 64, 12], [2, 64, 16], [steps, batch, 12])
    graph = (
        '(float[t,n,12] x) => (float[t,2,n,16] y) { y = LSTM <hidden_size=16, direction="bidirectional"> (x, w, r) }'
    )
    onnx.save(parse(graph, w=w / 4, r=r / 4), tmp_path / "float.onnx")
    quantize_dynamic(tmp_path / "float.onnx", tmp_path / "bytes.onnx", reduce_range=reduce_range)
    model = onnx.load(tmp_path / "bytes.onnx")
    assert [node.op_type for node in model.graph.node] == ["DynamicQuantizeLSTM"]
    # Weights of 7 bits cannot saturate.
    report = assert_agrees(model, {"x": x}, allow=[] if reduce_range else ["imprecise"])
    assert all("saturate" in finding.reason for finding in report.findings)
    assert verdict_if_scaled(model, {"x": x}, fault) == "wrong"


@pytest.mark.parametrize(
    ("options", "hidden"),
    [
        ({"activation_type": "relu2"}, lambda a, b: np.maximum(a, 0) ** 2 * b),
        ({"activation_type": "silu"}, lambda a, b: a * sigmoid(a) * b),
        (
            {"activation_type": "geglu", "swiglu_fusion": 2},
            lambda a, b: a / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (a + 0.044715 * a**3))) * b,
        ),
        (
            {"activation_type": "swiglu", "swiglu_limit": 1.0, "swiglu_limit_after_activation": 1},
            lambda a, b: np.minimum(a * sigmoid(a), 1) * np.clip(b, -1, 1),
        ),
    ],
)
def test_the_experts_that_only_gpus_run(options, hidden):
    x, logits, gate, up, down = arrays([5, 4], [5, 3], [3, 6, 4], [3, 6, 4], [3, 4, 6])
    results = np.einsum("eti,ehi->eth", hidden(x @ gate.mT.astype(float), x @ up.mT.astype(float)), down)
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True) * (logits > logits.min(1, keepdims=True))
    layers = [np.hstack([gate, up]), None, down] if "swiglu_fusion" in options else [gate, None, down, None, up]
    assert_gives(np.einsum("te,eth->th", shares, results), "MoE", [x, logits, *layers], k=2, **options)


def test_experts_on_bytes_are_granted_their_rounding_and_no_more():
    x, logits, first, second = arrays([3, 64], [3, 4], [4, 64, 2], [4, 64, 2])
    codes = np.random.default_rng(0).integers(0, 256, (2, 4, 64, 32), np.uint8)
    inputs = [x, logits, codes[0], first / 30, None, codes[1], second / 30]
    options = {"k": 2, "normalize_routing_weights": 1, "block_size": 32, "constants": range(2, 7), **MICROSOFT}
    in_floats, in_bytes = (node_model("QMoE", inputs, accuracy_level=level, **options) for level in (0, 4))
    assert not lockstep.check(*in_floats, ONNXRUNTIME).findings
    assert verdict_if_scaled(*in_floats, 1.0001) == "wrong"
    assert verdict_if_scaled(*in_bytes, 1) == "imprecise"
    assert verdict_if_scaled(*in_bytes, 1.05) == "wrong"


@pytest.mark.parametrize("capacity", [3, 5])
def test_a_sliding_cache_gives_what_a_full_one_does(capacity):
    q, k, v = arrays(*[[1, 14, 8]] * 3)
    options = {"num_heads": 1, "kv_num_heads": 1, "local_window_size": 3, "outputs": 3, **MICROSOFT}
    whole, feeds = node_model("GroupQueryAttention", [q, k, v, None, None, np.int32([13]), np.int32(14)], **options)
    right = lockstep.Evaluator(whole).run(None, feeds)[0]
    caches = [np.zeros((1, 1, capacity, 8), np.float32)] * 2
    for start, end in [(0, 2), (2, 3), (3, 10), (10, 11), (11, 12), (12, 14)]:
        inputs = [*(x[:, start:end] for x in (q, k, v)), *caches, np.int32([end - 1]), np.int32(end)]
        model, feeds = node_model("GroupQueryAttention", inputs, sliding_window_cache=1, **options)
        assert_agrees(model, feeds, allow=["unspecified"])
        y, *caches = lockstep.Evaluator(model).run(None, feeds)
        assert_allclose(y, right[:, start:end], atol=1e-6)


@pytest.mark.parametrize(("spoilt", "verdict"), [(slice(2, None), "ok"), (slice(1, None), "wrong")])
def test_the_unused_rows_of_a_sliding_cache_may_hold_anything(spoilt, verdict):
    inputs = [*arrays(*[[1, 2, 8]] * 3), *[np.zeros((1, 1, 9, 8), np.float32)] * 2, np.int32([1]), np.int32(2)]
    options = {"num_heads": 1, "kv_num_heads": 1, "local_window_size": 3, "sliding_window_cache": 1, "outputs": 3}
    model, feeds = node_model("GroupQueryAttention", inputs, **options, **MICROSOFT)
    model.graph.node.insert(0, onnx.helper.make_node("Neg", ["x0"], ["query"]))
    model.graph.node[1].input[0] = "query"
    garbage = np.random.default_rng(0)

    def careless(model, feeds, optimize):
        outputs = [np.array(output) for output in lockstep.Evaluator(model).run(None, feeds)]
        for cache in (output for output in outputs if output.ndim == 4):
            cache[:, :, spoilt] = garbage.standard_normal(cache[:, :, spoilt].shape)
        return outputs

    assert lockstep.check(model, feeds, careless).verdict == verdict


Q, K, V, KEYS, VALUES, BIAS = arrays(*[[1, 3, 16]] * 3, *[[1, 2, 5, 8]] * 2, [48])
GROUPED = {"num_heads": 2, "kv_num_heads": 2}


@pytest.mark.parametrize(
    ("op", "inputs", "options"),
    [
        (
            "GroupQueryAttention",
            [Q, K, V, KEYS, VALUES, np.int32([7]), np.int32(8)],
            {"qk_output": 1, "softcap": 2.0, "local_window_size": 4, "outputs": 4, **GROUPED},
        ),
        ("GroupQueryAttention", [Q, K[:, :0], V[:, :0], KEYS, VALUES, np.int32([4]), np.int32(5)], GROUPED),
        ("MultiHeadAttention", [Q, KEYS, VALUES, BIAS], {"num_heads": 2}),
        ("MultiHeadAttention", [Q, K, V, None, np.int32([2, 0, 3, 0, 2])], {"num_heads": 2}),
        (
            "RotaryEmbedding",
            [Q, np.zeros((1, 3), np.int64), *arrays([3, 4], [3, 4])],
            {"num_heads": 2, "rotary_embedding_dim": 4},
        ),
    ],
    ids=["scores", "no new keys", "cached keys and a bias", "a packed mask", "wide caches"],
)
def test_the_rarer_forms_of_attention(op, inputs, options):
    model, feeds = node_model(op, inputs, **options, **MICROSOFT)
    assert_agrees(model, feeds)
    assert verdict_if_scaled(model, feeds, 1.001) == "wrong"
