"""`lockstep.precision`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lockstep import _core
from lockstep._compare.accuracy import METRICS, Metric, Scoring
from lockstep._compare.blocking import BlockListSearch
from lockstep._compare.diffing import label
from lockstep._compare.gaps import check_budget, check_max_error, leaves
from lockstep._compare.quantizing import Quantizing
from lockstep._compare.results import PrecisionReport, Remark
from lockstep._compare.rewriter import Values
from lockstep._compare.schemes import Scheme
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.gathering import InputSource
from lockstep._inputs.given import Prompt, given
from lockstep._inputs.preprocessing import PreprocessingOptions
from lockstep._inputs.sampling import Sampling, sample
from lockstep._model.loading import ModelSource, to_model
from lockstep._model.outline import Outline
from lockstep._model.sources import model_files, value_files
from lockstep._report.results import Unjudged
from lockstep._util.arrays import is_float
from lockstep._util.files import to_path
from lockstep._util.outputs import current_outputs
from lockstep.errors import LockstepError

if TYPE_CHECKING:
    from typing_extensions import Unpack

# For the floats, some 20 roundings: what a sound network of ordinary depth stays within.
DEFAULT_MAX_ERROR = {"float16": 0.01, "bfloat16": 0.08, "int8": 0.1, "int4": 0.2}
DEFAULT_LIMITS = {"cosine": 0.01, "top1": 0.05, "kl": 0.05}
"""For the other metrics, whatever the type."""
_DEFAULT_SECONDS = 120


@current_outputs()  # The inputs that are protected at the start stay so until the model is written.
def precision(
    model: ModelSource,
    inputs: InputSource = None,
    *,
    to: str = "float16",
    metric: Metric = "max",
    max_error: float | None = None,
    output: str | os.PathLike[str] | None = None,
    method: str | None = None,
    op_types: Sequence[str] | None = None,
    per_tensor: bool = False,
    reduce_range: bool = False,
    block_size: int | None = None,
    budget: float | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    samples: int | None = None,
    seed: int = 0,
    quick: bool = False,
    thorough: bool = False,
    steps: int | None = None,
    state: Mapping[str, str] | None = None,
    data_set: int | None = None,
    prompt: Prompt = None,
    progress: Callable[[str, int, int], None] | None = None,
    **preprocessing: Unpack[PreprocessingOptions],
) -> PrecisionReport:
    """Finds the nodes that lose the most in a narrower type or when quantised, and a few to keep as they are.

    Args:
        model: A float32 model: a ModelProto, its bytes, or the path of a model, an archive or a test case.
        inputs: As for `check`. The list holds for these inputs, so give real ones.
        to: "float16", "bfloat16", "int8" or "int4".
        metric: What `max_error` limits in each output: "max", the error as a share of its largest value; "cosine",
            1 - cosine; "top1", the share of changed labels; or "kl", the divergence of its scores.
        output: Where to write the model, if a list meets the limit. The file is run before it is put in place.
        method: "static", the default for int8, "dynamic", or "weights", the only one for int4.
        op_types, per_tensor, reduce_range: For the static and dynamic quantisers: the operators to quantise, one
            scale for a whole weight, and weights of 7 bits.
        block_size: How many weights share a scale, with the method "weights".
        budget: Seconds for ranking the quantised nodes and shortening their list.
        prompt, progress, preprocessing: As for `check`.

    Raises:
        LockstepError: The model, the inputs or an argument is invalid, or ONNX Runtime's tool fails on the model.
    """
    if to not in DEFAULT_MAX_ERROR:
        raise LockstepError(f"the type must be float16, bfloat16, int8 or int4, not '{to}'")
    if metric not in METRICS:
        raise LockstepError(f"the metric must be max, cosine, top1 or kl, not '{metric}'")
    scheme = Scheme(to, method, op_types, per_tensor, reduce_range, block_size)
    limit = DEFAULT_LIMITS.get(metric, DEFAULT_MAX_ERROR[to]) if max_error is None else max_error
    check_max_error(limit)
    check_budget(budget)
    path = None if output is None else _claimed(to_path(output), to, model, inputs)
    inputs = given(inputs, model, prompt, preprocessing)
    outline = Outline(to_model(model))
    report = PrecisionReport(
        model=label(model, "the model"), to=to, metric=metric, max_error=limit, node_count=len(outline.nodes)
    )
    if scheme.quantizes and _core.is_quantized(outline.model):
        raise LockstepError(
            f"{report.model} is quantised already: give its float original, or compare the two with `lockstep diff`"
        )
    sampling = Sampling(samples, seed, quick, thorough, steps, state, data_set)
    data = sample(outline.model, inputs, sampling, source=model, shapes=shapes)
    # A node is not kept in float32 for the sake of values that the model will never see.
    if data_set is None:
        data.feeds = [feeds for feeds, info in zip(data.feeds, data.sets, strict=True) if not info.extreme]
        data.sets = [info for info in data.sets if not info.extreme]
    report.inputs, report.sets, report.notes = data.infos, data.sets, data.notes

    rights = _right_outputs(outline, data.feeds, report)
    if report.findings:
        report.unjudged = [Unjudged(finding.kind, finding.reason, finding.nodes) for finding in report.findings]
        return report
    scoring = Scoring(outline, rights[0], state or {}, metric)
    if metric != "max" and scoring.error(scoring.tally(rights[:1], rights[:1]), metric) is None:
        needs = {"cosine": "floats", "top1": "labels or scores of classes", "kl": "scores of classes"}[metric]
        raise LockstepError(f"the metric '{metric}' needs an output of {needs}, and {report.model} has none")
    if not scheme.quantizes:
        BlockListSearch(outline, data.feeds, rights, scoring, report).fill(path)
        return report
    if data.is_made_up:
        report.notes.append(
            "The inputs are generated, and a quantised model holds only for data like them. Give real ones."
        )
    Quantizing(outline.model, data.feeds, rights, scoring, scheme, report).fill(
        path, budget or _DEFAULT_SECONDS, lambda stage: progress(stage, 0, 0) if progress else None
    )
    return report


def _claimed(path: str, to: str, model: ModelSource, inputs: InputSource) -> str:
    """Raises unless the model can be written there."""
    if to == "bfloat16":
        raise LockstepError(
            "ONNX Runtime's converter makes no bfloat16 models, so there is only the list: drop --output"
        )
    with current_outputs() as outputs:
        outputs.protect(model_files(model))
        outputs.protect(value_files(inputs))
        outputs.claim_file(path, "an ONNX model")
    return path


def _right_outputs(outline: Outline, sets: list[Feeds], report: PrecisionReport) -> Values:
    """The oracle's. What keeps them from being a yardstick becomes a finding."""
    rights = []
    for feeds in sets:
        outputs, refusals, unrepeatable = _core.watch_exact(outline.model, feeds, None)
        for index, message, unsupported in refusals:
            if not unsupported:
                raise LockstepError(f"{report.model} cannot run on these inputs: {message}")
            report.findings.append(Remark("unchecked", [outline.nodes[index].name], message, kind="no-operator"))
        for node in (outline.nodes[index] for index, kind in unrepeatable if kind == "random"):
            report.findings.append(Remark("unchecked", [node.name], f"{node} is random", kind="random"))
        for name, output in zip(outline.model.output_names, outputs, strict=True):
            if _is_mostly_nan(output):
                reason = f"the output '{name}' is mostly NaN in float32, which would hide any error"
                report.findings.append(Remark("unchecked", [], reason, kind="low-resolution"))
        if report.findings:
            break
        rights.append(dict(zip(outline.model.output_names, outputs, strict=True)))
    return rights


def _is_mostly_nan(value: Any) -> bool:
    floats = [part for part in leaves(value) if is_float(part.dtype)]
    return 2 * sum(int(np.isnan(part).sum()) for part in floats) > sum(part.size for part in floats)
