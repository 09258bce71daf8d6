"""One of Lockstep's kernels as an operator of onnx.reference."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, helper
from onnx.reference.op_run import OpRun

from lockstep import _core
from lockstep._model import protos
from lockstep.errors import LockstepError


class KernelOp(OpRun):
    """Runs the kernel of the opset that its evaluator imports. Subgraphs are run by their own evaluators."""

    kernel_name: ClassVar[tuple[str, str]]
    """The domain and the type, which a subclass under another name keeps."""

    def __init__(self, onnx_node: NodeProto, run_params: dict[str, Any], schema: Any = None) -> None:
        domain, op_type = self.kernel_name
        self._opset = run_params["opsets"].get(domain) or _core.newest_opset(domain) or 1
        if schema is None and not hasattr(self, "op_schema"):
            # Given None, OpRun would take the newest schema of this name, from whichever domain.
            schema = protos.schema_of(domain, op_type, self._opset) or False
        super().__init__(onnx_node, run_params, schema)
        self._settled = {name: getattr(self, name) for name in self.attributes_names_}
        self._direct = type(self)._run is KernelOp._run and not (self.has_linked_attribute or self.has_subgraph)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self.__dict__.get("_settled", ()):
            self._direct = False

    # The evaluator asks for these several times in each run, and protobuf would make a new object each time.
    input = cached_property(lambda self: self.onnx_node.input)
    output = cached_property(lambda self: self.onnx_node.output)
    op_type = cached_property(lambda self: self.onnx_node.op_type)

    def need_context(self) -> bool:
        return bool(self.has_subgraph)

    def run(self, *inputs: Any, **options: Any) -> tuple[Any, ...]:
        if options or not self._direct:
            return tuple(super().run(*inputs, **options))  # type: ignore[no-untyped-call]
        # Gathering the attributes and checking the outputs, as OpRun does, takes longer than a small kernel.
        log: Any = self._log
        log("-- begin %s.run(%d inputs)", type(self).__name__, len(inputs))
        outputs = self._compute(self._kernel, inputs)
        log("-- done %s.run -> %d outputs", type(self).__name__, len(outputs))
        return outputs

    def _run(
        self, *inputs: Any, context: Any = None, attributes: Any = None, bindings: Any = None, **values: Any
    ) -> tuple[Any, ...]:
        values = {name: getattr(self, name) for name in self._settled} | values
        changed = {name: value for name, value in values.items() if value is not self._settled.get(name)}
        kernel = _kernel_of(self._model(changed)) if changed else self._kernel
        if not self.has_subgraph:
            return self._compute(kernel, inputs)
        options: dict[str, Any] = {"attributes": attributes}
        if bindings is not None:
            options |= {"check_shape_annotations": True, "_bindings": bindings}
        names = (context or ()) if changed else self._mentioned
        outer = {name: context[name] for name in names if name in (context or ())}
        return self._compute(kernel, inputs, partial(_run_graph, values, outer, options))

    def _compute(self, kernel: _core.NodeKernel, inputs: tuple[Any, ...], run_graph: Any = None) -> tuple[Any, ...]:
        try:
            return kernel.run(inputs, run_graph)
        except LockstepError:
            if not any(map(_is_loose, inputs)):
                raise
        # The kernel refused a sparse matrix or an array of objects, which are too rare to look for on every call.
        return kernel.run(tuple(map(as_tensor, inputs)), run_graph)

    def _check_and_fix_outputs(self, res: tuple[Any, ...]) -> tuple[Any, ...]:
        """As OpRun's, but an omitted output or an empty optional is None."""
        if not isinstance(res, tuple) or all(value is not None for value in res):
            return tuple(super()._check_and_fix_outputs(res))
        check = super()._check_and_fix_outputs
        return tuple(None if value is None else check((value,))[0] for value in res)

    @cached_property
    def _kernel(self) -> _core.NodeKernel:
        """Is made by the first run, which is where onnx.reference objects to an attribute."""
        return _core.NodeKernel(_core.parse_model(self._model({})))

    @cached_property
    def _mentioned(self) -> set[str]:
        """A subgraph gets no more of the context than this, since it goes through its feeds in each run."""
        return names_in_subgraphs(self.onnx_node)

    def _model(self, changed: Mapping[str, Any]) -> bytes:
        """One that holds the node alone, with these values for its attributes. None leaves one to its default."""
        domain, op_type = self.kernel_name
        model = onnx.ModelProto(ir_version=onnx.IR_VERSION, opset_import=[helper.make_opsetid(domain, self._opset)])
        node = model.graph.node.add(op_type=op_type, domain=domain, name=self.onnx_node.name)
        node.input.extend(self.input)
        node.output.extend(self.output)
        model.graph.input.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(self.input) if name)
        own = {attribute.name: attribute for attribute in self.onnx_node.attribute}
        kinds = {name: int(known.type) for name, known in self._schema.attributes.items()} if self._schema else {}
        kinds = dict.fromkeys(changed, 0) | kinds | {name: attribute.type for name, attribute in own.items()}
        kept = {name: attribute for name, attribute in own.items() if name not in changed}
        for name, attribute in (kept | protos.make_attributes(changed, kinds)).items():
            is_graph = attribute.HasField("g")
            node.attribute.append(helper.make_attribute(name, _signature(attribute.g)) if is_graph else attribute)
        return bytes(model.SerializeToString())


def _is_loose(value: Any) -> bool:
    if hasattr(value, "toarray"):
        return True
    array = np.asarray(value) if hasattr(value, "__array__") else None
    return array is not None and array.dtype == object and not all(isinstance(x, (str, bytes)) for x in array.flat)


def as_tensor(value: Any) -> Any:
    """A sparse matrix as an array, and an array of objects as one of numbers, or else of strings.

    Among strings a gap becomes "nan" or "None", as in ONNX Runtime, which is what skl2onnx's models look for.
    """
    if not _is_loose(value):
        return value
    if hasattr(value, "toarray"):
        return value.toarray()
    array = np.asarray(value)
    gaps = [x is None or (isinstance(x, float) and math.isnan(x)) for x in array.flat]
    if not all(gaps) and all(isinstance(x, numbers.Real) for x in array.flat):
        return np.array(array.tolist())
    items = [str(x) if x is None or isinstance(x, numbers.Real) else x for x in array.flat]
    return np.fromiter(items, object, array.size).reshape(array.shape)


# For the nodes of a function, whose attributes come with each call.
@lru_cache(maxsize=64)
def _kernel_of(model: bytes) -> _core.NodeKernel:
    return _core.NodeKernel(_core.parse_model(model))


def names_in_subgraphs(node: NodeProto) -> set[str]:
    """All that they read or return at any depth, whether it is their own or comes from outside."""
    graphs = [graph for inner in protos.walk([node]) for graph in protos.subgraphs(inner)]
    read = {name for graph in graphs for inner in graph.node for name in inner.input}
    return read | {output.name for graph in graphs for output in graph.output}


def _signature(graph: GraphProto) -> GraphProto:
    """All that a kernel needs of a subgraph. Before IR version 4, one listed its initializers after its inputs."""
    inputs, weights = list(graph.input), {weight.name for weight in graph.initializer}
    while inputs and inputs[-1].name in weights:
        inputs.pop()
    return GraphProto(name=graph.name, input=inputs, output=[{"type": output.type} for output in graph.output])


def _run_graph(
    graphs: Mapping[str, Any], context: Mapping[str, Any], options: Mapping[str, Any], name: str, inputs: Sequence[Any]
) -> Any:
    body: Any = graphs.get(name)
    if not hasattr(body, "run") or len(inputs) > len(body.input_names):
        raise LockstepError(f"the attribute '{name}' must be a graph of {len(inputs)} inputs")
    feeds = {**context, **dict(zip(body.input_names, inputs, strict=False))}
    # A subgraph's own initializer hides an outer value of its name, but a feed would override it.
    for hidden in (body.rt_inits_.keys() & context.keys()).difference(body.input_names[: len(inputs)]):
        del feeds[hidden]
    return body.run(None, feeds, **options)
