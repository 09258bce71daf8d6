"""`python run_provider.py PROVIDER` runs model.onnx twice on feeds.npz, and saves the last output as y.npy.

It uses nothing of Lockstep's. Any provider but `cpu` is a plug-in.
"""

import importlib
import sys

import numpy as np
import onnxruntime

name = sys.argv[1]
options = onnxruntime.SessionOptions()
if name != "cpu":
    plug_in = importlib.import_module("onnxruntime_qnn" if name == "qnn" else f"onnxruntime_ep_{name}")
    onnxruntime.register_execution_provider_library(plug_in.get_ep_name(), plug_in.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == plug_in.get_ep_name()]
    options.add_provider_for_devices(devices[:1], {"backend_type": "htp"} if name == "qnn" else {})
session = onnxruntime.InferenceSession("model.onnx", options, enable_fallback=False)
for _ in range(2):
    y = session.run(None, dict(np.load("feeds.npz")))[-1]
np.save("y.npy", y)
