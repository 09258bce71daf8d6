"""`python run_mobile.py RUNTIME` runs model.onnx on feeds.npz, as the runtime's own manual does, into outputs.npz.

It uses nothing of Lockstep's, and none of the adapters' code.
"""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx


def opencv(feeds, outputs):
    import cv2

    net = cv2.dnn.readNetFromONNX("model.onnx")
    for name, value in feeds.items():
        net.setInput(value, name)
    return net.forward(outputs)


def mnn(feeds, outputs):
    import _tools  # MNN.tools would run pip, and report usage.
    import MNN

    _tools.mnnconvert(["mnnconvert", "-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn"])
    types = {"float32": MNN.expr.float, "int32": MNN.expr.int}
    inputs = [MNN.expr.const(x, list(x.shape), MNN.expr.NCHW, types[x.dtype.name]) for x in feeds.values()]
    results = MNN.nn.load_module_from_file("model.mnn", list(feeds), outputs).onForward(inputs)
    results = [MNN.expr.convert(y, MNN.expr.NCHW) if y.data_format == MNN.expr.NC4HW4 else y for y in results]
    return [y.read().copy() for y in results]


def ncnn(feeds, outputs):
    import ncnn

    program = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
    subprocess.run([program, "model.onnx", "fp16=0"], check=True)
    axes = [int(axis) for axis in re.findall(r"batch_index=(\d+)", Path("model_ncnn.py").read_text())]
    net = ncnn.Net()
    assert net.load_param("model.ncnn.param") == net.load_model("model.ncnn.bin") == 0
    with net.create_extractor() as extractor:
        for k, x in enumerate(feeds.values()):
            extractor.input(f"in{k}", ncnn.Mat(x, batch_index=axes.pop(0)).clone())
        return [extractor.extract(f"out{k}")[1].numpy(batch_index=axes.pop(0)).copy() for k in range(len(outputs))]


def litert(feeds, outputs):
    sys.modules["onnxruntime"] = None
    import onnx2tf
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    onnx2tf.convert(
        "model.onnx", output_folder_path=".", not_use_onnxsim=True, keep_shape_absolutely_input_names=list(feeds)
    )
    own_kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    results = Interpreter("model_float32.tflite", experimental_op_resolver_type=own_kernels).get_signature_runner()(
        **feeds
    )
    return [results[name] for name in outputs]


if __name__ == "__main__":
    names = [info.name for info in onnx.load("model.onnx").graph.output]
    np.savez("outputs.npz", *globals()[sys.argv[1]](dict(np.load("feeds.npz")), names))
