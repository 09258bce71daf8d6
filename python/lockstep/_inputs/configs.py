"""What the configurations beside a language model say of it: config.json, and genai_config.json."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from lockstep import _core
from lockstep._inputs.preprocessing import files_beside, read_config
from lockstep.errors import LockstepError

GENAI_CONFIG = "genai_config.json"


@dataclass(frozen=True)
class DecoderConfig:
    """Whatever is empty, 0 or None is left to the model."""

    tokens: str = ""
    mask: str = ""
    positions: str = ""
    logits: str = ""
    states: dict[str, str] = field(default_factory=dict)
    """The output that feeds each of these inputs."""
    window: int = 0
    """How many tokens back its attention reaches."""
    head_size: int = 0
    start_token: int | None = None
    """With which the decoder of an encoder and a decoder starts."""
    end_token: int | None = None
    notes: list[str] = field(default_factory=list)


def entry(config: Any, *keys: str) -> Any:
    """None unless the nested objects have those keys."""
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config


def decoder_config(model: _core.Model, folder: str | None) -> DecoderConfig:
    """For a model in that folder."""
    states, _, logits = _core.states_of(model, {})
    if not (states or logits or next(files_beside(folder, GENAI_CONFIG), None)):
        return DecoderConfig()
    notes: list[str] = []

    def read(name: str) -> dict[str, Any]:
        try:
            return read_config(next(files_beside(folder, name), None))
        except LockstepError as error:  # The model can be checked without.
            notes.append(f"A file beside the model was passed over: {error}.")
            return {}

    genai, config, generation = map(read, (GENAI_CONFIG, "config.json", "generation_config.json"))
    genai = entry(genai, "model")
    decoder, parts = entry(genai, "decoder"), (config, config.get("text_config"))
    inputs, outputs = _names(entry(decoder, "inputs")), _names(entry(decoder, "outputs"))
    windows = [entry(decoder, "sliding_window", "window_size"), *(entry(part, "sliding_window") for part in parts)]
    starts = [entry(each, "decoder_start_token_id") for each in (generation, config, genai)]
    return DecoderConfig(
        tokens=inputs.get("input_ids", ""),
        mask=inputs.get("attention_mask", ""),
        positions=inputs.get("position_ids", ""),
        logits=outputs.get("logits", ""),
        states=_states(model.required_input_names, inputs, outputs),
        window=0 if config.get("use_sliding_window") is False else _first_number(*windows) or 0,
        head_size=_first_number(entry(decoder, "head_size"), *(entry(part, "head_dim") for part in parts)) or 0,
        start_token=_first_number(*starts, entry(genai, "bos_token_id")),
        end_token=_first_number(*(entry(each, "eos_token_id") for each in (generation, config, genai))),
        notes=notes,
    )


def _first_number(*values: Any) -> int | None:
    return next((value for value in values if type(value) is int and 0 <= value < 2**31), None)


def _names(section: Any) -> dict[str, str]:
    entries = section.items() if isinstance(section, dict) else ()
    return {role: name for role, name in entries if isinstance(name, str) and name.isprintable()}


def _states(names: list[str], inputs: dict[str, str], outputs: dict[str, str]) -> dict[str, str]:
    """`past_key_names` and `present_key_names` are patterns, with %d for the layer, and so are the like."""
    states: dict[str, str] = {}
    for role, pattern in inputs.items():
        if "past" in role and (output := outputs.get(role.replace("past", "present"))):
            before, layered, after = pattern.partition("%d")
            matcher = re.compile(re.escape(before) + ("([0-9]+)" if layered else "()") + re.escape(after))
            states |= {name: output.replace("%d", match[1]) for name in names if (match := matcher.fullmatch(name))}
    return states
