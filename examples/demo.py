"""Builds a small model and checks it twice: on ONNX Runtime, and on a runtime with one planted fault."""

import sys
from typing import Any

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import lockstep

# A small image classifier that takes raw pixels from 0 to 255, as many deployed models do.
CLASSIFIER = """
<ir_version: 8, opset_import: ["": 17]>
classifier (float[4, 3, 32, 32] image) => (float[4, 10] logits, float[4, 10] probabilities) {
    [conv1] c1 = Conv <pads = [1, 1, 1, 1]> (image, w1)
    [relu1] r1 = Relu (c1)
    [pool1] p1 = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r1)
    [conv2] c2 = Conv <pads = [1, 1, 1, 1]> (p1, w2)
    [relu2] r2 = Relu (c2)
    [conv3] c3 = Conv <pads = [1, 1, 1, 1]> (r2, w3)
    [skip] s = Add (c3, r2)
    [pool2] p2 = AveragePool <kernel_shape = [2, 2], strides = [2, 2]> (s)
    [flatten] f = Flatten (p2)
    [head] logits = Gemm <transB = 1> (f, w4)
    [softmax] probabilities = Softmax (logits)
}
"""
WEIGHTS = {"w1": (16, 3, 3, 3), "w2": (32, 16, 3, 3), "w3": (32, 32, 3, 3), "w4": (10, 2048)}


def build_model(rng: np.random.Generator) -> onnx.ModelProto:
    model = onnx.parser.parse_model(CLASSIFIER)
    for name, shape in WEIGHTS.items():
        weights = rng.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), name))
    return model


def run_onnxruntime(model: onnx.ModelProto, feeds: dict[str, Any], optimize: bool) -> list[Any]:
    options = onnxruntime.SessionOptions()
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return list(session.run(None, feeds))


def runtime_with_planted_fault(model: onnx.ModelProto, feeds: dict[str, Any], optimize: bool) -> list[Any]:
    """ONNX Runtime, with a PLANTED FAULT: `conv2` puts all its vertical padding on top."""
    faulty = onnx.ModelProto()
    faulty.CopyFrom(model)
    for node in faulty.graph.node:
        if node.name == "conv2":
            node.attribute[0].ints[:] = [2, 1, 0, 1]
    return run_onnxruntime(faulty, feeds, optimize)


def main() -> int:
    rng = np.random.default_rng(0)
    model = build_model(rng)
    feeds = {"image": rng.uniform(0, 255, (4, 3, 32, 32)).astype(np.float32)}

    print("1. ONNX Runtime, which is right.\n")
    got = run_onnxruntime(model, feeds, optimize=True)[0]
    exact = lockstep.Evaluator(model, exact=True).run(None, feeds)[0]
    close = np.allclose(got, exact, rtol=1e-6, atol=1e-5)
    print(f"allclose(rtol=1e-6, atol=1e-5) on the logits says {close}. Lockstep says:\n")
    honest = lockstep.check(model, feeds)
    print(honest)

    print("\n\n2. The same, with a fault that this demo plants: 'conv2' shifts its padding by one row.\n")
    faulty = lockstep.check(model, feeds, runtime=runtime_with_planted_fault)
    print(faulty)

    found = [finding.nodes for finding in faulty.findings if finding.verdict == "wrong"]
    return 0 if honest.exit_code() == 0 and found == [["conv2"]] else 1


if __name__ == "__main__":
    sys.exit(main())
