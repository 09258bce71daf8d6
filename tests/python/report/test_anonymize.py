"""Every name of these models holds "secret", and every number that is data is one of a few marked ones."""

import re

import numpy as np
import onnx
import onnx.parser
import pytest
from google.protobuf.descriptor import FieldDescriptor
from onnx import helper, numpy_helper

import lockstep
from lockstep import _core
from lockstep._cli.main import main

FLOAT, INTEGER = 51234.5, 987654321
MARKS = [b"secret", b"51234", b"987654321", b"\xb1\xd1\xf9\xd6\x03"]  # The last is the integer as a varint.
MARKS += [np.array(FLOAT, kind).tobytes() for kind in "fd"] + [np.int32(INTEGER).tobytes()]
HEAD = '<ir_version: 10, opset_import: ["": 20, "ai.onnx.ml": 2, "secret.domain": 7]>'
FUNCTION_HEAD = '<domain: "secret.domain", opset_import: ["": 20, "secret.domain": 7]>'
X = {"secret_x": np.full((2, 2), FLOAT, np.float32)}
FLOATS = "(float[secret_rows, 2] secret_x) => (float[secret_rows, 2] secret_y)"

# The rest of each model, and its feeds.
MODELS = {
    "weights": (f"{FLOATS} <float[2] secret_w = {{F, 1}}> {{ secret_y = Mul(secret_x, secret_w) }}", X),
    "attribute": (f"{FLOATS} {{ secret_y = LeakyRelu<alpha = F>(secret_x) }}", X),
    "lone list": (f"{FLOATS} {{ secret_y = ai.onnx.ml.Scaler<offset = [F], scale = [F]>(secret_x) }}", X),
    "function": (
        f"""{FLOATS} {{ secret_y = secret.domain.secret_outer<secret_slope = F>(secret_x) }}
        {FUNCTION_HEAD} secret_outer<secret_slope, secret_shift: floats = [F, F]>(secret_a) => (secret_b) {{
            secret_c = Constant<value_floats: floats = @secret_shift>()
            secret_d = secret.domain.secret_inner<secret_alpha: float = @secret_slope>(secret_a)
            secret_b = Add(secret_c, secret_d) }}
        {FUNCTION_HEAD} secret_inner<secret_alpha>(secret_a) => (secret_b) {{
            secret_b = LeakyRelu<alpha: float = @secret_alpha>(secret_a) }}
        {FUNCTION_HEAD} secret_unused<secret_text = "secret">() => (secret_b) {{
            secret_b = Constant<value_ints = [I, 2]>() }}""",
        X,
    ),
    "branches": (
        f"""{FLOATS} <bool secret_flag = {{1}}> {{ secret_y = If(secret_flag) <
            then_branch = secret_then () => (float[secret_rows, 2] secret_t) <float secret_w = {{F}}> {{
                secret_t = Add(secret_x, secret_w) }},
            else_branch = secret_else () => (float[secret_rows, 2] secret_e) {{
                secret_c = Constant<value = float[1] secret_tensor {{F}}>()
                secret_e = Sub(secret_x, secret_c) }}> }}""",
        X,
    ),
    "integers": (
        "(int64[2] secret_x) => (int64[2] secret_y) <int64[1] secret_w = {I}> { secret_y = Add(secret_x, secret_w) }",
        {"secret_x": np.array([INTEGER, 3])},
    ),
    "labels": (
        """(int64[1] secret_x) => (string[1] secret_y) { secret_y = ai.onnx.ml.LabelEncoder<
            keys_int64s = [I, 2], values_strings = ["secret", "secret too"], default_string = "secret">(secret_x) }""",
        {"secret_x": np.array([INTEGER])},
    ),
    "map": (
        """(map(string, float) secret_x) => (float[1, 1] secret_y) {
            secret_y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["secret"]>(secret_x) }""",
        {"secret_x": {"secret": FLOAT}},
    ),
    "sequence": (
        """(seq(float[secret_size]) secret_x) => (float[secret_all] secret_y) {
            secret_y = ConcatFromSequence<axis = 0>(secret_x) }""",
        {"secret_x": [np.float32([FLOAT])] * 2},
    ),
    "type": (
        """() => (optional(float[secret_size]) secret_y) {
            secret_y = Optional<type: type_proto = float[secret_size]>() }""",
        {},
    ),
    "unknown operator": (
        f"""{FLOATS} {{
            secret_y = secret.domain.secret_op<secret_f = F, secret_i = I,
                secret_s = "secret", mode = "secret">(secret_x) }}""",
        X,
    ),
    "unknown in the standard": (f"{FLOATS} {{ secret_y = secret_op<secret_f = [F, F]>(secret_x) }}", X),
    "unknown attribute": (f'{FLOATS} {{ secret_y = Relu<secret_s = "secret">(secret_x) }}', X),
}
# These say what a model computes. Every other field of text is marked, whatever a later release of ONNX adds.
MEANINGFUL = {"op_type", "domain", "overload", "ref_attr_name", "dim_param"}
FREE_MESSAGES = {"metadata_props", "quantization_annotation", "training_info", "configuration", "device_configurations"}


def mark(message):
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.type == FieldDescriptor.TYPE_STRING and value == "":
            if field.name not in MEANINGFUL or (field.name == "domain" and isinstance(message, onnx.ModelProto)):
                setattr(message, field.name, "secret")
        elif field.type == FieldDescriptor.TYPE_MESSAGE:
            if field.name in FREE_MESSAGES:
                value.add()
            for inner in value if hasattr(value, "add") else [value] * message.HasField(field.name):
                mark(inner)


def marked(name):
    text, feeds = MODELS[name]
    text = re.sub(r"\bI\b", str(INTEGER), re.sub(r"\bF\b", str(FLOAT), text))
    model = onnx.parser.parse_model(f"{HEAD} secret_graph {text}")
    model.model_version = INTEGER
    values = numpy_helper.from_array(np.float32([FLOAT]), "secret_sparse")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(np.array([1])), [3])
    )
    mark(model)
    return model, feeds


def leaks(folder):
    everything = {path: path.read_bytes() if path.is_file() else b"" for path in folder.rglob("*")}
    assert everything
    names = {path: str(path.relative_to(folder)).encode() for path in everything}
    return [(names[path], one) for path, data in everything.items() for one in MARKS if one in names[path] + data]


def refusing(model, feeds, optimize):
    if [node.op_type for node in model.graph.node] != ["Identity"]:  # One that runs nothing gets no node blamed.
        raise RuntimeError(f"cannot run {model.graph.node[0].name}")
    return lockstep.Evaluator(model).run(None, feeds)


@pytest.mark.parametrize("name", MODELS)
def test_nothing_marked_is_left(name, tmp_path):
    model, feeds = marked(name)
    report = lockstep.check(model, feeds, refusing, reproducer=tmp_path, anonymize=True)
    smalls = [finding.reproducer for finding in report.findings if finding.reproducer]
    assert smalls and all(small.confirmed and not small.original_values for small in smalls)
    assert leaks(tmp_path) == []


@pytest.mark.parametrize("name", MODELS)
def test_what_a_fault_needs_is_listed_under_its_new_name(name):
    model, feeds = marked(name)
    loaded = _core.parse_model(model.SerializeToString())
    small, inputs, left = _core.reduce(loaded, feeds, lambda *case: False, anonymize=True)
    assert left and "secret" not in " ".join([*left, *inputs])
    assert set(inputs) <= set(left)
    proto = onnx.load_from_string(small.serialize())
    for node in proto.graph.node:
        for attribute in node.attribute:
            if any(one in attribute.SerializeToString() for one in MARKS) and not attribute.HasField("g"):
                assert f"{attribute.name} of {node.op_type} '{node.name}'" in left
    assert {weight.name for weight in proto.graph.initializer if weight.data_type != onnx.TensorProto.BOOL} <= set(left)
    if "unknown" not in name:
        onnx.checker.check_model(proto, full_check=True)
        renamed = lockstep.Evaluator(proto).run(None, inputs)
        np.testing.assert_equal(renamed, lockstep.Evaluator(model).run(None, feeds))


def test_a_key_and_what_it_matches_are_replaced_together():
    def is_found(model, feeds):
        (label,) = lockstep.Evaluator(model).run(None, feeds)[0]
        return label == "found"

    text = """(int64[1] x) => (string[1] y) {
        y = ai.onnx.ml.LabelEncoder<keys_int64s = [987654321], values_strings = ["found"]>(x) }"""
    model = _core.parse_model(f"{HEAD} g {text}".encode())
    small, inputs, left = _core.reduce(model, {"x": np.array([INTEGER])}, is_found)
    assert left == ["values_strings of LabelEncoder 'y'"]
    assert inputs["x"] != INTEGER and not any(one in small.serialize() for one in MARKS[1:])


def test_the_formula_stays():
    text = """(float[1,1,4] x) => (float[1,1,2] y) <float two = {2}> {
        p = Pow(x, two)  l = LeakyRelu<alpha = 0.01>(p)
        y = MaxPool<kernel_shape = [2], strides = [2], auto_pad = "SAME_UPPER">(l) }"""
    model = _core.parse_model(f"{HEAD} g {text}".encode())
    small, _, left = _core.reduce(model, {"x": np.ones((1, 1, 4), np.float32)}, lambda m, _: m.node_count == 3)
    before, after = (onnx.load_from_string(one.serialize()).graph for one in (model, small))
    assert left == [] and after.initializer == before.initializer and after.node[1] == before.node[1]
    assert after.node[2].attribute[2].s == b"SAME_UPPER"


def test_reduce_and_suite_name_nothing_either(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    onnx.save(marked("function")[0], tmp_path / "secret.onnx")
    flags = ["--anonymize", "--while", "true", "-o", str(tmp_path / "out/small")]
    assert main(["reduce", str(tmp_path / "secret.onnx"), *flags]) == 0
    (tmp_path / "secret.onnxtxt").write_text(f"{HEAD} g {FLOATS} {{ secret_y = secret.domain.secret_op(secret_x) }}")
    report = lockstep.suite(tmp_path / "secret.onnxtxt", reproducer=tmp_path / "out", anonymize=True, jobs=1)
    assert any(group.reproducer for group in report.groups)
    assert leaks(tmp_path / "out") == []
