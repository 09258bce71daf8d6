"""From the user's `inputs` and `dynamic_shapes` to a call and its dynamic axes."""

from __future__ import annotations

import contextlib
import inspect
import sys
from collections.abc import Mapping
from typing import Any

from lockstep._inputs.nesting import Inputs, Path, map_leaves, spell
from lockstep.errors import LockstepError
from lockstep.export.framework import Dim, DynamicAxes, Framework


def signature_of(framework: Framework, model: Any) -> inspect.Signature | None:
    entry = framework.entry(model)
    with contextlib.suppress(TypeError, ValueError):  # A function written in C may have none.
        return None if entry is None else inspect.signature(entry)
    return None


def make_inputs(framework: Framework, model: Any, args: Any, kwargs: Mapping[str, Any]) -> Inputs:
    """A call with copies of these arguments, whose tensors become arrays."""

    def convert(leaf: Any) -> Any:
        if (nest := framework.opened(leaf)) is not leaf:
            return map_leaves(convert, nest)
        array = framework.to_numpy(leaf)
        return leaf if array is None else array

    signature = signature_of(framework, model)
    parameters = signature.parameters.values() if signature else ()
    names = tuple(p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD))
    return Inputs(map_leaves(convert, tuple(args)), map_leaves(convert, dict(kwargs)), names)


def arrange(framework: Framework, model: Any, given: Any) -> Inputs:
    """A tuple or list is spread and a dict gives keywords, unless the model can only take it as one argument."""
    if isinstance(given, Inputs):
        return make_inputs(framework, model, given.args, given.kwargs)
    if (own := framework.arrange(model, given)) is not None:
        return own
    readings: list[tuple[Any, Mapping[str, Any]]] = [((), {})] if given is None else [((given,), {})]
    if isinstance(given, (list, tuple)):
        readings.insert(0, (given, {}))
    elif isinstance(given, Mapping) and all(isinstance(key, str) for key in given):
        readings.insert(0, ((), given))
    signature = signature_of(framework, model)
    fitting = [reading for reading in readings if signature is None or _binds(signature, *reading)]
    return make_inputs(framework, model, *(fitting or readings)[0])


def _binds(signature: inspect.Signature, args: Any, kwargs: Mapping[str, Any]) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def dynamic_axes(inputs: Inputs, spec: Any) -> DynamicAxes:
    """Reads `dynamic_shapes`: by argument name or in order, nested like the inputs; or one tensor's, for all."""
    tensors, paths, names = inputs.tensors, inputs.paths, inputs.names
    result: list[dict[int, Dim]] = [{} for _ in tensors]
    sizes: dict[str, int] = {}
    ranges: dict[str, Dim] = {}

    def assign(index: int, axes: Any) -> None:
        name, shape = names[index], tensors[index].shape
        for axis, given in _by_axis(axes, name).items():
            if not -len(shape) <= axis < len(shape):
                raise LockstepError(f"dynamic_shapes: '{name}' has the shape {list(shape)}, so no axis {axis}")
            if (dim := _dim(given, f"{name}_{axis % len(shape)}")) is None:
                continue
            size = shape[axis]
            if sizes.setdefault(dim.name, size) != size:
                raise LockstepError(f"dynamic_shapes: '{dim.name}' is {sizes[dim.name]}, but {size} in '{name}'")
            if size and not dim.min <= size <= (dim.max or size):
                raise LockstepError(f"dynamic_shapes: '{dim.name}' is {size} in '{name}', which is out of its range")
            known = ranges.get(dim.name, dim)
            most = min((bound for bound in (known.max, dim.max) if bound is not None), default=None)
            result[index][axis % len(shape)] = ranges[dim.name] = Dim(
                dim.name, max(known.min, dim.min), most, dim.named
            )

    def walk(part: Any, path: Path) -> None:
        below = [i for i, other in enumerate(paths) if other[: len(path)] == path]
        if _is_empty(part):
            return
        if path in paths:
            assign(paths.index(path), part)
        elif len(path) == 1 and path[0] in names:
            assign(names.index(path[0]), part)
        elif not below and path:
            known = ", ".join(f"'{name}'" for name in names) or "none"
            raise LockstepError(f"dynamic_shapes: '{path[0]}'{spell(path[1:])} is no tensor; the tensors are {known}")
        elif _names_axes(part):
            for index in below:
                if tensors[index].ndim:
                    assign(index, part)
        elif isinstance(part, Mapping):
            for key, inner in part.items():
                walk(inner, (*path, key))
        elif isinstance(part, (list, tuple)):
            keys = range(len(part)) if path else inputs.arguments
            if len(part) > len(keys):
                raise LockstepError(f"dynamic_shapes has {len(part)} entries for {len(keys)} arguments")
            for key, inner in zip(keys, part, strict=False):
                walk(inner, (*path, key))
        else:
            raise LockstepError(f"dynamic_shapes: expected a dict or a list, such as {{'x': {{0: 'n'}}}}, not {part!r}")

    walk(spec, ())
    return [{axis: ranges[dim.name] for axis, dim in axes.items()} for axes in result]


def _is_empty(part: Any) -> bool:
    return part is None or (isinstance(part, (Mapping, list, tuple)) and not part)


def _names_axes(part: Any) -> bool:
    """Whether this describes one tensor, rather than a container of them."""
    if isinstance(part, Mapping):
        if not all(isinstance(key, int) for key in part):
            return False
        part = list(part.values())
    return isinstance(part, (list, tuple)) and not any(isinstance(item, (Mapping, list, tuple)) for item in part)


def _by_axis(axes: Any, name: str) -> Mapping[int, Any]:
    if not _names_axes(axes):
        raise LockstepError(f"dynamic_shapes: the axes of '{name}' must be like {{0: 'n'}} or [0], not {axes!r}")
    if isinstance(axes, Mapping):
        return axes
    return dict.fromkeys(axes, True) if all(type(axis) is int for axis in axes) else dict(enumerate(axes))


def _dim(given: Any, default_name: str) -> Dim | None:
    """Besides names and our own, this takes what has the attributes of torch.export.Dim or of its hints."""
    if isinstance(given, Dim):
        return given
    if isinstance(given, str):
        return Dim(given)
    if given is True:
        return Dim(default_name, named=False)
    hint = getattr(getattr(given, "type", given), "name", None)
    if given is None or isinstance(given, int) or hint == "STATIC":
        return None
    if hint is None and not hasattr(given, "min"):
        raise LockstepError(f"dynamic_shapes: {given!r} is neither a name nor a Dim")
    name, least, most = (getattr(given, key, None) for key in ("__name__", "min", "max"))
    bounded = isinstance(most, int) and most < sys.maxsize - 1
    return Dim(name or default_name, max(least or 1, 1), most if bounded else None, named=bool(name))
