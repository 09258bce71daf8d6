"""The JSON of other tools: Polygraphy's, trtexec's, and the requests and responses of KServe's protocol."""

from __future__ import annotations

import base64
import io
import math
from typing import Any

import numpy as np

from lockstep._inputs import binary
from lockstep._inputs.feeds import Feeds
from lockstep._inputs.fitting import fit_nested
from lockstep._inputs.wanted import Wanted, within
from lockstep._util.arrays import Array
from lockstep.errors import LockstepError

_KSERVE_TYPES = {"FP16": "float16", "BF16": "bfloat16", "FP32": "float32", "FP64": "float64", "BYTES": "string"} | {
    name.upper(): name for name in ["bool", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]
}


def read_protocol(document: Any, wanted: Wanted) -> list[Feeds] | None:
    """The data sets, or None if the document is in none of these formats."""
    documents = document if isinstance(document, list) else [document]
    if not documents or not all(isinstance(one, dict) for one in documents):
        return None
    if any(_polygraphy_class(item) for item in (documents[0], *documents[0].values())):
        sets = [values for one in documents for values in _polygraphy_sets(one)]
    elif all(one.keys() == {"name", "dimensions", "values"} for one in documents):
        sets = [_tensors([_from_trtexec(one) for one in documents], wanted)]
    elif all(_has_tensors(one, "inputs") or _has_tensors(one, "outputs") for one in documents):
        # A request lists the outputs too, by name alone.
        if not all(_has_tensors(one, f"{wanted.role}s") for one in documents):
            held, flag = ("request", "--inputs") if wanted.role == "output" else ("response", "--outputs")
            raise LockstepError(f"it is a {held} of KServe's protocol, which goes after {flag}")
        sets = [_tensors(one[f"{wanted.role}s"], wanted) for one in documents]
    else:
        return None
    if not sets:
        raise LockstepError("it holds no values")
    return [{name: wanted.fitted(name, value) for name, value in values.items()} for values in sets]


def without_envelope(document: Any, wanted: Wanted) -> Any:
    """The values in a message of KServe's first protocol, which is TensorFlow Serving's. Anything else as it is."""
    keys = document.keys() - {"signature_name", "parameters"} if isinstance(document, dict) else set()
    key = next(iter(keys)) if len(keys) == 1 else None
    if key not in ("instances", "predictions", "inputs", "outputs") or key in wanted.types:
        return document
    rows = document[key]
    is_rows = key in ("instances", "predictions") and isinstance(rows, list) and bool(rows)
    if is_rows and all(isinstance(row, dict) and row.keys() == rows[0].keys() for row in rows):
        return {name: [row[name] for row in rows] for name in rows[0]}
    return rows


def _polygraphy_class(item: Any) -> str | None:
    if not isinstance(item, dict):
        return None
    older = (key.removeprefix("__polygraphy_encoded_") for key in item if key.startswith("__polygraphy_encoded_"))
    return str(item.get("polygraphy_class") or next(older, "")) or None


def _polygraphy_sets(item: Any) -> list[Feeds]:
    """What --save-inputs or --save-outputs wrote."""
    try:
        if _polygraphy_class(item) == "RunResults":
            runners = dict(item["lst"])
            if len(runners) != 1:
                raise LockstepError(
                    f"it holds the results of {len(runners)} runners of Polygraphy ({', '.join(runners)}): "
                    "save those of one"
                )
            return [values for one in runners.popitem()[1] for values in _polygraphy_sets(one)]
        values = item["outputs"] if _polygraphy_class(item) == "IterationResult" else item
        return [{name: _polygraphy_array(name, value) for name, value in values.items()}]
    except LockstepError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError):
        raise LockstepError("it is damaged, or not what Polygraphy's --save-inputs or --save-outputs writes") from None


def _polygraphy_array(name: str, item: Any) -> Array:
    if _polygraphy_class(item) in ("LazyArray", "LazyNumpyArray"):
        item = item["values"]
    with within(f"Polygraphy's value '{name}'"):
        if _polygraphy_class(item) == "Tensor":
            raise LockstepError("it is a pickled torch tensor, which is never loaded: have it save numpy arrays")
        (array,) = binary.load_numpy(io.BytesIO(base64.b64decode(item["array"], validate=True))).values()
    return array


def _has_tensors(message: dict[str, Any], key: str) -> bool:
    items = message.get(key)
    return isinstance(items, list) and any(
        isinstance(one, dict) and {"name", "datatype"} <= one.keys() for one in items
    )


def _from_trtexec(item: dict[str, Any]) -> dict[str, Any]:
    """What --exportOutput wrote, which states no type."""
    sizes = [size for size in str(item["dimensions"]).strip("()").split("x") if size]
    return {"name": item["name"], "shape": sizes, "data": item["values"]}


def _tensors(items: list[Any], wanted: Wanted) -> Feeds:
    values: Feeds = {}
    for item in items:
        name = item.get("name") if isinstance(item, dict) else None
        if not isinstance(name, str) or name in values:
            raise LockstepError(f"each {wanted.role} needs a 'name' of its own")
        with within(f"the {wanted.role} '{name}'"):
            values[name] = _tensor(item, wanted.type_of(name).dtype)
    return values


def _tensor(item: dict[str, Any], declared: str) -> Array:
    dtype = _KSERVE_TYPES.get(str(item["datatype"])) if "datatype" in item else declared
    if dtype is None:
        raise LockstepError(f"its datatype is {item['datatype']!r:.40}, but must be one of {', '.join(_KSERVE_TYPES)}")
    with within("its shape"):
        sizes = fit_nested(item.get("shape"), "uint32")
        if sizes.ndim != 1 or len(sizes) > 32:
            raise LockstepError("it must be a list of sizes")
    shape = sizes.tolist()
    if "data" not in item:
        raise LockstepError("it has no 'data': values that are sent as binary or in shared memory are not read")
    values = fit_nested(item["data"], dtype)
    if values.size != math.prod(shape) or (values.ndim > 1 and list(values.shape) != shape):
        found = f"the shape {list(values.shape)}" if values.ndim > 1 else f"{values.size:,} values"
        raise LockstepError(f"its data has {found}, but its shape is {shape}")
    return np.reshape(values, shape)
