"""The time of each operator and each node, in the plan that the engine really runs."""

from __future__ import annotations

from lockstep import _core
from lockstep._bench.results import OperatorTime, Profile, Step
from lockstep._inputs.feeds import Feeds


def profile_engine(model: _core.Model, feeds: Feeds, *, exact: bool, threads: int, seconds: float) -> Profile:
    runs, whole, rows = _core.profile(model, feeds, exact=exact, threads=threads, seconds=seconds)
    steps = [
        Step(
            op_type="+".join(op_type for _, op_type in nodes) or f"{kernel} (added)",
            kernel=kernel,
            nodes=[scope + node for node, _ in nodes] or [scope + name],
            added=not nodes,
            calls=calls,
            seconds=spent,
        )
        for kernel, scope, name, nodes, calls, spent in rows
    ]
    operators: dict[str, OperatorTime] = {}
    for step in steps:
        total = operators.setdefault(step.op_type, OperatorTime(step.op_type))
        total.steps += 1
        total.calls += step.calls
        total.seconds += step.seconds
    return Profile(
        exact,
        runs,
        whole,
        sorted(operators.values(), key=lambda total: -total.seconds),
        sorted(steps, key=lambda step: -step.seconds),
    )
