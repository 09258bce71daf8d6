"""Tencent's ncnn, through the converter pnnx."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any, ClassVar

import ncnn
import numpy as np
import onnx

from lockstep.errors import LockstepError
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

SWITCHES = {"winograd": "use_winograd_convolution", "sgemm": "use_sgemm_convolution", "packing": "use_packing_layout"}


def pnnx_program() -> str:
    """Found without importing its package, which imports torch."""
    spec = importlib.util.find_spec("pnnx")
    return os.path.join(os.path.dirname(spec.origin), "pnnx") if spec and spec.origin else ""


def net_options(threads: int, disabled: Sequence[str], fp16: str) -> dict[str, Any]:
    off = [SWITCHES[name] for name in disabled if name in SWITCHES]
    off += ["use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic"] if fp16 == "0" else []
    return {**dict.fromkeys(off, False), **({"num_threads": threads} if threads else {})}


class NcnnNetwork(Network):
    """A blob has no type. Integers go in as int32, as pnnx has it, and results are taken for float32."""

    needs_fixed_shapes = True
    padded_ranks: ClassVar = {0: 2, 1: 2}  # A scalar is a vector, alone or in a batch.
    copy_steps: ClassVar = [("Neg", 1), ("Neg", 1)]  # pnnx drops a Reshape that only binary operators read.

    def __init__(self, model: onnx.ModelProto, threads: int, disabled: Sequence[str], fp16: str) -> None:
        for info in model.graph.output:
            if (dtype := type_of(info)) is not None and dtype.kind != "f":
                raise CannotPass(f"ncnn does not say what type a result has, so one of {dtype} cannot be read")
        files = ["model.ncnn.param", "model.ncnn.bin", "model_ncnn.py"]
        # The net keeps pointing into the weights.
        param, self._weights, script = convert("pnnx", [pnnx_program(), "model.onnx", f"fp16={fp16}"], model, files)
        self._net = ncnn.Net()
        for name, value in net_options(threads, disabled, fp16).items():
            setattr(self._net.opt, name, value)
        with quoting(2):
            if self._net.load_param_mem(param.decode(errors="replace")) != 0:
                raise RuntimeError("ncnn cannot load the layers that pnnx wrote:")
            self._net.load_model_mem(self._weights)
        with passing():
            # ncnn keeps the batch apart from the other axes. Only pnnx's example script says which axis that is.
            found = re.findall(r"\b((?:in|out)\d+)\.numpy\((?:\), )?batch_index=(\d+)", script.decode())
            self._batch_axes = {blob: int(axis) for blob, axis in found}
        blobs = {f"in{k}": name for k, name in enumerate(required_inputs(model))}
        blobs.update({f"out{k}": info.name for k, info in enumerate(model.graph.output)})
        for blob, name in blobs.items():
            if blob not in self._batch_axes:
                raise RuntimeError(f"pnnx has lost '{name}'")
        self._outputs = [blob for blob in blobs if blob.startswith("out")]

    def input_type(self, index: int, dtype: Any) -> Any:
        if dtype.kind != "f" and dtype not in (np.int32, np.int64):
            raise CannotPass(f"ncnn has no blobs of {dtype}")
        return np.float32 if dtype.kind == "f" else np.int32

    def run(self, inputs: list[Any]) -> list[Any]:
        if not all(array.size for array in inputs):
            raise CannotPass("ncnn takes an empty input for one that is missing")
        outputs = []
        with self._net.create_extractor() as extractor:
            for k, array in enumerate(inputs):
                array = np.atleast_1d(array)
                extractor.input(f"in{k}", ncnn.Mat(array, batch_index=self._batch_axes[f"in{k}"]).clone())
            for blob in self._outputs:
                status, mat = extractor.extract(blob)
                if status != 0 or mat.empty():
                    raise RuntimeError(f"ncnn gave no value for an output, with status {status}")
                if mat.elemsize != 4:
                    raise CannotPass(f"ncnn gave elements of {mat.elemsize} bytes, and does not say of what type")
                outputs.append(np.array(mat.numpy(batch_index=self._batch_axes[blob])))
        return outputs


class Ncnn(MobileRuntime):
    network_type = NcnnNetwork
    loads_slowly = True
    switches = (*SWITCHES, ACROSS_OUTPUTS)
    choices: ClassVar = {"fp16": ("1", "0")}

    _OLDEST = 20261020  # The first release with batches.

    def __init__(self) -> None:
        super().__init__()
        dates = [self.version().rpartition(".")[2], importlib.metadata.version("pnnx") if pnnx_program() else "0"]
        if min(int(date.partition(".")[0]) for date in dates) < self._OLDEST:
            pip = f"{shlex.quote(sys.executable)} -m pip install --upgrade"
            raise LockstepError(
                f"the runtime 'ncnn' needs ncnn and its converter pnnx, both of {self._OLDEST} or later. "
                f"To install them without torch: {pip} ncnn && {pip} --no-deps pnnx"
            )

    def version(self) -> str:
        return str(ncnn.__version__)

    def environment(self) -> dict[str, str]:
        return {**super().environment(), "converter": f"pnnx {importlib.metadata.version('pnnx')}"}

    def loading_lines(self, settings: dict[str, Any]) -> str:
        lines = [f"# Convert with: pnnx model.onnx fp16={settings['fp16']}", "net = ncnn.Net()"]
        lines += [f"net.opt.{name} = {value}" for name, value in net_options(**settings).items()]
        return "\n".join([*lines, 'net.load_param("model.ncnn.param")', 'net.load_model("model.ncnn.bin")'])
