"""onnx's own evaluator, over Lockstep's kernels."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpFunction, OpRun

from lockstep import _core
from lockstep._engine.python_ops import split_version
from lockstep._model import protos
from lockstep._model.case_folders import claim_node_cases
from lockstep._model.loading import plain_file, to_model, to_proto
from lockstep._util.files import to_path
from lockstep.compat.onnx_extended._kernel_op import KernelOp, as_tensor, names_in_subgraphs
from lockstep.compat.onnx_extended._operators import class_for_opset, operator_classes
from lockstep.errors import LockstepError


class CReferenceEvaluator(ReferenceEvaluator):
    """A ReferenceEvaluator whose operators run Lockstep's kernels, one node at a time.

    `lockstep.Evaluator` is faster, since it fuses nodes, but has no Python object for each.

    Args:
        proto: As for ReferenceEvaluator, or a model as a path or an open file, in any of Lockstep's packings.
        new_ops: They take the place of the `default_ops`, and are chosen by `filter_ops`.
        save_intermediate: A folder in which each node is saved as a test case. Each run adds a data set.
        optimized: Has no effect. Earlier releases of onnx chose a faster Conv by it.
    """

    def __init__(
        self,
        proto: Any,
        opsets: dict[str, int] | None = None,
        functions: list[Any] | None = None,
        verbose: int = 0,
        new_ops: Iterable[type[OpRun]] | None = None,
        save_intermediate: str | os.PathLike[str] | None = None,
        *,
        optimized: bool = True,
        **kwargs: Any,
    ) -> None:
        self.save_intermediate = save_intermediate
        if save_intermediate is not None:
            claim_node_cases(to_path(save_intermediate), proto)
        if isinstance(proto, (str, bytes, os.PathLike, _core.Model)) or hasattr(proto, "read"):
            proto = _load(proto)
        classes = self.filter_ops(proto, [*(new_ops or ()), *self.default_ops()], opsets)
        super().__init__(proto, opsets=opsets, functions=functions, verbose=verbose, new_ops=classes, **kwargs)
        if save_intermediate is not None:
            self._record_under(to_path(save_intermediate))

    @staticmethod
    def default_ops() -> list[type[OpRun]]:
        """A class for each of Lockstep's operators. Any of them can be among the `new_ops` of onnx's own evaluator."""
        return list(operator_classes())

    @staticmethod
    def filter_ops(
        proto: Any, new_ops: Iterable[type[OpRun]], opsets: Mapping[str, int] | None = None
    ) -> list[type[OpRun]]:
        """The classes, with `Op_1` and `Op_3` replaced by a subclass, named `Op`, of the newest that the opset allows.

        The opsets default to those that `proto` imports. Versions above them stay as they are.
        """
        if opsets is None and hasattr(proto, "opset_import"):
            opsets = protos.opsets_of(proto)
        chosen: list[Any] = []
        newest: dict[tuple[str, str], tuple[int, int]] = {}  # The version, and the place among the chosen.
        for cls in new_ops:
            split = split_version(cls.__name__) if hasattr(cls, "op_domain") else None
            if split is None or (opsets is not None and split[1] > opsets.get(cls.op_domain, 1)):
                chosen.append(cls)
                continue
            key = cls.op_domain, split[0]
            version, place = newest.get(key, (-1, len(chosen)))
            if split[1] > version:
                newest[key] = split[1], place
                chosen[place : place + 1] = [_without_version(cls, *split)]
        return chosen

    def _load_impl(self, node: onnx.NodeProto, input_types: Any = None) -> Any:
        key = node.domain, node.op_type
        cls = self.new_ops_.get(key)
        if cls not in _own_classes() or node.domain not in self.opsets:
            return super()._load_impl(node, input_types)
        if key in self.functions_:  # A model may well define com.microsoft.Gelu itself.
            return functools.partial(OpFunction, impl=self.functions_[key])
        return class_for_opset(cls, self.opsets[node.domain])

    def _record_under(self, folder: str) -> None:
        if self.has_linked_attribute:
            raise LockstepError("cannot save nodes that take their attributes from a caller; save the calling model's")
        model = protos.from_container(self.container_) if self.container_ else self.proto_
        if not isinstance(model, onnx.ModelProto):
            model = protos.as_model(model, self.opsets, [function.proto_ for function in self.functions_.values()])
        recorder = _core.Recorder(to_model(model), folder)
        for index, op in enumerate(self.rt_nodes_):
            op.run = functools.partial(_run_and_save, recorder, index, op, op.run)


def _load(source: Any) -> onnx.ModelProto:
    try:
        return to_proto(source)
    except LockstepError:
        if not isinstance(source, (str, os.PathLike)) or not (file := plain_file(source)):
            raise
        to_model(source)  # It may just be too large for one message. Whatever else is wrong is raised again here.
        return onnx.load(file)


@functools.cache
def _own_classes() -> frozenset[type[KernelOp]]:
    return frozenset(operator_classes())


def _without_version(cls: type[OpRun], op_type: str, version: int) -> type[OpRun]:
    schema = None if hasattr(cls, "op_schema") else protos.schema_of(cls.op_domain, op_type, version)
    return type(op_type, (cls,), {"__module__": cls.__module__} | ({"op_schema": schema} if schema else {}))


def _run_and_save(recorder: _core.Recorder, index: int, op: OpRun, run: Any, *inputs: Any, **options: Any) -> Any:
    outputs = run(*inputs, **options)
    known = {**options.get("context", {}), **dict(zip(op.input, inputs, strict=True))}
    read = {*op.input, *names_in_subgraphs(op.onnx_node)}
    made = dict.fromkeys(op.output) | dict(zip(op.output, outputs, strict=False))
    recorder.save(index, _saved(known, read), _saved(made, made))
    return outputs


def _saved(values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: as_tensor(values[name]) for name in names if name and name in values}
