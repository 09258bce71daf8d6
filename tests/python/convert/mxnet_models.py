"""The recorded MXNet cases, small checkpoints that are written here byte by byte, and ONNX models for MXNet."""

import json
import struct
from pathlib import Path

import numpy as np

from convert import onnx_models
from convert.onnx_models import CUBE, IMAGE, LINE, ROWS, f32, model

DATA = Path(__file__).parents[2] / "data" / "mxnet"
CASES = sorted(path.parent.name for path in DATA.glob("*/expected.npz"))
# These become operators that ONNX to MXNet does not cover.
ONE_WAY = ("one_way", "suppression", "multibox", "proposals")


def recorded(name):
    return dict(np.load(DATA / name / "inputs.npz")), dict(np.load(DATA / name / "expected.npz"))


def assert_matches(got, want):
    """`want` is by name. MXNet and ONNX Runtime both round in float32, and approximate some functions."""
    for value, (name, expected) in zip(got, want.items(), strict=True):
        assert (value.dtype, value.shape) == (expected.dtype, expected.shape), name
        np.testing.assert_allclose(value, expected, rtol=2e-5, atol=1e-5, err_msg=name)


def record_of(array, layout="V2"):
    rank, shape = array.ndim, array.shape
    header = {
        "legacy": struct.pack(f"<I{rank}I", rank, *shape),
        "V1": struct.pack(f"<Ii{rank}q", 0xF993FAC8, rank, *shape),
        "V2": struct.pack(f"<Iii{rank}q", 0xF993FAC9, 0, rank, *shape),
        "V3": struct.pack(f"<Iii{rank}q", 0xF993FACA, 0, rank, *shape),
    }[layout]
    return (
        header + struct.pack("<3i", 1, 0, ["float32", "float64", "float16"].index(array.dtype.name)) + array.tobytes()
    )


def params(arrays, layout="V2"):
    records = b"".join(record_of(array, layout) for array in arrays.values())
    names = b"".join(struct.pack("<Q", len(name)) + name.encode() for name in arrays)
    return struct.pack("<3Q", 0x112, 0, len(arrays)) + records + struct.pack("<Q", len(arrays)) + names


def symbol(*nodes, heads=None, key="attrs"):
    """A node is an operator, a name, the names of its inputs, and its attributes. Other names become variables."""
    listed, positions = [], {}
    for op, name, inputs, attributes in nodes:
        for variable in inputs.split():
            if variable not in positions:
                positions[variable] = len(listed)
                listed.append({"op": "null", "name": variable, "inputs": []})
        positions[name] = len(listed)
        listed.append({"op": op, "name": name, key: attributes, "inputs": [[positions[x], 0] for x in inputs.split()]})
    variables = [i for i, node in enumerate(listed) if node["op"] == "null"]
    outputs = [[positions[name], 0] for name in heads or [nodes[-1][1]]]
    return json.dumps({"nodes": listed, "arg_nodes": variables, "heads": outputs})


def write(folder, text, parameters=None):
    (folder / "m-symbol.json").write_text(text)
    if parameters is not None:
        (folder / "m-0000.params").write_bytes(parameters)
    return folder / "m-symbol.json"


# What MXNet lacks, and the words that say so.
REFUSED = {
    "range": "Range: 1 node",
    "if": "If: 1 node",
    "loop": "Loop: 1 node",
    "loop that never runs": "Loop: 1 node",
    "conv same, any size": "needs the size of its input",
    "upsample": "coordinate_transformation_mode",
    "bilinear": "must be whole",
}

HALVES = np.float16(np.linspace(-1, 1, 64))
SIX_AXES = "float[2,2,2,2,2,3] X"
# MXNet's own operator lacks these types or shapes, or gets them wrong.
DETOURS = {
    "max pool of bytes": model("uint8[1,2,4,4] X", "Y = MaxPool<kernel_shape=[2,2], pads=[0,1,1,0]>(X)"),
    "conv of halves": model("float16[1,4,3,3] X", "Y = Conv(X, W)", W=HALVES.reshape(4, 4, 2, 2)),
    "product of halves": model("float16[2,8] X", "Y = MatMul(X, W)", W=HALVES.reshape(8, 8)),
    "norm of halves": model("float16[1,2,8] X", "Y = InstanceNormalization(X, S, S)", S=HALVES[:2]),
    "norm of doubles": model("double[1,2,8] X", "Y = InstanceNormalization(X, S, S)", S=np.float64([0.3, 2])),
    "activations of doubles": model("double[2,8] X", "A = LeakyRelu(X) B = Gelu(A) Y = HardSwish(B)", 20),
    "large integers": model(
        "int64[2,8] X", "A = Add(X, L) B = Abs(A) C = Mod(B, D) Y = Mod<fmod=1>(A, C)", L=-(2**60) - 1, D=-1009
    ),
    "crop into the padding": model("float[3,2] X", "Y = Pad(X, P, V)", P=[-4, 3, 2, -4], V=np.float32(7)),
    "reflect what is left": model("float[5] X", 'Y = Pad<mode="reflect">(X, P)', P=[-2, 2]),
    "tile on every axis": model(CUBE, "Y = Tile(X, R)", R=[2, 2, 2]),
    "six axes": model(SIX_AXES, "A = Slice(X, B, E, E) Y = ReduceSum(A, R)", B=[1], E=[5], R=[0, 2, 4]),
    "old prelu": model(CUBE, "Y = PRelu(X, S)", 6, S=(3,)),
    "deconv of a volume": model("float[1,2,2,2,2] X", "Y = ConvTranspose(X, W)", W=(2, 1, 2, 2, 2)),
}

STEPS = "float[5,N,3] X"
MODELS = {
    **{name: proto for name, proto in onnx_models.MODELS.items() if name not in REFUSED},
    "scalars": model("float X", "A = Mul(X, X) B = Unsqueeze(A, U) Y = ReduceSum<keepdims=0>(B)", U=[0, 1]),
    "bools": model(ROWS, "A = Less(X, H) B = Not(A) Y = Xor(A, B) Z = Cast<to=6>(B)", outputs="Y, Z", H=(4,)),
    "round and mod": model(ROWS, "A = Round(X) B = Mul(A, H) C = Round(B) Y = Mod<fmod=1>(C, H)", H=f32(-1.5)),
    "log sum exp": model(CUBE, "Y = ReduceLogSumExp<axes=[1], keepdims=0>(X)"),
    "rms norm": model(CUBE, "Y = RMSNormalization<axis=1>(X, S)", 23, S=(3, 4)),
    "uneven max": model(IMAGE, "Y = MaxPool<kernel_shape=[3,2], strides=[2,2], pads=[0,1,1,0]>(X)"),
    "dropped window": model(
        IMAGE, "Y = AveragePool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(X)", 22
    ),
    "deconv shape": model(LINE, "Y = ConvTranspose<strides=[2], output_shape=[14]>(X, W)", W=(4, 2, 3)),
    "deconv groups": model(IMAGE, "Y = ConvTranspose<strides=[2,2], group=2>(X, W, B)", W=(4, 3, 2, 2), B=(6,)),
    "wrap and cut": model(CUBE, 'Y = Pad<mode="wrap">(X, P)', 19, P=[0, 2, -1, 1, 0, 0]),
    "attention": model(
        "float[N,2,3,4] X", "K = Transpose<perm=[0,1,3,2]>(X) S = MatMul(X, K) P = Softmax(S) Y = MatMul(P, X)"
    ),
    "lstm": model(
        STEPS,
        'Y, H, C = LSTM<hidden_size=2, direction="bidirectional">(X, W, R, B)',
        outputs="Y, H, C",
        W=(2, 8, 3),
        R=(2, 8, 2),
        B=(2, 16),
    ),
    "gru": model(
        STEPS,
        'Y, H = GRU<hidden_size=2, linear_before_reset=1, direction="reverse">(X, W, R)',
        outputs="Y, H",
        W=(1, 6, 3),
        R=(1, 6, 2),
    ),
    "rnn with a computed state": model(
        STEPS,
        "S = Shape<start=1, end=2>(X) T = Concat<axis=0>(O, S, D) I = Expand(Z, T) "
        "Y = RNN<hidden_size=2>(X, W, R, , , I)",
        O=[1],
        D=[2],
        Z=(1, 1, 2),
        W=(1, 2, 3),
        R=(1, 2, 2),
    ),
}
