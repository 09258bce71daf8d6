"""The user's options for ONNX Runtime, and the same as Python source."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import onnxruntime

from lockstep.errors import LockstepError
from lockstep.runtimes.adapters import ort_names
from lockstep.runtimes.adapters.ort_providers import CPU, Provider, chain_named, short_name
from lockstep.runtimes.base import count_option, did_you_mean

_ALL_LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
    "all": "ORT_ENABLE_ALL",
}
LEVELS = {level: name for level, name in _ALL_LEVELS.items() if hasattr(onnxruntime.GraphOptimizationLevel, name)}

_KEY_ALIASES = {
    "graph_optimization_level": "level",
    "disabled_optimizers": "disable",
    "threads": "intra_op_num_threads",
}
_COUNTS = ("intra_op_num_threads", "inter_op_num_threads")
_SWITCHES = ("enable_cpu_mem_arena", "enable_mem_pattern", "enable_mem_reuse", "use_deterministic_compute")
_CONFIG_PREFIXES = ("session.", "optimization.", "mlas.", "ep.")
_PROVIDER_PREFIX = "provider."
_DISABLING_KEY = "optimization.disable_specified_optimizers"


def _level_named(text: str) -> str:
    for level, name in LEVELS.items():
        if text.lower() in (level, name.lower()):
            return level
    raise LockstepError(f"the option 'level' must be one of {', '.join(LEVELS)}, not '{text}'")


def _switch(key: str, text: str) -> bool:
    if text.lower() not in ("0", "1", "false", "true"):
        raise LockstepError(f"the option '{key}' must be 0 or 1, not '{text}'")
    return text.lower() in ("1", "true")


def _literal(value: object) -> str:
    """Strings, and lists and dicts of them, read the same in JSON and Python."""
    return json.dumps(value, ensure_ascii=False)


@dataclasses.dataclass
class Settings:
    """All that decides how a session is made."""

    chain: list[Provider] = dataclasses.field(default_factory=lambda: [Provider(CPU)])
    """The first is asked for, and each of the rest gets the nodes that those before it leave."""
    level: str | None = None
    disabled: tuple[str, ...] = ()
    attributes: dict[str, int | bool] = dataclasses.field(default_factory=dict)
    config: dict[str, str] = dataclasses.field(default_factory=dict)
    custom_ops: str | None = None

    @classmethod
    def parse(cls, variant: str, options: Mapping[str, str]) -> Settings:
        settings = cls(chain_named(variant)) if variant else cls()
        devices = {}
        for key, text in options.items():
            if key.partition(".")[0] != "device":
                settings._set(key, text)
                continue
            provider, rest = settings._addressed(key.partition(".")[2] + ".")
            if provider.module is None or rest.strip("."):
                raise LockstepError(
                    f"the option '{key}' needs a plug-in provider, as in --runtime onnxruntime:openvino"
                )
            devices[provider.name] = text
        settings.chain = [each.on_device(devices.get(each.name)) if each.module else each for each in settings.chain]
        return settings

    @property
    def is_only_cpu(self) -> bool:
        return all(provider.name == CPU for provider in self.chain)

    @property
    def _has_plug_in(self) -> bool:
        return any(provider.module for provider in self.chain)

    def _addressed(self, key: str) -> tuple[Provider, str]:
        """The provider whose name and a dot the key begins with, and the rest. Any other key is for the first."""
        name, dot, rest = key.partition(".")
        named = [provider for provider in self.chain if dot and provider.short == short_name(name)]
        return (named[0], rest) if named else (self.chain[0], key)

    def _set(self, spelling: str, text: str) -> None:
        key = _KEY_ALIASES.get(spelling, spelling)
        if key == "level":
            self.level = _level_named(text)
        elif key == "disable":
            self.disabled += tuple(text.replace(",", " ").split())
        elif key == "custom_ops":
            self.custom_ops = os.path.abspath(text)
        elif key in _COUNTS:
            self.attributes[key] = count_option(spelling, text)
        elif key in _SWITCHES:
            self.attributes[key] = _switch(key, text)
        elif key.startswith(_CONFIG_PREFIXES):
            self.config[key] = text
        elif key.startswith(_PROVIDER_PREFIX):
            provider, name = self._addressed(key[len(_PROVIDER_PREFIX) :])
            if provider.name == CPU:
                raise LockstepError("'provider.' options need a provider that takes them, as in onnxruntime:cuda")
            provider.options[name] = text
        else:
            prefixed = [f"{prefix}KEY" for prefix in (*_CONFIG_PREFIXES, _PROVIDER_PREFIX)]
            known = ["level", "disable", "threads", "device", "custom_ops", *_COUNTS, *_SWITCHES]
            area, dot, rest = key.partition(".")
            meant = [
                prefix + rest
                for prefix in (*_CONFIG_PREFIXES, _PROVIDER_PREFIX)
                if dot and did_you_mean(area, [prefix])
            ]
            guess = did_you_mean(key, [*known, *_KEY_ALIASES, *meant])
            takes = ", ".join(known + prefixed)
            raise LockstepError(f"the runtime 'onnxruntime' has no option '{key}': it takes {takes}.{guess}")

    def check_names(self, listed_provider_options: Callable[[Provider], Collection[str]]) -> None:
        """Raises for a name that ONNX Runtime would pass over."""
        for name in [*self.disabled, *re.findall(r"[^,;\s]+", self.config.get(_DISABLING_KEY, ""))]:
            ort_names.check_rewrite(name)
        for key in self.config:
            ort_names.check_config_key(key, has_other_readers=not self.is_only_cpu or self.custom_ops is not None)
        for provider in self.chain:
            listed = functools.partial(listed_provider_options, provider)
            for key in provider.options:
                ort_names.check_provider_option(provider.short, key, listed, provider.libraries())

    def narrowed(self, level: str | None, disabled: Sequence[str]) -> Settings:
        """The same at another level, and with more rewrites switched off."""
        if level is not None and level not in LEVELS:
            raise ValueError(f"there is no optimisation level '{level}'")
        merged = tuple(dict.fromkeys([*self.disabled, *disabled]))
        return dataclasses.replace(self, level=level or self.level, disabled=merged)

    def providers(self) -> list[Any] | None:
        """The session's argument of that name. A chain with a plug-in is in its options instead."""
        if self._has_plug_in:
            return None
        return [(provider.name, provider.options) if provider.options else provider.name for provider in self.chain]

    def session_options(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        if self.level is not None:
            options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, LEVELS[self.level])
        for key, value in self.attributes.items():
            setattr(options, key, value)
        # Idle threads would otherwise spin, and take the cores from the oracle.
        still = {"session.intra_op.allow_spinning": "0", "session.inter_op.allow_spinning": "0"}
        for key, text in {**still, **self.config}.items():
            options.add_session_config_entry(key, text)
        if self.custom_ops is not None:
            options.register_custom_ops_library(self.custom_ops)
        for provider in self.chain if self._has_plug_in else ():
            provider.add_to(options)
        return options

    def source(self) -> list[str]:
        """Lines that make `session` from `model_path`."""
        lines = ["options = onnxruntime.SessionOptions()"]
        if self.level is not None:
            lines.append(f"options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{LEVELS[self.level]}")
        lines += [f"options.{key} = {value}" for key, value in self.attributes.items()]
        lines += [f"options.add_session_config_entry({_literal(k)}, {_literal(v)})" for k, v in self.config.items()]
        if self.custom_ops is not None:
            lines.append(f"options.register_custom_ops_library({_literal(self.custom_ops)})")
        arguments = ["model_path", "options"]
        if self._has_plug_in:
            lines += [line for provider in self.chain for line in provider.source()]
            arguments.append("enable_fallback=False")
        else:
            arguments.append(f"providers={_literal([provider.name for provider in self.chain])}")
            if any(provider.options for provider in self.chain):
                arguments.append(f"provider_options={_literal([provider.options for provider in self.chain])}")
        if self.disabled:
            arguments.append(f"disabled_optimizers={_literal(self.disabled)}")
        if len(lines) == 1:
            lines.clear()
            arguments.remove("options")
        return [*lines, f"session = onnxruntime.InferenceSession({', '.join(arguments)})"]
