"""The models of a folder that run one after another: their inputs, and one report for them all."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lockstep import _core
from lockstep._inputs.given import Given
from lockstep._inputs.pipelines import sample_after, without_prompts
from lockstep._inputs.sampling import Sample, Sampling, sample
from lockstep._inputs.texts import takes_text
from lockstep._inputs.wanted import Wanted, within
from lockstep._model.folders import Part, onnx_files
from lockstep._model.loading import to_model
from lockstep._report import text
from lockstep._report.report import Report, merge
from lockstep._report.results import GRAVITY
from lockstep._util.text import counted
from lockstep.errors import LockstepError


@dataclass
class Stage:
    """One model, with its sets."""

    path: str
    model: _core.Model
    data: Sample

    @property
    def name(self) -> str:
        return os.path.splitext(os.path.basename(self.path))[0]


def states_in(model: _core.Model, state: Mapping[str, str] | None) -> dict[str, str]:
    """Those of the user's pairs that are about this model."""
    return {name: output for name, output in (state or {}).items() if name in model.required_input_names}


def stages_of(
    folder: str, parts: list[Part], inputs: Given | None, sampling: Sampling, shapes: Mapping[str, Sequence[int]] | None
) -> list[Stage]:
    """The sets are numbered through. The inputs and the shapes are for the first model on the way to the decoder."""
    models = [to_model(part.path) for part in parts]
    first = len(parts) - 1
    while (source := parts[first].source) is not None:
        first = source
    prompt = None
    if inputs is not None and inputs.prompts:
        wanted = Wanted.inputs_of(models[first])
        wanted.preprocessing = inputs.preprocessing
        if not takes_text(wanted) and first < len(parts) - 1:  # As an encoder of speech does not.
            prompt, inputs = inputs, without_prompts(inputs)
    if unknown := set(sampling.state or {}).difference(*(model.required_input_names for model in models)):
        raise LockstepError(f"a state is given for '{min(unknown)}', which is no input of a model in {folder}")

    stages: list[Stage] = []
    for number, (part, model) in enumerate(zip(parts, models, strict=True)):
        state = states_in(model, sampling.state)
        steps = sampling.steps if _core.states_of(model, state)[0] else None
        own = dataclasses.replace(sampling, steps=steps, state=state, data_set=None)
        with within(part.path):
            if part.source is not None:
                before = stages[part.source]
                data = sample_after(before.model, before.data, model, own, folder, prompt)
            elif number == first:
                data = sample(model, inputs, own, source=folder, shapes=shapes)
            else:
                data = sample(model, None, own)
        stages.append(Stage(part.path, model, data))
    return _numbered(stages, sampling.data_set)


def _numbered(stages: list[Stage], only: int | None) -> list[Stage]:
    count = 0
    for stage in stages:
        for info in stage.data.sets:
            purpose = info.purpose or (f"step {info.step}" if info.step else "from the given inputs")
            info.number, info.purpose, count = count, f"{stage.name}: {purpose}", count + 1
    if only is None:
        return stages
    for stage in stages:
        for place, info in enumerate(stage.data.sets):
            if info.number == only:
                data = dataclasses.replace(stage.data, feeds=[stage.data.feeds[place]], sets=[info])
                return [Stage(stage.path, stage.model, dataclasses.replace(data, twin=None if place else data.twin))]
    raise LockstepError(f"there is no data set {only}: there are {counted(count, 'set')}, from 0")


def all_sets(stages: list[Stage]) -> Sample:
    """With the inputs of the first model."""
    feeds = [feeds for stage in stages for feeds in stage.data.feeds]
    sets = [info for stage in stages for info in stage.data.sets]
    notes = [f"{stage.name}: {note}" for stage in stages for note in stage.data.notes]
    return Sample(feeds, sets, stages[0].data.infos, notes)


def joined(folder: str, parts: list[Part], stages: list[Stage], reports: list[Report]) -> Report:
    """The path of each node, and the name of each output, begins with its model's name."""
    for stage, report in zip(stages, reports, strict=True):
        _qualify(report, stage)
    whole = merge(reports)
    whole.findings = sorted((f for report in reports for f in report.findings), key=lambda f: -GRAVITY[f.verdict])
    whole.sets = all_sets(stages).sets
    whole.data_sets, whole.screened = len(whole.sets), sum(report.screened for report in reports)
    whole.unreached = [path for report in reports for path in report.unreached]
    whole.placement = [
        dataclasses.replace(share, provider=f"{share.provider}, in {stage.name},")
        for stage, report in zip(stages, reports, strict=True)
        for share in report.placement
    ]
    for name in dict.fromkeys(name for report in reports for name in report.coverage.sizes):
        whole.coverage.sizes[name] = sorted({size for r in reports for size in r.coverage.sizes.get(name, ())})
    faulty = [report for report in reports if report.verdict in ("wrong", "failed")]
    if any(report.workaround != whole.workaround for report in faulty):
        whole.workaround = None  # It would be said to have been tried on them all.
    verdicts = ", ".join(f"{stage.name} {report.verdict}" for stage, report in zip(stages, reports, strict=True))
    whole.notes.insert(0, f"The pipeline's models: {verdicts}.")
    if others := [file for file in onnx_files(folder) if file not in {part.path for part in parts}]:
        whole.notes.insert(1, f"Not checked, since they are no part of it: {text.some(others)}.")
    return whole


def _qualify(report: Report, stage: Stage) -> None:
    prefix = f"{stage.name}:"
    for result in report.nodes:
        result.path = prefix + result.path
    for node in (node for finding in report.findings for node in finding.details):
        node.path = prefix + node.path
    for output in report.outputs:
        output.name = prefix + output.name
    report.unreached = [prefix + path for path in report.unreached]
    report.coverage.branches = [prefix + path for path in report.coverage.branches]
    report.notes = [f"{stage.name}: {note}" for note in report.notes]


def quote_prompts(report: Report, stages: list[Stage], inputs: Given | None) -> None:
    """What a decoder continues is only its start token, where the encoder has read the prompts in one batch."""
    if report.tokens and inputs is not None and len(stages[0].data.sets) == 1:
        for continuation in report.tokens.texts:
            if not continuation.prompt and continuation.row < len(inputs.prompts):
                continuation.prompt = inputs.prompts[continuation.row]
