"""The sets of inputs that a model is judged on: the given ones or several made for a purpose, and the steps after."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lockstep import _core
from lockstep._inputs.configs import sliding_window
from lockstep._inputs.feeds import Feeds, InputInfo, SetInfo
from lockstep._inputs.gathering import InputSource, checked_shapes, describe, gather, stored_inputs
from lockstep._util.text import counted
from lockstep.errors import LockstepError

_MOST_SETS = 100_000  # All are held at once.


@dataclass(frozen=True)
class Sampling:
    """The arguments that choose the sets. `lockstep.check` describes them."""

    samples: int | None = None
    seed: int = 0
    quick: bool = False
    thorough: bool = False
    steps: int | None = None
    state: Mapping[str, str] | None = None
    data_set: int | None = None

    def __post_init__(self) -> None:
        for name, least, most in (
            ("samples", 1, _MOST_SETS),
            ("steps", 0, _MOST_SETS),
            ("data_set", 0, _MOST_SETS),
            ("seed", 0, 2**63 - 1),
        ):
            value = getattr(self, name)
            if (value is not None or name == "seed") and not (
                isinstance(value, numbers.Integral) and least <= int(value) <= most
            ):
                raise LockstepError(f"{name} must be at least {least}, whole and up to {most:,}, not {value!r}")
        if self.quick and (self.thorough or (self.samples or 1) > 1):
            raise LockstepError(
                f"--quick asks for one set, and --{'thorough' if self.thorough else 'samples'} for more"
            )
        pairs = self.state or {}
        if not isinstance(pairs, Mapping) or not all(isinstance(name, str) for pair in pairs.items() for name in pair):
            raise LockstepError(f"state must give an output's name for each input's, not {pairs!r:.80}")


@dataclass
class Sample:
    """The sets, and what to tell the user of them."""

    feeds: list[Feeds]
    sets: list[SetInfo]
    infos: list[InputInfo]
    """Those of the first set."""
    notes: list[str] = field(default_factory=list)
    twin: Feeds | None = None
    """The first set's shapes with other values, for a session to run before it."""

    @property
    def is_made_up(self) -> bool:
        return any(info.generated for info in self.infos)


def sample(
    model: _core.Model,
    inputs: InputSource,
    sampling: Sampling,
    *,
    source: object = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
) -> Sample:
    """The given inputs, or else those of the test case that `source` names, or else generated ones."""
    several = (sampling.samples or 1) > 1
    if inputs is None and not shapes and not several:
        inputs = stored_inputs(source)
    if inputs is not None and several:
        raise LockstepError("shapes and samples are for generated inputs, but inputs are given")
    made = _Collector(model)
    if inputs is None:
        sets, twin = _core.generate_sets(
            model,
            shapes=checked_shapes(model, shapes),
            seed=sampling.seed,
            count=1 if sampling.quick else sampling.samples or 0,
            thorough=sampling.thorough,
            steps=sampling.steps,
            states=sampling.state or {},
            window=sliding_window(source) if _core.states_of(model, sampling.state or {})[1] else 0,
        )
        made.extend(sets)
        return dataclasses.replace(made.finish(sampling.data_set), twin=None if sampling.data_set else twin)

    data = gather(model, inputs, source=source, shapes=shapes, seed=sampling.seed)
    made.notes += data.notes
    # Whoever gives every input has given the cache too.
    steps = sampling.steps if sampling.steps is not None or (data.completed and not sampling.quick) else 0
    choices = {info.name: info.generated for info in data.infos if info.generated}
    for feeds in data.feeds:
        after: list[Any] = []
        if steps != 0 or sampling.state:
            after, notes = _core.generate_steps(
                model, feeds, seed=sampling.seed, steps=steps, states=sampling.state or {}
            )
            made.notes += notes
        made.extend([(feeds, choices, [], None, False, 0 if after else None), *after])
    return made.finish(sampling.data_set)


class _Collector:
    def __init__(self, model: _core.Model) -> None:
        self._model, self._symbols = model, _core.open_sizes(model)
        self._made: list[tuple[Feeds, SetInfo, dict[str, str]]] = []
        self.notes: list[str] = []

    def extend(self, sets: Sequence[Any]) -> None:
        for feeds, choices, notes, purpose, extreme, step in sets:
            sizes = {
                symbol: feeds[name].shape[axis]
                for name, axis, symbol in self._symbols
                if axis < len(getattr(feeds.get(name), "shape", ()))
            }
            self._made.append((feeds, SetInfo(len(self._made), purpose, sizes, extreme, step), choices))
            self.notes += notes

    def finish(self, only: int | None) -> Sample:
        if only is not None and only >= len(self._made):
            raise LockstepError(f"there is no data set {only}: there are {counted(len(self._made), 'set')}, from 0")
        chosen = self._made if only is None else [self._made[only]]
        first, _, choices = chosen[0]
        names = dict.fromkeys([*self._model.required_input_names, *first])
        infos = [describe(name, first[name], choices.get(name)) for name in names if name in first]
        return Sample([each[0] for each in chosen], [each[1] for each in chosen], infos, [*dict.fromkeys(self.notes)])
