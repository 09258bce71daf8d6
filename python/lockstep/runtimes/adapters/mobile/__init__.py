"""The runtimes of phones and small devices, each with the converter that takes ONNX to it."""
