"""The interface between the verifier and a runtime."""

from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from lockstep.errors import LockstepError
from lockstep.runtimes import timing

FailureKind = Literal["refused", "crashed", "hung"]
_Self = TypeVar("_Self")

_LONGEST_MESSAGE = 600


def one_paragraph(text: str) -> str:
    """Makes a runtime's words short and printable. The middle goes first: causes come at either end."""
    words = " ".join(text.split())
    if len(words) > _LONGEST_MESSAGE:
        words = f"{words[: _LONGEST_MESSAGE // 2]} ... {words[-_LONGEST_MESSAGE // 2 :]}"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in words)


class RuntimeFailure(Exception):
    """The runtime refused a model, crashed or hung. That is a finding about the runtime, not the user's mistake."""

    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = one_paragraph(message)

    def __str__(self) -> str:
        return self.message


class AdapterError(RuntimeFailure):
    """The adapter could not put a model or a value to the runtime. That leaves it unchecked, and blames no kernel."""

    def __init__(self, message: str) -> None:
        super().__init__("refused", f"the adapter failed, not the runtime: {message}")

    @classmethod
    def worded(cls, message: str) -> AdapterError:
        """From the whole message of another."""
        error = cls("")
        RuntimeFailure.__init__(error, "refused", message)
        return error

    def __reduce__(self) -> tuple[Any, ...]:
        return self.worded, (self.message,)


class _Closing:
    def close(self) -> None:
        """Frees what this holds. Closing twice is harmless."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Session(_Closing, ABC):
    """A model that a runtime has loaded."""

    @abstractmethod
    def run(self, feeds: dict[str, Any]) -> list[Any]:
        """Returns the model's outputs in order: arrays, lists for sequences, dicts for maps, None for nothing."""

    def seconds(self, feeds: dict[str, Any], repeats: int) -> float:
        """The mean time of so many runs, taken where the runtime is."""
        return timing.seconds(functools.partial(self.run, feeds), repeats)

    def load_seconds(self) -> float | None:
        """How long the runtime took to load the model, if that is known."""
        return None

    def providers(self) -> dict[str, str]:
        """The provider or device of each node, by the node's name or an output's. Asked only without optimisation."""
        return {}


class Runtime(_Closing, ABC):
    """Something that runs ONNX models. A plug-in subclasses this, and needs only `prepare`."""

    name: str = ""
    can_disable_optimization: bool = True
    """Whether `optimize=False` really runs each node by itself."""
    loads_slowly: bool = False
    """Whether to spare it loads. It then gets larger models, with copies of some nodes under other names."""
    maps_weights: bool = False
    """Whether a path with external data serves it better than bytes do."""
    runs_ahead: bool = False
    """Whether loads and runs release the GIL, and those of several models may go on at once."""

    def configure(self, variant: str, options: Mapping[str, str]) -> None:
        """Takes what follows the colon in the runtime's name, and the options. A bad one is a `LockstepError`."""
        reject_variant(self.name, variant)
        reject_unknown_options(self.name, options, known=())

    def version(self) -> str:
        """The version of the runtime itself."""
        return "unknown"

    @abstractmethod
    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        """Loads a serialised model, or the file at a path. With no other argument, as the runtime does by default."""

    def levels(self) -> list[str]:
        """The optimisation levels, in rising order and without "off"."""
        return []

    def rewrites(self) -> list[str]:
        """The names that `disabled` may hold, the most specific first."""
        return []

    def placement(self, model: bytes | str, feeds: dict[str, Any]) -> dict[str, int]:
        """How many nodes each provider or device runs by default. One that was asked for is listed even with none."""
        return {}

    def has_placement(self) -> bool:
        """Whether `placement` is worth the loading of a model: not so where one provider must run every node."""
        return type(self).placement is not Runtime.placement

    def with_options(self, options: Mapping[str, str]) -> Runtime | None:
        """Another such runtime, with these options on top of its own. A plug-in need not write this."""
        return None

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        """Python lines that load a model at that level ("off" for none) without those rewrites, or nothing."""
        return ""

    def repro_source(self, *, optimize: bool) -> str:
        """The source of a function `run(model_path, feeds) -> list` that calls this runtime, or nothing."""
        return ""

    def narrow_repro_source(self, *, optimize: bool) -> str:
        """The same for a model whose inputs or outputs are of types that numpy lacks, if that takes more code."""
        return self.repro_source(optimize=optimize)

    def session_repro_source(self) -> str:
        """The source of `run_in_turn(model_path, sets) -> list[list]`, which feeds one session each set, or nothing."""
        return ""

    def environment(self) -> dict[str, str]:
        """What the runtime runs on, for a bug report. `lockstep runtimes` shows any "providers" and "devices"."""
        return {"Python": ".".join(map(str, sys.version_info[:3])), "numpy": np.__version__}


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the closest of the known words, with a space before it, or nothing if none is close."""
    import difflib

    by_lower_case = {other.lower(): other for other in known}
    # At difflib's usual 0.6, a shared prefix such as "session." alone makes a match.
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=0.75)
    return f" Did you mean '{by_lower_case[close[0]]}'?" if close else ""


def reject_variant(runtime: str, variant: str) -> None:
    """For a runtime whose name takes no suffix."""
    if variant:
        raise LockstepError(f"the runtime '{runtime}' has no variants: drop ':{variant}'")


def reject_unknown_options(runtime: str, options: Mapping[str, str], *, known: Collection[str]) -> None:
    """For a runtime with a fixed list of options."""
    for key in options:
        if key not in known:
            takes = ", ".join(known) or "none"
            raise LockstepError(
                f"the runtime '{runtime}' has no option '{key}': it takes {takes}.{did_you_mean(key, known)}"
            )


def overridden(options: Mapping[str, str], more: Mapping[str, str]) -> dict[str, str]:
    """`more` comes last, so that it also overrides an option that goes by another name."""
    return {**{key: text for key, text in options.items() if key not in more}, **more}


def count_option(key: str, text: str) -> int:
    """Reads a number of threads, where 0 leaves the choice to the runtime."""
    if not (text.isascii() and text.isdigit() and len(text) <= 3):
        raise LockstepError(f"the option '{key}' must be a whole number from 0 to 999, not '{text}'")
    return int(text)
