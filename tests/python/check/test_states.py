"""A model's state is found and fed back, with masks and positions that agree."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import lockstep
from decoders import crossing, decoder, grouped, renamed
from faults import honest
from graphs import parse
from input_files import save_tokenizer
from lockstep import _core
from lockstep._inputs.given import given
from lockstep._inputs.sampling import Sampling, sample
from lockstep._model.loading import to_model

SLIDING = ", local_window_size = 40, sliding_window_cache = 1"
STREAM = parse(
    """(float[batch,n,3] audio, float[batch,3] h_in) => (float[batch,n,3] y, float[batch,3] h_out) {
        mean = ReduceMean <axes = [1], keepdims = 0> (audio)  s = Add (mean, h_in)  h_out = Tanh (s)
        wide = Unsqueeze (h_out, one)  y = Mul (audio, wide)
    }""",
    one=np.array([1]),
)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def made(model, prompt=None, **options):
    return sample(to_model(model), given(None, "m.onnx", prompt), Sampling(**options), source="m.onnx")


def purposes(data):
    return [info.purpose for info in data.sets]


def feeding(name, change):
    def run(model, feeds, optimize):
        return honest(model, {key: change(x) if key.startswith(name) else x for key, x in feeds.items()}, optimize)

    return run


@pytest.mark.parametrize(
    ("inputs", "outputs", "pairs"),
    [
        ("float[2] x, float[1,2] h0, float[1,2] c0", "float[2] y, float[1,2] cn, float[1,2] hn", "h0 hn c0 cn"),
        ("float[2] x, float[2,B,4] state", "float[2] y, float[2,B,4] stateN", "state stateN"),
        ("float[2] x, float[1,4] a, float[1,4] b", "float[2] y, float[1,4] p, float[1,4] q", "a p b q"),
        ("float[2] x, float[1,4] a, float[1,4] b", "float[2] y, float[1,4] p", ""),
        ("float[2] x, float[1,4] state", "float[2] y, float[1,5] state_out", ""),
        ("float[1,4] input", "float[1,4] output", ""),
    ],
)
def test_states_are_paired_by_name_and_then_by_shape(inputs, outputs, pairs):
    nodes = "  ".join(f"{declared.split()[1]} = Constant <value_float = 1.0> ()" for declared in outputs.split(", "))
    found = _core.states_of(to_model(parse(f"({inputs}) => ({outputs}) {{ {nodes} }}")), {})[0]
    assert [name for pair in found.items() for name in pair] == pairs.split()


def test_each_step_follows_from_the_run_before():
    data = made(decoder(), steps=3)
    assert purposes(data)[:4] == ["the prefill", "step 1", "step 2", "step 3"]
    first = data.feeds[0]
    assert first["past_key_0"].shape == (3, 0, 4)
    assert first["attention_mask"][:, 0].tolist() == [1, 0, 0] and first["attention_mask"][:, -1].all()
    for before, after in zip(data.feeds[:3], data.feeds[1:], strict=False):
        logits, present = honest(decoder(), before, False)
        assert_allclose(after["past_key_0"], present, atol=1e-6)
        assert_array_equal(after["input_ids"], logits[:, -1:].argmax(-1))
        assert_array_equal(
            after["attention_mask"], np.pad(before["attention_mask"], ((0, 0), (0, 1)), constant_values=1)
        )
        assert_array_equal(after["position_ids"][:, 0], before["attention_mask"].sum(1))


def test_a_cache_is_known_by_its_input_alone():
    assert "step 2" in purposes(made(renamed(decoder(), present_key_0="output_17")))


def test_a_model_that_counts_its_mask_is_padded_on_the_right():
    data = made(grouped())
    first, step = data.feeds[:2]
    lengths = first["attention_mask"].sum(1)
    assert first["attention_mask"][:, 0].all() and len(set(lengths)) == 3 and first["past_key"].shape == (3, 1, 0, 16)
    assert_array_equal(step["input_ids"][:, 0], honest(grouped(), first, False)[0][range(3), lengths - 1].argmax(-1))
    roomy = purposes(data).index("a preallocated cache")
    assert [feeds["past_key"].shape[2] for feeds in data.feeds[roomy:]] == [16, 16]


def test_a_cache_that_slides_has_room_for_its_window():
    data = made(grouped(SLIDING))
    assert {feeds["past_key"].shape[2] for feeds in data.feeds} == {40, 56}
    assert data.feeds[purposes(data).index("a context past the sliding window")]["input_ids"].shape == (1, 43)


@pytest.mark.parametrize("model", [decoder(), grouped(), grouped(SLIDING), crossing("merged")])
def test_an_honest_runtime_is_cleared(model):
    report = lockstep.check(model, runtime=honest)
    assert report.verdict == "ok" and not report.unreached, str(report)


@pytest.mark.parametrize(
    ("model", "runtime"),
    [
        (decoder(), feeding("past", np.zeros_like)),
        (decoder(), feeding("position_ids", lambda positions: positions + 1)),
        (decoder(), feeding("attention_mask", np.ones_like)),
        (grouped(), feeding("past", np.zeros_like)),
        (grouped(), feeding("attention_mask", np.ones_like)),
        (grouped(SLIDING), feeding("attention_mask", np.ones_like)),
        (crossing("merged"), feeding("use_cache_branch", np.ones_like)),
        (STREAM, feeding("h_in", np.zeros_like)),
    ],
)
def test_a_runtime_that_mistakes_the_state_is_wrong(model, runtime):
    assert lockstep.check(model, runtime=runtime).verdict == "wrong"


def test_a_stream_takes_steps_only_when_asked():
    usual = made(STREAM)
    assert usual.feeds[0]["h_in"].all() and {info.step for info in usual.sets} == {None}
    first, second = made(STREAM, steps=1, quick=True).feeds
    assert not first["h_in"].any()
    assert_allclose(second["h_in"], honest(STREAM, first, False)[1], atol=1e-6)


def test_a_state_can_be_named_by_hand():
    model = parse("(float[2] x, float[2] a) => (float[2] y, float[2] b) { y = Add (x, a)  b = Neg (y) }")
    with pytest.raises(lockstep.LockstepError, match="name one with --state"):
        made(model, steps=1)
    with pytest.raises(lockstep.LockstepError, match="'c', which is no output"):
        made(model, state={"a": "c"})
    first, second = made(model, steps=1, quick=True, state={"a": "b"}).feeds
    assert_array_equal(second["a"], -first["x"])


def test_a_large_model_gets_three_sets_and_still_passes_its_window():
    Path("config.json").write_text('{"sliding_window": 1000}')
    data = made(decoder(ballast=10 << 20))
    assert purposes(data) == ["the prefill", "step 1", "a cache past the sliding window"]
    assert data.feeds[2]["past_key_0"].shape == (1, 1003, 4) and data.feeds[2]["position_ids"].tolist() == [[1003]]


def test_a_window_that_no_set_passes_is_told():
    Path("config.json").write_text('{"text_config": {"sliding_window": 4096}}')
    assert made(decoder()).notes == ["No set is longer than the sliding window of 4096 tokens."]


def test_the_configuration_names_the_inputs():
    names = {"input_ids": "a", "attention_mask": "b", "position_ids": "c", "logits": "d"}
    model = renamed(decoder(), **names, past_key_0="in7", present_key_0="later7")
    inputs, outputs = names | {"past_key_names": "in%d"}, names | {"present_key_names": "later%d"}
    Path("genai_config.json").write_text(json.dumps({"model": {"decoder": {"inputs": inputs, "outputs": outputs}}}))
    for ours, usual in zip(made(model).feeds, made(decoder()).feeds, strict=True):
        for name in ("input_ids", "attention_mask", "position_ids"):
            assert_array_equal(ours[names[name]], usual[name])


def test_the_configuration_gives_a_head_size_that_no_node_tells():
    model = parse(
        """(int64[batch,seq] input_ids, float[batch,1,past,head_size] past_key)
            => (float[batch,seq,8] logits, float[batch,1,total,head_size] present_key) {
            logits, present_key = custom.Decoder (input_ids, past_key)
        }"""
    )
    Path("config.json").write_text('{"head_dim": 24}')
    assert made(model, quick=True).feeds[0]["past_key"].shape[-1] == 24


@pytest.mark.parametrize("text", ["{", "[]", '{"sliding_window": true, "head_dim": -1, "text_config": 3}'])
def test_a_damaged_configuration_costs_no_verdict(text):
    Path("config.json").write_text(text)
    data = made(decoder())
    assert len(data.sets) == 5 and any("config.json" in note for note in data.notes) == (len(text) < 3)


def test_a_prompt_starts_with_an_empty_cache_and_goes_on():
    save_tokenizer()
    data = made(decoder(), ["the cat", "cat"])
    first, step = data.feeds[:2]
    assert not data.is_made_up and [info.step for info in data.sets] == [0, 1, 2]
    assert first["past_key_0"].shape == (2, 0, 4) and first["position_ids"].tolist() == [[0, 1, 2, 3]] * 2
    assert step["position_ids"].tolist() == [[4], [3]]
    assert_array_equal(step["input_ids"][:, 0], honest(decoder(), first, False)[0][[0, 1], [3, 2]].argmax(-1))


def test_prompts_share_no_batch_where_padding_would_tell():
    save_tokenizer()
    data = made(grouped(SLIDING), ["the cat", "cat"], steps=0)
    assert [feeds["attention_mask"].tolist() for feeds in data.feeds] == [[[1] * 4], [[1] * 3]]
