"""`precision --to int8` and the ranking of `diff` on real models and inputs, as bench/quantising.py measures them."""

import importlib.util
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import language_models
import lockstep
import models


@pytest.fixture(scope="module")
def bench():
    spec = importlib.util.spec_from_file_location("quantising", Path(__file__).parents[2] / "bench" / "quantising.py")
    module = sys.modules["quantising"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def or_skip(function, *arguments):
    try:
        return function(*arguments)
    except models.UnavailableError as error:
        pytest.skip(str(error))


def test_minilm_keeps_its_cosine_with_most_products_in_int8(bench, tmp_path):
    reached = or_skip(bench.search, "minilm", tmp_path)
    assert (reached.products, reached.in_int8 >= 28) == (36, True)
    assert min(reached.given, reached.others) >= 0.98


def test_resnet18_keeps_its_labels_with_most_convs_in_int8(bench, tmp_path):
    reached = or_skip(bench.search, "resnet18", tmp_path)
    assert (reached.products, reached.in_int8 >= 16) == (20, True)
    assert reached.given >= 0.95


@pytest.mark.parametrize("name", ["minilm", "resnet18", "smollm2"])
def test_our_ranking_restores_more_than_the_peers(bench, name, tmp_path):
    (_, whole, _, _), *rows = or_skip(bench.compare_rankings, name, tmp_path)
    assert len(rows) == 3
    assert all(ours < min(peer, whole) for _, ours, peer, _ in rows), rows


def test_t5s_encoder_in_float16_works_at_any_length(tmp_path):
    (folder,) = or_skip(language_models.model_folders, ["optimum-t5-float32"])

    def feeds(length):
        ids = np.random.default_rng(length).integers(4, 200, (2, length))
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}

    report = lockstep.precision(folder / "encoder_model.onnx", feeds(8), output=tmp_path / "half.onnx")
    original = onnxruntime.InferenceSession(folder / "encoder_model.onnx")
    for runner in (lockstep.Evaluator(report.written), onnxruntime.InferenceSession(report.written)):
        for length in (1, 17, 33, 200):
            (right,) = original.run(None, feeds(length))
            assert np.abs(runner.run(None, feeds(length))[0] - right).max() <= report.max_error * np.abs(right).max()
