"""Records the cases in this folder with real MXNet 1.9: `python record.py [FOLDER]`.

Each case is one symbol with many outputs, random weights, its inputs, and what MXNet computed.
"""

import itertools
import os
import subprocess
import sys
import zlib
from pathlib import Path

import mxnet as mx
import numpy as np
from mxnet import gluon

S = mx.sym
CASES = {}


def case(**shapes):
    """Declares the inputs: a shape for normal numbers, or the values themselves."""
    return lambda build: CASES.setdefault(build.__name__, (build, shapes))


def floats(*values):
    return np.array(values, np.float32)


@case(x=(2, 4, 7, 6), line=(2, 2, 9), volume=(2, 2, 4, 5, 4))
def convolutions(x, line, volume):
    yield S.Convolution(x, kernel=(3, 2), num_filter=2)
    yield S.Convolution(x, kernel=(3, 3), num_filter=2, stride=(2, 1), pad=(2, 1), dilate=(2, 1), num_group=2)
    yield S.Convolution(line, kernel=(3,), num_filter=2, stride=(2,), no_bias=True)
    yield S.Convolution(volume, kernel=(2, 3, 2), num_filter=1, pad=(0, 1, 0))
    yield S.Deconvolution(x, kernel=(3, 2), num_filter=1)
    yield S.Deconvolution(x, kernel=(3, 3), num_filter=2, stride=(2, 2), pad=(1, 0), adj=(1, 0), num_group=2)
    yield S.Deconvolution(x, kernel=(4, 4), num_filter=1, stride=(2, 2), target_shape=(13, 12), no_bias=False)
    yield S.Deconvolution(x, kernel=(2, 2), num_filter=1, dilate=(2, 2))
    yield S.Deconvolution(line, kernel=(3,), num_filter=1, stride=(2,))


@case(x=(2, 1, 7, 6), line=(2, 1, 8), volume=(2, 1, 4, 5, 4))
def pools(x, line, volume):
    windows = [((2, 2), (2, 2), (0, 0)), ((3, 3), (2, 2), (1, 1)), ((3, 2), (3, 1), (1, 0))]
    for (kernel, stride, pad), convention in itertools.product(windows, ["valid", "full"]):
        window = {"kernel": kernel, "stride": stride, "pad": pad, "pooling_convention": convention}
        for kind in ("max", "avg", "sum"):
            yield S.Pooling(x, pool_type=kind, **window)
        yield S.Pooling(x, pool_type="avg", count_include_pad=False, **window)
        yield S.Pooling(x, pool_type="lp", p_value=2, **window)
    yield S.Pooling(x, kernel=(2, 2))
    yield S.Pooling(x, kernel=(2, 2), pool_type="lp", p_value=1)
    yield S.Pooling(S.transpose(x, (0, 2, 3, 1)), kernel=(2, 2), stride=(2, 2), layout="NHWC")
    yield S.Pooling(line, kernel=(3,), stride=(3,), pad=(0, 0, 0), pooling_convention="same")
    yield S.Pooling(volume, kernel=(2, 2, 2), stride=(2, 2, 2), pool_type="avg")
    for kind in ("max", "avg", "sum"):
        yield S.Pooling(x, kernel=(9, 9), global_pool=True, pool_type=kind)


@case(x=(2, 2, 4, 6), small=(2, 2, 2, 3))
def resizing(x, small):
    yield S.UpSampling(x, scale=2, sample_type="nearest")
    yield S.UpSampling(x, small, scale=1, sample_type="nearest")
    yield S.UpSampling(x, small, scale=2, sample_type="nearest", multi_input_mode="sum")
    for scale in (2, 3):
        yield S.UpSampling(small, S.var(f"filter{scale}"), scale=scale, sample_type="bilinear", num_filter=2)
    yield S.contrib.BilinearResize2D(x, height=5, width=9)
    yield S.contrib.BilinearResize2D(x, scale_height=2, scale_width=1.5, align_corners=False)
    yield S.contrib.BilinearResize2D(small, x, mode="like")
    yield S.contrib.BilinearResize2D(small, mode="odd_scale", scale_height=2, scale_width=2)
    yield S.contrib.BilinearResize2D(small, mode="to_odd_up")
    for size in (1, (2, 3), (3, 4)):
        yield S.contrib.AdaptiveAvgPooling2D(x, output_size=size)
    yield S.Crop(x, h_w=(2, 3), offset=(1, 2))
    yield S.Crop(x, small, center_crop=True)
    yield S.Crop(x, small, offset=(1, 0))
    yield S.depth_to_space(S.concat(small, small * 2), 2)
    yield S.space_to_depth(x, 2)
    for mode in ("constant", "edge", "reflect"):
        yield S.pad(small, mode=mode, pad_width=(0, 0, 0, 0, 1, 0, 2, 1), constant_value=3)


@case(x=(2, 4, 3, 2), rows=(2, 5))
def layers(x, rows):
    yield S.FullyConnected(x, num_hidden=3)
    yield S.FullyConnected(x, num_hidden=3, flatten=False)
    yield S.FullyConnected(rows, num_hidden=2, no_bias=True)
    for kind in ("relu", "sigmoid", "tanh", "softrelu", "softsign"):
        yield S.Activation(rows, act_type=kind)
    for kind in ("leaky", "elu", "prelu", "selu", "gelu"):
        yield S.LeakyReLU(x, act_type=kind)
    yield S.LeakyReLU(rows, act_type="prelu")
    yield S.LeakyReLU(x, S.var("one_slope", shape=(1,)), act_type="prelu")
    yield S.LeakyReLU(rows, slope=0.1)
    yield S.BatchNorm(x)
    yield S.BatchNorm(x, fix_gamma=False, eps=0.1, axis=-1)
    yield S.BatchNorm(rows, fix_gamma=False)
    yield S.LayerNorm(x)
    yield S.LayerNorm(x, axis=1, eps=0.01)
    yield S.InstanceNorm(x)
    yield S.GroupNorm(x, num_groups=2)
    for mode in ("instance", "channel", "spatial"):
        yield S.L2Normalization(x, mode=mode)
    yield S.LRN(x, nsize=3, alpha=0.5)
    yield S.softmax(x, axis=1, temperature=2)
    yield S.log_softmax(x)
    yield S.softmin(rows)
    yield S.SoftmaxActivation(x, mode="channel")
    yield S.SoftmaxActivation(rows)
    yield S.Dropout(rows)


@case(x=(2, 3, 4), rows=(2, 5))
def training_heads(x, rows):
    yield S.SoftmaxOutput(x)
    yield S.SoftmaxOutput(x, multi_output=True, use_ignore=True, normalization="valid")
    yield S.SoftmaxOutput(x, preserve_shape=True)
    yield S.LinearRegressionOutput(rows, grad_scale=2)
    yield S.LogisticRegressionOutput(rows)
    yield S.MAERegressionOutput(rows)
    yield S.SVMOutput(rows)
    yield S.BlockGrad(rows)
    yield S.MakeLoss(rows * 2)


@case(x=(2, 3), edges=floats([-2.5, -1.5, -0.5], [0.5, 1.5, 0]), row=(1, 3))
def elementwise(x, edges, row):
    unit, positive = S.tanh(x) * 0.9, S.abs(x) + 1.5
    for op in [
        "relu",
        "sigmoid",
        "softsign",
        "negative",
        "sign",
        "exp",
        "erf",
        "sin",
        "cos",
        "tan",
        "arctan",
        "sinh",
        "cosh",
        "arcsinh",
        "square",
        "cbrt",
    ]:
        yield getattr(S, op)(x)
    for op in ["degrees", "radians", "hard_sigmoid"]:
        yield getattr(S, op)(x)
    for op in ["reciprocal", "sqrt", "rsqrt", "rcbrt", "log", "log2", "log10", "log1p", "expm1", "arccosh"]:
        yield getattr(S, op)(positive)
    yield from (S.arcsin(unit), S.arccos(unit), S.arctanh(unit))
    for op in ["floor", "ceil", "trunc", "fix", "round", "rint", "logical_not"]:
        yield getattr(S, op)(edges)
    for op in [
        "add",
        "sub",
        "mul",
        "div",
        "mod",
        "maximum",
        "minimum",
        "hypot",
        "equal",
        "not_equal",
        "greater",
        "greater_equal",
        "lesser",
    ]:
        yield getattr(S, f"broadcast_{op}")(row, edges if op != "div" else positive)
    for op in ["lesser_equal", "logical_and", "logical_or", "logical_xor"]:
        yield getattr(S, f"broadcast_{op}")(edges, S.floor(row))
    yield from (x + 2, 2 - x, x * 3, x / 3, 3 / positive, positive**1.5, S.pow(2, x), positive**x, edges % 2)
    yield from (edges > 0.5, edges <= 0.5, edges == 0, S.maximum(x, 0.25), S.minimum(x, edges), x + edges, x * edges)
    yield from (S.clip(x, -0.5, 0.25), S.smooth_l1(x, scalar=2), S.add_n(x, edges, x), S.contrib.div_sqrt_dim(x))
    yield from (S.where(edges, x, positive), S.cast(edges, "int32") * 3, S.cast(x, "float64"))


@case(x=(2, 3, 4), y=(2, 4, 3))
def reductions(x, y):
    for op in ("sum", "mean", "prod", "max", "min"):
        yield getattr(S, op)(x, axis=(0, -1))
    yield from (S.sum(x), S.mean(x, keepdims=True), S.sum(x, axis=1, exclude=True), S.nansum(x, axis=1))
    yield from (S.norm(x), S.norm(x, ord=1, axis=2, keepdims=True), *S.moments(x, axes=(1, 2)))
    yield from (S.argmax(x, axis=1), S.argmin(x, axis=-1, keepdims=True), S.argmax_channel(S.flatten(x)))
    yield from (S.batch_dot(x, y), S.batch_dot(x, y, transpose_a=True, transpose_b=True))
    yield from (S.linalg.gemm2(x, x, transpose_b=True, alpha=0.5), S.dot(x, S.var("table", shape=(4, 2, 3))))
    yield S.dot(x, S.var("turned", shape=(2, 3, 4)), transpose_b=True)
    yield S.dot(S.flatten(x), S.flatten(y), transpose_a=True)


@case(x=(2, 6, 4), y=(2, 1, 4))
def shapes(x, y):
    for shape in [(0, -1), (-1, 4), (-2, 1), (0, -3), (-3, 0), (0, -4, 2, -1, 0), (0, -4, -1, 2, -2), (-4, 1, -1, -2)]:
        yield S.reshape(x, shape)
    yield from (S.reshape(x, (-1, 0), reverse=True), S.reshape(x, (-2, -3), reverse=True), S.flatten(x))
    yield S.reshape(x, target_shape=(0, 0, 2), keep_highest=True)
    yield S.reshape_like(S.flatten(x), x)
    yield S.reshape_like(S.flatten(x), x, lhs_begin=1, rhs_begin=-2)
    yield from (S.transpose(x), S.transpose(x, (0, 2, 1)), S.swapaxes(x, 1, 2), S.expand_dims(x, -1), S.squeeze(y, 1))
    yield from (S.concat(x, y), S.concat(x, x, dim=-1), S.stack(y, y * 2, axis=1))
    yield from (*S.split(x, 2), *S.split(y, 4, axis=2, squeeze_axis=True), *S.split_v2(x, (1, 4), axis=1))
    yield from (S.tile(y, (3, 1)), S.tile(y, (2, 1, 1, 1)), S.repeat(y, 2, axis=2), S.repeat(y, 2))
    yield from (S.broadcast_to(y, (0, 3, 0)), S.broadcast_axis(y, axis=1, size=2), S.broadcast_like(y, x))
    yield from (S.zeros_like(y), S.ones_like(y), S.broadcast_add(y, S.arange(1, 5, step=2, repeat=2)))
    yield from (S.broadcast_mul(y, S.full((1, 1, 4), 2.5)), S.shape_array(x), S.contrib.arange_like(x, axis=1))
    yield S.slice(x, begin=(None, 1, -3), end=(None, 5, None), step=(None, 2, 1))
    yield S.slice(x, begin=(None, None, 2), end=(None, 1, None), step=(1, -2, -1))
    yield from (S.slice_axis(x, 1, -4, None), S.slice_like(x, y), S.slice_like(x, y, axes=(-2,)), S.reverse(x, (1, 2)))


@case(x=(2, 3, 4), ids=floats([0, 3, 7], [-1, 2, 1]))
def lookups(x, ids):
    yield S.Embedding(ids, input_dim=5, output_dim=2)
    yield from (S.take(x, ids, axis=2), S.take(x, ids, axis=1, mode="wrap"))
    yield from (S.topk(x, k=2), *S.topk(x, axis=1, ret_typ="both", is_ascend=True), S.sort(x), S.argsort(x, axis=1))


@case(x=(2, 3, 4), ids=floats([0, 3, 7], [-1, 2, 1]), lengths=floats(3, 1), image=(2, 2, 6, 6))
def one_way(x, ids, lengths, image):
    yield from (S.pick(x, ids), S.pick(x, ids, mode="wrap", keepdims=True), S.one_hot(ids, 4, on_value=2))
    yield from (S.gather_nd(x, S.clip(ids, 0, 1)), S.cumsum(x, axis=1))
    yield S.softmax(x, S.cast(S.clip(ids, 1, 4), "int32"), use_length=True)
    steps = S.swapaxes(x, 0, 1)
    yield S.SequenceMask(x, lengths, use_sequence_length=True, axis=1, value=-1)
    for op in (S.SequenceMask, S.SequenceLast, S.SequenceReverse):
        yield from (op(steps, lengths, use_sequence_length=True), op(steps))
    projected = S.FullyConnected(steps, num_hidden=12, flatten=False)
    scores = S.contrib.interleaved_matmul_selfatt_qk(projected, heads=2)
    yield S.contrib.interleaved_matmul_selfatt_valatt(projected, S.softmax(scores), heads=2)
    boxes = S.concat(S.reshape(S.clip(lengths - 1, 0, 1), (-1, 1)), S.tile(S.arange(1, 5).reshape((1, 4)), (2, 1)))
    yield S.ROIPooling(image, boxes, pooled_size=(2, 2), spatial_scale=1)
    yield S.contrib.ROIAlign(image, boxes, pooled_size=(2, 3), spatial_scale=0.5, sample_ratio=2)


def lattice_rows():
    """A class, a score, a box and one more number. Scores tie, overlaps hit 0.5, and some boxes are reversed."""
    rng = np.random.default_rng(0)
    low = rng.integers(-1, 4, (3, 24, 2))
    columns = [rng.integers(-1, 3, (3, 24, 1)), rng.integers(-1, 8, (3, 24, 1)) / 8, low]
    rows = np.concatenate([*columns, low + rng.integers(-1, 5, low.shape), rng.normal(size=(3, 24, 1))], axis=2)
    rows[1, :, 1] = 0  # An image with nothing in it.
    return rows.astype(np.float32)


@case(rows=lattice_rows(), deltas=(3, 24, 4))
def suppression(rows, deltas):
    nms = S.contrib.box_nms
    yield from (nms(rows), nms(rows, overlap_thresh=0), nms(rows, overlap_thresh=2, topk=5), nms(rows, valid_thresh=9))
    yield from (nms(rows, overlap_thresh=0.1, id_index=0, topk=topk) for topk in (-1, 0, 1, 10, 99))
    yield nms(rows, overlap_thresh=0.25, id_index=0, background_id=1, valid_thresh=-1)
    yield nms(rows, overlap_thresh=0.25, id_index=0, background_id=0, valid_thresh=0.25, force_suppress=True)
    for formats in [("center", "center"), ("center", "corner"), ("corner", "center")]:
        yield nms(rows, overlap_thresh=0.2, topk=12, in_format=formats[0], out_format=formats[1])
    yield nms(S.reverse(rows, 2), coord_start=1, score_index=0, id_index=6, overlap_thresh=0.1, topk=20)
    yield nms(S.reshape(rows, (-3, 0)), overlap_thresh=0.3, id_index=0, topk=40)
    yield nms(S.reshape(rows, (0, -4, 2, -1, 0)), overlap_thresh=0.1, topk=6)
    boxes = S.slice_axis(rows, 2, 2, 6)
    first = S.slice_axis(boxes, 0, 0, 1)
    yield S.contrib.box_decode(deltas, first)
    yield S.contrib.box_decode(deltas, first, std0=0.1, std1=0.2, std2=0.5, std3=2, clip=0.7, format="corner")
    few = S.slice_axis(S.reshape(first, (-1, 4)), 0, 0, 5)
    yield from (S.contrib.box_iou(boxes, few), S.contrib.box_iou(few, first, format="center"))


@case(image=(3, 1, 3, 4), scores=(3, 4, 36), offsets=(3, 144))
def multibox(image, scores, offsets):
    anchors = S.contrib.MultiBoxPrior(image, sizes=(0.5, 0.7), ratios=(1, 2))
    yield from (anchors, S.contrib.MultiBoxPrior(image))
    yield S.contrib.MultiBoxPrior(image, sizes=[0.6], ratios=(3, 0.5), steps=(0.3, 0.2), offsets=(0.1, 1), clip=True)
    smooth, tied = S.softmax(scores, axis=1), S.round(S.softmax(scores, axis=1) * 8) / 8
    for probabilities, settings in [
        (smooth, {}),
        (smooth, {"nms_threshold": 0.2, "force_suppress": True, "clip": False, "variances": (0.3, 0.1, 0.5, 0.4)}),
        (smooth, {"threshold": 2}),
        (smooth, {"nms_threshold": 0, "threshold": 0.4, "nms_topk": 3}),
        (tied, {"nms_threshold": 0.3, "threshold": 0.375, "nms_topk": 9, "background_id": 1}),
        (tied, {"nms_topk": 99}),
    ]:
        yield S.contrib.MultiBoxDetection(probabilities, offsets, anchors, **settings)
    # Whole and half cells, whose overlap is just the threshold.
    cells = S.contrib.MultiBoxPrior(image, sizes=(1,), ratios=(1, 4, 0.25), steps=(0.5, 0.375))
    yield S.contrib.MultiBoxDetection(tied, offsets * 0, cells, nms_threshold=1, force_suppress=True)
    yield S.contrib.MultiBoxDetection(tied, offsets * 0, cells, nms_threshold=0.5, force_suppress=True)


@case(scores=(2, 12, 4, 5), deltas=(2, 24, 4, 5), info=floats([32, 40, 1], [25, 30, 1.5]))
def proposals(scores, deltas, info):
    shared = {"scales": (1, 2.5), "feature_stride": 8, "output_score": True}
    for settings in [
        {"rpn_post_nms_top_n": 10, "rpn_min_size": 4},
        {"rpn_pre_nms_top_n": 20, "rpn_post_nms_top_n": 30, "threshold": 0.3, "ratios": (0.3, 1, 1.7)},
        {"rpn_pre_nms_top_n": -1, "rpn_post_nms_top_n": 130, "rpn_min_size": 7, "iou_loss": True},
    ]:
        regions, ranks = S.contrib.MultiProposal(S.round(scores * 4), deltas / 2, info, **shared, **settings)
        yield from (regions, ranks)
    last = [S.slice_axis(x, 0, -1, None) for x in (scores, deltas, info)]
    yield S.contrib.Proposal(*last, scales=(2, 3), feature_stride=8, rpn_post_nms_top_n=7, rpn_min_size=2)


@case(x=(5, 2, 3), h=(4, 2, 2), c=(4, 2, 2))
def recurrent(x, h, c):
    stack = {"state_size": 2, "num_layers": 2, "bidirectional": True, "state_outputs": True}
    yield from S.RNN(x, state=h, state_cell=c, mode="lstm", **stack)
    for mode in ("gru", "rnn_tanh", "rnn_relu"):
        yield from S.RNN(x, state=h, mode=mode, **stack)
    yield S.RNN(x, state=h, mode="gru", state_size=2, num_layers=4)


@case(x=(2, 4, 3))
def gluon_recurrent(x):
    yield gluon.rnn.LSTM(2, num_layers=2, bidirectional=True, layout="NTC", input_size=3)(x)
    yield gluon.rnn.GRU(3, layout="NTC", input_size=3)(x)
    yield mx.rnn.LSTMCell(2).unroll(4, x, merge_outputs=True)[0]
    yield mx.rnn.FusedRNNCell(2, prefix="fused_").unroll(4, x, merge_outputs=True)[0]


@case(x=(2, 3, 4))
def numpy_mode(x):
    x = x.as_np_ndarray()
    yield from (S.np.sum(x), S.np.mean(x, axis=(0, 2), keepdims=True), S.np.max(x, axis=1), S.np.transpose(x))
    yield from (x.reshape((-1, 4)), S.npx.reshape(x, (-2, -6, 1, -1, -4)), S.npx.reshape(x, (-2, -5)))
    yield from (2 / (x * x + 1) - 0.5, x > 0, S.np.concatenate([x, x], axis=2), S.np.argmax(x, axis=1))
    yield from (S.np.where(x > 0, x, -x), S.np.matmul(x, S.np.swapaxes(x, 1, 2)), S.npx.relu(x))


def record(name, folder):
    build, specs = CASES[name]
    rng = np.random.default_rng(zlib.crc32(name.encode()))

    def normal(shape):
        return rng.standard_normal(shape).astype(np.float32)

    feeds = {key: normal(spec) if isinstance(spec, tuple) else spec for key, spec in specs.items()}
    with mx.name.NameManager(), mx.np_shape(name == "numpy_mode"):
        heads = build(*map(S.var, feeds))
        symbol = S.Group([head.as_nd_ndarray() for head in heads])
        executor = symbol.simple_bind(mx.cpu(), grad_req="null", **{key: x.shape for key, x in feeds.items()})
        stored = {}
        for kind, arrays in (("arg", executor.arg_dict), ("aux", executor.aux_dict)):
            for key, array in arrays.items():
                if key not in feeds and not key.endswith("label"):
                    array[:] = abs(normal(array.shape)) + 0.5 if key.endswith("var") else normal(array.shape) / 2
                    stored[f"{kind}:{key}"] = array
        outputs = [output.asnumpy() for output in executor.forward(is_train=False, **feeds)]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "model-symbol.json").write_text("".join(line.strip() for line in symbol.tojson().splitlines()))
        mx.nd.save(str(folder / "model-0000.params"), stored)
    np.savez_compressed(folder / "inputs.npz", **feeds)
    np.savez_compressed(folder / "expected.npz", **dict(zip(symbol.list_outputs(), outputs)))  # noqa: B905 (Python 3.9)


def record_storage(folder):
    """The same matrix, stored in three ways."""
    dense = mx.nd.array([[0, 1.5, 0], [0, 0, 0], [-2, 0, 3]])
    mx.nd.save(str(folder / "storage.params"), {kind: dense.tostype(kind) for kind in ("default", "row_sparse", "csr")})


def main(root, *names):
    for name in names:
        record(name, root / name)
    if names:
        return
    record_storage(root)
    # MXNet's own kernels define its operators: oneDNN's refuse some settings, and approximate more. But its RNN fails
    # without oneDNN, and a process makes that choice only once.
    for one_dnn in (0, 1):
        environment = {**os.environ, "MXNET_SUBGRAPH_BACKEND": "NONE", "MXNET_MKLDNN_ENABLED": str(one_dnn)}
        cases = [name for name in CASES if ("recurrent" in name) == one_dnn]
        subprocess.run([sys.executable, __file__, root, *cases], env=environment, check=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent, *sys.argv[2:])
