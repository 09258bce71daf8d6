"""Refuses misspelt rewrites, config keys and provider options, which ONNX Runtime passes over without a word.

It has no call that lists them, and each release adds some. But a name that it acts on is in its library as text.
"""

from __future__ import annotations

import difflib
import platform
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import onnxruntime

from lockstep._process import system
from lockstep.errors import LockstepError
from lockstep.runtimes.adapters.ort_rewrites import REWRITES
from lockstep.runtimes.base import did_you_mean

# What ONNX Runtime adds to the name of a rewrite as it runs: a level in front, and a level or a provider behind.
_REWRITE_AFFIXES = re.compile(r"^Level[0-9](?=_RuleBasedTransformer$)|L[0-9]$|_[A-Za-z]+ExecutionProvider$")
_CONFIG_KEY = re.compile(rb"\0((?:session|optimization|mlas|ep)\.[\w.]+)(?=\0)")
# Only the builds for training or for Arm have these.
_OTHER_BUILDS = (
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "optimization.enable_memory_probe_recompute_config",
    "optimization.memory_optimizer_config",
)
# These hand their options to a vendor's library, which lies elsewhere.
_PASS_OPTIONS_ON = ("vitisai",)
# One slip in ten letters. A name that the library might hold is refused only if it is so close to a known one.
_A_SLIP = 0.9
# A compiler for x86-64 may spell a short text out in the code, a register at a time. Others use smaller pieces.
_REGISTER_BYTES = 8


def check_rewrite(name: str) -> None:
    if name not in REWRITES and not _is_in(_libraries(), _REWRITE_AFFIXES.sub("", name)):
        _refuse_misspelt("rewrite", name, REWRITES, _libraries())


def check_config_key(key: str, *, has_other_readers: bool) -> None:
    """`has_other_readers` is for a provider or custom operators, which may read keys of their own."""
    if key in _OTHER_BUILDS or _is_in(_libraries(), key):
        return
    known = {found.decode() for text in _texts(_libraries()) for found in _CONFIG_KEY.findall(text)}
    if any(key.startswith(prefix) for prefix in known if prefix.endswith(".")):  # The rest is put together later.
        return
    # The keys under these two depend on the processor and the providers that a build is for.
    elsewhere = has_other_readers or key.startswith(("mlas.", "ep."))
    _refuse_misspelt("config key", key, {*known, *_OTHER_BUILDS}, [] if elsewhere else _libraries())


def check_provider_option(provider: str, key: str, listed: Callable[[], Collection[str]], plug_in: list[Path]) -> None:
    """`provider` is the short name, and `listed` gives the options that it tells of, which may be none."""
    libraries = plug_in or _libraries("*onnxruntime_providers_*")
    if not _is_in(libraries, key) and key not in (known := listed()):
        _refuse_misspelt(f"{provider} provider option", key, known, [] if provider in _PASS_OPTIONS_ON else libraries)


def _refuse_misspelt(what: str, name: str, known: Collection[str], libraries: list[Path]) -> None:
    """For a name that is in no library as it stands. `libraries` are all that could read it, or none if unknown."""
    if any(_is_slip(name.lower(), other.lower()) for other in known) or (
        libraries and not _may_be_in_code(libraries, name)
    ):
        version = onnxruntime.__version__
        raise LockstepError(f"onnxruntime {version} has no {what} '{name}'.{did_you_mean(name, known)}")


def _is_slip(name: str, meant: str) -> bool:
    """Whether it is the other name with a wrong letter, cut short, or with another word before its first dot."""
    is_misfiled = "." in name and name.partition(".")[2] == meant.partition(".")[2]
    return meant.startswith(name) or is_misfiled or difflib.SequenceMatcher(None, name, meant).ratio() >= _A_SLIP


def _libraries(*patterns: str) -> list[Path]:
    folder = Path(onnxruntime.capi.__file__).parent
    return [path for pattern in ("onnxruntime_pybind11_state*", *patterns) for path in folder.glob(pattern)]


def _texts(libraries: Iterable[Path]) -> Iterator[Any]:
    for path in libraries:
        with system.mapped(path) as text:
            yield text


def _is_in(libraries: list[Path], name: str) -> bool:
    return any(text.find(name.encode(errors="replace") + b"\0") >= 0 for text in _texts(libraries))


def _may_be_in_code(libraries: list[Path], name: str) -> bool:
    if platform.machine() != "x86_64":
        return True
    data = name.encode(errors="replace")
    pieces = [data[end - _REGISTER_BYTES : end] for end in range(_REGISTER_BYTES, len(data) + 1, _REGISTER_BYTES)]
    return any(all(text.find(piece) >= 0 for piece in pieces) for text in _texts(libraries))
