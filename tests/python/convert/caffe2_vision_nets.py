"""Small nets for the operators of detectors, of style transfer and of int8 models, recorded with caffe2_nets.py's."""

import numpy as np

from convert.caffe2_nets import case, f32, i32, net, one, op

RNG = np.random.RandomState(0)


def uniform(low, high, *shape):
    return RNG.uniform(low, high, shape).astype(np.float32)


def boxes(*shape, largest=30, rotated=False):
    """Within about 60 pixels, so that many overlap."""
    corner, size = uniform(0, 30, *shape, 2), uniform(2, largest, *shape, 2)
    parts = [corner, size, uniform(-100, 100, *shape, 1)] if rotated else [corner, corner + size]
    return np.concatenate(parts, -1)


def regions(images, **how):
    return np.concatenate([f32(*images)[:, None], boxes(len(images), **how)], 1)


INFO = f32([60.5, 75.5, 1], [50, 70, 1.6])
ANCHORS = f32([-8, -8, 23, 23], [-2, -12, 17, 27], [4, 4, 11, 11])
TILTED = f32([8, 8, 32, 16, 0], [8, 8, 20, 40, 45], [8, 8, 12, 9, -80])


def proposals(images=2, anchors=ANCHORS, spread=0.5, kind="GenerateProposals", **arguments):
    deltas = uniform(-spread, spread, images, anchors.size, 4, 5)
    deltas[:, 4 :: anchors.shape[1]] *= 0.05 if anchors is TILTED else 1  # Some boxes stay upright, and are clipped.
    return one(kind, "R P", S=(images, 3, 4, 5), D=deltas, I=INFO[:images], A=anchors, **arguments)


def transform(given, classes=3, images=2, **arguments):
    width = 5 if arguments.get("rotated") else 4
    return one("BBoxTransform", "Y N", R=given, D=(len(given), classes * width), I=INFO[:images], **arguments)


def detections(count=14, box_classes=4, splits=None, **arguments):
    given = boxes(count, box_classes, rotated=bool(arguments.get("rotated")))
    inputs = {"S": uniform(0, 1, count, 4), "B": given.reshape(count, box_classes * given.shape[2])}
    if splits is not None:
        inputs["N"] = f32(*splits)
    return one("BoxWithNMSLimit", "Scores Boxes Classes Splits Keeps Sizes", **inputs, **arguments)


def pyramid(kind, outputs, counts=(6, 0, 5), **arguments):
    inputs = {f"R{i}": regions(RNG.randint(2, size=count), largest=600) for i, count in enumerate(counts)}
    inputs |= {f"S{i}": RNG.randint(6, size=count).astype(np.float32) for i, count in enumerate(counts)}
    return one(kind, outputs, **inputs, rpn_max_level=4, **arguments)


def masks_if_any(threshold):
    """The end of Mask R-CNN2Go, whose masks stay a placeholder if nothing is found."""
    return case(
        op("BoxWithNMSLimit", "S B", "Scores Boxes Classes", score_thresh=threshold),
        op("ConstantFill", "", "Y", shape=[1]),
        op("IsEmpty", "Boxes", "none"),
        op("If", "none", "", then_net=net(outputs=""), else_net=net(op("RoIAlign", "X Boxes", spatial_scale=0.1))),
        outputs="Boxes Y",
        S=uniform(0, 1, 5, 2),
        B=boxes(5, 2).reshape(5, 8),
        X=(1, 2, 6, 6),
    )


def two_stages(**arguments):
    return case(
        op("GenerateProposals", "S D I A", "R P", post_nms_topN=8, **arguments),
        op("DistributeFpnProposals", "R", "R2 R3 order", roi_max_level=3, roi_canonical_scale=56),
        op("UpsampleNearest", "S", "Fine"),
        op("RoIAlign", "Fine R2", "F2", spatial_scale=0.125, pooled_h=2, pooled_w=2),
        op("RoIAlign", "S R3", "F3", spatial_scale=0.0625, pooled_h=2, pooled_w=2),
        op("Concat", "F2 F3", "Mixed sizes", axis=0),
        op("BatchPermutation", "Mixed order", "F"),
        op("FC", "F W B", "Deltas"),
        op("Slice", "Deltas", "Logits", starts=[0, 0], ends=[-1, 3]),
        op("Softmax", "Logits", "Classes"),
        op("BBoxTransform", "R Deltas I", "Moved N", weights=[10.0, 10.0, 5.0, 5.0]),
        op("BoxWithNMSLimit", "Classes Moved N", "Scores Boxes Labels Splits"),
        outputs="Scores Boxes Labels Splits",
        S=(2, 3, 4, 5),
        D=uniform(-0.5, 0.5, 2, 12, 4, 5),
        I=INFO,
        A=ANCHORS,
        W=(12, 12),
        B=(12,),
    )


NO_AREA = f32([0, 0, 0, 0, 0, 3, 0, 9], [0, 0, 0, 0, 5, 0, 8, 0], [0, 0, 0, 0, 0, 0, 9, 9])
SQUARES = f32(*([0, 0, 0, side - 1, side - 1] for side in (448, 111, 224, 112, 1, 447, 223, 2000)))
SOFT = {"soft_nms_enabled": 1, "soft_nms_min_score_thres": 0.2}

DETECTION = {
    "proposals": proposals(),
    "proposals of one image": proposals(1, kind="GenerateProposalsCPP", nms_thres=0.1, correct_transform_coords=1),
    "proposals limited": proposals(pre_nms_topN=20, post_nms_topN=6, nms_thresh=0.3, min_size=9.0, spatial_scale=0.07),
    "proposals unlimited": proposals(pre_nms_topN=0, post_nms_topN=-1, spread=5, min_size=0.0),
    "proposals without plus one": proposals(legacy_plus_one=0, spread=2, min_size=0.0),
    "proposals, none": proposals(min_size=500.0),
    "proposals rotated": proposals(anchors=TILTED, nms_thresh=0.2, min_size=8.0, post_nms_topN=20),
    "transform": transform(regions([0, 0, 1, 1, 1]), weights=[10.0, 5.0, 2.0, 0.3]),
    "transform unscaled": transform(regions([1, 1]), apply_scale=0, legacy_plus_one=0),
    "transform of bare boxes": transform(boxes(4), classes=1, images=1),
    "transform out of order": transform(regions([1, 0, 1, 0, 0])),
    "transform of nothing": transform(regions([])),
    "transform rotated": transform(regions([0, 0, 1, 1], rotated=True), rotated=1, clip_angle_thresh=30.0),
    "transform in half a turn": transform(
        boxes(5, rotated=True), images=1, rotated=1, angle_bound_lo=-45, angle_bound_hi=135, legacy_plus_one=0
    ),
    "transform at any angle": transform(regions([0, 1, 1], rotated=True), rotated=1, angle_bound_on=0),
    "nms": detections(),
    "nms limited": detections(detections_per_im=7, nms=0.1, score_thresh=0.3, legacy_plus_one=0),
    "nms by image": detections(splits=[5, 0, 9], detections_per_im=8),
    "nms unlimited": detections(splits=[14], detections_per_im=0),
    "nms with shared boxes": detections(box_classes=1, cls_agnostic_bbox_reg=1, output_classes_include_bg_cls=0),
    "nms without background boxes": detections(box_classes=3, input_boxes_include_bg_cls=0),
    "nms finds nothing": detections(score_thresh=2.0),
    "nms of nothing": detections(0),
    "nms of no area": one("BoxWithNMSLimit", "S2 B2 C", S=f32([0, 3], [0, 2], [0, 1]), B=NO_AREA, legacy_plus_one=0),
    "nms after convolutions": one("BoxWithNMSLimit", "S2 B2 C", S=(6, 2, 1, 1), B=boxes(6, 2).reshape(6, 8, 1, 1)),
    "nms soft": detections(**SOFT, nms=0.1),
    "nms gaussian": detections(**SOFT, splits=[9, 5], soft_nms_method="gaussian", soft_nms_sigma=0.2),
    "nms soft and limited": detections(**SOFT, detections_per_im=9, legacy_plus_one=0),
    "nms soft of nothing": detections(0, **SOFT),
    "nms rotated": detections(rotated=1, nms=0.15),
    "nms rotated at any overlap": detections(40, rotated=1, nms=0.0),
    "nms rotated and soft": detections(**SOFT, rotated=1, soft_nms_method="gaussian"),
    "collect": pyramid("CollectRpnProposals", "Y", rpn_post_nms_topN=7),
    "collect and distribute": pyramid("CollectAndDistributeFpnRpnProposals", "Y L2 L3 L4 L5 O"),
    "collect nothing": pyramid("CollectAndDistributeFpnRpnProposals", "Y L2 O", (0, 0, 0), roi_max_level=2),
    "distribute at the edges": one("DistributeFpnProposals", "L2 L3 L4 L5 O", R=SQUARES),
    "distribute without plus one": one(
        "DistributeFpnProposals", "L1 L2 L3 O", R=SQUARES, roi_min_level=1, roi_max_level=3, roi_canonical_level=2,
        roi_canonical_scale=112, legacy_plus_one=0,
    ),
    "upsample nearest": one("UpsampleNearest", X=(1, 2, 2, 3), scale=3),
    "masks": masks_if_any(0.05),
    "masks of nothing": masks_if_any(2.0),
    "two stages": two_stages(),
    "two stages without proposals": two_stages(min_size=500.0),
}  # fmt: skip

UNPACK, PACK = "PackedInt8BGRANHWCToNCHWCStylizerPreprocess", "BRGNCHWCToPackedInt8BGRAStylizerDeprocess"
PIXELS, MEAN = RNG.randint(256, size=(2, 3, 4, 4)).astype(np.uint8), f32(104, 116.5, 123.25)

STYLE = {
    "unpack": one(UNPACK, X=PIXELS, M=MEAN),
    "unpack without noise": one(UNPACK, X=PIXELS, M=MEAN, noise_std=0.0),
    "unpack with a seed": case(
        op(UNPACK, "X M", "Y", "device_option { random_seed: 5 }", noise_std=2.0, noise_size=7),
        X=PIXELS,
        M=MEAN,
    ),
    "pack": one(PACK, X=uniform(-200, 200, 2, 3, 3, 4), M=MEAN),
}

SAME, WIDER = {"Y_scale": 0.016, "Y_zero_point": 120}, {"Y_scale": 0.037, "Y_zero_point": 101}
LAST = {"order": "NHWC"}
DNNLOWP = {"engine": "DNNLOWP"}


def int8(kind, *shapes, weights=None, biases=0, rest=None, engine="", **arguments):
    """An Int8 operator on quantised inputs of those shapes. The output is its integers."""
    given = {f"X{i}": shape for i, shape in enumerate(shapes)}
    ops, inputs = [op("Int8Quantize", blob, f"{blob}q", **SAME) for blob in given], [f"{blob}q" for blob in given]
    if weights:
        # On AVX2, DNNLOWP's sums of two products saturate unless the weights keep to seven bits.
        values = RNG.randint(*(64, 192) if engine else (0, 256), weights).astype(np.uint8).tobytes()
        ops += [op("Int8GivenTensorFill", "", "W", values=values, shape=list(weights), Y_scale=0.004, Y_zero_point=131)]
        values = RNG.randint(-9999, 9999, biases).tolist()
        ops += [op("Int8GivenIntTensorFill", "", "B", values=values, shape=[biases], Y_scale=0.000064, Y_zero_point=0)]
        inputs += ["W", "B"]
    outputs = "Y old" if kind == "Int8Reshape" else "Y"
    last = op(kind, " ".join([*inputs, *(rest or {})]), outputs, f'engine: "{engine}"', **arguments)
    return case(*ops, last, **given, **(rest or {}))


MAP = (2, 5, 6, 4)
CONV = {"weights": (6, 3, 3, 4), "biases": 6, "kernel": 3, **WIDER}
STATISTICS = {"S": (4,), "B": (4,), "M": (4,), "V": f32(0.5, 1, 2, 3)}

QUANTIZED = {
    "int8 conv": int8("Int8Conv", MAP, **CONV, **LAST, pad=1, stride=2),
    "int8 conv relu": int8("Int8ConvRelu", MAP, **CONV, **LAST, dilation=2),
    "int8 depthwise": int8("Int8Conv", MAP, weights=(4, 3, 3, 1), biases=4, kernel=3, group=4, pad=1, **WIDER, **LAST),
    "int8 conv first": int8("Int8Conv", (2, 4, 5, 6), **CONV | {"weights": (6, 4, 3, 3)}, **DNNLOWP),
    "int8 deconv": int8("Int8ConvTranspose", MAP, **CONV | {"weights": (4, 3, 3, 6)}, **LAST, stride=2, pad=1, adj=1),
    "int8 fc": int8("Int8FC", (9, 2, 2, 3), weights=(7, 12), biases=7, **WIDER, **LAST),
    "int8 fc relu": int8("Int8FCRelu", (9, 2, 12), weights=(7, 12), biases=7, axis=2, **WIDER, **DNNLOWP),
    **{kind: int8(kind, MAP, MAP, **WIDER) for kind in ["Int8Add", "Int8AddRelu", "Int8Sum", "Int8SumRelu"]},
    "int8 sum of three": int8("Int8Sum", MAP, MAP, MAP, **WIDER, **DNNLOWP),
    "int8 mul": int8("Int8Mul", MAP, MAP, **WIDER, **DNNLOWP),
    "int8 relu": int8("Int8Relu", MAP, **SAME),
    "int8 leaky relu": int8("Int8LeakyRelu", MAP, alpha=0.3, **WIDER),
    "int8 sigmoid": int8("Int8Sigmoid", MAP, Y_scale=1 / 256, Y_zero_point=0),
    "int8 before a relu": int8("Int8Add", MAP, MAP, followed_by="Relu", **WIDER, **DNNLOWP),
    "int8 softmax": int8("Int8Softmax", (20, 2, 3), Y_scale=1 / 256, Y_zero_point=0),
    "int8 average": int8("Int8AveragePool", MAP, kernel=3, pad=1, **WIDER, **LAST),
    "int8 average of the image": int8("Int8AveragePool", MAP, kernel=3, pad=1, **WIDER, **LAST, **DNNLOWP),
    "int8 global average": int8("Int8AveragePoolRelu", (9, 3, 3, 8), global_pooling=1, **WIDER, **LAST),
    **{kind: int8(kind, MAP, kernel=2, pad=1, **SAME, **LAST) for kind in ["Int8MaxPool", "Int8MaxPoolRelu"]},
    "int8 shuffle": int8("Int8ChannelShuffle", MAP, group=2, kernel=1, **SAME, **LAST),
    "int8 resize": int8("Int8ResizeNearest", MAP, height_scale=2.0, width_scale=1.5, **SAME),
    "int8 resize to a size": int8("Int8ResizeNearest", MAP, output_size=[11, 18], **SAME),
    "int8 align": int8("Int8RoIAlign", MAP, rest={"R": regions([0, 1])}, pooled_h=3, spatial_scale=0.1, **WIDER),
    "int8 norm": int8("Int8SpatialBNRelu", MAP, rest=STATISTICS, is_test=1, **WIDER, **LAST, **DNNLOWP),
    "int8 concat": int8("Int8Concat", MAP, MAP, **SAME, **LAST),
    "int8 concat of rows": int8("Int8Concat", (2, 3), (1, 3), **SAME),
    "int8 stack": int8("Int8Concat", MAP, MAP, axis=1, add_axis=1, **WIDER, **DNNLOWP),
    "int8 flatten": int8("Int8Flatten", MAP, axis=2, **SAME),
    "int8 reshape": int8("Int8Reshape", MAP, shape=[0, -1, 3], **SAME),
    "int8 transpose": int8("Int8Transpose", MAP, axes=[0, 2, 3, 1], **SAME),
    "int8 gather": int8("Int8Gather", (5,), rest={"I": i32(4, 0, 4)}, **DNNLOWP),
    "int8 slice": int8("Int8Slice", MAP, starts=[0, 1, 0, 0], ends=[-1, 3, -1, -1], **SAME),
    "int8 slice of one axis": int8("Int8Slice", MAP, dim=2, start_idx=1, end_idx=-2, **SAME),
    "int8 packed weights": case(
        op(
            "Int8GivenTensorFill",
            "",
            "W",
            values=bytes(range(70, 190, 5)),
            shape=[6, 4],
            Y_scale=0.004,
            Y_zero_point=131,
        ),
        op("Int8GivenIntTensorFill", "", "B", values=[900, -900, 0, 5000, 1, 2], shape=[6], Y_scale=0.000064),
        op("Int8FCPackWeight", "W B", "P", 'engine: "DNNLOWP"', in_scale=0.016),
        op("Int8Quantize", "X", "Q", **SAME),
        op("Int8FC", "Q P B", "Y", 'engine: "DNNLOWP"', **WIDER),
        X=(9, 4),
    ),
    "int8 residual": case(
        op("Int8GivenTensorFill", "", "W", values=RNG.bytes(16), shape=[4, 1, 1, 4], Y_scale=0.004, Y_zero_point=131),
        op("Int8GivenIntTensorFill", "", "B", values=[900, -900, 0, 5000], shape=[4], Y_scale=0.000064),
        op("Int8Quantize", "X", "Q", **SAME),
        op("Int8ConvRelu", "Q W B", "H", kernel=1, **SAME, **LAST),
        op("Int8Conv", "H W B", "K", kernel=1, **WIDER, **LAST),
        op("Int8Sum", "H K", **WIDER, **LAST),
        op("Int8Dequantize", "Q", "Z"),
        outputs="Y Z",
        X=MAP,
    ),
}


def assert_within_a_step(got, want):
    """Caffe2 rescales in fixed point, which rounds twice, so a few of its integers are one from the nearest."""
    assert [(array.dtype, array.shape) for array in got] == [(array.dtype, array.shape) for array in want]
    for one_got, one_wanted in zip(got, want, strict=True):
        difference = np.abs(one_got.astype(np.float64) - one_wanted)
        assert difference.max() <= (1 if one_got.dtype == np.uint8 else 0)
        assert difference.mean() < 0.1  # A wrong zero point would give 1, and truncation 0.5.
