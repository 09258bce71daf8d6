"""OpenCV's DNN module, which reads ONNX itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import onnx

from lockstep.runtimes.adapters.mobile.adapter import MobileRuntime
from lockstep.runtimes.adapters.mobile.boundary import Network, passing, required_inputs


class OpenCvNetwork(Network):
    def __init__(self, model: onnx.ModelProto, threads: int, disabled: Sequence[str]) -> None:
        self._inputs = required_inputs(model)
        self._outputs = [info.name for info in model.graph.output]
        with passing():
            data = np.frombuffer(model.SerializeToString(), np.uint8)
        cv2.setNumThreads(threads or -1)
        self._net = cv2.dnn.readNetFromONNX(data, cv2.dnn.ENGINE_OPENCV)  # A build may have ONNX Runtime as another.

    def run(self, inputs: list[Any]) -> list[Any]:
        for index, array in enumerate(inputs):
            self._net.setInput(array, self._inputs[index])
        outputs = self._net.forward(self._outputs)
        if any(output is None for output in outputs):
            raise RuntimeError("it gave no value for an output")
        return [np.array(output) for output in outputs]


class OpenCv(MobileRuntime):
    """It has no switch: enableWinograd changes nothing, and enableFusion(False) empties the net."""

    network_type = OpenCvNetwork
    can_disable_optimization = False

    def __init__(self) -> None:
        super().__init__()
        if not hasattr(cv2.dnn, "ENGINE_OPENCV"):
            raise ImportError(f"OpenCV {self.version()} is too old: Lockstep needs 5.1 or later")

    def version(self) -> str:
        return str(cv2.__version__)

    def loading_lines(self, settings: dict[str, Any]) -> str:
        return f"cv2.setNumThreads({settings['threads'] or -1})\nnet = cv2.dnn.readNetFromONNX(model_path)"
