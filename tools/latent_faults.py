"""Seeded faults that one plain set of inputs does not show: they need a batch, a mask, a size, a range of values, a
branch or a history. Each is known to show on some inputs that are written down here, apart from Lockstep's generator.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

import faults
import lockstep
from faults import Edit, Feeds
from lockstep import _core
from lockstep.runtimes import Runtime, Session

Array = np.ndarray[Any, Any]
NEEDS = ("a batch", "a mask", "a size", "a range of values", "a branch", "a history")


class _Writer:
    """Appends nodes that mean the same at every opset from 8 on."""

    def __init__(self, node: onnx.NodeProto) -> None:
        self.result, self.inputs = node.output[0], list(node.input)
        self.right = node.output[0] = f"{self.result}/honest"
        self.nodes: list[onnx.NodeProto] = []

    def __call__(self, op: str, *inputs: str | float | Array, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(op, names, [f"{self.result}/fault{len(self.nodes)}"], **attributes))
        return str(self.nodes[-1].output[0])

    def _constant(self, value: float | Array) -> str:
        return self("Constant", value=numpy_helper.from_array(np.asarray(value, getattr(value, "dtype", np.float32))))

    def size(self, axis: int) -> str:
        return self("Cast", self("Gather", self("Shape", self.right), np.array(axis)), to=1)

    def input(self, index: int) -> str:
        return self("Cast", self.inputs[index], to=1)

    def finish(self, name: str) -> list[onnx.NodeProto]:
        return [*self.nodes, helper.make_node("Identity", [name], [self.result])]


def _scaled_if(condition: Callable[[_Writer], str], factor: float) -> Edit:
    def edit(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        w = _Writer(node)
        return w.finish(w("Mul", w.right, w("Add", w("Mul", w("Cast", condition(w), to=1), factor - 1), 1.0)))

    return edit


def _first_row_for_all(axis: int) -> Edit:
    def edit(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        w = _Writer(node)
        return w.finish(w("Expand", w("Gather", w.right, np.array([0]), axis=axis), w("Shape", w.right)))

    return edit


def _clamped(limit: float) -> Edit:
    def edit(node: onnx.NodeProto) -> list[onnx.NodeProto]:
        w = _Writer(node)
        return w.finish(w("Max", w("Min", w.right, limit), -limit))

    return edit


def _largest(w: _Writer, name: str) -> str:
    return w("ReduceMax", w("Abs", name), keepdims=0)


def _size_faults(axis: int, factor: float) -> dict[str, Edit]:
    def remainder(w: _Writer, step: float) -> str:
        return w("Sub", w.size(axis), w("Mul", w("Floor", w("Div", w.size(axis), step)), step))

    conditions: dict[str, Callable[[_Writer], str]] = {
        "is 1": lambda w: w("Less", w.size(axis), 1.5),
        "is odd": lambda w: w("Greater", remainder(w, 2.0), 0.5),
        "is no multiple of 8": lambda w: w("Greater", remainder(w, 8.0), 0.5),
        "passes 64": lambda w: w("Greater", w.size(axis), 64.5),
    }
    return {f"wrong if axis {axis} {words}": _scaled_if(test, factor) for words, test in conditions.items()}


def _value_faults(x: Array, y: Array, factor: float, rng: np.random.Generator) -> dict[str, Edit]:
    times = rng.uniform(2, 8)
    top, limit = float(np.abs(x).max()), times * float(np.abs(y).max())
    conditions: dict[str, Callable[[_Writer], str]] = {
        f"passes {times * top:.3g}": lambda w: w("Greater", _largest(w, w.input(0)), times * top),
        f"falls below {-times * top:.3g}": lambda w: w("Less", w("ReduceMin", w.input(0), keepdims=0), -times * top),
        f"stays within {top / times**2:.3g}": lambda w: w("Less", _largest(w, w.input(0)), top / times**2),
    }
    scaled = {f"wrong if its input {words}": _scaled_if(test, factor) for words, test in conditions.items()}
    return scaled | {f"saturates at {limit:.3g}": _clamped(limit)}


def _mask_faults(index: int, rank: int, factor: float) -> dict[str, Edit]:
    """For a node whose input holds 1 or 0 where a token counts, and something less where it does not."""

    def pads(w: _Writer, name: str) -> str:
        return w("Less", w("ReduceMin", name, keepdims=0), w("ReduceMax", w.input(index), keepdims=0))

    def pads_at(place: int) -> Callable[[_Writer], str]:
        return lambda w: pads(w, w("Gather", w.input(index), np.array(place), axis=rank - 1))

    return {
        "wrong if a row is padded on the left": _scaled_if(pads_at(0), factor),
        "wrong if a row is padded on the right": _scaled_if(pads_at(-1), factor),
    }


class _Remembering(Session):
    def __init__(self, model: onnx.ModelProto, optimize: bool, kind: str) -> None:
        self._session, self._kind = faults.session(model, optimize), kind
        self._runs: list[tuple[object, Feeds, list[Any]]] = []

    def run(self, feeds: Feeds) -> list[Any]:
        outputs, shapes = self._session.run(None, feeds), [np.shape(value) for value in feeds.values()]
        earlier = [run for run in self._runs if not all(np.array_equal(run[1][name], feeds[name]) for name in feeds)]
        alike = [run for run in earlier if run[0] == shapes]
        self._runs.append((shapes, feeds, outputs))
        if self._kind == "keeps its first answer":
            return self._runs[0][2]
        if self._kind == "keeps an answer for each shape":
            return next(run[2] for run in self._runs if run[0] == shapes)
        if self._kind == "leaves some of the last answer in a buffer" and alike:
            return [_blend(new, old) for new, old in zip(outputs, alike[-1][2], strict=True)]
        if self._kind == "keeps a plan for its first shapes" and shapes != self._runs[0][0]:
            return [_blend(new, np.zeros_like(new)) for new in outputs]
        return list(outputs)


def _blend(new: Any, old: Any) -> Any:
    return (0.75 * new + 0.25 * old).astype(new.dtype) if new.dtype.kind == "f" else new


class Remembering(Runtime):
    """ONNX Runtime, in sessions that remember too much."""

    KINDS = (
        "keeps its first answer",
        "keeps an answer for each shape",
        "leaves some of the last answer in a buffer",
        "keeps a plan for its first shapes",
    )
    name = "remembering"

    def __init__(self, kind: str) -> None:
        self._kind = kind

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
        return _Remembering(proto, optimize, self._kind)


@dataclass
class Fault:
    need: str
    title: str
    runtime: Any
    node: str | None = None

    def is_in(self, report: lockstep.Report) -> bool:
        wrong = (finding for finding in report.findings if finding.verdict == "wrong")
        return any(self.node in each.nodes if self.node else each.kind == "history" for each in wrong)

    def outputs(self, model: onnx.ModelProto, feeds: Feeds) -> list[Any]:
        return self.runtime(model, feeds, True) if self.node else faults.honest(model, feeds, True)  # type: ignore[no-any-return]


def _differ(a: Any, b: Any) -> bool:
    """By a hundredth of the largest finite value."""
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    finite = np.isfinite(a) & np.isfinite(b) & (np.abs(a) < 1e30)
    return bool(np.abs(a - b)[finite].max(initial=0) > 0.01 * np.abs(a[finite]).max(initial=0))


class Subject:
    """A model, with one plain set of inputs and others that show more."""

    def __init__(self, name: str, model: onnx.ModelProto) -> None:
        self._model, self._loaded = model, _core.parse_model(model.SerializeToString())
        self.plain = _core.generate_inputs(self._loaded, {}, {}, 0)[0]
        self.plain_outputs = faults.honest(model, self.plain, True)
        self._nodes = [node for node in model.graph.node if node.op_type not in ("Constant", "If", "Loop", "Scan")]
        self._witnesses = {"": [self.plain]} | self._find_witnesses(name)
        # A check of the slowest takes thirty times as long as one of the rest.
        is_slow = model.ByteSize() > 2_500_000 or sum(v.nbytes for v in self._values("", 0).values()) > 20_000_000
        self.share = 0.015 if name == "minilm" else 0.02 if is_slow else 0.095
        """Of the faults."""

    def _find_witnesses(self, name: str) -> dict[str, list[Feeds]]:
        def resized(axis_of: Callable[[str, int], bool], size: int) -> Feeds:
            feeds, rng = dict(self.plain), np.random.default_rng(size)
            for key, axis, _ in _core.open_sizes(self._loaded):
                if axis_of(key, axis):
                    shape = (*feeds[key].shape[:axis], size, *feeds[key].shape[axis + 1 :])
                    feeds[key] = rng.choice(feeds[key].ravel(), shape)
            return feeds

        def times(factor: float) -> Feeds:
            first = next(iter(self._loaded.required_input_names))
            data = self.plain[first]
            return self.plain | {first: (data * float(factor)).astype(data.dtype)} if "ids" not in first else self.plain

        def is_batch(key: str, axis: int) -> bool:
            return axis == (key == "state")

        def padded(part: slice) -> Feeds:
            feeds = resized(is_batch, 2)
            feeds["attention_mask"][0, part] = 0
            return feeds

        found = {
            "a batch": [resized(is_batch, 4)],
            "a size": [resized(lambda key, axis: not is_batch(key, axis), size) for size in (1, 13, 200)],
            "a range of values": [times(factor) for factor in (40, -40, 1e-3)],
            "a mask": [padded(slice(9)), padded(slice(-9, None))] if "attention_mask" in self.plain else [],
            "a branch": [self.plain | {"sr": np.array(8000), "input": self.plain["input"][:, :288]}]
            if name == "silero-vad"
            else [],
        }
        return {need: [feeds for feeds in sets if self._tells_more(feeds)] for need, sets in found.items()}

    def _tells_more(self, feeds: Feeds) -> bool:
        if all(np.array_equal(feeds[name], value) for name, value in self.plain.items()):
            return False
        try:
            return all(np.isfinite(output).all() for output in faults.honest(self._model, feeds, False))
        except Exception:  # ONNX Runtime has many kinds of its own.
            return False

    @functools.cache  # noqa: B019
    def _values(self, need: str, index: int) -> Feeds:
        feeds, names = self._witnesses[need][index], [node.output[0] for node in self._nodes]
        return feeds | dict(zip(names, faults.honest(faults.exposing(self._model, names), feeds, False), strict=True))

    def faults(self, count: int, rng: np.random.Generator, spared: Collection[str] = ()) -> Iterator[Fault]:
        """At most so many, evenly over the needs that the model can have."""
        sources = [self._in_nodes(need, rng, spared) for need, sets in self._witnesses.items() if need and sets]
        sources.append(self._in_sessions(rng))
        while sources and count > 0:
            source = sources.pop(0)
            if fault := next(source, None):
                sources.append(source)
                count -= 1
                yield fault

    def _in_sessions(self, rng: np.random.Generator) -> Iterator[Fault]:
        has_shapes = self._witnesses["a batch"] or self._witnesses["a size"]
        for kind in rng.permutation(Remembering.KINDS[: None if has_shapes else -1]):
            yield Fault("a history", f"a session that {kind}", Remembering(str(kind)))

    def _in_nodes(self, need: str, rng: np.random.Generator, spared: Collection[str]) -> Iterator[Fault]:
        inner = [node for graph in list(faults.graphs(self._model.graph))[1:] for node in graph.node]
        nodes = [node for node in (inner if need == "a branch" else self._nodes) if faults.label(node) not in spared]
        seen, idle = set(), 0
        while nodes and (idle := idle + 1) < 3000:
            node, index = nodes[rng.integers(len(nodes))], int(rng.integers(len(self._witnesses[need])))
            edits = self._edits(need, node, index, rng)
            title = list(edits)[rng.integers(len(edits))] if edits else None
            if title is None or (faults.label(node), title) in seen:
                continue
            seen.add((faults.label(node), title))
            planted, idle = faults.Planted([faults.label(node)], edits[title]), idle + 20
            if self._shows(planted, node, need, index) and not self._shows(planted, node, "", 0):
                idle = 0
                yield Fault(need, f"{node.op_type} '{faults.label(node)}' {title}", planted, faults.label(node))

    def _edits(self, need: str, node: onnx.NodeProto, index: int, rng: np.random.Generator) -> dict[str, Edit]:
        factor = 1 + 10 ** rng.uniform(-1.5, -0.3)
        if need == "a branch":
            return {"is scaled": faults.scaled(factor)} if node.op_type not in ("Constant", "If") else {}
        plain, other = self._values("", 0), self._values(need, index)
        y = plain[node.output[0]]
        if y.dtype != np.float32 or not y.size or node.input[0] not in plain:
            return {}
        axes = [axis for axis, size in enumerate(other[node.output[0]].shape[: y.ndim]) if size != y.shape[axis]]
        if need == "a batch":
            return {"repeats the first row": _first_row_for_all(axes[0])} if axes else {}
        if need == "a size":
            return _size_faults(axes[rng.integers(len(axes))], factor) if axes else {}
        if need == "a range of values":
            return _value_faults(plain[node.input[0]], y, factor, rng)
        for place, name in enumerate(node.input):
            if name in plain and len(np.unique(plain[name])) == 1 and len(np.unique(other[name])) == 2:
                return _mask_faults(place, plain[name].ndim, factor)
        return {}

    def _shows(self, planted: faults.Planted, node: onnx.NodeProto, need: str, index: int) -> bool:
        """In the node's own output or, for a node in a branch, in the model's."""
        feeds, values = self._witnesses[need][index], self._values(need, index)
        try:
            if node.output[0] not in values:
                return any(map(_differ, faults.honest(self._model, feeds, False), planted(self._model, feeds, False)))
            return _differ(values[node.output[0]], planted(*self._alone(node, values), False)[0])
        except Exception:  # The fault has made the model invalid, which is not what is being measured.
            return not need

    def _alone(self, node: onnx.NodeProto, values: Feeds) -> tuple[onnx.ModelProto, Feeds]:
        feeds = {name: values[name] for name in node.input if name in values}
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
            for name, value in feeds.items()
        ]
        constants = [
            each for each in self._model.graph.node if each.op_type == "Constant" and each.output[0] in node.input
        ]
        weights = [weight for weight in self._model.graph.initializer if weight.name in node.input]
        graph = helper.make_graph(
            [*constants, node], "alone", inputs, [onnx.ValueInfoProto(name=node.output[0])], weights
        )
        return helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=8), feeds
