"""Which of a model's inputs and outputs are those of a graph that another tool made."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import onnx

from lockstep import _core
from lockstep._inputs.gathering import describe
from lockstep._inputs.nesting import Inputs, Path, spell
from lockstep._util.arrays import Array
from lockstep._util.text import listed
from lockstep.errors import LimitError, LockstepError
from lockstep.export import graphs
from lockstep.export.framework import Dim, DynamicAxes

_MOST_ORDERS = 120
_MOST_AXES = 5


class Feed(NamedTuple):
    """What one of the graph's inputs gets."""

    tensor: int
    axes: tuple[int, ...]
    """The order in which it takes that tensor's axes."""

    @property
    def is_transposed(self) -> bool:
        return list(self.axes) != sorted(self.axes)


def distance(got: Any, right: Any) -> float:
    """The relative error, for ranking guesses. It never decides a verdict."""
    got, right = np.asarray(got), np.asarray(right)
    if got.shape != right.shape:
        return math.inf
    if {got.dtype.kind, right.dtype.kind} & set("OUSc"):
        return float(not np.array_equal(got, right))
    with np.errstate(all="ignore"):
        got, right = got.astype(np.float64), right.astype(np.float64)
        error = np.where((got == right) | (np.isnan(got) & np.isnan(right)), 0, got - right)
        result = np.linalg.norm(error) / (np.linalg.norm(right[np.isfinite(right)]) or 1)
    return float(result) if np.isfinite(result) else 1e30


def feeds_of(graph: onnx.GraphProto, feeds: Mapping[str, Feed], inputs: Inputs) -> dict[str, Any]:
    tensors, result = inputs.tensors, {}
    for info in (info for info in graph.input if info.name in feeds):
        x = np.asarray(tensors[feeds[info.name].tensor].transpose(feeds[info.name].axes), order="C")
        dtype = graphs.element_type(info)
        result[info.name] = x.astype(dtype) if dtype is not None and x.dtype.kind in "biu" else x
    return result


@dataclass
class Pairing:
    inputs: dict[str, Feed]
    outputs: dict[str, int]
    """For each of the graph's outputs that has one, the place of the model's."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def dynamic_axes(self, graph: onnx.GraphProto, inputs: Inputs) -> DynamicAxes:
        """Those that the graph leaves open. Their names are another tool's, so two may still be one size."""
        tensors = inputs.tensors
        dynamic: list[dict[int, Dim]] = [{} for _ in tensors]
        sizes: dict[str, int] = {}
        for info in (info for info in graph.input if info.name in self.inputs):
            index, axes = self.inputs[info.name]
            for axis, dim in zip(axes, info.type.tensor_type.shape.dim, strict=False):
                size = tensors[index].shape[axis]
                if not _is_fixed(dim):
                    is_usable = dim.dim_param and sizes.setdefault(dim.dim_param, size) == size
                    dynamic[index][axis] = Dim(dim.dim_param if is_usable else f"{info.name}_{axis}", named=False)
        return dynamic


class Runner:
    """Runs the graph quickly, to see which guess comes nearest."""

    def __init__(self, model: _core.Model, graph: onnx.GraphProto) -> None:
        self.graph, self._model = graph, model
        self._engine: _core.Engine | None = None

    def run(self, feeds: Mapping[str, Feed], inputs: Inputs) -> dict[str, Any]:
        """Nothing if it cannot run."""
        try:
            self._engine = self._engine or _core.Engine(self._model)
            outputs = self._engine.run(feeds_of(self.graph, feeds, inputs))
        except LimitError:
            raise
        except LockstepError:
            return {}
        return {name: y for name, y in zip(self._model.output_names, outputs, strict=True) if isinstance(y, np.ndarray)}


def pair(runner: Runner, calls: Sequence[tuple[Inputs, Sequence[Any]]], paths: Sequence[Path]) -> Pairing:
    """`calls` are inputs with the model's outputs, the given ones first. `paths` are those of the outputs."""
    pairing = Pairing({}, {})
    _pair_inputs(pairing, runner, calls)
    _pair_outputs(pairing, runner, [(runner.run(pairing.inputs, inputs), outputs) for inputs, outputs in calls], paths)
    return pairing


def _pair_inputs(pairing: Pairing, runner: Runner, calls: Sequence[tuple[Inputs, Sequence[Any]]]) -> None:
    given = calls[0][0]
    tensors, names = given.tensors, given.names
    defaults = {tensor.name for tensor in runner.graph.initializer}
    infos = [info for info in runner.graph.input if info.name not in defaults]
    named = _by_name([info.name for info in infos], given.paths)
    options = []
    for info in infos:
        free = [named[info.name]] if info.name in named else [i for i in range(len(tensors)) if i not in named.values()]
        fitting = [Feed(i, axes) for i in free for axes in _fitting_axes(info, tensors[i])]
        options.append([feed for feed in fitting if not feed.is_transposed] or fitting)
        if not fitting:
            offered = listed([f"'{names[i]}' is {describe('', tensors[i], None).type}" for i in free])
            raise LockstepError(f"the graph takes {_declared(info)}, but {offered or 'no tensor is left for it'}")
    orders = [
        {info.name: feed for info, feed in zip(infos, order, strict=True)}
        for order in itertools.islice(_orders(options), _MOST_ORDERS)
    ]
    if not orders:
        raise LockstepError(f"the graph takes {listed(list(map(_declared, infos)))}, but too few of the inputs fit")

    def misfit(order: dict[str, Feed]) -> float:
        results = [(runner.run(order, inputs).values(), outputs) for inputs, outputs in calls]
        errors = [min(1, *(distance(y, right) for right in outputs)) for ys, outputs in results for y in ys]
        return sum(errors) / len(errors) if errors else 1

    pairing.inputs = orders[0]
    # Rounding is far below the first figure. Another order must be clearly better, or a fault would choose one by luck.
    if orders[1:] and (usual := misfit(orders[0])) > 2**-10 and misfit(best := min(orders[1:], key=misfit)) < usual / 2:
        pairing.inputs = best
    how = "by shape" if not orders[1:] else "by shape and order" if pairing.inputs is orders[0] else "by value"
    pairs = [(name, f"'{names[feed.tensor]}'") for name, feed in pairing.inputs.items()]
    pairing.notes.append(_told("Inputs", [(*each, "by name" if each[0] in named else how) for each in pairs]))
    places = [feed.tensor for name, feed in pairing.inputs.items() if name not in named]
    if places != sorted(places):
        order = listed([names[feed.tensor] for feed in pairing.inputs.values()])
        pairing.warnings.append(f"The graph takes its inputs in another order than the model: {order}.")
    if unused := [f"'{name}'" for i, name in enumerate(names) if i not in {f.tensor for f in pairing.inputs.values()}]:
        pairing.notes.append(f"The graph has no input for {listed(unused)}.")


def _pair_outputs(
    pairing: Pairing, runner: Runner, results: Sequence[tuple[dict[str, Any], Sequence[Any]]], paths: Sequence[Path]
) -> None:
    names = list(dict.fromkeys(info.name for info in runner.graph.output))
    found = {name: (place, "by name") for name, place in _by_name(names, paths).items()}

    def left() -> tuple[list[str], list[int]]:
        taken = {place for place, _ in found.values()}
        return [name for name in names if name not in found], [i for i in range(len(paths)) if i not in taken]

    guesses = [
        (
            sum(distance(ys[name], outputs[place]) for ys, outputs in results if name in ys),
            abs(number - place),
            name,
            place,
        )
        for number, name in enumerate(names)
        if name in results[0][0] and name not in found
        for place in range(len(paths))
    ]
    for error, _, name, place in sorted(guesses):
        if error < math.inf and name not in found and place in left()[1]:
            found[name] = (place, "by shape and value")
    if len(left()[0]) == len(left()[1]):
        found |= {name: (place, "by order") for name, place in zip(*left(), strict=True)}
    if not found:
        shapes = listed([describe("", np.asarray(y), None).type for y in results[0][1]])
        outputs = listed(list(map(_declared, runner.graph.output)))
        raise LockstepError(f"the graph gives {outputs}, and none pairs with what the model returns: {shapes}")
    pairing.outputs = {name: found[name][0] for name in names if name in found}
    pairs = [(name, f"output{spell(paths[place])}", found[name][1]) for name, place in pairing.outputs.items()]
    pairing.notes.append(_told("Outputs", pairs))
    places = [place for name, place in pairing.outputs.items() if found[name][1] != "by name"]
    if places != sorted(places):
        pairing.warnings.append("The graph gives its outputs in another order than the model.")


def _told(what: str, pairs: Sequence[tuple[str, str, str]]) -> str:
    parts = []
    for how in dict.fromkeys(how for _, _, how in pairs):
        alike = [(name, other) for name, other, way in pairs if way == how]
        parts.append(f"{how}, " + listed([f"'{a}'" if b == f"'{a}'" else f"'{a}' with {b}" for a, b in alike]))
    return f"{what} were paired {'; '.join(parts)}." if parts else f"The graph has no {what.lower()}."


def _by_name(names: Sequence[str], paths: Sequence[Path]) -> dict[str, int]:
    """`past_key_values.0.key` is `past_key_values['layers'][0]['keys']`. The last key of a path may stand for it."""

    def words(*parts: Any) -> list[str]:
        found = re.findall(r"[^\W\d_]+|\d+", " ".join(map(str, parts)).lower())
        return [word.removesuffix("s") or word for word in found if word != "layers"]

    found: dict[str, int] = {}
    for matches in (
        lambda name, path: name == "_".join(map(str, path)),
        lambda name, path: words(name) == words(*path),
        lambda name, path: (name,) == path[-1:],
    ):
        for name in (name for name in names if name not in found and not name.isdigit()):  # A number is a node's.
            places = [i for i, path in enumerate(paths) if i not in found.values() and path and matches(name, path)]
            found |= {name: places[0]} if len(places) == 1 else {}
    return found


def _is_fixed(dim: onnx.TensorShapeProto.Dimension) -> bool:
    return dim.HasField("dim_value") and dim.dim_value >= 0


def _declared(info: onnx.ValueInfoProto) -> str:
    sizes = (str(dim.dim_value) if _is_fixed(dim) else dim.dim_param or "?" for dim in info.type.tensor_type.shape.dim)
    return f"'{info.name}' as {graphs.element_type(info) or 'other than a tensor'}[{','.join(sizes)}]"


def _fitting_axes(info: onnx.ValueInfoProto, x: Array) -> Iterator[tuple[int, ...]]:
    """The orders of its axes in which the tensor fits the input. Integers fit any type that holds them."""
    dtype, declared = graphs.element_type(info), info.type.tensor_type
    whole = dtype is not None and {dtype.kind, x.dtype.kind} <= set("biu") and np.array_equal(x.astype(dtype), x)
    if not (dtype is None or dtype == x.dtype or whole or (dtype.kind == "O" and x.dtype.kind in "US")):
        return
    if not declared.HasField("shape"):
        yield tuple(range(x.ndim))
    elif len(declared.shape.dim) == x.ndim:
        orders = itertools.permutations(range(x.ndim))
        for axes in orders if x.ndim <= _MOST_AXES else itertools.islice(orders, 1):
            if all(
                not _is_fixed(d) or d.dim_value == x.shape[a] for d, a in zip(declared.shape.dim, axes, strict=True)
            ):
                yield axes


def _orders(options: Sequence[Sequence[Feed]]) -> Iterator[list[Feed]]:
    """The ways to give each input a tensor of its own, the one that keeps their order first."""
    if any(sum(other == each for other in options) > len({feed.tensor for feed in each}) for each in options):
        return
    chosen: list[Feed] = []
    waiting = [iter(each) for each in options[:1]]
    if not options:
        yield []
    while waiting:
        feed = next((feed for feed in waiting[-1] if all(feed.tensor != other.tensor for other in chosen)), None)
        if feed is None:
            waiting.pop()
            del chosen[-1:]
        elif len(chosen) + 1 == len(options):
            yield [*chosen, feed]
        else:
            chosen.append(feed)
            waiting.append(iter(options[len(chosen)]))
