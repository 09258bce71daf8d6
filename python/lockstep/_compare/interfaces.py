"""What a caller can feed to the original and read from it, and what of that the copy has lost."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lockstep import _core
from lockstep._compare.results import Remark
from lockstep._compare.traces import Trace
from lockstep._inputs.feeds import Feeds
from lockstep._model.interface import defaulted, fits, input_losses, lists_its_weights
from lockstep._model.outline import Outline
from lockstep._util.arrays import converted


def _match(originals: Sequence[str], copies: Sequence[str]) -> dict[str, str]:
    """The copy's name for each of the original's: its own, or else the next that is left."""
    spare = iter([name for name in copies if name not in originals])
    matched = {name: name if name in copies else next(spare, None) for name in originals}
    return {name: other for name, other in matched.items() if other is not None}


class Interfaces:
    """Pairs the inputs and the outputs of two models. `label` is what to call the copy."""

    def __init__(self, original: Outline, copy: Outline, label: str) -> None:
        self.original, self.copy, self.label = original, copy, label
        shared = set(original.model.input_names) & set(copy.model.input_names)
        self.inputs = {name: name for name in shared}
        """The copy's name for each of the original's inputs."""
        for ours, theirs in (
            (original.model.required_input_names, copy.model.required_input_names),
            (defaulted(original), defaulted(copy)),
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
        names = [] if lists_its_weights(self.original) else defaulted(self.original)
        return {name: self.original.weight(name) for name in names if name in self.inputs and name not in feeds}

    def losses(self, fed: set[str]) -> Iterator[Remark]:
        """What shows without a run. `fed` are the inputs that some data set gives."""
        for loss in input_losses(self.original, self.copy, self.inputs, fed):
            yield Remark("failed", [], f"{self.label} {loss.predicate}", kind=loss.kind)
        for name in self.original.model.output_names:
            if name not in self.originals.values():
                yield Remark("wrong", [], f"{self.label} lacks the output '{name}'", kind="lost-output")
        breach = _core.breach_of_standard(self.copy.model)
        if breach and not _core.breach_of_standard(self.original.model):
            yield Remark("failed", [], f"{self.label} is not valid ONNX: {' '.join(breach.split())}", kind="invalid")

    def fixes_output_sizes(self) -> bool:
        """Whether the copy declares a size of an output that the original leaves open. It may only have inferred it."""
        before, after = (_core.declared_types(each.model, True) for each in (self.original, self.copy))
        return any(after[name].shape not in (None, before[known].shape) for name, known in self.originals.items())

    def broken_declarations(self, original: Trace, copy: Trace) -> Iterator[Remark]:
        """The outputs of the copy that do not have the shape that it declares, where the original's do."""
        before, after = (_core.declared_types(each.model, True) for each in (self.original, self.copy))
        for name, known in self.originals.items():
            value = copy.outputs[name]
            if fits(original.outputs[known], before[known]) and not fits(value, after[name]):
                reason = (
                    f"{self.label} declares the output '{name}' as {after[name]}, but its shape is {[*value.shape]}"
                )
                yield Remark("failed", [], reason, kind="lost-size")
