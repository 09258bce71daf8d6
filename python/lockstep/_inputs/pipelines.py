"""The sets of a model that takes the results of another: a decoder after its encoder, or the steps after a prefill."""

from __future__ import annotations

import dataclasses

import numpy as np

from lockstep import _core
from lockstep._inputs.configs import DecoderConfig, decoder_config
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.fitting import fit_array
from lockstep._inputs.given import Given
from lockstep._inputs.sampling import Sample, Sampler, Sampling
from lockstep._inputs.tokenizer import Tokenizer, find_tokenizer
from lockstep.errors import LockstepError, UnsupportedError

_USUAL_STEPS = 2  # The first reads what the prefill wrote, and the second what a step wrote.


def sample_after(
    before: _core.Model, fed: Sample, model: _core.Model, sampling: Sampling, folder: str, prompt: Given | None
) -> Sample:
    """The oracle runs the model `before` on what that was `fed`. A `prompt` is the start of the decoder's own text."""
    config = decoder_config(model, folder)
    made = Sampler(model, sampling, config)
    tokens = _core.states_of(model, sampling.state or {}, config)[1]
    is_prefill = bool(_core.states_of(before, {}, config)[2])
    starts = [feeds for feeds, info in zip(fed.feeds, fed.sets, strict=True) if not info.step]
    is_generated = fed.sets[0].purpose is not None
    if is_generated:  # A prompt needs only one row, where there is a set of one.
        starts = [min(starts, key=_rows)] if prompt else starts[:1]
    try:
        handed = [_core.hand_over(before, feeds, model, config=config) for feeds in starts]
    except UnsupportedError as error:
        made.notes.append(f"Its inputs are made up, since the oracle cannot run the model before it: {error}.")
        made.generate(shapes={})
        return made.finish(None)

    steps = 0 if sampling.quick and sampling.steps is None else sampling.steps
    if is_prefill:
        for given in handed:
            made.add(*made.completed(given), max(0, (_USUAL_STEPS if steps is None else steps) - 1), first_step=1)
    elif is_generated and not prompt:
        made.generate(shapes={}, given=handed[0])
    else:
        for given in handed:
            for ids in _first_tokens(config, prompt) if tokens and tokens not in given else [None]:
                made.add(*made.completed(given | _in_each_row(model, tokens, ids, _rows(given))), steps)
    return made.finish(None)


def without_prompts(inputs: Given) -> Given | None:
    """For the part that takes no text."""
    if inputs.source is None:
        return None
    return Given(inputs.source, (), dataclasses.replace(inputs.preprocessing, tokenizer=None))


def _rows(feeds: Feeds) -> int:
    return next((len(value) for value in feeds.values() if np.ndim(value) > 1), 1)


def _first_tokens(config: DecoderConfig, prompt: Given | None) -> list[list[int] | None]:
    """The start token, with each prompt after it. Where no file names that token, any will do for a check."""
    start = config.start_token or 0
    if prompt is None:
        return [[start]]
    if (path := find_tokenizer(prompt.preprocessing)) is None:
        raise LockstepError("the prompt needs a tokenizer.json in the model's folder: pass --tokenizer")
    tokenizer, rows = Tokenizer(path), []
    for text in prompt.prompts:
        ids = tokenizer.encode(text).ids
        ids = ids[:-1] if ids[-1:] == [config.end_token] else ids  # The text is to go on.
        rows.append(ids if ids[:1] == [start] else [start, *ids])
    return [*rows]


def _in_each_row(model: _core.Model, name: str, ids: list[int] | None, rows: int) -> Feeds:
    dtype = _core.declared_types(model)[name].dtype if ids else ""
    return {name: fit_array(np.array([ids] * rows), dtype)} if "int" in dtype else {}
