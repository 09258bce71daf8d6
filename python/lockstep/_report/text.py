"""The report for a terminal: the verdict first, then the evidence, the counts and the next command."""

from __future__ import annotations

import dataclasses
import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from lockstep._inputs.feeds import InputInfo, SetInfo
from lockstep._report import coverage, tokens
from lockstep._report.layers import Repeated, alike, ranges, repeated_findings, unnumbered
from lockstep._report.results import Account, Coverage, Evidence, Finding, NodeInfo, OutputResult, Results, Workaround
from lockstep._util.text import counted, listed, paragraphs

_MOST_FINDINGS = 20
_MOST_LISTED = 5
_MOST_SIZES, _MOST_SETS, _MOST_OUTPUTS = 8, 12, 12
_MOST_NODES = 16  # Of one finding. A fusion has fewer, but a stretch of a recording may be the whole model.

# The kinds of finding that a count of nodes would misstate. {place} is the node or the output.
_GISTS = {
    "runs-differ": "runs on the same inputs differ from each other, at {place}",
    "second-run": "a second run of one session goes wrong, at {place}",
    "history": "a session gives another result once it has run other inputs, at {place}",
    "among-neighbours": "{place} went wrong among its neighbours, though not alone",
    "low-resolution": "rounding can move {place} so far that a fault would not have shown",
    "budget": "the budget ran out before the check was done",
    "invalid": "the model is invalid, at {place}",
    "lost-input": "{reason}",
    "lost-size": "{reason}",
    "idle-provider": "{reason}",
    "unknown-provider": "it is unknown which provider ran the nodes",
}


def render(report: Results, next_command: str | None = None) -> str:
    """Plain text, in which every line is printable whatever the model's names hold."""
    return paragraphs(
        [f"{report.verdict.upper()}  {headline(report)}"],
        *_findings(repeated_findings(report), report.sets),
        [f"  {line}" for line in tokens.lines(report.tokens)],
        list(_summary(report)),
        list(input_lines(report.inputs, report.sets)),
        list(_workaround(report)),
        [f"Next: {next_command}"] if next_command else [],
    )


def headline(report: Results) -> str:
    """What follows the verdict on the first line."""
    version = "" if report.runtime_version in ("", "unknown") else f" {report.runtime_version}"
    return f"{report.model} on {report.runtime}{version}: {_gist(report)}"


def _gist(report: Results) -> str:
    if report.verdict == "ok":
        if not report.nodes:
            is_whole = all(output.judged for output in report.outputs)
            return f"{'the outputs are' if is_whole else 'what could be judged is'} within rounding"
        open_ones = sum(node.verdict == "unspecified" for node in report.nodes)
        if open_ones:
            return f"nothing is wrong, but the specification leaves {counted(open_ones, 'node')} open"
        return f"all {len(report.nodes):,} nodes are within bounds" if report.nodes[1:] else "its node is within bounds"
    verdict = "unchecked" if report.verdict == "incomplete" else report.verdict
    first = next(finding for finding in report.findings if finding.verdict == verdict)
    count = sum(node.verdict == verdict for node in report.nodes)
    others = sum(group.findings[0].verdict == verdict for group in repeated_findings(report)) - 1
    more = f"; {counted(others, 'more finding')} below" if others else ""
    if first.kind in _GISTS:
        return _GISTS[first.kind].format(place=_place(first), reason=first.reason) + more
    if _is_stretch(first):
        return f"the fault lies in {_stretch(first)}{more}"
    if not count and verdict == "wrong" and len(first.details) == 1:
        return f"the fault lies in {_place(first)}{more}"
    if not count and first.failure:
        return f"the runtime {first.failure}"
    subject = f"{count:,} of {counted(len(report.nodes), 'node')}" if count else "an output"
    be = "are" if count > 1 else "is"
    states = {"wrong": f"{be} out of bounds", "imprecise": f"{be} imprecise, for a known reason", "failed": "failed"}
    return f"{subject} {states.get(verdict, 'could not be checked')}"


def _place(finding: Finding) -> str:
    if len(finding.details) == 1:
        return _title(finding.details[0])
    if finding.evidence.tensor:
        return f"'{finding.evidence.tensor}'"
    return counted(len(finding.details), "node") if finding.details else "the outputs"


def _is_stretch(finding: Finding) -> bool:
    """Whether the nodes are those between two recorded tensors, of which any one may be to blame."""
    return finding.verdict == "wrong" and finding.cause is None and len(finding.details) > 1


def _stretch(finding: Finding) -> str:
    nodes = finding.details
    return f"the {len(nodes):,} nodes from {_title(nodes[0])} to {_title(nodes[-1])}"


def _findings(groups: list[Repeated], sets: Sequence[SetInfo]) -> Iterator[list[str]]:
    for group in groups[:_MOST_FINDINGS]:
        yield [f"  {line}" for line in repeated_lines(group, sets)]
    if len(groups) > _MOST_FINDINGS:
        yield [f"  ... and {len(groups) - _MOST_FINDINGS:,} more; --json lists them all"]


def repeated_lines(group: Repeated, sets: Sequence[SetInfo] = ()) -> Iterator[str]:
    """The first finding in full, and where the others lie."""
    first, *others = group.findings
    title, *lines = finding_lines(first, sets)
    yield title + (f"; the same in {len(group.layers):,} layers" if group.layers else "")
    yield from lines
    if group.layers:
        outside = f", and {group.outside:,} outside the layers" if group.outside else ""
        yield f"  {len(group.findings) - group.outside:,} times in {ranges(group.layers)}{outside}"
    if others:
        yield f"  likewise {some(list(map(name_of, others)), 2 if group.layers else _MOST_LISTED)}"
    if folders := [each.reproducer.folder for each in others if each.reproducer and each.reproducer.folder]:
        yield f"  their reproducers: {listed(folders, 2)}"


def name_of(finding: Finding) -> str:
    """Its last node, or else its tensor."""
    return finding.details[-1].name if finding.details else finding.evidence.tensor or "the model"


def finding_lines(finding: Finding, sets: Sequence[SetInfo] = ()) -> Iterator[str]:
    """One finding: what and where, then its evidence, indented."""
    nodes, evidence = finding.details, finding.evidence
    if len(nodes) == 1:
        subject = _title(nodes[0]) + (f" on {nodes[0].provider}" if nodes[0].provider else "")
    elif finding.parts:
        subject = f"{counted(len(nodes), 'node')}, each alone"
    elif _is_stretch(finding):
        subject = f"One or more of {counted(len(nodes), 'node')}"
    elif nodes:
        subject = f"{counted(len(nodes), 'node')}{'' if finding.verdict == 'unchecked' else ' together'}"
    else:
        subject = f"The output '{evidence.tensor}'" if evidence.tensor else "The model"
    grave = finding.verdict in ("wrong", "failed")
    cause = f" (cause: {finding.cause or 'unknown'})" if finding.cause or grave else ""
    extent = f", {evidence.out:,} of {counted(evidence.total, 'element')}" if evidence.out else ""
    later = f" and {len(finding.other_data_sets):,} more" if finding.other_data_sets else ""
    purpose = next((f" ({each.purpose})" for each in sets if each.number == finding.data_set and each.purpose), "")
    where = f", in data set {finding.data_set}{purpose}{later}" if sets[1:] or finding.data_set else ""
    yield f"{subject}: {finding.verdict}{cause}{extent}{where}"
    lines = [f"  {node_line(node) if len(nodes) > 1 else _signature(node)}" for node in nodes]
    if finding.parts:
        lines = [f"  {line}" for line in _operator_lines(finding)]
    elif len(lines) > _MOST_NODES:
        lines[_MOST_LISTED:-_MOST_LISTED] = [f"  ... {len(lines) - 2 * _MOST_LISTED:,} more; --json lists them all"]
    yield from lines
    if finding.reason:
        lead = f"the runtime {finding.failure}: " if finding.failure else ""
        yield f"  {'explained by ' if finding.verdict == 'imprecise' else lead}{finding.reason}"
    if finding.earlier_data_sets:
        earlier = (f"data set {n}" if n != finding.data_set else "its own shapes" for n in finding.earlier_data_sets)
        yield f"  after a run on {', and on '.join(earlier)}"
    yield from (f"  {line}" for line in evidence_lines(evidence))
    if finding.level or finding.rewrites:
        level = [f"from optimisation level '{finding.level}' on"] if finding.level else []
        rewrites = [f"gone without {' and '.join(finding.rewrites)}"] if finding.rewrites else []
        yield "  " + "; ".join(level + rewrites)
    if finding.converter:
        yield f"  the converter, {finding.converter}, is judged with the runtime: this may lie in either"
    if finding.repeat and grave:
        yield f"  just this set: {finding.repeat}"
    if (small := finding.reproducer) and small.folder:
        values = f"keeps the original values of {some(small.original_values)}" if small.original_values else ""
        state = "confirmed" if small.confirmed else "NOT confirmed"
        yield f"  reproducer: {small.folder} ({state}; {values or 'no original value remains'})"


def _operator_lines(finding: Finding) -> Iterator[str]:
    """Of a refusal that recurs: what the runtime lacks, and one node for each operator."""
    if finding.lacking:
        yield f"the runtime lacks {', '.join(finding.lacking)}, at least in the form that this model has"
    counts = Counter(node.op_type for node in finding.details)
    firsts = {node.op_type: node for node in reversed(finding.details)}
    for operator, count in counts.most_common():
        yield f"{count:,} x {operator}, such as '{firsts[operator].path}' {_signature(firsts[operator])}"


def evidence_lines(evidence: Evidence) -> Iterator[str]:
    """The worst element and its bound."""
    if (worst := evidence.worst) is None:
        return
    yield f"worst at [{','.join(map(str, worst.index))}] of '{evidence.tensor}': got {worst.got}, right {worst.right}"
    if evidence.bits is None:
        yield "the two must be equal"
    elif math.isfinite(worst.error):
        bound = f"rounding explains up to {worst.bound:.1e}" if worst.bound else "nothing is rounded here"
        yield f"error {worst.error:.1e}; {bound}; {counted(round(evidence.bits), 'bit')} kept"


def node_line(node: NodeInfo) -> str:
    """A node's operator, name, types and attributes."""
    return f"{_title(node)} {_signature(node)}"


def _title(node: NodeInfo) -> str:
    return f"{node.op_type} '{node.path}'"


def _signature(node: NodeInfo) -> str:
    def types(values: list[tuple[str, str]]) -> str:
        return ", ".join(kind or ("?" if name else "-") for name, kind in values)

    attributes = "".join(f", {name}={value}" for name, value in list(node.attributes.items())[:8])
    return f"({types(node.inputs)}) -> {types(node.outputs)}; version {node.version}{attributes}"


def some(names: list[str], most: int = _MOST_LISTED) -> str:
    """The first few, quoted."""
    return listed([f"'{name}'" for name in names], most)


def _summary(report: Results) -> Iterator[str]:
    if report.nodes:
        counts = Counter(node.verdict for node in report.nodes)
        rare = [f"{counts[verdict]:,} {verdict}" for verdict in ("wrong", "failed", "unspecified") if counts[verdict]]
        usual = [f"{counts[verdict]:,} {verdict}" for verdict in ("ok", "imprecise", "unchecked")]
        yield "  " + ", ".join(usual + rare)
    yield from (f"  {line}" for line in coverage.lines(report))
    yield from (f"  {line}" for line in exercise_lines(report.coverage))
    if report.unreached:
        yield f"  Never reached by these inputs: {some(report.unreached)}"
    yield from (f"  {note}" for note in report.notes)

    drifting = [output for output in report.outputs if output.drifts and output.judged and output.tolerance]
    if drifting and report.verdict in ("ok", "imprecise"):
        excuse = "no node is wrong" if report.nodes else "none is wrong"
        yield f"  The outputs drift past allclose at 1e-5, but {excuse}:"
        for group in like_outputs(drifting)[:_MOST_LISTED]:
            output = worst_of(group)
            subject = f"'{output.name}' and {len(group) - 1:,} like it are" if group[1:] else f"'{output.name}' is"
            why = coverage.excess(output, report)
            need = (
                f"rounding explains {output.tolerance:.1e}, and {why}"
                if why
                else f"it needs atol={output.tolerance:.1e}"
            )
            yield f"    {subject} off by up to {output.error:.1e}; {need}"
        if report.amplifier and report.amplification >= 1.5:
            yield f"    {report.amplifier} amplifies rounding the most, {report.amplification:,.0f} times"


def exercise_lines(covered: Coverage) -> Iterator[str]:
    """What the inputs made the model do."""
    if covered.sizes:
        sizes = [f"{name} {listed(list(map(str, values)), _MOST_SIZES)}" for name, values in covered.sizes.items()]
        yield f"Sizes tried: {listed(sizes, _MOST_SIZES, '; ')}"
    if covered.branches:
        yield f"Branches and bodies taken: {some(covered.branches)}"
    if covered.idle:
        groups = alike(covered.idle, str, unnumbered)
        idle = [first + f" ({len(others):,} more like it)" * bool(others) for first, *others in groups]
        yield f"Never acted: {listed(idle, 3)}"


def input_lines(
    inputs: list[InputInfo], sets: Sequence[SetInfo] = (), flags: str = "--seed and --samples"
) -> Iterator[str]:
    """How the generated inputs were made."""
    generated = [info for info in inputs if info.generated]
    if generated:
        yield f"  Generated inputs (use your own with --inputs FILE, or others with {flags}):"
    for info, *others in like_inputs(generated):
        flag = f"  (--shape {shlex.quote(info.name + '=' + 'x'.join(map(str, info.shape)))})" if info.shape else ""
        name = f"{info.name} and {len(others):,} like it" if others else info.name
        yield f"    {name}: {info.type}, {info.generated}{'' if others else flag}"
    if sets[1:] and any(each.purpose for each in sets):
        purposes = [f"{each.number} {each.purpose or 'given'}" for each in sets]
        yield f"  Data sets{' (the first is shown above)' * bool(generated)}: {listed(purposes, _MOST_SETS, '; ')}"


def like_inputs(inputs: list[InputInfo]) -> list[list[InputInfo]]:
    """In groups, of which a cache is one."""
    return alike(inputs, lambda info: info.name, lambda info: (info.type, info.generated))


def like_outputs(outputs: list[OutputResult]) -> list[list[OutputResult]]:
    """In groups, of which those of a cache that fared alike are one. A few keep their own figures."""
    if len(outputs) <= _MOST_OUTPUTS:
        return [[output] for output in outputs]
    return alike(outputs, lambda output: output.name, lambda output: (output.type, output.verdict, output.judged))


def worst_of(outputs: list[OutputResult]) -> OutputResult:
    """The first, with the largest figures of them all, and all their elements."""
    return dataclasses.replace(
        outputs[0],
        error=max(output.error for output in outputs),
        tolerance=max(output.tolerance for output in outputs),
        resolution=max(output.resolution for output in outputs),
        elements=sum((output.elements for output in outputs), Account()),
    )


def workaround_in_words(workaround: Workaround) -> str:
    """For a runtime that gives no code."""
    steps = [f"set the runtime's option {key}={value}" for key, value in workaround.options.items()]
    if workaround.level or workaround.disabled or not steps:
        steps.append("switch the runtime's optimisation off")
    return " and ".join(steps)


def _workaround(report: Results) -> Iterator[str]:
    if (workaround := report.workaround) is None:
        return
    if not workaround.code:
        yield f"Workaround, tried on this model: {workaround_in_words(workaround)}."
        return
    yield "Workaround, tried on this model:"
    yield from (f"  {line}" for line in workaround.code.splitlines())
