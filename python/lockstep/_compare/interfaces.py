"""What a caller can feed to the original and read from it, and what of that the copy has lost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lockstep import _core
from lockstep._compare.results import Remark
from lockstep._compare.traces import Trace
from lockstep._inputs.feeds import Feeds
from lockstep._model.outline import Outline
from lockstep._util.arrays import converted

_FIRST_IR_WITH_DEFAULTS = 4  # Before it every weight had to be listed as an input, and none was meant to be fed.


def _match(originals: Sequence[str], copies: Sequence[str]) -> dict[str, str]:
    """The copy's name for each of the original's: its own, or else the next that is left."""
    spare = iter([name for name in copies if name not in originals])
    matched = {name: name if name in copies else next(spare, None) for name in originals}
    return {name: other for name, other in matched.items() if other is not None}


def _defaulted(outline: Outline) -> list[str]:
    required = set(outline.model.required_input_names)
    return [name for name in outline.model.input_names if name not in required]


class Interfaces:
    """Pairs the inputs and the outputs of two models. `label` is what to call the copy."""

    def __init__(self, original: Outline, copy: Outline, label: str) -> None:
        self.original, self.copy, self.label = original, copy, label
        shared = set(original.model.input_names) & set(copy.model.input_names)
        self.inputs = {name: name for name in shared}
        """The copy's name for each of the original's inputs."""
        for ours, theirs in (
            (original.model.required_input_names, copy.model.required_input_names),
            (_defaulted(original), _defaulted(copy)),
        ):
            self.inputs |= _match(*([name for name in names if name not in shared] for names in (ours, theirs)))
        outputs = _match(original.model.output_names, copy.model.output_names)
        known = {name: original_name for original_name, name in outputs.items()}
        self.originals = {name: known[name] for name in copy.model.output_names if name in known}
        """The original's name for each of the copy's outputs."""

    def feeds_for_copy(self, feeds: Feeds) -> Feeds:
        """Under the copy's names, and in its types."""
        named = {self.inputs[name]: value for name, value in feeds.items() if name in self.inputs}
        return {name: converted(value, self.copy.input_types.get(name)) for name, value in named.items()}

    def defaults(self, feeds: Feeds) -> Feeds:
        """The values of the inputs that a caller may set and these feeds do not, as far as both models take them."""
        names = [] if _lists_its_weights(self.original) else _defaulted(self.original)
        return {name: self.original.weight(name) for name in names if name in self.inputs and name not in feeds}

    def losses(self, fed: set[str]) -> Iterator[Remark]:
        """What shows without a run. `fed` are the inputs that some data set gives."""
        yield from self._lost_inputs(fed)
        yield from self._lost_sizes()
        for name in self.original.model.output_names:
            if name not in self.originals.values():
                yield Remark("wrong", [], f"{self.label} lacks the output '{name}'", kind="lost-output")
        breach = _core.breach_of_standard(self.copy.model)
        if breach and not _core.breach_of_standard(self.original.model):
            yield Remark("failed", [], f"{self.label} is not valid ONNX: {' '.join(breach.split())}", kind="invalid")

    def _lost_inputs(self, fed: set[str]) -> Iterator[Remark]:
        original, copy = self.original, self.copy
        defaulted = set(_defaulted(original))
        options = set() if _lists_its_weights(original) else defaulted
        for name in original.model.input_names:
            counts = name in options and _is_read(original, name)
            if name in defaulted and name not in fed and not counts:
                continue
            if name not in self.inputs:
                yield Remark("failed", [], f"{self.label} lacks the input '{name}'", kind="lost-input")
            elif counts and not _is_read(copy, self.inputs[name]):
                yield Remark("failed", [], f"{self.label} no longer reads the input '{name}'", kind="lost-input")

    def _lost_sizes(self) -> Iterator[Remark]:
        before, after = self.original.graph.input_sizes(), self.copy.graph.input_sizes()
        for name in self.original.model.required_input_names:
            sizes = after.get(self.inputs.get(name, ""), [])
            for axis, (old, new) in enumerate(zip(before.get(name, [""] * len(sizes)), sizes, strict=False)):
                if isinstance(old, str) and isinstance(new, int):
                    size = f"the size '{old}'" if old else f"axis {axis}"
                    reason = f"{self.label} fixes {size} of the input '{name}' at {new}"
                    yield Remark("failed", [], reason, kind="lost-size")

    def fixes_output_sizes(self) -> bool:
        """Whether the copy declares a size of an output that the original leaves open. It may only have inferred it."""
        before, after = (_core.declared_types(each.model, True) for each in (self.original, self.copy))
        return any(after[name].shape not in (None, before[known].shape) for name, known in self.originals.items())

    def broken_declarations(self, original: Trace, copy: Trace) -> Iterator[Remark]:
        """The outputs of the copy that do not have the shape that it declares, where the original's do."""
        before, after = (_core.declared_types(each.model, True) for each in (self.original, self.copy))
        for name, known in self.originals.items():
            value = copy.outputs[name]
            if _fits(original.outputs[known], before[known]) and not _fits(value, after[name]):
                reason = (
                    f"{self.label} declares the output '{name}' as {after[name]}, but its shape is {[*value.shape]}"
                )
                yield Remark("failed", [], reason, kind="lost-size")


def _lists_its_weights(outline: Outline) -> bool:
    """Whether the inputs with a default are simply all the weights of a network, as some exporters still list them."""
    if outline.graph.ir_version < _FIRST_IR_WITH_DEFAULTS:
        return True
    weights, sizes = outline.initializers, outline.graph.input_sizes()
    return len(weights) > 1 and sizes.keys() >= set(weights) and any(len(sizes[name]) > 1 for name in weights)


def _is_read(outline: Outline, name: str) -> bool:
    return bool(outline.readers[name]) or name in outline.model.output_names


def _fits(value: object, declared: _core.ValueType) -> bool:
    if not isinstance(value, np.ndarray) or declared.shape is None:
        return True
    sizes = zip(declared.shape, value.shape, strict=False)
    return len(declared.shape) == value.ndim and all(wanted in (None, size) for wanted, size in sizes)
