"""No false alarm on large models and their deployed copies, and no fault missed in them."""

import os

import numpy as np
import onnx
import pytest

import corpus
import faults
import large_models
import lockstep
from graphs import summary


@pytest.mark.parametrize("name", corpus.LARGE)
def test_onnxruntime_is_cleared(name):
    # Without this option its 8-bit products really do saturate on AVX2.
    options = {"session.x64quantprecision": "1"} if name == "minilm-int8" else {}
    report = lockstep.check(*corpus.large_model(name), options=options)
    assert report.verdict in ("ok", "imprecise"), str(report)


@pytest.mark.parametrize(
    "name", ["resnet50", "resnet50-int8", "mobilenetv2-int8", "minilm", "minilm-int8", "whisper-tiny-encoder"]
)
def test_our_native_path_is_ok(name):
    report = lockstep.check(*corpus.large_model(name), runtime="lockstep")
    assert report.verdict == "ok", str(report)


@pytest.mark.parametrize(
    ("name", "operator", "kind"),
    [
        ("resnet50", "Conv", "shifted pad"),
        ("resnet50", "Add", "scaled"),
        ("minilm", "Softmax", "wrong axis"),
        ("minilm", "MatMul", "scaled"),
    ],
)
def test_a_planted_fault_is_blamed_on_its_node_alone(name, operator, kind):
    path, feeds = corpus.large_model(name)
    model = onnx.load(path)
    edits = {
        node.name: {"scaled": faults.scaled(1.001, np.float32), **faults.attribute_faults(node, 4)}
        for node in model.graph.node
        if node.op_type == operator
    }
    node = [name for name, kinds in edits.items() if kind in kinds][4]
    assert summary(lockstep.check(model, feeds, faults.Planted([node], edits[node][kind]))) == [
        ("wrong", "kernel", [node])
    ]


# Divides 1 by an integer and multiplies, which onnxruntime's DivMulFusion turns into another integer division.
BAD_REWRITE = [
    "scaled = Constant<value = float {1000}>()  large = Mul(last, scaled)  whole = Cast<to = 7>(large)",
    "one = Constant<value = int64 {1}>()  seven = Constant<value = int64 {7}>()  shape = Shape(x)",
    "sevens = Expand(seven, shape)  zeros = Sub(whole, whole)  divisors = Add(sevens, zeros)",
    "inverse = Div(one, divisors)  product = Mul(inverse, whole)  y = Cast<to = 1>(product)",
]


def test_a_bad_rewrite_is_found_in_a_model_over_2_gb(tmp_path):
    path = large_models.layers(tmp_path, tail=BAD_REWRITE)
    cost = large_models.cost_of_check(path, f"onnxruntime@{os.environ['LOCKSTEP_OLD_PYTHON']}")
    found = [(f["verdict"], f["cause"], f["nodes"]) for f in cost.report["findings"]]
    assert found == [("wrong", "optimizer", ["inverse", "product"])]
