"""The framework against the oracle.

Three roundings lie between the two, and each is measured only if those before it do not explain the difference:
that of the graph's nodes, which the engine estimates; the framework's own, against its run in float64; and that of the
constants which the exporter wrote as float32.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from lockstep.checking import check
from lockstep.errors import LimitError, LockstepError
from lockstep.evaluator import Evaluator
from lockstep.export import graphs
from lockstep.export.variations import Array, finfo, is_float
from lockstep.report import Evidence, Finding, Worst

# A measured difference is a sample or a few of a rounding error, not its bound. An element whose own samples happen to
# be small gets its tensor's median instead, and the largest of a million normal errors is 7 times their median.
_MARGIN = 8
# Pairs of runs. Each constant goes up in one of a pair and down in the other, so a lone threshold is always crossed.
_NUDGES = 3


@dataclass(frozen=True)
class Tolerance:
    rtol: float
    atol: float


@dataclass
class Judgement:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ran: bool = True
    """Whether the graph can be run on these inputs at all."""

    @property
    def wrong(self) -> bool:
        return any(finding.verdict == "wrong" for finding in self.findings)

    @property
    def differs(self) -> bool:
        """A named cause, such as a one-pass variance, may well be the framework's own."""
        return any(finding.verdict in ("wrong", "imprecise") for finding in self.findings)


class Judge:
    """Judges what a framework gave for one set of inputs. In the evidence, `got` is the graph's value."""

    def __init__(self, model: onnx.ModelProto, message: bytes, feeds: dict[str, Any], outputs: Sequence[Any]) -> None:
        self._model, self._message, self._feeds = model, message, feeds
        # A sequence of maps with the same keys, as ZipMap makes, is held as a table.
        self._keys = {k: keys for k, output in enumerate(outputs) if (keys := _common_keys(output))}
        self._outputs = self._as_tables(outputs)
        self._names = [info.name for info in model.graph.output]

    def judge(self, wide: Callable[[], Sequence[Any] | None], tolerance: Tolerance | None = None) -> Judgement:
        if len(self._outputs) != len(self._names):
            return _wrong(f"the graph has {len(self._names)} outputs, but the model gives {len(self._outputs)}")
        for info, output in zip(self._model.graph.output, self._outputs, strict=True):
            if difference := _differs_from_declared(info, output):
                return _wrong(difference, info.name)
        try:
            first = self._against_oracle(self._outputs)
            if any(finding.verdict == "wrong" and finding.evidence.worst is None for finding in first.findings):
                return self._in_our_words(first)
            judgement = self._allowing_for_rounding(first, wide) if first.differs else first
            return self._in_our_words(judgement) if tolerance is None else self._within(tolerance, judgement)
        except LimitError:
            raise
        except LockstepError as error:
            return _wrong(f"the graph cannot run: {error}", ran=False)

    @cached_property
    def exact(self) -> list[Any]:
        return self._run_exactly(self._message)

    def _run_exactly(self, model: onnx.ModelProto | bytes) -> list[Any]:
        return self._as_tables(Evaluator(model, exact=True).run(None, self._feeds), np.float64)

    def _as_tables(self, outputs: Sequence[Any], dtype: type = np.float32) -> list[Any]:
        tables = list(outputs)
        for k, keys in self._keys.items():
            if k < len(tables) and set(_common_keys(tables[k])) == set(keys):
                tables[k] = np.array([[row[key] for key in keys] for row in tables[k]], dtype)
        return tables

    def _against_oracle(self, outputs: Sequence[Any]) -> Judgement:
        recorded = dict(zip(self._names, outputs, strict=True))
        for k, keys in self._keys.items():
            recorded[self._names[k]] = [dict(zip(keys, row, strict=True)) for row in outputs[k].tolist()]
        report = check(self._message, [self._feeds], outputs=[recorded])
        return Judgement(report.findings, report.notes)

    def _allowing_for_rounding(self, first: Judgement, run_wide: Callable[[], Sequence[Any] | None]) -> Judgement:
        if any(finding.verdict == "unchecked" for finding in first.findings) and not self._can_run_whole():
            return first
        allowances = [np.zeros(np.shape(output)) if _is_floats(output) else None for output in self._outputs]
        wide = self._as_tables(run_wide() or ())
        if len(wide) == len(self._outputs) and all(map(_alike, wide, self._outputs)):
            with np.errstate(over="ignore"):
                rounded = [w.astype(y.dtype) if _is_floats(y) else w for w, y in zip(wide, self._outputs, strict=True)]
            if not (judgement := self._against_oracle(rounded)).differs:
                judgement.notes.append("The framework rounds more than the graph does; in float64 it agrees with it.")
                return judgement
            # A constant that was folded carries the framework's rounding into the graph, which then lies between both.
            for allowance, output, precise in zip(allowances, self._outputs, wide, strict=True):
                if allowance is not None:
                    allowance += _allowance(_own_rounding(output, precise))

        runs = self._with_nudged_constants()
        outputs = list(self._outputs)
        for k, (allowance, output, exact) in enumerate(zip(allowances, self._outputs, self.exact, strict=True)):
            others = [run[k] for run in runs if _alike(run[k], exact)]
            if allowance is not None and _alike(output, exact):
                if others:
                    allowance += _allowance(np.max([_distance(other, exact) for other in others], axis=0))
                outputs[k] = _moved_towards(output, exact, allowance)
            elif isinstance(output, np.ndarray) and others and _alike(output, exact):
                outputs[k] = np.where(np.any([other == output for other in others], axis=0), exact, output)
        judgement = self._against_oracle(outputs)
        if judgement.differs and not first.wrong:
            return first
        if not judgement.differs:
            judgement.notes.append("The graph differs from the model only by the rounding of its constants.")
        for finding in judgement.findings:
            self._restore(finding.evidence, allowances)
        return judgement

    def _can_run_whole(self) -> bool:
        with contextlib.suppress(LockstepError):
            return bool(self.exact)
        return False

    def _with_nudged_constants(self) -> list[list[Any]]:
        runs = []
        for seed in range(_NUDGES):
            for sign in (1, -1):
                with contextlib.suppress(LockstepError):  # A scale that is nudged can change a shape.
                    runs.append(self._run_exactly(graphs.nudged(self._model, seed, sign)))
        return runs

    def _restore(self, evidence: Evidence, allowances: Sequence[Array | None]) -> None:
        """Puts the framework's own value back into evidence that was taken from a moved one."""
        if evidence.worst is None or evidence.tensor not in self._names:
            return
        k, index = self._names.index(evidence.tensor), tuple(evidence.worst.index)
        if (allowance := allowances[k]) is not None and k not in self._keys:
            evidence.worst.got = str(self._outputs[k][index])
            evidence.worst.error = float(_distance(self._outputs[k][index], self.exact[k][index]))
            evidence.worst.bound += float(allowance[index])

    def _in_our_words(self, judgement: Judgement) -> Judgement:
        """The engine takes the graph to be right. Of an export, the model is."""
        for finding in judgement.findings:
            if finding.verdict not in ("wrong", "imprecise"):
                continue
            finding.cause = "exporter"
            if worst := finding.evidence.worst:
                worst.got, worst.right = worst.right, worst.got
            elif finding.reason and finding.reason.startswith("got "):
                model, _, graph = finding.reason.removeprefix("got ").partition(", but the right result is ")
                finding.reason = f"the graph gives {graph}, but the model {model}"
        return judgement

    def _within(self, tolerance: Tolerance, derived: Judgement) -> Judgement:
        """The user's bound decides, and ours only says whether the exporter is to blame."""
        unchecked = [finding for finding in derived.findings if finding.verdict == "unchecked"]
        if unchecked or not all(isinstance(output, np.ndarray) for output in self._outputs):
            return self._in_our_words(derived)
        for name, output, exact in zip(self._names, self._outputs, self.exact, strict=True):
            if _is_floats(output):
                with np.errstate(over="ignore"):
                    exact = exact.astype(output.dtype)
                size = np.abs(np.nan_to_num(output.astype(np.float64), posinf=0, neginf=0))
                errors, bounds = _distance(exact, output), tolerance.atol + tolerance.rtol * size
            else:
                errors, bounds = np.asarray(output != exact, np.float64), np.zeros(output.shape)
            if out := int(np.count_nonzero(errors > bounds)):
                at = np.unravel_index(np.argmax(errors - bounds), output.shape)
                worst = Worst(list(map(int, at)), str(exact[at]), str(output[at]), float(errors[at]), float(bounds[at]))
                reason = f"past rtol={tolerance.rtol:g} and atol={tolerance.atol:g}"
                finding = Finding("wrong", "exporter", reason, evidence=Evidence(name, list(output.shape), out, worst))
                if not derived.wrong:
                    finding.cause, finding.reason = None, f"{reason}, though rounding explains it"
                return Judgement([finding])
        return Judgement()


def _wrong(reason: str, tensor: str | None = None, *, ran: bool = True) -> Judgement:
    return Judgement([Finding("wrong", "exporter", reason, evidence=Evidence(tensor))], ran=ran)


def _differs_from_declared(info: onnx.ValueInfoProto, output: Any) -> str | None:
    """This holds even for an output whose values cannot be judged."""
    dtype = graphs.element_type(info)
    if not isinstance(output, np.ndarray) or dtype is None:
        return None
    graph, model = ("string" if kind.kind in "OUS" else kind.name for kind in (dtype, output.dtype))
    return None if graph == model else f"the graph gives {graph}, but the model {model}"


def _common_keys(value: Any) -> list[Any]:
    if not (isinstance(value, list) and value and all(isinstance(row, dict) for row in value)):
        return []
    return list(value[0]) if all(row.keys() == value[0].keys() for row in value) else []


def _is_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_float(value)


def _alike(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return first.shape == second.shape and is_float(first) == is_float(second)
    return type(first) is type(second)


def _distance(first: Any, second: Any) -> Array:
    """Equal infinities and two NaNs are at no distance; otherwise what is not finite is infinitely far."""
    a, b = np.asarray(first, np.float64), np.asarray(second, np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        distance = np.abs(a - b)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.where(np.isnan(distance), np.inf, distance))


def _own_rounding(output: Array, precise: Array) -> Array:
    """Where less than half the digits agree, the float64 run went another way, and measures nothing."""
    distance = _distance(output, precise)
    largest = np.max(np.abs(precise.astype(np.float64)), where=np.isfinite(precise), initial=0)
    return np.where(distance <= np.sqrt(float(finfo(output.dtype).eps)) * largest, distance, 0)


def _allowance(measured: Array) -> Array:
    measured = np.where(np.isfinite(measured), measured, 0)
    allowance: Array = _MARGIN * np.maximum(measured, np.median(measured) if measured.size else 0)
    return allowance


def _moved_towards(output: Array, exact: Array, allowance: Array) -> Array:
    wide = output.astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        step = np.clip(exact - wide, -allowance, allowance)
        return np.asarray(np.where(np.isfinite(exact) & np.isfinite(wide), wide + step, wide)).astype(output.dtype)
