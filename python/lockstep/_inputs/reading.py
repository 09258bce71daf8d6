"""From what a caller gives to data sets that the model takes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from lockstep import _core
from lockstep._inputs.completing import Completer, is_encoded
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.files import combine, files_in, read_files
from lockstep._inputs.given import Given
from lockstep._inputs.objects import read_objects
from lockstep._inputs.texts import read_texts
from lockstep._inputs.wanted import Reading, Wanted, within
from lockstep.errors import LockstepError

_SUBJECTS = {"tokenizer": "text that becomes token ids", "sample_rate": "sound"}


class ReadSets(NamedTuple):
    sets: list[Feeds]
    generated: dict[str, str]
    """How each input was made that neither was given nor follows from what was."""
    notes: list[str]
    by_row: bool
    completed: bool
    """Whether they are images, text or sound, with what goes with those filled in."""


def _apart(source: Any, wanted: Wanted) -> list[Any]:
    """A dict that holds both files and values, as one of each."""
    if not isinstance(source, Mapping):
        return [] if source is None else [source]
    files = {
        name: value
        for name, value in source.items()
        if isinstance(value, os.PathLike)
        or (isinstance(value, str) and wanted.type_of(name).dtype != "string" and os.path.exists(value))
    }
    values = {name: value for name, value in source.items() if name not in files}
    return [files, values] if files and values and files_in(source, wanted) is None else [source]


def _read(source: Any, wanted: Wanted) -> tuple[str, Reading]:
    """With the paths of its files."""
    if files := files_in(source, wanted):
        return ", ".join(file.path for file in files), read_files(files, wanted)
    return "", read_objects(source, wanted)


def read_given(model: _core.Model, inputs: Given, shapes: Mapping[str, Sequence[int]], seed: int) -> ReadSets:
    """The shapes settle sizes that both the model and the data leave open."""
    wanted = Wanted.inputs_of(model)
    wanted.preprocessing, wanted.seed = inputs.preprocessing, seed
    wanted.pin(shapes)
    parts = [_read(source, wanted) for source in _apart(inputs.source, wanted)]
    if inputs.prompts:
        with within("the prompt"):
            parts.append(("the prompt", read_texts(inputs.prompts, wanted)))
    reading = combine([(label or "the inputs", part) for label, part in parts], wanted)
    if shapes and "shapes" not in wanted.used:
        raise LockstepError("shapes and samples are for generated inputs, but inputs are given")
    if idle := [name for name in inputs.preprocessing.stated() if name not in wanted.used]:
        subject = _SUBJECTS.get(idle[0], "images")
        raise LockstepError(f"--{idle[0].replace('_', '-')} is for {subject}, but the inputs hold none")

    sets, generated = reading.sets, {}
    with within(", ".join(label for label, _ in parts if label)):
        if any(map(is_encoded, sets)):
            completer = Completer(wanted)
            sets, generated = [completer.complete(feeds) for feeds in sets], completer.generated
            wanted.notes += completer.notes
        for feeds in sets:
            model.check_feeds(feeds)
    notes = list(dict.fromkeys(wanted.notes))
    if reading.by_row and not is_encoded(reading.sets[0]):
        notes.append(f"The model takes one row at a time, so each of the {len(sets):,} rows is a data set.")
    return ReadSets(sets, generated, notes, reading.by_row, is_encoded(reading.sets[0]))
