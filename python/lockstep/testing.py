"""Assertions for tests."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from lockstep._check.checking import check
from lockstep._inputs.gathering import InputSource
from lockstep._inputs.given import given
from lockstep._inputs.preprocessing import PreprocessingOptions
from lockstep._inputs.sampling import Sampling, sample
from lockstep._model.loading import ModelSource, to_model
from lockstep._report.report import Report
from lockstep.errors import LockstepError

if TYPE_CHECKING:
    from lockstep.export import ExportReport

__all__ = ["CheckFailure", "assert_export", "assert_model", "default_runtime"]


class CheckFailure(AssertionError):
    """A check did not pass. Its text is the report's."""

    def __init__(self, report: Report, save: Callable[[str], list[str]] | None = None) -> None:
        super().__init__(str(report))
        self.report = report
        self._save = save or getattr(report, "save", None)

    def save_artifacts(self, folder: str) -> list[str]:
        """Writes each failure as a test case with its HTML report, and returns their folders."""
        return self._save(folder) if self._save else []

    def __reduce__(self) -> tuple[Any, ...]:
        return AssertionError, self.args


def default_runtime() -> str:
    """LOCKSTEP_RUNTIME, which pytest's --lockstep-runtime sets, or else ONNX Runtime."""
    return os.environ.get("LOCKSTEP_RUNTIME") or "onnxruntime"


def assert_export(
    subject: Any, inputs: Any = None, opsets: int | Iterable[int] | None = None, *, fail_on: str = "wrong", **more: Any
) -> ExportReport:
    """`lockstep.check_export`, which raises CheckFailure if the verdict is wrong, failed or incomplete.

    With `fail_on="imprecise"` it also raises for that verdict.
    """
    __tracebackhide__ = True
    from lockstep.export import check_export

    _validate(fail_on)
    report = check_export(subject, inputs, opsets, **{"runtime": default_runtime(), **more})
    if report.exit_code(fail_on):
        raise CheckFailure(report)
    return report


def assert_model(model: ModelSource, inputs: InputSource = None, *, fail_on: str = "wrong", **more: Any) -> Report:
    """`lockstep.check`, which raises as `assert_export` does."""
    __tracebackhide__ = True
    _validate(fail_on)
    # An iterator can be read only once, and a failure is saved with its inputs.
    options: Any = {key: more.pop(key) for key in PreprocessingOptions.__annotations__ if key in more}
    inputs = given(inputs, model, more.pop("prompt", None), options)
    report = check(model, inputs, **{"runtime": default_runtime(), **more})
    if report.exit_code(fail_on):
        sampling = Sampling(**{f.name: more[f.name] for f in dataclasses.fields(Sampling) if f.name in more})
        raise CheckFailure(report, functools.partial(_save_model, report, model, inputs, sampling, more.get("shapes")))
    return report


def _validate(fail_on: str) -> None:
    if fail_on not in ("wrong", "imprecise"):
        raise LockstepError(f"fail_on must be 'wrong' or 'imprecise', not {fail_on!r}")


def _save_model(
    report: Report, model: ModelSource, inputs: InputSource, sampling: Sampling, shapes: Any, folder: str
) -> list[str]:
    from lockstep._check.artifacts import save_check, write_reports
    from lockstep._model.folders import pipeline_in

    if pipeline_in(model):  # A test case holds one model.
        os.makedirs(os.path.join(folder, "test_model"), exist_ok=True)
        return [write_reports(report, report, "model", folder)]
    return save_check(
        report, model, sample(to_model(model), inputs, sampling, source=model, shapes=shapes).feeds, folder
    )
