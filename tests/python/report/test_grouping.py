import pytest

from lockstep._report.grouping import signature, steady
from lockstep._report.results import Finding, NodeInfo


def node(op_type, inputs="x", output="y", name="n", domain=""):
    return NodeInfo(name, name, op_type, domain, 13, {}, [(i, "") for i in inputs], [(output, "")])


def key(*arguments, runtime="acme", **fields):
    return signature(Finding(*arguments, **fields), runtime).key


def refusal(message):
    return key("failed", reason=message, failure="refused")


def test_one_bug_has_one_key():
    branches = [node("Exp", "x", "a"), node("Neg", "x", "b"), node("Add", "ab", "c")]
    respelt = [node("Constant", "", "k"), node("Neg", "p", "q", "o"), node("Exp", "p", "r"), node("Add", "qr", "s")]
    assert key("wrong", "optimizer", details=branches) == key("wrong", "optimizer", details=respelt, runtime="acme@env")
    shapes = [f"got float32[{n}], but the right result is float32[{n + 1}]" for n in (2, 7)]
    shapes.append("got a sequence of 2, but the right result is a sequence of 3")
    assert len({key("wrong", "kernel", reason, [node("Pad")]) for reason in shapes}) == 1
    assert refusal("Load /tmp/a1/m.onnx failed: node 'a b' at 0x7f00aa01 needs opset 29, shape {2,3}") == refusal(
        "Load /home/me/zoo/net.onnx failed: node '/fc/Gemm' at 0x55aa0102ff needs opset 130, shape {1}"
    )


def test_different_bugs_have_different_keys():
    relu_clip = [node("Relu", "x", "a"), node("Clip", "a", "b")]
    keys = [
        key("wrong", "kernel", details=[node("Conv")]),
        key("wrong", "kernel", details=[node("Conv")], runtime="other"),
        key("wrong", "kernel", details=[node("Conv", domain="custom")]),
        key("wrong", "kernel", "got float32[1], but the right result is float32[2]", [node("Conv")]),
        key("wrong", "kernel", "got int32[2], but the right result is float32[2]", [node("Conv")]),
        key("wrong", "optimizer", details=[node("Conv")]),
        key("wrong", "optimizer", details=relu_clip),
        key("wrong", "optimizer", details=relu_clip, rewrites=["FuseReluClip"]),
        key("wrong", "optimizer", details=[node("Clip", "x", "a"), node("Relu", "a", "b")]),
        key("failed", "kernel", details=[node("Conv")], failure="refused"),
        key("failed", "kernel", details=[node("Conv")], failure="crashed"),
        key("imprecise", "kernel", "float16 accumulation", [node("Conv")]),
        key("imprecise", "kernel", "Winograd", [node("Conv")]),
        refusal("Unsupported model IR version: 14"),
        refusal("Opset 29 is under development"),
    ]
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("<Kernel at 0x7f3a2c0011d0> in /build/x1/conv.cc:12", "<Kernel at 0x...> in conv.cc:12"),
        ("2026-01-02 10:11:12.345 [pid 812] ==812== /tmp/tmpab_12xyz", "... [pid ...] ==...== tmp..."),
        ("node /layer1/layer1.0/conv1/Conv has 3 inputs", "node /layer1/layer1.0/conv1/Conv has 3 inputs"),
    ],
)
def test_messages_lose_what_changes_between_runs(message, expected):
    assert steady(message) == expected
