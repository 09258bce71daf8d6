"""The ONNX models in a folder as people ship it: one, a pipeline of a known kind, or several to choose from."""

from __future__ import annotations

import os
from typing import Any, NamedTuple

from lockstep._inputs.configs import GENAI_CONFIG, entry
from lockstep._inputs.preprocessing import read_config
from lockstep._model import tarballs
from lockstep._model.paddle.models import find_files
from lockstep._util.files import to_path
from lockstep.errors import LockstepError

_MOST_LISTED = 40
# The stems of optimum's files in the order in which they run, each with those of which the first to exist feeds it.
_OPTIMUM = {
    "vision_encoder": (),
    "embed_tokens": (),
    "encoder_model": ("embed_tokens",),
    "decoder_model": ("encoder_model", "embed_tokens"),
    "decoder_with_past_model": ("decoder_model", "decoder_model_merged", "encoder_model", "embed_tokens"),
    "decoder_model_merged": ("encoder_model", "embed_tokens"),
}
# The same for the sections of genai_config.json.
_GENAI = {"vision": (), "speech": (), "embedding": (), "encoder": (), "decoder": ("encoder", "embedding")}


class Part(NamedTuple):
    """One model of a folder."""

    path: str
    source: int | None = None
    """The earlier part whose results it takes."""


def pipeline_in(source: object) -> list[Part]:
    """In the order in which they run. Empty unless the source is a folder with several models of a known kind."""
    parts = _known_parts(to_path(source)) if isinstance(source, (str, os.PathLike)) else []
    return parts if parts[1:] else []


def model_in(path: str) -> str:
    """The path itself, unless it is a folder whose model has another name than a test case's. Raises for several."""
    if not _may_hold_onnx(path) or os.path.exists(os.path.join(path, "model.onnx")):
        return path
    parts = _known_parts(path)
    files = [part.path for part in parts] or onnx_files(path)
    if not files[1:]:
        return files[0] if files else path
    listed = [f"  {file}" for file in files[:_MOST_LISTED]]
    listed += [f"  and {len(files) - _MOST_LISTED:,} more"] * (len(files) > _MOST_LISTED)
    advice = "`lockstep check` takes them as one pipeline" if parts else "`lockstep suite` checks them all"
    raise LockstepError(
        "\n".join([f"{path}: it holds {len(files):,} models; name one of them:", *listed, f"{advice}."])
    )


def onnx_files(folder: str) -> list[str]:
    """Those in the folder or else, as in a hub's repository, in its onnx/."""
    for place in (folder, os.path.join(folder, "onnx")):
        try:
            names = sorted(name for name in os.listdir(place) if name.lower().endswith(".onnx") and name[0] != ".")
        except OSError:
            continue
        if files := [file for name in names if os.path.isfile(file := os.path.join(place, name))]:
            return files
    return []


def _may_hold_onnx(path: str) -> bool:
    """Whether it is a folder, and neither an unpacked archive nor a model of another format."""
    if not os.path.isdir(path) or os.path.exists(os.path.join(path, "__MODEL_PROTO")) or not onnx_files(path):
        return False
    return os.path.exists(os.path.join(path, "model.onnx")) or (
        not find_files([path]) and tarballs.identify([path])[0] == "onnx"
    )


def _known_parts(folder: str) -> list[Part]:
    if not _may_hold_onnx(folder):
        return []
    files = onnx_files(folder)
    if files[1:] and os.path.isfile(config := os.path.join(folder, GENAI_CONFIG)):
        return _genai_parts(config)
    by_stem = {os.path.splitext(os.path.basename(file))[0]: file for file in files}
    if os.path.exists(os.path.join(folder, "model.onnx")):
        return []
    # A repository has each part in several types: decoder_model_merged_fp16.onnx.
    variants: dict[str, dict[str, str]] = {}
    for stem, file in by_stem.items():
        if role := max((role for role in _OPTIMUM if f"{stem}_".startswith(f"{role}_")), key=len, default=None):
            variants.setdefault(stem.removeprefix(role), {})[role] = file
    found = variants.get("") or (next(iter(variants.values())) if len(variants) == 1 else {})
    return _linked(found, _OPTIMUM) if len(found) > 1 else []


def _genai_parts(config: str) -> list[Part]:
    model, folder = entry(read_config(config), "model"), os.path.dirname(config)

    def file_of(section: Any) -> str | None:
        name = entry(section, "filename")
        if not (name and isinstance(name, str)):
            return None
        if os.path.isabs(name) or os.pardir in name.split("/") or not os.path.isfile(os.path.join(folder, name)):
            raise LockstepError(f"{config}: it names the model {name!r:.80}, which is no file of its folder")
        return os.path.join(folder, name)

    found = {role: file for role in _GENAI if (file := file_of(entry(model, role)))}
    return _linked(found, _GENAI) if "decoder" in found else []


def _linked(files: dict[str, str], feeders: dict[str, tuple[str, ...]]) -> list[Part]:
    roles = [role for role in feeders if role in files]
    if "decoder_model" not in files:  # The merged decoder then makes the first cache.
        roles.sort(key=lambda role: role == "decoder_with_past_model")
    return [
        Part(files[role], next((roles.index(one) for one in feeders[role] if one in files), None)) for role in roles
    ]
