"""What a run of `fuzz` finds."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from lockstep.batch.grouping import Signature, steady
from lockstep.fuzzing.trials import Outcome, is_refusal

FORMAT = 1
"""The version of the JSON report."""

ITSELF = "Lockstep itself"
"""Stands for the runtime where a model brought down the oracle, the generator or the native engine."""

# The first two are bugs. A runtime may lack a kernel, so a refusal is none, unless it runs the model unoptimised.
KINDS = ("wrong", "failed", "refused", "unchecked", "imprecise", "unspecified")
_MOST_INDICES = 10


@dataclass
class Group:
    """The findings that have one signature, and most likely one cause."""

    signature: Signature
    count: int = 0
    """The number of models."""
    indices: list[int] = field(default_factory=list)
    """The first few of them."""
    recipes: list[str] = field(default_factory=list)
    example: int = 0
    """The index of the smallest."""
    reason: str | None = None
    evidence: list[str] = field(default_factory=list)
    """The example's finding, as `lockstep check` prints it."""
    known: bool = False
    """Whether the baseline has it."""
    reproducer: str | None = None
    reduced: bool = False
    """Whether the reproducer was shrunk. Otherwise it is the whole example."""
    example_size: int = field(default=0, repr=False)

    @property
    def kind(self) -> str:
        """One of `KINDS`."""
        return "refused" if is_refusal(self.signature) else self.signature.verdict

    @property
    def is_bug(self) -> bool:
        return self.kind in KINDS[:2]

    @property
    def key(self) -> str:
        return self.signature.key

    @property
    def title(self) -> str:
        return self.signature.title

    def fails(self, fail_on: str = "wrong") -> bool:
        """Whether it makes the exit code 1."""
        return not self.known and (self.is_bug or self.kind == fail_on)


@dataclass
class FuzzReport:
    """The result of `fuzz`. `str(report)` is what the command line prints."""

    seed: int
    runtimes: dict[str, str]
    """The version of each."""
    only: list[str] = field(default_factory=list)
    originals: list[str] = field(default_factory=list)
    first: int = 0
    count: int = 0
    """It covers this many indices from `first` on, with no gap."""
    interrupted: bool = False
    verdicts: Counter[str] = field(default_factory=Counter)
    """How many checks ended in each way. A model has one for each runtime."""
    recipes: Counter[str] = field(default_factory=Counter)
    """How many models each gave."""
    discards: Counter[str] = field(default_factory=Counter)
    """How many attempts of each gave no valid model."""
    first_discards: dict[str, str] = field(default_factory=dict, repr=False)
    _groups: dict[Signature, Group] = field(default_factory=dict, repr=False)

    def add(self, outcome: Outcome) -> None:
        """Takes in the next index."""
        index, self.count = self.first + self.count, self.count + 1
        self.verdicts.update(outcome.verdicts)
        self.recipes[outcome.recipe] += bool(outcome.verdicts)
        for reason in outcome.discards:
            self.discards[outcome.recipe] += 1
            self.first_discards.setdefault(outcome.recipe, f"model {index}: {reason}")
        for hit in outcome.hits:
            group = self._groups.setdefault(hit.signature, Group(hit.signature))
            if not group.count or outcome.size < group.example_size:
                group.example, group.example_size = index, outcome.size
                group.reason, group.evidence = hit.reason and steady(hit.reason), [steady(line) for line in hit.lines]
            group.count += 1
            if len(group.indices) < _MOST_INDICES:
                group.indices.append(index)
            if outcome.recipe not in group.recipes:
                group.recipes.append(outcome.recipe)

    @property
    def groups(self) -> list[Group]:
        """The gravest first, and among equals the most frequent."""
        return sorted(self._groups.values(), key=lambda group: (KINDS.index(group.kind), -group.count, group.key))

    @property
    def bugs(self) -> list[Group]:
        """The wrong results, the crashes, the hangs, and the refusals that only the optimiser causes."""
        return [group for group in self.groups if group.is_bug]

    @property
    def verdict(self) -> str:
        """`wrong` or `failed` for a bug that the baseline lacks, and `incomplete` if a runtime ran no model at all."""
        for group in self.bugs:
            if not group.known:
                return group.kind
        return "ok" if self.verdicts.keys() - {"refused", "incomplete"} else "incomplete"

    def exit_code(self, fail_on: str = "wrong") -> int:
        """1 for a new bug, or for any new group of the kind `fail_on`. Otherwise 3 for incomplete, or 0."""
        if any(group.fails(fail_on) for group in self.groups):
            return 1
        return 3 if self.verdict == "incomplete" else 0

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, which holds no time and nothing of the workers."""
        plain = {name: getattr(self, name) for name in ("seed", "runtimes", "only", "originals", "first", "count")}
        return {
            "format": FORMAT,
            "kind": "fuzz",
            "verdict": self.verdict,
            **plain,
            "interrupted": self.interrupted,
            "verdicts": dict(sorted(self.verdicts.items())),
            "groups": [_plain(group) for group in self.groups],
            "recipes": {
                name: {"models": n, "discards": self.discards[name]} for name, n in sorted(self.recipes.items())
            },
        }

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1) + "\n"

    def __str__(self) -> str:
        from lockstep.fuzzing import rendering

        return rendering.text(self)


def _plain(group: Group) -> dict[str, Any]:
    shared = {name: list(value) if isinstance(value, tuple) else value for name, value in vars(group.signature).items()}
    own = {name: value for name, value in vars(group).items() if name not in ("signature", "example_size")}
    return {"key": group.key, "kind": group.kind, "title": group.title, **shared, **own}
