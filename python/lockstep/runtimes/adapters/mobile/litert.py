"""Google's LiteRT, once TensorFlow Lite, through the converter onnx2tf."""

from __future__ import annotations

import contextlib
import gc
import importlib.metadata
import io
import sys
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import onnx
import onnx2tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from lockstep.runtimes.adapters.mobile.adapter import MobileRuntime
from lockstep.runtimes.adapters.mobile.boundary import Network, is_fixed, passing, required_inputs, shape_of
from lockstep.runtimes.adapters.mobile.converting import folder_with, last_words


@contextlib.contextmanager
def without_other_runtimes() -> Iterator[None]:
    """onnx2tf asks ONNX Runtime for the shapes that it cannot infer, unless that is missing. It has no switch."""
    modules: dict[str, Any] = sys.modules
    names = {"onnxruntime", *(name for name in modules if name.startswith("onnxruntime."))}
    loaded = {name: modules[name] for name in names if name in modules}
    modules.update(dict.fromkeys(names))
    try:
        yield
    finally:
        del modules["onnxruntime"]
        modules.update(loaded)


def converted_name(name: str) -> str:
    return name.replace(":", "__")


def to_tflite(model: onnx.ModelProto) -> bytes:
    log = io.StringIO()
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(folder_with(model))
        for context in (
            without_other_runtimes(),
            contextlib.redirect_stdout(log),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            stack.enter_context(context)
        # It collects garbage twice, and going through its own modules is most of a small model's time.
        gc.freeze()
        stack.callback(gc.unfreeze)
        try:
            onnx2tf.convert(
                str(folder / "model.onnx"),
                output_folder_path=str(folder),
                tflite_backend="flatbuffer_direct",
                not_use_onnxsim=True,  # It runs nodes on ONNX Runtime.
                keep_shape_absolutely_input_names=list(map(converted_name, required_inputs(model))),
                verbosity="error",
            )
            return (folder / "model_float32.tflite").read_bytes()
        except SystemExit:
            raise RuntimeError(f"onnx2tf failed: {last_words(log.getvalue().encode())}") from None
        except Exception as error:
            raise RuntimeError(f"onnx2tf failed: {error.__cause__ or error}") from None


def layouts(rank: int) -> list[tuple[int, ...]]:
    """The orders of axes that undo onnx2tf's, which drops a last Transpose to channels first or to channels last."""
    axes = tuple(range(rank))
    return list(dict.fromkeys([axes, (0, rank - 1, *axes[1:-1]), (0, *axes[2:], 1)])) if 3 <= rank <= 5 else [axes]


def shows_layout(shape: Any) -> bool:
    """Whether an output's shape will tell which layout it has come back in."""
    if shape is None or not is_fixed(shape):
        return shape is not None and len(layouts(len(shape))) == 1
    orders = layouts(len(shape))
    sizes = {tuple(shape[axis] for axis in order) for order in orders}
    return len(sizes) == len(orders) or sum(size > 1 for size in shape[1:]) < 2


def with_flat_copies(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """Adds a flattened copy of each of these outputs, in which the converter must keep ONNX's order of elements."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    types = {info.name: info.type.tensor_type.elem_type for info in model.graph.output}
    prefix = "flat"
    while any(name.startswith(prefix) for node in model.graph.node for name in (*node.input, *node.output)):
        prefix += "_"
    for k, name in enumerate(names):
        copy.graph.initializer.append(onnx.numpy_helper.from_array(np.array([-1], np.int64), f"{prefix}{k}_shape"))
        copy.graph.node.append(onnx.helper.make_node("Reshape", [name, f"{prefix}{k}_shape"], [f"{prefix}{k}"]))
        copy.graph.output.append(onnx.helper.make_tensor_value_info(f"{prefix}{k}", types[name], [None]))
    return copy


class LiteRtNetwork(Network):
    needs_fixed_shapes = True
    padded_ranks: ClassVar = {0: 1}

    def __init__(self, model: onnx.ModelProto, threads: int, disabled: Sequence[str]) -> None:
        with passing():
            self._shapes = [(info.name, shape_of(info)) for info in model.graph.output]
            self._doubtful = [name for name, shape in self._shapes if not shows_layout(shape)]
            names = required_inputs(model)
            model = with_flat_copies(model, self._doubtful)
            if not names:  # LiteRT would refuse the model's signature.
                model.graph.input.append(onnx.helper.make_tensor_value_info("no input", onnx.TensorProto.FLOAT, [1]))
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES if "xnnpack" in disabled else OpResolverType.AUTO
        self._interpreter = Interpreter(
            model_content=to_tflite(model), num_threads=threads or None, experimental_op_resolver_type=resolver
        )
        self._interpreter.allocate_tensors()
        self._inputs = self._ports(self._interpreter.get_input_details(), names)
        self._outputs = self._ports(self._interpreter.get_output_details(), [info.name for info in model.graph.output])

    @staticmethod
    def _ports(ports: list[Any], names: list[str]) -> list[Any]:
        """By name if the converter has kept the names, and otherwise in its order."""
        by_name = {port["name"]: port for port in ports}
        if all(converted_name(name) in by_name for name in names):
            return [by_name[converted_name(name)] for name in names]
        if len(ports) != len(names):
            raise RuntimeError("onnx2tf has changed the number of inputs or outputs")
        return ports

    def input_type(self, index: int, dtype: Any) -> Any:
        return self._inputs[index]["dtype"]

    def run(self, inputs: list[Any]) -> list[Any]:
        for index, array in enumerate(inputs):
            port = self._inputs[index]
            with passing():
                self._interpreter.set_tensor(port["index"], array if array.ndim else array.reshape(port["shape"]))
        self._interpreter.invoke()
        outputs = [np.asarray(self._interpreter.get_tensor(port["index"])) for port in self._outputs]
        flat = {name: outputs[len(self._shapes) + k] for k, name in enumerate(self._doubtful)}
        return [self._in_order(outputs[k], shape, flat.get(name)) for k, (name, shape) in enumerate(self._shapes)]

    @staticmethod
    def _in_order(output: Any, shape: Any, flat: Any) -> Any:
        for candidate in map(output.transpose, layouts(output.ndim)):
            if candidate.shape == shape if flat is None else candidate.tobytes() == flat.tobytes():
                return candidate
        return output


class LiteRt(MobileRuntime):
    network_type = LiteRtNetwork
    loads_slowly = True
    switches = ("xnnpack",)

    def version(self) -> str:
        return importlib.metadata.version("ai-edge-litert")

    def environment(self) -> dict[str, str]:
        return {**super().environment(), "converter": f"onnx2tf {onnx2tf.__version__}"}

    def loading_lines(self, settings: dict[str, Any]) -> str:
        resolver = "BUILTIN_WITHOUT_DEFAULT_DELEGATES" if settings["disabled"] else "AUTO"
        return (
            "from ai_edge_litert.interpreter import Interpreter, OpResolverType\n"
            f'interpreter = Interpreter("model_float32.tflite", num_threads={settings["threads"] or None}, '
            f"experimental_op_resolver_type=OpResolverType.{resolver})"
        )
