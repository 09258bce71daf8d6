"""One model in its framework: running it, exporting it, and judging the export."""

from __future__ import annotations

import contextlib
import random
import re
import traceback
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

from lockstep._check.judging import Tolerance
from lockstep._inputs.nesting import Inputs, Path, leaves, map_leaves
from lockstep.cases import attach_functions
from lockstep.errors import LimitError, LockstepError
from lockstep.export import graphs
from lockstep.export.framework import DynamicAxes, Framework
from lockstep.export.judging import Judgement, cannot_run, judge
from lockstep.export.pairing import Pairing, feeds_of
from lockstep.export.tracing import Trace

_LONGEST_REASON = 400


@dataclass(eq=False)
class Trial:
    """Inputs that the framework accepts, and its outputs for them."""

    title: str | None
    """None for the given inputs."""
    inputs: Inputs
    outputs: list[Any]
    in_range: bool = True
    sizes: Mapping[str, int] = field(default_factory=dict)
    """The dimensions that differ from the given ones."""
    dim: str | None = None
    """The one for whose sake they do."""


@dataclass
class Attempt:
    """An export, or why there is none."""

    model: onnx.ModelProto | None = None
    saved: graphs.Saved | None = None
    operators: Collection[str] = ()
    failure: str | None = None
    error_type: type[BaseException] | None = None
    remarks: list[tuple[str, int, str]] = field(default_factory=list)
    """The files and lines at which the exporter warned or raised, each with what it said."""


@dataclass
class Subject:
    framework: Framework
    model: Any
    seed: int = 0
    functions: Sequence[Any] = ()
    tolerance: Tolerance | None = None
    pairing: Pairing | None = None
    """For a graph that is not of our own making."""

    def reseed(self, offset: int = 0) -> None:
        seed_all(self.framework, self.seed + offset)

    def run(self, inputs: Inputs, *, seed_offset: int = 0) -> list[Any]:
        return [value for _, value in self.run_named(inputs, seed_offset=seed_offset) if is_output(value)]

    def run_named(self, inputs: Inputs, *, seed_offset: int = 0) -> list[tuple[Path, Any]]:
        """All that the model returns, each with its path."""
        self.reseed(seed_offset)
        return self._named(self.framework.run(self.model, self.own(inputs)))

    def _named(self, outputs: Any) -> list[tuple[Path, Any]]:
        return [(path, leaf if (x := self.framework.to_numpy(leaf)) is None else x) for path, leaf in leaves(outputs)]

    def trace(self, inputs: Inputs, replaced: Mapping[int, Any]) -> Trace | None:
        self.reseed()
        return self.framework.trace(self.model, self.own(inputs), replaced)

    def own(self, inputs: Inputs) -> Inputs:
        """With copies of the objects among the arguments, since a model may change what it is given."""
        memo: dict[int, Any] = {}

        def copied(leaf: Any) -> Any:
            if not isinstance(leaf, np.ndarray) and not callable(leaf) and type(leaf) is not object:
                with contextlib.suppress(Exception):  # Such as a lock or an open file.
                    return self.framework.copied(leaf, memo)
            return leaf

        return Inputs(map_leaves(copied, inputs.args), map_leaves(copied, inputs.kwargs), inputs.parameters)

    def export(self, inputs: Inputs, opset: int | None, dynamic: DynamicAxes) -> Attempt:
        self.reseed()
        attempt = Attempt()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                exported = self.framework.export(self.model, self.own(inputs), opset, dynamic)
                if self.functions:
                    domains = {node.domain for node in graphs.all_nodes(exported.model)}
                    attach_functions(exported.model, self.functions, kernel_domains=domains)
                attempt = Attempt(exported.model, operators=exported.operators)
            except Exception as error:
                root = _chain(error)[-1]
                attempt.failure, attempt.error_type = f"the export raised {describe(error)}", type(root)
                frames = [frame for link in _chain(error) for frame in traceback.extract_tb(link.__traceback__)]
                attempt.remarks = [(frame.filename, frame.lineno or 0, type(root).__name__) for frame in frames]
        attempt.remarks += [(w.filename, w.lineno, _first_sentence(str(w.message))) for w in caught]
        attempt.saved = None if attempt.model is None else graphs.Saved(attempt.model)
        return attempt

    def data_set(self, model: onnx.ModelProto, trial: Trial) -> tuple[dict[str, Any], list[Any]]:
        if self.pairing is not None:
            return feeds_of(model.graph, self.pairing.inputs, trial.inputs), self._conformed(model, trial.outputs)
        return graphs.feeds_for(model.graph, trial.inputs), self._conformed(model, trial.outputs)

    def _conformed(self, model: onnx.ModelProto, outputs: list[Any]) -> list[Any]:
        if self.pairing is not None:
            outputs = [outputs[place] for place in self.pairing.outputs.values() if place < len(outputs)]
        outputs = self.framework.conform(self.model, list(outputs), model.graph)
        if len(outputs) != len(model.graph.output):
            return outputs
        return [graphs.as_declared(value, info) for value, info in zip(outputs, model.graph.output, strict=True)]

    def judge(self, attempt: Attempt, trial: Trial) -> Judgement:
        """The framework against the oracle."""
        model = attempt.model
        assert model is not None and attempt.saved is not None
        try:
            feeds, outputs = self.data_set(model, trial)
        except LimitError:
            raise
        except LockstepError as error:
            return cannot_run(error)

        def wide() -> list[Any] | None:
            self.reseed()
            with contextlib.suppress(Exception), quietly():
                precise = self.framework.run_wide(self.model, self.own(trial.inputs))
                flat = [value for _, value in self._named(precise) if is_output(value)]
                return None if precise is None else self._conformed(model, flat)
            return None

        judgement = judge(model, attempt.saved.source, feeds, outputs, wide, self.tolerance)
        for finding in judgement.report.findings:
            if finding.verdict == "wrong" and finding.evidence.worst and self._is_random(trial):
                finding.reason = "the model draws random numbers here, and the graph does not"
        return judgement

    def _is_random(self, trial: Trial) -> bool:
        again = self.run(trial.inputs, seed_offset=1)
        return any(
            np.asarray(a).dtype.kind != "O" and np.asarray(a).tobytes() != np.asarray(b).tobytes()
            for a, b in zip(trial.outputs, again, strict=False)
        )


def is_output(value: Any) -> bool:
    """Tensors and numbers. A graph has no place for the rest."""
    return isinstance(value, (np.ndarray, bool, int, float, complex))


@contextlib.contextmanager
def keeping_random_state(framework: Framework) -> Iterator[None]:
    """Undoes `seed_all`, and all the draws after it."""
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.enter_context(framework.keeping_random_state())
        yield


def seed_all(framework: Framework, seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    framework.seed(seed)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """For runs on inputs that the user did not give, and should not be warned about."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        yield


def describe(error: BaseException) -> str:
    """On one line, the error at the root: exporters wrap theirs in pages of advice."""
    root = _chain(error)[-1]
    paragraph = re.sub(r"\x1b\[[0-9;]*m", "", str(root)).strip().split("\n\n")[0]
    text = " ".join(paragraph.split())
    return f"{type(root).__name__}: {text[:_LONGEST_REASON]}{'...' if text[_LONGEST_REASON:] else ''}"


def _chain(error: BaseException) -> list[BaseException]:
    chain = [error]
    while (cause := chain[-1].__cause__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def _first_sentence(text: str) -> str:
    return " ".join(text.split()).partition(". ")[0][:_LONGEST_REASON]
