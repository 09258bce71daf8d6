"""Operators written in Python for onnx.reference, run as kernels of the engine. Importing this imports onnx."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import onnx
from onnx import FunctionProto, NodeProto, helper
from onnx.reference.op_run import OpFunction, OpRun, OpRunExpand

from lockstep._model import protos
from lockstep._model.tensors import from_array_extended
from lockstep.errors import UnsupportedError


def split_version(name: str) -> tuple[str, int] | None:
    """The two parts of a name such as Op_3."""
    op_type, _, version = name.rpartition("_")
    return (op_type, int(version)) if op_type and version.isdecimal() else None


class PythonOps:
    """Makes kernels of the user's OpRun classes, and of evaluators that stand for functions."""

    def __init__(
        self,
        classes: Iterable[Any],
        evaluators: Iterable[Any],
        functions: Callable[[], Sequence[FunctionProto]],
        evaluator_class: Any,
        verbose: int,
    ) -> None:
        self.classes: dict[tuple[str, str], Any] = {}
        self._versions: dict[tuple[str, str], dict[int, Any]] = {}
        for cls in classes:
            if not hasattr(cls, "op_domain"):
                raise AttributeError(f"the class {cls!r} in new_ops must have the attribute 'op_domain'")
            if not (isinstance(cls, type) and issubclass(cls, OpRun)):
                raise TypeError(f"{cls!r} in new_ops must be a subclass of OpRun")
            self.classes.setdefault((cls.op_domain, cls.__name__), cls)
            if split := split_version(cls.__name__):
                self._versions.setdefault((cls.op_domain, split[0]), {}).setdefault(split[1], cls)
        self._evaluators = {(one.proto_.domain, one.proto_.name): one for one in evaluators}
        self._functions = functions
        self._evaluator_class = evaluator_class
        self._verbose = verbose
        self.operators = {*self.classes, *self._versions, *self._evaluators}

    def __call__(self, node_bytes: bytes, opsets: dict[str, int], outer: list[str]) -> _Kernel | None:
        node = NodeProto.FromString(node_bytes)
        key = node.domain, node.op_type
        versions = self._versions.get(key, {})
        newest = max((version for version in versions if version <= opsets.get(node.domain, 1)), default=-1)
        cls = self.classes.get(key) or versions.get(newest)
        has_graphs = any(protos.subgraphs(node))
        if cls is not None and issubclass(cls, OpRunExpand):
            return _Kernel(_Expansion(node, opsets, self._nested), node, outer, takes_wide=False)
        if cls is None and key not in self._evaluators:
            return None
        parameters = {
            "log": self._log,
            "opsets": opsets,
            "verbose": self._verbose,
            "new_ops": self.classes,
            "existing_functions": {(f.domain, f.name): f for f in self._functions()} if has_graphs else {},
            "evaluator_cls": self._evaluator_class,
        }
        make = cls or partial(OpFunction, impl=self._evaluators[key])
        # A graph holds constants of the model's own types, with which float64 inputs would not mix.
        return _Kernel(make(node, parameters), node, outer, takes_wide=cls is not None and not has_graphs)

    def _nested(self, function: FunctionProto) -> Any:
        return self._evaluator_class(function, new_ops=list(self.classes.values()))

    def _log(self, pattern: str, *args: Any) -> None:
        if self._verbose > 10:  # As in onnx.reference.
            print(pattern % args)


class _Kernel:
    def __init__(self, op: Any, node: NodeProto, outer: list[str], *, takes_wide: bool) -> None:
        self.takes_wide = takes_wide
        self._op = op
        self._input_count = len(node.input)
        self._names = [*node.input, *outer]

    def __call__(self, values: list[Any]) -> Sequence[Any]:
        context = {"context": dict(zip(self._names, values, strict=True))} if self._op.need_context() else {}
        outputs = self._op.run(*values[: self._input_count], **context)
        return [output.toarray() if hasattr(output, "toarray") else output for output in outputs]


class _Expansion:
    """Runs an operator by the function body in its schema, which may depend on the types of the inputs."""

    def __init__(self, node: NodeProto, opsets: Mapping[str, int], evaluate: Callable[[FunctionProto], Any]) -> None:
        self._node = node
        self._opsets = opsets
        self._evaluate = evaluate
        schema: Any = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
        self._schema = schema
        self._versions = schema.function_opset_versions or schema.context_dependent_function_opset_versions
        if not self._versions:
            raise UnsupportedError(f"{node.op_type} has no function body to be expanded into")

    def need_context(self) -> bool:
        return False

    def run(self, *inputs: Any) -> list[Any]:
        node, schema = self._node, self._schema
        version = max((v for v in self._versions if v <= self._opsets[node.domain]), default=min(self._versions))
        if schema.function_opset_versions:
            body = schema.get_function_with_opset_version(version)
        else:
            types = [_type_of(value).SerializeToString() for value in inputs]
            body = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        function = FunctionProto.FromString(body)
        defaults = {name: a.default_value for name, a in schema.attributes.items() if a.default_value.type}
        feeds = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        return list(self._evaluate(function).run(None, feeds, defaults | {a.name: a for a in node.attribute}))


def _type_of(value: Any) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_of(value[0] if value else None))
    return helper.make_tensor_type_proto(from_array_extended(value.ravel()[:0]).data_type, value.shape)
