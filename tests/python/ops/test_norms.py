"""Softmax, the normalisations and the losses against ONNX Runtime."""

import numpy as np
import onnx.parser
from hypothesis import given
from hypothesis import strategies as st

import lockstep
from helpers import assert_agrees, node_model, random_array, seeded

TYPES = st.sampled_from([np.float32, np.float32, np.float16])
EPSILONS = st.sampled_from([1e-12, 1e-5, 0.1])
MICROSOFT = {"domain": "com.microsoft", "opset": 1}


def shapes(least):
    sizes = st.lists(st.sampled_from([1, 2, 3, 9, 33]), min_size=least, max_size=4)
    return sizes.filter(lambda shape: np.prod(shape) < 4000)


def axis_of(shape):
    return st.integers(-len(shape), len(shape) - 1)


def vectors(count, size, dtype):
    return [random_array([size], dtype, seed + 1) for seed in range(count)]


@seeded(90)
@given(data=st.data(), shape=shapes(1), op=st.sampled_from(["Softmax", "LogSoftmax", "Hardmax"]), dtype=TYPES)
def test_softmax(data, shape, op, dtype):
    x = random_array(shape, dtype) * data.draw(st.sampled_from([1, 30])) + data.draw(st.sampled_from([0, 5000]))
    assert_agrees(*node_model(op, [x], opset=data.draw(st.sampled_from([11, 13])), axis=data.draw(axis_of(shape))))


@seeded()
@given(data=st.data(), shape=shapes(1), dtype=TYPES, epsilon=EPSILONS, centred=st.booleans())
def test_layer_norms(data, shape, dtype, epsilon, centred):
    axis = data.draw(axis_of(shape))
    scale_shape = data.draw(st.sampled_from([shape[axis:], shape[-1:], shape]))
    inputs = [random_array(size, dtype, seed) for seed, size in enumerate([shape, scale_shape, scale_shape])]
    op, inputs, outputs = ("LayerNormalization", inputs, 3) if centred else ("RMSNormalization", inputs[:2], 1)
    assert_agrees(*node_model(op, inputs, opset=23, outputs=outputs, axis=axis, epsilon=epsilon), allow=["imprecise"])


@seeded(40)
@given(
    shape=shapes(2), dtype=TYPES, epsilon=EPSILONS, opset=st.sampled_from([7, 9, 15]), offset=st.sampled_from([0, 99])
)
def test_batch_norm(shape, dtype, epsilon, opset, offset):
    scale, shift, mean, deviation = vectors(4, shape[1], dtype)
    inputs = [random_array(shape, dtype) + offset, scale, shift, mean + offset, deviation**2 + 0.01]
    assert_agrees(*node_model("BatchNormalization", inputs, opset=opset, epsilon=epsilon))


@seeded(20)
@given(shape=shapes(2))
def test_batch_norm_in_training(shape):
    scale, shift, mean, deviation = vectors(4, shape[1], np.float32)
    inputs = [random_array(shape), scale, shift, mean, deviation**2]
    assert_agrees(*node_model("BatchNormalization", inputs, opset=15, outputs=3, training_mode=1, momentum=0.7))


@seeded(40)
@given(shape=shapes(3), dtype=TYPES, groups=st.integers(0, 3))
def test_instance_and_group_norms(shape, dtype, groups):
    shape = [shape[0], shape[1] * max(groups, 1), *shape[2:]]
    op, attributes = ("GroupNormalization", {"num_groups": groups}) if groups else ("InstanceNormalization", {})
    assert_agrees(*node_model(op, [random_array(shape, dtype), *vectors(2, shape[1], dtype)], opset=21, **attributes))


@seeded(30)
@given(data=st.data(), shape=shapes(1), p=st.integers(1, 2))
def test_lp_norm(data, shape, p):
    x = random_array(shape, np.int32).astype(np.float32)  # Some lines are all zeros.
    assert_agrees(*node_model("LpNormalization", [x], opset=22, p=p, axis=data.draw(axis_of(shape))))


@seeded(20)
@given(axes=st.lists(st.integers(0, 3), min_size=1, unique=True))
def test_mean_variance_norm(axes):
    assert_agrees(*node_model("MeanVarianceNormalization", [random_array([3, 5, 4, 9])], opset=13, axes=axes))


@seeded(20)
@given(channels=st.integers(1, 9), size=st.sampled_from([1, 3, 5]), beta=st.sampled_from([0.5, 0.75, 1.3]))
def test_lrn(channels, size, beta):
    x = random_array([2, channels, 3, 5])
    assert_agrees(*node_model("LRN", [x], opset=13, size=size, alpha=0.1, beta=beta, bias=2.0))


def test_lrn_after_large_channels_is_not_wrong():
    """ONNX Runtime slides one sum along the channels, which keeps the rounding errors of those before."""
    x = np.maximum(random_array([1, 96, 20, 20]), 0) ** 3 * 60
    assert_agrees(*node_model("LRN", [x], opset=13, size=5), allow=["imprecise"])


@seeded(30)
@given(data=st.data(), width=st.integers(2, 70), dtype=TYPES, centred=st.booleans())
def test_skip_norms(data, width, dtype, centred):
    skip_shape = data.draw(st.sampled_from([[2, 3, width], [1, 3, width], [3, width]]))
    weights = vectors(data.draw(st.integers(1, 3 if centred else 2)), width, dtype)
    inputs = [random_array([2, 3, width], dtype), random_array(skip_shape, dtype, 9), *weights]
    op = "SkipLayerNormalization" if centred else "SkipSimplifiedLayerNormalization"
    model, feeds = node_model(op, inputs, outputs=4, epsilon=1e-5, **MICROSOFT)
    model.graph.node[0].output[1:3] = ["", ""]
    del model.graph.output[1:3]
    assert_agrees(model, feeds)


@seeded(15)
@given(width=st.integers(2, 40), segments=st.booleans(), positions=st.booleans(), words=st.integers(1, 4))
def test_embed_norm(width, segments, positions, words):
    ids = [np.abs(random_array([2, 4], np.int32, seed)) for seed in range(3)]
    tables = [random_array([6, width], seed=seed) for seed in range(3)]
    mask = (np.arange(4) < [[4], [words]]).astype(np.int32)
    inputs = [ids[0], ids[1] if segments else None, *tables[:2], tables[2] if segments else None]
    inputs += [*vectors(2, width, np.float32), mask, ids[2] if positions else None]
    assert_agrees(*node_model("EmbedLayerNormalization", inputs, outputs=3, **MICROSOFT))


@seeded(40)
@given(
    shape=shapes(2),
    op=st.sampled_from(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"]),
    reduction=st.sampled_from(["none", "sum", "mean"]),
    weighted=st.booleans(),
    ignored=st.sampled_from([None, -1, 1]),
)
def test_losses(shape, op, reduction, weighted, ignored):
    labels = random_array([shape[0], *shape[2:]], np.int64) % shape[1]
    weights = np.abs(random_array([shape[1]])) if weighted else None
    inputs = [random_array(shape) * 5, labels, weights][: 2 + weighted]
    assert_agrees(*node_model(op, inputs, opset=13, reduction=reduction, ignore_index=ignored))


def test_running_statistics_keep_their_own_precision():
    text = """<ir_version: 8, opset_import: ["": 15]>
        main (float[3,1] x, float[1] one, double[1] old) => (float[3,1] y, double[1] mean, double[1] variance) {
            y, mean, variance = BatchNormalization <training_mode = 1, momentum = 0.5> (x, one, one, old, old)
        }"""
    feeds = {"x": np.float32([[1], [2], [4]]), "one": np.float32([1]), "old": np.float64([0.1])}
    y, mean, variance = lockstep.Evaluator(onnx.parser.parse_model(text)).run(None, feeds)
    assert y.dtype == np.float32
    np.testing.assert_allclose([mean[0], variance[0]], [0.05 + 7 / 6, 0.05 + 7 / 9], rtol=1e-14)
