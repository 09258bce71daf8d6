"""Why an existing graph most often differs from its model. A cause is named only if undoing it makes them agree."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from lockstep._model.loading import to_model
from lockstep.export.pairing import Pairing, Runner, distance
from lockstep.export.subject import Attempt, Subject, Trial

_MOST_GUESSES = 48
_MOST_AXES = 5


class Cause(NamedTuple):
    kind: str
    reason: str


def usual_cause(subject: Subject, attempt: Attempt, trial: Trial) -> Cause | None:
    assert attempt.model is not None and attempt.saved is not None and subject.pairing is not None
    runner = Runner(to_model(attempt.saved.source), attempt.model.graph)
    given = subject.pairing, trial
    results = runner.run(subject.pairing.inputs, trial.inputs)

    def error(pairing: Pairing, other: Trial) -> float:
        is_same = pairing.inputs == given[0].inputs and other.inputs is trial.inputs
        ys = results if is_same else runner.run(pairing.inputs, other.inputs)
        return max(distance(ys.get(name, np.nan), other.outputs[place]) for name, place in pairing.outputs.items())

    before = min(error(*given), 1)
    guesses = itertools.chain(_modes(subject, trial), _orders(*given), _layouts(*given, results))
    for cause, pairing, other in itertools.islice(guesses, _MOST_GUESSES):
        if error(pairing, other) < before / 8:
            judgement = dataclasses.replace(subject, pairing=pairing).judge(attempt, other)
            if judgement.report.verdict in ("ok", "imprecise"):
                return cause
    return None


_Guesses = Iterator[tuple[Cause, Pairing, Trial]]


def _modes(subject: Subject, trial: Trial) -> _Guesses:
    assert subject.pairing is not None
    is_training = bool(subject.framework.in_training(subject.model))
    outputs = None
    with contextlib.suppress(Exception), subject.framework.in_mode(subject.model, training=not is_training):
        outputs = subject.run(trial.inputs)
    reason = (
        "the model is in training mode, and after eval() it agrees with the graph"
        if is_training
        else "the graph was exported in training mode: after train() the model agrees with it"
    )
    if outputs is not None and len(outputs) == len(trial.outputs):
        yield Cause("training-mode", reason), subject.pairing, dataclasses.replace(trial, outputs=outputs)


def _orders(pairing: Pairing, trial: Trial) -> _Guesses:
    """Two inputs, or two outputs, that have each other's names."""
    sides: list[tuple[str, dict[str, Any], list[Any]]] = [
        ("input", pairing.inputs, [trial.inputs.tensors[feed.tensor] for feed in pairing.inputs.values()]),
        ("output", pairing.outputs, [trial.outputs[place] for place in pairing.outputs.values()]),
    ]
    for side, pairs, values in sides:
        forms = {name: (np.shape(x), np.asarray(x).dtype) for name, x in zip(pairs, values, strict=True)}
        swaps = ((a, b) for a, b in itertools.combinations(pairs, 2) if forms[a] == forms[b])
        for a, b in itertools.islice(swaps, _MOST_GUESSES // 4):
            changes: dict[str, Any] = {f"{side}s": {**pairs, a: pairs[b], b: pairs[a]}}
            reason = f"the graph has the {side}s '{a}' and '{b}' the other way round"
            yield Cause("other-order", reason), dataclasses.replace(pairing, **changes), trial


def _layouts(pairing: Pairing, trial: Trial, results: dict[str, Any]) -> _Guesses:
    tensors = trial.inputs.tensors
    for name, feed in pairing.inputs.items():
        x = tensors[feed.tensor]
        for axis in (axis for axis in range(x.ndim) if x.shape[axis] == 3):
            flipped = [np.flip(y, axis) if i == feed.tensor else y for i, y in enumerate(tensors)]
            reason = f"the graph takes '{name}' with axis {axis} reversed, as BGR is to RGB"
            yield (
                Cause("other-layout", reason),
                pairing,
                dataclasses.replace(trial, inputs=trial.inputs.filled(flipped)),
            )
        for axes in _transpositions(x, x.transpose(feed.axes).shape):
            other = dataclasses.replace(pairing, inputs={**pairing.inputs, name: feed._replace(axes=axes)})
            yield Cause("other-layout", in_other_layout("takes", name, axes)), other, trial
    for name, place in pairing.outputs.items():
        y = np.asarray(trial.outputs[place])
        for axes in _transpositions(y, results[name].shape) if name in results else ():
            outputs = [
                np.ascontiguousarray(y.transpose(axes)) if i == place else z for i, z in enumerate(trial.outputs)
            ]
            cause = Cause("other-layout", in_other_layout("gives", name, axes))
            yield cause, pairing, dataclasses.replace(trial, outputs=outputs)


def in_other_layout(verb: str, name: str, axes: tuple[int, ...]) -> str:
    return f"the graph {verb} '{name}' in another layout, with the model's axes in the order {list(axes)}"


def _transpositions(x: Any, shape: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    orders = itertools.permutations(range(x.ndim)) if x.ndim <= _MOST_AXES else ()
    return (axes for axes in itertools.islice(orders, 1, None) if x.transpose(axes).shape == shape)
