"""Paddle's programs: saving them, finding their files, running them and converting them to ONNX."""
