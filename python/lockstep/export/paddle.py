"""Paddle, through `paddle.jit.save` and paddle2onnx."""

from __future__ import annotations

import contextlib
import copy
import functools
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np
import onnx
import paddle

from lockstep._inputs.nesting import Inputs, map_leaves
from lockstep._model.paddle import converter, saving
from lockstep.errors import LockstepError
from lockstep.export.framework import DynamicAxes, Exported, Framework, Submodule
from lockstep.export.registry import register_framework

DEFAULT_OPSET = 17


@register_framework
class Paddle(Framework):
    """The exporters are Paddle's two program formats, and `options` are those of `paddle2onnx.export`."""

    name = "paddle"
    packages = ("paddle",)
    exporters = tuple(saving.SUFFIXES)

    @classmethod
    def has_gpu(cls) -> bool:
        return bool(paddle.device.is_compiled_with_cuda() and paddle.device.cuda.device_count())

    def seed(self, seed: int) -> None:
        paddle.seed(seed)

    @contextlib.contextmanager
    def keeping_random_state(self) -> Iterator[None]:
        state = paddle.get_rng_state()  # Of the current device: Paddle 3.1 cannot set that of a named one.
        try:
            yield
        finally:
            paddle.set_rng_state(state)

    def build(self, subject: Any, params: Mapping[str, Any]) -> Any:
        model = super().build(subject, params)
        if isinstance(subject, type) and isinstance(model, paddle.nn.Layer):
            model.eval()  # The user had no chance to.
        return model

    def entry(self, model: Any) -> Callable[..., Any] | None:
        function = model.forward if isinstance(model, paddle.nn.Layer) else model
        return super().entry(getattr(function, "dygraph_function", function))

    def to_numpy(self, value: Any) -> np.ndarray[Any, Any] | None:
        if not isinstance(value, paddle.Tensor):
            return super().to_numpy(value)
        array = np.array(value.numpy())
        # Paddle hands bfloat16 over as its bits.
        return array.view(ml_dtypes.bfloat16) if value.dtype == paddle.bfloat16 and array.dtype == np.uint16 else array

    def run(self, model: Any, inputs: Inputs) -> Any:
        if not paddle.in_dynamic_mode():
            raise LockstepError("Paddle is in static mode, where a layer gives no values: call paddle.disable_static()")
        with self._device(model), _statistics_kept(model), paddle.no_grad():
            call = inputs.filled(map(_to_tensor, inputs.tensors))
            outputs = model(*call.args, **call.kwargs)
            return map_leaves(self._numpy_or_constant, outputs)

    def run_wide(self, model: Any, inputs: Inputs) -> Any:
        if isinstance(model, paddle.nn.Layer):
            if not all(tensor.is_floating_point() for tensor in (*model.parameters(), *model.buffers())):
                return None  # `to` would cast its integers too.
            model = copy.deepcopy(model)
            model.to(dtype="float64")
        wide = (tensor.astype(np.float64) if tensor.dtype.kind == "f" else tensor for tensor in inputs.tensors)
        default = paddle.get_default_dtype()
        paddle.set_default_dtype("float64")
        try:
            return self.run(model, inputs.filled(wide))
        finally:
            paddle.set_default_dtype(default)

    def export(self, model: Any, inputs: Inputs, opset: int | None, dynamic: DynamicAxes) -> Exported:
        with self.saved(model, inputs, dynamic) as export_at:
            return export_at(opset or DEFAULT_OPSET)

    @contextlib.contextmanager
    def saved(self, model: Any, inputs: Inputs, dynamic: DynamicAxes) -> Iterator[Callable[[int], Exported]]:
        """Saves the model once, and yields a function that exports it at an opset."""
        with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
            program, params = saving.save(model, inputs, dynamic, self.exporter or self.exporters[0], folder)
            operators = saving.operators_in(program)

            def export_at(opset: int) -> Exported:
                with converter.exported(program, params, opset, self.options) as path:
                    return Exported(onnx.load(path), operators)

            yield export_at

    def in_training(self, model: Any) -> Sequence[str]:
        return [path for path, layer in saving.layers_of(model).items() if layer.training]

    def submodules(self, model: Any, inputs: Inputs) -> Iterable[Submodule]:
        paths = {id(layer): path for path, layer in saving.layers_of(model).items() if path}
        calls: list[Submodule] = []
        inside = False
        original = paddle.nn.Layer.__call__

        # Paddle's hooks are not shown keyword arguments.
        @functools.wraps(original)
        def recording(layer: Any, /, *args: Any, **kwargs: Any) -> Any:
            nonlocal inside
            if inside or id(layer) not in paths:
                return original(layer, *args, **kwargs)
            calls.append(
                Submodule(paths[id(layer)], layer, Inputs(*map_leaves(self._numpy_or_constant, (args, kwargs))))
            )
            inside = True
            try:
                return original(layer, *args, **kwargs)
            finally:
                inside = False

        with mock.patch.object(paddle.nn.Layer, "__call__", recording):
            self.run(model, inputs)
        return calls

    def _numpy_or_constant(self, value: Any) -> Any:
        return self.to_numpy(value) if isinstance(value, paddle.Tensor) else value

    @contextlib.contextmanager
    def _device(self, model: Any) -> Iterator[None]:
        """Runs on the GPU if that was asked for, and moves the weights back afterwards."""
        if not self.gpu:
            yield
            return
        device = paddle.get_device()
        layers = [held for held in saving.held_by(model).values() if isinstance(held, paddle.nn.Layer)]
        places = [(layer, weights[0].place) for layer in layers if (weights := layer.parameters() + layer.buffers())]
        try:
            paddle.set_device("gpu")
            for layer, _ in places:
                layer.to(device="gpu")
            yield
        finally:
            paddle.set_device(device)
            for layer, place in places:
                layer.to(device=place)


def _to_tensor(array: np.ndarray[Any, Any]) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return paddle.to_tensor(array.astype(np.float32)).astype("bfloat16")
    return paddle.to_tensor(array)


@contextlib.contextmanager
def _statistics_kept(model: Any) -> Iterator[None]:
    """A batch norm in training mode learns from every input, and a check must leave the user's model as it was."""
    kept = [
        (tensor, tensor.clone())
        for layer in saving.layers_of(model).values()
        if layer.training
        for tensor in (*layer.parameters(include_sublayers=False), *layer.buffers(include_sublayers=False))
        if tensor.stop_gradient
    ]
    try:
        yield
    finally:
        for tensor, value in kept:
            tensor.set_value(value)
