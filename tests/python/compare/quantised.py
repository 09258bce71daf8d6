"""Small float models with one weak spot each, and the copies that ONNX Runtime's quantisers make of them."""

import copy
import logging
import types

import numpy as np
import onnx
import onnxruntime

from graphs import normal, parse


def reader(sets):
    feeds = iter(sets)
    return types.SimpleNamespace(get_next=lambda: next(feeds, None))


def quantised(model, form, sets, folder, **options):
    """`form` is QDQ, QOperator, dynamic or weights."""
    from onnxruntime import quantization

    path = str(folder / "quantised.onnx")
    logging.disable(logging.WARNING)
    try:
        if form == "weights":
            from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

            quantizer = MatMulNBitsQuantizer(copy.deepcopy(model), block_size=16, **options)
            quantizer.process()
            return quantizer.model.model
        if form == "dynamic":
            quantization.quantize_dynamic(copy.deepcopy(model), path, **options)
        else:
            options = {
                "activation_type": quantization.QuantType.QUInt8,
                "weight_type": quantization.QuantType.QUInt8,
            } | options
            quantization.quantize_static(
                copy.deepcopy(model), path, reader(sets), quantization.QuantFormat[form], **options
            )
    finally:
        logging.disable(logging.NOTSET)
    return onnx.load(path)


def run(model, feeds):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source).run(None, feeds)


def cosine(a, b):
    return float(a.ravel() @ b.ravel() / np.linalg.norm(a) / np.linalg.norm(b))


def standard(model):
    del model.opset_import[1:]
    return model


def mlp():
    """Channel 5 of `h` is far larger than the rest, and nothing reads it. So `fc3` suffers from rounding its input."""
    gain, w3 = np.ones(32, np.float32), normal(32, 32, seed=3) / 6
    gain[5], w3[5] = 300, 0
    return standard(
        parse(
            """(float[N,32] x) => (float[N,10] y) {
                [fc1] a = MatMul(x, w1)  [act1] b = Tanh(a)  [fc2] c = MatMul(b, w2)  [act2] d = Tanh(c)
                [gain] h = Mul(d, gain)  [fc3] e = MatMul(h, w3)  [act3] f = Tanh(e)  [fc4] y = MatMul(f, w4) }""",
            w1=normal(32, 32, seed=1) / 6,
            w2=normal(32, 32, seed=2) / 6,
            gain=gain,
            w3=w3,
            w4=normal(32, 10, seed=4),
        )
    )


def rows(count, seed=0):
    return {"x": normal(count, 32, seed=seed)}


def convnet():
    """The filters of `conv2` have one scale too few: one dwarfs the rest, and the Relu hides its result."""
    w2, b2 = normal(8, 8, 3, 3, seed=2) / 8, np.zeros(8, np.float32)
    w2[0] = -40
    return standard(
        parse(
            """(float[N,3,8,8] x) => (float[N,10] y) {
                [conv1] a = Conv<pads=[1,1,1,1]>(x, w1, b1)  [relu1] b = Relu(a)
                [pool] p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(b)
                [conv2] c = Conv<pads=[1,1,1,1]>(p, w2, b2)  [relu2] d = Relu(c)
                [sum] e = Add(d, p)  [relu3] f = Relu(e)
                [flat] g = Flatten(f)  [fc] y = Gemm<transB=1>(g, w3, b3) }""",
            w1=normal(8, 3, 3, 3, seed=1) / 5,
            b1=(8,),
            w2=w2,
            b2=b2,
            w3=normal(10, 128, seed=3) / 11,
            b3=normal(10, seed=4) / 10,
        )
    )


def images(count, seed=0):
    return {"x": normal(count, 3, 8, 8, seed=seed)}


def anonymous(model):
    """Without the names of its nodes, and with numbers for those of its inner tensors and weights."""
    model = copy.deepcopy(model)
    graph, names = model.graph, {"": ""}
    names |= {info.name: info.name for info in (*graph.input, *graph.output)}
    del graph.value_info[:]
    for weight in graph.initializer:
        weight.name = names.setdefault(weight.name, f"t{len(names)}")
    for node in graph.node:
        node.name = ""
        for side in (node.input, node.output):
            side[:] = [names.setdefault(name, f"t{len(names)}") for name in side]
    return model
