"""Alibaba's MNN, with its converter."""

from __future__ import annotations

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Sequence
from typing import Any, ClassVar

import MNN
import numpy as np
import onnx

from lockstep.runtimes.adapters.mobile.adapter import MobileRuntime
from lockstep.runtimes.adapters.mobile.boundary import (
    ACROSS_OUTPUTS,
    CannotPass,
    Network,
    passing,
    required_inputs,
    type_of,
)
from lockstep.runtimes.adapters.mobile.converting import convert, quoting

# Importing MNN.tools runs pip and reports usage. The extension that it wraps does neither.
CONVERTER = "import sys; sys.path.append(sys.argv.pop(1)); import _tools; _tools.mnnconvert(sys.argv)"
# What turns each of the converter's rewrites off.
FLAGS = {
    "gelu_approximation": ["--useGeluApproximation", "0"],
    "matmul_to_conv": ["--convertMatmulToConv", "0"],
}
TYPES = {"float32": MNN.expr.float, "int32": MNN.expr.int, "int8": MNN.expr.int8, "uint8": MNN.expr.uint8}


def converter_arguments(disabled: Sequence[str]) -> list[str]:
    flags = [word for name in disabled for word in FLAGS.get(name, ())]
    return ["-f", "ONNX", "--modelFile", "model.onnx", "--MNNModel", "model.mnn", *flags]


def reject_quantised_ends(model: onnx.ModelProto) -> None:
    """MNN holds a quantised tensor in a form of its own, which on x86 is off by 128, and does not say which are so."""
    operators = " ".join(node.op_type for node in model.graph.node)
    ends = [*model.graph.output, *(info for info in model.graph.input if info.name in required_inputs(model))]
    if re.search("[Qq]uantize|QLinear|Integer", operators) and any(str(type_of(end)).endswith("int8") for end in ends):
        raise CannotPass("MNN holds quantised tensors in a form of its own, so they cannot be fed or read")


class MnnNetwork(Network):
    padded_ranks: ClassVar = {3: 4}  # What comes out of its packed layout.

    def __init__(self, model: onnx.ModelProto, threads: int, disabled: Sequence[str], precision: str) -> None:
        with passing():
            reject_quantised_ends(model)
        packages = os.path.dirname(os.path.dirname(MNN.__file__))
        command = [sys.executable, "-I", "-S", "-c", CONVERTER, packages, *converter_arguments(disabled)]
        (converted,) = convert("MNNConvert", command, model, ["model.mnn"])
        outputs = [info.name for info in model.graph.output]
        mode = getattr(MNN.expr.PrecisionMode, precision.title())
        # MNN reads only files. This one has no name, so nothing is left behind if the process is killed.
        with tempfile.TemporaryFile() as file, quoting(1):
            file.write(converted)
            file.seek(0)
            self._module = MNN.nn.load_module_from_file(
                f"/dev/fd/{file.fileno()}",
                required_inputs(model),
                outputs,
                precision_mode=mode,
                thread_num=threads or 1,
            )
            self._inputs = self._module.get_info()["inputs"]

    def input_type(self, index: int, dtype: Any) -> Any:
        for name, own in TYPES.items():
            if self._inputs[index].dtype == own:
                return np.dtype(name)
        raise CannotPass(f"MNN's Python API cannot fill an input of {self._inputs[index].dtype}")

    def run(self, inputs: list[Any]) -> list[Any]:
        variables = [MNN.expr.const(x.reshape(-1), list(x.shape), MNN.expr.NCHW, TYPES[x.dtype.name]) for x in inputs]
        with quoting(1):
            outputs = self._module.onForward(variables)
            if not outputs:
                raise RuntimeError("MNN gave no outputs.")
            return [self._read(output) for output in outputs]

    @staticmethod
    def _read(output: Any) -> Any:
        if not output.valid:
            raise RuntimeError("MNN gave no value for an output.")
        if not output.size:
            return np.empty(output.shape, next(name for name, own in TYPES.items() if own == output.dtype))
        if output.data_format == MNN.expr.NC4HW4:  # Channels in packs of four.
            output = MNN.expr.convert(output, MNN.expr.NCHW)
        return np.array(output.read())


class Mnn(MobileRuntime):
    network_type = MnnNetwork
    loads_slowly = True
    switches = (*FLAGS, ACROSS_OUTPUTS)
    choices: ClassVar = {"precision": ("normal", "high", "low")}

    def version(self) -> str:
        return str(MNN.version())

    def environment(self) -> dict[str, str]:
        return {**super().environment(), "converter": f"MNNConvert {self.version()}"}

    def loading_lines(self, settings: dict[str, Any]) -> str:
        return (
            f"# Convert with: MNNConvert {shlex.join(converter_arguments(settings['disabled']))}\n"
            'module = MNN.nn.load_module_from_file("model.mnn", input_names, output_names, '
            f"precision_mode=MNN.expr.PrecisionMode.{settings['precision'].title()}, "
            f"thread_num={settings['threads'] or 1})"
        )
