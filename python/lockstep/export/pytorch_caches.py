"""The caches of Hugging Face's transformers, as nests of tensors.

They are read by their attributes, which differ between releases, and transformers is never imported.
"""

from __future__ import annotations

from typing import Any

import torch

from lockstep._inputs.nesting import leaves, map_leaves


class _Opened(dict[str, Any]):
    """Stands for a cache or one of its layers. The items are the attributes that hold its state."""

    kind: type
    rest: dict[str, Any]
    dropped: int | None = None
    """The positions that a sliding window has let go of. Its count of all positions must follow the keys' length."""


def _is_cache(value: Any) -> bool:
    kinds = type(value).__mro__ if hasattr(value, "__dict__") else ()
    return any(kind.__module__.startswith("transformers.") and "Cache" in kind.__name__ for kind in kinds)


def _is_state(leaf: Any) -> bool:
    """An empty vector only marks a layer that is not filled yet."""
    return isinstance(leaf, torch.Tensor) and (leaf.dim() != 1 or leaf.numel() > 0)


def opened(value: Any) -> Any:
    """A nest of a cache's tensors. Anything else stays as it is."""
    if not _is_cache(value):
        return value
    result = _Opened()
    result.kind, result.rest = type(value), {}
    for name, item in vars(value).items():
        item = map_leaves(opened, item)
        holds_state = not name.startswith("_") and any(_is_state(leaf) for _, leaf in leaves(item))
        (result if holds_state else result.rest)[name] = item
    if "keys" in result and isinstance(seen := result.rest.get("cumulative_length"), int):
        result.dropped = seen - result["keys"].shape[-2]
    return result


def closed(nest: Any) -> Any:
    """A copy with a new cache in the place of each that was opened."""

    def close(value: Any) -> Any:
        if not isinstance(value, _Opened):
            return value
        cache: Any = object.__new__(value.kind)
        vars(cache).update(closed({**value.rest, **value}))
        if value.dropped is not None:
            cache.cumulative_length = cache.keys.shape[-2] + value.dropped
        return cache

    return map_leaves(close, nest, is_leaf=lambda value: isinstance(value, _Opened))
