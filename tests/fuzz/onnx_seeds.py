"""Writes the seeds for the onnx_model target: `onnx_seeds.py BACKEND_CASES OUT`."""

import sys
import zipfile
from collections import Counter
from pathlib import Path

import onnx
from onnx import numpy_helper

LARGEST = 3000
PER_SHAPE = 2  # Of cases with the same operators and attributes' names.
HEAD = '<ir_version: 10, opset_import: ["": 21, "local": 1, "ai.onnx.ml": 3]>'
FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'
# What no backend case has: local functions, the patterns that are fused, and classic trees.
TEXTS = {
    "functions": f"""g (float[2] x, bool c) => (float[2] y) {{
            y = local.F <k = 2.0, b = b () => (float[2] r) {{r = Constant <value = float[2] {{1, 2}}> ()}}> (x, c)}}
        {FUNCTION} F <k, b> (x, c) => (y) {{
            t = local.G <a: float = @k> (x)  u = If <then_branch: graph = @b, else_branch: graph = @b> (c)
            y = Add(t, u)}}
        {FUNCTION} G <a: float = 1.0> (x) => (y) {{y = Elu <alpha: float = @a> (x)}}""",
    "convolution": """g (float[1,2,4,4] x) => (float[1,2,2,2] y)
        <float[2,2,1,1] w = {1,2,3,4}, float[2] s = {1,2}, float[2,1,1] b = {1,2}, int64[8] p = {0,0,1,1,0,0,1,1}> {
            q = Pad(x, p)  c = Conv(q, w, s)  n = BatchNormalization(c, s, s, s, s)  m = Mul(n, b)  r = Relu(m)
            d = Conv(r, w)  a = Add(d, r)  y = MaxPool <kernel_shape = [3,3], strides = [3,3]> (a)}""",
    "layer": """g (float[1,3,2] x) => (float[1,3,2] y)
        <float[2,2] w = {1,2,3,4}, float[2] b = {1,2}, float h = {0.5}, float o = {1}, float r = {1.4142135},
         float t = {2}, int64[1] a = {-1}> {
            m = MatMul(x, w)  p = Add(m, b)  d = Div(p, r)  e = Erf(d)  f = Add(e, o)  g = Mul(p, f)  z = Mul(g, h)
            u = ReduceMean(z, a)  c = Sub(z, u)  s = Pow(c, t)  v = ReduceMean(s, a)  k = Add(v, h)  l = Sqrt(k)
            n = Div(c, l)  i = Sigmoid(n)  j = Mul(n, i)  q = Transpose <perm = [0,1,2]> (j)  y = Softmax(q)}""",
    **{
        f"tree-{kind}": f"""g (float[3,2] x) => ({outputs}) {{{names} = ai.onnx.ml.TreeEnsemble{kind} <
            nodes_treeids = [0,0,0,0,0,1], nodes_nodeids = [0,1,2,3,4,0], nodes_featureids = [0,1,0,0,0,0],
            nodes_modes = ["BRANCH_LEQ","BRANCH_GT","LEAF","LEAF","LEAF","LEAF"],
            nodes_values = [0.5,0.1,0.0,0.0,0.0,0.0],
            nodes_truenodeids = [1,3,0,0,0,0], nodes_falsenodeids = [2,4,0,0,0,0], base_values = [0.5,0.5],
            {leaf}_treeids = [0,0,0,1], {leaf}_nodeids = [2,3,4,0], {leaf}_ids = [0,1,0,1],
            {leaf}_weights = [1.0,2.0,3.0,4.0], {more}> (x)}}"""
        for kind, outputs, names, leaf, more in [
            ("Regressor", "float[3,2] y", "y", "target", "n_targets = 2"),
            ("Classifier", "int64[3] y, float[3,2] z", "y, z", "class", "classlabels_int64s = [0,1]"),
        ]
    },
}


def with_inputs_as_weights(model, case):
    """Generated inputs seldom make sense as shapes or indices, and constants reach the folding too."""
    for number, info in enumerate(model.graph.input):
        path = case / "test_data_set_0" / f"input_{number}.pb"
        if info.type.HasField("tensor_type") and path.exists() and path.stat().st_size < 300:
            tensor = onnx.load_tensor(path)
            tensor.name = info.name
            if number > 0 or tensor.data_type != onnx.TensorProto.FLOAT:
                model.graph.initializer.append(tensor)
    return model


def seeds(cases, folder):
    seen = Counter()
    for path in sorted(cases.rglob("model.onnx")):
        if path.stat().st_size > LARGEST:
            continue
        model = with_inputs_as_weights(onnx.load(path), path.parent)
        shape = tuple((node.op_type, *(a.name for a in node.attribute)) for node in model.graph.node)
        seen[shape] += 1
        if seen[shape] <= PER_SHAPE and model.ByteSize() <= LARGEST:
            yield path.parent.name, model.SerializeToString()
            if len(seen) % 16 == 0:
                yield f"{path.parent.name}.txt", onnx.printer.to_text(model).encode()
    for name, text in TEXTS.items():
        yield f"{name}.txt", f"{HEAD} {text}".encode()
        yield name, onnx.parser.parse_model(f"{HEAD} {text}").SerializeToString()

    model = onnx.parser.parse_model(f"{HEAD} g () => (float[4] y) <float[4] w = {{1,2,3,4}}> {{y = Neg(w)}}")
    weight = model.graph.initializer.pop()
    raw = numpy_helper.to_array(weight).tobytes()
    indices = onnx.helper.make_tensor("i", onnx.TensorProto.INT64, [4], [0, 2, 3, 5])
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(weight, indices, [2, 3]))
    yield "sparse", model.SerializeToString()

    model.graph.sparse_initializer.pop()
    weight = model.graph.initializer.add(name="w", data_type=weight.data_type, dims=[4], raw_data=b"__EXTERNAL")
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        with zipfile.ZipFile(folder / "model.zip", "w", method) as archive:
            archive.writestr("__MODEL_PROTO", model.SerializeToString())
            archive.writestr("w", raw)
        yield f"archive-{method}", (folder / "model.zip").read_bytes()

    (folder / "weights.bin").write_bytes(raw * 4)
    onnx.external_data_helper.set_external_data(weight, "weights.bin", offset=16, length=16)
    weight.ClearField("raw_data")
    yield "external", model.SerializeToString()


if __name__ == "__main__":
    cases, out = map(Path, sys.argv[1:])
    (out / "folder").mkdir(exist_ok=True)
    for name, data in seeds(cases, out / "folder"):
        (out / "corpus" / name).write_bytes(data)
