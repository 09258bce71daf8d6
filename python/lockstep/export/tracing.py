"""A framework's own run, value by value, for matching with a graph whose names say nothing."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lockstep._util.arrays import Array


@dataclass
class TracedValue:
    """An input, or a result of one operation."""

    array: Array | None
    """None for what is not worth keeping, such as a view of a weight."""
    sources: list[int] = field(default_factory=list)
    """The places of the values that the operation read."""
    weights: list[str] = field(default_factory=list)
    layers: tuple[str, ...] = ("",)
    """The paths of the layers that were running, from the model inwards."""
    line: tuple[str, int] | None = None
    """The file and the line that called for it, outside the framework."""
    varies: bool = True
    """Whether it follows from the values of the inputs."""
    moves: bool = False
    """Whether the operation only rearranges or copies."""


@dataclass
class Trace:
    values: list[TracedValue]
    """In the order in which they were computed."""
    outputs: list[int | None]
    """The place of each tensor or number that the model returns, if it has one."""
    layers: Mapping[str, Any]
    weight: Callable[[str], Array]

    def behind(self, places: Iterable[int], within: Container[int] | None = None) -> set[int]:
        """These, and the values that they follow from."""
        found = set(waiting := list(places))
        while waiting:
            sources = {i for i in self.values[waiting.pop()].sources if within is None or i in within} - found
            found |= sources
            waiting += sources
        return found
