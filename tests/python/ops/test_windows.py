"""Convolutions and pools, on random windows, against ONNX Runtime."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import lockstep
from helpers import assert_agrees, node_model, random_array, seeded


@st.composite
def windows(draw, *, dilated=True, automatic=True):
    """The spatial sizes of an image, and the attributes of a window that fits it."""
    rank = draw(st.integers(1, 3))

    def per_axis(low, high):
        return draw(st.lists(st.integers(low, high), min_size=rank, max_size=rank))

    kernel = per_axis(1, 4 if rank < 3 else 3)
    attributes = {"kernel_shape": kernel, "strides": per_axis(1, 3)}
    dilations = [1] * rank
    if automatic and draw(st.integers(0, 3)) == 0:
        attributes["auto_pad"] = draw(st.sampled_from(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        # Past the kernel's size a stride asks for negative pads, which the specification does not have.
        attributes["strides"] = [min(pair) for pair in zip(attributes["strides"], kernel, strict=True)]
    else:
        attributes["pads"] = [draw(st.integers(0, size - 1)) for size in 2 * kernel]
        if dilated:
            attributes["dilations"] = dilations = per_axis(1, 2)
    room = per_axis(0, [40, 12, 4][rank - 1])
    return [(k - 1) * d + 1 + r for k, d, r in zip(kernel, dilations, room, strict=True)], attributes


groups = st.tuples(st.sampled_from([1, 1, 2, 9]), st.sampled_from([1, 3, 8]), st.sampled_from([1, 2, 7, 17]))


@seeded(50)
@given(windows(), groups, st.integers(1, 2), st.booleans(), st.booleans())
def test_conv(window, sizes, batch, has_bias, constant):
    (image, attributes), (group, channels, filters) = window, sizes
    x = random_array([batch, group * channels, *image])
    w = random_array([group * filters, channels, *attributes["kernel_shape"]])
    inputs = [x, w, random_array([group * filters]) if has_bias else None]
    constants = (1, 2) if constant else ()
    assert_agrees(*node_model("Conv", inputs, opset=22, constants=constants, group=group, **attributes))


@seeded(40)
@given(windows(), groups, st.data())
def test_conv_transpose(window, sizes, data):
    (image, attributes), (group, channels, filters) = window, sizes
    if "pads" in attributes:
        attributes["output_padding"] = [data.draw(st.integers(0, stride - 1)) for stride in attributes["strides"]]
    x = random_array([1, group * channels, *image])
    w = random_array([group * channels, min(filters, 3), *attributes["kernel_shape"]])
    inputs = [x, w, random_array([group * w.shape[1]])]
    assert_agrees(*node_model("ConvTranspose", inputs, opset=22, group=group, **attributes))


def with_ceil_mode(attributes, ceil):
    """With auto_pad the specification's formulas ignore ceil_mode, and ONNX Runtime does not."""
    return attributes | {"ceil_mode": int(ceil and "pads" in attributes)}


@seeded(50)
@given(windows(), st.booleans(), st.sampled_from([np.float32, np.float64, np.int8]), st.sampled_from([None, 0, 1]))
def test_max_pool(window, ceil, dtype, order):
    image, attributes = window
    outputs = 1 if order is None else 2
    x = random_array([2, 3, *image], dtype)
    attributes = with_ceil_mode(attributes, ceil) | {"storage_order": order or 0}
    assert_agrees(*node_model("MaxPool", [x], opset=12, outputs=outputs, **attributes), allow=["unspecified"])


@seeded(50)
@given(windows(), st.booleans(), st.booleans())
def test_average_pool(window, ceil, counts_pads):
    image, attributes = window
    attributes = with_ceil_mode(attributes, ceil) | {"count_include_pad": int(counts_pads)}
    x = random_array([1, 3, *image])
    assert_agrees(*node_model("AveragePool", [x], opset=22, **attributes), allow=["unspecified"])


@seeded(25)
@given(windows(), st.integers(1, 3))
def test_lp_pool(window, p):
    image, attributes = window
    assert_agrees(*node_model("LpPool", [random_array([1, 2, *image])], opset=18, p=p, **attributes))


@seeded(15)
@given(st.sampled_from(["Average", "Max", "Lp"]), st.lists(st.integers(1, 30), min_size=1, max_size=3))
def test_global_pools(kind, image):
    assert_agrees(*node_model(f"Global{kind}Pool", [random_array([2, 3, *image]) + 1], opset=21))


@seeded(15)
@given(windows(automatic=False))
def test_col2im(window):
    image, attributes = window
    if len(image) != 2:  # There ONNX Runtime misplaces the elements of dilated blocks.
        attributes["dilations"] = [1] * len(image)
    block = np.array(attributes.pop("kernel_shape"))
    padded = np.array(image) + np.reshape(attributes["pads"], (2, -1)).sum(axis=0)
    blocks = (padded - (block - 1) * attributes["dilations"] - 1) // attributes["strides"] + 1
    columns = random_array([1, 2 * int(block.prod()), int(blocks.prod())])
    assert_agrees(*node_model("Col2Im", [columns, np.array(image), block], opset=18, **attributes))


@seeded(10)
@given(st.integers(1, 2), st.integers(1, 2), st.integers(3, 40), st.booleans())
def test_deform_conv(group, offset_group, width, masked):
    x, w = random_array([2, 4, 5, width]), random_array([6, 4 // group, 2, 3])
    offsets = 2 * random_array([2, offset_group * 12, 4, width - 2])
    mask = random_array([2, offset_group * 6, 4, width - 2]) if masked else None
    inputs = [x, w, offsets, random_array([6]), mask]
    assert_agrees(*node_model("DeformConv", inputs, opset=22, group=group, offset_group=offset_group))


@seeded(10)
@given(st.sampled_from([("Relu", None), ("Tanh", None), ("LeakyRelu", [0.1]), ("HardSigmoid", [0.2, 0.5])]))
def test_fused_conv(activation):
    name, parameters = activation
    inputs = [random_array([1, 5, 9, 9]), random_array([7, 5, 3, 3]), random_array([7]), random_array([1, 7, 7, 7])]
    attributes = {"activation": name, "activation_params": parameters}
    assert_agrees(*node_model("FusedConv", inputs, opset=1, domain="com.microsoft", **attributes))


@seeded(8)
@given(st.sampled_from([24, 64, 160]), st.sampled_from([12, 15]), st.booleans(), st.booleans())
def test_winograd_is_as_accurate_as_the_rule_for_conv_demands(channels, size, rectified, spiked):
    """A node is normally judged with fusion off, which would leave Winograd out."""
    x = random_array([1, channels, size, size])
    x = np.maximum(x, 0) if rectified else x
    x[0, :, 5, 5] *= 1e4 if spiked else 1
    inputs = [x, random_array([32, channels, 3, 3]), random_array([32])]
    model, feeds = node_model("Conv", inputs, opset=22, constants=(1, 2), pads=[1, 1, 1, 1])
    report = lockstep.check(model, feeds, lambda model, feeds, _optimize: lockstep.Evaluator(model).run(None, feeds))
    assert report.verdict == "ok", str(report)
