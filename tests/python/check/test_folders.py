"""A folder of one model, of a pipeline, or of several to choose from."""

import json
import re
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import lockstep
import lockstep.testing
from decoders import crossing, decoder, encoder
from faults import honest
from input_files import save_tokenizer
from lockstep._check.pipelines import stages_of
from lockstep._cli.main import main
from lockstep._inputs.given import given
from lockstep._inputs.sampling import Sampling
from lockstep._model.folders import pipeline_in
from report.test_schema import closed_schema

OPTIMUM = {
    "encoder_model": encoder(),
    "decoder_model": crossing("first"),
    "decoder_with_past_model": crossing("with_past"),
    "decoder_model_merged": crossing("merged"),
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_tokenizer()
    Path("config.json").write_text('{"decoder_start_token_id": 3, "eos_token_id": 2}')


def save(models, pattern="{}.onnx"):
    for name, model in models.items():
        Path(pattern).parent.mkdir(exist_ok=True)
        onnx.save(model, pattern.format(name))


def save_genai(encoder_file="audio.onnx"):
    save({"audio": encoder(speech=True), "text": crossing("merged", masked=False)})
    sections = {"encoder": {"filename": encoder_file}, "decoder": {"filename": "text.onnx"}}
    Path("genai_config.json").write_text(json.dumps({"model": sections}))


def fed(prompt=None):
    stages = stages_of(".", pipeline_in("."), given(None, ".", prompt), Sampling(), None)
    return {stage.name: stage.data.feeds for stage in stages}


def forgetful(model, feeds, optimize):
    return honest(model, {name: x * 0 if name == "past_decoder_key" else x for name, x in feeds.items()}, optimize)


@pytest.mark.parametrize("pattern", ["{}.onnx", "onnx/{}.onnx"])
def test_a_folder_stands_for_its_only_model(pattern):
    save({"llama_q4": decoder()}, pattern)
    report = lockstep.check(".", runtime=honest, prompt="the cat")
    assert report.verdict == "ok" and report.tokens.texts[0].prompt == "the cat"
    assert main(["check", ".", "--json", pattern.format("llama_q4")]) == 2


@pytest.mark.parametrize("names", [["a", "b"], [f"{part}_{form}" for part in OPTIMUM for form in ("fp16", "q4")]])
def test_other_models_are_listed_to_choose_from(names):
    save(dict.fromkeys(names, decoder()))
    with pytest.raises(lockstep.LockstepError, match="name one of them") as raised:
        lockstep.check(".", runtime=honest)
    assert re.findall(r"(\w+)\.onnx", str(raised.value)) == sorted(names)


@pytest.mark.parametrize("prompt", [None, ["the cat sat", "hello"]])
def test_each_model_gets_the_real_results_of_the_one_before(prompt):
    save(OPTIMUM)
    feeds = fed(prompt)
    source, first, step = (feeds[name][0] for name in list(OPTIMUM)[:3])
    for start in (first, feeds["decoder_model_merged"][0]):
        assert_allclose(start["encoder_hidden_states"], honest(encoder(), source, False)[0], atol=1e-6)
        assert start["encoder_attention_mask"].tolist() == source["attention_mask"].tolist()
        assert prompt is None or start["input_ids"].tolist() == [[3], [3]]
    logits, own, cross = honest(crossing("first"), first, False)
    assert step["input_ids"].tolist() == logits[:, -1:].argmax(-1).tolist()
    assert_allclose(step["past_decoder_key"], own)
    assert_allclose(step["past_encoder_key"], cross)
    assert not step["encoder_attention_mask"].all()


def test_a_pipeline_has_one_report():
    save(OPTIMUM, "onnx/{}.onnx")
    save({"encoder_model_fp16": encoder()}, "onnx/{}.onnx")
    report = lockstep.check(".", runtime=honest, prompt="the cat")
    assert report.verdict == "ok" and [info.number for info in report.sets] == list(range(7))
    assert {node.path.partition(":")[0] for node in report.nodes} == set(OPTIMUM)
    apart, merged = report.tokens.texts
    assert (apart.prompt, apart.text) == (merged.prompt, merged.text) and apart.prompt == "the cat"
    assert "no part of it: './onnx/encoder_model_fp16.onnx'" in str(report)
    jsonschema.validate(report.to_dict(), closed_schema())


def test_a_fault_names_its_model_and_its_set():
    save({name: OPTIMUM[name] for name in ("encoder_model", "decoder_model_merged")}, "{}_q4.onnx")
    report = lockstep.check(".", runtime=forgetful, prompt="cat", reproducer="repro")
    finding = report.findings[0]
    assert report.verdict == "wrong" and finding.details[0].path.startswith("decoder_model_merged_q4:")
    assert report.sets[finding.data_set].purpose == "decoder_model_merged_q4: step 1" and finding.reproducer.confirmed
    verdicts = [lockstep.check(".", runtime=forgetful, prompt="cat", data_set=n).verdict for n in range(3)]
    assert verdicts == ["ok", "ok", "wrong"]
    with pytest.raises(lockstep.LockstepError, match="there are 4 sets"):
        lockstep.check(".", runtime=honest, prompt="cat", data_set=4)
    with pytest.raises(lockstep.testing.CheckFailure) as raised:
        lockstep.testing.assert_model(".", runtime=forgetful, prompt="cat")
    assert Path(raised.value.save_artifacts("kept")[0], "report.html").exists()


def test_the_prompt_of_a_speech_model_goes_to_its_decoder():
    save_genai()
    feeds = fed("the cat")
    assert feeds["text"][0]["input_ids"].tolist() == [[3, 1, 4, 5]]
    assert any(
        np.allclose(np.tanh(sound["features"][:1]), feeds["text"][0]["encoder_hidden_states"])
        for sound in feeds["audio"]
    )
    assert lockstep.check(".", {"features": np.ones((2, 6, 4), np.float32)}, honest).verdict == "ok"


@pytest.mark.parametrize("name", ["absent.onnx", "../audio.onnx"])
def test_a_configuration_names_only_files_of_its_folder(name):
    save_genai(name)
    with pytest.raises(lockstep.LockstepError, match=r"genai_config\.json: it names the model"):
        lockstep.check(".", runtime=honest)


def test_other_commands_take_one_model_of_a_pipeline(capsys):
    save(OPTIMUM)
    assert main(["run", "."]) == 2 and "`lockstep check` takes them as one pipeline" in capsys.readouterr().err
