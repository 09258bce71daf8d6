"""How images, text and sound become tensors: what the user says of that, and the files beside the model."""

from __future__ import annotations

import json
import math
import numbers
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from lockstep.errors import LockstepError

# Repositories keep their models in onnx/, or in a folder for each type within that.
_FOLDERS_ABOVE = 2
COMPANIONS = (
    "tokenizer.json",
    "tokenizer_config.json",
    "config.json",
    "preprocessor_config.json",
    "generation_config.json",
    "genai_config.json",
)


class PreprocessingOptions(TypedDict, total=False):
    """The keywords of every function that takes `inputs`. Each is the flag of its name."""

    tokenizer: str | os.PathLike[str] | None
    """A tokenizer.json or its folder, if it is not beside the model."""
    scale: float | None
    """A pixel, from 0 to 255, becomes (pixel * scale - mean) / std."""
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None
    bgr: bool
    """Gives the channels in OpenCV's order, which `mean` and `std` then follow."""
    sample_rate: int | None
    """What sound is resampled to."""


@dataclass(frozen=True)
class Preprocessing:
    """The checked `PreprocessingOptions`, and where the model lies."""

    model_folder: str | None = None
    tokenizer: str | None = None
    scale: float | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    sample_rate: int | None = None

    @classmethod
    def of(cls, model: object, options: PreprocessingOptions) -> Preprocessing:
        if unknown := options.keys() - PreprocessingOptions.__annotations__.keys():
            raise TypeError(f"got an unexpected keyword argument '{min(unknown)}'")
        tokenizer, rate = options.get("tokenizer"), options.get("sample_rate")
        scale, std = finite_numbers("scale", options.get("scale")), finite_numbers("std", options.get("std"))
        if scale and (len(scale) > 1 or not scale[0]):
            raise LockstepError(f"scale must be one number other than 0, not {options['scale']!r}")
        if std and min(std) <= 0:
            raise LockstepError(f"std must be above 0, not {options['std']!r}")
        if rate is not None and not (isinstance(rate, numbers.Integral) and 100 <= int(rate) <= 10**6):
            raise LockstepError(f"the sample rate must be a whole number of Hz, such as 16000, not {rate!r}")
        if not (tokenizer is None or isinstance(tokenizer, (str, os.PathLike))):
            raise LockstepError(f"tokenizer must be the path of a tokenizer.json, not a {type(tokenizer).__name__}")
        return cls(
            folder_of(model),
            None if tokenizer is None else os.fsdecode(tokenizer),
            scale[0] if scale else None,
            finite_numbers("mean", options.get("mean")),
            std,
            bool(options.get("bgr")),
            None if rate is None else int(rate),
        )

    def stated(self) -> list[str]:
        """The options that are given."""
        return [name for name in PreprocessingOptions.__annotations__ if getattr(self, name)]

    def beside_model(self, name: str) -> str | None:
        return next(files_beside(self.model_folder, name), None)


def finite_numbers(name: str, value: Any) -> tuple[float, ...] | None:
    """One number or several, as a tuple."""
    if value is None:
        return None
    try:
        values = tuple(map(float, [value] if isinstance(value, (numbers.Real, str)) else value))
    except (TypeError, ValueError, OverflowError):
        values = ()
    if not values or not all(map(math.isfinite, values)):
        raise LockstepError(f"{name} must be a number, or one for each channel, not {value!r}")
    return values


def folder_of(model: object) -> str | None:
    """That of a model's path, of its first file, or of an open file. Links stay, since caches of hubs are all links."""
    if isinstance(model, (list, tuple)) and model:
        model = model[0]
    if hasattr(model, "read"):
        model = getattr(model, "name", None)
    if not isinstance(model, (str, os.PathLike)):
        return None
    path = os.fsdecode(model)
    return path if os.path.isdir(path) else os.path.dirname(path) or os.curdir


def files_beside(folder: str | None, name: str) -> Iterator[str]:
    """The files of that name in a model's folder and, if it is or lies in a repository's onnx/, above it."""
    if folder is None:
        return
    last = os.path.abspath(folder).lower().split(os.sep)[: -_FOLDERS_ABOVE - 1 : -1]
    above = next((steps + 1 for steps, part in enumerate(last) if "onnx" in part), 0)
    for steps in range(above + 1):
        if os.path.isfile(path := os.path.normpath(os.path.join(folder, *[os.pardir] * steps, name))):
            yield path


def read_config(path: str | None) -> dict[str, Any]:
    """The object in a JSON file, or an empty one if there is no file."""
    if path is None:
        return {}
    try:
        with open(path, "rb") as file:
            config = json.load(file)
    except OSError as error:
        raise LockstepError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise LockstepError(f"{path}: it is not valid JSON: {error}") from None
    if not isinstance(config, dict):
        raise LockstepError(f"{path}: it must hold a JSON object")
    return config
