"""Runs a test case on a runtime, and compares with the outputs that the case stores."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from lockstep import _core
from lockstep._loading import to_model, to_path
from lockstep.checking import check
from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes import Runtime, RuntimeFailure

Outcome = Literal["passed", "unjudged", "unreadable", "failed", "wrong"]
_Values = Mapping[str, Any]


class Tolerance(NamedTuple):
    rtol: float
    atol: float


# What onnx's test runner allows. Many stored outputs were written to meet no more than this.
_SUITE = Tolerance(rtol=1e-3, atol=1e-7)


@dataclass
class Result:
    outcome: Outcome
    details: list[str] = field(default_factory=list)


def replay_case(folder: str, runtime: Runtime, fixed: Tolerance | None = None) -> Result:
    """Replays each data set. The tolerance is `fixed`, or that in the case's data.json, or else left to the oracle."""
    try:
        model = to_model(folder)
        data_sets = {
            os.path.basename(p): _core.load_data_set(p, model) for p in _core.data_set_folders(to_path(folder))
        }
        fixed = fixed or _stated_tolerance(os.path.join(folder, "data.json"))
        for inputs, _ in data_sets.values():
            if set(model.required_input_names) - set(inputs):
                model.check_feeds(inputs)
    except LockstepError as error:
        return Result("unreadable", [str(error)])
    if not data_sets:
        return Result("unjudged", ["it has no data set"])

    results = {}
    try:
        with runtime.prepare(_as_given(folder, model)) as session:
            for name, (inputs, stored) in data_sets.items():
                got = dict(zip(model.output_names, session.run(inputs), strict=False))
                results[name] = _judge(model, inputs, got, stored, fixed)
    except LimitError as error:
        return Result("unreadable", [str(error)])
    except RuntimeFailure as failure:
        return Result("failed", [f"the runtime {failure.kind}: {failure}"])
    outcomes = {result.outcome for result in results.values()}
    gravest: Outcome = "wrong" if "wrong" in outcomes else "unjudged" if "unjudged" in outcomes else "passed"
    return Result(gravest, [f"{name}: {line}" for name, result in results.items() for line in result.details])


def _as_given(folder: str, model: _core.Model) -> str | bytes:
    """The file itself, unless it is in a form that only Lockstep reads."""
    path = os.path.abspath(os.path.join(folder, "model.onnx"))
    if os.path.isfile(path):
        with open(path, "rb") as file:
            if file.read(1) == b"\x08":  # The key of the IR version, with which a protobuf file opens.
                return path
    return model.serialize()


def _stated_tolerance(path: str) -> Tolerance | None:
    if not os.path.exists(path):
        return None
    try:
        with open(path, "rb") as file:
            stated = json.load(file)
        if "rtol" not in stated and "atol" not in stated:
            return None
        return Tolerance(float(stated.get("rtol", _SUITE.rtol)), float(stated.get("atol", _SUITE.atol)))
    except (OSError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise LockstepError(f"{path}: it must be a JSON object whose rtol and atol are numbers ({error})") from None


def _judge(model: _core.Model, inputs: _Values, got: _Values, stored: _Values, fixed: Tolerance | None) -> Result:
    def beyond(tolerance: Tolerance) -> list[str]:
        return [line for name in stored for line in _differences(f"'{name}'", got.get(name), stored[name], tolerance)]

    if not stored:
        return Result("unjudged", ["it stores no outputs"])
    differences = beyond(fixed or Tolerance(0, 0))
    if not differences:
        return Result("passed")
    if fixed:
        return Result("wrong", [*differences, f"the tolerance is rtol={fixed.rtol:g}, atol={fixed.atol:g}"])

    ours, theirs = _oracle_on(model, inputs, got), _oracle_on(model, inputs, {**got, **stored})
    if ours == theirs == "right":
        return Result("passed")
    if ours == "wrong" and theirs != "wrong":
        return Result("wrong", [*differences, "rounding explains the stored outputs, but not the runtime's"])
    # The stored outputs are not exact, or the oracle cannot say. So hold the runtime to what their author relied on.
    if not (differences := beyond(_SUITE)):
        return Result("passed")
    if {ours, theirs} <= {"right", "open"}:
        return Result("unjudged", [*differences, "these outputs are random, or the specification leaves them open"])
    doubt = ["the oracle sides with the runtime, so suspect the stored outputs"] if ours == "right" else []
    return Result("wrong", differences + doubt)


def _oracle_on(model: _core.Model, inputs: _Values, outputs: _Values) -> Literal["right", "wrong", "open", "unknown"]:
    try:
        report = check(model, inputs, outputs=outputs)
    except LimitError:
        raise
    except LockstepError:
        return "unknown"
    if report.verdict in ("wrong", "failed"):
        return "wrong"
    if report.verdict == "incomplete":
        return "unknown"
    unspecified = any(finding.verdict == "unspecified" for finding in report.findings)
    return "open" if unspecified or not all(output.judged for output in report.outputs) else "right"


def _describe(value: Any) -> str:
    if isinstance(value, (list, dict)):
        return f"a {'sequence' if isinstance(value, list) else 'map'} of {len(value)}"
    if value is None:
        return "nothing"
    array = np.asarray(value)
    return f"{'string' if array.dtype.kind in 'OU' else array.dtype.name}[{','.join(map(str, array.shape))}]"


def _differences(where: str, got: Any, stored: Any, tolerance: Tolerance) -> Iterator[str]:
    """The first difference between two values, if there is one."""
    if isinstance(got, dict) and isinstance(stored, dict):
        if got.keys() != stored.keys():
            yield f"{where} has other keys than are stored"
            return
        got, stored = np.array([got[key] for key in stored]), np.array(list(stored.values()))
    if _describe(got) != _describe(stored):
        yield f"{where} is {_describe(got)}, but {_describe(stored)} is stored"
    elif isinstance(stored, list):
        items = (_differences(f"item {i} of {where}", got[i], stored[i], tolerance) for i in range(len(stored)))
        yield from next(filter(None, map(list, items)), ())
    elif stored is not None:
        yield from _differing_elements(where, np.asarray(got), np.asarray(stored), tolerance)


def _differing_elements(
    where: str, got: np.ndarray[Any, Any], stored: np.ndarray[Any, Any], tolerance: Tolerance
) -> Iterator[str]:
    if "float" in stored.dtype.name or stored.dtype.kind == "c":
        wide = np.complex128 if stored.dtype.kind == "c" else np.float64
        with np.errstate(all="ignore"):
            one, other = got.astype(wide), stored.astype(wide)
            out = ~np.isclose(one, other, *tolerance, equal_nan=True)
            errors = np.where(out, np.nan_to_num(np.abs(one - other), nan=np.inf), 0)
    else:
        errors = out = np.asarray(got != stored)
    if out.any():
        worst = np.unravel_index(np.argmax(errors), stored.shape)
        yield (
            f"{where} differs in {np.count_nonzero(out):,} of {stored.size:,} elements, "
            f"worst at [{','.join(map(str, worst))}]: got {got[worst]!s}, stored {stored[worst]!s}"
        )
