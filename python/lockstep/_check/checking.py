"""`lockstep.check`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import numbers
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from lockstep import _core
from lockstep._check import pipelines
from lockstep._check.losses import add_losses
from lockstep._check.sets import combine
from lockstep._check.watching import check_sets
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.gathering import InputSource, gather_recordings
from lockstep._inputs.given import Prompt, given, preprocessing_of
from lockstep._inputs.preprocessing import PreprocessingOptions
from lockstep._inputs.sampling import Sample, Sampling, sample
from lockstep._inputs.wanted import within
from lockstep._model.folders import pipeline_in
from lockstep._model.loading import ModelSource, newer_opsets, plain_file, to_model
from lockstep._model.sources import model_files, value_files
from lockstep._report import tokens
from lockstep._report.grouping import join_refusals
from lockstep._report.report import Report, from_engine
from lockstep._report.results import GRAVITY, Finding, ProviderShare, Unjudged, Workaround
from lockstep._util.formats import format_of
from lockstep._util.outputs import current_outputs
from lockstep.errors import LockstepError
from lockstep.runtimes import Runtime, RuntimeFailure, resolve

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Is told the stage, the work done in it, and the total, which is 0 where unknown.
Progress: TypeAlias = Callable[[str, int, int], None]


def check(
    model: ModelSource,
    inputs: InputSource = None,
    runtime: str | Runtime | Callable[..., Any] = "onnxruntime",
    *,
    outputs: InputSource | Sequence[Any] = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    samples: int | None = None,
    seed: int = 0,
    quick: bool = False,
    steps: int | None = None,
    state: Mapping[str, str] | None = None,
    data_set: int | None = None,
    options: Mapping[str, str] | None = None,
    timeout: float | None = None,
    thorough: bool = False,
    budget: float | None = None,
    reproducer: str | os.PathLike[str] | None = None,
    anonymize: bool = False,
    threads: int = 0,
    progress: Progress | None = None,
    prompt: Prompt = None,
    **preprocessing: Unpack[PreprocessingOptions],
) -> Report:
    """Judges whether a runtime computes a model correctly, node by node and with no tolerance to pick.

    Args:
        model: A ModelProto, its bytes, or the path of a model, an archive, a test case or a folder. An encoder
            and its decoders in one folder are checked as one pipeline.
        inputs: Values by name, a list of such dicts, a data frame, or the paths of .npz, .npy, .pb, JSON or CSV files
            or of a data set. Without them a test case's own are used, or else a few sets are generated from `seed`,
            each with a purpose. `shapes` pins the inputs that it names.
        runtime: A name such as "onnxruntime" or "reference", an adapter, or a function
            `(model: onnx.ModelProto, feeds: dict, optimize: bool) -> list`.
        outputs: Values that were recorded elsewhere for these inputs, to be judged in place of a runtime: any of the
            outputs and intermediates, in any form that `inputs` takes.
        samples: How many sets to generate, in place of as many as the model calls for.
        quick: Generates one set.
        steps: How often the model's state is fed back. By default a generated cache is, and that after a prompt.
        state: For each input that is a state, the output that feeds it, where their names and shapes do not tell.
        data_set: Checks only the set of this number.
        options: Options for the runtime.
        timeout: Seconds for each load and each run of a named runtime.
        thorough: Generates more sets, and gives the searches a larger budget.
        budget: Seconds for the searches on each set of inputs. What they then leave undone is in `report.unjudged`.
        reproducer: A folder, which gets one small test case for each wrong or failed finding.
        anonymize: Strips names and metadata from the reproducers.
        threads: The oracle's threads; 0 means every core.
        prompt: A text or several, for the tokenizer.json beside the model or for its string input.
        preprocessing: For images `scale`, `mean`, `std` and `bgr`; for text `tokenizer`; for sound `sample_rate`.

    Raises:
        LockstepError: The model, the inputs or an argument is invalid. A runtime that fails is a finding instead.
    """
    inputs = given(inputs, model, prompt, preprocessing)
    options_of_text = preprocessing_of(inputs, model)
    if budget is not None and (isinstance(budget, bool) or not isinstance(budget, numbers.Real) or not budget > 0):
        raise LockstepError(f"the budget must be a positive number of seconds, not {budget!r}")
    sampling = Sampling(samples, seed, quick, thorough, steps, state, data_set)
    with contextlib.ExitStack() as stack:
        if reproducer is not None:
            files = stack.enter_context(current_outputs())
            files.protect(itertools.chain(model_files(model), value_files(inputs)))
            files.claim_folder(reproducer)
        # The worker starts first, so that its imports overlap our own loading.
        adapter = None if outputs is not None else resolve(runtime, options=options, timeout=timeout)
        if adapter is not None and isinstance(runtime, str):
            stack.enter_context(adapter)

        def check_one(source: str | bytes | None, loaded: _core.Model, data: Sample, runtime: Runtime) -> Report:
            judge = functools.partial(
                _check_runtime,
                loaded,
                data,
                source=source,
                thorough=thorough,
                states=pipelines.states_in(loaded, state),
                budget=float(budget or 0),
                threads=threads,
                progress=progress,
            )
            report = judge(runtime, reduce=reproducer is not None, anonymize=anonymize)
            if any(finding.kind == "runs-differ" for finding in report.findings):
                _try_one_thread(report, runtime, judge)
            add_losses(
                report,
                runtime,
                loaded,
                source,
                data.feeds,
                judge=judge,
                budget=budget,
                reduce=reproducer is not None,
                anonymize=anonymize,
            )
            _add_placement(report, runtime, source or loaded, data.feeds[0])
            return report

        stages = []
        if adapter is not None and (parts := pipeline_in(model)):
            folder = os.fsdecode(cast("str | os.PathLike[str]", model))
            stages = pipelines.stages_of(folder, parts, inputs, sampling, shapes)
            reports = []
            for stage in stages:
                with within(stage.path):
                    reports.append(check_one(plain_file(stage.path), stage.model, stage.data, adapter))
            report = pipelines.joined(folder, parts, stages, reports)
            loaded, data = stages[-1].model, pipelines.all_sets(stages)
        else:
            source, loaded = load_for_runtime(model, inputs, shapes)
            if (
                adapter is None
                and inputs is None
                and isinstance(outputs, (str, os.PathLike))
                and os.path.isdir(outputs)
            ):
                inputs = outputs
            data = sample(loaded, inputs, sampling, source=model, shapes=shapes)
            if adapter is None:
                report = _check_recordings(loaded, data, outputs, threads, progress)
            else:
                report = check_one(source, loaded, data, adapter)

        report.model = os.fspath(model) if isinstance(model, (str, os.PathLike)) else "the model"
        report.inputs, report.notes = data.infos, newer_opsets(loaded) + data.notes + report.notes
        if report.tokens:
            report.notes += tokens.finish(
                report.tokens, loaded, data, pipelines.states_in(loaded, state), options_of_text
            )
        if stages:
            pipelines.quote_prompts(report, stages, given(inputs, model))
        for finding in report.findings if adapter is not None and data.sets[1:] else ():
            finding.repeat = None if finding.kind == "history" else f"lockstep.check(..., data_set={finding.data_set})"
        join_refusals(report)
        if adapter is not None and reproducer is not None:
            from lockstep._report.reproducers import write_reproducers

            write_reproducers(report, adapter, reproducer)
    return report


def load_for_runtime(
    model: ModelSource, inputs: InputSource, shapes: Mapping[str, Sequence[int]] | None
) -> tuple[str | bytes | None, _core.Model]:
    """The model as the user would hand it to a runtime, if it is in such a form, and as the engine takes it."""
    if hasattr(model, "SerializeToString") and hasattr(model, "graph"):
        model = model.SerializeToString()
    loaded = to_model(model, inputs=inputs, shapes=shapes)
    if isinstance(model, bytes):
        return (model if format_of(model) == "protobuf" else None), loaded
    return (plain_file(model) if isinstance(model, (str, os.PathLike)) else None), loaded


def _check_recordings(
    model: _core.Model, data: Sample, outputs: Any, threads: int, progress: Progress | None
) -> Report:
    if data.is_made_up:
        raise LockstepError("recorded outputs need the inputs that gave them: pass --inputs")
    sets, notes = gather_recordings(model, outputs)
    if len(sets) != len(data.feeds):
        raise LockstepError(f"there are {len(data.feeds)} sets of inputs, but {len(sets)} of recorded outputs")
    raws = [
        _core.check_recorded(model, feeds, recorded, threads=threads, progress=progress)
        for feeds, recorded in zip(data.feeds, sets, strict=True)
    ]
    report = combine([from_engine(raw) for raw in raws], data.sets)
    report.runtime, report.notes = "recorded outputs", notes + report.notes
    return report


def _check_runtime(model: _core.Model, data: Sample, runtime: Runtime, **options: Any) -> Report:
    reports = check_sets(model, data.feeds, runtime, twin=data.twin, generated=data.is_made_up, **options)
    report = combine(reports, data.sets)
    report.runtime = runtime.name
    with contextlib.suppress(RuntimeFailure):
        report.runtime_version = runtime.version()
        if report.workaround:
            report.workaround.code = runtime.workaround(report.workaround.level, report.workaround.disabled)
    return report


def _try_one_thread(report: Report, runtime: Runtime, judge: Callable[[Runtime], Report]) -> None:
    """Runs that differ most often race on their threads. One thread is the workaround if the check then passes."""
    options = {"threads": "1"}
    with contextlib.ExitStack() as stack:
        try:
            if (single := runtime.with_options(options)) is not None:
                stack.enter_context(single).version()  # A worker refuses an option at its first use.
        except LockstepError:
            single = None
        if single is None:
            report.notes.append("Threads that race make runs differ, but this runtime has no option threads=1 to try.")
            return
        again = judge(single)
        report.loads += again.loads
        if any(finding.kind == "runs-differ" for finding in again.findings):
            report.notes.append("The option threads=1 was tried, and the runs still differ.")
        elif again.verdict in ("wrong", "failed") and again.workaround is None:
            report.notes.append(
                f"The option threads=1 was tried. The runs then agree, but the verdict is {again.verdict}."
            )
        else:
            report.notes.append("With the option threads=1 the runs agree, which points to threads that race.")
            report.workaround = dataclasses.replace(again.workaround or Workaround(None, []), options=options)
            with contextlib.suppress(RuntimeFailure):
                report.workaround.code = single.workaround(report.workaround.level, report.workaround.disabled)


def _add_placement(report: Report, runtime: Runtime, model: str | bytes | _core.Model, feeds: Feeds) -> None:
    """A provider that was asked for is not cleared by the work of another, nor where nobody can say who did it."""
    if not runtime.has_placement():
        return
    with contextlib.ExitStack() as stack:
        if isinstance(model, _core.Model):  # A file has room for weights of any size.
            path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            model.save(path)
            model = path
        report.loads += 1
        try:
            report.placement = [ProviderShare(*share) for share in runtime.placement(model, feeds).items()]
            idle = [share.provider for share in report.placement if not share.nodes]
            gaps = [("idle-provider", f"{provider} was asked for, but ran no node") for provider in idle]
        except RuntimeFailure as failure:
            gaps = [("unknown-provider", f"the runtime {failure.kind} when asked who runs the nodes: {failure}")]
    for kind, reason in gaps:
        report.unjudged.append(Unjudged(kind, reason))
        if kind == "idle-provider" or report.verdict != "failed":
            report.findings.append(Finding("unchecked", reason=reason, kind=kind))
    report.findings.sort(key=lambda finding: -GRAVITY[finding.verdict])
