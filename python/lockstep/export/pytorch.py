"""PyTorch, through torch.export (dynamo) or TorchScript."""

from __future__ import annotations

import contextlib
import functools
import inspect
import io
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from lockstep._inputs.nesting import Inputs, leaves, map_leaves
from lockstep.errors import LockstepError
from lockstep.export import pytorch_caches
from lockstep.export.arguments import make_inputs
from lockstep.export.framework import Dim, DynamicAxes, Exported, Framework, Submodule
from lockstep.export.pytorch_tracing import Tracer
from lockstep.export.registry import referred_to, register_framework
from lockstep.export.tracing import Trace

# The types that numpy lacks cross as integers of their size.
_NARROW = {
    getattr(torch, name): np.dtype(getattr(ml_dtypes, name))
    for name in ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
    if hasattr(torch, name)
}
_OURS = {
    "dynamo": "exporter",
    "opset_version": "opsets",
    "dynamic_axes": "dynamic_shapes",
    "dynamic_shapes": "dynamic_shapes",
}


@register_framework
class PyTorch(Framework):
    name = "torch"
    packages = ("torch",)
    exporters = ("dynamo", "torchscript")

    @classmethod
    def available_exporters(cls) -> Sequence[str]:
        # PyTorch 2.4 takes `dynamo` already, but for an earlier exporter.
        has = {
            "dynamo": _export_takes("dynamic_shapes"),
            "torchscript": hasattr(torch.onnx, "register_custom_op_symbolic"),
        }
        return [name for name in cls.exporters if has[name]]

    @classmethod
    def has_gpu(cls) -> bool:
        return bool(torch.cuda.is_available())

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self._uses_cuda():
            torch.cuda.manual_seed_all(seed)

    def keeping_random_state(self) -> Any:
        return torch.random.fork_rng(devices=range(torch.cuda.device_count() if self._uses_cuda() else 0))

    def _uses_cuda(self) -> bool:
        """A seed for a GPU that is not in use would wait for the caller's first use of it."""
        return self.gpu or bool(torch.cuda.is_initialized())

    def build(self, subject: Any, params: Mapping[str, Any]) -> Any:
        for option in self.options.keys() & _OURS.keys():
            raise LockstepError(f"the option '{option}' is set by check_export: use its argument {_OURS[option]}=")
        model = super().build(subject, params)
        if not callable(model):
            raise LockstepError(f"the subject must be a module, its class or a function, not {type(model).__name__}")
        return model.eval() if isinstance(subject, type) and isinstance(model, torch.nn.Module) else model

    def entry(self, model: Any) -> Callable[..., Any] | None:
        return model.forward if isinstance(model, torch.nn.Module) else super().entry(model)

    def to_numpy(self, value: Any) -> np.ndarray[Any, Any] | None:
        if not isinstance(value, torch.Tensor):
            return super().to_numpy(value)
        if (dtype := _NARROW.get(value.dtype)) is None:
            return np.array(value.numpy(force=True), order="C")
        bits = value.detach().view(getattr(torch, f"int{8 * dtype.itemsize}"))
        array: np.ndarray[Any, Any] = np.array(bits.numpy(force=True), order="C").view(dtype)
        return array

    def opened(self, value: Any) -> Any:
        return pytorch_caches.opened(value)

    def copied(self, value: Any, memo: dict[int, Any]) -> Any:
        with _CopyingAnyTensor():
            return super().copied(value, memo)

    def run(self, model: Any, inputs: Inputs) -> Any:
        with self._placed(model, self.gpu) as device, _in_full_float32():
            args, kwargs = _arguments(inputs, [_tensor(array).to(device) for array in inputs.tensors])
            return self._copied(model(*args, **kwargs))

    def run_wide(self, model: Any, inputs: Inputs) -> Any:
        # Only float32 is widened: a step to a narrower type is one that the model asks for.
        with self._placed(model, self.gpu) as device, _InFloat64():
            args, kwargs = _arguments(inputs, [_widened(_tensor(array).to(device)) for array in inputs.tensors])
            outputs = model(*args, **kwargs)
        return self._copied(outputs)

    def _copied(self, outputs: Any) -> Any:
        """While the model is still in place, since an output may be one of its buffers."""
        nest = map_leaves(pytorch_caches.opened, outputs)
        return map_leaves(lambda leaf: leaf if (array := self.to_numpy(leaf)) is None else array, nest)

    def export(self, model: Any, inputs: Inputs, opset: int | None, dynamic: DynamicAxes) -> Exported:
        options = {"input_names": inputs.names, "opset_version": opset, "verbose": False, **self.options}
        with self._placed(model, gpu=False) as device:
            flat = _Flat(model, inputs)
            tensors = tuple(_tensor(array).to(device) for array in inputs.tensors)
            export = _through_dynamo if self.exporter == "dynamo" else _through_torchscript
            return export(flat, tensors, dynamic, options)

    def operators(self, model: Any, inputs: Inputs) -> Iterable[str]:
        # Both exporters rewrite operators such as `linear` before they save, and a trace still has the model's own.
        with self._placed(model, gpu=False) as device:
            tensors = tuple(_tensor(array).to(device) for array in inputs.tensors)
            traced = torch.jit.trace(_Flat(model, inputs), tensors, check_trace=False)
        return _spellings(node.kind() for node in traced.inlined_graph.nodes())

    def in_training(self, model: Any) -> Sequence[str]:
        return [path for path, layer in _layers(model) if layer.training]

    def submodules(self, model: Any, inputs: Inputs) -> Iterable[Submodule]:
        calls: list[Submodule] = []
        depth = 0

        def enter(path: str) -> Callable[..., None]:
            def hook(layer: Any, args: Any, kwargs: Any) -> None:
                nonlocal depth
                if depth == 0:
                    calls.append(Submodule(path, layer, make_inputs(self, layer, *_keeping_aliases((args, kwargs)))))
                depth += 1

            return hook

        def leave(*_: Any) -> None:
            nonlocal depth
            depth -= 1

        with contextlib.ExitStack() as hooks:
            for path, layer in _layers(model):
                if layer is not model and not isinstance(layer, torch.jit.ScriptModule):
                    # First in line, since the layer's own hooks will run again when it is called alone.
                    hooks.enter_context(layer.register_forward_pre_hook(enter(path), prepend=True, with_kwargs=True))
                    hooks.enter_context(layer.register_forward_hook(leave))
            self.run(model, inputs)
        return calls

    @contextlib.contextmanager
    def in_mode(self, model: Any, *, training: bool) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            for _, layer in _layers(model):
                undo.callback(setattr, layer, "training", layer.training)
                layer.training = training
            yield

    def trace(self, model: Any, inputs: Inputs, replaced: Mapping[int, np.ndarray[Any, Any]]) -> Trace:
        with self._placed(model, self.gpu) as device, _in_full_float32():
            tensors = [_tensor(array).to(device) for array in inputs.tensors]
            args, kwargs = _arguments(inputs, tensors)
            tracer = Tracer(self.to_numpy, {place: _tensor(array) for place, array in replaced.items()})
            with tracer.watching(_layers(model), tensors):
                outputs = model(*args, **kwargs)
        flat = [leaf for _, leaf in leaves(map_leaves(pytorch_caches.opened, outputs)) if _as_output(leaf) is not None]
        places = [tracer.place_of(leaf) if isinstance(leaf, torch.Tensor) else None for leaf in flat]
        weight: Any = functools.cache(lambda name: self.to_numpy(tracer.weights[name]))
        return Trace(tracer.values, places, {**dict(_layers(model)), "": model}, weight)

    @contextlib.contextmanager
    def _placed(self, model: Any, gpu: bool) -> Iterator[Any]:
        """Yields the device to run on. Afterwards the model has its own device, modes and statistics again."""
        layers = [layer for _, layer in _layers(model)]
        weights = [weight for layer in layers for weight in (*layer.parameters(False), *layer.buffers(False))]
        home = weights[0].device if weights else torch.device("cpu")
        device = torch.device("cuda") if gpu and home.type != "cuda" else home
        modes = [(layer, layer.training) for layer in layers]
        buffers = [
            (layer, name, buffer, buffer.clone())
            for layer in layers
            for name, buffer in layer.named_buffers(recurse=False)
            if not torch.nn.parameter.is_lazy(buffer)
        ]
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            # Without gradients, attention takes a fused path that a plain call does not, and that cannot be exported.
            if (attention := getattr(torch.backends, "mha", None)) is not None:
                stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
                attention.set_fastpath_enabled(False)
            try:
                for layer in layers if device != home else ():
                    layer.to(device)
                yield device
            finally:
                for layer in layers if device != home else ():
                    layer.to(home)
                for layer, training in modes:
                    layer.training = training
                for layer, name, buffer, saved in buffers:
                    if buffer.shape != saved.shape or not torch.equal(buffer, saved):
                        buffer.data = saved
                    if getattr(layer, name, None) is not buffer:
                        setattr(layer, name, buffer)


class _Slot:
    """Stands for the tensor at that place among the inputs."""

    def __init__(self, index: int) -> None:
        self.index = index


def _arguments(inputs: Inputs, tensors: Sequence[Any]) -> Any:
    call = inputs.filled(tensors)
    nest = map_leaves(lambda leaf: tensors[leaf.index] if isinstance(leaf, _Slot) else leaf, (call.args, call.kwargs))
    return pytorch_caches.closed(nest)


def _keeping_aliases(arguments: Any) -> Any:
    """A tensor that is passed twice stays one tensor: attention takes another path if `query is key`."""
    places: dict[int, int] = {}

    def once(leaf: Any) -> Any:
        if not isinstance(leaf, (torch.Tensor, np.ndarray, np.generic)):
            return leaf
        if id(leaf) in places:
            return _Slot(places[id(leaf)])
        places[id(leaf)] = len(places)
        return leaf

    return map_leaves(once, map_leaves(pytorch_caches.opened, arguments))


def _export_takes(parameter: str) -> bool:
    return parameter in inspect.signature(torch.onnx.export).parameters


def _layers(model: Any) -> list[tuple[str, Any]]:
    """Those of a module; or those that a function refers to, under the names that it knows them by."""
    if isinstance(model, torch.nn.Module):
        return list(model.named_modules())
    seen: set[Any] = set()
    roots = [(name, value) for name, value in referred_to(model) if isinstance(value, torch.nn.Module)]
    return [item for name, root in roots for item in root.named_modules(seen, name)]


def _tensor(array: np.ndarray[Any, Any]) -> Any:
    narrow = next((kind for kind, dtype in _NARROW.items() if dtype == array.dtype), None)
    if narrow is None:
        return torch.from_numpy(array.copy())
    return torch.from_numpy(array.copy().view(f"int{8 * array.itemsize}")).view(narrow)


def _widened(value: Any) -> Any:
    if value is torch.float32:
        return torch.float64
    return value.double() if isinstance(value, torch.Tensor) and value.dtype == torch.float32 else value


class _InFloat64(TorchDispatchMode):  # type: ignore[misc]
    """Widens at each operator, which also reaches weights that a function captured and casts inside the model."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func._schema.is_mutable:
            return func(args[0], *map_leaves(_widened, args[1:]), **(kwargs or {}))
        return map_leaves(_widened, func(*map_leaves(_widened, args), **map_leaves(_widened, kwargs or {})))


class _CopyingAnyTensor(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """`deepcopy` refuses a tensor that was computed with gradients on."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].detach().clone() if func is torch.Tensor.__deepcopy__ else func(*args, **(kwargs or {}))


@contextlib.contextmanager
def _in_full_float32() -> Iterator[None]:
    """cuDNN keeps only 10 bits of a float32 convolution's inputs by default, and a user may allow that elsewhere."""
    backends = torch.backends
    with contextlib.ExitStack() as undo:
        if hasattr(backends, "fp32_precision"):  # Once that is used, even reading `allow_tf32` raises.
            cudnn, mkldnn = backends.cudnn, backends.mkldnn
            for backend in (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn):
                if backend.fp32_precision not in ("ieee", "none"):
                    undo.callback(_set_precision, backend, backend.fp32_precision)
                    backend.fp32_precision = "ieee"
        else:
            for backend in (backends.cudnn, backends.cuda.matmul):
                undo.callback(setattr, backend, "allow_tf32", backend.allow_tf32)
                backend.allow_tf32 = False
        yield


def _set_precision(backend: Any, precision: str) -> None:
    """One that comes from a more general setting goes on following that."""
    backend.fp32_precision = "none"
    if backend.fp32_precision != precision:
        backend.fp32_precision = precision


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns tensors alone, so that both exporters see any nesting and any constant in the same way."""

    def __init__(self, model: Any, inputs: Inputs) -> None:
        super().__init__()
        if isinstance(model, torch.nn.Module):
            self.model, self.training = model, model.training
        else:
            # An exporter takes as weights only those of the module that it is given.
            self.layers = torch.nn.ModuleList(layer for _, layer in _layers(model))
            self.weights = torch.nn.ParameterList(v for _, v in referred_to(model) if isinstance(v, torch.nn.Parameter))
            self.model, self.training = model, False
        # A closure, since an exporter would take the arrays in an attribute for constants of the model.
        slots = inputs.filled(_Slot(i) for i in range(len(inputs.tensors)))
        self.fill: Callable[[Any], Any] = lambda tensors: _arguments(slots, tensors)

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        args, kwargs = self.fill(tensors)
        nest = map_leaves(pytorch_caches.opened, self.model(*args, **kwargs))
        outputs = (_as_output(leaf) for _, leaf in leaves(nest))
        return tuple(output for output in outputs if output is not None)


def _as_output(leaf: Any) -> Any:
    if isinstance(leaf, torch.Tensor):
        return leaf
    if isinstance(leaf, (np.ndarray, np.generic)):
        return torch.as_tensor(leaf)
    for kinds, dtype in (
        ((bool, torch.SymBool), torch.bool),
        ((int, torch.SymInt), torch.int64),
        ((float, torch.SymFloat), torch.float32),
    ):
        if isinstance(leaf, kinds):
            return torch.scalar_tensor(leaf, dtype=dtype)
    return None


def _through_dynamo(flat: _Flat, tensors: tuple[Any, ...], dynamic: DynamicAxes, options: dict[str, Any]) -> Exported:
    # If one size may follow from others, torch.export must be free to tie any.
    is_loose = not all(dim.named and dim.name.isidentifier() for axes in dynamic for dim in axes.values())
    dims = {dim.name: _torch_dim(dim, is_loose) for axes in dynamic for dim in axes.values()}
    shapes = (tuple({axis: dims[dim.name] for axis, dim in axes.items()} or None for axes in dynamic),)
    program = torch.onnx.export(flat, tensors, dynamo=True, dynamic_shapes=shapes if dims else None, **options)
    owners = program.exported_program.graph_module.modules() if program.exported_program else ()
    graphs = [owner.graph for owner in owners if isinstance(owner, torch.fx.GraphModule)]
    targets = [str(node.target) for graph in graphs for node in graph.nodes if node.op == "call_function"]
    return Exported(program.model_proto, _spellings(targets))


def _torch_dim(dim: Dim, is_loose: bool) -> Any:
    """A bare name lets torch.export narrow the range, which the other sizes then put to the test."""
    if (is_loose or dim == Dim(dim.name)) and torch.__version__ >= "2.7":
        return dim.name
    if is_loose:
        return torch.export.Dim.AUTO
    return torch.export.Dim(dim.name, min=dim.min, max=dim.max)


def _through_torchscript(
    flat: _Flat, tensors: tuple[Any, ...], dynamic: DynamicAxes, options: dict[str, Any]
) -> Exported:
    names = zip(options["input_names"], dynamic, strict=False)
    axes = {name: {axis: dim.name for axis, dim in dims.items()} for name, dims in names if dims}
    if _export_takes("dynamo"):
        options = {**options, "dynamo": False}
    # A file, since this exporter writes weights of more than 2 GB only beside one.
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        path = os.path.join(folder, "model.onnx")
        torch.onnx.export(flat, tensors, path, dynamic_axes=axes or None, **options)
        return Exported(onnx.load(path))


def _spellings(operators: Iterable[str]) -> set[str]:
    """`aten.add.Tensor` is also `aten.add`, `aten::add` and `add`."""
    names = set()
    for operator in operators:
        names.add(operator)
        space, _, rest = operator.replace("::", ".").partition(".")
        if name := rest.partition(".")[0]:
            names |= {name, f"{space}.{name}", f"{space}::{name}"}
    return names
