"""ONNX Runtime, on any of its providers."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
import re
import tempfile
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnxruntime

from lockstep._process.values import dtype_named
from lockstep.errors import LockstepError
from lockstep.runtimes import timing
from lockstep.runtimes.adapters import ort_in_place
from lockstep.runtimes.adapters.ort_providers import Provider, provider_names
from lockstep.runtimes.adapters.ort_rewrites import REWRITES
from lockstep.runtimes.adapters.ort_settings import LEVELS, Settings
from lockstep.runtimes.adapters.ort_values import from_output, narrow_type, to_feed
from lockstep.runtimes.base import Runtime, Session, one_paragraph

# y = Relu(x) on float[1], serialised, since a worker may lack the onnx package.
_TRIAL_MODEL = (
    b'\x08\x07:3\n\x0c\n\x01x\x12\x01y"\x04Relu\x12\x01g'
    b"Z\x0f\n\x01x\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01"
    b"b\x0f\n\x01y\x12\n\n\x08\x08\x01\x12\x04\n\x02\x08\x01B\x02\x10\r"
)

_NARROW_HELPERS = """\
import ctypes

import onnx
import onnxruntime

def wrap(array):  # The Python API does not convert the types that numpy lacks.
    tensor = onnx.numpy_helper.from_array(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(array.shape), tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value

def unwrap(value):
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data)
    return onnx.numpy_helper.to_array(tensor)
"""
_NARROW_RUN = """\
values = session.run_with_ort_values(None, {name: wrap(array) for name, array in feeds.items()})
return [unwrap(value) for value in values]
"""


class _OrtSession(Session):
    def __init__(self, model: bytes | str, settings: Settings, options: Any = None) -> None:
        session = onnxruntime.InferenceSession(
            model,
            options or settings.session_options(),
            providers=settings.providers(),
            disabled_optimizers=set(settings.disabled),
            enable_fallback=False,
        )
        # A provider that fails to start is dropped with no more than a warning.
        for provider in settings.chain:
            if provider.name not in session.get_providers():
                raise RuntimeError(f"{provider.name} did not start: are its driver and libraries installed?")
        session.disable_fallback()
        # This copy of the model serves only to fall back.
        session._model_bytes = None
        self.inner = session
        self._model = model if isinstance(model, str) or ort_in_place.OPERATOR.encode() in model else b""
        self._outputs = [(output.name, output.type) for output in session.get_outputs()]
        self._has_narrow_outputs = any(narrow_type(signature) for _, signature in self._outputs)
        self._run_options = onnxruntime.RunOptions()
        self._run_options.log_severity_level = 4

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        try:
            return self._run(feeds)
        except Exception as error:
            if f"{ort_in_place.OPERATOR} node" not in str(error):
                raise
        return ort_in_place.run_in_place(self.inner, self._model, feeds, self._run_options)

    def _run(self, feeds: dict[str, Any]) -> list[Any]:
        feeds = {name: to_feed(value) for name, value in feeds.items()}
        if not self._has_narrow_outputs:
            return list(self.inner.run(None, feeds, self._run_options))
        wrapped = {name: _wrapped(value) for name, value in feeds.items()}
        if any(value is None for value in wrapped.values()):
            return self._run_as_bits(feeds)
        return self._run_wrapped(wrapped)

    def seconds(self, feeds: dict[str, Any], repeats: int) -> float:
        if self._has_narrow_outputs:
            return super().seconds(feeds, repeats)
        # On a tiny model our own handling of the feeds would count.
        ready = {name: to_feed(value) for name, value in feeds.items()}
        return timing.seconds(functools.partial(self.inner.run, None, ready, self._run_options), repeats)

    def assignments(self) -> list[tuple[str, str]]:
        """The name and the provider of each node, for settings that have come through `_with_account`."""
        parts = self.inner.get_provider_graph_assignment_info()
        return [(node.name, part.ep_name) for part in parts for node in part.get_nodes()]

    def providers(self) -> dict[str, str]:
        assigned = self.assignments() if _has_account() else []
        # A node that is given the provider's own layout is replaced by one with a number after its name.
        return {**{re.sub(r"_token_\d+$", "", name): provider for name, provider in assigned}, **dict(assigned)}

    def _run_wrapped(self, feeds: dict[str, Any]) -> list[Any]:
        """Only an `OrtValue` can carry every narrow type out, and only a plain run can carry sequences and maps."""
        values = self.inner.run_with_ort_values(None, feeds, self._run_options)
        outputs = []
        for index, (name, signature) in enumerate(self._outputs):
            narrow = narrow_type(signature)
            if narrow is not None:
                outputs.append(from_output(values[index], narrow))
            elif signature.startswith("tensor("):
                outputs.append(values[index].numpy())
            else:
                outputs += self.inner.run([name], feeds, self._run_options)
        return outputs

    def _run_as_bits(self, feeds: dict[str, Any]) -> list[Any]:
        """A plain run returns some narrow types as their bits, and refuses the others."""
        outputs = list(self.inner.run(None, feeds, self._run_options))
        for index, (_, signature) in enumerate(self._outputs):
            narrow = narrow_type(signature)
            if narrow is not None:
                outputs[index] = outputs[index].view(dtype_named(narrow))
        return outputs


def _has_account() -> bool:
    return hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info")


def _with_account(settings: Settings) -> Settings:
    """The same, for a session that notes which provider gets each node."""
    return dataclasses.replace(settings, config={**settings.config, "session.record_ep_graph_assignment_info": "1"})


def _wrapped(feed: Any) -> Any:
    """The feed as an `OrtValue`, or None for strings, sequences and maps, of which Python cannot make one."""
    if isinstance(feed, np.ndarray) and feed.dtype.kind in "biuf":
        return onnxruntime.OrtValue.ortvalue_from_numpy(np.require(feed, requirements="C"))
    return feed if isinstance(feed, onnxruntime.OrtValue) else None


class OnnxRuntime(Runtime):
    """The variant is a provider by its short or its full name, or several with commas between them."""

    _settings = Settings()

    def configure(self, variant: str, options: Mapping[str, str]) -> None:
        self._settings = Settings.parse(variant, options)
        self.maps_weights = self.runs_ahead = self._settings.is_only_cpu
        self.loads_slowly = not self._settings.is_only_cpu
        if self._settings == Settings():
            return
        self._settings.check_names(self._listed_provider_options)
        # Settings under which nothing loads are the user's mistake, and must not be blamed on the model.
        try:
            _OrtSession(_TRIAL_MODEL, self._settings)
        except Exception as error:
            raise LockstepError(f"onnxruntime cannot start as asked: {one_paragraph(str(error))}") from error

    def _listed_provider_options(self, provider: Provider) -> list[str]:
        try:
            session = _OrtSession(_TRIAL_MODEL, Settings([dataclasses.replace(provider, options={})])).inner
        except Exception:  # Some providers do not start without their options.
            return []
        return list(session.get_provider_options().get(provider.name, {}))

    def version(self) -> str:
        return str(onnxruntime.__version__)

    def environment(self) -> dict[str, str]:
        facts = {**super().environment(), "providers": ", ".join(provider_names())}
        if plug_ins := [provider for provider in self._settings.chain if provider.module]:
            facts["devices"] = ", ".join(provider.describe_device() for provider in plug_ins)
        return {**facts, **dict(provider.package() for provider in plug_ins)}

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        settings = self._settings.narrowed(level if optimize else "off", disabled)
        return _OrtSession(model, _with_account(settings) if not optimize and self.has_placement() else settings)

    def has_placement(self) -> bool:
        return not self._settings.is_only_cpu

    def placement(self, model: bytes | str, feeds: dict[str, Any]) -> dict[str, int]:
        # The session's own account is the better one: a profile counts all that a provider compiled as one node.
        providers = self._assigned_providers(model) if _has_account() else self._profiled_providers(model, feeds)
        return {self._settings.chain[0].name: 0, **Counter(providers)}

    def _assigned_providers(self, model: bytes | str) -> list[str]:
        return [provider for _, provider in _OrtSession(model, _with_account(self._settings)).assignments()]

    def _profiled_providers(self, model: bytes | str, feeds: dict[str, Any]) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            options = self._settings.session_options()
            options.enable_profiling, options.profile_file_prefix = True, os.path.join(folder, "profile")
            session = _OrtSession(model, self._settings, options)
            session.run(feeds)
            with open(session.inner.end_profiling(), encoding="utf-8", errors="replace") as file:
                events = json.load(file, strict=False)
        # A node in a loop has an event for each iteration.
        nodes = {(e["name"], e["args"]["provider"]) for e in events if "provider" in e.get("args", {})}
        return sorted(provider for _, provider in nodes)

    def levels(self) -> list[str]:
        names = list(LEVELS)
        return names[1 : names.index(self._settings.level or "all") + 1]

    def rewrites(self) -> list[str]:
        return [name for name in REWRITES if name not in self._settings.disabled]

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        return "\n".join(self._settings.narrowed(level, disabled).source())

    def repro_source(self, *, optimize: bool) -> str:
        return self._source(optimize, "import onnxruntime\n", "return session.run(None, feeds)\n")

    def narrow_repro_source(self, *, optimize: bool) -> str:
        return self._source(optimize, _NARROW_HELPERS, _NARROW_RUN)

    def session_repro_source(self) -> str:
        lines = [
            "import onnxruntime\n",
            self.workaround(None, ()),
            "return [session.run(None, feeds) for feeds in sets]",
        ]
        return "def run_in_turn(model_path, sets):\n" + textwrap.indent("\n".join(lines), "    ") + "\n"

    def _source(self, optimize: bool, before: str, after: str) -> str:
        body = "\n".join([before, self.workaround(None if optimize else "off", ()), after])
        return "def run(model_path, feeds):\n" + textwrap.indent(body, "    ")
