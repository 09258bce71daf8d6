"""Sound exports raise no false alarm: layers and functions at three opsets of each exporter, and two whole models."""

import pytest

from lockstep import runtimes
from lockstep.testing import assert_export

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
nn, F = torch.nn, torch.nn.functional

# torch.export writes opset 18 and later, and TorchScript's exporter ends at 20.
OPSETS = {"dynamo": [18, 20, 23], "torchscript": [17, 18, 20]}
generator = torch.Generator().manual_seed(0)


def normal(*shape):
    return torch.randn(shape, generator=generator)


def positive(*shape):
    return 0.1 + torch.rand(shape, generator=generator)


def indices(limit, *shape):
    return torch.randint(limit, shape, generator=generator)


ROWS, SEQUENCES, IMAGES, VOLUMES = normal(3, 8), normal(2, 6, 8), normal(2, 4, 8, 8), normal(2, 2, 4, 4, 4)
WEIGHT = normal(5, 8)

LAYERS = [
    (nn.Linear, ROWS, {"in_features": 8, "out_features": 5}),
    (nn.Conv1d, SEQUENCES, {"in_channels": 6, "out_channels": 4, "kernel_size": 3, "dilation": 2}),
    (nn.Conv2d, IMAGES, {"in_channels": 4, "out_channels": 6, "kernel_size": 3, "padding": 1, "groups": 2}),
    (nn.Conv3d, VOLUMES, {"in_channels": 2, "out_channels": 3, "kernel_size": 2}),
    (nn.ConvTranspose2d, IMAGES, {"in_channels": 4, "out_channels": 2, "kernel_size": 3, "stride": 2}),
    (nn.BatchNorm2d, IMAGES, {"num_features": 4}),
    (nn.InstanceNorm2d, IMAGES, {"num_features": 4, "affine": True}),
    (nn.GroupNorm, IMAGES, {"num_groups": 2, "num_channels": 4}),
    (nn.LayerNorm, SEQUENCES, {"normalized_shape": 8}),
    (nn.MaxPool2d, IMAGES, {"kernel_size": 3, "stride": 2, "padding": 1}),
    (nn.AvgPool2d, IMAGES, {"kernel_size": 3, "stride": 2, "padding": 1}),
    (nn.AdaptiveAvgPool2d, IMAGES, {"output_size": 1}),
    (nn.Upsample, IMAGES, {"scale_factor": 2, "mode": "bilinear"}),
    (nn.UpsamplingNearest2d, IMAGES, {"scale_factor": 2}),
    (nn.PixelShuffle, IMAGES, {"upscale_factor": 2}),
    (nn.ReflectionPad2d, IMAGES, {"padding": 2}),
    (nn.ConstantPad1d, SEQUENCES, {"padding": (1, 2), "value": 0.3}),
    (nn.Unfold, IMAGES, {"kernel_size": 3}),
    (nn.Flatten, IMAGES, {}),
    (nn.Embedding, indices(10, 2, 5), {"num_embeddings": 10, "embedding_dim": 4}),
    (nn.LSTM, SEQUENCES, {"input_size": 8, "hidden_size": 4, "batch_first": True}),
    (nn.GRU, SEQUENCES, {"input_size": 8, "hidden_size": 4, "batch_first": True}),
    (nn.MultiheadAttention, (SEQUENCES, normal(2, 6, 8), normal(2, 6, 8)), {"embed_dim": 8, "num_heads": 2}),
    (nn.TransformerEncoderLayer, SEQUENCES, {"d_model": 8, "nhead": 2, "dim_feedforward": 16, "batch_first": True}),
    (nn.Dropout, ROWS, {}),
    (nn.PReLU, ROWS, {}),
    (nn.GELU, ROWS, {"approximate": "tanh"}),
    (nn.Softmax, ROWS, {"dim": 1}),
    (nn.LogSoftmax, ROWS, {"dim": 1}),
    (nn.CosineSimilarity, (ROWS, normal(3, 8)), {}),
    (nn.MSELoss, (ROWS, normal(3, 8)), {}),
    (nn.CrossEntropyLoss, (ROWS, indices(8, 3)), {}),
    *[
        (kind, 3 * ROWS, {})
        for kind in (nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SELU, nn.SiLU, nn.Mish, nn.Hardswish, nn.Softplus, nn.GLU)
    ],
]

FUNCTIONS = {
    "gelu": (F.gelu, ROWS),
    "sigmoid": (torch.sigmoid, ROWS),
    "erf": (torch.erf, ROWS),
    "exp": (torch.exp, ROWS),
    "log": (torch.log, positive(3, 8)),
    "rsqrt": (torch.rsqrt, positive(3, 8)),
    "sin": (lambda x: torch.sin(100.1 * x), ROWS),
    "floor": (lambda x: torch.floor(x * 3.3), ROWS),
    "pow": (lambda x: x**3, ROWS),
    "clamp": (lambda x: x.clamp(-0.3, 0.7), ROWS),
    "where": (lambda x, y: torch.where(x > y, x, 0.1 * y), (ROWS, normal(3, 8))),
    "linear": (lambda x: F.linear(x, WEIGHT), ROWS),
    "einsum": (lambda x: torch.einsum("bik,bjk->bij", x, x), SEQUENCES),
    "attention": (lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), IMAGES),
    "normalize": (F.normalize, ROWS),
    "var": (lambda x: x.var(1), 50 + ROWS),
    "logsumexp": (lambda x: x.logsumexp(1), ROWS),
    "cumsum": (lambda x: x.cumsum(1), ROWS),
    "sum": (lambda x: x.sum(), SEQUENCES),
    "argmax": (lambda x: x.argmax(1), ROWS),
    "topk": (lambda x: x.topk(3), ROWS),
    "gather": (lambda x, i: x.gather(1, i), (ROWS, indices(8, 3, 4))),
    "split": (lambda x: x.split([3, 5], 1), ROWS),
    "cat": (lambda x, y: torch.cat([x, y.flip(1)], 1), (ROWS, normal(3, 2))),
    "tril": (torch.tril, SEQUENCES),
    "grid_sample": (lambda x, g: F.grid_sample(x, g, align_corners=False), (IMAGES, normal(2, 3, 3, 2) / 2)),
    "floor_divide": (lambda i: torch.div(i - 20, 7, rounding_mode="floor"), indices(50, 3, 8)),
    "half": (lambda x: (x.half() * 3).float(), ROWS),
}

CASES = [pytest.param(*case, id=case[0].__name__) for case in LAYERS]
CASES += [pytest.param(*case, {}, id=name) for name, case in FUNCTIONS.items()]


@pytest.fixture(scope="module")
def runtime():
    with runtimes.resolve("onnxruntime") as shared:
        yield shared


@pytest.mark.parametrize("exporter", OPSETS)
@pytest.mark.parametrize(("subject", "inputs", "params"), CASES)
def test_layer(subject, inputs, params, exporter, runtime):
    dynamic = {0: "batch"}
    report = assert_export(
        subject, inputs, OPSETS[exporter], exporter=exporter, dynamic_shapes=dynamic, runtime=runtime, **params
    )
    assert [result.verdict for result in report.results] == ["ok"] * 3, str(report)


three_opsets = pytest.mark.parametrize(("exporter", "opset"), [("torchscript", 17), ("dynamo", 18), ("dynamo", 20)])


@three_opsets
def test_resnet18(exporter, opset, runtime):
    models = pytest.importorskip("torchvision.models", reason="torchvision is not installed")
    torch.manual_seed(0)
    model, images = models.resnet18().eval(), normal(2, 3, 64, 64)
    dynamic = {0: "batch"}
    report = assert_export(model, images, opset, exporter=exporter, dynamic_shapes=dynamic, runtime=runtime)
    assert report.verdict == "ok", str(report)


@three_opsets
def test_distilbert(exporter, opset, runtime):
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    torch.manual_seed(0)
    # The published sizes, but for the vocabulary, which only makes the file larger.
    model = transformers.DistilBertModel(transformers.DistilBertConfig(vocab_size=1000)).eval()
    inputs = {"input_ids": indices(1000, 2, 9), "attention_mask": torch.tensor([[1] * 9, [1] * 6 + [0] * 3])}
    dynamic = {0: "batch", 1: "tokens"}
    report = assert_export(model, inputs, opset, exporter=exporter, dynamic_shapes=dynamic, runtime=runtime)
    assert report.verdict == "ok", str(report)
