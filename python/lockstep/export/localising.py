"""Descends to the innermost layer that fails alone."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import linecache
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lockstep._inputs.nesting import Inputs, leaves
from lockstep.export.framework import Dim, DynamicAxes, Submodule
from lockstep.export.report import Layer
from lockstep.export.subject import Attempt, Subject, Trial, quietly

# Each call costs an export, and a cell in a loop is called once for each step.
_MOST_CALLS = 4
_MOST_DEPTH = 64


def localise(subject: Subject, attempt: Attempt, opset: int | None, calls: Sequence[Inputs]) -> Layer:
    """`calls` are the inputs that the model was exported with, and then those that show its fault or its sizes."""
    path: list[str] = []
    with quietly():
        while len(path) < _MOST_DEPTH and (inner := _failing_child(subject, attempt, opset, calls)):
            name, subject, attempt, calls = inner
            path.append(name)
    return layer_of(".".join(path), subject, attempt.remarks)


def _failing_child(
    parent: Subject, fault: Attempt, opset: int | None, calls: Sequence[Inputs]
) -> tuple[str, Subject, Attempt, list[Inputs]] | None:
    for first, own_calls in _children(parent, calls):
        child = dataclasses.replace(parent, model=first.model)
        # A layer may need state that its parent sets up. Whatever goes wrong here, the parent keeps the blame.
        with contextlib.suppress(Exception):
            trials = [Trial(None, inputs, child.run(inputs)) for inputs in own_calls]
            attempt = child.export(first.inputs, opset, _varying_axes(own_calls))
            if fault.model is None:
                # A layer may be unfit to export alone for reasons of its own.
                fails = attempt.error_type is fault.error_type
            else:
                fails = attempt.model is not None and any(child.judge(attempt, t).wrong for t in trials if t.outputs)
            if fails:
                return first.name, child, attempt, own_calls
    return None


def _children(subject: Subject, calls: Sequence[Inputs]) -> Iterator[tuple[Submodule, list[Inputs]]]:
    """Each call of a child under the first inputs, with what the same call got under each of the others."""
    recordings: list[dict[tuple[str, int], Submodule]] = []
    for inputs in calls:
        subject.reseed()
        counts: Counter[str] = Counter()
        recordings.append({})
        with contextlib.suppress(Exception):  # A model that cannot be walked is blamed as a whole.
            for call in subject.framework.submodules(subject.model, subject.own(inputs)):
                counts[call.name] += 1
                if counts[call.name] <= _MOST_CALLS:
                    recordings[-1][call.name, counts[call.name]] = call
    for key, first in recordings[0].items():
        others = [recording[key].inputs for recording in recordings[1:] if key in recording]
        # The constants of a call are frozen by right, so one with other constants is no test of this export.
        yield first, [first.inputs, *(other for other in others if _outline(other) == _outline(first.inputs))]


def _outline(inputs: Inputs) -> list[Any]:
    def kind(leaf: Any) -> Any:
        if isinstance(leaf, np.ndarray):
            return leaf.dtype, leaf.ndim
        return leaf if isinstance(leaf, (bool, int, float, str)) else type(leaf)

    return [(path, kind(leaf)) for path, leaf in leaves((inputs.args, inputs.kwargs))]


def _varying_axes(calls: Sequence[Inputs]) -> DynamicAxes:
    """Axes whose sizes go together are one dimension."""
    dims: dict[tuple[int, ...], Dim] = {}
    return [
        {
            axis: dims.setdefault(sizes, Dim(f"size_{len(dims)}"))
            for axis, sizes in enumerate(zip(*(tensor.shape for tensor in tensors), strict=True))
            if len(set(sizes)) > 1
        }
        for tensors in zip(*(call.tensors for call in calls), strict=True)
    ]


def name_of(model: Any) -> str:
    while isinstance(model, functools.partial):
        model = model.func
    return str(model.__name__ if inspect.isroutine(model) else type(model).__name__)


def layer_of(path: str, subject: Subject, remarks: Sequence[tuple[str, int, str]] = ()) -> Layer:
    layer = Layer(path, name_of(subject.model))
    entry: Any = subject.framework.entry(subject.model)
    while isinstance(entry, functools.partial):
        entry = entry.func
    if entry is not None and not inspect.isroutine(entry):
        entry = type(entry).__call__
    if (code := getattr(inspect.unwrap(entry), "__code__", None)) is None:
        with contextlib.suppress(OSError, TypeError):
            owner = type(subject.model)
            layer.file, layer.line = inspect.getsourcefile(owner), inspect.getsourcelines(owner)[1]
        return layer
    layer.file, layer.line = code.co_filename, code.co_firstlineno
    last = max(line or 0 for _, _, line in code.co_lines())
    own = {line: text for file, line, text in remarks if file == layer.file and layer.line <= line <= last}
    layer.clues = [
        f"line {line}: {linecache.getline(code.co_filename, line).strip()}  <- {text}" for line, text in own.items()
    ]
    return layer
