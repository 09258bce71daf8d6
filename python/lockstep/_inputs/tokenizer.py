"""A tokenizer.json: text to token ids, and back."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple

from lockstep._inputs.extras import optional_module
from lockstep._inputs.preprocessing import Preprocessing, read_config
from lockstep.errors import LockstepError

_NO_LIMIT = 10**6  # Configurations state 1e30 for none.


class Tokens(NamedTuple):
    ids: list[int]
    segments: list[int]
    was_cut: bool


def find_tokenizer(options: Preprocessing) -> str | None:
    """The file that the user named, or else the one beside the model."""
    if options.tokenizer is None:
        return options.beside_model("tokenizer.json")
    return os.path.join(options.tokenizer, "tokenizer.json") if os.path.isdir(options.tokenizer) else options.tokenizer


class Tokenizer:
    """It never pads, since only a batch knows its length."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._definition = read_config(path)
        self._whole = self._load(None)
        self._cutting: dict[int, Any] = {}
        folder = os.path.dirname(path)
        self._settings, self._config = (
            read_config(file if os.path.isfile(file := os.path.join(folder, name)) else None)
            for name in ("tokenizer_config.json", "config.json")
        )
        vocabulary = self._definition["model"].get("vocab") or {}
        if not isinstance(vocabulary, dict):  # A unigram model lists its tokens with their scores.
            vocabulary = {token: index for index, (token, _) in enumerate(vocabulary)}
        self.size: int = max(vocabulary.values(), default=-1) + 1
        """The rows that a table needs for the vocabulary. Tokens that were added later may lie beyond."""
        self._ids = vocabulary | {one["content"]: one["id"] for one in self._definition.get("added_tokens") or []}

    def _load(self, most: int | None) -> Any:
        library = optional_module("tokenizers", "text")
        rule = {"direction": "Right", "strategy": "LongestFirst", "stride": 0, "max_length": most}
        try:
            loaded = library.Tokenizer.from_str(
                json.dumps(self._definition | {"padding": None, "truncation": rule if most else None})
            )
            return loaded.compile() if hasattr(loaded, "compile") else loaded  # From release 1.0 on, and before.
        except Exception as error:  # The library raises nothing narrower.
            raise LockstepError(f"{self.path}: it is not a tokenizer that can be read: {error}") from None

    @property
    def most_tokens(self) -> int | None:
        """The least of the limits that its own file and the configurations beside it state."""
        truncation = self._definition.get("truncation")
        limits = [truncation.get("max_length") if isinstance(truncation, dict) else None]
        limits += [self._settings.get("model_max_length")]
        limits += [self._config.get(key) for key in ("max_position_embeddings", "n_positions")]
        return min((limit for limit in limits if isinstance(limit, int) and 0 < limit < _NO_LIMIT), default=None)

    @property
    def pad_id(self) -> int:
        """Where none is stated, the end of a text or 0, which a mask hides as well."""
        padding = self._definition.get("padding")
        named = [self._settings.get(key) for key in ("pad_token", "eos_token")]
        pad, end = (str(token.get("content") if isinstance(token, dict) else token) for token in named)
        ids = [padding.get("pad_id") if isinstance(padding, dict) else None, self._ids.get(pad) if named[0] else None]
        ids += [self._config.get("pad_token_id"), self._ids.get("[PAD]"), self._ids.get("<pad>")]
        ids += [self._ids.get(end) if named[1] else None, self._config.get("eos_token_id")]
        return next((one for one in ids if isinstance(one, int) and 0 <= one < 2**31), 0)

    @property
    def start_id(self) -> int | None:
        """The token with which the decoder of an encoder and a decoder starts."""
        start = self._config.get("decoder_start_token_id")
        return start if isinstance(start, int) else None

    def encode(self, text: str, most: int | None = None) -> Tokens:
        """With the special tokens, which stay if the text is cut to `most` tokens."""
        try:
            whole = tokens = self._whole.encode(text)
            if most and len(whole.ids) > most:
                self._cutting[most] = self._cutting.get(most) or self._load(most)
                tokens = self._cutting[most].encode(text)
        except LockstepError:
            raise
        except Exception as error:
            raise LockstepError(f"{self.path} cannot encode {text[:40]!r}: {error}") from None
        return Tokens(list(tokens.ids)[:most], list(tokens.type_ids)[:most], tokens is not whole)

    def name_of(self, token: int) -> str | None:
        """As the vocabulary writes it, if it has it."""
        return next((str(name) for name, number in self._ids.items() if number == token), None)

    def decode(self, ids: Iterable[int]) -> str:
        """Without the special tokens."""
        return str(self._whole.decode([int(one) for one in ids]))
