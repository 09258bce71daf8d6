"""Prompts and files of texts."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import lockstep
from graphs import parse
from input_files import lists, read, read_text, save_tokenizer, taking
from lockstep._cli.main import main
from lockstep._inputs.tokenizer import Tokenizer
from lockstep._suite.discovery import discover
from lockstep._suite.prompts import sent_tokenizer, takes_prompts
from lockstep._util.files import write_files

ENCODER = "int64[B,T] input_ids, int32[B,T] attention_mask, int64[B,T] token_type_ids"


def embedding(rows):
    return parse("(int64[B,T] ids) => (y) { flat = Identity (ids)  y = Gather (table, flat) }", table=(rows, 2))


@pytest.fixture(autouse=True)
def tokenizer(in_scratch_folder):
    save_tokenizer()


def test_texts_are_padded_to_a_batch():
    right = {
        "input_ids": [[1, 4, 5, 6, 2], [1, 0, 7, 2, 3]],
        "attention_mask": [[1, 1, 1, 1, 1], [1, 1, 1, 1, 0]],
        "token_type_ids": [[0] * 5] * 2,
    }
    assert lists(read(ENCODER, prompt=["The cat sat", "[sighs] hello"])) == [right]
    assert lists(read_text(ENCODER, "a.txt", "\ufeffThe cat sat\r\n \r\n[sighs] hello \r\n")) == [right]


@pytest.mark.parametrize(
    ("declared", "right"),
    [
        ("int64[B,T] ids", [[[1, 4, 5, 6, 2]], [[1, 7, 2]]]),
        ("int32[T] ids", [[1, 4, 5, 6, 2], [1, 7, 2]]),
        ("int64[1,4] ids, bool[1,4] mask", [[[1, 4, 5, 2]], [[1, 7, 2, 3]]]),
        ("int64[3,3] ids", [[[1, 4, 2], [1, 7, 2], [1, 4, 2]]]),
    ],
)
def test_texts_take_the_declared_shape(declared, right):
    assert [feeds["ids"] for feeds in lists(read(declared, prompt=["the cat sat", "hello"]))] == right


def test_a_text_is_cut_to_the_stated_limit():
    Path("tokenizer_config.json").write_text('{"model_max_length": 4}')
    data = read("int64[B,T] ids", prompt="the cat sat")
    assert lists(data) == [{"ids": [[1, 4, 5, 2]]}] and "1 text cut" in data.notes[0]


def test_a_decoder_starts_with_an_empty_cache():
    declared = "int64[B,T] input_ids, int64[B,S] attention_mask, int64[B,T] position_ids, bool[1] use_cache_branch, "
    declared += "float[B,2,P,4] past_key, float16[2,B,2,P,4] past_0"
    outputs = "float[B,2,S,4] present_key, float16[2,B,2,S,4] present_0"
    model = parse(f"({declared}) => ({outputs}) {{ present_key = Identity (past_key)  present_0 = Identity (past_0) }}")
    (feeds,) = read(model, prompt=["hello", "cat"]).feeds
    assert feeds["position_ids"].tolist() == [[0, 1, 2]] * 2 and feeds["attention_mask"].tolist() == [[1, 1, 1]] * 2
    assert feeds["past_key"].shape == (2, 2, 0, 4) and feeds["past_0"].shape == (2, 2, 2, 0, 4)
    assert feeds["use_cache_branch"].tolist() == [False]


def test_what_is_given_prevails():
    assert lists(read(ENCODER, {"token_type_ids": [[0, 1, 1]]}, prompt="cat"))[0]["token_type_ids"] == [[0, 1, 1]]


@pytest.mark.parametrize("text", ["1 5 2\n", "ids_0,ids_1,ids_2\n1,5,2\n", "[[1, 5, 2]]"])
def test_a_file_of_ids_is_no_text(text):
    assert lists(read_text("int64[B,T] ids", "a.txt", text)) == [{"ids": [[1, 5, 2]]}]


@pytest.mark.parametrize(
    ("declared", "right"),
    [("string[N]", [["well, yes", "12"]]), ("string[N,1]", [[["well, yes"], ["12"]]]), ("string", ["well, yes", "12"])],
)
def test_a_string_input_takes_the_lines(declared, right):
    right = [{"x": value} for value in right]
    assert lists(read_text(f"{declared} x", "a.txt", "well, yes\n12\n")) == right
    assert lists(read(f"{declared} x", prompt=["well, yes", "12"])) == right


def test_the_tokenizer_is_found_above_a_folder_of_onnx(capsys):
    Path("onnx").mkdir()
    onnx.save(embedding(8), "onnx/model.onnx")
    assert main(["check", "onnx/model.onnx", "--prompt", "the cat", "--runtime", "lockstep"]) == 0
    assert "1 text for 'ids', through tokenizer.json: 4 tokens." in capsys.readouterr().out
    assert main(["check", "onnx/model.onnx", "--prompt", "the cat", "--json", "tokenizer.json"]) == 2
    assert lockstep.diff(embedding(8), embedding(8), prompt="cat", tokenizer=".").inputs[0].shape == [1, 3]


def test_ids_are_decoded():
    assert Tokenizer("tokenizer.json").decode(np.array([1, 4, 5, 2])) == "the cat"


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (
            embedding(7),
            dict,
            "tokenizer.json does not fit the model: it has 8 tokens, but the table that 'ids' indexes",
        ),
        ("float[N,3] x", dict, "a text needs an input of strings, or token ids as [N,T], but the model takes 'x'"),
        (ENCODER, lambda: Path("tokenizer.json").unlink(), "no tokenizer.json beside the model: pass --tokenizer"),
        (
            ENCODER,
            lambda: Path("tokenizer.json").write_text("version https://git-lfs"),
            "tokenizer.json: it is not valid",
        ),
        (ENCODER, lambda: save_tokenizer(model=3), "tokenizer.json: it is not a tokenizer"),
    ],
    ids=range(5),
)
def test_what_is_refused(model, change, message):
    change()
    with pytest.raises(lockstep.LockstepError, match=re.escape(message)):
        read(model, prompt="cat")


def test_a_suite_gives_prompts_to_the_models_that_take_them():
    onnx.save(embedding(8), "fits.onnx")
    onnx.save(embedding(7), "small.onnx")
    onnx.save(taking("float[2] x"), "other.onnx")
    report = lockstep.suite(".", "lockstep", prompt="cat", jobs=1)
    assert [row.results["lockstep"].verdict for row in report.models] == ["ok", "ok", "error"]

    (entry,) = discover(["fits.onnx"])
    entry.prompts = ("cat",)
    write_files("elsewhere", entry.contents())
    assert takes_prompts("elsewhere/fits.onnx", sent_tokenizer("elsewhere"))
    before = entry.digest()
    save_tokenizer(normalizer=None)
    assert entry.digest() != before
