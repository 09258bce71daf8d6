"""`lockstep.check`."""

from __future__ import annotations

import contextlib
import numbers
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from lockstep import _core
from lockstep._loading import ModelSource, to_model, to_path
from lockstep.errors import LockstepError
from lockstep.inputs import DataSets, Feeds, InputSource, gather, names_files, read_values
from lockstep.report import Report, from_engine, merge

if TYPE_CHECKING:
    from lockstep.runtimes import Runtime

# Is told the stage, the work done in it, and the total, which is 0 where unknown.
Progress: TypeAlias = Callable[[str, int, int], None]


def check(
    model: ModelSource,
    inputs: InputSource = None,
    runtime: str | Runtime | Callable[..., Any] = "onnxruntime",
    *,
    outputs: InputSource | Sequence[Any] = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    samples: int = 1,
    seed: int = 0,
    options: Mapping[str, str] | None = None,
    timeout: float | None = None,
    thorough: bool = False,
    budget: float | None = None,
    reproducer: str | os.PathLike[str] | None = None,
    anonymize: bool = False,
    threads: int = 0,
    progress: Progress | None = None,
) -> Report:
    """Judges whether a runtime computes a model correctly, node by node and with no tolerance to pick.

    Args:
        model: A ModelProto, its bytes, or the path of a model, an archive or a test case.
        inputs: Values by name, a list of such dicts, a data frame, or the paths of .npz, .npy, .pb, JSON or CSV files
            or of a data set. Without them a test case's own are used, or else `samples` seeded sets are generated,
            with the given `shapes`.
        runtime: A name such as "onnxruntime" or "reference", an adapter, or a function
            `(model: onnx.ModelProto, feeds: dict, optimize: bool) -> list`.
        outputs: Values that were recorded elsewhere for these inputs, to be judged in place of a runtime.
        options: Options for the runtime.
        timeout: Seconds for each load and each run of a named runtime.
        thorough: Gives the searches a larger budget.
        budget: Seconds for the searches on each set of inputs. What they then leave undone is in `report.unjudged`.
        reproducer: A folder, which gets one small test case for each wrong or failed finding.
        anonymize: Strips names and metadata from the reproducers.
        threads: The oracle's threads; 0 means every core.

    Raises:
        LockstepError: The model, the inputs or an argument is invalid. A runtime that fails is a finding instead.
    """
    from lockstep import runtimes

    if budget is not None and (isinstance(budget, bool) or not isinstance(budget, numbers.Real) or not budget > 0):
        raise LockstepError(f"the budget must be a positive number of seconds, not {budget!r}")
    with contextlib.ExitStack() as stack:
        # The worker starts first, so that its imports overlap our own loading.
        adapter = None if outputs is not None else runtimes.resolve(runtime, options=options, timeout=timeout)
        if adapter is not None and isinstance(runtime, str):
            stack.enter_context(adapter)
        source, loaded = load_for_runtime(model, inputs, shapes)
        if adapter is None and inputs is None and isinstance(outputs, (str, os.PathLike)) and os.path.isdir(outputs):
            inputs = outputs
        data = gather(loaded, inputs, source=model, shapes=shapes, samples=samples, seed=seed)

        if adapter is None:
            raws = [
                _core.check_recorded(loaded, feeds, recorded, threads=threads, progress=progress)
                for feeds, recorded in zip(data.feeds, _recordings(loaded, outputs, data), strict=True)
            ]
        else:
            reduce = reproducer is not None
            raws = [
                _core.check(
                    loaded,
                    feeds,
                    adapter,
                    source=source,
                    thorough=thorough,
                    reduce=reduce,
                    anonymize=anonymize,
                    threads=threads,
                    progress=progress,
                )
                for feeds in data.feeds
            ]

        report = merge([from_engine(raw, index) for index, raw in enumerate(raws)])
        report.model = os.fspath(model) if isinstance(model, (str, os.PathLike)) else "the model"
        report.runtime = "recorded outputs" if adapter is None else adapter.name
        report.inputs, report.notes = data.infos, data.notes + report.notes
        if adapter is not None:
            _finish(report, adapter, reproducer)
    return report


def load_for_runtime(
    model: ModelSource, inputs: InputSource, shapes: Mapping[str, Sequence[int]] | None
) -> tuple[str | bytes | None, _core.Model]:
    """The model as the user would hand it to a runtime, if it is in such a form, and as the engine takes it."""
    if hasattr(model, "SerializeToString") and hasattr(model, "graph"):
        model = model.SerializeToString()
    loaded = to_model(model, inputs=inputs, shapes=shapes)
    if isinstance(model, bytes):
        return (model if model.startswith(b"\x08") else None), loaded
    if not isinstance(model, (str, os.PathLike)):
        return None, loaded
    path = os.path.join(model, "model.onnx") if os.path.isdir(model) else os.fspath(model)
    # A protobuf file opens with the key of its IR version, and archives and text do not.
    with contextlib.suppress(OSError), open(path, "rb") as file:
        if file.read(1) == b"\x08":
            return os.path.abspath(to_path(path)), loaded
    return None, loaded


def _recordings(model: _core.Model, outputs: Any, data: DataSets) -> list[Feeds]:
    if any(info.generated for info in data.infos):
        raise LockstepError("recorded outputs need the inputs that gave them: pass --inputs")
    if names_files(outputs):
        sets = read_values(outputs, model, outputs=True)
    elif isinstance(outputs, Mapping):
        sets = [dict(outputs)]
    elif all(isinstance(item, Mapping) for item in outputs):
        sets = [dict(item) for item in outputs]
    else:
        names = model.output_names if len(outputs) == len(model.output_names) else _core.expose_all(model).output_names
        if len(outputs) != len(names):
            raise LockstepError(f"the model has {len(model.output_names)} outputs, but {len(outputs)} are given")
        sets = [dict(zip(names, outputs, strict=True))]
    if len(sets) != len(data.feeds):
        raise LockstepError(f"there are {len(data.feeds)} sets of inputs, but {len(sets)} of recorded outputs")
    return sets


def _finish(report: Report, runtime: Runtime, folder: str | os.PathLike[str] | None) -> None:
    """Adds what only the runtime can say, and writes the reproducers."""
    from lockstep.runtimes import RuntimeFailure

    with contextlib.suppress(RuntimeFailure):
        report.runtime_version = runtime.version()
        if report.workaround:
            report.workaround.code = runtime.workaround(report.workaround.level, report.workaround.disabled)
    if folder is not None:
        from lockstep.reproducers import write_reproducers

        write_reproducers(report, runtime, folder)
