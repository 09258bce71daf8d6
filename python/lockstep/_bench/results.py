"""What a benchmark finds. All times are in seconds."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from lockstep._inputs.feeds import InputInfo
from lockstep._report.report import JsonReport
from lockstep._report.text import input_lines
from lockstep._util.text import counted, printable

FORMAT = 1
DEFAULT_ROWS = 15
_LONGEST_CELL = 60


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
class BenchReport(JsonReport):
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

    def __str__(self) -> str:
        return render(self)


def duration(seconds: float) -> str:
    """To three digits, in a unit that suits it."""
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("us", 1e6)
    value = seconds * scale
    return f"{value:.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {unit}"


def _table(rows: Sequence[Sequence[str]], align: str) -> Iterator[str]:
    """A row that is shorter than the first ends in a remark, which may run on."""
    rows = [[printable(cell) for cell in row] for row in rows]
    cells = [row if len(row) == len(align) else row[:-1] for row in rows]
    widths = [max(len(row[i]) for row in cells if i < len(row)) for i in range(len(align))]
    for row, own in zip(rows, cells, strict=True):
        padded = [f"{cell:{side}{width}}" for cell, side, width in zip(own, align, widths, strict=False)]
        yield "  " + "  ".join([*padded, *row[len(own) :]]).rstrip()


def _cut(text: str) -> str:
    """The middle goes, since the paths of nodes differ most at their ends."""
    return text if len(text) <= _LONGEST_CELL else f"{text[:17]}...{text[20 - _LONGEST_CELL :]}"


def _latency(row: Latency) -> list[str]:
    name = " ".join(filter(None, [row.runtime, row.version, *(f"{key}={text}" for key, text in row.options.items())]))
    if row.median is None or row.quartiles is None:
        return [name, f"{row.failure}: {row.reason}"]
    starts = ["" if seconds is None else duration(seconds) for seconds in (row.load, row.first_run)]
    return [name, duration(row.median), " to ".join(map(duration, row.quartiles)), f"{row.ratio:.2f}", *starts]


def _profile(profile: Profile, most: int) -> Iterator[str]:
    total = sum(step.seconds for step in profile.steps)

    def figures(seconds: float, calls: float) -> list[str]:
        return [duration(seconds), f"{seconds / (total or 1):.1%}", f"{calls:,.0f}"]

    def rest(times: list[float], noun: str) -> list[list[str]]:
        return [[*figures(sum(times), 0)[:2], f"in {counted(len(times), f'other {noun}')}"]] if times else []

    path, steps = "exact" if profile.exact else "native", counted(len(profile.steps), "step")
    yield f"Lockstep's {path} plan: {duration(total)} in {steps}, as the mean of {counted(profile.runs, 'run')}"
    yield ""
    rows = [[*figures(one.seconds, one.calls), _cut(one.op_type)] for one in profile.operators[:most]]
    others = rest([one.seconds for one in profile.operators[most:]], "operator")
    yield from _table([["TIME", "SHARE", "CALLS", "OPERATOR"], *rows, *others], ">>><")
    yield ""
    rows = [
        [*figures(step.seconds, step.calls), _cut(step.op_type), _cut(("for " * step.added) + ", ".join(step.nodes))]
        for step in profile.steps[:most]
    ]
    others = rest([step.seconds for step in profile.steps[most:]], "step")
    yield from _table([["TIME", "SHARE", "CALLS", "OPERATOR", "NODES"], *rows, *others], ">>><<")


def render(report: BenchReport, most: int = DEFAULT_ROWS) -> str:
    """`most` is the number of operators and of steps to list."""
    rounds = max((row.rounds for row in report.runtimes), default=0)
    lines = [printable(f"{report.model} on {counted(report.threads, 'thread')}: {counted(rounds, 'round')}"), ""]
    head = ["RUNTIME", "MEDIAN", "MIDDLE HALF", "RATIO", "LOAD", "FIRST RUN"]
    lines += _table([head, *map(_latency, report.runtimes)], "<>>>>>")
    notes = [f"{row.runtime} chooses its own threads." for row in report.runtimes if not (row.threads or row.failure)]
    remarks = [*(f"  {note}" for note in notes + report.notes), *input_lines(report.inputs, flags="--seed")]
    lines += ["", *map(printable, remarks)] if remarks else []
    lines += ["", *_profile(report.profile, most)] if report.profile else []
    return "\n".join(lines)
