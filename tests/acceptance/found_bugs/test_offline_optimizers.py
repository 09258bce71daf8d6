"""Confirms the bugs that `lockstep fuzz` found in the offline optimisers, without Lockstep, and finds each with it.

The original passes onnx's full check. Where values count, ONNX Runtime with optimisation off runs both models.
"""

import importlib.metadata
import signal
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser
import pytest

import lockstep
from lockstep.runtimes import catalog

RELEASES = {
    "onnxslim": "0.1.99",
    "onnxsim": "0.8.1",
    "onnxoptimizer": "0.4.2",
    "onnxscript": "0.7.2",
    "graphsurgeon": "0.6.1",
}
CALLS = {
    "onnxslim": "import onnxslim; copy = onnxslim.slim(model)",
    "onnxsim": "import onnxsim; copy = onnxsim.simplify(model)[0]",
    "onnxoptimizer": "import onnxoptimizer; copy = onnxoptimizer.optimize(model)",
    "onnxscript": "import onnxscript.optimizer; copy = onnxscript.optimizer.optimize(model)",
    "graphsurgeon": "import onnx_graphsurgeon as gs; "
    "copy = gs.export_onnx(gs.import_onnx(model).toposort().fold_constants().cleanup())",
}


class Bug(NamedTuple):
    tool: str
    name: str
    rewrite: str | None
    symptom: str  # "differs", "invalid", "raises", "crashes", "fixes a size", "misdeclares" or "does not run".
    text: str
    feeds: dict
    opset: int = 21


def x(*shape):
    return -np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape)


TRANSPOSED_GEMM = "(float[3,2] x, float[3,4] w) => (float[2,4] y) { t = Transpose (x)  y = Gemm (t, w) }"
LOG_SOFTMAX = "(float[3] x) => (float[3] y) { s = Softmax (x)  y = Log (s) }"
LATE_SHAPE = "(float[2,3] x) => (int64[0] y) { y = Shape <start = 3> (x) }"
STRINGS = '() => (string[1,1] y) <string[1] c = {"a"}, int64[1] axes = {0}> { y = Unsqueeze (c, axes) }'

# fmt: off
BUGS = [
    Bug("onnxslim", "a dropout's mask", "dead_node_elimination", "differs",
        "(float[2] x) => (float[2] y, bool[1,2] z)"
        "{ d, mask = Dropout (x)  y = Neg (d)  z = Flatten <axis = 0> (mask) }",
        {"x": x(2)}),
    Bug("onnxslim", "a size that is broadcast", "shape_inference", "fixes a size",
        "(float[2] x, float[n] b) => (float[2] y) { y = Add (x, b) }", {"x": x(2), "b": x(2)}),
    Bug("onnxslim", "the axes of a pad", "shape_inference", "invalid",
        "(float[1,1] x) => (float[1,3] y) <int64[4] pads = {1,0,1,0}, int64[2] axes = {1,0}>"
        '{ y = Pad (x, pads, "", axes) }', {"x": x(1, 1)}),
    Bug("onnxslim", "the fed axes of a slice", "shape_inference", "misdeclares",
        "(float[4,2] x, int64[1] axes) => (float[4,1] y) <int64[1] a = {0}, int64[1] b = {1}>"
        "{ y = Slice (x, a, b, axes) }", {"x": x(4, 2), "axes": np.array([1])}),
    Bug("onnxslim", "a squeeze of open sizes", "shape_inference", "misdeclares",
        "(float[5,n,m,k] x) => (float[?,?] y) <int64[5] s = {1,5,0,1,4}> { r = Reshape (x, s)  y = Squeeze (r) }",
        {"x": x(5, 4, 1, 1)}),
    Bug("onnxslim", "the fed axes of a squeeze", "shape_inference", "raises",
        "(float[1,2,1,1,1] x, int64[1] axes) => (float[1,2,1,1] y) { y = Squeeze (x, axes) }",
        {"x": x(1, 2, 1, 1, 1), "axes": np.array([2])}),
    Bug("onnxslim", "the statistics of a batch in two types", "shape_inference", "invalid",
        "(double[2,1] x, float[1] s, float[1] b, double[1] m, double[1] v) => (double[2,1] y, double[1] p, double[1] q)"
        "{ y, p, q = BatchNormalization <training_mode = 1> (x, s, b, m, v) }",
        {"x": x(2, 1).astype(float), "s": x(1), "b": x(1), "m": np.ones(1), "v": np.ones(1)}),
    Bug("onnxslim", "a fed shape after a product", "EliminationReshape", "does not run",
        "(float[2,3,2] x, int64[4] s) => (float[?,?,?,?] y) <float[2,2] w = {1,2,3,4}, float[2] b = {1,2}>"
        "{ m = MatMul (x, w)  a = Add (m, b)  y = Reshape (a, s) }", {"x": x(2, 3, 2), "s": np.array([0, 0, 1, 2])}),
    Bug("onnxslim", "a fed bias before a scale", "FusionConvMul", "raises",
        "(float[1,1,1] x, float[2] b) => (float[1,2,1] y) <float[2,1,1] w = {1,2}, float[2,1] s = {3,4}>"
        "{ c = Conv (x, w, b)  y = Mul (c, s) }", {"x": x(1, 1, 1), "b": x(2)}),
    Bug("onnxslim", "a needless cast that ends a branch", "dead_node_elimination", "invalid",
        "(float[2] x, bool c) => (float[2] y) { n = Neg (x)  y = If (c) <"
        "then_branch = a () => (float[2] p) { p = Cast <to = 1> (n) },"
        "else_branch = b () => (float[2] q) { q = Abs (n) }> }", {"x": x(2), "c": np.array(True)}),

    Bug("onnxoptimizer", "zeros before a max pool", "fuse_pad_into_pool", "differs",
        "(float[1,1,2] x) => (float[1,1,3] y) <int64[6] pads = {0,0,1,0,0,1}>"
        "{ p = Pad (x, pads)  y = MaxPool <kernel_shape = [2]> (p) }", {"x": x(1, 1, 2)}),
    Bug("onnxoptimizer", "a pad before auto_pad", "fuse_pad_into_pool", "differs",
        "(float[1,1,3] x) => (float[?,?,?] y) <int64[6] pads = {0,0,1,0,0,1}>"
        '{ p = Pad (x, pads)  y = MaxPool <kernel_shape = [2], auto_pad = "SAME_UPPER"> (p) }', {"x": -x(1, 1, 3)}),
    Bug("onnxoptimizer", "a zero in the second reshape", "eliminate_consecutive_idempotent_ops", "differs",
        "(float[5,1,4,1] x) => (float[?,?,?,?] y) <int64[5] a = {1,5,1,4,1}, int64[4] b = {1,5,0,0}>"
        "{ r = Reshape (x, a)  y = Reshape (r, b) }", {"x": x(5, 1, 4, 1)}),
    Bug("onnxoptimizer", "negative axes of two squeezes", "fuse_consecutive_squeezes", "invalid",
        "(float[1,1,2,1] x) => (float[2] y) <int64[1] a = {3}, int64[2] b = {-2,-3}>"
        "{ s = Squeeze (x, a)  y = Squeeze (s, b) }", {"x": x(1, 1, 2, 1)}),
    Bug("onnxoptimizer", "a shape that starts past the rank", "eliminate_shape_op", "crashes", LATE_SHAPE,
        {"x": x(2, 3)}),
    Bug("onnxoptimizer", "a transpose without perm before gemm", "fuse_transpose_into_gemm", "raises", TRANSPOSED_GEMM,
        {"x": x(3, 2), "w": x(3, 4)}),
    Bug("onnxoptimizer", "two transposes without perm", "fuse_consecutive_transposes", "raises",
        "(float[2,3] x, float[2,3] w) => (float[2,3] y) { t = Transpose (x)  u = Transpose (t)  y = Add (u, w) }",
        {"x": x(2, 3), "w": x(2, 3)}),
    Bug("onnxoptimizer", "a softmax without axis", "fuse_consecutive_log_softmax", "raises", LOG_SOFTMAX, {"x": x(3)}),
    Bug("onnxoptimizer", "a constant if in which another reads the branch", "eliminate_if_with_const_cond", "invalid",
        "(float[2] x, bool d) => (float[2] y) <bool c = {1}> { y = If (c) <"
        "then_branch = a () => (float[2] p) { n = Neg (x)  p = If (d) <"
        "then_branch = e () => (float[2] r) { r = Abs (n) }, else_branch = f () => (float[2] s) { s = Exp (n) }> },"
        "else_branch = b () => (float[2] q) { q = Abs (x) }> }", {"x": x(2), "d": np.array(True)}),
    Bug("onnxoptimizer", "a sequence as an input", None, "invalid",
        "(seq(float[2]) s, float[2] x) => (seq(float[2]) y) { y = SequenceInsert (s, x) }", {"s": [x(2)], "x": x(2)}),

    Bug("onnxsim", "two reductions of which one keeps its axes", "fuse_consecutive_reduce", "invalid",
        "(float[2,3,4] x) => (float[1] y)"
        "{ r = ReduceMin <axes = [1,2], keepdims = 0> (x)  y = ReduceMin <axes = [0], keepdims = 1> (r) }",
        {"x": x(2, 3, 4)}, 14),
    Bug("onnxsim", "a transpose without perm before gemm", "fuse_transpose_into_gemm", "raises", TRANSPOSED_GEMM,
        {"x": x(3, 2), "w": x(3, 4)}),
    Bug("onnxsim", "a softmax without axis", "fuse_consecutive_log_softmax", "raises", LOG_SOFTMAX, {"x": x(3)}),
    Bug("onnxsim", "a size at the newest opset", "constant_folding", "raises",
        "(float[2,3] x) => (int64 y) { y = Size (x) }", {"x": x(2, 3)}, 29),

    Bug("onnxscript", "a scatter with a reduction", "ScatterAllStatic", "differs",
        "(float[2] x, float[2] u) => (float[2] y) <int64[2,1] i = {0,1}>"
        '{ y = ScatterND <reduction = "mul"> (x, i, u) }', {"x": x(2), "u": -x(2)}),
    Bug("onnxscript", "a relu after a negative clip", "FuseSuccessiveReluClip", "differs",
        "(float[2] x) => (float[2] y) <float low = {-1}, float high = {-0.5}>"
        "{ c = Clip (x, low, high)  y = Relu (c) }", {"x": x(2)}),
    Bug("onnxscript", "a bound of a higher rank", "FuseMinMaxToClip", "invalid",
        "(float[2] x) => (float[1,2] y) <float[1,1] high = {6}, float low = {0}>"
        "{ m = Min (x, high)  y = Max (m, low) }", {"x": x(2)}),
    Bug("onnxscript", "flattening an empty tensor", "Flatten2Reshape", "invalid",
        "(float[0] x) => (float[1,0] y) { y = Flatten <axis = 0> (x) }", {"x": x(0)}),
    Bug("onnxscript", "int32 lengths of a split", "fold_SplitToSequence", "invalid",
        "(float[3] x) => (seq(float[?]) y) <int32[2] s = {1,2}> { y = SplitToSequence (x, s) }", {"x": x(3)}),
    Bug("onnxscript", "a scatter into an open size", "ScatterAllStatic", "raises",
        "(float[n] x, float[n] u) => (float[n] y) <int64[2,1] i = {0,1}> { y = ScatterND (x, i, u) }",
        {"x": x(2), "u": -x(2)}),
    Bug("onnxscript", "folding strings", "FoldConstantsPass", "raises", STRINGS, {}),
    Bug("onnxscript", "an empty optional", "CommonSubexpressionEliminationPass", "raises",
        "() => (optional(int32[2]) y) { y = Optional <type: type_proto = int32[2]> () }", {}),

    Bug("graphsurgeon", "a shape that starts past the rank", "fold_shapes", "differs", LATE_SHAPE, {"x": x(2, 3)}),
    Bug("graphsurgeon", "a constant if with two outputs", "flatten_subgraphs", "invalid",
        "(float[2] x) => (float[2] y, float[2] z) <bool c = {1}> { y, z = If (c) <"
        "then_branch = a () => (float[2] p, float[2] q) { p = Neg (x)  q = Abs (x) },"
        "else_branch = b () => (float[2] r, float[2] s) { r = Abs (x)  s = Neg (x) }> }", {"x": x(2)}),
    Bug("graphsurgeon", "folding strings", "fold_constants", "raises", STRINGS, {}),
    Bug("graphsurgeon", "folding an empty sequence", "fold_constants", "raises",
        "(float[2] x) => (seq(float[2]) y) { s = SequenceEmpty ()  y = SequenceInsert (s, x) }", {"x": x(2)}),
]
# fmt: on


def run(model, feeds):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def sizes(values):
    return [[size.dim_value or None for size in each.type.tensor_type.shape.dim] for each in values]


def rewritten(bug, model):
    scope = {"model": onnx.load_from_string(model.SerializeToString())}
    exec(CALLS[bug.tool], scope)
    return scope["copy"]


def confirm(bug, model):
    if bug.symptom == "crashes":
        script = f"import onnx, sys; model = onnx.load_from_string(sys.stdin.buffer.read()); {CALLS[bug.tool]}"
        ended = subprocess.run([sys.executable, "-c", script], input=model.SerializeToString(), check=False)
        assert ended.returncode == -signal.SIGSEGV
        return
    if bug.symptom == "raises":
        with pytest.raises((RuntimeError, AttributeError, IndexError, TypeError)):
            rewritten(bug, model)
        return
    copy = rewritten(bug, model)
    if bug.symptom == "invalid":
        with pytest.raises((onnx.checker.ValidationError, onnx.shape_inference.InferenceError)):
            onnx.checker.check_model(copy, full_check=True)
    elif bug.symptom == "fixes a size":
        assert sizes(copy.graph.input) != sizes(model.graph.input)
    elif bug.symptom == "misdeclares":
        (declared,), (right,) = sizes(copy.graph.output), run(model, bug.feeds)
        assert len(declared) != right.ndim or any(
            a not in (None, b) for a, b in zip(declared, right.shape, strict=True)
        )
    elif bug.symptom == "does not run":
        run(model, bug.feeds)
        with pytest.raises(Exception, match="ONNXRuntimeError"):
            run(copy, bug.feeds)
    else:
        pairs = zip(run(copy, bug.feeds), run(model, bug.feeds), strict=True)
        assert not all(got.dtype == right.dtype and np.array_equal(got, right) for got, right in pairs)


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: f"{bug.tool}: {bug.name}")
def test_bug(bug):
    package = catalog.BUILT_IN[bug.tool].package
    if not catalog.is_installed(bug.tool) or importlib.metadata.version(package) != RELEASES[bug.tool]:
        pytest.skip(f"the bug was confirmed on {package} {RELEASES[bug.tool]}")
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {bug.opset}]> g {bug.text}')
    onnx.checker.check_model(model, full_check=True)
    confirm(bug, model)
    report = lockstep.check(model, bug.feeds, runtime=bug.tool)
    assert report.verdict == ("wrong" if bug.symptom == "differs" else "failed"), str(report)
    assert report.findings[0].rewrites == ([bug.rewrite] if bug.rewrite else []), str(report)
