"""A tiny tracing framework over numpy, added the way a user would add one."""

import numpy as np
from onnx import helper, numpy_helper

from lockstep.export import Exported, Framework, Inputs, Submodule, leaves, register_framework

_KERNELS = {"Add": np.add, "Mul": np.multiply, "Tanh": np.tanh}
_calls = []


class Traced:
    """An array that writes down what is done with it."""

    def __init__(self, value, name, nodes):
        self.value, self.name, self.nodes = value, name, nodes


def apply(op, *args, exported_as=None):
    result = np.asarray(_KERNELS[op](*map(peek, args)))
    nodes = next((arg.nodes for arg in args if isinstance(arg, Traced)), None)
    if nodes is None:
        return result

    def add(op, inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def name(arg):
        if isinstance(arg, Traced):
            return arg.name
        return add("Constant", [], value=numpy_helper.from_array(np.asarray(arg, result.dtype)))

    output = add(op, [name(arg) for arg in args])
    return Traced(result, add(exported_as[0], [output], **exported_as[1]) if exported_as else output, nodes)


def peek(value):
    return value.value if isinstance(value, Traced) else value


class Layer:
    training = False

    def __call__(self, *args):
        for owner, calls in _calls[-1:]:
            calls += [Submodule(name, self, Inputs(args)) for name, layer in vars(owner).items() if layer is self]
        return self.forward(*args)


@register_framework
class Tape(Framework):
    name = "tape"
    packages = (__name__,)

    def entry(self, model):
        return getattr(model, "forward", model)

    def run(self, model, inputs):
        return model(*inputs.args, **inputs.kwargs)

    def run_wide(self, model, inputs):
        return self.run(model, inputs.filled(x.astype(np.float64) for x in inputs.tensors))

    def export(self, model, inputs, opset, dynamic):
        def info(name, value, shape):
            return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)

        nodes = []
        named = list(zip(inputs.names, inputs.tensors, dynamic, strict=True))
        outputs = self.run(model, inputs.filled(Traced(x, name, nodes) for name, x, _ in named))
        graph = helper.make_graph(
            nodes,
            "tape",
            [
                info(name, x, [axes[i].name if i in axes else n for i, n in enumerate(x.shape)])
                for name, x, axes in named
            ],
            [info(y.name, y.value, None) for _, y in leaves(outputs) if y is not None],
        )
        opsets = [helper.make_opsetid("", max(opset or 18, 13))]
        return Exported(helper.make_model(graph, opset_imports=opsets, ir_version=9), {"taped"})

    def in_training(self, model):
        return [""] if getattr(model, "training", False) else []

    def submodules(self, model, inputs):
        _calls.append((model, []))
        try:
            self.run(model, inputs)
            return _calls[-1][1]
        finally:
            _calls.pop()


def runtime_with_wrong_tanh(model, feeds, optimize):
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    class Tanh(OpRun):
        def _run(self, x):
            return (np.tanh(x) * np.float32(1.001),)

    return ReferenceEvaluator(model, new_ops=[Tanh]).run(None, feeds)
