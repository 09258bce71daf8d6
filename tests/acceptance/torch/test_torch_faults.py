"""Faults that are planted in a model, a translation or a runtime get the right cause and the right layer."""

import inspect

import numpy as np
import pytest

import lockstep
from lockstep.export import Dim, TrainingModeWarning

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
onnxscript = pytest.importorskip("onnxscript", reason="onnxscript is not installed")
nn = torch.nn
op, FLOAT, DOUBLE = onnxscript.opset18, onnxscript.FLOAT[...], onnxscript.DOUBLE[...]

both_exporters = pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])


def sample(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


class Block(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.norm, self.inner = nn.LayerNorm(4), inner

    def forward(self, x):
        return self.inner(self.norm(x) + 0.5)


class Net(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.blocks = nn.ModuleList([Block(nn.Tanh()), Block(inner)])

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x * 2


def check_inside(inner, **options):
    return lockstep.check_export(Net(inner).eval(), sample(3, 4), [18], **options)


def assert_blames(report, inner, verdicts=("wrong", "failed")):
    assert report.verdict in verdicts, str(report)
    assert {finding.cause for finding in report.findings} == {"exporter"}, str(report)
    layer = report.findings[0].layer
    assert (layer.path, layer.class_name) == ("blocks.1.inner", inner.__name__), str(report)
    assert (layer.file, layer.line) == (__file__, inspect.getsourcelines(inner.forward)[1])
    assert "'blocks.1.inner'" in str(report)


class Branch(nn.Module):
    def forward(self, x):
        return x + 1 if x[0, 0] > 0.5 else x - 1


class FrozenSize(nn.Module):
    def forward(self, x):
        return x / int(x.shape[0])


class FrozenShape(nn.Module):
    def forward(self, x):
        return x.reshape(int(x.shape[0]), 2, 2).flip(2).flatten(1)


class SingleRow(nn.Module):
    def forward(self, x):
        return x if x.shape[0] == 1 else x - x.mean(0)


class ThroughNumpy(nn.Module):
    def forward(self, x):
        return x + torch.from_numpy(np.sinc(np.i0(np.unwrap(x.detach().numpy()))).astype(np.float32))


@both_exporters
@pytest.mark.parametrize("inner", [Branch, FrozenSize, FrozenShape, SingleRow, ThroughNumpy])
def test_what_tracing_froze(inner, exporter):
    report = check_inside(inner(), exporter=exporter, dynamic_shapes={"x": {0: "rows"}})
    assert_blames(report, inner, ("wrong",) if exporter == "torchscript" else ("wrong", "failed"))


def test_the_line_that_the_tracer_warned_of_is_shown():
    report = check_inside(Branch(), exporter="torchscript")
    assert "x[0, 0] > 0.5" in report.layer.clues[0]
    assert report.findings[0].trial


def test_a_frozen_size_is_no_fault_where_nothing_is_dynamic():
    assert check_inside(FrozenSize(), exporter="torchscript").verdict == "ok"


@torch.library.custom_op("lockstep_tests::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x * x * x


cube.register_fake(torch.empty_like)
CUSTOM = onnxscript.values.Opset("lockstep_tests", 1)


@onnxscript.script(CUSTOM)
def RightCube(x: FLOAT) -> FLOAT:
    return op.Mul(op.Mul(x, x), x)


@onnxscript.script(CUSTOM)
def WrongCube(x: FLOAT) -> FLOAT:
    return op.Mul(op.Mul(x, x), op.Mul(x, op.CastLike(1.001, x)))


@onnxscript.script(CUSTOM)
def DoubleCube(x: FLOAT) -> DOUBLE:
    return op.Cast(op.Mul(op.Mul(x, x), x), to=11)


class Cube(nn.Module):
    def forward(self, x):
        return cube(x)


def check_translation(function, exporter):
    if exporter == "dynamo":
        table = {torch.ops.lockstep_tests.cube.default: function}
        return check_inside(Cube(), exporter=exporter, options={"custom_translation_table": table})

    def symbolic(g, x):
        kind = x.type().with_dtype(torch.float64) if function is DoubleCube else x.type()
        return g.op(f"lockstep_tests::{function.name}", x).setType(kind)

    torch.onnx.register_custom_op_symbolic("lockstep_tests::cube", symbolic, 18)
    try:
        return check_inside(Cube(), exporter=exporter, functions=[function])
    finally:
        torch.onnx.unregister_custom_op_symbolic("lockstep_tests::cube", 18)


@both_exporters
def test_a_right_custom_translation(exporter):
    report = check_translation(RightCube, exporter)
    assert report.verdict == "ok", str(report)


@both_exporters
@pytest.mark.parametrize("function", [WrongCube, DoubleCube], ids=["value", "type"])
def test_a_wrong_custom_translation(function, exporter):
    assert_blames(check_translation(function, exporter), Cube, ("wrong",))


@both_exporters
def test_a_missing_translation(exporter):
    report = check_inside(Cube(), exporter=exporter)
    assert_blames(report, Cube, ("failed",))
    assert report.findings[0].reason.startswith("the export raised")


@both_exporters
def test_a_fault_in_the_runtime(exporter):
    from onnx.reference import ReferenceEvaluator
    from onnx.reference.op_run import OpRun

    class Tanh(OpRun):
        def _run(self, x):
            return (np.tanh(x) * np.float32(1.001),)

    def runtime(model, feeds, optimize):
        return ReferenceEvaluator(model, new_ops=[Tanh]).run(None, feeds)

    report = check_inside(nn.ReLU(), exporter=exporter, runtime=runtime)
    assert report.verdict == "wrong"
    assert [(finding.cause, finding.details[0].op_type) for finding in report.findings] == [("kernel", "Tanh")]


def test_another_opset_than_asked():
    report = lockstep.check_export(nn.Mish, sample(3), [7, 18])
    assert [result.verdict for result in report.results] == ["failed", "ok"], str(report)
    assert report.findings[0].cause == "exporter"


@both_exporters
def test_ops_are_asserted(exporter):
    def check(*ops):
        return lockstep.check_export(nn.Linear, sample(2, 3), ops=ops, exporter=exporter, in_features=3, out_features=2)

    assert check("Gemm", "linear", "aten::linear").verdict == "ok"
    report = check("Gemm", "Conv")
    assert report.verdict == "failed"
    assert "has Conv" in report.findings[0].reason


@both_exporters
def test_training_mode_warns_and_the_model_is_left_as_it_was(exporter):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).eval()
    model[1].train()
    with pytest.warns(TrainingModeWarning, match="'1' of Sequential"):
        report = lockstep.check_export(model, sample(3, 4), exporter=exporter)
    assert "training mode" in str(report)
    assert [layer.training for layer in model.modules()] == [False, False, True]
    assert not model[1].running_mean.any()
    assert model[1].num_batches_tracked == 0


@both_exporters
def test_nesting_constants_and_scalars(exporter):
    def function(pair, batch, power, scale, unused, bias=None):
        total = (pair[0] + pair[1][0]) ** power * scale
        return {"total": total, "parts": [batch["a"].sum(), None, (batch["a"].shape[0],)]}

    inputs = ([sample(2, 3), (sample(3),)], {"a": sample(4), "mode": "x"}, 2, torch.tensor(1.5), sample(1))
    dynamic = {"pair": [{0: Dim("n", max=6)}, None], "batch": {"a": [0]}}
    report = lockstep.check_export(function, inputs, exporter=exporter, dynamic_shapes=dynamic)
    assert report.verdict == "ok", str(report)
    assert {"n=1", "n=6", "batch_a_0=1"} <= set(report.trials)


@both_exporters
def test_no_inputs(exporter):
    report = lockstep.check_export(lambda: torch.arange(5) * 0.5, exporter=exporter)
    assert report.verdict == "ok", str(report)


@both_exporters
def test_a_function_that_calls_layers(exporter):
    head, tail = nn.Linear(4, 4).eval(), Branch().eval()
    report = lockstep.check_export(lambda x: tail(head(x)), sample(3, 4), exporter=exporter)
    assert report.layer.path == "tail", str(report)


def test_the_frameworks_own_rounding_is_no_fault():
    """The model's algorithm cancels, with a weight that only the function knows of; the graph's does not."""
    offset = torch.full((4,), 1000.0)

    def function(x):
        return x * 3 if torch.onnx.is_in_onnx_export() else ((x.float() + offset) - offset).mul_(3)

    report = lockstep.check_export(function, sample(3, 4), 18, exporter="torchscript")
    assert report.verdict == "ok", str(report)
    assert "in float64 it agrees" in str(report)


def test_torchs_own_dims_and_a_gpu_if_there_is_one():
    dynamic = ({0: torch.export.Dim("rows", min=2, max=9), 1: torch.export.Dim.DYNAMIC},)
    report = lockstep.check_export(nn.Softmax, sample(3, 4), dim=1, dynamic_shapes=dynamic, gpu=True)
    assert report.verdict == "ok", str(report)
    assert {"rows=2", "rows=9", "input_1=1"} <= set(report.trials)
    assert any("no GPU" in note for note in report.notes) != torch.cuda.is_available()


def test_torchscript_freezes_the_length_in_self_attention():
    """A fault of the exporter's own, which shows only where the query is the key."""
    layer = nn.TransformerEncoderLayer(8, 2, 16).eval()
    report = lockstep.check_export(layer, sample(5, 2, 8), 17, exporter="torchscript", dynamic_shapes={0: "length"})
    assert (report.verdict, report.layer.path, report.findings[0].trial) == ("wrong", "self_attn", "length=1")
