"""Small Caffe2 nets as text, for the operators and arguments that the cases in tests/data/caffe2 leave out.

Real Caffe2's outputs for them are in tests/data/caffe2-nets.npz, which tests/acceptance/test_caffe2.py keeps true.
"""

import json
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

import lockstep
from convert.onnx_models import model

DATA = Path(__file__).parents[2] / "data"
RECORDED = DATA / "caffe2-nets.npz"
PUBLISHED = DATA.parents[2] / "shared" / "published" / "caffe2"
CASES = sorted(path for path in (DATA / "caffe2").iterdir() if path.is_dir())


class Subnet(str):
    """The text of a net that is an argument."""


def op(kind, inputs="X", outputs="Y", other_fields="", /, **arguments):
    def value(item, plural):
        field = "s" if isinstance(item, str) else "f" if isinstance(item, float) else "i"
        return f"{ {'s': 'strings', 'f': 'floats', 'i': 'ints'}[field] if plural else field }: {json.dumps(item)}"

    def argument(given):
        if isinstance(given, Subnet):
            return f"n {{ {given} }}"
        if isinstance(given, bytes):
            return 's: "{}"'.format("".join(f"\\{byte:03o}" for byte in given))
        return " ".join(value(item, True) for item in given) if isinstance(given, list) else value(given, False)

    fields = [f'input: "{blob}"' for blob in inputs.split()] + [f'output: "{blob}"' for blob in outputs.split()]
    fields += [f'arg {{ name: "{name}" {argument(given)} }}' for name, given in arguments.items()]
    return f'op {{ type: "{kind}" {" ".join(fields)} {other_fields}}}\n'


def net(*ops, inputs="", outputs="Y", name="net"):
    blobs = [f'external_input: "{blob}"' for blob in inputs.split()]
    blobs += [f'external_output: "{blob}"' for blob in outputs.split()]
    return Subnet(f'name: "{name}"\n{"".join(ops)}{" ".join(blobs)}\n')


def ints(blob, values, shape=None, kind="GivenTensorIntFill"):
    return op(kind, "", blob, values=values, shape=[len(values)] if shape is None else shape)


def count(blob, value):
    return op("ConstantFill", "", blob, value=value, dtype=10, shape=[])


@dataclass
class Case:
    text: str
    given: dict
    opset: int = 13
    """The oldest that can hold it."""

    def feeds(self, name):
        """A shape stands for floats from -2 to 2, drawn by a generator whose stream numpy has frozen."""
        rng = np.random.RandomState(zlib.crc32(name.encode()))
        draw = lambda shape: rng.uniform(-2, 2, shape).astype(np.float32)  # noqa: E731
        return {blob: draw(value) if isinstance(value, tuple) else value for blob, value in self.given.items()}

    def write(self, folder):
        path = folder / "predict_net.pbtxt"
        path.write_text(self.text)
        return path


def case(*ops, outputs="Y", opset=13, **given):
    return Case(net(*ops, inputs=" ".join(given), outputs=outputs), given, opset)


def one(kind, outputs="Y", /, *, opset=13, **rest):
    """A single operator. The keywords that start with a capital are its inputs, and the others its arguments."""
    given = {key: value for key, value in rest.items() if key[0].isupper()}
    arguments = {key: value for key, value in rest.items() if key not in given}
    return case(op(kind, " ".join(given), outputs, **arguments), outputs=outputs, opset=opset, **given)


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


def i64(*values):
    return np.array(values, np.int64)


def bools(*values):
    return np.array(values, bool)


IMAGE, LAST = (2, 4, 7, 6), (2, 7, 6, 4)
UNIT = f32(-0.9, -0.3, 0, 1e-9, 0.5, 0.9)
VARIANCE = f32(0.5, 1, 2, 3)
BOXES = f32([0, 1, 1, 9, 11], [1, 2.5, 3.2, 3.1, 4], [1, 0, 0, 13, 12])
LENGTHS, SEGMENTS = i32(2, 0, 3, 1, 0), i32(0, 0, 1, 2, 2, 2)

ELEMENTWISE = {
    **{kind: one(kind, X=UNIT) for kind in ["Acos", "Asin", "Atan", "Cosh", "Sinh", "Tan", "Log1p", "Cbrt", "Cube"]},
    **{kind: one(kind, X=(3, 4)) for kind in ["Reciprocal", "Mish", "ThresholdedRelu", "ReluN", "Glu", "MakeTwoClass"]},
    **{kind: one(kind, A=i32([1, 2], [3, 4]), B=i32(3, 2)) for kind in ["EQ", "NE", "LT", "GE", "Add", "Sub", "Mul"]},
    **{kind: one(kind, A=bools(0, 0, 1, 1), B=bools(0, 1, 0, 1)) for kind in ["And", "Or", "Xor", "GT", "BitwiseOr"]},
    "bitwise": one("BitwiseXor", A=i32(5, -3), B=i32(6, 9), opset=18),
    "fast gelu": one("Gelu", X=(3, 4), fast_gelu=1),
    "logit": one("Logit", X=f32(0, 0.2, 0.5, 1), eps=0.01),
    "hard sigmoid": one("HardSigmoid", X=(3, 4), alpha=0.4, beta=0.3),
    "glu axis": one("Glu", X=(2, 4, 3), dim=1),
    "clip above": one("Clip", X=(3, 4), max=0.5),
    "clip nothing": one("Clip", X=(3, 4)),
    "nan": case(op("IsNaN"), op("ReplaceNaN", "X", "Z", value=2.0), outputs="Y Z", X=f32(1, np.nan)),
    "half": case(op("FloatToHalf", "X", "H"), op("HalfToFloat", "H"), X=(3, 4)),
    "mod": one("Mod", X=i32(-7, 7, 0), divisor=3),
    "mod with the divisor's sign": one("Mod", X=i64(-7, 7, 0), divisor=3, sign_follow_divisor=1),
    "bucketize": one("Bucketize", X=f32(-1, 0, 0.5, 1, 7), boundaries=[0.0, 1.0, 2.0]),
    "broadcast at the end": one("Add", A=(2, 3, 4), B=(3, 4), broadcast=1),
    "broadcast by letter": one("Mul", A=IMAGE, B=(4,), broadcast=1, axis_str="C"),
    "broadcast by letter, last": one("Mul", A=LAST, B=(7,), broadcast=1, axis_str="H", order="NHWC"),
    "broadcast with ones": one("Sub", A=IMAGE, B=(1, 7, 1), broadcast=1, axis=1),
    "broadcast one element": one("Div", A=(3,), B=(1, 1), broadcast=1),
    "broadcast a comparison": one("LT", A=(2, 3, 4), B=(2,), broadcast=1, axis=0),
    "pow": one("Pow", A=f32([1, 2], [3, 4]), B=(2, 2)),
    "pow broadcast": one("Pow", A=f32([1, 2], [3, 4]), B=(2,), broadcast=1, axis=0),
    "where by rows": one("Where", C=bools(1, 0), A=(2, 3), B=(2, 3), broadcast_on_rows=1),
    "where on bools": one("Where", C=bools(1, 0), A=bools(1, 1), B=bools(0, 0)),
    "conditional": one("Conditional", C=bools(0, 1), A=(2, 3), B=(2, 3)),
    "row mul": one("RowMul", A=(2, 3), B=(2,)),
    "sum of one": one("Sum", A=(2, 3)),
    "sum of ints": one("Sum", A=i32(1, 2), B=i32(3, 4), C=i32(5, 6)),
    "weighted sum": one("WeightedSum", A=(2, 3), V=(1,), B=(2, 3), W=(1,)),
}

LAYERS = {
    "fc axis_w": one("FC", X=(2, 3, 4), W=(1, 1, 5, 12), B=(5,), axis_w=3),
    "fc middle axis": one("FC", X=(2, 3, 2, 2), W=(5, 2, 2), B=(5,), axis=2),
    "fc last axis": one("FCTransposed", X=(2, 3, 4), W=(4, 5), B=(5,), axis=-1),
    "fc axis 0": one("FC", X=(2, 3), W=(5, 6), B=(5,), axis=0),
    "matmul flattens": one("MatMul", A=(2, 3, 4), B=(2, 2, 5), axis_a=2, axis_b=2),
    "batch matmul vector": one("BatchMatMul", A=(2, 3, 4), B=(4,), broadcast=1),
    "batch matmul vectors": one("BatchMatMul", A=(4,), B=(4,)),
    "batch matmul broadcast": one("BatchMatMul", A=(2, 1, 3, 4), B=(5, 2, 4), broadcast=1, trans_b=1),
    "softmax axis 0": one("Softmax", X=(2, 3), axis=0),
    "bn last": one("SpatialBN", X=LAST, S=(4,), B=(4,), M=(4,), V=VARIANCE, is_test=1, order="NHWC"),
    "bn line": one("SpatialBN", X=(2, 4, 3), S=(4,), B=(4,), M=(4,), V=VARIANCE, is_test=1),
    "instance norm statistics": one("InstanceNorm", "Y M R", X=IMAGE, S=(4,), B=(4,)),
    "group norm last": one("GroupNorm", "Y M R", X=LAST, S=(4,), B=(4,), group=2, order="NHWC"),
    "layer norm flat scales": one("LayerNorm", "Y M D", X=(2, 3, 4), S=(12,), B=(12,), elementwise_affine=1),
    "rms norm": one("RMSNorm", "Y R", X=(2, 3, 4), S=(4,), B=(4,), axis=2, eps=0.1),
    "elementwise linear": one("ElementwiseLinear", X=(2, 3, 4), W=(12,), B=(12,)),
    "lrn scale": one("LRN", "Y S", X=IMAGE, size=3, alpha=0.3, beta=0.75),
    "prelu on rows": one("PRelu", X=(3, 4), S=(4,)),
    **{kind: one(kind, A=(3, 4), B=(3, 4)) for kind in ["DotProduct", "CosineSimilarity", "SquaredL2Distance"]},
    "l1 distance": one("L1Distance", A=(3, 2, 2), B=(3, 2, 2)),
    "lstm unit": one(
        "LSTMUnit", "H2 C2", H=(1, 2, 3), C=(1, 2, 3), G=(1, 2, 12), L=i32(1, 3), T=i32(1), forget_bias=0.5
    ),
    "gru unit": one("GRUUnit", H=(1, 2, 3), G=(1, 2, 9), L=i32(1, 3), T=i32(1), drop_states=1),
    "gru unit without lengths": one("GRUUnit", H=(1, 2, 3), G=(1, 2, 9), T=i32(1), sequence_lengths=0),
}

WINDOWS = {
    "conv dilated": one("Conv", X=IMAGE, W=(3, 4, 3, 2), kernel_h=3, kernel_w=2, dilation=2, pad=1),
    "conv 3d": one("Conv3D", X=(1, 2, 4, 5, 4), W=(3, 2, 2, 3, 1), B=(3,), kernels=[2, 3, 1], pads=[1, 0, 0, 0, 1, 0]),
    "conv 1d last": one("Conv", X=(2, 7, 3), W=(4, 3, 3), B=(4,), kernels=[3], order="NHWC"),
    "conv same, even kernel": one("Conv", X=IMAGE, W=(3, 4, 2, 2), kernel=2, legacy_pad=2),
    "conv same, wide stride": one("Conv", X=(1, 2, 6, 8), W=(3, 2, 1, 1), kernel=1, stride=4, legacy_pad=2),
    "conv ceil": one("Conv", X=IMAGE, W=(3, 4, 3, 3), kernel=3, stride=2, legacy_pad=3),
    "conv relu": one("ConvRelu", X=IMAGE, W=(3, 4, 3, 3), B=(3,), kernel=3),
    "deconv groups": one("ConvTranspose", X=IMAGE, W=(4, 3, 3, 3), B=(6,), kernel=3, stride=2, group=2),
    "deconv last": one("ConvTranspose", X=LAST, W=(4, 3, 2, 5), B=(5,), kernels=[3, 2], stride=2, order="NHWC"),
    "deconv same": one("ConvTranspose", X=IMAGE, W=(4, 3, 3, 3), kernel=3, stride=2, legacy_pad=2),
    "average ceil": one("AveragePool", X=IMAGE, kernel=3, stride=2, pad=1, legacy_pad=3),
    "average ceil with pads": one("AveragePool", X=IMAGE, kernel=3, stride=2, pad=1, legacy_pad=3, count_include_pad=1),
    "average uneven pads": one("AveragePool", X=IMAGE, kernel=3, pads=[0, 1, 2, 0], count_include_pad=1),
    "max same": one("MaxPool2D", X=IMAGE, kernel=2, stride=2, legacy_pad=2),
    "max valid": one("MaxPool", X=IMAGE, kernel_h=2, kernel_w=3, stride_h=2, stride_w=1, legacy_pad=1),
    "max ceil drops a window": one("MaxPool", X=(1, 1, 5, 5), kernel=2, stride=2, pad=1, legacy_pad=3),
    "max 3d last": one("MaxPool", X=(1, 4, 5, 4, 2), kernels=[2, 2, 2], strides=[2, 1, 2], order="NHWC"),
    "global line": one("MaxPool", X=(2, 3, 5), global_pooling=1, kernels=[1]),
    "lp pool": one("LpPool", X=IMAGE, kernel=2, stride=2, pad=1),
    "lp pool fractional": one("LpPool", X=LAST, kernel=3, p=1.5, order="NHWC"),
    "lp pool global": one("LpPool", X=IMAGE, global_pooling=1, p=1.0),
    "pad last": one("PadImage", X=LAST, pads=[1, 2, 3, 0], mode="reflect", order="NHWC"),
}

IMAGES = {
    "nearest last": one("ResizeNearest", X=LAST, height_scale=2.0, width_scale=3.0, order="NHWC"),
    "nearest at edges": one("ResizeNearest", X=(1, 1, 10, 20), height_scale=0.7, width_scale=1.1),
    "nearest by input": case(ints("S", [2.0, 1.5], kind="GivenTensorFill"), op("ResizeNearest", "X S"), X=IMAGE),
    "nearest 3d": one("ResizeNearest3D", X=(1, 2, 2, 3, 2), temporal_scale=1.0, height_scale=2.0, width_scale=2.0),
    "bilinear down": one("UpsampleBilinear", X=IMAGE, height_scale=0.5, width_scale=0.3),
    "align small boxes": one("RoIAlign", X=IMAGE, R=BOXES, pooled_h=2, pooled_w=3, spatial_scale=0.5, aligned=1),
    "align small boxes, sampled": one("RoIAlign", X=IMAGE, R=BOXES, pooled_h=2, sampling_ratio=3, aligned=1),
    "align last": one("RoIAlign", X=LAST, R=BOXES, pooled_h=2, pooled_w=2, spatial_scale=0.5, order="NHWC"),
    "align in one image": one("RoIAlign", X=(1, 2, 7, 6), R=BOXES[:, 1:].copy(), pooled_h=2, spatial_scale=0.5),
    "space to batch": one("SpaceToBatch", X=(2, 3, 4, 6), block_size=2, pad=1),
    "batch to space": one("BatchToSpace", X=(8, 3, 3, 4), block_size=2, pad=1),
}

TENSORS = {
    "reshape by input": one("Reshape", "Y O", X=(2, 3, 4), S=i32(4, -1)),
    "resize like": one("ResizeLike", X=(2, 6), L=(3, 4)),
    "flatten all": one("Flatten", X=(2, 3), axis=2),
    "prepend": one("PrependDim", X=(6, 2), dim_size=3),
    "merge": one("MergeDim", X=(2, 3, 4)),
    "order of a line": one("NCHW2NHWC", X=(2, 3, 4)),
    "concat last": one("Concat", "Y S", A=LAST, B=(2, 7, 6, 1), order="NHWC"),
    "stack at the end": one("Concat", "Y S", A=(2, 3), B=(2, 3), axis=-1, add_axis=1),
    "concat of one": one("DepthConcat", "Y S", A=(2, 3)),
    "split last": one("Split", "Y Z", X=LAST, order="NHWC"),
    "split by input": one("Split", "Y Z", X=(2, 5), S=i32(1, 4), axis=-1),
    "slice by inputs": one("Slice", X=(3, 5), S=i32(0, -4), E=i32(-1, -2)),
    "slice past the end": one("Slice", X=(3, 5), starts=[0, 2], ends=[-1, 9]),
    "slice nothing off": one("Slice", X=(3, 5), starts=[0, 0], ends=[3, -1]),
    "gather wraps": one("Gather", X=(4, 3), I=i64(-1, 0)),
    "gather matching": one("Gather", X=(2, 4, 3), I=i32([3, 0, 1], [2, 2, 0]), axis=1, match_outer=1),
    "permute": one("BatchPermutation", X=(3, 2), I=i32(2, 0, 1)),
    "tile by inputs": case(ints("A", [1]), op("Tile", "X T A"), X=(2, 3), T=i32(2)),
    "numpy tile": one("NumpyTile", X=(2, 3), R=i64(2, 3)),
    "expand": one("Expand", X=(3, 1), S=i64(2, -1, 4)),
    "shape axes": one("Shape", X=(2, 3, 4), axes=[2, 0]),
    **{kind: one(kind, X=(2, 3)) for kind in ["Size", "IsEmpty", "HasElements"]},
    "one hot": one("OneHot", I=i64(1, 0, 3), N=np.array(4)),
    "mask": one("BooleanMask", "Y I", X=(3, 2), M=bools(1, 0, 1)),
    "scatter rows": case(op("ScatterAssign", "X I U", "X"), op("Copy"), X=(4, 2), I=i32(3, 1), U=(2, 2)),
    "scatter": case(op("Scatter", "X I U", "X"), op("Copy"), X=(2, 3), I=i64([2], [0]), U=(2, 1)),
    "range": one("Range", S=np.array(1), E=np.array(9), D=np.array(3)),
    "fill extra": one("ConstantFill", X=(2, 3), extra_shape=[2], value=3, dtype=2),
    "fill from a tensor": one("ConstantFill", X=(2, 3), V=(1,)),
    "fill large": case(op("ConstantFill", "", "C", shape=[300, 300], value=0.5), op("SumElements", "C"), X=(1,)),
    "fill with a type": case(
        op("GivenTensorFill", "", "C", shape=[2], values=[1, 2], dtype=10), op("Add", "C X"), X=i64(1)
    ),
    "input overwritten": case(op("Relu", "X", "X"), op("Sqr"), outputs="X Y", X=(2, 3)),
    "output twice": case(op("Relu"), outputs="Y X Y", X=(2, 3)),
}

REDUCTIONS = {
    "l1": one("ReduceL1", X=(2, 3, 4), axes=[0, 2], keepdims=0),
    "moments": one("Moments", "M V", X=(2, 3, 4), axes=[1], keepdims=0),
    **{f"front {k}": one(f"ReduceFront{k}", X=(3, 2, 2), L=i32(1, 3, 2, 1)) for k in ["Sum", "Mean", "Max"]},
    **{f"back {k}": one(f"ReduceBack{k}", X=(2, 2, 3), L=i32(1, 3, 2, 1)) for k in ["Sum", "Mean", "Max"]},
    **{
        kind: one(kind, X=(2, 3, 4))
        for kind in ["ReduceTailSum", "SumSqrElements", "RowwiseMax", "ColwiseMax", "LpNorm"]
    },
    "mean of all": one("SumElements", X=(2, 3), average=1),
    "loss": one("AveragedLoss", X=(5,)),
    "l1 mean": one("LpNorm", X=(2, 3), p=1, average=1),
    "top k flat": one("TopK", "V I F", X=(2, 4, 3), k=2, axis=1),
    "top k ties": one("TopK", "V I", X=f32([1, 3, 3, 1, 3]), k=4),
    **{f"lengths {k}": one(f"Lengths{k}", X=(6, 2, 2), L=LENGTHS) for k in ["Sum", "Mean"]},
    "lengths weighted": one("LengthsWeightedSum", X=(6,), W=(6,), L=LENGTHS),
    **{k: one(k, X=(6, 2), S=SEGMENTS) for k in ["SortedSegmentSum", "SortedSegmentMean", "SortedSegmentRangeMean"]},
    "unsorted": one("UnsortedSegmentMean", X=(4, 2), S=i32(3, 0, 3, 1), num_segments=5),
    "sparse weighted": one("SparseUnsortedSegmentWeightedSum", X=(5, 2), W=(3,), I=i64(4, 0, 4), S=i32(1, 0, 1)),
    **{kind: one(kind, L=LENGTHS) for kind in ["LengthsToSegmentIds", "LengthsToRanges", "LengthsRangeFill"]},
    "lengths tile": one("LengthsTile", X=(5, 2), L=LENGTHS),
}

YES, NO = np.array(True), np.array(False)
STEP = op("Add", "i one", "i")
BELOW = net(op("LT", "i N", "go"), outputs="go", name="test")
START = count("i", 0) + count("one", 1) + op("ConstantFill", "", "go", value=1, dtype=5, shape=[])
DOUBLE = net(op("Scale", "Y", "Y", scale=2.0), name="double")
BRANCHES = {"then_net": net(op("Relu", "X", "T"), op("Sqr", "T"), name="a"), "else_net": net(op("Abs"), name="b")}
SCOPED = op(
    "Do", "X scope", "Y scope", net=net(op("Abs", "a", "X"), op("Sqrt", "X", "b"), outputs="b", name="inner"),
    inner_blobs=["a", "b"], outer_blobs_idx=[0, 1],
)  # fmt: skip
BODY = net(
    op("Cast", "i", "f", to=1), op("Add", "s f", "next"), op("LT", "i N", "more"),
    inputs="i c s N", outputs="more next", name="body",
)  # fmt: skip

CONTROL = {
    "else": case(op("If", "C", **BRANCHES), C=NO, X=(2, 3)),
    "then": case(op("If", "C", **BRANCHES), C=bools(1), X=(2, 3)),
    "no else, taken": case(op("Copy"), op("If", "C", "", then_net=DOUBLE), C=YES, X=(2, 3)),
    "no else, not taken": case(op("Copy"), op("If", "C", "", then_net=DOUBLE), C=NO, X=(2, 3)),
    "scope": case(op("CreateScope", "", "scope"), SCOPED, op("Add", "X Y", "Z"), outputs="Z", X=(2, 3)),
    "growing loop": case(
        START,
        op("Copy"),
        op("While", "go", "", cond_net=BELOW, loop_net=net(op("Concat", "Y X", "T s", axis=1), op("Copy", "T"), STEP)),
        X=(2, 3),
        N=np.array(3),
    ),
    "loop that never runs": case(
        START,
        op("Copy"),
        op("While", "go", "", cond_net=BELOW, loop_net=net(op("Sqr", "Y"), STEP)),
        X=(2,),
        N=np.array(0),
    ),
    "first write in a loop": case(
        START, op("While", "go", loop_net=net(STEP, op("Sqr"), op("LT", "i N", "go"))), X=(2, 3), N=np.array(2)
    ),
    "branch in a loop": case(
        START,
        op("Copy"),
        op(
            "While",
            "go",
            "",
            cond_net=BELOW,
            loop_net=net(op("GT", "i one", "c"), op("If", "c", then_net=DOUBLE), STEP),
        ),
        X=(2, 3),
        N=np.array(4),
    ),
    "onnx while on a condition": case(
        op("ONNXWhile", "T C X", body=BODY, has_cond=1, disable_scopes=1), T=i64(0), C=bools(1), X=(2,), N=i64(3)
    ),
}

NETS = {**ELEMENTWISE, **LAYERS, **WINDOWS, **IMAGES, **TENSORS, **REDUCTIONS, **CONTROL}


def write_init_net(weights, folder):
    """A binary one, for weights that are too many for text."""
    holder = model("", "", outputs="")
    for name, array in weights.items():
        holder.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        holder.graph.output.add().name = name
    return lockstep.convert(holder, folder, to="caffe2", check=False).files[1]


def recorded(name):
    with np.load(RECORDED) as arrays:
        return [arrays[key] for key in arrays if key.rpartition("/")[0] == name]


def assert_same(got, want):
    """For outputs of order 1 from two runtimes that both compute in float32."""
    assert [(array.dtype, array.shape) for array in got] == [(array.dtype, array.shape) for array in want]
    for one_got, one_wanted in zip(got, want, strict=True):
        np.testing.assert_allclose(one_got, one_wanted, rtol=1e-4, atol=1e-5)
