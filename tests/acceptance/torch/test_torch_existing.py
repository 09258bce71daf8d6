"""`check_export(exported=...)`: graphs that were made elsewhere, against their modules."""

import copy
import inspect
import io
import itertools
import json

import onnx
import pytest

import lockstep
from lockstep.export import TrainingModeWarning

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
existing_exports = pytest.importorskip("existing_exports")
nn = torch.nn
RUNTIME = lockstep.runtimes.resolve("lockstep", isolate=False)


def check(model, inputs, graph, **options):
    return lockstep.check_export(model, inputs, exported=graph, **{"runtime": RUNTIME, **options})


def export(model, *inputs, **options):
    file = io.BytesIO()
    torch.onnx.export(model, inputs, file, dynamo=False, opset_version=17, **options)
    return existing_exports.nameless(onnx.load_from_string(file.getvalue()))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.gain = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), 0.5

    def forward(self, x):
        y = self.norm(self.conv(x)).relu_()
        y[:, 0] += 1
        return x + y * self.gain


@pytest.fixture
def net():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 1), Block(), Block(), nn.Flatten(), nn.Linear(144, 5))
    model(torch.randn(4, 3, 6, 6))
    return model.eval()


X = torch.randn(2, 3, 6, 6, generator=torch.Generator().manual_seed(1))


def test_a_right_file_is_tried_at_its_open_sizes(net, tmp_path):
    graph = export(net, X, input_names=["x"], dynamic_axes={"x": {0: "batch"}})
    onnx.save(graph, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    report = check(net, X, tmp_path / "model.onnx", runtime="onnxruntime")
    assert report.verdict == "ok" and {"fresh values", "batch=1", "batch=3"} <= set(report.trials), str(report)
    assert "Inputs were paired by shape, 't1' with 'input'." in report.notes


def test_the_line_and_the_nodes_of_a_fault_are_named(net):
    other = copy.deepcopy(net)
    other[2].gain = 0.501
    report = check(net, X, export(other, X))
    (finding,) = report.findings
    assert (finding.cause, finding.layer.path, finding.layer.class_name) == ("exporter", "2", "Block"), str(report)
    assert (finding.layer.file, finding.layer.line) == (__file__, inspect.getsourcelines(Block.forward)[1])
    assert finding.layer.clues[0].endswith("return x + y * self.gain")
    assert [node.op_type for node in finding.details] == ["Mul"]
    assert json.loads(report.to_json())["findings"][0]["layer"]["path"] == "2"


@pytest.mark.parametrize(
    ("weight", "layer", "reason"),
    [
        ("4.weight", "4", "is not the model's '4.weight'"),
        ("0.bias", "0", "is not the model's '0.bias'"),
        ("2.conv.weight", "2.conv", "is not the model's '2.conv.weight'"),
        ("1.norm.running_var", "1.conv", "each channel is scaled or shifted"),
    ],
)
def test_other_weights(weight, layer, reason, net):
    other = copy.deepcopy(net)
    other.state_dict()[weight].mul_(1 + 0.01 * torch.rand(other.state_dict()[weight].shape))
    report = check(net, X, export(other, X))
    assert (report.findings[0].kind, report.layer.path) == ("other-weights", layer), str(report)
    assert reason in report.findings[0].reason
    assert ("in one with" in str(report)) == layer.endswith("conv")


def test_a_module_or_a_graph_in_training_mode(net):
    graph = export(net, X)
    with pytest.warns(TrainingModeWarning):
        report = check(net.train(), X, graph)
    assert "after eval() it agrees" in report.findings[0].reason and report.layer.path.startswith("1."), str(report)
    assert all(layer.training for layer in net.modules())
    graph = export(copy.deepcopy(net), X, training=torch.onnx.TrainingMode.TRAINING, do_constant_folding=False)
    report = check(net.eval(), X, graph)
    assert "exported in training mode" in report.findings[0].reason and report.layer.path == "1.norm", str(report)


def test_a_size_that_was_frozen(net):
    class Frozen(nn.Module):
        def forward(self, x):
            return x.reshape(int(x.shape[0]), -1)

    net[3] = Frozen().eval()
    report = check(net, X, export(net, X, input_names=["x"], dynamic_axes={"x": {0: "batch"}}))
    assert (report.verdict, report.findings[0].trial, report.layer.path) == ("wrong", "batch=1", "3"), str(report)


@pytest.mark.parametrize("name", ["resnet18", "bert", "llama"])
def test_planted_faults_in_simplified_graphs_with_no_names(name):
    pytest.importorskip("torchvision" if name == "resnet18" else "transformers")
    model, inputs = existing_exports.subject(name)
    graph, layers = existing_exports.export(model, inputs, dynamo=name == "llama")
    report = check(model, inputs, existing_exports.nameless(graph))
    assert report.verdict == "ok", str(report)
    for fault in itertools.islice(existing_exports.planted(graph, layers, inputs, seed=1), 3):
        report = check(model, inputs, fault.model, vary=False)
        assert (report.verdict, report.layer.path) == ("wrong", fault.layer), f"{fault.kind}: {report}"
