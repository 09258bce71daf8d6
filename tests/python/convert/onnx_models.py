"""Small ONNX models that every other format has to take, and the loose ones of Caffe2's time."""

import zlib

import numpy as np
import onnx
from onnx import numpy_helper


def model(inputs, body, opset=17, outputs="Y", **weights):
    """A weight that is given as a shape holds floats from 0.5 to 1.5. The outputs' types are inferred."""
    parsed = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}]> g ({inputs}) => ({outputs}) {{{body}}}'
    )
    rng = np.random.RandomState(zlib.crc32(body.encode()))
    for name, value in weights.items():
        array = rng.uniform(0.5, 1.5, value).astype(np.float32) if isinstance(value, tuple) else np.asarray(value)
        parsed.graph.initializer.append(numpy_helper.from_array(array, name))
    return onnx.shape_inference.infer_shapes(parsed)


def feeds_for(proto):
    rng = np.random.RandomState(0)
    feeds = {}
    for info in proto.graph.input:
        tensor = info.type.tensor_type
        shape = [dim.dim_value or 3 for dim in tensor.shape.dim]
        feeds[info.name] = rng.uniform(-2, 2, shape).astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    return feeds


def f32(*values):
    return np.array(values, np.float32)


ROWS, CUBE, IMAGE, LINE = "float[N,4] X", "float[2,3,4] X", "float[N,4,7,6] X", "float[2,4,7] X"
ANY_IMAGE = "float[N,4,H,W] X"
HALF = np.float32(0.5)
CHANNELS = {"S": (4,), "B": (4,), "M": (4,), "V": (4,)}
UNARY = "Abs Atan Ceil Cos Cosh Erf Exp Floor Neg Reciprocal Relu Sigmoid Sign Sin Softplus Softsign Tanh IsNaN"
ACTIVATIONS = "LeakyRelu Elu Selu HardSigmoid HardSwish ThresholdedRelu Dropout Softmax LogSoftmax LpNormalization"
LOOP_BODY = """body = b (int64 i, bool c, float[2,3,4] a, float[2,3,4] b) => (bool more, a2, b2, float[2,3,4] row) {
    a2 = Add(b, X)  b2 = Identity(a)  row = Neg(a2)  more = Less(i, L) }"""

MODELS = {
    **{op: model(ROWS, f"Y = {op}(X)") for op in f"{UNARY} {ACTIVATIONS}".split()},
    **{
        op: model(CUBE, f"Y = {op}(X, W)", W=(3, 1)) for op in ["Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean"]
    },
    **{op: model(CUBE, f"Y = {op}(X, W)", W=(4,)) for op in ["Less", "GreaterOrEqual", "Equal", "PRelu"]},
    "gelu": model(ROWS, 'A = Gelu(X) B = Gelu<approximate="tanh">(A) Y = Mish(B)', 20),
    "swish": model(ROWS, "Y = Swish<alpha=1.5>(X)", 24),
    "clip": model(ROWS, "Y = Clip(X, , H)", H=HALF),
    "old clip": model(ROWS, "Y = Clip<min=0.0, max=1.0>(X)", 9),
    "pow": model(ROWS, "A = Pow(X, T) Y = Pow(W, A)", T=np.float32(2), W=(4,)),
    "where": model(ROWS, "C = Greater(X, H) Y = Where(C, X, H)", H=HALF),
    "prelu by channel": model(IMAGE, "Y = PRelu(X, S)", S=(4, 1, 1)),
    "casts": model(ROWS, "A = Cast<to=10>(X) B = Cast<to=11>(A) C = Add(B, D) Y = Cast<to=7>(C)", D=np.pi * 1e15),
    "typed weights": model(
        ROWS,
        "Y = Identity(A) Z = Identity(B) U = Identity(C) V = Identity(D) R = Relu(X)",
        outputs="Y, Z, U, V, R",
        A=np.int8([-3, 4]),
        B=np.uint8([0, 200]),
        C=np.float16([0.1]),
        D=np.array([True, False]),
    ),
    "gemm": model(ROWS, "Y = Gemm<transB=1>(X, W, B)", W=(5, 4), B=(5,)),
    "gemm plain": model(ROWS, "Y = Gemm(X, W, B)", W=(4, 5), B=(5,)),
    "gemm scaled": model("float[4,3] X", "Y = Gemm<transA=1, alpha=0.5, beta=2.0>(X, W, B)", W=(4, 5), B=(3, 1)),
    "gemm on three axes": model(CUBE, "Y = Gemm<transA=1, transB=1>(X, W, B)", 29, W=(5, 3), B=(5,)),
    "max of integers": model(ROWS, "A = Cast<to=7>(X) B = Max(A, L) Y = Min(B, H)", L=[0, -1, 0, -1], H=0),
    "range": model(ROWS, "S = Size(X) Y = Range(L, S, T)", L=1, T=5),
    "gemm without bias": model(ROWS, "Y = Gemm(X, W)", W=(4, 5)),
    "matmul": model(CUBE, "A = MatMul(X, W) B = MatMul(V, A) Y = MatMul(B, U)", W=(4, 5), V=(6, 1, 2, 3), U=(5,)),
    "matmul of vectors": model("float[4] X", "Y = MatMul(X, W)", W=(4,)),
    "softmax inside": model(CUBE, "Y = Softmax<axis=1>(X)"),
    "old softmax": model(CUBE, "A = Softmax(X) Y = LogSoftmax(A)", 9),
    "batch norm": model(IMAGE, "Y = BatchNormalization<epsilon=0.1>(X, S, B, M, V)", **CHANNELS),
    "batch norm on rows": model(ROWS, "Y = BatchNormalization(X, S, B, M, V)", 9, **CHANNELS),
    "instance norm": model(LINE, "Y = InstanceNormalization(X, S, B)", S=(4,), B=(4,)),
    "layer norm": model(CUBE, "Y = LayerNormalization(X, S, B)", S=(4,), B=(4,)),
    "group norm": model(IMAGE, "Y = GroupNormalization<num_groups=2>(X, S, B)", 21, S=(4,), B=(4,)),
    "lrn": model(IMAGE, "Y = LRN<size=3, alpha=0.3>(X)"),
    "conv": model(
        IMAGE, "Y = Conv<pads=[1,0,2,1], strides=[2,1], dilations=[1,2], group=2>(X, W, B)", W=(6, 2, 3, 2), B=(6,)
    ),
    "conv same": model(IMAGE, 'Y = Conv<auto_pad="SAME_LOWER", strides=[2,2]>(X, W)', W=(3, 4, 3, 3)),
    "conv same, any size": model(ANY_IMAGE, 'Y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(X, K)', K=(3, 4, 2, 2)),
    "conv line": model(LINE, "Y = Conv<pads=[1,1]>(X, W)", W=(3, 4, 3)),
    "deconv": model(
        IMAGE, "Y = ConvTranspose<strides=[2,2], pads=[1,0,0,1], output_padding=[1,0]>(X, W, B)", W=(4, 2, 3, 3), B=(2,)
    ),
    "deconv same": model(LINE, 'Y = ConvTranspose<strides=[2], auto_pad="SAME_UPPER">(X, W)', W=(4, 2, 3)),
    "max ceil": model(IMAGE, "Y = MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(X)"),
    "average ceil": model(
        IMAGE,
        "Y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(X)",
        22,
    ),
    "average same": model(LINE, 'Y = AveragePool<kernel_shape=[2], auto_pad="SAME_UPPER">(X)'),
    "global pools": model(ANY_IMAGE, "A = GlobalMaxPool(X) B = GlobalAveragePool(X) Y = Add(A, B)"),
    "global line": model(LINE, "Y = GlobalAveragePool(X)"),
    "pad": model(IMAGE, "Y = Pad(X, P, H)", P=[0, 1, 2, 0, 0, 2, 0, 1], H=HALF),
    "old pad": model(LINE, 'Y = Pad<pads=[0,0,2,0,0,1], mode="reflect">(X)', 9),
    "nearest": model(ANY_IMAGE, "Y = Resize(X, , S)", S=f32(1, 1, 2, 3)),
    "upsample": model(IMAGE, 'Y = Upsample<mode="linear">(X, S)', 9, S=f32(1, 1, 2, 2)),
    "bilinear": model(IMAGE, 'Y = Resize<mode="linear">(X, , S)', S=f32(1, 1, 1.5, 2)),
    "corners": model(
        "float[1,2,7,6] X",
        'Y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(X, , , S)',
        S=[1, 2, 13, 11],
    ),
    "reductions": model(
        CUBE, "A = ReduceMean<axes=[-1]>(X) B = ReduceMax(X) C = ReduceSum<keepdims=0>(A, Z) Y = Add(B, C)", Z=[0]
    ),
    "new reductions": model(CUBE, "A = ReduceL2(X, Z) Y = ReduceSumSquare<keepdims=0>(A)", 18, Z=[1]),
    "ranking": model(CUBE, "Y = ArgMax(X) V, I = TopK<largest=0>(X, K)", outputs="Y, V, I", K=[2]),
    "view": model(
        IMAGE,
        "A = Shape(X) B = Gather(A, Z) C = Unsqueeze(B, U) D = Concat<axis=0>(C, M) "
        "E = Reshape(X, D) Y = Softmax<axis=1>(E)",
        Z=0,
        U=[0],
        M=[-1],
    ),
    "shapes": model(
        CUBE,
        "A = Unsqueeze(X, U) B = Transpose(A) C = Squeeze(B) D = Reshape(C, S) Y = Flatten<axis=-1>(D)",
        U=[-1],
        S=[0, -1, 2],
    ),
    "split": model(LINE, "A, B, C = Split<axis=-1, num_outputs=3>(X) Y = Concat<axis=-1>(C, A)", 18),
    "slice": model(IMAGE, "Y = Slice(X, S, E, A, T)", S=[-2, 1, -1], E=[2**63 - 1, -1, -99], A=[0, 1, 3], T=[1, 1, -2]),
    "gather": model(CUBE, "Y = Gather<axis=-1>(X, I)", I=[[0, -1], [2, 2]]),
    "tile and expand": model(ROWS, "A = Tile(X, R) Y = Expand(A, S)", R=[1, 2], S=[2, 1, 1]),
    "fill": model(ROWS, "S = Shape(X) C = ConstantOfShape<value=float[1] {2.0}>(S) Y = Add(C, X)"),
    "blocks": model(
        IMAGE,
        'A = DepthToSpace<blocksize=2, mode="CRD">(X) '
        "B = SpaceToDepth<blocksize=2>(A) Y = DepthToSpace<blocksize=2>(B)",
    ),
    "if": model(
        CUBE,
        """S = ReduceSum<keepdims=0>(X)  C = Greater(S, H)
        Y = If(C) <then_branch = t () => (a) { a = Relu(X) }, else_branch = e () => (b) { b = Mul(X, H) }>""",
        H=HALF,
    ),
    "loop": model(CUBE, f"Y, Z, R = Loop(M, C, X, W) <{LOOP_BODY}>", outputs="Y, Z, R", M=5, C=True, L=2, W=(2, 3, 4)),
    "loop that never runs": model(CUBE, f"Y, Z, R = Loop(M, C, X, X) <{LOOP_BODY}>", M=0, C=True, L=2),
}

MATRIX = np.float32([[1, 2], [3, 4]])


def _loose(body, outputs="float[2,2] Y"):
    text = f'<ir_version: 8, opset_import: ["": 17]> g (float[2,2] X, float[2,2] W) => ({outputs}) {{{body}}}'
    parsed = onnx.parser.parse_model(text)
    parsed.graph.initializer.append(numpy_helper.from_array(MATRIX, "W"))
    return parsed


def _loose_if(condition):
    return _loose(
        f"""C = Constant<value = bool {{{condition}}}>()
        Y = If(C) <then_branch = t () => (float[2,2] Y) {{ Y = MatMul(X, W) }},
                   else_branch = e () => (float[2,2] Y) {{ Y = Slice<axes=[0,1], starts=[0,0], ends=[2,2]>(X) }}>"""
    )


# Each with what it computes. None passes the checker.
LOOSE = {
    "branch reuses a name": (_loose_if(1), lambda x: x @ MATRIX),
    "slice with attributes": (_loose_if(0), lambda x: x),
    "trip count with a shape": (
        _loose(
            """M = Constant<value = int64[1] {3}>()  C = Constant<value = bool[1] {1}>()
            Y = Loop(M, C, X) <body = b (int64[1] i, bool[1] c, float[2,2] x) => (bool[1] c, float[2,2] y) {
                y = MatMul(x, W) }>"""
        ),
        lambda x: x @ MATRIX @ MATRIX @ MATRIX,
    ),
}
