"""Values that a caller holds in Python: arrays, lists, other libraries' tensors, data frames and images."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.fitting import fit_nested, numpy_type
from lockstep._inputs.given import Sets
from lockstep._inputs.wanted import Reading, Wanted, within
from lockstep._util.text import counted
from lockstep.errors import LockstepError


def read_objects(inputs: Any, wanted: Wanted) -> Reading:
    if is_data_frame(inputs):
        return read_data_frame(inputs, wanted)
    items = inputs if isinstance(inputs, Sets) or _are_sets(inputs, wanted) else [inputs]
    if not items:
        raise LockstepError("the inputs hold no data set; an iterator can be read only once")
    if all(map(_is_image, items)):
        return _read_images(items, wanted)
    sets: list[Feeds] = []
    for number, item in enumerate(items):
        with within(f"set {number}" * (len(items) > 1)):
            if is_data_frame(item):
                sets += read_data_frame(item, wanted).sets
            else:
                sets.append({name: typed(name, value, wanted) for name, value in _by_name(item, wanted).items()})
    return Reading(sets)


def is_data_frame(value: object) -> bool:
    """Of pandas or of Polars."""
    return hasattr(value, "columns") and (hasattr(value, "isna") or hasattr(value, "iter_rows"))


def read_data_frame(frame: Any, wanted: Wanted) -> Reading:
    from lockstep._inputs.table import of_records
    from lockstep._inputs.tables import read_table

    if hasattr(frame, "isna"):  # As objects, its columns keep their own types.
        rows = frame.astype(object).where(~frame.isna(), None).to_numpy().tolist()
    else:
        rows = [list(row) for row in frame.iter_rows()]
    return read_table(of_records(list(frame.columns), rows, "row"), wanted)


def plain(value: Any) -> Any:
    """Another library's tensor as an array. Anything else stays as it is."""
    try:
        if hasattr(value, "detach") and hasattr(value, "is_sparse"):  # PyTorch's, on any device.
            value = value.detach().cpu().to_dense().resolve_conj().resolve_neg()
            name = str(value.dtype).removeprefix("torch.")
            if name == "bfloat16" or name.startswith("float8"):  # It has no numpy form of these.
                return value.float().numpy().astype(numpy_type(name))
        if isinstance(value, (np.ndarray, np.generic)):
            return value
        if callable(getattr(value, "numpy", None)):
            return value.numpy()
        return np.asarray(value) if hasattr(value, "__array__") else value
    except (TypeError, ValueError, RuntimeError) as error:
        raise LockstepError(f"a {type(value).__name__} cannot be turned into an array: {error}") from None


def typed(name: str, value: Any, wanted: Wanted) -> Any:
    """The value as a file would give it: as arrays, in the declared type and with the batch's axis."""
    declared = wanted.type_of(name)
    if _is_image(value) and wanted.role == "input" and name in wanted.types:
        return _read_images([value], wanted.only(name)).sets[0][name]
    with within(f"the {wanted.role} '{name}'"):
        if declared.kind == "sequence" and isinstance(value, (list, tuple)):
            return [plain(item) for item in value]
        if declared.dtype == "string" and hasattr(value, "isna") and value.isna().to_numpy().any():
            wanted.note_missing_text(name, int(value.isna().to_numpy().sum()))
            value = value.astype(object).where(~value.isna(), "")
        value = plain(value)
        if declared.kind != "tensor" or not declared.dtype:
            return value
        is_objects = isinstance(value, np.ndarray) and value.dtype == object and declared.dtype != "string"
        if is_objects or (isinstance(value, (int, float, str, list, tuple)) and not isinstance(value, np.generic)):
            is_list = isinstance(value, (list, tuple))
            value = fit_nested([plain(item) for item in value] if is_list else value, declared.dtype)
    return wanted.fitted(name, np.asarray(value) if isinstance(value, np.generic) else value)


def _is_image(value: object) -> bool:
    return hasattr(value, "getexif") and hasattr(value, "getbands")


def _read_images(images: list[Any], wanted: Wanted) -> Reading:
    from lockstep._inputs.images import read_images

    return read_images([(f"image {i}" * (len(images) > 1), image) for i, image in enumerate(images)], wanted)


def _are_sets(inputs: Any, wanted: Wanted) -> bool:
    """Whether the items of a list are data sets, and not the inputs of one."""
    if not isinstance(inputs, (list, tuple)) or not inputs:
        return False
    if all(isinstance(item, Mapping) or is_data_frame(item) for item in inputs):
        return True
    if len(wanted.required) == 1 and all(map(_is_image, inputs)):
        return True
    types = [wanted.type_of(name) for name in wanted.required]

    def is_set(item: Any) -> bool:
        values = item if isinstance(item, (list, tuple)) else [item]
        return len(values) == len(types) and all(
            declared.kind == "tensor" and declared.shape is not None and getattr(v, "ndim", -1) == len(declared.shape)
            for v, declared in zip(values, types, strict=True)
        )

    return all(map(is_set, inputs))


def _by_name(item: Any, wanted: Wanted) -> Feeds:
    if isinstance(item, Mapping):
        return dict(item)
    values, names = list(item) if isinstance(item, (list, tuple)) else [item], wanted.required
    if len(names) == 1 and _is_one_tensor(item, wanted.type_of(names[0])):
        values = [item]
    if len(values) != len(names):
        raise LockstepError(f"the model takes {counted(len(names), 'input')}, but got {len(values)}; give them by name")
    return dict(zip(names, values, strict=True))


def _is_one_tensor(value: Any, declared: _core.ValueType) -> bool:
    """Whether nested lists are the declared tensor, or one row of it, and so are not a list that holds it."""
    depth, several = 0, isinstance(value, (list, tuple)) and len(value) > 1
    while isinstance(value, (list, tuple)) and value:
        value, depth = value[0], depth + 1
    if declared.shape is None or not isinstance(value, (int, float, str)):
        return False
    return depth == len(declared.shape) or (several and depth < len(declared.shape))
