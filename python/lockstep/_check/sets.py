"""One report for several sets of inputs."""

from __future__ import annotations

from lockstep._inputs.feeds import SetInfo
from lockstep._report.report import Report, merge
from lockstep._report.results import Finding, Unjudged

# Why values of our own choosing may leave a result without a verdict.
_CONDITIONING = ("low-resolution", "beyond-noise", "edge", "overflow", "ill-conditioned")


def combine(reports: list[Report], sets: list[SetInfo]) -> Report:
    """From a report for each set."""
    has_ordinary_set = not all(info.extreme for info in sets)
    for report, info in zip(reports, sets, strict=True):
        for finding in report.findings:
            finding.data_set = info.number
            finding.earlier_data_sets = [sets[place].number for place in finding.earlier_data_sets]
        for choice in report.tokens.choices if report.tokens else ():
            choice.data_set = info.number
        if info.extreme and has_ordinary_set:
            _excuse_extremes(report, info)
    merged = merge(reports)
    merged.sets = sets
    for name in dict.fromkeys(name for info in sets for name in info.sizes):
        merged.coverage.sizes[name] = sorted({info.sizes[name] for info in sets if name in info.sizes})
    return merged


def _excuse_extremes(report: Report, info: SetInfo) -> None:
    """Extreme values are there to find wrong results. What they leave with none, the ordinary sets have judged."""

    def is_excused(finding: Finding) -> bool:
        # A runtime may check a range that the specification only implies, such as that of a ratio or a position.
        is_range_check = finding.failure == "refused" and finding.cause == "kernel"
        return is_range_check or (finding.verdict == "unchecked" and finding.kind in _CONDITIONING)

    for finding in filter(is_excused, report.findings):
        reason = f"in data set {info.number} ({info.purpose}), {finding.reason}"
        report.unjudged.append(
            Unjudged(finding.kind or "made-up-inputs", reason, finding.nodes, finding.evidence.tensor)
        )
    report.findings = [finding for finding in report.findings if not is_excused(finding)]
    doubted = {node.name for finding in report.findings for node in finding.details}
    for node in report.nodes:
        if node.verdict in ("unchecked", "failed") and node.name not in doubted:
            node.verdict = "ok"
    # The tolerance that a report quotes is for values like the user's.
    if all(finding.verdict not in ("wrong", "failed") for finding in report.findings):
        report.amplifier, report.amplification = None, 0.0
        for output in report.outputs:
            output.error = output.tolerance = 0.0
            output.drifts, output.verdict = False, "ok" if output.verdict == "unchecked" else output.verdict
