"""Intel's OpenVINO, on any of its devices."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lockstep._process.values import NARROW_BITS, dtype_named, name_of, pack, unpack
from lockstep.errors import LockstepError
from lockstep.runtimes.adapters import folding
from lockstep.runtimes.base import AdapterError, Runtime, Session, count_option, did_you_mean, one_paragraph


@contextlib.contextmanager
def _without_telemetry() -> Iterator[None]:
    """Importing OpenVINO reports to its makers, unless this module is missing. A check should send nothing."""
    name = "openvino_telemetry"
    modules: dict[str, Any] = sys.modules
    hidden = modules.setdefault(name, None) is None
    try:
        yield
    finally:
        if hidden:
            del modules[name]


with _without_telemetry():
    import openvino
    import openvino.frontend

_PROPERTY_ALIASES = {"precision": "INFERENCE_PRECISION_HINT", "threads": "INFERENCE_NUM_THREADS"}
_LISTING = "SUPPORTED_PROPERTIES"
# These hand a model, or its parts, to the real devices.
_VIRTUAL_DEVICES = ("AUTO", "BATCH", "HETERO", "MULTI")
_NO_WORK = ("Parameter", "Constant", "Result")
_NARROW_TYPES = {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
    "u2": "uint2",
}

_IMPORTS_SOURCE = """\
import io
import sys
from typing import Any

sys.modules.setdefault("openvino_telemetry", None)  # Importing OpenVINO then sends nothing.
import openvino.frontend
"""
_RUN_SOURCE = """\
core, names = openvino.Core(), input_names(model_path)
fed = {{name: value for name, value in feeds.items() if name not in names}}
model = core.read_model(with_defaults(model_path, fed) if fed else model_path)
compiled = core.compile_model(model, {device!r}, {properties!r})
results = compiled([feeds[name] for name in names])
return [results[index] for index in range(len(compiled.outputs))]
"""


def _to_tensor(name: str, value: Any, element_type: Any) -> Any:
    if not isinstance(value, np.ndarray):
        raise AdapterError(f"the input '{name}' is no tensor, and OpenVINO's Python API takes only those")
    if value.dtype.kind == "O":
        return openvino.Tensor(value.astype(str))
    if name_of(value.dtype) not in NARROW_BITS:
        return value
    tensor = openvino.Tensor(element_type, list(value.shape))
    tensor.data.reshape(-1).view(np.uint8)[:] = pack(value)
    return tensor


def _from_tensor(tensor: Any) -> np.ndarray[Any, Any]:
    type_name = tensor.element_type.get_type_name()
    if type_name == "string":
        return np.array(tensor.str_data)
    data = np.array(tensor.data)  # A copy, since the next run writes over the tensor.
    if type_name not in _NARROW_TYPES:
        return data
    return unpack(data.reshape(-1).view(np.uint8), dtype_named(_NARROW_TYPES[type_name]), tuple(tensor.shape))


# This is also copied into reproducers.
def input_names(model: Any) -> Any:
    """Those of the model's inputs that have no default, in order. A port may have only the name of a later tensor."""
    reader = openvino.frontend.FrontEndManager().load_by_framework("onnx")
    places = reader.load(model if isinstance(model, str) else io.BytesIO(model)).get_inputs()
    return [place.get_names()[0] for place in places]


class _OpenVinoSession(Session):
    def __init__(self, runtime: OpenVino, model: bytes | str) -> None:
        self._runtime = runtime
        self._model = model
        self._folding = folding.Folding(model, lambda source: runtime.compile(source).create_infer_request())

    @functools.cached_property
    def _required(self) -> list[str]:
        """This reads the model again, which only a renamed port or a fed default calls for."""
        return list(input_names(self._model))

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        is_plain = len(feeds) == len(self._folding.loaded.model_inputs) and all(
            self._named(self._folding.loaded, feeds)
        )
        required = feeds if is_plain else self._required
        request = self._folding.loaded_with({name: feeds[name] for name in feeds if name not in required})
        ports, names = request.model_inputs, self._named(request, feeds)
        if not all(names):
            names = self._required
        if len(ports) != len(names):
            raise AdapterError(f"it cannot tell which of the {len(names)} inputs OpenVINO's {len(ports)} ports are")
        inputs = [_to_tensor(name, feeds[name], ports[index].get_element_type()) for index, name in enumerate(names)]
        request.infer(dict(enumerate(inputs)), share_inputs=False, share_outputs=True)
        return [_from_tensor(request.get_output_tensor(index)) for index in range(len(request.model_outputs))]

    @staticmethod
    def _named(request: Any, feeds: dict[str, Any]) -> list[str]:
        """The feed for each port, which has the names of all the tensors that were merged into it, or else nothing."""
        return [min(port.get_names() & feeds.keys(), default="") for port in request.model_inputs]

    def providers(self) -> dict[str, str]:
        return self._runtime.devices_by_tensor(self._model, self._folding.loaded.get_compiled_model())


class OpenVino(Runtime):
    """The variant is a device. Precision stays the device's default, which is what its users get."""

    can_disable_optimization = False
    loads_slowly = True

    def __init__(self) -> None:
        self._core = openvino.Core()
        self._device = "CPU"
        self._properties: dict[str, str] = {}

    def configure(self, variant: str, options: Mapping[str, str]) -> None:
        self._device = variant.upper() or "CPU"
        if "threads" in options:
            count_option("threads", options["threads"])
        self._properties = {_PROPERTY_ALIASES.get(key, key): text for key, text in options.items()}
        if not variant and not options:
            return
        # Settings under which nothing compiles are the user's mistake, and must not be blamed on the model.
        refusal = self._refusal(self._device, self._properties)
        self._reject_unknown_properties(refusal is not None)
        if refusal is not None:
            raise LockstepError(
                f"openvino cannot start as asked. Its devices here are {', '.join(self._core.available_devices)}, and "
                f"it takes precision, threads and the device's properties. It says: {refusal}"
            )

    def _refusal(self, device: str, properties: dict[str, str]) -> str | None:
        """Why a trivial model does not compile so, if it does not."""
        x = openvino.opset13.parameter([1], np.float32)
        try:
            self._core.compile_model(openvino.Model([openvino.opset13.relu(x)], [x]), device, properties)
        except RuntimeError as error:
            return one_paragraph(str(error))
        return None

    def _reject_unknown_properties(self, was_refused: bool) -> None:
        """A real device refuses a property that it lacks, though it lists only some. AUTO and HETERO take any."""
        if not (was_refused or self.has_placement()):
            return
        kind = self._device.partition(":")[0]
        devices = self._named_devices() or self._core.available_devices if self.has_placement() else [self._device]
        try:
            listed = {key for device in {kind, *devices} for key in self._core.get_property(device, _LISTING)}
        except RuntimeError:  # There is no such device.
            return
        for key, text in self._properties.items():
            if key not in listed and all(self._refusal(device, {key: text}) for device in devices):
                raise LockstepError(
                    f"openvino has no property '{key}' that takes '{text}' on {self._device}."
                    + did_you_mean(key, [*listed, *_PROPERTY_ALIASES])
                )

    def _named_devices(self) -> list[str]:
        """Those after the colon, in their order, but for any that a minus rules out and without batch sizes."""
        names = (name.strip().partition("(")[0] for name in self._device.partition(":")[2].split(","))
        return [name for name in names if name and not name.startswith("-")]

    def has_placement(self) -> bool:
        return self._device.partition(":")[0] in _VIRTUAL_DEVICES

    def placement(self, model: bytes | str, feeds: dict[str, Any]) -> dict[str, int]:
        """Counts OpenVINO's own operations. Of the devices named, the first is asked for and the rest stand by."""
        graph = self._core.read_model(model)
        names = [op.get_friendly_name() for op in graph.get_ops() if op.get_type_name() not in _NO_WORK]
        if self._device.startswith("HETERO"):
            assigned = self._core.query_model(graph, self._device, self._properties)
            counts = dict(Counter(assigned[name] for name in names if name in assigned))
        else:
            # AUTO would answer with the CPU that stands in for it while another device compiles.
            waiting = {"ENABLE_STARTUP_FALLBACK": "NO"} if self._device.startswith("AUTO") else {}
            compiled = self._core.compile_model(graph, self._device, {**self._properties, **waiting})
            counts = dict.fromkeys(compiled.get_property("EXECUTION_DEVICES"), len(names))
        # GPU stands for GPU.0.
        used = {name for device in counts for name in (device, device.partition(".")[0], f"{device}.0")}
        return {**{asked: 0 for asked in self._named_devices()[:1] if asked not in used}, **counts}

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        return f"compiled = openvino.Core().compile_model(model_path, {self._device!r}, {self._properties!r})"

    def version(self) -> str:
        return str(openvino.__version__).partition("-")[0]

    def environment(self) -> dict[str, str]:
        return {**super().environment(), "devices": ", ".join(self._core.available_devices).lower()}

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        return _OpenVinoSession(self, model)

    def compile(self, model: bytes | str) -> Any:
        return self._core.compile_model(self._core.read_model(model), self._device, self._properties)

    def devices_by_tensor(self, model: bytes | str, compiled: Any) -> dict[str, str]:
        graph = self._core.read_model(model)
        if self._device.startswith("HETERO"):
            assigned = self._core.query_model(graph, self._device, self._properties)
        else:
            # AUTO puts brackets around a CPU that stands in while another device compiles.
            whole = ", ".join(device.strip("()") for device in compiled.get_property("EXECUTION_DEVICES"))
            assigned = {op.get_friendly_name(): whole for op in graph.get_ops()}
        return {
            name: assigned[op.get_friendly_name()]
            for op in graph.get_ops()
            if op.get_type_name() not in _NO_WORK and op.get_friendly_name() in assigned
            for output in op.outputs()
            for name in output.names
        }

    def repro_source(self, *, optimize: bool) -> str:
        run = _RUN_SOURCE.format(device=self._device, properties=self._properties)
        body = "\n".join([_IMPORTS_SOURCE, inspect.getsource(input_names), folding.source(), run])
        return "def run(model_path, feeds):\n" + textwrap.indent(body, "    ")
