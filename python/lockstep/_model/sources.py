"""Which files are read for a model or for its values, so that no output takes their place."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Iterator, Mapping

from lockstep import _core
from lockstep._inputs.given import Given
from lockstep._inputs.preprocessing import COMPANIONS, files_beside, folder_of
from lockstep._model import tarballs, text_forms
from lockstep._model.folders import onnx_files
from lockstep._model.paddle.models import find_files
from lockstep._util.files import files_under, to_path
from lockstep.errors import LockstepError


def named_paths(source: object) -> Iterator[str]:
    """What exists of all that PATH, NAME=PATH, an open file, or a list or a dict of them may stand for."""
    if isinstance(source, Given):
        yield from named_paths([source.source, source.preprocessing.tokenizer])
    elif isinstance(source, (Mapping, list, tuple)):
        for item in source.values() if isinstance(source, Mapping) else source:
            yield from named_paths(item)
    elif isinstance(source, (str, os.PathLike)):
        text = os.fsdecode(source)
        readings = [text, *(os.path.expanduser(text[i + 1 :]) for i, c in enumerate(text) if c == "=")]
        yield from filter(os.path.exists, readings)
    elif hasattr(source, "read"):
        yield from named_paths(getattr(source, "name", None))


def paddle_files(path: str) -> list[str]:
    """Those of a saved Paddle model, if the path names one. A folder that holds an ONNX model too stands for that."""
    holds_onnx = any(os.path.isfile(os.path.join(path, name)) for name in ("model.onnx", "__MODEL_PROTO"))
    return [] if holds_onnx else find_files([path])


def model_files(source: object) -> Iterator[str]:
    """Those of models in any format, with their weights and the inputs in their folders."""
    for item in source if isinstance(source, (list, tuple)) else [source]:
        with contextlib.suppress(LockstepError):  # The prefix of a Paddle model is no path that exists.
            yield from paddle_files(to_path(item)) if isinstance(item, (str, os.PathLike)) else ()
    for path in named_paths(source):
        yield path
        yield from (file for name in COMPANIONS for file in files_beside(folder_of(path), name))
        yield from (os.path.join(os.path.dirname(path), name) for name in text_forms.external_data(path))
        with contextlib.suppress(LockstepError):  # Loading it will say what is wrong.
            format_name, files = tarballs.identify([to_path(path)])
            yield from map(os.fsdecode, _core.model_files(to_path(path))) if format_name == "onnx" else files
        if os.path.isdir(path):
            yield from model_files(onnx_files(path))
            yield from _in_data_sets(path)
            yield from (os.path.join(path, name) for name in ("model.onnx", "inputs.npz"))


def value_files(source: object, role: str = "input") -> Iterator[str]:
    """Those of inputs or, with the role "output", of recordings, whose folder may hold the inputs too."""
    for path in named_paths(source):
        yield path
        if os.path.isdir(path):
            yield from _in_data_sets(path)
            for pattern in ("inputs.npz", f"{role}s.npz", "*.npy", "*.pb"):
                yield from glob.glob(os.path.join(glob.escape(path), pattern))


def _in_data_sets(folder: str) -> Iterator[str]:
    for data_set in _core.data_set_folders(to_path(folder)):
        yield from (path for path in files_under(data_set) if path.endswith(".pb"))
