"""The tokens that a decoder's copy would choose."""

from __future__ import annotations

from collections.abc import Mapping

from lockstep import _core
from lockstep._compare.outputs import OutputJudge
from lockstep._compare.traces import Trace
from lockstep._report.results import TokenChoice, Tokens

# What a choice that is no near tie comes to, by the verdict on the logits.
_BEYOND = {"wrong": "fault", "imprecise": "imprecise"}


def compare_tokens(
    original: Trace, copy: Trace, judged: OutputJudge, states: Mapping[str, str], data_set: int
) -> Tokens | None:
    """None unless the original is a decoder, and both models computed their logits."""
    known = _core.states_of(original.outline.model, states)[2]
    name = next((name for name, change in judged.changes.items() if known and change.name == known), None)
    if name is None or known in original.missing or name in copy.missing:
        return None
    coarser = copy if copy.unit > original.unit else original
    rows = _core.compare_tokens(
        original.outline.model,
        original.feeds,
        states=states,
        got=copy.outputs[name],
        right=original.outputs[known],
        coarser=coarser.outline.model,
        coarser_feeds=coarser.feeds,
        logits=name if coarser is copy else known,
        beyond=_BEYOND.get(judged.changes[name].verdict, "unjudged"),
    )
    return Tokens([TokenChoice(**fields, data_set=data_set) for fields in rows])
