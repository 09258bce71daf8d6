"""Real MXNet as an ONNX backend. The module itself serves as one.

MXNet runs in a worker: in this interpreter, or in the one that LOCKSTEP_MXNET_PYTHON or the argument `python` names.
"""

from __future__ import annotations

import os
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

import onnx
from onnx.backend import base

from lockstep import _core, backend
from lockstep._inputs.feeds import by_name
from lockstep._model import protos
from lockstep._model.loading import ModelSource, to_model
from lockstep._model.tensors import from_array_extended
from lockstep.backend import _early
from lockstep.errors import LockstepError, UnsupportedError
from lockstep.runtimes import RuntimeFailure, resolve


class BackendRep(backend.BackendRep):
    """A model that is converted for the shapes of its inputs when it runs."""

    def __init__(self, model: _core.Model, python: str | None = None) -> None:
        runtime = resolve(f"mxnet@{python}" if python else "mxnet")
        weakref.finalize(self, runtime.close)  # The next model gets the worker, which is slow to start.
        self._session = runtime.prepare(model.serialize())
        self._orders = model.required_input_names, model.input_names
        self._outputs = base.namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Takes a dict, one bare array or a list. Returns a tuple of the outputs, which also gives them by name."""
        try:
            return self._outputs(*self._session.run(by_name(inputs, "input", *self._orders)))
        except RuntimeFailure as failure:
            if isinstance(failure.__cause__, LockstepError):
                raise failure.__cause__ from None
            raise LockstepError(f"MXNet {failure.kind}: {failure}") from None


class Backend(backend.Backend):
    """`run_model` and `supports_device` are as for Lockstep's own backend."""

    @staticmethod
    def make_graph(node: onnx.NodeProto, inputs: Any) -> onnx.GraphProto:
        """A graph of the one node, with the types and shapes of the arrays. An input named W is an initializer too."""
        tensors = {name: from_array_extended(x, name) for name, x in backend.node_feeds(node, inputs).items()}
        infos = [onnx.helper.make_tensor_value_info(name, x.data_type, x.dims) for name, x in tensors.items()]
        model = _early.replacement(node, backend.node_feeds(node, inputs))
        model = model or protos.as_model(node, protos.opsets_for(node))
        del model.graph.input[:]
        model.graph.input.extend(infos)
        model.graph.initializer.extend(tensors.values())  # The shape of an output may depend on their values.
        outputs = [output for output in onnx.shape_inference.infer_shapes(model).graph.output if output.name]
        return onnx.helper.make_graph([node], "test", infos, outputs, [tensors["W"]] if "W" in tensors else [])

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        """As for Lockstep's own backend, and for the nodes of onnx-mxnet's time too.

        Those are FC, Upsample with `height_scale` and `width_scale`, and Cast with a type's name. Inputs of types that
        the operator does not take, or not together, become float32.
        """
        feeds = backend.node_feeds(node, inputs)
        if (model := _early.replacement(node, feeds)) is not None:
            if node.op_type == "FC":  # It has no schema, and takes what Gemm does.
                feeds = _early.in_accepted_types(onnx.helper.make_node("Gemm", node.input, node.output), 7, feeds)
            return cls.run_model(model, feeds, device, **kwargs)
        opset = kwargs.get("opset_version") or protos.opsets_for(node)[node.domain]
        return super().run_node(node, _early.in_accepted_types(node, opset, feeds), device, outputs_info, **kwargs)

    @classmethod
    def is_compatible(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model converts with the shapes that it declares. More does once the inputs are known."""
        with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
            try:
                _core.export_model(to_model(model), "mxnet", _core.output_paths("mxnet", folder + os.sep))
            except LockstepError:
                return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Starts MXNet. An operator that cannot be converted is an `UnsupportedError` of the first run."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"the MXNet backend runs on the CPU only, not on the device '{device}'")
        return BackendRep(to_model(model), kwargs.get("python"))


MXNetBackend = Backend
is_compatible = Backend.is_compatible
make_graph = Backend.make_graph
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
