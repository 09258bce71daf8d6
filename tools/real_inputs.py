"""Sentences and photographs, on which to measure what quantising costs.

The sentences were written for this purpose. The photographs are the samples that scikit-learn and scikit-image bundle,
and are read where those packages are installed.
"""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lockstep._inputs.gathering import gather
from lockstep._inputs.given import given
from lockstep._model.loading import to_model
from models import Feeds, UnavailableError, model_path

SENTENCES = [
    "The ferry leaves at seven, unless the fog has not lifted by then.",
    "How do I reset my password?",
    "Interest rates rose for the third month in a row, and fewer houses were sold.",
    "She planted tomatoes along the south wall.",
    "A red light on the router means that it has lost its connection to the exchange.",
    "The goalkeeper saved two penalties in the final.",
    "Whisk the eggs with the sugar until the mixture is pale, then fold in the flour.",
    "What is the capital of Australia?",
    "The committee postponed its vote until the report had been translated.",
    "Antibiotics do nothing against a virus.",
    "My train was late again this morning, so I missed the start of the meeting.",
    "Glaciers carve valleys with steep sides and a flat floor.",
    "Please send the signed contract back by Friday.",
    "The novel follows three sisters who inherit a failing hotel on the coast of Portugal.",
    "Is it safe to leave a laptop charging overnight?",
    "The compiler warns that the variable may be used before it is set.",
    "We walked home through the park and fed the ducks.",
    "Prices include breakfast but not the city tax, which is paid on arrival.",
    "Jupiter has more than ninety known moons.",
    "He tuned the violin, closed his eyes and began to play.",
    "The bridge will be closed to lorries for six weeks while its bearings are replaced.",
    "Thanks, that solved my problem!",
    "Most of the town's drinking water comes from two reservoirs in the hills.",
    "Children learn a second language faster when they hear it every day.",
]
_PHOTOGRAPHS = {
    "sklearn": ("datasets/images", ["china.jpg", "flower.jpg"]),
    "skimage": (
        "data",
        ["astronaut.png", "camera.png", "chelsea.png", "coffee.png", "coins.png", "motorcycle_left.png", "rocket.jpg"],
    ),
}
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])  # ImageNet's.


def minilm() -> Path:
    """The model's file, with its tokenizer beside it."""
    from huggingface_hub import hf_hub_download

    path = model_path("minilm")
    try:
        if not path.with_name("tokenizer.json").exists():
            hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json", local_dir=path.parent)
    except Exception as error:  # The hub's client has many kinds of its own.
        raise UnavailableError(f"MiniLM's tokenizer is not available: {error}") from error
    return path


def tokenized(model: Path, sentences: Sequence[str], rows: int) -> list[Feeds]:
    """In batches, each padded to its longest text, through the tokenizer beside the model."""
    loaded, batches = to_model(model), [sentences[start : start + rows] for start in range(0, len(sentences), rows)]
    return [gather(loaded, given(None, model, batch), source=model).feeds[0] for batch in batches]


def _photograph_files() -> list[Path]:
    files = []
    for package, (folder, names) in _PHOTOGRAPHS.items():
        spec = importlib.util.find_spec(package)
        if spec is None or spec.origin is None:
            raise UnavailableError(f"the photographs need the package {package}")
        files += [Path(spec.origin).parent / folder / name for name in names]
    return files


def photographs(count: int, seed: int) -> list[Feeds]:
    """Random square crops of each photograph in turn, half of them mirrored, as ImageNet classifiers take them."""
    from PIL import Image

    images, random = [Image.open(file).convert("RGB") for file in _photograph_files()], np.random.default_rng(seed)
    crops = []
    for number in range(count):
        image = images[number % len(images)]
        side = int(min(image.size) * random.uniform(0.6, 1))
        left, top = (int(random.integers(size - side + 1)) for size in image.size)
        pixels = np.float32(image.resize((224, 224), box=(left, top, left + side, top + side)))
        pixels = (pixels[:, :: random.choice([-1, 1])] / 255 - _MEAN) / _DEVIATION
        crops.append({"input": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])})
    return crops
