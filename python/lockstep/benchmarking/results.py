"""What a benchmark finds. All times are in seconds."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

from lockstep.report import InputInfo

FORMAT = 1


@dataclass
class Latency:
    """How one runtime fared. The times are None if it failed."""

    runtime: str
    options: dict[str, str] = field(default_factory=dict)
    version: str = ""
    threads: int | None = None
    """None if the runtime cannot be told."""
    load: float | None = None
    first_run: float | None = None
    median: float | None = None
    quartiles: list[float] | None = None
    """The lower and the upper one, over the rounds."""
    fastest: float | None = None
    ratio: float | None = None
    """The median over that of the first runtime that did not fail."""
    rounds: int = 0
    failure: str | None = None
    """`refused`, `crashed`, `hung` or `unavailable`."""
    reason: str | None = None


@dataclass
class Step:
    """A step of the engine's plan. Its figures are per run, and leave out the steps in its own bodies."""

    op_type: str
    """Those of the model's nodes that it computes, as in `Conv+Relu`."""
    kernel: str
    nodes: list[str]
    """Their paths: `loop/body/add`. For a step that the engine added, that of the node which it serves."""
    added: bool
    calls: float
    seconds: float


@dataclass
class OperatorTime:
    """All the steps of one `op_type`."""

    op_type: str
    steps: int = 0
    calls: float = 0.0
    seconds: float = 0.0


@dataclass
class Profile:
    """Where the engine's time goes. The slowest come first."""

    exact: bool
    runs: int
    seconds: float
    """Of a whole run, with the cost of the timing."""
    operators: list[OperatorTime]
    steps: list[Step]


@dataclass
class BenchReport:
    """The result of a benchmark. `str(report)` is what the command line prints."""

    model: str
    threads: int
    inputs: list[InputInfo]
    runtimes: list[Latency]
    profile: Profile | None = None
    notes: list[str] = field(default_factory=list)

    def exit_code(self) -> int:
        """1 if a runtime failed."""
        return int(any(row.failure for row in self.runtimes))

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT, **dataclasses.asdict(self)}

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=1, allow_nan=False) + "\n"

    def __str__(self) -> str:
        from lockstep.reports import bench_text

        return bench_text.render(self)
