"""Random graphs of everyday operators raise no false alarm, with our fusions on."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import lockstep
from helpers import NATIVE

UNARY = ["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "Floor", "Round", "Sign", "Softplus", "HardSwish", "Elu"]
UNARY += ["Softmax", "LogSoftmax", "Exp", "Sqrt", "Log", "Reciprocal", "Sin", "Gelu", "Identity", "Hardmax"]
SHAPE = (2, 8, 8, 8)  # Every node keeps it, so any two tensors fit together.


def random_graph(seed, dtype):
    rng = np.random.default_rng(seed)
    nodes, weights, names = [], [], ["x"]
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def pick(options):
        return options[rng.integers(len(options))]

    def weight(values, kind=dtype):
        weights.append(numpy_helper.from_array(np.asarray(values, kind), f"w{len(weights)}"))
        return weights[-1].name

    def normal(*shape):
        return weight(rng.standard_normal(shape) * pick([0.1, 0.3, 1]))

    def add(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], f"n{len(nodes)}", **attributes))
        return nodes[-1].output[0]

    def operand():
        return pick([lambda: pick(names), normal, lambda: normal(8), lambda: normal(8, 1, 1)])()

    def reduced(x):
        op = pick(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2", "ReduceLogSumExp"])
        return add(op, x, weight([pick([1, 2, 3])], np.int64))

    def quantized(x):
        parameters = weight(0.05), weight(128, np.uint8)
        return add("DequantizeLinear", add("QuantizeLinear", x, *parameters), *parameters)

    window = {"kernel_shape": [3, 3], "pads": [1] * 4}
    layers = [
        lambda x: add(pick(UNARY), x),
        lambda x: add(pick(UNARY), x),
        lambda x: add(pick(["Add", "Sub", "Mul", "Div", "Max"]), x, operand()),
        lambda x: add(pick(["Add", "Mul"]), operand(), x),
        lambda x: add("MatMul", x, pick([lambda: pick(names), lambda: normal(8, 8)])()),
        lambda x: add("Conv", x, normal(8, 8, 3, 3), normal(8), **window),
        lambda x: add(pick(["MaxPool", "AveragePool"]), x, **window),
        lambda x: add("BatchNormalization", x, normal(8), normal(8), normal(8), weight(rng.uniform(0.1, 2, 8))),
        lambda x: add("LayerNormalization", x, normal(8), normal(8)),
        lambda x: add("InstanceNormalization", x, normal(8), normal(8)),
        lambda x: add("Transpose", x, perm=[0, *(1 + rng.permutation(3)).tolist()]),
        lambda x: add(pick(["Sub", "Div"]), x, reduced(x)),
        lambda x: add("Where", add("Greater", x, operand()), x, operand()),
        lambda x: add("Cast", add("Cast", x, to=onnx.TensorProto.FLOAT16), to=element),
        lambda x: add("Pow", x, weight(pick([2, 3]))),
        lambda x: add("Add", x, weight(pick([100, 1000]))),
        *([quantized] if dtype is np.float32 else []),
    ]
    for _ in range(rng.integers(3, 10)):
        names.append(pick(layers)(names[-1]))
    x, y = (helper.make_tensor_value_info(name, element, SHAPE) for name in ("x", names[-1]))
    graph = helper.make_graph(nodes, "graph", [x], [y], weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return model, {"x": rng.standard_normal(SHAPE).astype(dtype)}


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
def test_our_native_path_is_never_wrong(dtype):
    for seed in range(60):
        report = lockstep.check(*random_graph(seed, dtype), NATIVE, threads=1)
        assert report.verdict in ("ok", "imprecise"), f"seed {seed}: {report}"
