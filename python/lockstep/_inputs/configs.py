"""What the configuration beside a language model says of it."""

from __future__ import annotations

from typing import Any

from lockstep._inputs.preprocessing import files_beside, folder_of, read_config


def _beside(model: object, name: str) -> dict[str, Any]:
    return read_config(next(files_beside(folder_of(model), name), None))


def _at(config: Any, *keys: str) -> Any:
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config


def sliding_window(model: object) -> int:
    """How many tokens back its attention reaches, or 0 if no file limits that."""
    config = _beside(model, "config.json")
    sizes = [
        _at(_beside(model, "genai_config.json"), "model", "decoder", "sliding_window", "window_size"),
        *(_at(part, "sliding_window") for part in (config, config.get("text_config"))),
    ]
    is_used = config.get("use_sliding_window") is not False
    return next((size for size in sizes if is_used and isinstance(size, int) and 0 < size < 2**31), 0)
