"""What a caller can feed to a model, and what of that a copy of the model has lost."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from lockstep import _core
from lockstep._model.outline import Outline

_FIRST_IR_WITH_DEFAULTS = 4  # Before it every weight had to be listed as an input, and none was meant to be fed.


class Loss(NamedTuple):
    kind: Literal["lost-input", "lost-size"]
    input: str
    """By the original's name."""
    predicate: str
    """What the copy does, as in "lacks the input 'x'"."""
    axis: int | None = None
    size: int | None = None
    """What the copy fixes that axis at."""


def defaulted(outline: Outline) -> list[str]:
    """The inputs that have a default."""
    required = set(outline.model.required_input_names)
    return [name for name in outline.model.input_names if name not in required]


def lists_its_weights(outline: Outline) -> bool:
    """Whether the inputs with a default are simply all the weights of a network, as some exporters still list them."""
    if outline.graph.ir_version < _FIRST_IR_WITH_DEFAULTS:
        return True
    weights, sizes = outline.initializers, outline.graph.input_sizes()
    return len(weights) > 1 and sizes.keys() >= set(weights) and any(len(sizes[name]) > 1 for name in weights)


def is_read(outline: Outline, name: str) -> bool:
    return bool(outline.readers[name]) or name in outline.model.output_names


def fits(value: object, declared: _core.ValueType) -> bool:
    """Whether a tensor has the declared shape. Any other value fits."""
    if not isinstance(value, np.ndarray) or declared.shape is None:
        return True
    sizes = zip(declared.shape, value.shape, strict=False)
    return len(declared.shape) == value.ndim and all(wanted in (None, size) for wanted, size in sizes)


def input_losses(original: Outline, copy: Outline, names: Mapping[str, str], fed: Collection[str]) -> Iterator[Loss]:
    """`names` holds the copy's name for each input that it has, and `fed` the inputs that some data set gives."""
    with_default = set(defaulted(original))
    options = set() if lists_its_weights(original) else with_default
    for name in original.model.input_names:
        counts = (name in options or (name in with_default and name in fed)) and is_read(original, name)
        if name in with_default and name not in fed and not counts:
            continue
        if name not in names:
            yield Loss("lost-input", name, f"lacks the input '{name}'")
        elif counts and not is_read(copy, names[name]):
            yield Loss("lost-input", name, f"no longer reads the input '{name}'")

    before, after = original.graph.input_sizes(), copy.graph.input_sizes()
    for name in original.model.required_input_names:
        sizes = after.get(names.get(name, ""), [])
        for axis, (old, new) in enumerate(zip(before.get(name, [""] * len(sizes)), sizes, strict=False)):
            if isinstance(old, str) and isinstance(new, int):
                size = f"the size '{old}'" if old else f"axis {axis}"
                yield Loss("lost-size", name, f"fixes {size} of the input '{name}' at {new}", axis, new)
