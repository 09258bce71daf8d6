"""Intel's OpenVINO, on any of its devices."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lockstep._process.values import NARROW_BITS, dtype_named, name_of, pack, unpack
from lockstep.errors import LockstepError
from lockstep.runtimes.base import Runtime, Session, count_option, did_you_mean, one_paragraph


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


def _to_tensor(value: Any, element_type: Any) -> Any:
    if not isinstance(value, np.ndarray):
        raise TypeError("OpenVINO takes only tensors")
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


class _OpenVinoSession(Session):
    def __init__(self, compiled: Any, constants: set[str]) -> None:
        self._constants = constants
        self._request = compiled.create_infer_request()
        self._inputs = compiled.inputs
        self._output_count = len(compiled.outputs)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        for name in self._constants & feeds.keys():
            raise ValueError(f"OpenVINO keeps the default value of the input '{name}', and takes no other")
        # A port has the names of all the tensors that were merged into it, and an unused input may have no port.
        inputs = {}
        for index, port in enumerate(self._inputs):
            names = port.get_names() & feeds.keys()
            if not names:
                raise ValueError(f"there is no value for the input '{port.get_any_name()}'")
            inputs[index] = _to_tensor(feeds[min(names)], port.get_element_type())
        self._request.infer(inputs, share_inputs=False, share_outputs=True)
        return [_from_tensor(self._request.get_output_tensor(index)) for index in range(self._output_count)]


class OpenVino(Runtime):
    """The variant is a device. Precision stays the device's default, which is what its users get."""

    can_disable_optimization = False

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
        graph = self._core.read_model(model)
        constants = {name for op in graph.get_ops() if op.get_type_name() == "Constant" for name in op.output(0).names}
        return _OpenVinoSession(self._core.compile_model(graph, self._device, self._properties), constants)

    def repro_source(self, *, optimize: bool) -> str:
        return (
            "def run(model_path, feeds):\n"
            "    import sys\n\n"
            '    sys.modules.setdefault("openvino_telemetry", None)  # Importing OpenVINO then sends nothing.\n'
            "    import openvino\n\n"
            f"    {self.workaround(None, ())}\n"
            "    results = compiled([feeds[min(port.get_names() & feeds.keys())] for port in compiled.inputs])\n"
            "    return [results[index] for index in range(len(compiled.outputs))]\n"
        )
