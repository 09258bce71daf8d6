"""The engine's check of a runtime, with what only the caller's side sees: loads, providers and an adapter's errors."""

from __future__ import annotations

import contextlib
import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, cast

from lockstep import _core
from lockstep._inputs.feeds import Feeds
from lockstep._process import system
from lockstep._report.report import Report, from_engine
from lockstep._report.results import GRAVITY, Unjudged, without_iterations
from lockstep.runtimes import AdapterError, Runtime, RuntimeFailure, Session
from lockstep.runtimes.isolated import IsolatedRuntime

_MOST_EARLY_BYTES = 1 << 30


def check_sets(model: _core.Model, sets: Sequence[Feeds], runtime: Runtime, **options: Any) -> list[Report]:
    """A report for each set. The first has the count of all their loads."""
    watched = _WatchedRuntime(runtime)
    with _loading_early(runtime, model, options.get("source")):
        reports = [from_engine(raw) for raw in _core.check(model, list(sets), watched, **options)]
    for report in reports:
        _name_providers(report, watched.providers)
        _spare_the_runtime(report, watched.adapter_errors)
        _name_converter(report, runtime)
    reports[0].loads = watched.loads
    return reports


def _loading_early(
    runtime: Runtime, model: _core.Model, source: str | bytes | None
) -> contextlib.AbstractContextManager[None]:
    """Has a worker load the file during the oracle's first run, where there is memory for both."""
    has_room = model.weight_bytes <= min(_MOST_EARLY_BYTES, system.machine_memory() // 16)
    if isinstance(runtime, IsolatedRuntime) and isinstance(source, str) and has_room:
        return runtime.loading(source)
    return contextlib.nullcontext()


class _WatchedSession(Session):
    def __init__(self, session: Session, owner: _WatchedRuntime) -> None:
        self._session = session
        self._owner = owner

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        with self._owner.noting_errors():
            # The engine lends its own tensors, and a runtime in this process may write to its inputs.
            return self._session.run(feeds if self._owner.is_isolated else copy.deepcopy(feeds))

    def close(self) -> None:
        self._session.close()


class _WatchedRuntime:
    """All that the engine asks of a runtime, passed on."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self.is_isolated = isinstance(runtime, IsolatedRuntime)
        self.loads = 0
        self.providers: dict[tuple[str, str], list[str]] = {}
        """By a node's name and operator: who had it in each session without optimisation."""
        self.adapter_errors: set[str] = set()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._runtime, name)

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        self.loads += 1
        nodes: list[tuple[str, str, list[str]]] = []
        if not optimize and self._runtime.has_placement():
            model, nodes = _with_names(model)
        with self.noting_errors():
            session = self._runtime.prepare(model, optimize=optimize, level=level, disabled=disabled)
        # Whether anybody can say who runs the model is asked of the whole, and reported there.
        with contextlib.suppress(RuntimeFailure):
            told = session.providers() if nodes else {}
            for name, operator, outputs in nodes:
                if provider := next(filter(None, map(told.get, [name, *outputs])), None):
                    self.providers.setdefault((name, operator), []).append(provider)
        return _WatchedSession(session, self)

    @property
    def runs_ahead(self) -> bool:
        # The providers of the nodes are asked of a session that has loaded.
        return self.is_isolated and self._runtime.runs_ahead and not self._runtime.has_placement()

    def start(self, model: bytes | str, feeds: dict[str, Any], *, optimize: bool) -> Session:
        self.loads += 1
        with self.noting_errors():
            return _WatchedSession(cast(IsolatedRuntime, self._runtime).start(model, feeds, optimize=optimize), self)

    @contextlib.contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except AdapterError as error:
            self.adapter_errors.add(error.message)
            raise


def _with_names(model: bytes | str) -> tuple[bytes | str, list[tuple[str, str, list[str]]]]:
    """Gives each node the name that it has in reports, since a runtime tells of its nodes by name. A file stays."""
    import onnx

    is_file = isinstance(model, str)
    proto = (
        onnx.load(model, "protobuf", load_external_data=False)
        if isinstance(model, str)
        else onnx.load_from_string(model)
    )
    taken = {node.name for node in proto.graph.node}
    for node in proto.graph.node:
        label = next(filter(None, node.output), "")
        if not node.name and isinstance(label, str) and label not in taken:
            node.name = label
    nodes = [(node.name, node.op_type, list(node.output)) for node in proto.graph.node]
    return proto.SerializeToString() if "" in taken and not is_file else model, nodes


def _name_converter(report: Report, runtime: Runtime) -> None:
    """A runtime that reads no ONNX is judged together with its converter."""
    for finding in report.findings:
        if finding.verdict in ("wrong", "failed", "imprecise"):
            finding.converter = runtime.environment().get("converter")


def _name_providers(report: Report, providers: dict[tuple[str, str], list[str]]) -> None:
    """A node is judged in the first session that has it. Namesakes in several bodies cannot be told apart."""
    namesakes = Counter((node.name, node.op_type) for node in report.nodes)
    for node in report.nodes:
        seen = providers.get((node.name, node.op_type), [])
        if seen and (namesakes[node.name, node.op_type] == 1 or len(set(seen)) == 1):
            node.provider = seen[0]
    by_path = {node.path: node.provider for node in report.nodes}
    for finding in report.findings:
        # An optimiser makes other nodes, which may go elsewhere.
        for info in finding.details if finding.cause == "kernel" else ():
            info.provider = by_path.get(without_iterations(info.path))


def _spare_the_runtime(report: Report, adapter_errors: set[str]) -> None:
    """What the adapter could not hand over, the runtime has neither passed nor failed."""
    spared = set()
    for finding in report.findings:
        if finding.failure == "refused" and (finding.reason or "").startswith(tuple(adapter_errors)):
            finding.verdict, finding.kind = "unchecked", "adapter"
            finding.cause = finding.failure = finding.level = finding.reproducer = None
            finding.rewrites = []
            report.unjudged.append(Unjudged("adapter", finding.reason or "", finding.nodes))
            spared |= {without_iterations(info.path) for info in finding.details}
    failed = {without_iterations(info.path) for each in report.findings if each.failure for info in each.details}
    for node in report.nodes:
        if node.verdict == "failed" and node.path in spared - failed:
            node.verdict = "unchecked"
    report.findings.sort(key=lambda finding: -GRAVITY[finding.verdict])
