"""Saved Paddle models as a source for `lockstep.convert` and for whatever else loads a model."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from lockstep import _core
from lockstep._inputs.gathering import gather
from lockstep._inputs.stated import Stated
from lockstep._process import interpreters
from lockstep._util.formats import format_of_file, refuse_lfs_pointer
from lockstep._util.text import printable
from lockstep.errors import LockstepError

if TYPE_CHECKING:
    import onnx

Shapes = dict[str, list[int]]

# The suffixes of a program, the newest format first, each with that of its parameters.
_SUFFIXES = {".json": ".pdiparams", ".pdmodel": ".pdiparams", "__model__": "__params__"}


def _is_program(path: str) -> bool:
    if not (path.endswith(tuple(_SUFFIXES)) and os.path.isfile(path)):
        return False
    if not path.endswith(".json"):
        return True
    if format_of_file(path) == "lfs":
        return os.path.exists(_stem(path) + _SUFFIXES[".json"])
    try:
        with open(path, "rb") as file:
            return b'"magic":"pir"' in b"".join(file.read(256).split())
    except OSError:
        return False


def _is_params(path: str) -> bool:
    return path.endswith(tuple(_SUFFIXES.values()))


def _stem(path: str) -> str:
    return next(path.removesuffix(suffix) for suffix in (*_SUFFIXES, *_SUFFIXES.values()) if path.endswith(suffix))


def find_files(paths: Sequence[str]) -> list[str]:
    """The program and then its parameters, if it has any. It is empty if the paths are no Paddle model.

    The paths may be those files, one of them, their folder, or the prefix that `paddle.jit.save` was given.
    """
    programs = [path for path in paths if _is_program(path)]
    params = [path for path in paths if _is_params(path)]
    if programs or params:
        if len(programs) > 1 or len(params) > 1 or len(programs) + len(params) < len(paths):
            raise LockstepError(f"a Paddle model is one program and its parameters, not {', '.join(paths)}")
        if params and not os.path.isfile(params[0]):
            raise LockstepError(f"cannot read {params[0]}: there is no such file")
        stems = {_stem((programs or params)[0])}
    elif len(paths) == 1 and os.path.isdir(paths[0]) and os.access(paths[0], os.R_OK):
        inside = (os.path.join(paths[0], name) for name in os.listdir(paths[0]))
        stems = {_stem(path) for path in inside if _is_program(path)}
    else:
        stems = {path for path in paths if len(paths) == 1 and not os.path.exists(path)}
    if len(stems) > 1:
        raise LockstepError(f"{paths[0]} holds several Paddle models; name one of {', '.join(sorted(stems))}")

    programs = programs or [stem + suffix for stem in stems for suffix in _SUFFIXES if _is_program(stem + suffix)]
    if not programs:
        if params:
            raise LockstepError(f"{params[0]} holds only parameters: name its program too, a .json or .pdmodel file")
        return []
    program = programs[0]
    beside = [_stem(program) + theirs for suffix, theirs in _SUFFIXES.items() if program.endswith(suffix)]
    return [program, *(params or filter(os.path.isfile, beside))]


def import_model(
    files: Sequence[str], opset: int, inputs: Sequence[Stated], *, dynamic_batch: bool
) -> tuple[_core.Model, list[str]]:
    """The model as paddle2onnx exports it, and notes for the user.

    The inputs keep the shapes that the program declares, as far as the stated ones can then be run.
    """
    model = _export(files, opset, {})
    declared = {value.name: _sizes(value) for value in model.graph.input}
    stated = _stated_shapes(model.graph, inputs)
    if stated and not dynamic_batch:
        declared |= {name: [*sizes[:1], *declared[name][1:]] for name, sizes in stated.items()}

    def with_shapes(shapes: Shapes) -> _core.Model:
        changed = {value.name for value in model.graph.input if shapes[value.name] != _sizes(value)}
        result = _export(files, opset, {name: shapes[name] for name in changed}) if changed else model
        _declare(result.graph, shapes)
        return _core.parse_model(result.SerializeToString())

    # Paddle Inference takes any size that the operators take, so a program's own is often only an example.
    loose = declared | {
        name: [-1 if own < 0 else size for own, size in zip(declared[name], sizes, strict=True)]
        for name, sizes in stated.items()
    }
    result = with_shapes(loose)
    batches = {name: sizes[:1] for name, sizes in loose.items()}
    tight = loose | {name: [*batches[name], *sizes[1:]] for name, sizes in stated.items()}
    if tight == loose or not (failure := _failure(result, stated)):
        return result, []
    # An operator such as squeeze picks its rank from the sizes as it runs, and the exporter can only guess.
    pinned = with_shapes(tight)
    if _failure(pinned, stated):
        return result, []
    return pinned, [f"The inputs are fixed at the given sizes, since the export for any size fails on them: {failure}"]


def _export(files: Sequence[str], opset: int, shapes: Shapes) -> onnx.ModelProto:
    import onnx

    from lockstep._model.paddle import converter

    program, params = files[0], files[1] if len(files) > 1 else None
    for path in files:
        refuse_lfs_pointer(path, path)
    python = interpreters.of_framework("paddle")
    if python is None:
        raise LockstepError(
            f"{program} is a Paddle model, which takes paddle2onnx to convert: install onnx-lockstep[paddle], "
            f"or set {interpreters.variable('paddle')} to a Python that has it"
        )
    try:
        with converter.exported(program, params, opset, {}, shapes=shapes, python=python) as path:
            model = onnx.load(path)
        _check_weights(model.graph)
        return model
    except LockstepError as error:
        alone = "" if params else " (no parameters were found beside it)"
        raise LockstepError(f"cannot convert {program}{alone}: {error}") from None


def _check_weights(graph: onnx.GraphProto) -> None:
    """paddle2onnx leaves out the weights that it does not find."""
    made = {"", *(value.name for value in (*graph.input, *graph.initializer))}
    made.update(name for node in graph.node for name in node.output)
    if missing := [name for node in graph.node for name in node.input if name not in made]:
        raise LockstepError(f"the export has no value for '{printable(missing[0])}'")


def _sizes(value: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value if dim.HasField("dim_value") else -1 for dim in value.type.tensor_type.shape.dim]


def _stated_shapes(graph: onnx.GraphProto, inputs: Sequence[Stated]) -> Shapes:
    declared = {value.name: value.type.tensor_type for value in graph.input}
    for name, type_number, sizes in inputs:
        if name not in declared:
            raise LockstepError(f"the model has no input '{printable(name)}'; it has {printable(', '.join(declared))}")
        if type_number not in (0, declared[name].elem_type):
            raise LockstepError(f"the input '{printable(name)}' has another type in the Paddle program")
        if sizes is not None and len(sizes) != len(declared[name].shape.dim):
            rank = len(declared[name].shape.dim)
            raise LockstepError(f"the input '{printable(name)}' has the rank {rank}, not {len(sizes)}")
    return {name: sizes for name, _, sizes in inputs if sizes is not None}


def _declare(graph: onnx.GraphProto, shapes: Shapes) -> None:
    """Gives the inputs these shapes. The sizes in a PIR program cannot be changed before its export."""
    stale = [value for value in graph.input if _sizes(value) != shapes[value.name]]
    for value in stale:
        for axis, (dim, size) in enumerate(zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True)):
            if size >= 0:
                dim.dim_value = size
            elif not dim.dim_param:
                dim.dim_param = f"{value.name}_{axis}"
    if stale:
        del graph.value_info[:]
        for dim in (dim for output in graph.output for dim in output.type.tensor_type.shape.dim):
            dim.ClearField("dim_value")


def _failure(model: _core.Model, shapes: Shapes) -> str | None:
    """Why the model does not run on inputs of these shapes, if it does not."""
    try:
        feeds = gather(model, shapes={name: [abs(size) for size in sizes] for name, sizes in shapes.items()}).feeds[0]
        _core.Engine(model).run(feeds)
    except LockstepError as error:
        cause = re.search(r"\((.*)\); give", str(error))
        return cause[1] if cause else str(error)
    return None
