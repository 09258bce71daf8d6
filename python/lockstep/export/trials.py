"""The calls on which an export is judged: the given one, and those with other values and sizes that the model takes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lockstep._inputs.nesting import Inputs
from lockstep._util.arrays import is_float
from lockstep._util.text import listed
from lockstep.export import variations
from lockstep.export.framework import DynamicAxes
from lockstep.export.sizes import Sizes, Tie
from lockstep.export.subject import Subject, Trial, quietly


class Trials:
    def __init__(self, subject: Subject, given: Trial) -> None:
        self.all = [given]
        self.notes: list[str] = []
        self._subject, self._given = subject, given
        self._resized: dict[frozenset[tuple[str, int]], Trial | None] = {}

    def vary_values(self) -> None:
        for variation in variations.of_values(self._given.inputs, self._subject.seed):
            for title, inputs in variation.candidates:
                if (outputs := self._outputs(inputs)) is not None:
                    self.all.append(Trial(title, inputs, outputs, variation.in_range))
                    break

    def vary_sizes(self, dynamic: DynamicAxes) -> None:
        self._sizes = Sizes(self._given.inputs, dynamic, self._subject.seed, fresh=self._subject.framework.traces)
        for name in self._sizes.free:
            # Dimensions that the user did not tie may still have to agree for the model to run.
            ties = [*self._sizes.equal_ties(name), *self._sizes.ties(name)]
            for sizes in self._sizes.to_try(name):
                if (trial := self._first(name, sizes, ties)) is None:
                    self.notes.append(f"The model itself does not run with {name}={sizes[0]}.")
                elif trial not in self.all:
                    trial.dim = name
                    self.all.append(trial)

    def tied(self, name: str, is_wrong: Callable[[Trial], bool]) -> tuple[Tie, list[Trial]] | None:
        """For a graph that is wrong at another size of a dimension: a tie that it takes for granted, and its trials.

        A model may run on sizes that do not belong together, by broadcasting or padding. The tie must be seen to
        matter: at some size it is right where no lesser one is. Else it may only keep the faulty size out of reach.
        """
        equal = self._sizes.equal_ties(name)
        for tie in self._sizes.ties(name):
            trials = list(filter(None, (self._first(name, sizes, [tie]) for sizes in self._sizes.to_try(name))))
            if any(map(is_wrong, trials)):
                continue
            lesser = equal[:1] if tie in equal else equal
            for trial in trials:
                others = [self._first(name, [trial.sizes[name]], [other]) for other in lesser]
                if all(other is None or is_wrong(other) for other in others):
                    return tie, trials
        return None

    def _first(self, name: str, sizes: Sequence[int], ties: Sequence[Tie]) -> Trial | None:
        changes = (self._sizes.moved(name, size, tie) for size in sizes for tie in ties)
        return next(filter(None, map(self._with_sizes, filter(None, changes))), None)

    def _with_sizes(self, changes: Mapping[str, int]) -> Trial | None:
        if (key := frozenset(changes.items())) not in self._resized:
            outputs = self._outputs(inputs := self._sizes.call(changes))
            title = listed([f"{name}={size}" for name, size in changes.items()])
            self._resized[key] = None if outputs is None else Trial(title, inputs, outputs, sizes=changes)
        return self._resized[key]

    def _outputs(self, inputs: Inputs) -> list[Any] | None:
        """None for inputs that the model rejects, or turns into NaN: they are outside its domain."""
        with contextlib.suppress(Exception), quietly():
            outputs = self._subject.run(inputs)
            if _is_finite(outputs) or not _is_finite(self._given.outputs):
                return outputs
        return None


def _is_finite(outputs: Sequence[Any]) -> bool:
    return all(np.isfinite(array).all() for array in map(np.asarray, outputs) if is_float(array.dtype))
