"""The sets of inputs that a model is judged on: the given ones or several made for a purpose, and the steps after."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lockstep import _core
from lockstep._inputs.configs import DecoderConfig, decoder_config
from lockstep._inputs.feeds import Feeds, InputInfo, SetInfo
from lockstep._inputs.gathering import InputSource, checked_shapes, describe, gather, stored_inputs
from lockstep._inputs.preprocessing import folder_of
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
    made = Sampler(model, sampling, decoder_config(model, folder_of(source)))
    if inputs is None:
        made.generate(shapes=checked_shapes(model, shapes))
        return made.finish(sampling.data_set)

    data = gather(model, inputs, source=source, shapes=shapes, seed=sampling.seed)
    made.notes += data.notes
    # Whoever gives every input has given the cache too.
    steps = sampling.steps if sampling.steps is not None or (data.completed and not sampling.quick) else 0
    choices = {info.name: info.generated for info in data.infos if info.generated}
    for feeds in data.feeds:
        made.add(feeds, choices, steps)
    return made.finish(sampling.data_set)


class Sampler:
    """Collects a model's sets."""

    def __init__(self, model: _core.Model, sampling: Sampling, config: DecoderConfig) -> None:
        self._model, self._sampling, self._symbols = model, sampling, _core.open_sizes(model)
        self._options: dict[str, Any] = {"seed": sampling.seed, "states": sampling.state or {}, "config": config}
        self._made: list[tuple[Feeds, SetInfo, dict[str, str]]] = []
        self._twin: Feeds | None = None
        self.notes = list(config.notes)

    def generate(self, *, shapes: Mapping[str, Sequence[int]], given: Feeds | None = None) -> None:
        """Adds the sets that the model calls for, all of which hold what is given."""
        sampling = self._sampling
        sets, self._twin = _core.generate_sets(
            self._model,
            given=given or {},
            shapes=shapes,
            count=1 if sampling.quick else sampling.samples or 0,
            thorough=sampling.thorough,
            steps=sampling.steps,
            **self._options,
        )
        self._extend(sets)

    def completed(self, given: Feeds) -> tuple[Feeds, dict[str, str]]:
        """With all the other inputs, and how each of those was made that does not follow from the given ones."""
        feeds, choices, derived = _core.complete_inputs(self._model, given, shapes={}, **self._options)
        return feeds, {name: how for name, how in choices.items() if name not in derived}

    def add(self, feeds: Feeds, choices: dict[str, str], steps: int | None, first_step: int = 0) -> None:
        """Adds a set, and the steps after it. With None, a decoder takes the usual number."""
        after: list[Any] = []
        if steps != 0 or self._sampling.state:
            after, notes = _core.generate_steps(self._model, feeds, steps=steps, **self._options)
            self.notes += notes
        self._extend([(feeds, choices, [], None, False, first_step if after or first_step else None)])
        for step, (later, how, *_) in enumerate(after, first_step + 1):
            self._extend([(later, how, [], f"step {step}", False, step)])

    def _extend(self, sets: Sequence[Any]) -> None:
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
        feeds, sets = [each[0] for each in chosen], [each[1] for each in chosen]
        return Sample(feeds, sets, infos, [*dict.fromkeys(self.notes)], None if only else self._twin)
