"""What a verdict is worth, in words: how fine the check was, what it left out, and who ran the nodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from lockstep._report.results import Account, OutputResult, Results, Unjudged
from lockstep._util.text import counted

# So many keep each line to two or three rows of a terminal.
_MOST_OUTPUTS = 4
_MOST_REASONS = 3
_LONGEST_REASON = 160


def lines(report: Results) -> Iterator[str]:
    """The terminal's account. The JSON and the page have it in full."""
    if report.outputs:
        yield f"Resolution (the smallest relative fault that would show): {_resolutions(report.outputs)}"
    if report.unjudged:
        yield f"Not judged: {_unjudged(report.unjudged)}"
    if sentences := facts(report):
        yield sentences


def facts(report: Results) -> str:
    """Whether all was judged, how many nodes were screened, and who ran them."""
    is_whole = report.outputs and not (report.unjudged or report.unreached) and report.verdict in ("ok", "imprecise")
    sentences = ["Nothing went unjudged." if is_whole else "", _screening(report), _placement(report)]
    sentences.append(f"The runtime loaded {counted(report.loads, 'model')}." if report.loads else "")
    return " ".join(filter(None, sentences))


def resolution(output: OutputResult) -> str:
    """Such as `3.1e-06`, `12%` or `none`."""
    if output.resolution >= 1:
        return "none"
    if output.resolution == 0:
        return "any"
    return f"{output.resolution:.1e}" if output.resolution < 0.01 else f"{100 * output.resolution:.3g}%"


def _resolutions(outputs: list[OutputResult]) -> str:
    """The coarsest first, and last the outputs that say nothing."""
    blind = [output for output in outputs if output.resolution >= 1]
    coarsest = sorted((output for output in outputs if output.resolution < 1), key=lambda output: -output.resolution)
    shown = [f"{resolution(output)} in '{output.name}'" for output in coarsest[:_MOST_OUTPUTS]]
    if rest := coarsest[_MOST_OUTPUTS:]:
        shown.append(f"at worst {resolution(rest[0])} in {counted(len(rest), 'more output')}")
    if blind:
        shown.append("none would in " + (counted(len(blind), "output") if blind[1:] else f"'{blind[0].name}'"))
    return ", ".join(shown)


def _unjudged(entries: list[Unjudged]) -> str:
    """Each kind of gap once. Past the first few, a kind goes by its code."""
    kinds: dict[str, list[Unjudged]] = {}
    for entry in entries:
        kinds.setdefault(entry.kind or entry.reason, []).append(entry)
    parts = []
    for place, (kind, group) in enumerate(kinds.items()):
        first, *others = dict.fromkeys(entry.reason for entry in group)
        why = kind if place >= _MOST_REASONS else first
        why = why if len(why) <= _LONGEST_REASON else why[:_LONGEST_REASON] + "..."
        why += f", and {counted(len(others), 'like reason')}" if others and place < _MOST_REASONS else ""
        parts.append(f"{what} ({why})" if (what := extent(group)) else why)
    return "; ".join(parts)


def extent(entries: list[Unjudged]) -> str:
    """What they cover together, such as `3 elements of 'y'` or `12 nodes`, or nothing."""
    nodes = list(dict.fromkeys(name for entry in entries for name in entry.nodes))
    tensors = list(dict.fromkeys(entry.tensor for entry in entries if entry.tensor))
    if tensors and len(nodes) <= len(tensors):
        place = f"'{tensors[0]}'" if len(tensors) == 1 else counted(len(tensors), "tensor")
    else:
        place = f"the node '{nodes[0]}'" if len(nodes) == 1 else counted(len(nodes), "node") if nodes else ""
    elements = sum(entry.elements for entry in entries)
    return " of ".join(filter(None, [counted(elements, "element") if elements else "", place]))


def _screening(report: Results) -> str:
    """A sentence, or nothing where there is no fusion to look for."""
    if not report.screened:
        return "No node was screened for bad fusions." if report.nodes[1:] else ""
    return f"{counted(report.screened, 'node')} {'was' if report.screened == 1 else 'were'} screened for bad fusions."


def _placement(report: Results) -> str:
    """A sentence, or nothing where one provider had to run every node."""
    counts = ", ".join(f"{share.provider} ran {counted(share.nodes, 'node')}" for share in report.placement)
    return counts and f"{counts}."


def shares(account: Account) -> str:
    """Such as `1,020 within, 4 open`."""
    return ", ".join(f"{count:,} {state}" for state, count in dataclasses.asdict(account).items() if count)


def excess(output: OutputResult, report: Results) -> str | None:
    """Why the output's error is past its tolerance, if it is."""
    if output.error <= output.tolerance:
        return None
    account = output.elements
    states = [
        (account.wrong, "wrong"),
        (account.explained, "explained by a named cause"),
        (account.open, "left open by the specification"),
        (account.unjudged, "not judged"),
    ]
    told = [f"{counted(count, 'element')} {'is' if count == 1 else 'are'} {state}" for count, state in states if count]
    if told:
        return " and ".join(told)
    if report.verdict in ("wrong", "failed"):
        return "see the findings"
    if any(finding.verdict == "imprecise" for finding in report.findings):
        return "the rest is from the imprecise nodes"
    return "a step before it decides within rounding of an edge" if report.edges else "the rest was not explained"
