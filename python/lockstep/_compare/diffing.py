"""`lockstep.diff`."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from lockstep._compare.assessing import Assessment
from lockstep._compare.gaps import check_budget, check_max_error
from lockstep._compare.interfaces import Interfaces
from lockstep._compare.outputs import clear_by_the_graphs
from lockstep._compare.reaching import Search
from lockstep._compare.results import DiffReport, Remark
from lockstep._compare.runs import Models, Run
from lockstep._compare.variations import Variation
from lockstep._compare.weights import Weights
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.gathering import InputSource
from lockstep._inputs.given import Prompt, given, preprocessing_of
from lockstep._inputs.preprocessing import PreprocessingOptions
from lockstep._inputs.sampling import Sample, Sampling, sample
from lockstep._model.loading import ModelSource, to_message, to_model
from lockstep._model.outline import Outline
from lockstep._report import tokens
from lockstep._report.results import GRAVITY
from lockstep.errors import LimitError, LockstepError, UnsupportedError

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Without a budget the search may take a minute, or as long as this many comparisons. Trying every place alone costs
# about five, so an honest copy of any size is cleared.
_LEAST_SECONDS = 60
_MOST_COMPARISONS = 20


def diff(
    original: ModelSource,
    copy: ModelSource,
    inputs: InputSource = None,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    samples: int | None = None,
    seed: int = 0,
    quick: bool = False,
    thorough: bool = False,
    steps: int | None = None,
    state: Mapping[str, str] | None = None,
    data_set: int | None = None,
    max_error: float | None = None,
    budget: float | None = None,
    prompt: Prompt = None,
    **preprocessing: Unpack[PreprocessingOptions],
) -> DiffReport:
    """Tells whether two models compute the same but for rounding and, if not, where they first part.

    Both run on the oracle, so no runtime's error comes into it. Where the graphs differ and the inputs do not show it,
    other values and sizes are tried. The nodes of a quantised copy are ranked by the damage that each does.

    Args:
        original: A ModelProto, its bytes, or the path of a model, an archive or a test case.
        copy: The same, after simplifying, quantising, halving or any other change.
        inputs: The original's, as for `check`. The copy gets them in its own types.
        max_error: Accepts, as `imprecise`, outputs that are off by up to this share of their largest value.
        budget: Seconds for trying other values and sizes. What is left untried makes the verdict `incomplete`.
            The ranking may take as long again.
        prompt, preprocessing: As for `check`.

    Raises:
        LockstepError: The original, the inputs or an argument is invalid, or the copy cannot be read.
    """
    inputs = given(inputs, original, prompt, preprocessing)
    if max_error is not None:
        check_max_error(max_error)
    check_budget(budget)
    names = label(original, "the original"), label(copy, "the copy")
    first = Outline(to_model(original, inputs=inputs, shapes=shapes))
    sampling = Sampling(samples, seed, quick, thorough, steps, state, data_set)
    data = sample(first.model, inputs, sampling, source=original, shapes=shapes)
    second = _load_copy(copy, data.feeds, names[1])
    if isinstance(second, Remark):
        report = _merge([DiffReport(findings=[second])])
    else:
        models = Models(
            Interfaces(first, second, names[1]), Weights(first, second), names[0], max_error, dict(state or {})
        )
        assessment = Assessment(models)
        report = _merge(_compare(models, data, seed, budget, assessment))
        assessment.add_to(report, budget or _LEAST_SECONDS, made_up=data.is_made_up)
    report.original, report.copy, report.inputs, report.notes = *names, data.infos, data.notes + report.notes
    report.sets = data.sets
    if report.tokens:
        report.notes += tokens.finish(report.tokens, first.model, data, state, preprocessing_of(inputs, original))
    return report


def label(source: ModelSource, otherwise: str) -> str:
    return os.fspath(source) if isinstance(source, (str, os.PathLike)) else otherwise


def _load_copy(copy: ModelSource, feeds: list[Feeds], name: str) -> Outline | Remark:
    """A file that can be read, but whose graph makes no sense, is a finding."""
    try:
        return Outline(to_model(copy, inputs=feeds))
    except (LimitError, UnsupportedError):
        raise
    except LockstepError as error:
        with contextlib.suppress(LockstepError):
            if to_message(copy):
                cause = str(error).removeprefix(f"{name}: ")
                return Remark("failed", [], f"{name} is not valid ONNX: {cause}", kind="invalid")
        raise


def _compare(models: Models, data: Sample, seed: int, budget: float | None, assessment: Assessment) -> list[DiffReport]:
    reports = [DiffReport(findings=list(models.interfaces.losses({name for feeds in data.feeds for name in feeds})))]
    search = None
    extremes = []
    for info, feeds in zip(data.sets, data.feeds, strict=True):
        index = info.number
        if info.extreme and search:
            extremes.append(Variation(info.purpose or "", feeds, data_set=index))
            continue
        started = time.monotonic()
        run = Run(models, feeds)
        reports.append(run.report(index))
        reports[-1].tokens = run.tokens(index)
        assessment.note(run)
        budget = budget or max(_LEAST_SECONDS, _MOST_COMPARISONS * (time.monotonic() - started))
        if search is None and run.is_whole and (defaults := models.interfaces.defaults(feeds)):
            run = Run(models, feeds | defaults)  # The search varies only what is fed.
            reports.append(run.report(index))
        if run.is_whole:
            search = search or Search(models, run, index, seed)
            search.note_bodies(run)
    if search and budget and all(report.exit_code() != 1 for report in reports):
        reports += search.run(budget, extremes)
        for report in reports if search.has_cleared_the_graphs else ():
            clear_by_the_graphs(report, rewritten=any(each.rewrites for each in reports))
    return reports


def _gravity(report: DiffReport) -> tuple[bool, int, float]:
    return (
        bool(report.outputs),
        max((GRAVITY[finding.verdict] for finding in report.findings), default=0),
        max((output.gap.relative for output in report.outputs), default=0.0),
    )


def _merge(reports: list[DiffReport]) -> DiffReport:
    """Each finding and each divergence once, and each output at its worst."""
    reports = sorted(reports, key=_gravity, reverse=True)
    findings: dict[object, Remark] = {}
    for finding in (finding for report in reports for finding in report.findings):
        findings.setdefault((finding.verdict, *(finding.nodes or [finding.reason])), finding)
    outputs = []
    for versions in zip(*(report.outputs for report in reports if report.outputs), strict=True):
        worst = max(versions, key=lambda output: (GRAVITY[output.verdict], output.gap.relative))
        outputs.append(dataclasses.replace(worst, resolution=min(output.resolution for output in versions)))
    divergences = {divergence.tensor: divergence for report in reports for divergence in report.partings}
    for divergence in (divergence for report in reversed(reports) for divergence in report.partings):
        if divergence.reaches or not divergences[divergence.tensor].reaches:
            divergences[divergence.tensor] = divergence
    unjudged = {(entry.kind, entry.reason, entry.tensor): entry for report in reports for entry in report.unjudged}
    return dataclasses.replace(
        reports[0],
        findings=sorted(findings.values(), key=lambda finding: -GRAVITY[finding.verdict]),
        outputs=outputs,
        partings=sorted(divergences.values(), key=lambda divergence: not (divergence.reaches or divergence.weights)),
        weights=max((report.weights for report in reports), key=len),
        notes=list(dict.fromkeys(note for report in reports for note in report.notes)),
        unjudged=list(unjudged.values()),
        rewrites=sum(report.rewrites for report in reports),
        sizes=[size for report in reports for size in report.sizes],
        tokens=tokens.joined([report.tokens for report in reports]),
    )
