"""Which runtimes there are, and how to load one by name into this process."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from lockstep._process.interpreters import variable
from lockstep.errors import LockstepError
from lockstep.runtimes.base import Runtime, one_paragraph, overridden
from lockstep.runtimes.guarded import GuardedRuntime, describe

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "lockstep.runtimes"


class BuiltIn(NamedTuple):
    module: str  # Under `adapters`.
    adapter: str
    imports: str  # The runtime's own module.
    package: str  # What pip calls it.
    summary: str


BUILT_IN = {
    "onnxruntime": BuiltIn("ort", "OnnxRuntime", "onnxruntime", "onnxruntime", "ONNX Runtime, the default"),
    "reference": BuiltIn("reference", "Reference", "onnx", "onnx", "the evaluator in the onnx package"),
    "lockstep": BuiltIn("native", "Native", "lockstep._core", "onnx-lockstep", "Lockstep's native path"),
    "openvino": BuiltIn("openvino", "OpenVino", "openvino", "openvino", "Intel's OpenVINO"),
    "tract": BuiltIn("tract", "Tract", "tract", "tract", "Sonos's tract"),
    "mxnet": BuiltIn("mxnet", "MxNet", "mxnet", "mxnet", "Apache MXNet, through Lockstep's converter"),
    "opencv": BuiltIn("mobile.opencv", "OpenCv", "cv2", "opencv-python-headless", "OpenCV's DNN module"),
    "mnn": BuiltIn("mobile.mnn", "Mnn", "MNN", "MNN", "Alibaba's MNN, with its converter"),
    "ncnn": BuiltIn("mobile.ncnn", "Ncnn", "ncnn", "ncnn", "Tencent's ncnn, through pnnx"),
    "litert": BuiltIn("mobile.litert", "LiteRt", "onnx2tf", "onnx2tf", "Google's LiteRT, through onnx2tf"),
    "command": BuiltIn("command", "Command", "numpy", "numpy", "a program of yours, as command:PATH"),
    "onnxslim": BuiltIn("optimizers.onnxslim", "OnnxSlim", "onnxslim", "onnxslim", "an optimiser"),
    "onnxsim": BuiltIn("optimizers.onnxsim", "OnnxSim", "onnxsim", "onnxsim", "an optimiser"),
    "onnxoptimizer": BuiltIn(
        "optimizers.onnxoptimizer", "OnnxOptimizer", "onnxoptimizer", "onnxoptimizer", "an optimiser"
    ),
    "onnxscript": BuiltIn("optimizers.onnxscript", "OnnxScript", "onnxscript", "onnxscript", "PyTorch's optimiser"),
    "graphsurgeon": BuiltIn(
        "optimizers.graphsurgeon", "GraphSurgeon", "onnx_graphsurgeon", "onnx-graphsurgeon", "NVIDIA's optimiser"
    ),
}
_MEANT = {
    "ort": "onnxruntime",
    "onnxrt": "onnxruntime",
    "cpu": "onnxruntime",
    "cuda": "onnxruntime:cuda",
    "tensorrt": "onnxruntime:tensorrt",
    "native": "lockstep",
    "exact": "lockstep:exact",
}


def plug_ins() -> dict[str, EntryPoint]:
    """The installed plug-ins by name. One cannot take the name of a built-in runtime."""
    from importlib.metadata import distributions  # Slow to import, and seldom needed.

    points = (point for distribution in distributions() for point in distribution.entry_points)
    found: dict[str, EntryPoint] = {}
    for point in points:
        if point.group == ENTRY_POINT_GROUP and point.name not in BUILT_IN:
            found.setdefault(point.name, point)
    return found


def split_interpreter(runtime: str) -> tuple[str, str, str]:
    """`NAME[:VARIANT]`, the @ and the interpreter. After `command:` an @ belongs to the program's path."""
    return (runtime, "", "") if runtime.startswith("command:") else runtime.partition("@")


def named_interpreter(name: str) -> str:
    """The interpreter that the environment names for a runtime that seldom fits beside Lockstep, or nothing."""
    return os.environ.get(variable(name), "") if name in ("litert", "mxnet") else ""


def is_installed(name: str) -> bool:
    """Whether a built-in runtime could be imported, found out without importing it."""
    if named_interpreter(name):
        return True
    module = BUILT_IN[name].imports
    return sys.modules.get(module) is not None or importlib.util.find_spec(module) is not None


def install_command(name: str) -> str:
    """What installs a built-in runtime beside this interpreter."""
    import shlex

    if name == "mxnet":  # It needs an old numpy, and so an environment of its own.
        return "python3.11 -m venv mxnet-env && mxnet-env/bin/pip install mxnet==1.9.1 numpy==1.23.5 # mxnet@mxnet-env"
    if name == "litert":  # Its converter pins numpy, onnx and onnxruntime.
        return "python3.12 -m venv litert-env && litert-env/bin/pip install onnx2tf # litert@litert-env"
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    converter = (
        f" && {pip} --no-deps pnnx" if name == "ncnn" else ""
    )  # It asks for torch, which its program does not use.
    return f"{pip} {BUILT_IN[name].package}{converter}"


def require(name: str) -> None:
    """Raises unless this interpreter has the runtime."""
    if name in BUILT_IN:
        if not is_installed(name):
            raise LockstepError(f"the runtime '{name}' is not installed. To install it: {install_command(name)}")
    elif name not in plug_ins():
        import difflib

        names = [*BUILT_IN, *sorted(plug_ins())]
        close = (
            [_MEANT[name.lower()]] if name.lower() in _MEANT else difflib.get_close_matches(name.lower(), names, n=1)
        )
        guess = f" Did you mean '{close[0]}'?" if close else ""
        raise LockstepError(f"there is no runtime '{name}'.{guess} The runtimes are {', '.join(names)}")


def adapter_for(source: Any) -> Runtime:
    """Takes an adapter, its class or a plain function."""
    if isinstance(source, type) and issubclass(source, Runtime):
        return source()
    if isinstance(source, Runtime):
        return source
    if not callable(source):
        raise LockstepError(
            f"a runtime is a name, a Runtime or a function (model, feeds, optimize), not {type(source).__name__}"
        )
    from lockstep.runtimes.adapters.function import FunctionRuntime

    return FunctionRuntime(source)


def _source_of(name: str) -> Any:
    if name not in BUILT_IN:
        return plug_ins()[name].load()
    entry = BUILT_IN[name]
    return getattr(importlib.import_module(f"lockstep.runtimes.adapters.{entry.module}"), entry.adapter)


def load(spelling: str, options: Mapping[str, str]) -> Runtime:
    """Imports and configures `NAME` or `NAME:VARIANT`."""
    name, _, variant = spelling.partition(":")
    require(name)
    try:
        adapter = adapter_for(_source_of(name))
        adapter.name = name
        adapter.configure(variant, options)
    except LockstepError:
        raise
    except Exception as error:
        where = os.path.abspath(sys.executable)
        raise LockstepError(
            f"the runtime '{name}' fails to load in {where}: {one_paragraph(describe(error))}"
        ) from error
    return GuardedRuntime(adapter, spelling, options, lambda more: load(spelling, overridden(options, more)))
