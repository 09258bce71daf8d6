"""Saves a Paddle layer or function as an inference program, and reads the operators in one."""

from __future__ import annotations

import contextlib
import functools
import inspect
import json
import os
import warnings
from collections.abc import Container, Iterator, Sequence
from typing import Any

import numpy as np
import paddle
from google.protobuf.message import DecodeError

from lockstep._inputs.nesting import Inputs, leaves
from lockstep.errors import LockstepError

SUFFIXES = {"pir": ".json", "pdmodel": ".pdmodel"}
"""The program formats."""


def format_in_use() -> str:
    """The format in which `paddle.jit.save` would save now."""
    return "pir" if paddle.get_flags("FLAGS_enable_pir_api")["FLAGS_enable_pir_api"] else "pdmodel"


def saving_as(program_format: str) -> contextlib.AbstractContextManager[None]:
    """Switches Paddle to a program format, and back."""
    guards = {"pir": paddle.pir_utils.DygraphPirGuard, "pdmodel": paddle.pir_utils.DygraphOldIrGuard}
    guard: contextlib.AbstractContextManager[None] = guards[program_format]()
    return guard


def held_by(model: Any) -> dict[str, Any]:
    """The layers and tensors that a model consists of, by name. A layer is itself, under the name ""."""
    if isinstance(model, paddle.nn.Layer):
        return {"": model}
    found: dict[str, Any] = {}
    if isinstance(model, functools.partial):
        found = {**held_by(model.func), **model.keywords, **{f"args.{i}": arg for i, arg in enumerate(model.args)}}
    elif inspect.ismethod(model):
        found = {"": model.__self__}
    elif inspect.isfunction(model):
        variables = inspect.getclosurevars(model)
        found = {**variables.globals, **variables.nonlocals}
    return {
        ".".join(map(str, path)): leaf
        for path, leaf in leaves(found)
        if isinstance(leaf, (paddle.nn.Layer, paddle.Tensor))
    }


def layers_of(model: Any) -> dict[str, Any]:
    """Every layer of a model at any depth, by its path."""
    return {
        path: layer
        for name, held in held_by(model).items()
        if isinstance(held, paddle.nn.Layer)
        for path, layer in held.named_sublayers(prefix=name, include_self=True)
    }


@paddle.jit.not_to_static  # type: ignore[untyped-decorator,unused-ignore]
def _fill(inputs: Inputs, tensors: Sequence[Any]) -> Inputs:
    return inputs.filled(tensors)


@paddle.jit.not_to_static  # type: ignore[untyped-decorator,unused-ignore]
def _flatten(outputs: Any) -> list[Any]:
    return [
        paddle.full([], leaf, np.asarray(leaf).dtype) if isinstance(leaf, (bool, int, float)) else leaf
        for _, leaf in leaves(outputs)
        if leaf is not None
    ]


class _Flat(paddle.nn.Layer):  # type: ignore[misc,unused-ignore]
    """A model that takes and returns plain lists of tensors. Paddle would reorder a dict by its keys."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
        super().__init__()
        # Paddle saves only the weights that it finds among the attributes of a layer.
        for i, held in enumerate(held_by(model).values()):
            setattr(self, f"held_{i}", held)
        args, keywords = (), {}
        if isinstance(model, functools.partial):  # Paddle would trace it without converting its control flow.
            model, args, keywords = model.func, model.args, model.keywords
        if inspect.isfunction(model) and "<locals>" in model.__qualname__ and model.__name__ != "<lambda>":
            with contextlib.suppress(OSError):  # Likewise, and without its source it has to.
                model = paddle.jit.dy2static.convert_to_static(model)
        self.parts = (model, args, keywords, inputs)

    def forward(self, tensors: Sequence[Any] = ()) -> list[Any]:
        model, args, keywords, inputs = self.parts
        call = _fill(inputs, tensors)
        outputs: list[Any] = _flatten(model(*args, *call.args, **{**keywords, **call.kwargs}))
        return outputs


def save(
    model: Any, inputs: Inputs, dynamic: Sequence[Container[int]], program_format: str, folder: str
) -> tuple[str, str | None]:
    """Saves for inference, and returns the paths of the program and of its parameters, if it has any."""
    specs = [
        paddle.static.InputSpec(
            [None if axis in axes else size for axis, size in enumerate(tensor.shape)], tensor.dtype.name, name
        )
        for tensor, axes, name in zip(inputs.tensors, dynamic, inputs.names, strict=True)
    ]
    arguments = [specs] if specs else []
    stem = os.path.join(folder, "model")
    with saving_as(program_format), _modes_kept(model), _plain_errors(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no variable in your model")
        try:
            paddle.jit.save(_Flat(model, inputs), stem, arguments, clip_extra=True)
        except ValueError as error:
            # A model may well ignore an input, which Paddle's pruning of a PIR program takes for a mistake.
            if "is not involved in the target_vars" not in str(error):
                raise
            paddle.jit.save(_Flat(model, inputs), stem, arguments, clip_extra=True, skip_prune_program=True)
    params = stem + ".pdiparams"
    return stem + SUFFIXES[program_format], params if os.path.exists(params) else None


@contextlib.contextmanager
def _modes_kept(model: Any) -> Iterator[None]:
    """Saving switches every layer to evaluation mode."""
    modes = [(layer, layer.training) for layer in layers_of(model).values()]
    try:
        yield
    finally:
        for layer, training in modes:
            layer.training = training


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    """Paddle replaces an error in the user's code by one whose message opens with a listing of that code."""
    try:
        yield
    except Exception as error:
        if (data := getattr(error, paddle.jit.dy2static.error.ERROR_DATA, None)) is None:
            raise
        raise data.error_value from None


def _read_program(path: str) -> tuple[bytes, Any]:
    """Its contents, and those parsed: the JSON of a PIR program, or else a ProgramDesc."""
    try:
        with open(path, "rb") as file:
            content = file.read()
        if content.startswith(b"{"):
            return content, json.loads(content)["program"]
        description = paddle.base.proto.framework_pb2.ProgramDesc.FromString(content)
    except OSError as error:
        raise LockstepError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, KeyError, DecodeError):
        description = None
    if description is None or not description.blocks:
        raise LockstepError(f"{path} is no Paddle program")
    return content, description


def without_training_info(program: str) -> bytes:
    """A saved program, less the attributes that only training needs. A PIR program is saved without them."""
    content, parsed = _read_program(program)
    if isinstance(parsed, dict):
        return content
    # Paddle reads a program only in static mode. This guard, unlike its public switch, leaves the device as it was.
    with saving_as("pdmodel"), paddle.base.framework._dygraph_guard(None):
        clipped = paddle.base.framework.Program.parse_from_string(content)._remove_training_info(clip_extra=True)
        return bytes(clipped.desc.serialize_to_string())


def operators_in(program: str) -> set[str]:
    """The operators of a saved program, under their names in both formats: `add`, `pd_op.add`, `elementwise_add`."""
    _, parsed = _read_program(program)
    if isinstance(parsed, dict):
        names = set(_pir_operators(parsed))
    else:
        names = {op.type for block in parsed.blocks for op in block.ops}
    renamed = _pir_names()
    names |= {renamed.get(name, name) for name in names}
    # An in-place or a depthwise operator is a variant that Paddle picks, of the one that the user wrote.
    names |= {name.removesuffix("_").removeprefix("depthwise_") for name in names}
    return names | {f"pd_op.{name}" for name in names} | {old for old, new in renamed.items() if new in names}


def _pir_operators(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        # An operator is named by the number of its dialect, a dot and its own name. Parameters have no dialect.
        yield from (op["#"].partition(".")[2] for op in value.get("ops", ()) if "." in op["#"])
    if isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _pir_operators(item)


@functools.cache
def _pir_names() -> dict[str, str]:
    """The PIR name of each operator that has another in a .pdmodel program."""
    core = paddle.base.core
    names = {old: core._get_phi_kernel_name(old) for old in core.get_all_op_names()}
    return {old: new for old, new in names.items() if new not in (old, "deprecated")}
