"""What `check_export` takes from Paddle, and whom it blames."""

import inspect

import numpy as np
import onnxruntime
import pytest

import lockstep

pytest.importorskip("paddle2onnx", reason="needs the paddle extra")

import paddle
from paddle import nn

X = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32)
each_format = pytest.mark.parametrize("exporter", ["pir", "pdmodel"])


def assert_ok(report):
    assert report.verdict == "ok", str(report)


class Around(nn.Layer):
    """Puts a layer at `blocks.1.1`, among innocent ones."""

    def __init__(self, layer):
        super().__init__()
        self.blocks = nn.LayerList([nn.Linear(4, 4), nn.Sequential(nn.Tanh(), layer())])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


class FrozenBranch(nn.Layer):
    """Exports the way that the first input went, as a tracer would."""

    def forward(self, x):
        if paddle.in_dynamic_mode():
            positive = bool(x.sum() > 0)
            self.first = getattr(self, "first", positive)
        else:
            positive = self.first
        return x * 2 if positive else x * 3


class FrozenSize(nn.Layer):
    def forward(self, x):
        return x / self.rows(x)

    @paddle.jit.not_to_static
    def rows(self, x):
        return abs(int(x.shape[0]))


class ThroughNumpy(nn.Layer):
    def forward(self, x):
        return x * float(np.linalg.norm(x.numpy()))


class OtherType(nn.Layer):
    def forward(self, x):
        return x.argmax(1, dtype="int64" if paddle.in_dynamic_mode() else "int32")


class Unsupported(nn.Layer):
    def forward(self, x):
        return paddle.lgamma(x + 2)


class TanhGelu(nn.Layer):
    """paddle2onnx translates it as the exact GELU."""

    def forward(self, x):
        return nn.functional.gelu(x, approximate=True)


class Total(nn.Layer):
    """paddle2onnx gives this scalar the shape [1]."""

    def forward(self, x):
        return x.sum()


@pytest.mark.parametrize(
    ("layer", "verdict"),
    [
        (FrozenBranch, "wrong"),
        (FrozenSize, "wrong"),
        (OtherType, "wrong"),
        (TanhGelu, "wrong"),
        (Total, "wrong"),
        (ThroughNumpy, "wrong"),
        (Unsupported, "failed"),
    ],
)
def test_an_exporter_fault_names_its_layer(layer, verdict):
    report = lockstep.check_export(Around, X, 17, dynamic_shapes={"x": {0: "batch"}}, layer=layer)
    assert (report.verdict, report.findings[0].cause) == (verdict, "exporter"), str(report)
    assert (report.layer.path, report.layer.class_name) == ("blocks.1.1", layer.__name__)
    assert (report.layer.file, report.layer.line) == (__file__, inspect.getsourcelines(layer.forward)[1])


def test_a_branch_that_paddle_cannot_convert_fails_with_the_reason():
    report = lockstep.check_export(lambda x: x if paddle.sum(x) > 0 else -x, X, 17)
    assert (report.verdict, report.findings[0].cause) == ("failed", "exporter")
    assert "bool(Tensor) is not supported" in report.findings[0].reason


def test_a_fault_in_saving_is_the_exporters():
    """Paddle saves a PIR program that ends in `input + constant` as one that returns the input."""
    report = lockstep.check_export(paddle.scale, X, 17, exporter="all", bias=1.0, vary=False)
    assert [(result.exporter, result.verdict) for result in report.results] == [("pir", "wrong"), ("pdmodel", "ok")]


def test_a_fault_in_the_runtime_is_the_kernels():
    def scales_tanh(model, feeds, optimize):
        for node in [node for node in model.graph.node if node.op_type == "Tanh"]:
            node.op_type = "Softsign"
        return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)

    report = lockstep.check_export(Around, X, 17, runtime=scales_tanh, layer=nn.ReLU)
    assert report.verdict == "wrong"
    assert {(finding.cause, finding.details[0].op_type) for finding in report.findings} == {("kernel", "Tanh")}


@each_format
def test_a_branch_that_paddle_converts_is_no_fault(exporter):
    linear = nn.Linear(4, 2)
    linear.eval()

    def branching(x, *, scale):
        y = linear(x)
        return y * scale if x.sum() > 0 else y - scale

    assert_ok(lockstep.check_export(branching, X, 17, exporter=exporter, ops="If", scale=3.0))


@each_format
def test_inputs_and_outputs_nest(exporter):
    def nested(batch, scale, unused, flag):
        first, second = batch["pair"]
        return {"z": first * scale, "a": [second.sum(0), None, 3] if flag else []}

    inputs = ({"pair": [paddle.to_tensor(X), X + 1]}, np.float32(2), X, True)
    report = lockstep.check_export(nested, inputs, 17, exporter=exporter)
    assert_ok(report)
    assert [len(output.type.tensor_type.shape.dim) for output in report.results[0].model.graph.output] == [2, 1, 0]


@each_format
def test_no_inputs(exporter):
    assert_ok(lockstep.check_export(lambda: paddle.arange(6).reshape([2, 3]), opsets=17, exporter=exporter))


@each_format
def test_dynamic_axes_are_tried_at_other_sizes(exporter):
    report = lockstep.check_export(Around, X, 17, dynamic_shapes={"x": {0: "n"}}, exporter=exporter, layer=nn.ReLU)
    assert_ok(report)
    assert "n=1" in report.trials


@each_format
def test_ops_are_looked_up_under_the_names_of_both_formats(exporter):
    def check(ops):
        return lockstep.check_export(paddle.add, (X, X), 17, exporter=exporter, ops=ops, vary=False)

    assert_ok(check(["elementwise_add", "add", "pd_op.add", "Add"]))
    assert "elementwise_mul" in check("elementwise_mul").findings[0].reason


def test_an_opset_that_the_exporter_refuses_fails_alone():
    report = lockstep.check_export(paddle.round, X, [9, 13], vary=False)
    assert [result.verdict for result in report.results] == ["failed", "ok"]
    assert "opset_version to 11" in report.findings[0].reason


def test_options_reach_the_exporter():
    report = lockstep.check_export(paddle.round, X, 9, options={"auto_upgrade_opset": True})
    assert report.verdict == "failed"
    assert "the graph has opset 11" in report.findings[0].reason
    assert (
        "no_such_option" in lockstep.check_export(paddle.round, X, 13, options={"no_such_option": 1}).findings[0].reason
    )


def test_training_mode_is_warned_of_and_the_layer_is_left_as_it_was():
    layer = nn.Sequential(nn.BatchNorm1D(4))
    before = {name: value.numpy().copy() for name, value in layer.state_dict().items()}
    with pytest.warns(UserWarning) as caught:
        report = lockstep.check_export(layer, X, 17)
    assert any("training mode" in str(warning.message) for warning in caught)
    assert report.verdict == "wrong"
    assert layer.training and layer[0].training
    np.testing.assert_equal({name: value.numpy() for name, value in layer.state_dict().items()}, before)


def test_static_mode_is_the_callers_mistake():
    paddle.enable_static()
    try:
        with pytest.raises(lockstep.LockstepError, match="static mode"):
            lockstep.check_export(paddle.abs, X)
    finally:
        paddle.disable_static()


def test_a_decorated_layer():
    class Decorated(nn.Layer):
        @paddle.jit.to_static(full_graph=True)
        def forward(self, x):
            return x * 2

    assert_ok(lockstep.check_export(Decorated, {"x": X}, 17))


def test_the_run_in_float64_leaves_the_layer_in_float32():
    from lockstep.export import Inputs
    from lockstep.export.paddle import Paddle

    layer = nn.Linear(4, 2)
    wide = Paddle().run_wide(layer, Inputs((X,)))
    np.testing.assert_allclose(wide, X.astype(np.float64) @ layer.weight.numpy(), rtol=1e-13)
    assert (layer.weight.dtype, paddle.get_default_dtype()) == (paddle.float32, "float32")
