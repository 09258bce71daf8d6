"""Paddle's own layers and functions raise no false alarm."""

import numpy as np
import pytest

import lockstep

pytest.importorskip("paddle2onnx", reason="needs the paddle extra")

import paddle
from paddle import nn
from paddle.nn import functional

OPSETS = [13, 16, 19]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


ROWS, OTHER, SEQUENCE, IMAGE = normal(3, 8), normal(3, 8, seed=1), normal(2, 5, 8), normal(2, 4, 8, 8)
POSITIVE, UNIT = np.abs(ROWS) + 0.5, np.tanh(ROWS) * 0.9
INDICES = np.array([2, 0, 1], np.int64)

ACTIVATIONS = [
    *(nn.ELU, nn.GELU, nn.Hardshrink, nn.Hardsigmoid, nn.Hardswish, nn.Hardtanh, nn.LeakyReLU, nn.LogSigmoid),
    *(nn.LogSoftmax, nn.Mish, nn.PReLU, nn.ReLU, nn.ReLU6, nn.SELU, nn.Sigmoid, nn.Silu, nn.Softmax, nn.Softplus),
    *(nn.Softshrink, nn.Softsign, nn.Swish, nn.Tanh, nn.Tanhshrink, nn.ThresholdedReLU),
]
CONV = {"in_channels": 4, "out_channels": 6, "kernel_size": 3}
RECURRENT = {"input_size": 8, "hidden_size": 6}

# A subject, its inputs and its keyword arguments.
CASES = [
    *((layer, ROWS, {}) for layer in ACTIVATIONS),
    (nn.Linear, ROWS, {"in_features": 8, "out_features": 5}),
    (nn.Conv1D, normal(2, 4, 9), {**CONV, "dilation": 2}),
    (nn.Conv2D, IMAGE, {**CONV, "stride": 2, "padding": 1, "groups": 2}),
    (nn.Conv3D, normal(1, 4, 4, 5, 5), CONV),
    (nn.Conv2DTranspose, IMAGE, {**CONV, "stride": 2}),
    (nn.MaxPool2D, IMAGE, {"kernel_size": 3, "stride": 2, "padding": 1}),
    (nn.AvgPool2D, IMAGE, {"kernel_size": 2}),
    (nn.AdaptiveAvgPool2D, IMAGE, {"output_size": 1}),
    (nn.BatchNorm2D, IMAGE, {"num_features": 4}),
    (nn.InstanceNorm2D, IMAGE, {"num_features": 4}),
    (nn.GroupNorm, IMAGE, {"num_groups": 2, "num_channels": 4}),
    (nn.LayerNorm, SEQUENCE, {"normalized_shape": 8}),
    (nn.Embedding, INDICES, {"num_embeddings": 5, "embedding_dim": 4}),
    (nn.Dropout, ROWS, {}),
    (nn.Flatten, IMAGE, {}),
    (nn.Pad2D, IMAGE, {"padding": [1, 2, 0, 1], "mode": "reflect"}),
    (nn.PixelShuffle, IMAGE, {"upscale_factor": 2}),
    (nn.Upsample, IMAGE, {"scale_factor": 2}),
    (nn.UpsamplingBilinear2D, IMAGE, {"scale_factor": 2}),
    (nn.LSTM, SEQUENCE, RECURRENT),
    (nn.GRU, SEQUENCE, RECURRENT),
    (nn.MultiHeadAttention, SEQUENCE, {"embed_dim": 8, "num_heads": 2}),
    (nn.TransformerEncoderLayer, SEQUENCE, {"d_model": 8, "nhead": 2, "dim_feedforward": 16}),
    *((f, ROWS, {}) for f in (paddle.abs, paddle.atan, paddle.cos, paddle.erf, paddle.exp, paddle.floor, paddle.sign)),
    *((f, POSITIVE, {}) for f in (paddle.log, paddle.log1p, paddle.reciprocal, paddle.rsqrt, paddle.sqrt)),
    *((f, UNIT, {}) for f in (paddle.acos, paddle.asin)),
    *((f, (ROWS, OTHER), {}) for f in (paddle.add, paddle.divide, paddle.maximum, paddle.greater_than)),
    *((f, SEQUENCE, {"axis": 1}) for f in (paddle.argmax, paddle.cumsum, paddle.max, paddle.mean, paddle.sum)),
    (paddle.logsumexp, SEQUENCE, {"axis": -1}),
    (paddle.matmul, (ROWS, OTHER), {"transpose_y": True}),
    (paddle.clip, ROWS, {"min": -0.5, "max": 0.25}),
    (paddle.concat, ([ROWS, OTHER],), {"axis": 1}),
    (paddle.stack, ([ROWS, OTHER],), {}),
    (paddle.split, ROWS, {"num_or_sections": [3, 5], "axis": 1}),
    (paddle.gather, (ROWS, INDICES), {}),
    (paddle.where, (ROWS > 0, ROWS, OTHER), {}),
    (paddle.topk, ROWS, {"k": 3}),
    (paddle.transpose, SEQUENCE, {"perm": [2, 0, 1]}),
    (paddle.reshape, SEQUENCE, {"shape": [-1, 4]}),
    (paddle.tile, ROWS, {"repeat_times": [2, 1]}),
    (functional.normalize, ROWS, {}),
]
each_case = pytest.mark.parametrize(("subject", "inputs", "kwargs"), CASES, ids=[case[0].__name__ for case in CASES])


@each_case
def test_pir(subject, inputs, kwargs):
    report = lockstep.check_export(subject, inputs, OPSETS, kwargs=kwargs)
    assert report.verdict == "ok", str(report)
    assert [(result.exporter, result.opset) for result in report.results] == [("pir", opset) for opset in OPSETS]


@each_case
def test_pdmodel(subject, inputs, kwargs):
    report = lockstep.check_export(subject, inputs, 17, kwargs=kwargs, exporter="pdmodel", vary=False)
    assert report.verdict == "ok", str(report)
