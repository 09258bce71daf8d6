"""ONNX Runtime runs SparseAttention only if each cache is bound both to its input and to its output."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime

from lockstep.runtimes.base import AdapterError

OPERATOR = "SparseAttention"


def run_in_place(session: Any, model: bytes | str, feeds: dict[str, Any], run_options: Any) -> list[Any]:
    """The outputs of a session of `model`, run as onnxruntime-genai runs it. The feeds stay as they are."""
    import onnx

    proto = onnx.load(model, "protobuf", False) if isinstance(model, str) else onnx.load_from_string(model)
    nodes = [node for node in proto.graph.node if node.op_type == OPERATOR]
    pairs = [pair for node in nodes for pair in zip(node.output[1:], node.input[3:5])]
    pasts = dict(pairs)
    outputs = [output.name for output in session.get_outputs()]
    if not pairs or len(set(pasts.values())) < len(pairs) or not all(a in outputs and b in feeds for a, b in pairs):
        raise AdapterError(f"it can bind the caches of {OPERATOR} only where each is an input and an output of its own")
    values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(np.array(array)) for name, array in feeds.items()}
    binding = session.io_binding()
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for name in outputs:
        if name in pasts:
            binding.bind_ortvalue_output(name, values[pasts[name]])
        else:
            binding.bind_output(name)
    session.run_with_iobinding(binding, run_options)
    return [np.array(output) for output in binding.copy_outputs_to_cpu()]
