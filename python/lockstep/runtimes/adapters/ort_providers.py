"""ONNX Runtime's providers: those of its build, and the plug-ins that are installed beside it.

A plug-in is a package with `get_ep_name` and `get_library_path`. Once its library is registered it lists its devices,
and a session takes it by one of those. By name, as a built-in provider is taken, most plug-ins do not start.
"""

from __future__ import annotations

import dataclasses
import glob
import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import onnxruntime

from lockstep.errors import LockstepError
from lockstep.runtimes.base import did_you_mean, one_paragraph

CPU = "CPUExecutionProvider"
_ALIASES = {"directml": "dml", "onednn": "dnnl", "trt": "tensorrt"}
_PLUG_IN_PREFIX = "onnxruntime_ep_"
_PLUG_IN_PACKAGES = {"webgpu": "onnxruntime-ep-webgpu", "qnn": "onnxruntime-qnn", "openvino": "onnxruntime-ep-openvino"}
# Each of these is another build of ONNX Runtime, and would write over this one.
_BUILDS = {"cuda": "onnxruntime-gpu", "tensorrt": "onnxruntime-gpu", "dml": "onnxruntime-directml"}
_WITHOUT_DEVICE = {
    "webgpu": " It needs a GPU and, on Linux, a Vulkan loader. For a driver that runs on the CPU, such as Mesa's"
    " lavapipe, set ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1.",
    "openvino": " It takes only Intel's. On another processor, the runtime 'openvino' works.",
}
_DEVICE_KINDS = ("npu", "gpu", "cpu")  # Whoever names a provider means its accelerator, if it has one.


def short_name(name: str) -> str:
    """`cuda` for `CUDAExecutionProvider`, and for any other way to spell that."""
    short = name.strip().lower().replace("executionprovider", "").replace("_", "")
    return _ALIASES.get(short, short)


def _installed_plug_ins() -> dict[str, str]:
    """Their modules by their short names, found without importing any."""
    patterns = [os.path.join(glob.escape(folder), "onnxruntime_*", "__init__.py") for folder in sys.path]
    modules = sorted({Path(path).parent.name for pattern in patterns for path in glob.glob(pattern)})
    found = {short_name(name[len(_PLUG_IN_PREFIX) :]): name for name in modules if name.startswith(_PLUG_IN_PREFIX)}
    return {**found, "qnn": "onnxruntime_qnn"} if "onnxruntime_qnn" in modules else found


def provider_names() -> list[str]:
    """The short names of all that can be asked for."""
    built = [short_name(name) for name in onnxruntime.get_available_providers() if "." not in name]  # As in X.AUTO.
    return sorted({*built, *_installed_plug_ins()})


def _devices(provider: str) -> list[Any]:
    listed = onnxruntime.get_ep_devices() if hasattr(onnxruntime, "get_ep_devices") else []
    return [device for device in listed if device.ep_name == provider]


def _kind(device: Any) -> str:
    return str(device.device.type.name).lower()


@dataclasses.dataclass(frozen=True)
class Provider:
    """One link of a chain."""

    name: str
    options: dict[str, str] = dataclasses.field(default_factory=dict)
    module: str | None = None
    """That of a plug-in."""
    device: int = 0
    """Its place among the provider's devices."""

    @property
    def short(self) -> str:
        return short_name(self.name)

    def libraries(self) -> list[Path]:
        """Where a plug-in's own code is."""
        return [Path(importlib.import_module(self.module).get_library_path())] if self.module else []

    def package(self) -> tuple[str, str]:
        """A plug-in's module and its version, which is its own and not that of ONNX Runtime."""
        module = str(self.module)
        own = getattr(importlib.import_module(module), "__version__", None)
        return module, str(own or _devices(self.name)[self.device].ep_metadata.get("version", "unknown"))

    def describe_device(self) -> str:
        return f"{self.short} on the {_kind(_devices(self.name)[self.device]).upper()}"

    def on_device(self, choice: str | None) -> Provider:
        """For a plug-in. `choice` is a kind of device or a place in their list."""
        kinds = [_kind(device) for device in _devices(self.name)]
        places = {**{kind: kinds.index(kind) for kind in kinds}, **{str(place): place for place in range(len(kinds))}}
        wanted = next(kind for kind in _DEVICE_KINDS if kind in kinds) if choice is None else choice.lower()
        if wanted not in places:
            listed = ", ".join(f"{place} ({kind})" for place, kind in enumerate(kinds))
            raise LockstepError(f"the provider '{self.short}' has no device '{choice}' here, only {listed}")
        options = self.options
        # QNN chooses a back end only for Qualcomm's own devices. On any other it can simulate their NPU.
        if self.short == "qnn" and kinds[places[wanted]] == "cpu" and not {"backend_type", "backend_path"} & {*options}:
            options = {**options, "backend_type": "htp"}
        return dataclasses.replace(self, device=places[wanted], options=options)

    def add_to(self, options: Any) -> None:
        """For a chain with a plug-in in it, all of which goes into the session's options."""
        if devices := _devices(self.name):
            options.add_provider_for_devices([devices[self.device]], self.options)
        else:
            options.add_provider(self.name, self.options)

    def source(self) -> list[str]:
        """Lines that do what `add_to` does, in a new process."""
        name, options = json.dumps(self.name), json.dumps(self.options, ensure_ascii=False)
        if not _devices(self.name):
            return [f"options.add_provider({name}, {options})"]
        registering = [
            f"import {self.module}",
            f"if {name} not in [device.ep_name for device in onnxruntime.get_ep_devices()]:",
            f"    onnxruntime.register_execution_provider_library({name}, {self.module}.get_library_path())",
        ]
        return [
            *(registering if self.module else []),
            f"devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == {name}]",
            f"options.add_provider_for_devices([devices[{self.device}]], {options})",
        ]


def chain_named(variant: str) -> list[Provider]:
    """The providers of `A,B`, with the plug-ins among them registered."""
    chain = [_provider_named(spelling) for spelling in variant.split(",")]
    if len({provider.name for provider in chain}) < len(chain):
        raise LockstepError(f"'{variant}' names a provider twice")
    return chain


def _provider_named(spelling: str) -> Provider:
    short = short_name(spelling)
    built = {short_name(name): name for name in onnxruntime.get_available_providers() if "." not in name}
    plug_ins = _installed_plug_ins()
    # A plug-in that has been registered is listed with the providers of the build.
    if short in built and not (short in plug_ins and _is_registered(built[short])):
        return Provider(built[short])
    if short in plug_ins:
        return _registered(short, plug_ins[short])
    problem = (
        f"onnxruntime {onnxruntime.__version__} has no provider '{spelling}' here, only {', '.join(provider_names())}."
    )
    if short in _PLUG_IN_PACKAGES:
        raise LockstepError(f"{problem} To install it: {sys.executable} -m pip install {_PLUG_IN_PACKAGES[short]}")
    if short in _BUILDS:
        raise LockstepError(
            f"{problem} Install {_BUILDS[short]} in another environment, and use onnxruntime:{short}@PYTHON"
        )
    raise LockstepError(problem + did_you_mean(short, [*provider_names(), *_PLUG_IN_PACKAGES, *_BUILDS]))


def _is_registered(provider: str) -> bool:
    return any("library_path" in device.ep_metadata for device in _devices(provider))


_loaded: set[str] = set()  # A library is registered once in a process, even if it then has no device.


def _registered(short: str, module: str) -> Provider:
    try:
        package = importlib.import_module(module)
        name = package.get_ep_name()
        if name not in _loaded and not _is_registered(name):
            onnxruntime.register_execution_provider_library(name, package.get_library_path())
            _loaded.add(name)
    except Exception as error:
        raise LockstepError(
            f"onnxruntime {onnxruntime.__version__} cannot load the plug-in {module}: {one_paragraph(str(error))}"
        ) from error
    if not _devices(name):
        raise LockstepError(
            f"the provider '{short}' is installed, but finds no device.{_WITHOUT_DEVICE.get(short, '')}"
        )
    return Provider(name, module=module)
