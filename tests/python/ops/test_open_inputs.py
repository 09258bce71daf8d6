"""ONNX Runtime stays accepted on the inputs for which the rules admit only a few results."""

import numpy as np
import pytest

from helpers import assert_agrees, node_model, random_array

OPEN = ["unspecified", "imprecise"]
ML = {"domain": "ai.onnx.ml", "opset": 1}


def with_nan(shape, share, dtype=np.float32, seed=0):
    x = random_array(shape, dtype, seed)
    x[np.random.default_rng(seed).random(shape) < share] = np.nan
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("share", [0.02, 0.5, 1])
@pytest.mark.parametrize(
    ("op", "others", "options"),
    [
        *((op, [], {}) for op in ("Relu", "LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "HardSigmoid", "Shrink")),
        *((op, [], {}) for op in ("Sign", "Clip", "Hardmax", "GlobalMaxPool")),
        *((op, [0.5], {}) for op in ("Min", "Max", "Clip", "PRelu")),
        *((op, [], {"axis": axis}) for op in ("ArgMax", "ArgMin") for axis in (1, 3)),
        *((op, [], {"axes": [axis]}) for op in ("ReduceMax", "ReduceMin") for axis in (0, 1, 3)),
        *(("MaxPool", [], {"kernel_shape": [3, 3], "outputs": outputs}) for outputs in (1, 2)),
        *(("TopK", [np.array([k])], {"sorted": order, "outputs": 2}) for k in (1, 3, 30) for order in (0, 1)),
    ],
)
def test_nan_among_numbers(op, others, options, share, dtype):
    others = [dtype(other) if isinstance(other, float) else other for other in others]
    assert_agrees(*node_model(op, [with_nan((2, 3, 4, 37), share, dtype), *others], opset=17, **options), allow=OPEN)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("options", [{}, {"sorted": 0}, {"axis": 0}, {"axis": 1, "sorted": 0}])
def test_unique_with_nan(options, seed):
    x = np.round(with_nan((7, 3), 0.2, seed=seed))
    assert_agrees(*node_model("Unique", [x], opset=11, outputs=4, **options), allow=OPEN)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 50, 99])
def test_dynamic_quantisation_with_no_range(odd, place):
    x = random_array((100,))
    x[place] = odd
    assert_agrees(*node_model("DynamicQuantizeLinear", [x], opset=11, outputs=3), allow=OPEN)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("threshold", [None, np.float32(0)])
def test_suppression_with_malformed_boxes(threshold, centred, seed):
    inputs = [with_nan((2, 12, 4), 0.03, seed=seed), with_nan((2, 2, 12), 0.05, seed=seed), np.int64(2 + 2 * seed)]
    model = node_model("NonMaxSuppression", [*inputs, np.float32(0.2), threshold], opset=11, center_point_box=centred)
    assert_agrees(*model, allow=OPEN)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("stride", [4, 5, 6, 7])
@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
def test_pools_with_a_negative_padding(op, stride, auto_pad):
    options = {"kernel_shape": [1, 2], "strides": [stride, 3], "auto_pad": auto_pad}
    assert_agrees(*node_model(op, [random_array((1, 2, 12, 9))], opset=19, **options), allow=[*OPEN, "failed"])


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("options", [{"auto_pad": "VALID"}, {"pads": [1, 1, 1, 1]}])
def test_pools_with_an_open_last_window(op, options):
    window = {"kernel_shape": [2, 2], "strides": [3, 3], "ceil_mode": 1}
    assert_agrees(*node_model(op, [random_array((1, 2, 5, 7))], opset=19, **window, **options), allow=OPEN)


@pytest.mark.parametrize("opset", [10, 11])
@pytest.mark.parametrize("kernel", [(1, 1), (1, 4), (3, 4), (2, 2)])
@pytest.mark.parametrize(
    "options",
    [{"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"output_shape": [11, 11]}, {"output_shape": [12, 10]}],
)
def test_transposed_convolutions_with_open_pads(options, kernel, opset):
    inputs = [random_array((1, 2, 4, 4)), random_array((2, 3, *kernel)), random_array((3,))]
    model = node_model("ConvTranspose", inputs, opset=opset, strides=[3, 3], **options)
    assert_agrees(*model, allow=[*OPEN, "failed"])


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"])
@pytest.mark.parametrize("weight", [-0.75, 0.25])
def test_one_score_for_two_classes(transform, weight):
    x = random_array((20, 1))
    linear = {"coefficients": [weight], "intercepts": [0.125], "classlabels_ints": [0, 1]}
    machine = {"vectors_per_class": [1, 1], "support_vectors": [1.0, -1.0], "coefficients": [0.5, weight]}
    machine |= {"rho": [0.125], "classlabels_ints": [0, 1], "kernel_params": [1.0, 0.0, 1.0]}
    tree = {"nodes_treeids": [0, 0, 0], "nodes_nodeids": [0, 1, 2], "nodes_featureids": [0, 0, 0]}
    tree |= {"nodes_truenodeids": [1, 0, 0], "nodes_falsenodeids": [2, 0, 0], "nodes_values": [0.0, 0.0, 0.0]}
    tree |= {"nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"], "class_treeids": [0, 0], "class_nodeids": [1, 2]}
    tree |= {"class_ids": [0, 0], "class_weights": [weight, 0.625], "classlabels_int64s": [0, 1]}
    for op, options in [
        ("LinearClassifier", linear),
        ("SVMClassifier", machine),
        ("TreeEnsembleClassifier", tree),
        ("TreeEnsembleClassifier", tree | {"base_values": [0.125]}),
    ]:
        assert_agrees(*node_model(op, [x], outputs=2, post_transform=transform, **options, **ML), allow=OPEN)


@pytest.mark.parametrize("share", [0.1, 0.9])
def test_a_maximum_norm_with_nan(share):
    assert_agrees(*node_model("Normalizer", [with_nan((30, 5), share)], norm="MAX", **ML), allow=OPEN)


@pytest.mark.parametrize("opset", [7, 9])
def test_the_old_forms_of_a_variance(opset):
    inputs = [random_array((4, 3, 5)), *(np.abs(random_array((3,), seed=seed)) for seed in range(4))]
    assert_agrees(*node_model("BatchNormalization", inputs, opset=opset, outputs=5), allow=OPEN)


@pytest.mark.parametrize(("queries", "keys"), [(1, 4), (3, 5), (5, 3)])
def test_a_causal_mask_over_two_lengths(queries, keys):
    inputs = [random_array((2, tokens, 8), seed=seed) for seed, tokens in enumerate([queries, keys, keys])]
    model = node_model("MultiHeadAttention", inputs, domain="com.microsoft", opset=1, num_heads=2, unidirectional=1)
    assert_agrees(*model, allow=OPEN)
