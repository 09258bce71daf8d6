"""The tokens that a runtime or a copy would choose, against the oracle's."""

import math
from pathlib import Path

import jsonschema
import numpy as np
import onnx
import pytest

import lockstep
from faults import Planted, honest, then
from graphs import parse
from input_files import save_tokenizer
from lockstep.runtimes import Runtime, Session, resolve
from report.test_schema import closed_schema

THE, CAT, SAT, HELLO = 4, 5, 6, 7


def decoder(rival=1.0, head="[head] logits = MatMul (e, w)"):
    """After `the` comes `cat`, then `sat`, and then `the`, with a score of 2 against the `rival` one of `hello`."""
    table = np.zeros((8, 8), np.float32)
    table[:, THE] = 0.5
    table[THE, CAT] = table[CAT, SAT] = table[SAT, THE] = 2
    table[SAT, HELLO] = rival
    return parse(
        f"""(int64[batch,seq] input_ids, int64[batch,total] attention_mask, float[batch,past,8] past_key)
            => (float[batch,seq,8] logits, float[batch,total,8] present_key) {{
            e = Gather (table, input_ids)  present_key = Concat <axis = 1> (past_key, e)  {head}
        }}""",
        table=table,
        w=np.eye(8, dtype=np.float32),
    )


def feeds(ids=((THE,),), mask=None):
    ids = np.array(ids)
    past = np.zeros((len(ids), 0, 8), np.float32)
    return {"input_ids": ids, "attention_mask": np.array(mask or np.ones_like(ids)), "past_key": past}


def favouring(token, factor):
    return Planted(["head"], then("Mul", np.where(np.arange(8) == token, factor, 1).astype(np.float32)))


def outcomes(report):
    return [choice.outcome for choice in report.tokens.choices]


def test_an_honest_runtime_chooses_the_oracles_tokens():
    report = lockstep.check(decoder(), feeds(), honest, steps=3)
    assert [(each.step, each.right, each.got) for each in report.tokens.choices] == [
        (step, token, token) for step, token in enumerate([CAT, SAT, THE, CAT])
    ]
    assert report.tokens.first_change is None and "chooses as the oracle does in all 4 choices" in str(report)
    assert report.tokens.choices[0].right_probability == pytest.approx(math.e**2 / (math.e**2 + math.e**0.5 + 6))


def test_a_tie_that_falls_the_other_way_is_no_fault():
    report = lockstep.check(decoder(rival=2), feeds(), favouring(HELLO, 1 + 2**-23), steps=3)
    assert report.verdict == "ok" and outcomes(report) == ["same", "same", "near-tie", "same"]
    assert "at step 2: token 7 for the oracle's token 4" in str(report) and "That is a near tie" in str(report)


@pytest.mark.parametrize(("rival", "factor"), [(1, 3), (2, 1.01), (1.9999, 1.0001), (1, np.nan)])
def test_a_fault_is_no_near_tie_however_close_the_scores(rival, factor):
    report = lockstep.check(decoder(rival), feeds([[SAT]]), favouring(HELLO, factor), steps=1)
    first = report.tokens.first_change
    assert (report.verdict, first.step, first.got, first.outcome) == ("wrong", 0, HELLO, "fault")
    assert first.margin == pytest.approx(2 - rival, abs=1e-6)
    jsonschema.Draft202012Validator(closed_schema()).validate(report.to_dict())


def test_the_same_tokens_excuse_nothing():
    report = lockstep.check(decoder(), feeds(), favouring(CAT, 1.5), steps=1)
    assert report.verdict == "wrong" and outcomes(report) == ["same", "same"]


def test_padding_chooses_nothing():
    given = feeds([[THE, SAT], [SAT, CAT], [SAT, SAT]], [[1, 0], [0, 1], [0, 0]])
    choices = lockstep.check(decoder(), given, favouring(HELLO, 3)).tokens.choices
    assert [(each.row, each.position, each.got, each.outcome) for each in choices] == [
        (0, 0, CAT, "same"),
        (1, 1, SAT, "same"),
    ]


def test_open_scores_raise_no_alarm():
    model = decoder(np.nan, "[head] logits = Relu (e)")
    recorded = {"logits": np.float32([[[0, 0, 0, 0, 2, 0, 0, 0]]])}
    report = lockstep.check(model, feeds([[SAT]]), outputs=recorded)
    assert report.verdict != "wrong" and outcomes(report) == ["unjudged"] and report.tokens.first_change is None


def test_bounds_that_would_excuse_any_token_make_no_near_tie():
    model = decoder(1.3, "big = Constant <value_float = 1e7> ()  a = Add (e, big)  logits = Sub (a, big)")
    report = lockstep.check(model, feeds([[SAT]]), outputs={"logits": np.float32([[[0, 0, 0, 0, 1, 0, 0, 2]]])})
    assert report.verdict == "incomplete" and outcomes(report) == ["unjudged"]


def test_a_session_that_remembers_is_heard():
    class Stale(Session):
        first = None

        def __init__(self, model):
            self.real = resolve("onnxruntime", isolate=False).prepare(model)

        def run(self, feeds):
            self.first = self.first or feeds
            return self.real.run(feeds | {name: self.first[name] for name in {"input_ids"} & feeds.keys()})

    class Remembering(Runtime):
        name = "remembering"

        def prepare(self, model, **options):
            return Stale(model)

    report = lockstep.check(decoder(), feeds(), Remembering(), steps=1)
    assert report.findings[0].kind == "history" and outcomes(report) == ["same", "fault"]


def test_a_recording_has_tokens_too():
    report = lockstep.check(decoder(), feeds([[SAT]]), outputs={"logits": np.float32([[[0, 0, 0, 0, 2, 0, 0, 3]]])})
    assert outcomes(report) == ["fault"]


def test_a_model_that_is_no_decoder_has_none():
    assert lockstep.check(parse("(float[2] x) => (float[2] logits) { logits = Tanh (x) }"), None, honest).tokens is None


def test_a_tokenizer_gives_the_text(show, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(decoder(), "model.onnx")
    save_tokenizer(post_processor=None)
    report = lockstep.check("model.onnx", prompt="hello the", runtime=favouring(HELLO, 3), steps=3)
    assert "at step 2: ' hello' for the oracle's ' the'" in str(report)
    assert "The oracle continues 'hello the' with ' cat sat the cat'" in str(report)
    find = show(report)
    assert [cell.text for cell in find("#tokens tr:nth-child(3) code")] == ["' the'", "' hello'"]
    assert len(find("#tokens .fault")) == 1


def test_a_broken_tokenizer_beside_the_model_costs_only_the_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(decoder(), "model.onnx")
    Path("tokenizer.json").write_text("{")
    report = lockstep.check("model.onnx", runtime=honest, quick=True)
    assert report.verdict == "ok" and any("shown as numbers: tokenizer.json" in note for note in report.notes)


@pytest.mark.parametrize(
    ("rivals", "options", "outcome"),
    [((1, 3), {}, "fault"), ((1.99, 2.01), {"max_error": 0.05}, "imprecise"), ((2, 2 + 2**-22), {}, "near-tie")],
)
def test_diff_gives_the_copys_tokens_and_each_steps_divergence(rivals, options, outcome):
    report = lockstep.diff(*map(decoder, rivals), feeds(), steps=3, **options)
    assert outcomes(report) == ["same", "same", outcome, "same"]
    p, q = (np.exp([0] * 6 + [2, rival]) / (6 + math.e**2 + math.e**rival) for rival in rivals)
    divergences = [choice.divergence for choice in report.tokens.choices]
    assert divergences == pytest.approx([0, 0, np.sum(p * np.log(p / q)), 0], rel=1e-4, abs=1e-12)
    assert "the copy first chooses another at step 2" in str(report) and "token 4 became token 7" in str(report)
    schema = {"$ref": "#/$defs/tokens", "$defs": closed_schema()["$defs"]}
    jsonschema.Draft202012Validator(schema).validate(report.to_dict()["tokens"])


def test_logits_answer_for_the_error_of_the_cache_that_they_are_made_of():
    original, copy = (decoder(rival, "logits = MatMul (present_key, w)") for rival in (1, 3))
    report = lockstep.diff(original, copy, feeds([[SAT]]))
    assert [output.verdict for output in report.outputs] == ["wrong", "wrong"] and outcomes(report) == ["fault"]
