"""The inputs that go with an image, a text or a sound: masks, positions, the sample rate, an empty cache or state."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._inputs.configs import decoder_config
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.fitting import fit_array, numpy_type
from lockstep._inputs.wanted import Wanted, within
from lockstep._util.arrays import Array
from lockstep.errors import LimitError, LockstepError, UnsupportedError

# An input's role is in no file, so it goes by the names that exporters give.
_ROLES = {
    "rate": r"^(sr|fs|sampl(e|ing)_?rate)$",
    "start": r"^decoder_input_ids$",
    "mask": r"mask",
    "segments": r"token_?type|segment|type_ids",
    "positions": r"position|^pos_ids$",
    "lengths": r"(^|_)(len|lens|lengths?)$",
    "cache": r"^use_cache|past|key_values|(^|_)(k|v|kv|key|value)_cache",
    "state": r"state(?!s$)|^states$|cache|^(hidden|cell|h|c)_?(in|n|[0-9]+)?$",
}


@dataclass
class Encoded:
    """An image, a text or a sound as a tensor, with what the model's other inputs may need to know of it."""

    values: Array
    batch: int = 1
    mask: Array | None = None
    """For each row, 1 at each step that is no padding."""
    segments: Array | None = None
    sample_rate: int | None = None
    start_token: int | None = None


def role_of(name: str) -> str | None:
    """None for an input that may well be the data itself."""
    key = name.lower().removeprefix("serving_default_").removesuffix(":0")
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, key)), None)


def is_encoded(feeds: Feeds) -> bool:
    return any(isinstance(value, Encoded) for value in feeds.values())


class Completer:
    """Adds what a data set lacks beside its encoded values."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted, self._model = wanted.whole, wanted.known_model
        self._sizes = _core.Graph(self._model).input_sizes()
        self._config = decoder_config(self._model, wanted.preprocessing.model_folder)
        states, tokens, _ = _core.states_of(self._model, {}, self._config)
        self._is_decoder = bool(states and tokens)
        self._made: dict[str, Feeds] = {}
        self._filled: dict[str, dict[str, None]] = defaultdict(dict)
        self.generated: dict[str, str] = {}
        """For each input that was made up, how."""

    @property
    def notes(self) -> list[str]:
        def listed(names: list[str]) -> str:
            return ", ".join(f"'{name}'" for name in names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)

        parts = [f"{how} for {listed(list(names))}" for how, names in self._filled.items()]
        return [f"Filled in: {'; '.join(parts)}."] if parts else []

    def complete(self, given: Feeds) -> Feeds:
        encoded = [value for value in given.values() if isinstance(value, Encoded)]
        feeds = {name: value.values if isinstance(value, Encoded) else value for name, value in given.items()}
        if not encoded:
            return feeds
        known = dict(feeds)
        for name in self._wanted.required:
            declared = self._wanted.types[name]
            if name in feeds or declared.kind != "tensor" or declared.dtype in ("", "string"):
                continue
            # Beside both a text and an image, a mask is the text's unless its name says otherwise.
            data = max(encoded, key=lambda one: (one.mask is None) == ("pixel" in name.lower()))
            if found := self._derive(name, data, known):
                with within(f"the input '{name}'"):
                    feeds[name] = fit_array(np.array(found[0]), declared.dtype)
                self._filled[found[1]][name] = None
        feeds |= self._generate(feeds)
        return {name: feeds[name] for name in self._wanted.required if name in feeds} | feeds

    def failure_on(self, given: Feeds) -> LockstepError | None:
        """Why the model does not run on these values, as far as our engine can tell."""
        try:
            _core.Engine(self._model, optimize=False).run(self.complete(given))
        except (UnsupportedError, LimitError):
            return None
        except LockstepError as error:
            return error
        return None

    def _generate(self, feeds: Feeds) -> Feeds:
        wanted = self._wanted
        missing = [name for name in wanted.required if name not in feeds and wanted.types[name].kind != "optional"]
        if not missing:
            return {}
        key = str([(name, getattr(value, "shape", None)) for name, value in feeds.items()])
        if key not in self._made:
            shapes = {name: wanted.shape_of(name) or [] for name in missing if name in wanted.shapes}
            whole = {name: [size or 1 for size in shape] for name, shape in shapes.items()}
            made, choices, derived = _core.complete_inputs(
                self._model, feeds, shapes=whole, seed=wanted.seed, states={}, config=self._config
            )
            self._made[key] = {name: made[name] for name in missing}
            self.generated |= {name: choices[name] for name in missing if name not in derived}
            for name in (name for name in missing if name in derived):
                self._filled[choices[name]][name] = None
        return self._made[key]

    def _shape(self, name: str, feeds: Feeds) -> list[int | None] | None:
        """The declared one, with the sizes whose names the other inputs share."""
        bound = {
            symbol: size
            for other, value in feeds.items()
            for symbol, size in zip(self._sizes.get(other, []), getattr(value, "shape", ()), strict=False)
            if symbol and isinstance(symbol, str)
        }
        shape = self._wanted.shape_of(name)
        if shape is None or name not in self._sizes:
            return shape
        return [bound.get(str(s)) if size is None else size for size, s in zip(shape, self._sizes[name], strict=True)]

    def _derive(self, name: str, data: Encoded, feeds: Feeds) -> tuple[Any, str] | None:
        """The value that follows from the data, and a few words on it."""
        role, shape = "mask" if name == self._config.mask else role_of(name), self._shape(name, feeds)
        if role == "rate" and data.sample_rate:
            return np.full([size or 1 for size in shape or []], data.sample_rate), str(data.sample_rate)
        if role == "start" and data.start_token is not None:
            return _arranged(np.full((data.batch, 1), data.start_token), shape, "the decoder's first token")
        if self._is_decoder and role not in ("mask", "segments"):
            return None  # The generator knows a decoder's cache, positions and switches.
        if role == "state" and shape is not None:
            return self._zeros(name, shape, data.batch)
        if data.mask is None:
            if role != "mask" or shape is None or len(shape) != 3:
                return None
            sizes = (data.batch, *data.values.shape[-2:])
            return np.ones([size or open_size for size, open_size in zip(shape, sizes, strict=True)], bool), "ones"
        if role == "mask" and name.lower().startswith("decoder"):
            return _arranged(np.ones((data.batch, 1), bool), shape, "ones")
        if role == "mask":
            return _arranged(data.mask, shape, "1 where there is no padding")
        if role == "segments" and data.segments is not None:
            return _arranged(data.segments, shape, "the tokenizer's segments")
        if role == "positions":
            return _arranged(np.cumsum(np.ones_like(data.mask), 1) - 1, shape, "positions from 0")
        if role == "lengths" and "past" not in name.lower():
            return _arranged(data.mask.sum(1), shape, "the lengths")
        return None

    def _zeros(self, name: str, shape: list[int | None], batch: int) -> tuple[Array, str] | None:
        """None if more is open than the batch."""
        if shape.count(None) > 1:
            return None
        sizes = [batch if size is None else size for size in shape]
        return np.zeros(sizes, numpy_type(self._wanted.types[name].dtype)), "zeros"


def _arranged(array: Array, shape: list[int | None] | None, how: str) -> tuple[Array, str] | None:
    """The rows in the shape, which may have axes of size 1 in between, or none for a lone row. None if they misfit."""
    if shape is None:
        return array, how
    if len(shape) == array.ndim - 1 and len(array) == 1:
        array = array[0]
    elif len(shape) > array.ndim:
        array = np.expand_dims(array, tuple(range(1, 1 + len(shape) - array.ndim)))
    fits = len(shape) == array.ndim and all(want in (None, size) for want, size in zip(shape, array.shape, strict=True))
    return (array, how) if fits else None
