"""Tiny exports of real architectures, with no flag: no false alarm, and no fault of a decoder's runtime missed."""

import functools

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import faults
import language_models
import lockstep

# The builder declares its repeated keys with the length of the new tokens, so ONNX Runtime cannot take a step.
MISDECLARED = "builder-llama-float16_cpu"
NAMES = [name for name in language_models.NAMES if name != MISDECLARED]
TABLES_OF_POSITIONS = ("cos_cache", "sin_cache", "embed_positions", "relative_attention_bias")


@pytest.fixture(scope="module")
def folders():
    return dict(zip(language_models.NAMES, language_models.model_folders(language_models.NAMES), strict=True))


@functools.cache
def honest_report(folder):
    return lockstep.check(folder)


def changing(feeds, word, change):
    return {name: change(value) if name.startswith(word) else value for name, value in feeds.items()}


def forgets_the_cache(model, feeds, optimize):
    return faults.honest(model, changing(feeds, "past", np.zeros_like), optimize)


def ignores_the_padding(model, feeds, optimize):
    return faults.honest(model, changing(feeds, ("attention_mask", "encoder_attention_mask"), np.ones_like), optimize)


def shifts_the_positions(model, feeds, optimize):
    """Where they are no input, it reads the next row of their table, or adds one where the model has counted them."""
    if "position_ids" in feeds:
        return faults.honest(model, changing(feeds, "position_ids", lambda positions: positions + 1), optimize)
    shifted = onnx.ModelProto()
    shifted.CopyFrom(model)
    for graph in list(faults.graphs(shifted.graph)):
        for table in graph.initializer:
            if any(word in table.name for word in TABLES_OF_POSITIONS):
                table.CopyFrom(numpy_helper.from_array(np.roll(numpy_helper.to_array(table), -1, 0), table.name))
    for node in model.graph.node:
        if node.op_type == "CumSum" or node.name.endswith("rotary_emb/Unsqueeze_1"):
            shifted = faults.Planted([faults.label(node)], faults.then("Add", np.int64(1))).planted(shifted, optimize)
    return faults.honest(shifted, feeds, optimize)


@pytest.mark.parametrize("name", NAMES)
def test_onnxruntime_is_cleared(folders, name):
    report = honest_report(folders[name])
    assert report.verdict in ("ok", "imprecise"), str(report)
    assert all(node.verdict != "unchecked" for node in report.nodes) and not report.unreached
    assert any(info.step == 2 for info in report.sets)
    assert all(choice.outcome != "fault" for choice in report.tokens.choices)


@pytest.mark.parametrize("runtime", [forgets_the_cache, shifts_the_positions, ignores_the_padding])
@pytest.mark.parametrize("name", NAMES)
def test_a_faulty_runtime_is_wrong(folders, name, runtime):
    if runtime is ignores_the_padding and "whisper" in name:
        pytest.skip("Whisper has no mask")
    # One wrong set makes the verdict, so the others' time is saved.
    sets = honest_report(folders[name]).sets
    ragged = [info for info in sets if "rows of different lengths" in info.purpose]
    chosen = (ragged or [info for info in sets if info.step == 2])[-1]
    report = lockstep.check(folders[name], runtime=runtime, data_set=chosen.number)
    assert report.verdict == "wrong", str(report)


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("float32")])
def test_a_prompt_is_continued(folders, name):
    report = lockstep.check(folders[name], prompt="The capital of France is", steps=1)
    assert report.verdict in ("ok", "imprecise"), str(report)
    assert {text.prompt for text in report.tokens.texts} == {"The capital of France is"}
    assert {choice.step or 0 for choice in report.tokens.choices} == {0, 1}


def test_a_model_with_false_shapes_is_to_blame_itself(folders):
    (finding,) = lockstep.check(folders[MISDECLARED], data_set=1).findings
    assert (finding.verdict, finding.kind, finding.cause) == ("failed", "invalid", None)
