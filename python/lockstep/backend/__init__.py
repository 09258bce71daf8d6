"""Lockstep as an ONNX backend. The module itself serves as one: `onnx.backend.test.BackendTest(lockstep.backend)`."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from types import ModuleType
from typing import IO, Any

import onnx
from onnx.backend import base

from lockstep import _core
from lockstep._inputs.feeds import by_name, explain
from lockstep._model import protos
from lockstep._model.loading import ModelSource, to_model
from lockstep.errors import LockstepError, UnsupportedError


class BackendRep(base.BackendRep):
    """A model that is ready to run. The outputs are of the model's own types, to which an exact run is rounded."""

    def __init__(self, model: _core.Model, *, threads: int = 0, exact: bool = False) -> None:
        self._model = model
        self._engine = _core.Engine(model, threads=threads, exact=exact)
        self._orders = model.required_input_names, model.input_names
        self._outputs: Any = base.namedtupledict("Outputs", model.output_names)

    def run(self, inputs: Any, **kwargs: Any) -> Any:
        """Takes a dict, one bare array, or a list that skips the inputs with initializers.

        Returns a tuple of the outputs, which also gives them by name: `outputs.Y` or `outputs["Y"]`.
        """
        feeds = by_name(inputs, "input", *self._orders)
        try:
            return self._outputs(*self._engine.run(feeds, narrow=True))
        except LockstepError as error:
            raise explain(error, self._model, feeds) from None


def node_feeds(node: onnx.NodeProto, inputs: Any) -> dict[str, Any]:
    """A node's inputs by name. A list may skip those that are omitted, and those that repeat."""
    present = [name for name in node.input if name]
    return by_name(inputs, "input", present, node.input, list(dict.fromkeys(present)))


class Backend(base.Backend):
    """Of the keyword arguments, `threads` and `exact` are as for the Evaluator, and others are passed over."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether it is the CPU."""
        return str(device).partition(":")[0].upper() == "CPU"

    @classmethod
    def is_compatible(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether `prepare` would accept the model."""
        try:
            _core.Engine(to_model(model), optimize=False)
        except LockstepError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: ModelSource, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Plans a model. No checker runs first, so the loose models of early exporters are accepted."""
        if not cls.supports_device(device):
            raise UnsupportedError(f"Lockstep runs on the CPU only, not on the device '{device}'")
        return BackendRep(to_model(model), threads=kwargs.get("threads", 0), exact=kwargs.get("exact", False))

    @classmethod
    def prepare_zip_archive(
        cls, file: str | os.PathLike[str] | IO[bytes], device: str = "CPU", **kwargs: Any
    ) -> BackendRep:
        """Plans the model in a zip archive, given as a path or an open file."""
        if hasattr(file, "seek") and getattr(file, "seekable", bool)():
            file.seek(0)  # It may just have been written.
        return cls.prepare(file, device, **kwargs)

    @classmethod
    def run_model(cls, model: ModelSource, inputs: Any, device: str = "CPU", **kwargs: Any) -> Any:
        """Runs a model once."""
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> Any:
        """Runs one node, whose types and shapes are those of the arrays.

        `opset_version` gives the opset of its domain. Without it, that is the newest one that fits the node.
        """
        opsets = protos.opsets_for(node)
        if kwargs.get("opset_version") is not None:
            opsets[node.domain] = kwargs["opset_version"]
        model = protos.as_model(node, opsets)
        outputs = [output for output in model.graph.output if output.name]
        del model.graph.output[:]
        model.graph.output.extend(outputs)
        feeds = node_feeds(node, inputs)
        for name in sorted(feeds.keys() - set(node.input)):  # Its subgraphs may read these.
            model.graph.input.add(name=name)
        return cls.run_model(model, feeds, device, **kwargs)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
prepare_zip_archive = Backend.prepare_zip_archive
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device


def __getattr__(name: str) -> ModuleType:
    if name == "mxnet":
        return importlib.import_module("lockstep.backend.mxnet")
    raise AttributeError(f"module 'lockstep.backend' has no attribute '{name}'")
