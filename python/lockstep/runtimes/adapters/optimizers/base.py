"""What the optimisers share. This side only rewrites, and so needs no more than the tool's own environment."""

from __future__ import annotations

import sys
import textwrap
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes.adapters.defaults import load_proto
from lockstep.runtimes.base import Runtime, Session, did_you_mean, reject_unknown_options, reject_variant

# Weights of this size go into a file beside the copy, since a message cannot pass 2 GiB.
_LARGE_WEIGHT = 1 << 20

_REPRO = """\
def run(model_path, feeds):
    model = onnx.load(model_path)
    names = [output.name for output in model.graph.output]
    evaluate = next(filter(lambda each: takes(each, model, feeds), [on_onnxruntime, on_reference]), on_onnxruntime)
    must_be_valid = takes(check, model, feeds)
    copy = rewritten(model)
    if must_be_valid:
        check(copy, feeds)
    inputs = {{each.name for each in copy.graph.input}}
    results = evaluate(copy, {{name: value for name, value in feeds.items() if name in inputs}})
    outputs = {{output.name: (output, result) for output, result in zip(copy.graph.output, results)}}
    for output, result in outputs.values():
        for axis, size in enumerate(output.type.tensor_type.shape.dim):
            if size.HasField("dim_value") and np.shape(result)[axis : axis + 1] != (size.dim_value,):
                sys.exit(f"{{output.name!r}} has the shape {{np.shape(result)}}, and is declared otherwise")
    return [outputs[name][1] for name in names]


def rewritten(model):
{call}
    return copy


def on_onnxruntime(model, feeds):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def on_reference(model, feeds):
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(model).run(None, feeds)


def check(model, feeds):
    onnx.checker.check_model(model, full_check=True)


def takes(step, model, feeds):  # The copy goes only through what the original gets through.
    try:
        step(model, feeds)
    except Exception:
        return False
    return True
"""


def _type_of(form: Any) -> onnx.TypeProto:
    if isinstance(form, list):
        element = _type_of(form[0]).tensor_type.elem_type
        return onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(element, None))
    return onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(form.dtype), [None] * form.ndim)


class _Rewriting(Session):
    """Its feeds are a request, and a run saves the copy at the request's `path`.

    The request's `defaults` are serialised tensors that replace the initializers of their names.

    A part of a model may declare less of its inputs and outputs than the tool needs. Then a run only returns their
    names, unless the request has `forms`: for any of those names, an array or a list of one, to take the type from.
    """

    def __init__(self, model: bytes | str, call: str, needs_ranks: bool) -> None:
        self._model = model
        self._call = call
        self._needs_ranks = needs_ranks

    def _is_vague(self, declared: onnx.TypeProto) -> bool:
        if not declared.HasField("tensor_type"):
            return declared.WhichOneof("value") is None
        return not declared.tensor_type.elem_type or (self._needs_ranks and not declared.tensor_type.HasField("shape"))

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        model = load_proto(self._model)
        vague = [each for each in (*model.graph.input, *model.graph.output) if self._is_vague(each.type)]
        if vague and "forms" not in feeds:
            return [each.name for each in vague]
        for each in vague:
            if each.name in feeds["forms"]:
                each.type.CopyFrom(_type_of(feeds["forms"][each.name]))
        for weight in model.graph.initializer:
            if weight.name in feeds.get("defaults", ()):
                weight.ParseFromString(feeds["defaults"][weight.name])
        # What runs is the very text that workarounds and reproducers show. It holds nothing from the model.
        scope = {"model": model}
        exec(self._call, scope)
        try:
            onnx.save(scope["copy"], feeds["path"], save_as_external_data=True, size_threshold=_LARGE_WEIGHT)
        except OSError as error:
            raise LimitError(f"there is no room for the optimiser's copy of the model: {error}") from error
        return []


class Optimizer(Runtime):
    """A tool that turns one model into another. Its passes are the rewrites, and the option `disable` skips some."""

    needs_ranks = False
    """Whether it refuses an input or an output of unknown rank, as onnx's checker does."""
    _skipped: Sequence[str] = ()

    @abstractmethod
    def passes(self) -> list[str]:
        """Those that run by default and can be skipped. One that mostly prepares the graph for others comes late."""

    @abstractmethod
    def call(self, skipped: Sequence[str]) -> str:
        """Python lines that make `copy` from `model`, a ModelProto, without these passes."""

    def configure(self, variant: str, options: Mapping[str, str]) -> None:
        reject_variant(self.name, variant)
        reject_unknown_options(self.name, options, known=["disable", "threads"])
        self._skipped = self._known([name.strip() for name in options.get("disable", "").split(",") if name.strip()])

    def _known(self, names: Sequence[str]) -> list[str]:
        """In the tool's own order. Most tools would ignore a name that they do not know."""
        passes = self.passes()
        for name in names:
            if name not in passes:
                hint = did_you_mean(name, passes) or f" Its passes are {', '.join(passes)}"
                raise LockstepError(f"{self.name} has no pass '{name}'.{hint}")
        return [name for name in passes if name in names]

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        return _Rewriting(model, self.workaround(level if optimize else "off", disabled), self.needs_ranks)

    def rewrites(self) -> list[str]:
        return [name for name in self.passes() if name not in self._skipped]

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        if level == "off":
            return f"copy = model  # Leave {self.name} out."
        return self.call(self._known([*self._skipped, *disabled]))

    def repro_source(self, *, optimize: bool) -> str:
        return _REPRO.format(call=textwrap.indent(self.workaround(None, ()), "    ")) if optimize else ""

    def environment(self) -> dict[str, str]:
        # The tools fold constants with these, if they use them at all.
        peers = [sys.modules[name] for name in ("onnx", "onnx_ir", "onnxruntime") if sys.modules.get(name)]
        return {**super().environment(), **{peer.__name__: str(peer.__version__) for peer in peers}}


def arguments(**values: object) -> str:
    """The keyword arguments that are set, as they follow a call's first argument."""
    return "".join(f", {key}={value!r}" for key, value in values.items() if value not in (None, []))


def specific_first(passes: Sequence[str]) -> list[str]:
    """Orders the passes of onnx's C++ optimiser, on which onnxsim is built too."""
    general = ["eliminate_deadend", "eliminate_unused_initializer", "eliminate_identity"]
    general += ["eliminate_duplicate_initializer", "extract_constant_to_initializer"]
    return sorted(dict.fromkeys(passes), key=lambda name: general.index(name) if name in general else -1)
