"""What a check of an export finds."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lockstep import _core
from lockstep._check.judging import decide
from lockstep._model.loading import to_model
from lockstep._report import coverage, text
from lockstep._report.report import Report
from lockstep._report.results import Finding, Verdict
from lockstep._util.files import to_path
from lockstep._util.text import counted, file_name, paragraphs

if TYPE_CHECKING:
    import onnx


@dataclass
class Layer:
    """The innermost layer that fails alone."""

    path: str
    """Such as `blocks.0.attention`. The model itself has the path ""."""
    class_name: str
    file: str | None = None
    line: int | None = None
    """Where the function that it runs is defined."""
    clues: list[str] = field(default_factory=list)
    """The lines of that function at which the exporter warned or raised."""

    def __str__(self) -> str:
        place = f", {self.file}:{self.line}" if self.file else ""
        return f"{repr(self.path) if self.path else 'the model itself'} ({self.class_name}{place})"


@dataclass
class ExportFinding(Finding):
    """A finding at one opset. In the evidence against an exporter, `got` is the graph's and `right` the model's."""

    exporter: str = ""
    opset: int | None = None
    trial: str | None = None
    """The inputs that show it, unless the given ones do."""
    layer: Layer | None = None

    @classmethod
    def of(cls, finding: Finding, **more: Any) -> ExportFinding:
        return cls(**{part.name: getattr(finding, part.name) for part in dataclasses.fields(finding)} | more)


@dataclass
class OpsetResult:
    """One export."""

    exporter: str
    opset: int | None
    """As asked for; or, if none was, as it came back."""
    findings: list[ExportFinding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    model: onnx.ModelProto | None = field(default=None, repr=False)
    exporter_report: Report | None = field(default=None, repr=False)
    runtime_report: Report | None = field(default=None, repr=False)
    data_sets: list[tuple[dict[str, Any], list[Any]]] = field(default_factory=list, repr=False)
    """The graph's feeds and the framework's outputs, which a finding's `data_set` counts."""

    @property
    def verdict(self) -> Verdict:
        return decide(finding.verdict for finding in self.findings)

    @property
    def title(self) -> str:
        opset = "the default opset" if self.opset is None else f"opset {self.opset}"
        return f"{opset}, {self.exporter}" if self.exporter else opset


@dataclass(repr=False)
class ExportReport(Report):
    """The result of `check_export`. Its findings are those of all its results."""

    findings: list[ExportFinding] = field(default_factory=list)  # type: ignore[assignment]
    framework: str = ""
    results: list[OpsetResult] = field(default_factory=list)
    trials: list[str] = field(default_factory=list)
    """The inputs that were tried besides the given ones."""
    warnings: list[str] = field(default_factory=list)

    @property
    def layer(self) -> Layer | None:
        """The layer of the gravest finding that has one."""
        return next((finding.layer for finding in self.findings if finding.layer), None)

    def to_dict(self) -> dict[str, Any]:
        results = [{"exporter": r.exporter, "opset": r.opset, "verdict": r.verdict} for r in self.results]
        return Report.to_dict(dataclasses.replace(self, results=[])) | {"results": results}

    def save(self, folder: str | os.PathLike[str]) -> list[str]:
        """Writes a test case with its HTML report for each export that did not pass, and returns their folders."""
        return _save(self, folder)

    def __str__(self) -> str:
        return paragraphs(
            [f"{self.verdict.upper()}  {self.model} from {self.framework} on {self.runtime}: {self._gist()}"],
            [f"  {result.title}: {_state(result)}" for result in self.results],
            *self._finding_sections(),
            [f"  {line}" for line in self._footnotes()],
        )

    __repr__ = __str__

    def _gist(self) -> str:
        if self.verdict == "ok":
            return "the graph matches the model, and the runtime the graph"
        verdict = "unchecked" if self.verdict == "incomplete" else self.verdict
        causes = {finding.cause for finding in self.findings if finding.verdict == verdict}
        count = sum(result.verdict == self.verdict for result in self.results)
        share = f"{count} of {counted(len(self.results), 'export')}"
        if verdict == "unchecked":
            return f"{share} could not be checked in full"
        parties = sorted({"the exporter" if cause == "exporter" else "the runtime" for cause in causes if cause})
        return f"{share}, through {' and '.join(parties)}" if parties else share

    def _finding_sections(self) -> Iterator[list[str]]:
        """A finding that several exports share is shown once."""
        shared: dict[tuple[str, ...], list[str]] = {}
        for result in self.results:
            for finding in result.findings:
                shared.setdefault(tuple(finding_lines(finding)), []).append(result.title)
        for lines, titles in shared.items():
            where = [f"  at {'; '.join(dict.fromkeys(titles))}"] if self.results[1:] else []
            yield [f"  {line}" for line in (*lines, *where)]

    def _footnotes(self) -> Iterator[str]:
        yield from (f"Warning: {warning}" for warning in self.warnings)
        if self.trials:
            yield f"Also tried: {'; '.join(dict.fromkeys(self.trials))}."
        yield from self.notes
        if self.verdict not in ("wrong", "failed"):
            yield from coverage.lines(self)


def _state(result: OpsetResult) -> str:
    causes = sorted(
        {finding.cause for finding in result.findings if finding.cause and finding.verdict != "unspecified"}
    )
    nodes = f", {counted(len(result.model.graph.node), 'node')}" if result.model else ""
    return result.verdict + (f" ({', '.join(causes)})" if causes else "") + nodes


def finding_lines(finding: ExportFinding) -> Iterator[str]:
    # The user's own tolerance is in the reason, and it is no demand that the two be equal.
    asked = finding.kind == "tolerance"
    lines = list(text.finding_lines(finding))
    yield from lines[:-1] if asked else lines
    yield from (f"  {line}" for line in context_lines(finding))


def context_lines(finding: ExportFinding) -> Iterator[str]:
    """What an export's finding has that others lack."""
    if finding.trial:
        frozen = ", but not with the given inputs" if finding.cause == "exporter" else ""
        yield f"with {finding.trial}{frozen}"
    if finding.layer:
        yield f"in {finding.layer}"
        yield from (f"  {clue}" for clue in finding.layer.clues)


def _save(report: ExportReport, folder: str | os.PathLike[str]) -> list[str]:
    """The expected outputs are the framework's. An export that raised leaves its reports alone."""
    from lockstep._check import artifacts  # Jinja is slow to import.
    from lockstep.export import graphs

    written = []
    for result in report.results:
        if result.verdict == "ok":
            continue
        name = file_name(f"{report.model[:30]}_{result.exporter}_{result.opset or 'default'}")
        alone = dataclasses.replace(report, findings=result.findings, results=[result])
        context = [f"{f.verdict}: {line.strip()}" for f in result.findings for line in context_lines(f)]
        page = dataclasses.replace(
            result.runtime_report or Report(runtime=report.runtime),
            model=f"{report.model} ({result.title})",
            findings=list(result.findings),
            notes=[*context, *report.warnings, *report.notes],
        )
        if result.model is not None:
            saved, names = graphs.Saved(result.model), [output.name for output in result.model.graph.output]
            sets = [(feeds, dict(zip(names, outputs, strict=False))) for feeds, outputs in result.data_sets]
            message = saved.source if isinstance(saved.source, bytes) else None
            _core.save_test_case(to_model(saved.source), sets, to_path(os.path.join(folder, f"test_{name}")), message)
        written.append(artifacts.write_reports(alone, page, name, folder))
    return written
