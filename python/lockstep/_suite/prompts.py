"""Prompts in a suite, where only some of the models take text."""

from __future__ import annotations

import os

from lockstep._inputs.preprocessing import COMPANIONS, Preprocessing
from lockstep._inputs.texts import takes_prompt
from lockstep._inputs.tokenizer import find_tokenizer
from lockstep._inputs.wanted import Wanted
from lockstep._model.loading import to_model
from lockstep.errors import LockstepError

SENT_TOKENIZER = ".lockstep-tokenizer"
"""The folder among a model's files in which a worker with another disk gets the tokenizer."""


def tokenizer_files(model: str) -> dict[str, str]:
    """The paths of the tokenizer beside a model and of its configurations, by the names that they are sent under."""
    tokenizer = find_tokenizer(Preprocessing.of(model, {}))
    paths = {name: os.path.join(os.path.dirname(tokenizer), name) for name in COMPANIONS} if tokenizer else {}
    return {os.path.join(SENT_TOKENIZER, name): path for name, path in paths.items() if os.path.isfile(path)}


def sent_tokenizer(folder: str) -> str | None:
    return path if os.path.isdir(path := os.path.join(folder, SENT_TOKENIZER)) else None


def takes_prompts(model: str, tokenizer: str | None = None) -> bool:
    try:
        wanted = Wanted.inputs_of(to_model(model))
    except LockstepError:  # The check will say what is wrong with it.
        return False
    wanted.preprocessing = Preprocessing.of(model, {"tokenizer": tokenizer})
    return takes_prompt(wanted)
