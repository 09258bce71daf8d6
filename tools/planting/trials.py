"""From a seed to a trial: a graph, a runtime or a copy, and the way in which Lockstep is asked about them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import lockstep
from faults import Feeds, exposing
from planting.builder import Array, pick
from planting.faults import DAMAGES, Fault, Wiring, damage
from planting.graphs import Graph, computed_tensors, enlarge, random_graph
from planting.runtimes import COPIES, DEVICES, RUNTIMES, Subject, onnx_runtime
from planting.surroundings import COVERS, SURROUNDINGS
from planting.truth import Truth, all_tensors

_RECORDINGS = ["recorded outputs", "recorded some", "recorded all"]
_MODES = ["live"] * 6 + ["recorded outputs", *_RECORDINGS] + ["diff"] * 2
_LIVE_FAULTS = ["kernel", "kernel", "fusion", "fusion", "fusion", "hidden fusion", "neighbours", "neighbours"]
_GRAPHS = 500  # Drawn for one seed at most. Nearly always one of the first few will do.
_FAULTS_PER_GRAPH = 8


@dataclass(frozen=True)
class Factors:
    """What is crossed. These are drawn once for a seed, so that drawing a graph again favours none of them."""

    mode: str
    fault: str  # "none" in an honest trial.
    surrounding: str
    dtype: str
    runtime: str  # In a diff, the kind of copy.
    size: str


@dataclass
class Trial:
    factors: Factors
    details: str
    model: onnx.ModelProto
    feeds: Feeds
    judge: Callable[[], Any]  # Asks Lockstep, and returns its report.

    def __str__(self) -> str:
        f = self.factors
        return f"{f.mode}, {f.runtime}, {f.dtype}, {f.size}, {len(self.model.graph.node)} nodes: {self.details}"


def _factors(rng: np.random.Generator, faulty: bool) -> Factors:
    mode = pick(rng, _MODES)
    dtype = pick(rng, ["float32"] * 3 + ["float16"] * 2 + ["float64"])
    runtime = pick(rng, ["onnxruntime", *RUNTIMES])
    if mode == "diff":
        runtime = "edited" if faulty else pick(rng, list(COPIES))
    elif not faulty and dtype == "float32" and rng.random() < 0.35:
        runtime = pick(rng, list(DEVICES))
    # A recording of every tensor stops all fusions, and a copy has none.
    faults = {"live": _LIVE_FAULTS, "recorded all": ["kernel"], "diff": ["kernel"]}.get(mode, ["kernel", "fusion"])
    fault = pick(rng, faults) if faulty else "none"
    return Factors(
        mode, fault, pick(rng, list(SURROUNDINGS)), dtype, runtime, "large" if rng.random() < 0.03 else "tiny"
    )


def _graph(rng: np.random.Generator, factors: Factors, cover: str | None, least_layers: int = 1) -> Graph:
    table = factors.size == "large" or rng.random() < 0.05
    return random_graph(rng, factors.dtype, factors.surrounding, cover=cover, table=table, least_layers=least_layers)


def _shown(rng: np.random.Generator, mode: str, model: onnx.ModelProto) -> list[str]:
    """The tensors that Lockstep is given, or that it compares."""
    outputs = [output.name for output in model.graph.output]
    share = {"recorded some": 0.25, "recorded all": 1}.get(mode, 0)
    return outputs + [name for name in computed_tensors(model) if name not in outputs and rng.random() < share]


def _record(subject: Subject, graph: Graph, names: list[str]) -> dict[str, Array]:
    return dict(zip(names, subject(exposing(graph.model, names), graph.feeds, True), strict=True))


def _trial(
    factors: Factors,
    details: str,
    graph: Graph,
    subject: Subject,
    recorded: dict[str, Array],
    copy: Callable[[onnx.ModelProto], onnx.ModelProto],
) -> Trial:
    model, feeds = graph.model, graph.feeds
    if factors.size == "large":
        enlarge(model)
    if factors.mode == "diff":
        judge: Callable[[], Any] = partial(lockstep.diff, model, copy(model), feeds)
    elif factors.mode == "live":
        judge = partial(lockstep.check, model, feeds, subject.for_check(), threads=1)
    else:
        judge = partial(lockstep.check, model, feeds, outputs=recorded, threads=1)
    return Trial(factors, details, model, feeds, judge)


def _subject(factors: Factors) -> Subject:
    return Subject("onnxruntime" if factors.mode == "diff" else factors.runtime)


@np.errstate(all="ignore")
def honest_trial(seed: int) -> Trial:
    """A trial in which nothing is wrong."""
    rng = np.random.default_rng([0, seed])
    factors = _factors(rng, faulty=False)
    subject = _subject(factors)
    for _ in range(_GRAPHS):
        graph = _graph(rng, factors, pick(rng, list(COVERS)) if rng.random() < 0.1 else None)
        right = all_tensors(graph.model, graph.feeds)
        results = [right[output.name] for output in graph.model.graph.output]
        if not all(result.size and np.isfinite(result).mean() >= 0.25 for result in results):
            continue
        if factors.runtime in DEVICES and _leaves_range(_record(subject, graph, list(right)), right):
            continue
        recorded = _record(subject, graph, _shown(rng, factors.mode, graph.model))
        return _trial(factors, graph.variant, graph, subject, recorded, lambda m: COPIES[factors.runtime](m, rng))
    raise AssertionError(f"seed {seed} gives no honest trial of {factors}")


def _leaves_range(got: dict[str, Array], right: dict[str, Array]) -> bool:
    """A device that overflows on a model has not merely rounded it."""
    return any(np.sum(~np.isfinite(got[name])) > np.sum(~np.isfinite(right[name])) for name in right)


@np.errstate(all="ignore")
def faulty_trial(seed: int) -> Trial:
    """A trial with one gross fault, which shows in what Lockstep is given or can ask for."""
    rng = np.random.default_rng([1, seed])
    factors = _factors(rng, faulty=True)
    cover = pick(rng, list(COVERS)) if factors.fault == "hidden fusion" else None
    size = {"kernel": 1, "neighbours": pick(rng, [2, 2, 3, 4])}.get(factors.fault, int(rng.integers(2, 13)))
    # Four roundings of the model's type. A recording may come from a device, which may compute in bfloat16.
    jitter = 2.0**-8 if factors.mode in _RECORDINGS else 2 * float(np.finfo(np.dtype(factors.dtype)).eps)
    for _ in range(_GRAPHS):
        graph = _graph(rng, factors, cover, least_layers=1 + size // 2)
        truth = Truth(graph.model, graph.feeds, jitter, rng)
        wiring, position = Wiring(graph.model), pick(rng, ["before", "inside", "after"])
        for _ in range(_FAULTS_PER_GRAPH):
            kind = pick(rng, DAMAGES)
            fault = _fault(rng, factors, graph, truth, wiring, size, position, kind)
            if fault is None:
                continue
            subject = replace(_subject(factors), fault=fault)
            try:
                if not _is_gross_itself(fault, graph, truth, _subject(factors)):
                    continue
                recorded = _record(subject, graph, _shown(rng, factors.mode, graph.model))
            except (Fail, InvalidArgument):  # The damage broke a later node, and a crash tests no judgement.
                continue
            if cover or factors.mode != "live":
                shows = truth.any_gross(recorded, _record(_subject(factors), graph, list(recorded)))
                if shows == bool(cover):
                    continue
            details = f"{factors.fault} fault, {kind}, in {fault.node} ({wiring.nodes[fault.node].op_type})"
            details += f" with {' '.join(fault.group)}" if size > 1 else ""
            details += f" behind {cover}" if cover else ""
            details += f"; {graph.variant} {position} it" if factors.surrounding != "none" else ""
            return _trial(factors, details, graph, subject, recorded, partial(fault.planted, optimize=True))
    raise AssertionError(f"seed {seed} gives no gross fault of {factors}")


def _fault(
    rng: np.random.Generator,
    factors: Factors,
    graph: Graph,
    truth: Truth,
    wiring: Wiring,
    size: int,
    position: str,
    kind: str,
) -> Fault | None:
    """A fault among `size` nodes, with the surrounding at that position from it. None if there is no such place."""
    fused = "fusion" in factors.fault
    places = {node.name: place for place, node in enumerate(graph.model.graph.node)}
    for name in rng.permutation(list(wiring.nodes)).tolist():
        outputs = wiring.nodes[name].output
        if graph.covered and graph.covered not in outputs:
            continue
        group = (wiring.fusion if fused else wiring.neighbourhood)(name, size, rng)
        if group is None or _position(graph.surrounding, [places[member] for member in group]) != position:
            continue
        port = int(rng.integers(len(outputs)))
        right = truth.right[outputs[port]]
        if right.size and (change := damage(kind, right, outputs[port] in truth.varying, rng)):
            return Fault(wiring, name, port, change, group, fused)
    return None


def _position(surrounding: range, places: list[int]) -> str:
    if any(place in surrounding for place in places):
        return "inside"
    return "before" if surrounding.stop <= max(places) else "after"


def _is_gross_itself(fault: Fault, graph: Graph, truth: Truth, subject: Subject) -> bool:
    """Also on the subject, which may pass on a NaN that ONNX Runtime drops, and then leaves nothing to damage."""
    tensor = fault.wiring.nodes[fault.node].output[fault.port]
    faulty = exposing(fault.planted(graph.model, True), [tensor])
    (got,), (own,) = (run(faulty, graph.feeds, False) for run in (onnx_runtime, subject))
    return truth.is_gross(tensor, got) and truth.is_gross(tensor, own)
