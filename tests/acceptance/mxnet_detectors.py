"""Exports a detector with seeded weights, on real MXNet: `python -I mxnet_detectors.py NAME FOLDER`.

It writes the checkpoint, an image in inputs.npz, and what MXNet finds in it in expected.npz.
"""

import os
import sys

os.environ.update(MXNET_SUBGRAPH_BACKEND="NONE", MXNET_MKLDNN_ENABLED="0", OMP_NUM_THREADS="1")
import mxnet as mx
import numpy as np

S = mx.sym
RNG = np.random.default_rng(0)
REGIONS = 12  # Few, since an R-CNN's head runs once for each.


def seeded(name, shape, gain):
    """Weights that keep the signal's scale, so that scores neither tie nor saturate."""
    if name.endswith("weight"):
        return RNG.normal(0, np.sqrt(gain / np.prod(shape[1:])), shape)
    return RNG.uniform(-0.1, 0.1, shape) + name.endswith(("gamma", "var"))


def from_gluoncv(name, shape, gain):
    import gluoncv

    net = gluoncv.model_zoo.get_model(name, pretrained_base=False)
    if "rcnn" in name:
        net.rpn._test_post_nms = net._rpn_test_post_nms = net._rcnn_max_dets = REGIONS
    if "fpn" in name:
        del S.contrib.box_encode  # As GluonCV's export_block does. Its pyramid then masks regions after it pools them.
    net.initialize()
    symbol = S.Group(net(S.var("data")))
    constants = {key: p.value for key, p in net.collect_params().items() if isinstance(p, mx.gluon.Constant)}
    return symbol, {"data": RNG.normal(size=shape)}, gain, constants


def body():
    maps, x = [], S.var("data")
    for filters in (8, 16, 16, 16):
        x = S.relu(S.BatchNorm(S.Convolution(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), num_filter=filters)))
        maps.append(x)
    return maps


def multibox_ssd(training):
    """As MXNet's example builds it. SageMaker's object detection delivers the training symbol."""
    classes, offsets, scores, anchors = 4, [], [], []
    for size, x in zip((0.2, 0.4, 0.7), body()[1:]):  # noqa: B905 (Python 3.9)
        anchors.append(S.contrib.MultiBoxPrior(x, sizes=(size, size * 1.3), ratios=(1, 2, 0.5)))
        for parts, width in ((offsets, 4), (scores, classes)):
            y = S.Convolution(x, kernel=(3, 3), pad=(1, 1), num_filter=4 * width)
            parts.append(S.flatten(S.transpose(y, (0, 2, 3, 1))))
    offsets, anchors = S.concat(*offsets), S.concat(*anchors)
    scores = S.transpose(S.reshape(S.concat(*scores), (0, -1, classes)), (0, 2, 1))
    settings = {"name": "detection", "nms_threshold": 0.45, "nms_topk": 100, "threshold": 0.3}
    if training:
        targets, mask, labels = S.contrib.MultiBoxTarget(anchors, S.var("label"), scores)
        probabilities = S.SoftmaxOutput(scores, labels, multi_output=True, name="cls_prob")
        found = S.contrib.MultiBoxDetection(probabilities, offsets, anchors, **settings)
        losses = S.MakeLoss(S.smooth_l1(mask * (offsets - targets), scalar=1)), S.MakeLoss(labels)
        symbol = S.Group([probabilities, *losses, S.MakeLoss(found, name="det_out")])
    else:
        symbol = S.contrib.MultiBoxDetection(S.softmax(scores, axis=1), offsets, anchors, **settings)
    return symbol, {"data": RNG.normal(size=(2, 3, 48, 64))}, 2, {}


def proposal_rcnn():
    """As MXNet's Faster R-CNN example builds it."""
    x, info = body()[-1], S.var("im_info")
    scores = S.softmax(S.reshape(S.Convolution(x, kernel=(1, 1), num_filter=12), (0, 2, -1, 0)), axis=1)
    deltas = S.Convolution(x, kernel=(1, 1), num_filter=24) / 4
    settings = {"scales": (2, 4), "rpn_post_nms_top_n": REGIONS, "rpn_min_size": 8}
    regions = S.contrib.Proposal(S.reshape(scores, (0, 12, -1, 0)), deltas, info, **settings)
    pooled = S.ROIPooling(x, regions, pooled_size=(3, 3), spatial_scale=1 / 16)
    symbol = S.Group([regions, S.softmax(S.FullyConnected(pooled, num_hidden=4))])
    return symbol, {"data": RNG.normal(size=(1, 3, 96, 128)), "im_info": np.array([[90, 120, 1.25]])}, 2, {}


def export(name, folder):
    if name.startswith("multibox"):
        symbol, feeds, gain, constants = multibox_ssd(training=name.endswith("training"))
    elif name == "proposal_rcnn":
        symbol, feeds, gain, constants = proposal_rcnn()
    else:
        # Residual sums grow by themselves.
        gain = 0.8 if "resnet" in name or "darknet" in name else 1.9
        symbol, feeds, gain, constants = from_gluoncv(name, (1 if "rcnn" in name else 2, 3, 96, 128), gain)
    feeds = {key: value.astype(np.float32) for key, value in feeds.items()}
    shapes = {key: value.shape for key, value in feeds.items()}
    if "label" in symbol.list_arguments():
        shapes["label"] = (2, 1, 5)
    executor = symbol.simple_bind(mx.cpu(), grad_req="null", **shapes)
    stored = {}
    for kind, arrays in (("arg", executor.arg_dict), ("aux", executor.aux_dict)):
        for key, array in arrays.items():
            if key not in shapes:
                array[:] = constants[key] if key in constants else seeded(key, array.shape, gain)
                stored[f"{kind}:{key}"] = array
    outputs = [output.asnumpy() for output in executor.forward(is_train=False, **feeds)]
    symbol.save(f"{folder}/model-symbol.json")
    mx.nd.save(f"{folder}/model-0000.params", stored)
    np.savez(f"{folder}/inputs.npz", **feeds)
    np.savez(f"{folder}/expected.npz", **dict(zip(symbol.list_outputs(), outputs)))  # noqa: B905 (Python 3.9)


if __name__ == "__main__":
    export(*sys.argv[1:])
