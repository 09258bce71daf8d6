"""Models that only declare inputs, and reading files for them."""

from pathlib import Path

import numpy as np
import onnx

from graphs import parse
from lockstep._inputs.gathering import gather
from lockstep._model.loading import to_model


def taking(declarations):
    """A model that passes these inputs on."""
    model = parse(f"({declarations}) => () {{}}", opset=21)
    for value in model.graph.input:
        model.graph.node.append(onnx.helper.make_node("Identity", [value.name], [f"{value.name}_out"]))
        model.graph.output.append(onnx.helper.make_value_info(f"{value.name}_out", value.type))
    return model


def read(declarations, source):
    return gather(to_model(taking(declarations)), source)


def read_text(declarations, name, text, encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    return read(declarations, name)


def lists(data):
    """Each data set with its arrays as lists, and None for NaN."""

    def plain(value):
        if isinstance(value, np.ndarray):
            return np.where(value != value, None, value.astype(object)).tolist()
        return [plain(item) for item in value] if isinstance(value, list) else value

    return [{name: plain(value) for name, value in feeds.items()} for feeds in data.feeds]
