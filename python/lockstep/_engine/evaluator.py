"""Runs models, with the interface of onnx.reference.ReferenceEvaluator."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

from lockstep import _core
from lockstep._inputs.feeds import explain
from lockstep._model.loading import to_message, to_model
from lockstep._util.files import to_path
from lockstep.errors import LockstepError

if TYPE_CHECKING:
    import onnx


class _Plan(NamedTuple):
    """A model with no linked attribute left, ready to run."""

    model: _core.Model
    engine: _core.Engine
    recorder: _core.Recorder | None


def _make_plan(folder: str | None, options: dict[str, Any], model: _core.Model) -> _Plan:
    engine = _core.Engine(model, loose=True, **options)
    return _Plan(model, engine, None if folder is None else _core.Recorder(model, folder))


def _message_name(proto: object) -> str:
    """The kind of a protobuf message, told without importing onnx."""
    return str(getattr(getattr(proto, "DESCRIPTOR", None), "name", ""))


def _sort_functions(functions: Iterable[Any]) -> tuple[list[onnx.FunctionProto], list[Any]]:
    """The bodies that the engine can run itself, and the evaluators that have operators of their own."""
    bodies, evaluators = [], []
    for function in functions:
        if _message_name(function) == "FunctionProto":
            bodies.append(function)
        elif _message_name(getattr(function, "proto_", None)) != "FunctionProto":
            raise TypeError(f"a function must be a FunctionProto or its evaluator, not {type(function).__name__}")
        elif function.new_ops_:
            evaluators.append(function)
        else:
            inner_bodies, inner_evaluators = _sort_functions(function.functions_.values())
            bodies += [*inner_bodies, function.proto_]
            evaluators += inner_evaluators
    return list({(f.domain, f.name, getattr(f, "overload", "")): f for f in bodies}.values()), evaluators


class Evaluator:
    """Runs a model, a graph, a function or a node. One evaluator may run on several threads at once.

    Args:
        proto: A ModelProto, GraphProto, FunctionProto or NodeProto, or a model as a path, bytes or an open file.
        opsets: The version of each domain, for a graph or a node.
        functions: The functions that it may call, as FunctionProtos or their evaluators.
        verbose: 1 prints each node as it runs, 2 its values too, and 4 their first elements.
        new_ops: Subclasses of onnx.reference.op_run.OpRun, which take the place of Lockstep's operators. Of `Op_1` and
            `Op_3`, the highest version that is not above the opset is used.
        save_intermediate: A folder in which each node is saved as a test case. Each run adds a data set.
        threads: How many to use; 0 means every core.
        exact: Compute every float in float64, and return it so.
        optimized: Fold constants and fuse nodes.
        check_shape_annotations: Have onnx compare each value of the main graph with its declared shape.
    """

    def __init__(
        self,
        proto: Any,
        opsets: dict[str, int] | None = None,
        functions: Iterable[Any] | None = None,
        verbose: int = 0,
        new_ops: Iterable[Any] | None = None,
        save_intermediate: str | os.PathLike[str] | None = None,
        *,
        threads: int = 0,
        exact: bool = False,
        optimized: bool = True,
        check_shape_annotations: bool = False,
    ) -> None:
        if save_intermediate is not None:
            from lockstep._model.case_folders import claim_node_cases

            claim_node_cases(to_path(save_intermediate), proto)
        self.verbose = verbose
        self.save_intermediate = save_intermediate
        self.check_shape_annotations_ = check_shape_annotations
        self.attributes_: list[str] = []
        self._links: dict[str, int] = {}
        bodies, evaluators = _sort_functions(functions or ())
        self.functions_ = {(f.domain, f.name): f for f in bodies}
        self.functions_ |= {(one.proto_.domain, one.proto_.name): one for one in evaluators}

        if _message_name(proto) in ("GraphProto", "FunctionProto", "NodeProto"):
            self._adopt_part(proto, opsets, bodies)
        else:
            self._adopt_model(proto, opsets, bodies)

        options: dict[str, Any] = {"threads": threads, "exact": exact, "optimize": optimized}
        self.new_ops_: dict[tuple[str, str], Any] = {}
        if new_ops or evaluators:
            from lockstep._engine.python_ops import PythonOps

            ops = PythonOps(new_ops or (), evaluators, partial(_functions_of, self._model), type(self), verbose)
            self.new_ops_ = ops.classes
            options |= {"operators": ops.operators, "make_kernel": ops}
        plan = partial(_make_plan, None if save_intermediate is None else to_path(save_intermediate), options)
        self._plan = None if self._links else plan(self._model)
        if self._links:
            self._bound_plan = lru_cache(maxsize=8)(lambda bound: plan(_core.parse_model(bound)))

    def _adopt_model(self, source: Any, opsets: dict[str, int] | None, functions: list[onnx.FunctionProto]) -> None:
        if opsets is not None:
            raise LockstepError("opsets must be None for a model, which imports its own")
        if hasattr(source, "large_initializers"):
            from lockstep._model.protos import from_container

            source = from_container(source)
        if _message_name(source) == "ModelProto":
            self.proto_ = source
        if functions:
            import onnx

            source = to_message(source) + onnx.ModelProto(functions=functions).SerializeToString()  # They merge.
        self._model = to_model(source)
        self.opsets_ = self._model.opsets
        self.input_names_, self.output_names_ = self._model.input_names, self._model.output_names

    def _adopt_part(self, proto: Any, opsets: dict[str, int] | None, functions: list[onnx.FunctionProto]) -> None:
        from lockstep._model import protos

        kind = _message_name(proto)
        if kind == "FunctionProto":
            if opsets is not None:
                raise LockstepError("opsets must be None for a function, which imports its own")
            opsets = protos.opsets_of(proto)
            self.attributes_ = list(proto.attribute)
        elif kind == "NodeProto":
            opsets = opsets or protos.opsets_for(proto)
        elif not isinstance(opsets, dict):
            raise TypeError("opsets must be a dictionary for a graph, such as {'': 18}")
        self.proto_, self.opsets_ = proto, opsets
        self._whole = protos.as_model(proto, opsets or {"": _core.newest_opset("")}, functions)
        self._links = protos.links_of(self._whole.graph.node)
        self._model = to_model(self._whole)
        self.input_names_ = self._model.input_names if kind == "GraphProto" else list(proto.input)
        self.output_names_ = self._model.output_names

    @cached_property
    def proto_(self) -> Any:
        """What this evaluates."""
        return _parse(self._model.serialize())

    @cached_property
    def _declared(self) -> onnx.GraphProto:
        return _parse(_core.serialize_types(self._model)).graph

    @cached_property
    def all_types_(self) -> dict[str, onnx.TypeProto]:
        """The declared types, by name."""
        infos = [*self._declared.input, *self._declared.value_info, *self._declared.output]
        return {info.name: info.type for info in infos if info.HasField("type")}

    @property
    def input_names(self) -> list[str]:
        return self.input_names_

    @property
    def output_names(self) -> list[str]:
        return self.output_names_

    @property
    def input_types(self) -> list[onnx.TypeProto]:
        return [info.type for info in self._declared.input]

    @property
    def output_types(self) -> list[onnx.TypeProto]:
        return [info.type for info in self._declared.output]

    @property
    def opsets(self) -> dict[str, int]:
        return self.opsets_

    @property
    def has_linked_attribute(self) -> bool:
        """Whether a node takes one of its attributes from those given to `run`."""
        return bool(self._links)

    def get_result_types(self, name: str, exc: bool = True) -> onnx.TypeProto | None:
        """The declared type of a value. If it has none this raises, or without `exc` returns None."""
        if exc and name not in self.all_types_:
            raise LockstepError(f"the model declares no type for '{name}'; run shape inference on it first")
        return self.all_types_.get(name)

    def __str__(self) -> str:
        return f"{type(self).__name__}({', '.join(self.input_names)}) -> {', '.join(self.output_names)}"

    @overload
    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Mapping[str, Any],
        attributes: Mapping[str, Any] | None = None,
        intermediate: Literal[False] = False,
        check_shape_annotations: bool | None = None,
    ) -> list[Any]: ...

    @overload
    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Mapping[str, Any],
        attributes: Mapping[str, Any] | None = None,
        intermediate: bool = False,
        check_shape_annotations: bool | None = None,
    ) -> Any: ...

    def run(
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Mapping[str, Any],
        attributes: Mapping[str, Any] | None = None,
        intermediate: bool = False,
        check_shape_annotations: bool | None = None,
    ) -> Any:
        """Runs it once.

        Args:
            output_names: Any values of the main graph, or None for its outputs.
            feed_inputs: The inputs by name. They may override initializers, and need not have the declared shapes.
            attributes: The values of a function's attributes.
            intermediate: Return every value of the main graph, by name.
            check_shape_annotations: Overrides the constructor's setting.

        Returns:
            A list of arrays, in which a sequence is a list, a map a dict, and an empty optional None.
        """
        plan = self._plan or self._bind(attributes or {})
        feeds = feed_inputs if type(feed_inputs) is dict else dict(feed_inputs)
        if check_shape_annotations is None:
            check_shape_annotations = self.check_shape_annotations_
        try:
            if self.verbose or intermediate or check_shape_annotations or plan.recorder:
                return self._run_watched(plan, output_names, feeds, intermediate, check_shape_annotations)
            if output_names is None:
                return plan.engine.run(feeds)
            return plan.engine.run(feeds, output_names) if len(output_names) else []
        except LockstepError as error:
            if not any(hasattr(value, "toarray") for value in feeds.values()):
                raise explain(error, plan.model, feeds) from None
        # The engine refused a sparse matrix, which is too rare to look for on every call.
        dense = {name: value.toarray() if hasattr(value, "toarray") else value for name, value in feeds.items()}
        return Evaluator.run(self, output_names, dense, attributes, intermediate, check_shape_annotations)

    def _bind(self, attributes: Mapping[str, Any]) -> _Plan:
        from lockstep._model import protos

        defaults = {attribute.name: attribute for attribute in getattr(self.proto_, "attribute_proto", ())}
        bound = protos.bind(self._whole, defaults | protos.make_attributes(attributes, self._links))
        return self._bound_plan(bound.SerializeToString())

    def _run_watched(
        self, plan: _Plan, names: Sequence[str] | None, feeds: dict[str, Any], intermediate: bool, check_shapes: bool
    ) -> Any:
        from lockstep._engine.trace import TracePrinter

        weights, computed = _core.value_names(plan.model)
        weights = [name for name in weights if name not in feeds]
        trace = TracePrinter(self.verbose) if self.verbose > 0 else None
        if trace and trace.wants_values:
            trace.show("+C", dict(zip(weights, plan.engine.run(feeds, weights) if weights else (), strict=True)))
            trace.show("+I", feeds)
        if check_shapes:
            self._check_shapes(feeds | dict(zip(computed, plan.engine.run(feeds, computed, narrow=True), strict=False)))
        wanted = [*weights, *computed] if intermediate else self.output_names_ if names is None else names
        values = plan.engine.run(feeds, wanted, trace=trace, recorder=plan.recorder)[: len(wanted)]
        # onnx.reference lists the empty name too, which is that of an omitted input.
        return {"": None, **feeds, **dict(zip(wanted, values, strict=True))} if intermediate else values

    def _check_shapes(self, values: dict[str, Any]) -> None:
        try:
            from onnx.reference.shape_annotation_checker import SymbolBindings, check_value_against_type
        except ImportError:
            raise LockstepError("checking shape annotations needs a newer onnx: pip install --upgrade onnx") from None

        bindings = SymbolBindings()
        for name, value in values.items():
            check_value_against_type(self.all_types_.get(name), value, bindings, name)


def _parse(message: bytes) -> onnx.ModelProto:
    import onnx

    return onnx.load_model_from_string(message)


def _functions_of(model: _core.Model) -> Sequence[onnx.FunctionProto]:
    return list(_parse(model.serialize()).functions)
