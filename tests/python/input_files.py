"""Models that only declare inputs, and reading files for them."""

import json
import wave
from pathlib import Path

import numpy as np
import onnx
from PIL import Image

from graphs import parse
from lockstep._inputs.gathering import gather
from lockstep._inputs.given import given
from lockstep._model.loading import to_model


def taking(declarations):
    """A model that passes these inputs on."""
    model = parse(f"({declarations}) => () {{}}", opset=21)
    for value in model.graph.input:
        model.graph.node.append(onnx.helper.make_node("Identity", [value.name], [f"{value.name}_out"]))
        model.graph.output.append(onnx.helper.make_value_info(f"{value.name}_out", value.type))
    return model


def read(declarations, source=None, *, shapes=None, prompt=None, **options):
    """As for a model, or its inputs' declarations, in the current folder."""
    model = taking(declarations) if isinstance(declarations, str) else declarations
    return gather(to_model(model), given(source, "model.onnx", prompt, options), shapes=shapes)


def read_text(declarations, name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return read(declarations, name)


def save_image(path, height, width, seed=0):
    """Returns its pixels."""
    pixels = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    Image.fromarray(pixels).save(path)
    return pixels


def save_sound(path, samples, rate):
    """From 16-bit integers, as [time] or [time, channels]."""
    with wave.open(str(path), "wb") as file:
        file.setparams((np.shape(samples)[1] if np.ndim(samples) > 1 else 1, 2, rate, 0, "NONE", ""))
        file.writeframes(np.asarray(samples, "<i2").tobytes())


WORDS = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "the", "cat", "sat", "hello"]


def save_tokenizer(folder=".", **changes):
    """One that gives [CLS], the index in WORDS of each word, and [SEP]."""
    model = {"type": "WordLevel", "vocab": {word: i for i, word in enumerate(WORDS)}, "unk_token": "[UNK]"}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False) | {"special": True}
    definition = {
        "version": "1.0",
        "added_tokens": [{"id": i, "content": word, **flags} for i, word in enumerate(WORDS[:4])],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": False},
        "model": model,
    }
    Path(folder, "tokenizer.json").write_text(json.dumps(definition | changes))


def lists(data):
    """Each data set with its arrays as lists, and None for NaN."""

    def plain(value):
        if isinstance(value, np.ndarray):
            return np.where(value != value, None, value.astype(object)).tolist()
        return [plain(item) for item in value] if isinstance(value, list) else value

    return [{name: plain(value) for name, value in feeds.items()} for feeds in data.feeds]
