"""Runs of a model or of its probes on a device, and what several of them say together."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from lockstep import _core
from lockstep._check.checking import Progress, check
from lockstep._check.judging import judge_within
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.files import File, read_file
from lockstep._inputs.formats import suffix_of
from lockstep._inputs.gathering import InputSource, gather, gather_recordings
from lockstep._inputs.wanted import Wanted, within
from lockstep._model.outline import Node, Outline
from lockstep._report.report import Report
from lockstep._report.results import GRAVITY
from lockstep._util.text import counted
from lockstep.errors import LockstepError


@dataclass(eq=False)
class Recording:
    """One run. It is judged only when its report is asked for, since that takes many runs of the oracle."""

    path: str
    model: _core.Model
    feeds: Feeds
    values: Feeds
    """The outputs and intermediates that it holds."""
    notes: list[str]
    progress: Progress | None = None

    @functools.cached_property
    def report(self) -> Report:
        with within(self.path):
            report = check(self.model, self.feeds, outputs=self.values, progress=self.progress)
        report.runtime, report.notes = self.path, self.notes + report.notes
        for finding in report.findings:
            if finding.verdict == "wrong":
                finding.details = [node for node in finding.details if node.op_type != "Constant"] or finding.details
        return report

    @functools.cached_property
    def tensors(self) -> set[str]:
        return set(self.values)

    def has_inputs_of(self, other: Recording) -> bool:
        return self.feeds.keys() == other.feeds.keys() and not any(
            judge_within(value, other.feeds[name]).differing for name, value in self.feeds.items()
        )

    @property
    def wrong_tensors(self) -> list[str]:
        return [f.evidence.tensor for f in self.report.findings if f.verdict == "wrong" and f.evidence.tensor]


def read_recording(model: _core.Model, path: str, inputs: InputSource, progress: Progress | None = None) -> Recording:
    """An .npz file may hold its inputs. `inputs` are for a recording that does not."""
    recorded: InputSource = path
    if suffix_of(path) == ".npz":
        recorded = runs = read_file(File(path), Wanted.outputs_of(model)).sets
        own = [{name: values.pop(name) for name in model.input_names if name in values} for values in runs]
        inputs = own[0] or inputs
    if inputs is None and model.required_input_names:
        raise LockstepError(f"{path}: it holds none of the model's inputs: record them too, or pass --inputs")
    with within(path):
        feeds = gather(model, inputs).feeds
        sets, notes = gather_recordings(model, recorded)
        if len(feeds) != 1 or len(sets) != 1:
            raise LockstepError(
                f"a recording is one run, but there are {counted(len(feeds), 'set')} of inputs and {len(sets):,} of "
                "outputs; `lockstep check --outputs` takes several"
            )
    return Recording(path, model, feeds[0], sets[0], notes, progress)


def stretch(outline: Outline, end: str, recorded: set[str]) -> list[Node]:
    """The nodes that compute `end` from the recorded tensors before it, in order. A Constant counts as a weight."""
    return [node for node in outline.behind([end], recorded.__contains__) if node.op_type != "Constant"]


@dataclass
class Fault:
    """The shortest stretch that any recording shows to be wrong."""

    recording: Recording
    end: str
    nodes: list[Node]
    hidden_by: list[list[Node]] = field(default_factory=list)
    """Groups of these nodes. With the outputs of a whole group exposed, the fault did not show."""
    other_inputs: list[Recording] = field(default_factory=list)
    """Later recordings that say nothing of it, since they are not wrong there and their inputs differ."""

    @property
    def edges(self) -> list[str]:
        """The recorded tensors that the stretch reads, and its end."""
        made = {name for node in self.nodes for name in node.outputs}
        read = (name for node in self.nodes for name in node.reads if name in self.recording.tensors - made)
        return list(dict.fromkeys([*read, self.end]))

    @property
    def fused(self) -> list[Node]:
        """The nodes whose exposure alone makes it go."""
        return list(dict.fromkeys(group[0] for group in self.hidden_by if len(group) == 1))


def find_fault(outline: Outline, recordings: Sequence[Recording]) -> Fault | None:
    """Goes back from the newest. Before one that is wrong, only those that looked inside its stretch can tell more."""

    def inside(fault: Fault, other: Recording) -> list[Node]:
        return [node for node in fault.nodes[:-1] if other.tensors.intersection(node.outputs)]

    fault: Fault | None = None
    for recording in reversed(recordings):
        if fault is None or inside(fault, recording):
            found = [Fault(recording, end, stretch(outline, end, recording.tensors)) for end in recording.wrong_tensors]
            fault = min(filter(None, [fault, *found]), key=lambda each: len(each.nodes), default=None)
    if fault is None:
        return None
    made = {name for node in fault.nodes for name in node.outputs}
    for place, other in enumerate(recordings):
        exposed = inside(fault, other)
        if not exposed or fault.end not in other.tensors or made.intersection(other.wrong_tensors):
            continue
        if other.has_inputs_of(fault.recording):
            fault.hidden_by.append(exposed)
        elif place > recordings.index(fault.recording):
            fault.other_inputs.append(other)
    return fault


def gravest(outline: Outline, recordings: Sequence[Recording]) -> Recording:
    """What one leaves open, a later one of the same inputs and outputs settles."""

    def is_settled(place: int) -> bool:
        first = recordings[place]
        outputs = first.tensors.intersection(outline.model.output_names)
        return first.report.verdict == "incomplete" and any(
            outputs <= later.tensors and later.has_inputs_of(first) for later in recordings[place + 1 :]
        )

    counting = [recording for place, recording in enumerate(recordings) if not is_settled(place)]
    gravity = GRAVITY | {"incomplete": GRAVITY["unchecked"]}
    return max(reversed(counting), key=lambda recording: gravity[recording.report.verdict])
