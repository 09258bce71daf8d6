"""Hugging Face's models as people export them, and what must never be put down to the exporter."""

import random

import numpy as np
import pytest

import lockstep

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
transformers = pytest.importorskip("transformers", reason="transformers is not installed")

SIZES = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "max_position_embeddings": 64}
DYNAMIC = torch.export.Dim.DYNAMIC


def step(kind="Llama", **config):
    """A decoder, and the arguments of a step of three tokens after four."""
    torch.manual_seed(0)
    model = getattr(transformers, f"{kind}ForCausalLM")(
        getattr(transformers, f"{kind}Config")(**SIZES, **config)
    ).eval()
    ids = torch.randint(3, 64, (2, 7))
    cache = model(input_ids=ids[:, :4]).past_key_values
    return model, {
        "input_ids": ids[:, 4:],
        "attention_mask": torch.ones(2, 7, dtype=torch.long),
        "past_key_values": cache,
    }


@pytest.mark.parametrize(
    ("kind", "config", "batch", "seq", "past", "total"),
    [
        ("Llama", {}, DYNAMIC, DYNAMIC, DYNAMIC, DYNAMIC),
        ("Mistral", {"sliding_window": 32}, "batch", "seq", "past", "past + seq"),
    ],
    ids=["unnamed", "sliding"],
)
def test_a_cache_goes_in_and_comes_out(kind, config, batch, seq, past, total):
    model, inputs = step(kind, **config)
    keys = inputs["past_key_values"].layers[0].keys
    shapes = {"input_ids": [batch, seq], "attention_mask": [batch, total], "past_key_values": {0: batch, 2: past}}
    report = lockstep.check_export(model, inputs, dynamic_shapes=shapes)
    assert report.verdict == "ok", str(report)
    graph = report.results[0].model.graph
    assert [info.name for info in graph.input][2:] == [f"past_key_values_layers_0_{x}" for x in ("keys", "values")]
    assert len(graph.output) == 3
    assert {feeds[graph.input[2].name].shape[2] for feeds, _ in report.results[0].data_sets} >= {1, 4, 5, 8}
    assert inputs["past_key_values"].layers[0].keys is keys and inputs["past_key_values"].get_seq_length() == 4


def test_a_fault_in_a_returned_cache_is_found():
    model, inputs = step()

    def function(input_ids):
        output = model(input_ids=input_ids)
        if torch.onnx.is_in_onnx_export():
            output.past_key_values.layers[0].values *= 1.01
        return output

    report = lockstep.check_export(function, inputs["input_ids"], vary=False)
    assert (report.verdict, report.findings[0].cause) == ("wrong", "exporter"), str(report)
    assert report.findings[0].evidence.tensor == report.results[0].model.graph.output[2].name


def test_sizes_that_follow_from_one_of_torchs_dims():
    n = torch.export.Dim("n", max=20)
    inputs, shapes = (torch.rand(3), torch.rand(6)), ({0: n}, {0: 2 * n})
    report = lockstep.check_export(lambda x, y: torch.cat([x, x]) + y, inputs, dynamic_shapes=shapes)
    assert report.verdict == "ok" and "n=4, 2*n=8" in report.trials, str(report)


def test_the_callers_objects_and_generators_stay_as_they_were():
    class State:
        def __init__(self):
            self.scale = torch.ones(3, requires_grad=True) * 2

    def function(x, state):
        state.scale = state.scale + 1
        return x * state.scale, state

    state, x = State(), torch.rand(3)
    before = torch.get_rng_state(), random.getstate(), np.random.get_state()[1].copy()
    report = lockstep.check_export(function, (x, state), exporter="torchscript")
    assert report.verdict == "ok" and "output[1] (State)" in str(report), str(report)
    assert state.scale.tolist() == [2, 2, 2]
    assert torch.equal(before[0], torch.get_rng_state()) and before[1] == random.getstate()
    assert (before[2] == np.random.get_state()[1]).all()


@pytest.mark.skipif(not hasattr(torch.backends, "fp32_precision"), reason="this PyTorch has no fp32_precision")
@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_a_precision_that_the_user_set_is_suspended_and_put_back(exporter):
    seen = []

    def function(x):
        seen.append((torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision))
        return x @ x

    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        report = lockstep.check_export(function, torch.rand(3, 3), exporter=exporter, vary=False)
        assert report.verdict == "ok" and seen[0] == ("ieee", "ieee"), str(report)
        assert torch.backends.cuda.matmul.fp32_precision == torch.backends.cudnn.conv.fp32_precision == "tf32"
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"


def test_a_model_over_2_gib():
    table = torch.nn.Embedding.from_pretrained(torch.arange(2**19 + 64.0)[:, None].repeat(1, 1024))
    report = lockstep.check_export(table.eval(), torch.tensor([5, 2**19 + 63]), vary=False)
    assert report.verdict == "ok", str(report)
