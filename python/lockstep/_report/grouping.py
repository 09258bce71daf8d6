"""What makes two findings the same bug."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lockstep._report.results import Finding, NodeInfo, Results, without_iterations
from lockstep._util.text import printable
from lockstep.runtimes.catalog import split_interpreter

_MOST_OPERATORS_SHOWN = 6
_FEWEST_WORDS, _MOST_WORDS = 6, 18

_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}\b")
_PROCESS = re.compile(r"==\d+==|\b(?:pid|tid|thread|process)[ =:#]+\d+|(?<=' )\(\d+\)(?= panicked)", re.IGNORECASE)
_CLOCK = re.compile(r"(?:\b\d{4}-\d\d-\d\d[ T])?\b\d\d:\d\d:\d\d(?:[.,]\d+)?")
_TEMPORARY = re.compile(r"\btmp[a-z0-9_]{8}\b|\.tmp[A-Za-z0-9]{6}\b")
# Node names such as /layer1/conv/Conv look like paths too. They end in no suffix, and begin with no system folder.
_FOLDERS = re.compile(
    r"(?<![\w./-])(?:(?:/[\w.+@~-]+)+/(?=[\w+@~.-]*\.[A-Za-z]\w*(?![\w/]))|/(?:tmp|var|home|Users)/(?:[\w.+@~-]+/)*)"
)
_OTHER_FORM = re.compile(r"got (.*), but the right result is (.*)")
_SIZE = re.compile(r"\[.*| of \d+")  # Of a tensor, a sequence or a map.
_QUOTED = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|`[^`]*`""")
_FILE = re.compile(r"(?<![\w.+@~-])(?!ai\.onnx\b)[\w.+@~-]{1,255}\.(?:onnx\w*|pb|zip|data|bin|xml)\b")
_BRACKETED_NAME = re.compile(r"(?<= )\([^()\s]*\)")
_LISTS = re.compile(r"[\[({][-+\d\s,.?xe]*[\])}]")
_WITH_DIGITS = re.compile(r"[-+]?[\w.]*\d[\w.]*")
_NUMBERS = re.compile(r"(?<![\w.])[-+]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?(?<!,)(?!\w)")


@dataclass(frozen=True)
class Signature:
    """All that the findings of one group share. Nothing in it tells a model, a machine or a release."""

    runtime: str
    """Empty for a model that Lockstep could not read or finish."""
    verdict: str
    cause: str | None
    operators: tuple[str, ...]
    failure: str | None
    rewrites: tuple[str, ...]
    reason: str | None
    """The named cause or the kind of mismatch, or the gist of the message where no operator is to blame."""

    @property
    def key(self) -> str:
        """Twelve hex digits, which are the same on any machine."""
        return hashlib.sha256(json.dumps(list(vars(self).values())).encode()).hexdigest()[:12]

    @property
    def title(self) -> str:
        """One printable line, such as `Relu + Clip is wrong on onnxruntime (cause: optimizer, FuseReluClip)`."""
        if not self.runtime:
            return printable(f"{'Bad input' if self.verdict == 'error' else 'Not checked'}: {self.reason}")
        shown = [*self.operators[:_MOST_OPERATORS_SHOWN], *["..."] * (len(self.operators) > _MOST_OPERATORS_SHOWN)]
        subject = " + ".join(shown) or "The whole model"
        failures = {"refused": "is refused by", "crashed": "crashes", "hung": "hangs"}
        verb = failures.get(self.failure or "", f"is {self.verdict} on")
        cause = f" (cause: {', '.join([self.cause, *self.rewrites])})" if self.cause else ""
        return printable(f"{subject} {verb} {self.runtime}{cause}{f': {self.reason}' if self.reason else ''}")


def signature(finding: Finding, runtime: str) -> Signature:
    """The group of a finding. The interpreter after a runtime's @ is a path, and so plays no part."""
    operators = operator_pattern(finding.details)
    return Signature(
        split_interpreter(runtime)[0],
        finding.verdict,
        finding.cause,
        operators,
        finding.failure,
        tuple(sorted(finding.rewrites)),
        _reason(finding, bool(operators)),
    )


def operator_pattern(nodes: Sequence[NodeInfo]) -> tuple[str, ...]:
    """Each operator once, in the order in which data flows. How the model's file orders its branches plays no part."""
    depths: dict[str, int] = {}
    placed = []
    # One model has a Constant where another has an initializer.
    for node in [node for node in nodes if node.op_type != "Constant"] or nodes:
        depth = 1 + max((depths.get(name, 0) for name, _ in node.inputs), default=0)
        depths.update((name, depth) for name, _ in node.outputs if name)
        standard = node.domain in ("", "ai.onnx", "ai.onnx.ml")
        placed.append((depth, node.op_type if standard else f"{node.domain}.{node.op_type}"))
    return tuple(dict.fromkeys(operator for _, operator in sorted(placed)))


def join_refusals(report: Results) -> None:
    """Makes one finding of the nodes that the runtime refuses in the same words, whatever their operators are."""
    refusals = [finding for finding in report.findings if _is_refusal(finding)]
    # A tensor may be called `input`, so names are taken out only of a message that no other node shares as it is.
    shared = Counter(_wording(finding, with_names=True) for finding in refusals)
    groups: dict[object, list[Finding]] = {}
    for finding in report.findings:
        key: object = id(finding)
        if _is_refusal(finding):
            key = _wording(finding, with_names=shared[_wording(finding, with_names=True)] > 1)
        groups.setdefault(key, []).append(finding)
    refused = {without_iterations(finding.details[0].path) for finding in refusals}
    taken = {node.op_type for node in report.nodes if without_iterations(node.path) not in refused}
    report.findings = [_joined(group, taken) if group[1:] else group[0] for group in groups.values()]


def apart(findings: Iterable[Finding]) -> list[Finding]:
    """With each refusal at its own node again. Across models, it is the operator that makes two of them the same."""
    return [part for finding in findings for part in finding.parts or [finding]]


def _is_refusal(finding: Finding) -> bool:
    by_kernel = finding.failure == "refused" and finding.cause == "kernel"
    return len(finding.details) == 1 and (by_kernel or finding.kind in ("refused", "adapter"))


def _wording(refusal: Finding, *, with_names: bool) -> object:
    (node,) = refusal.details
    names = [] if with_names else [node.name, *(name for name, _ in node.inputs + node.outputs)]
    message = re.sub(rf"\b{re.escape(node.op_type)}", "_", refusal.reason or "")
    return refusal.verdict, refusal.kind, gist(message, names)


def _joined(parts: list[Finding], taken: set[str]) -> Finding:
    nodes = [part.details[0] for part in parts]
    first, *others = sorted({number for part in parts for number in (part.data_set, *part.other_data_sets)})
    # A node that is refused only on its own, or by the adapter, says nothing of what the runtime has.
    lacking = {node.op_type for node in nodes} - taken if parts[0].verdict == "failed" else set()
    return replace(
        next(part for part in parts if part.data_set == first),
        details=nodes,
        other_data_sets=others,
        lacking=sorted(lacking),
        parts=parts,
    )


def steady(message: str) -> str:
    """A message without what changes from run to run: addresses, process numbers, times and folders."""
    for pattern, stand_in in ((_ADDRESS, "0x..."), (_CLOCK, "..."), (_FOLDERS, ""), (_TEMPORARY, "tmp...")):
        message = pattern.sub(stand_in, message)
    return _PROCESS.sub(lambda match: re.sub(r"\d+", "...", match[0]), message)


def gist(message: str, names: Iterable[str] = ()) -> str:
    """A message's own words: without names, paths, shapes, or any word with a digit in it."""
    text = _QUOTED.sub("_", steady(message.partition(", after printing")[0]))
    text = _BRACKETED_NAME.sub("_", _FILE.sub("_", text))
    known = set(names)
    words = ("_" if "/" in word or word.strip(".,:;()[]") in known else word for word in text.split())
    text = _WITH_DIGITS.sub("_", _LISTS.sub("_", " ".join(words)))
    return re.sub(r"_(?:[\s,:]*_)+", "_", text)


def _reason(finding: Finding, has_operators: bool) -> str | None:
    reason = finding.reason
    if not reason:
        return None
    if finding.verdict in ("imprecise", "unspecified"):  # These are Lockstep's own words, from a table.
        return _NUMBERS.sub("_", _LISTS.sub("_", _QUOTED.sub("_", reason)))
    if finding.verdict == "wrong":
        form = _OTHER_FORM.fullmatch(reason)
        if form:
            same_type = _SIZE.sub("", form[1]) == _SIZE.sub("", form[2])
            return f"the result has another {'shape' if same_type else 'type'}"
        return None
    if has_operators:  # A runtime words one fault in many ways, and anew in each release.
        return None
    # The cause comes last, and the middle of a long message is gone, up to a place that its names and numbers shift.
    sentences = re.split(r"(?<=[a-z_])\. (?=[A-Z])", gist(re.sub(r".* \.\.\. \S*", "", reason)))
    words = sentences[-1].split()
    if len(words) < _FEWEST_WORDS:
        words = " ".join(sentences).split()
    return " ".join(["..."] * (len(words) > _MOST_WORDS) + words[-_MOST_WORDS:])
