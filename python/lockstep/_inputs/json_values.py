"""Values in JSON: by name, as a bare list, as a table's records, or as several sets."""

from __future__ import annotations

import json
import math
import re
from typing import Any

from lockstep import _core
from lockstep._inputs.fitting import Misfit, fit_items, fit_nested
from lockstep._inputs.json_protocols import read_protocol, without_envelope
from lockstep._inputs.table import Table, of_records
from lockstep._inputs.tables import map_type, read_table
from lockstep._inputs.wanted import Reading, Rows, Wanted, within
from lockstep._util.arrays import Array
from lockstep.errors import LockstepError

_NOT_SPACE = re.compile(r"\S")


def _finite(text: str) -> float | str:
    """A number beyond float64 stays text, to be refused where its place is known."""
    return text if math.isinf(number := float(text)) else number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    entries: dict[str, Any] = {}
    for key, value in pairs:
        if key in entries:
            raise LockstepError(f"an object has the key '{key}' twice")
        entries[key] = value
    return entries


def _cause(before: str, after: str) -> str | None:
    """What people often write that JSON does not allow."""
    if after.startswith(("//", "/*", "#")):
        return "remove the comment"
    if after.startswith(("'", "True", "False", "None", "array(", "tensor(")):
        return "it is spelled as in Python, so write it with json.dump"
    return "remove the comma after the last item" if re.match(r",\s*[\]}]", before[-1:] + after) else None


def _parse(text: str) -> Any:
    """One document, or a list of several, as JSON Lines has them."""
    _core.check_json_depth(text.encode(errors="replace"))
    decoder = json.JSONDecoder(parse_float=_finite, object_pairs_hook=_object)
    documents: list[Any] = []
    end = 0
    try:
        while start := _NOT_SPACE.search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            documents.append(document)
    except json.JSONDecodeError as error:
        cause = _cause(text[: error.pos].rstrip(), text[error.pos :]) or error.msg
        raise LockstepError(f"line {error.lineno}, column {error.colno}: it is not valid JSON: {cause}") from None
    except LockstepError:
        raise
    except (RecursionError, ValueError):
        raise LockstepError("its lists nest too deeply, or a number in it is too long") from None
    if not documents:
        raise LockstepError("it is empty")
    return documents[0] if len(documents) == 1 else documents


def _shaped(array: Array, shape: list[int | None] | None) -> Any:
    """In the declared shape where only one reading gives that, and otherwise as it is written."""
    if shape is None:
        return array

    def fits(sizes: tuple[int, ...]) -> bool:
        return len(sizes) == len(shape) and all(want in (None, size) for want, size in zip(shape, sizes, strict=True))

    if fits(array.shape):
        return array
    ways = {(1, *array.shape), (*array.shape, 1)} if array.ndim else {(1,) * len(shape)}
    if array.ndim == 1 and shape and None not in shape[1:]:  # Flat, as JavaScript holds a tensor.
        ways.add((shape[0] or 1, *(size or 0 for size in shape[1:])))
    ways = {way for way in ways if fits(way) and math.prod(way) == array.size}
    if len(ways) == 1:
        return array.reshape(ways.pop())
    if not ways and array.ndim and len(array) > 1:
        for row in ((1, *array.shape[1:]), (1, *array.shape[1:], 1)):
            if fits(row):
                return Rows(array.reshape(len(array), *row))
    return array


def _value(item: Any, declared: _core.ValueType) -> Any:
    if declared.kind == "optional":
        return None if item is None else _value(item, declared.element)
    if declared.kind == "sequence":
        if not isinstance(item, list):
            raise LockstepError(f"it must be a list, since its type is {declared}")
        values = []
        for index, one in enumerate(item):
            with within(f"item {index}"):
                values.append(_value(one, declared.element))
        return values
    if declared.kind == "map":
        if not isinstance(item, dict):
            raise LockstepError(f"it must be an object, since its type is {declared}")
        entries = {key: value for key, value in item.items() if value is not None}
        try:
            keys = fit_items(list(entries), declared.dtype).tolist()
            return dict(zip(keys, fit_items(list(entries.values()), declared.element.dtype).tolist(), strict=True))
        except Misfit as misfit:
            raise LockstepError(f"at the key '{list(entries)[misfit.index]}', {misfit}") from None
    if isinstance(item, dict):
        raise LockstepError("it is an object, but must be a number or nested lists")
    return fit_nested(item, declared.dtype)


def _by_name(entries: dict[str, Any], wanted: Wanted) -> Reading:
    values: dict[str, Any] = {}
    for name, item in entries.items():
        if wanted.types and name not in wanted.types and wanted.role == "input":
            raise LockstepError(f"the model has no input '{name}'; it takes {wanted.listed()}")
        declared = wanted.types.get(name, _core.ValueType())
        with within(f"the {wanted.role} '{name}'"):
            if declared.kind == "map" and _are_objects(item):
                values[name] = Rows(_value(one, declared) for one in item)
            else:
                values[name] = _value(item, declared)
        if declared.kind == "tensor":
            values[name] = _shaped(values[name], declared.shape)
    return Reading.of(values)


def _are_objects(item: Any) -> bool:
    return isinstance(item, list) and bool(item) and all(isinstance(one, dict) for one in item)


def _are_cells(items: Any) -> bool:
    return not any(isinstance(item, (list, dict)) for item in items)


def _as_table(document: Any, wanted: Wanted) -> Table | None:
    """The table in any of the layouts that pandas writes."""
    if _are_objects(document) and all(_are_cells(record.values()) for record in document):
        keys = list(dict.fromkeys(key for record in document for key in record))
        return of_records(keys, [[record.get(key) for key in keys] for record in document], "record")
    if not isinstance(document, dict) or not document:
        return None
    header, rows, columns = document.get("columns"), document.get("data"), list(document.values())
    if "columns" not in wanted.types and isinstance(header, list) and isinstance(rows, list):
        if not all(isinstance(row, list) and len(row) == len(header) for row in rows):
            raise LockstepError("each row of 'data' must be a list as long as 'columns'")
        return of_records(header, rows, "row")
    if _are_objects(columns) and all(one.keys() == columns[0].keys() and _are_cells(one.values()) for one in columns):
        is_tensors = all(wanted.type_of(name).kind != "map" for name in document)
        return (
            of_records(list(document), [[one[k] for one in columns] for k in columns[0]], "row") if is_tensors else None
        )
    # One key that the model lacks is more likely a wrong name than a table.
    if document.keys() <= wanted.types.keys() or len(document) == 1:
        return None
    if _are_cells(columns):
        return of_records(list(document), [columns], "record")
    if all(isinstance(one, list) and len(one) == len(columns[0]) and _are_cells(one) for one in columns):
        return of_records(list(document), [list(row) for row in zip(*columns, strict=True)], "row")
    return None


def _is_by_name(entries: dict[str, Any], lone: str, wanted: Wanted) -> bool:
    """Whether an object holds values by name, and is not itself the map that the model takes or gives."""
    names = [lone, *(wanted.types if wanted.role == "output" else ())]
    return any(isinstance(entries.get(name), (dict, list)) for name in names)


def read_json(text: str, wanted: Wanted) -> Reading:
    document = _parse(text)
    if sets := read_protocol(document, wanted):
        return Reading(sets)
    document = without_envelope(document, wanted)
    objects = document if _are_objects(document) else [document] if isinstance(document, dict) else []
    lone = wanted.required[0] if len(wanted.required) == 1 else None
    if lone is not None and objects and (held := map_type(wanted.type_of(lone))):
        if not all(_is_by_name(one, lone, wanted) for one in objects):
            return _by_name({lone: document if held.kind == wanted.type_of(lone).kind else objects}, wanted)
    elif wanted.types and (table := _as_table(document, wanted)):
        return read_table(table, wanted)
    if not objects:
        return _by_name({wanted.lone("a value with no name"): document}, wanted)
    if len(objects) == 1:
        return _by_name(objects[0], wanted)
    sets = []
    for number, entries in enumerate(objects):
        with within(f"set {number}"):
            sets += _by_name(entries, wanted).sets
    return Reading(sets)
