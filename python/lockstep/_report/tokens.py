"""A decoder's tokens over all its steps: gathered from the data sets, spelt by a tokenizer, and told in words."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lockstep import _core
from lockstep._inputs.preprocessing import Preprocessing
from lockstep._inputs.sampling import Sample
from lockstep._inputs.tokenizer import Tokenizer, find_tokenizer
from lockstep._report.results import Continuation, TokenChoice, Tokens
from lockstep._util.text import counted
from lockstep.errors import LockstepError

_MOST_TEXTS, _MOST_STEPS = 4, 12
_LONGEST_TEXT = 60
_CHANGES = {"near-tie": "near tie", "imprecise": "imprecise one", "fault": "fault"}


class Sides(NamedTuple):
    """What to call the side that is judged, and the one that is right."""

    got: str
    right: str


CHECK, DIFF = Sides("the runtime", "the oracle"), Sides("the copy", "the original")


def finish(
    tokens: Tokens, model: _core.Model, data: Sample, state: Mapping[str, str] | None, options: Preprocessing
) -> list[str]:
    """Numbers the steps, finds the first change, and adds the text. Returns notes."""
    steps = {info.number: info.step for info in data.sets}
    for choice in tokens.choices:
        choice.step = steps[choice.data_set]
    tokens.first_change = next((choice for choice in tokens.choices if choice.outcome in _CHANGES), None)
    if (path := find_tokenizer(options)) is not None:
        try:
            _spell(tokens, data, _core.states_of(model, state or {})[1], Tokenizer(path))
        except LockstepError as error:  # A file that merely lies beside the model must not cost the verdict.
            return [f"The tokens are shown as numbers: {error}"]
    return []


def _spell(tokens: Tokens, data: Sample, name: str, tokenizer: Tokenizer) -> None:
    feeds = {info.number: each for info, each in zip(data.sets, data.feeds, strict=True)}
    is_made_up = any(info.generated for info in data.infos if info.name == name)
    contexts: dict[int, list[int]] = {}
    texts: dict[int, Continuation] = {}
    for choice in tokens.choices:
        fed = feeds[choice.data_set][name]
        ids = fed[choice.row, : choice.position + 1].tolist() if fed.ndim == 2 else []
        context = contexts[choice.row] = (contexts.get(choice.row, []) if choice.step else []) + ids
        before = tokenizer.decode(context)
        choice.right_text, choice.got_text = (
            _piece(tokenizer, context, before, token) for token in (choice.right, choice.got)
        )
        if not choice.step and ids and not is_made_up:
            texts[choice.row] = Continuation(choice.data_set, choice.row, before, "")
            tokens.texts.append(texts[choice.row])
        if (text := texts.get(choice.row)) and text.data_set == choice.data_set - (choice.step or 0):
            text.text = tokenizer.decode([*context, choice.right]).removeprefix(text.prompt)


def _piece(tokenizer: Tokenizer, context: list[int], before: str, token: int) -> str | None:
    """Whether a token begins with a space shows only after others. A special one, or half a character, has its name."""
    after = tokenizer.decode([*context, token])
    piece = after[len(before) :] if after.startswith(before) else ""
    return piece if piece and "\N{REPLACEMENT CHARACTER}" not in piece else tokenizer.name_of(token)


def joined(parts: Sequence[Tokens | None]) -> Tokens | None:
    """Those of several data sets, in order."""
    choices = [dataclasses.replace(choice) for part in parts if part for choice in part.choices]
    return Tokens(sorted(choices, key=lambda choice: (choice.data_set, choice.row))) if choices else None


def lines(tokens: Tokens | None, sides: Sides = CHECK) -> Iterator[str]:
    """The first line tells whether they are the same. The others are indented."""
    if tokens is None:
        return
    counts = Counter[str](choice.outcome for choice in tokens.choices)
    first, total = tokens.first_change, len(tokens.choices)
    if first is not None:
        yield f"Tokens: {sides.got} first chooses another {_change(first, tokens, sides)}"
        yield f"  {_why(first, sides)}"
        fault = next((choice for choice in tokens.choices if choice.outcome == "fault"), first)
        if fault is not first:
            yield f"  The first fault is {_change(fault, tokens, sides)}"
        changes = [counted(counts[outcome], noun) for outcome, noun in _CHANGES.items() if counts[outcome]]
        yield f"  Of {counted(total, 'choice')}: {counts['same']:,} the same, {', '.join(changes)}"
    elif counts["unjudged"]:
        yield f"Tokens: {sides.got} chooses as {sides.right} does in {counts['same']:,} of {counted(total, 'choice')}"
    else:
        extent = {1: "for the next token", 2: "in both choices"}.get(total, f"in all {total:,} choices")
        yield f"Tokens: {sides.got} chooses as {sides.right} does {extent}"
    if counts["unjudged"]:
        yield f"  Not judged: {counted(counts['unjudged'], 'choice')}, whose scores are open or have no useful bound"
    for text in tokens.texts[:_MOST_TEXTS]:
        prompt = text.prompt if len(text.prompt) <= _LONGEST_TEXT else "..." + text.prompt[-_LONGEST_TEXT:]
        yield f"  {sides.right.capitalize()} continues {prompt!r} with {text.text!r}"
    if tokens.texts[_MOST_TEXTS:]:
        yield f"  ... and {counted(len(tokens.texts) - _MOST_TEXTS, 'more text')}; --json lists them all"


def step_lines(tokens: Tokens | None, sides: Sides) -> Iterator[str]:
    """Each data set's divergence, in its worst row, and its gravest choice."""
    sets: dict[int, list[TokenChoice]] = defaultdict(list)
    for choice in tokens.choices if tokens else ():
        sets[choice.data_set] += [choice] * (choice.outcome != "unjudged")
    steps = [choices for choices in sets.values() if choices]
    if steps:
        yield f"  Divergence from {sides.right} at each step (Kullback-Leibler, in nats):"
    for choices in steps[:_MOST_STEPS]:
        worst = max(math.inf if math.isnan(choice.divergence) else choice.divergence for choice in choices)
        shown = max(choices, key=lambda choice: ["same", *_CHANGES].index(choice.outcome))
        what = spelt(shown.right, shown.right_text)
        if shown.outcome != "same":
            what += f" became {spelt(shown.got, shown.got_text)} ({shown.outcome.replace('-', ' ')})"
        step = "" if shown.step is None else f", step {shown.step}"
        row = f"row {shown.row}: " if choices[1:] else ""
        yield f"    {f'data set {shown.data_set}{step}':<22}{worst:.1e}  {row}{what}"
    if steps[_MOST_STEPS:]:
        yield f"    ... and {len(steps) - _MOST_STEPS:,} more; --json lists them all"


def spelt(token: int, text: str | None) -> str:
    return f"token {token}" if text is None else repr(text)


def _change(choice: TokenChoice, tokens: Tokens, sides: Sides) -> str:
    places = [f"data set {choice.data_set}"] * (choice.data_set != choice.step)
    places += [f"row {choice.row}"] * any(other.row for other in tokens.choices)
    where = f"in {', '.join(places)}" if places else ""
    if choice.step is not None:
        where = f"at step {choice.step}{', the prefill' * (choice.step == 0)}{f' ({where})' * bool(places)}"
    got, right = spelt(choice.got, choice.got_text), spelt(choice.right, choice.right_text)
    return f"{where}: {got} for {sides.right}'s {right}"


def _why(choice: TokenChoice, sides: Sides) -> str:
    chances = f"{percent(choice.got_probability)} and {percent(choice.right_probability)}"
    apart = f"{sides.right} gives them {chances}, with scores {choice.margin:.1e} apart"
    if choice.outcome == "near-tie":
        return f"That is a near tie: {apart}, and rounding explains up to {choice.bound:.1e}"
    kind = "a fault" if choice.outcome == "fault" else "imprecise, and no near tie"
    if choice.margin <= (choice.bound or 0):
        return f"That is {kind}: {apart}, but {sides.got}'s own scores for them are out of bounds"
    return f"That is {kind}: {apart}, and rounding explains only {choice.bound:.1e}"


def percent(probability: float) -> str:
    return f"{100 * probability:.3g}%"
