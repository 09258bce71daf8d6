"""What a caller gives as inputs, with how it is to be read, as one value that can be read again."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, TypeAlias

from lockstep._inputs.nesting import leaves, map_leaves
from lockstep._inputs.preprocessing import Preprocessing, PreprocessingOptions
from lockstep.errors import LockstepError

Prompt: TypeAlias = "str | Sequence[str] | None"

# A generator may have no end. No check would get through more than this, nor would memory hold much more.
_MOST_SETS, _MOST_BYTES = 10_000, 2 << 30


class Sets(list[Any]):
    """What an iterable gave. Each item is a data set, whereas those of a plain list may be the inputs of one."""


@dataclass(frozen=True)
class Given:
    source: Any
    """Values or files. None if there are only prompts."""
    prompts: tuple[str, ...]
    preprocessing: Preprocessing


def prompts_in(prompt: Prompt) -> tuple[str, ...]:
    prompts = () if prompt is None else tuple(prompt) if isinstance(prompt, (list, tuple)) else (prompt,)
    texts = tuple(text for text in prompts if isinstance(text, str))
    if len(texts) != len(prompts):
        raise LockstepError(f"the prompt must be a text or a list of texts, not {prompt!r:.60}")
    return texts


def given(
    inputs: Any, model: object, prompt: Prompt = None, options: PreprocessingOptions | None = None
) -> Given | None:
    """The arguments of a public function, checked. None if the inputs are left to be found or generated."""
    if isinstance(inputs, Given):
        return inputs
    preprocessing = Preprocessing.of(model, options or {})
    texts = prompts_in(prompt)
    if inputs is not None or texts:
        return Given(_drained(inputs), texts, preprocessing)
    if stated := preprocessing.stated():
        raise LockstepError(f"--{stated[0].replace('_', '-')} is for given data: pass --inputs or --prompt")
    return None


def preprocessing_of(inputs: Given | None, model: object) -> Preprocessing:
    """Generated inputs have none but where the model lies."""
    return inputs.preprocessing if inputs else Preprocessing.of(model, {})


def _drained(inputs: Any) -> Any:
    """An iterable of sets as a list. Anything else stays as it is."""
    if hasattr(inputs, "get_next"):  # ONNX Runtime's CalibrationDataReader.
        inputs = iter(inputs.get_next, None)
    is_value = any(hasattr(inputs, name) for name in ("shape", "__array__", "__array_interface__"))
    if is_value or isinstance(inputs, (str, bytes, bytearray, os.PathLike, io.IOBase, Mapping, list, tuple)):
        return inputs
    # PyTorch's Dataset has no __iter__.
    if not isinstance(inputs, Iterable) and isinstance(inputs, Sized) and hasattr(inputs, "__getitem__"):
        return Sets(_snapshots(map(inputs.__getitem__, range(len(inputs)))))
    return Sets(_snapshots(inputs)) if isinstance(inputs, Iterable) else inputs


def _snapshots(items: Iterable[Any]) -> Iterator[Any]:
    """Copies, since a generator may fill the same buffer or dict anew for each set."""
    size = 0
    for count, item in enumerate(items):
        if count >= _MOST_SETS or size > _MOST_BYTES:
            raise LockstepError(
                f"the inputs go on after {count:,} sets: take some with itertools.islice, or pass them all as a list"
            )
        size += sum(getattr(leaf, "nbytes", 0) for _, leaf in leaves(item))
        yield map_leaves(_copy, item)


def _copy(value: Any) -> Any:
    return value.clone() if hasattr(value, "clone") else value.copy() if hasattr(value, "copy") else value
