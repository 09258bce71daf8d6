"""Texts, as they are for a string input, and through a tokenizer for one of token ids."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from lockstep import _core
from lockstep._inputs.completing import Encoded, role_of
from lockstep._inputs.configs import decoder_config
from lockstep._inputs.fitting import fit_array
from lockstep._inputs.tokenizer import Tokenizer, Tokens, find_tokenizer
from lockstep._inputs.uses import Uses
from lockstep._inputs.wanted import Reading, Wanted, within
from lockstep._util.text import counted
from lockstep.errors import LockstepError

_NAMES_OF_IDS = re.compile(r"(^|_)(ids|tokens)(:0)?$", re.IGNORECASE)
_TEXTS_IN_A_BATCH = 32  # The usual batch of an embedding library. It bounds the oracle's memory.


def _token_inputs(wanted: Wanted) -> list[str]:
    def takes_ids(name: str) -> bool:
        declared = wanted.type_of(name)
        return "int" in declared.dtype and (declared.shape is None or len(declared.shape) in (1, 2))

    names = [n for n in wanted.required if takes_ids(n) and (len(wanted.required) == 1 or role_of(n) is None)]
    named = decoder_config(wanted.model, wanted.preprocessing.model_folder).tokens if wanted.model and names[1:] else ""
    return [n for n in names if n == (named or "input_ids")] or [n for n in names if _NAMES_OF_IDS.search(n)] or names


def _string_inputs(wanted: Wanted) -> list[str]:
    return [name for name in wanted.required if wanted.type_of(name).dtype == "string"]


def takes_text(wanted: Wanted) -> bool:
    """Whether lines of words are texts to the model, rather than a table."""
    if wanted.role != "input" or wanted.model is None:
        return False
    if strings := _string_inputs(wanted):
        return len(wanted.required) == 1 and wanted.type_of(strings[0]).kind == "tensor"
    names = _token_inputs(wanted)
    return bool(names) and bool(find_tokenizer(wanted.preprocessing) or _NAMES_OF_IDS.search(names[0]))


def takes_prompt(wanted: Wanted) -> bool:
    """Whether the model has a place for a text and, if it needs one, a tokenizer."""
    has_tokenizer = find_tokenizer(wanted.preprocessing) is not None
    return takes_text(wanted) and (bool(_string_inputs(wanted)) or (has_tokenizer and len(_token_inputs(wanted)) == 1))


def read_texts(texts: Sequence[str], wanted: Wanted) -> Reading:
    for text in texts:
        if any("\ud800" <= letter <= "\udfff" for letter in text):
            raise LockstepError(f"{text[:40]!r} is not valid UTF-8")
    strings = _string_inputs(wanted)
    name = wanted.choose(strings or _token_inputs(wanted), "a text", "strings, or token ids as [N,T]")
    wanted.used.add("shapes")
    return _as_strings(texts, name, wanted) if strings else _as_tokens(texts, name, wanted)


def _batches(count: int, size: int | None, most: int, name: str, wanted: Wanted) -> list[list[int]]:
    """The texts of each data set. A batch of a fixed size is filled up with the first ones."""
    if size and count % size:
        wanted.notes.append(f"'{name}' takes {size} texts at once, so the first were repeated to fill it.")
    order = [i % count for i in range(count + -count % (size or 1))]
    return [order[i : i + (size or most)] for i in range(0, len(order), size or most)]


def _as_strings(texts: Sequence[str], name: str, wanted: Wanted) -> Reading:
    shape = wanted.shape_of(name)
    shape = [None] if shape is None else shape
    axis = shape.index(None) if None in shape else None
    sizes = [-1 if i == axis else size or 1 for i, size in enumerate(shape)]
    if axis is not None and math.prod(sizes) != -1:
        raise LockstepError(f"the input '{name}' is {wanted.type_of(name)}, with several strings in a row: use CSV")
    batches = _batches(len(texts), math.prod(sizes) if axis is None else None, len(texts), name, wanted)
    arrays = [np.array([texts[i] for i in batch], object).reshape(sizes) for batch in batches]
    wanted.notes.append(f"{counted(len(texts), 'text')} for '{name}'.")
    return Reading([{name: Encoded(array, array.size)} for array in arrays], len(arrays) > 1 and arrays[0].size == 1)


def _as_tokens(texts: Sequence[str], name: str, wanted: Wanted) -> Reading:
    path = find_tokenizer(wanted.preprocessing)
    if path is None:
        raise LockstepError(
            f"the input '{name}' takes token ids, but there is no tokenizer.json beside the model: pass --tokenizer"
        )
    wanted.used.add("tokenizer")
    tokenizer, shape = Tokenizer(path), wanted.shape_of(name) or [None, None]
    size, length = [1, *shape][-2:]
    most = length or tokenizer.most_tokens
    encoded = [tokenizer.encode(text, most) for text in texts]
    if empty := [text for text, tokens in zip(texts, encoded, strict=True) if not tokens.ids]:
        raise LockstepError(f"{path} makes no tokens of {empty[0][:40]!r}")
    counts = sorted({len(tokens.ids) for tokens in encoded})
    note = f"{counted(len(texts), 'text')} for '{name}', through {path}: "
    note += f"{counts[0]} to " * (len(counts) > 1) + counted(counts[-1], "token")
    if cut := sum(tokens.was_cut for tokens in encoded):
        note += f", with {counted(cut, 'text')} cut to that length"

    # Without a mask, padding would change what the model computes.
    has_mask = any(role_of(other) in ("mask", "lengths") for other in wanted.whole.required)
    may_pad = has_mask and _core.takes_padding(wanted.known_model)
    batches = _batches(len(texts), size, _TEXTS_IN_A_BATCH if may_pad else 1, name, wanted)
    sets = [_padded([encoded[i] for i in batch], length, tokenizer) for batch in batches]
    is_padded = any(one.mask is not None and not one.mask.all() for one in sets)
    wanted.notes.append(note + f", padded on the right with id {tokenizer.pad_id}" * is_padded + ".")
    _check_vocabulary(tokenizer, max(int(one.values.max()) for one in sets), name, wanted)
    for one in sets:
        with within(f"{path} does not fit the input '{name}'"):
            one.values = fit_array(one.values if len(shape) == 2 else one.values[0], wanted.type_of(name).dtype)
    return Reading([{name: one} for one in sets], len(sets) > 1 and all(one.batch == 1 for one in sets))


def _padded(rows: list[Tokens], length: int | None, tokenizer: Tokenizer) -> Encoded:
    lengths = np.array([len(row.ids) for row in rows])
    mask = np.arange(length or lengths.max()) < lengths[:, None]
    ids, segments = np.full(mask.shape, tokenizer.pad_id, np.int64), np.zeros(mask.shape, np.int64)
    ids[mask] = [one for row in rows for one in row.ids]
    segments[mask] = [one for row in rows for one in row.segments]
    return Encoded(ids, len(rows), mask, segments, start_token=tokenizer.start_id)


def _check_vocabulary(tokenizer: Tokenizer, highest: int, name: str, wanted: Wanted) -> None:
    """Another model's tokenizer is refused even if these texts happen to have only low ids."""
    rows, needed = Uses(wanted.known_model).table_rows(name), max(tokenizer.size, highest + 1)
    if rows is not None and needed > rows:
        raise LockstepError(
            f"{tokenizer.path} does not fit the model: it has {needed:,} tokens, "
            f"but the table that '{name}' indexes has {counted(rows, 'row')}"
        )
    # Tables are rounded up, and keep room for added tokens, but by a few percent.
    if rows is not None and rows > 1.25 * needed + 128:
        wanted.notes.append(f"The tokenizer has {needed:,} tokens, but the model {rows:,}: is it another model's?")
