"""Between ONNX's inputs and outputs, and those of a runtime with fixed shapes, fewer types or another layout.

Nothing here runs a node. Types and ranks come from the model and from the specification's rules for shapes, and serve
only to undo what a runtime does by convention. Reproducers hold a copy of this file, and of the one that it imports.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import onnx

from lockstep.runtimes.adapters.defaults import load_proto, marks_of, with_defaults

ACROSS_OUTPUTS = "rewrites_across_outputs"
"""The switch that `with_copied_outputs` turns off."""


class CannotPass(Exception):
    """A model or a value cannot be handed to the runtime, or be read back. That says nothing of its kernels."""


@contextlib.contextmanager
def passing() -> Iterator[None]:
    """Around work that the runtime has no part in."""
    try:
        yield
    except (CannotPass, MemoryError):
        raise
    except Exception as error:
        raise CannotPass(f"{type(error).__name__}: {error}") from error


class Network:
    """A runtime's own calls. A subclass is made from a model, and takes and returns arrays in the model's order."""

    needs_fixed_shapes = False
    padded_ranks: ClassVar[dict[int, int]] = {}
    """For each rank that it cannot always give, the highest that it gives then, with last axes of size 1."""
    copy_steps: ClassVar[list[tuple[str, int]]] = [("Max", 2)]
    """Operators that together change nothing, with their numbers of inputs. An Identity would be dropped."""

    def __init__(self, model: onnx.ModelProto, **settings: Any) -> None:
        raise NotImplementedError

    def input_type(self, index: int, dtype: Any) -> Any:
        """The type in which the runtime takes an input that the model has in `dtype`."""
        return dtype

    def run(self, inputs: list[Any]) -> list[Any]:
        raise NotImplementedError


def required_inputs(model: onnx.ModelProto) -> list[str]:
    weights = {weight.name for weight in model.graph.initializer}
    weights |= {weight.values.name for weight in model.graph.sparse_initializer}
    return [info.name for info in model.graph.input if info.name not in weights]


def shape_of(info: onnx.ValueInfoProto) -> Any:
    """A tuple with None for each open size, or None if the rank is open too."""
    if not info.type.tensor_type.HasField("shape"):
        return None
    dims = info.type.tensor_type.shape.dim
    return tuple(dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in dims)


def is_fixed(shape: Any) -> bool:
    return shape is not None and None not in shape


def type_of(info: onnx.ValueInfoProto) -> Any:
    """None if the model does not say."""
    if info.type.WhichOneof("value") not in (None, "tensor_type"):
        raise CannotPass(f"'{info.name}' is no tensor, and only tensors can be passed")
    number = info.type.tensor_type.elem_type
    # numpy has none of the types from bfloat16 on, and onnx before 1.19 gives a wider one in their place.
    dtype = onnx.helper.tensor_dtype_to_np_dtype(number) if number else None
    if dtype is not None and (dtype.kind not in "biuf" or number >= onnx.TensorProto.BFLOAT16):
        raise CannotPass(f"'{info.name}' is of type {onnx.TensorProto.DataType.Name(number)}, which cannot be passed")
    return dtype


def with_shapes(model: onnx.ModelProto, shapes: dict[str, Any]) -> onnx.ModelProto:
    """A copy whose inputs have these shapes, and whose other tensors have those that follow by the specification."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    changed = False
    for info in fixed.graph.input:
        if info.name in shapes and shape_of(info) != shapes[info.name]:
            changed = True
            info.type.CopyFrom(onnx.helper.make_tensor_type_proto(info.type.tensor_type.elem_type, shapes[info.name]))
    if changed:  # Many a model declares the sizes that it was exported with, though its inputs are open.
        del fixed.graph.value_info[:]
        for info in fixed.graph.output:
            info.type.tensor_type.ClearField("shape")
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return onnx.shape_inference.infer_shapes(fixed, data_prop=True)
    return fixed


def with_copied_outputs(model: onnx.ModelProto, steps: list[tuple[str, int]]) -> onnx.ModelProto:
    """A converter may rewrite across an output that a node reads. So each such output becomes a copy of its tensor."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    read = {name for node in model.graph.node for name in node.input}
    for info in copy.graph.output:
        element = onnx.TensorProto.DataType.Name(info.type.tensor_type.elem_type)
        if info.name in read and element in ("FLOAT", "FLOAT16", "DOUBLE", "INT32", "INT64"):
            for operator, arity in steps:
                copy.graph.node.append(onnx.helper.make_node(operator, [info.name] * arity, [f"{info.name}/copy"]))
                info.name += "/copy"
    return copy


def is_same_in(array: Any, dtype: Any) -> bool:
    with np.errstate(invalid="ignore"):
        return bool((array.astype(dtype) == array).all())


def narrowed(name: str, array: Any, dtype: Any) -> Any:
    """A float may be rounded, as its results will show. An integer must keep its value."""
    if array.dtype != dtype and array.dtype.kind != "f" and not is_same_in(array, dtype):
        raise CannotPass(f"the input '{name}' has values that {np.dtype(dtype)} cannot hold, and it is taken as that")
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")


def restored(array: Any, info: onnx.ValueInfoProto, padded_ranks: dict[int, int]) -> Any:
    """In the model's type and rank if it is the same tensor then, and otherwise as the runtime gave it."""
    dtype, shape = type_of(info), shape_of(info)
    if shape is not None and array.ndim <= padded_ranks.get(len(shape), 0) and set(array.shape[len(shape) :]) == {1}:
        array = array.reshape(array.shape[: len(shape)])
    if dtype is None or array.dtype == dtype:
        return array
    # An integer that stands for a bool is true unless it is 0.
    if array.dtype.kind + dtype.kind in ("ff", "ib") or is_same_in(array, dtype):
        with np.errstate(over="ignore"):
            return array.astype(dtype)
    return array


class Runner:
    """Runs an ONNX model on a network, and makes that anew for other defaults or, if it must, other shapes."""

    def __init__(self, network_type: type[Network], model: Any, **settings: Any) -> None:
        """`model` is serialised, or a path."""
        self._network_type, self._settings = network_type, settings
        self._made_for: Any = None
        with passing():
            self._model = load_proto(model)
            self._names = required_inputs(self._model)
            shapes = {info.name: shape_of(info) for info in self._model.graph.input if info.name in self._names}
        if not network_type.needs_fixed_shapes:
            self._make({}, {})
        elif all(map(is_fixed, shapes.values())):
            self._make(shapes, {})

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        inputs = self.ready_for(feeds)
        outputs = self.network.run(inputs)
        if len(outputs) != len(self._outputs):
            raise RuntimeError(f"it gave {len(outputs)} outputs for a model with {len(self._outputs)}")
        with passing():
            return [restored(outputs[k], info, self.network.padded_ranks) for k, info in enumerate(self._outputs)]

    def ready_for(self, feeds: dict[str, Any]) -> list[Any]:
        """Has a network made for these feeds, and returns them as it takes them."""
        with passing():
            for info in self._model.graph.input:
                if info.name in feeds:
                    type_of(info)
            arrays = {name: np.asarray(feeds[name]) for name in self._names}
            defaults = {name: np.asarray(value) for name, value in feeds.items() if name not in arrays}
        self._make({name: x.shape for name, x in arrays.items() if self._network_type.needs_fixed_shapes}, defaults)
        with passing():
            return [
                narrowed(name, array, self.network.input_type(index, array.dtype))
                for index, (name, array) in enumerate(arrays.items())
            ]

    def _make(self, shapes: dict[str, Any], defaults: dict[str, Any]) -> None:
        wanted = shapes, marks_of(defaults)
        if wanted == self._made_for:
            return
        with passing():
            model = load_proto(with_defaults(self._model.SerializeToString(), defaults)) if defaults else self._model
            inferred = with_shapes(model, shapes)
            outputs = [onnx.helper.make_value_info(info.name, info.type) for info in inferred.graph.output]
            for info in [*outputs, *(info for info in model.graph.input if info.name in self._names)]:
                type_of(info)
            is_typed = all(info.type.tensor_type.elem_type for info in model.graph.output)
            model = model if is_typed and not self._network_type.needs_fixed_shapes else inferred
            if ACROSS_OUTPUTS in self._settings["disabled"]:
                model = with_copied_outputs(model, self._network_type.copy_steps)
        self.network = self._network_type(model, **self._settings)
        self._outputs, self._made_for = outputs, wanted
