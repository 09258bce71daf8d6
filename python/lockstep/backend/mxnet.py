"""Real MXNet as an ONNX backend. The module itself serves as one.

MXNet runs in a worker: in this interpreter, or in the one that LOCKSTEP_MXNET_PYTHON or the argument `python` names.
"""

from __future__ import annotations

import os
import tempfile
import weakref
from typing import Any

from onnx.backend import base

from lockstep import _core, backend
from lockstep._inputs.feeds import by_name
from lockstep._model.loading import ModelSource, to_model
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
    """`run_model`, `run_node` and `supports_device` are as for Lockstep's own backend."""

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


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
