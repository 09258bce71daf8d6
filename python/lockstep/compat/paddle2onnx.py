"""The names of Paddle2ONNX's test harness, `onnxbase`. A test moves over by changing that import alone.

A test passes by that harness's rules: ONNX Runtime against Paddle, with shapes squeezed, within `delta` and `rtol`.
When one fails, its message also says whose fault that is.
"""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import paddle

from lockstep import runtimes
from lockstep._check.judging import Tolerance, judge_within
from lockstep._model.paddle import saving
from lockstep.errors import LockstepError
from lockstep.export import Dim, DynamicAxes, Exported, Inputs, leaves
from lockstep.export.arguments import make_inputs
from lockstep.export.checking import check_export
from lockstep.export.paddle import Paddle

__all__ = [
    "APIOnnx",
    "BuildClass",
    "BuildFunc",
    "_test_only_pir",
    "_test_with_pir",
    "compare",
    "dtype_map",
    "randtool",
]

_SEED = 33  # The tests' tolerances were picked for the data that this seed gives.
_TYPES = {
    "BOOL": "bool",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT16": "int16",
    "INT32": "int32",
    "INT64": "int64",
    "FP16": "float16",
    "FP32": "float32",
    "FP64": "float64",
}

dtype_map: dict[Any, type] = {
    paddle_type: np.dtype(name).type
    for old_name, name in _TYPES.items()
    for paddle_type in (
        getattr(paddle.base.core.VarDesc.VarType, old_name),
        getattr(paddle.base.core.DataType, name.upper()),
    )
}
"""The numpy type for each of Paddle's, in either program format."""


def _in_formats(*program_formats: str) -> Callable[[Callable[..., Any]], Callable[..., None]]:
    def decorate(test: Callable[..., Any]) -> Callable[..., None]:
        @functools.wraps(test)
        def in_each(*args: Any, **kwargs: Any) -> None:
            for program_format in program_formats:
                with saving.saving_as(program_format):
                    test(*args, **kwargs)

        return in_each

    return decorate


_test_with_pir = _in_formats("pdmodel", "pir")
_test_only_pir = _in_formats("pir")


def randtool(kind: str, low: float, high: float, shape: Sequence[int]) -> np.ndarray[Any, Any]:
    """Uniform "float", "int" or "bool" values from `low` up to `high`, from numpy's global generator."""
    if kind == "float":
        return np.asarray(np.random.uniform(low, high, shape))
    if kind in ("int", "bool"):
        return np.asarray(np.random.randint(int(low), int(high), shape), dtype=kind)
    raise LockstepError(f"randtool makes 'float', 'int' or 'bool' values, not {kind!r}")


def compare(result: Any, expect: Any, delta: float = 1e-10, rtol: float = 1e-10) -> None:
    """Asserts that each result has the type, the squeezed shape and, within the tolerances, the values expected.

    Expected values beyond the last result are ignored.
    """
    results, expected = _arrays(result), _arrays(expect)
    if len(results) > len(expected) or (expected and not results):
        raise AssertionError(f"there are {len(results)} results for {len(expected)} expected values")
    for i, (got, right) in enumerate(zip(map(np.squeeze, results), map(np.squeeze, expected), strict=False)):
        if got.shape != right.shape:
            raise AssertionError(f"output {i} has the squeezed shape {list(got.shape)}, not {list(right.shape)}")
        if got.dtype != right.dtype:
            raise AssertionError(f"output {i} has the type {got.dtype}, not {right.dtype}")
        # That harness holds integers to the tolerances too.
        pair = [each.astype(np.float64) if each.dtype.kind in "biu" else each for each in (got, right)]
        difference = judge_within(pair[0], pair[1], Tolerance(rtol, delta))
        if difference.verdict == "wrong" and (worst := difference.evidence.worst):
            raise AssertionError(
                f"output {i} is beyond delta={delta:g} and rtol={rtol:g} in {difference.evidence.out} of {got.size} "
                f"elements, worst at {worst.index}: {worst.got}, not {worst.right}"
            )


def _arrays(value: Any) -> list[np.ndarray[Any, Any]]:
    return [np.asarray(_as_numpy(leaf)) for _, leaf in leaves(value) if leaf is not None]


def _as_numpy(value: Any) -> Any:
    return Paddle().to_numpy(value) if isinstance(value, paddle.Tensor) else value


class BuildFunc(paddle.nn.Layer):  # type: ignore[misc,unused-ignore]
    """A function with its keyword arguments, as a layer."""

    def __init__(self, inner_func: Callable[..., Any], **params: Any) -> None:
        super().__init__()
        self.inner_func = inner_func
        self.params = params

    def forward(self, *inputs: Any) -> Any:
        return self.inner_func(*inputs, **self.params)


class BuildClass(paddle.nn.Layer):  # type: ignore[misc,unused-ignore]
    """A layer that holds an instance of a layer class."""

    def __init__(self, inner_class: type, **params: Any) -> None:
        super().__init__()
        self.inner_class = inner_class(**params)

    def forward(self, *inputs: Any) -> Any:
        return self.inner_class(*inputs)


class APIOnnx:
    """One test: a layer, a layer class or a function, exported at each opset of `ver_list` and run on ONNX Runtime.

    Args:
        file_name: Names the test in messages.
        ops: Paddle operators that should be in the saved program. One that is not gives a warning.
        input_spec_shape: For each input tensor, the shape to export with, where -1 or None is any size.
        params: The keyword arguments of the class or the function.
    """

    def __init__(
        self,
        func: Any,
        file_name: str,
        ver_list: Sequence[int],
        ops: str | Sequence[str] = (),
        input_spec_shape: Sequence[Sequence[int | None]] = (),
        delta: float = 1e-5,
        rtol: float = 1e-5,
        use_gpu: bool = False,
        **params: Any,
    ) -> None:
        np.random.seed(_SEED)
        paddle.seed(_SEED)
        self.name = file_name
        self.ver_list = list(ver_list)
        self.ops = [ops] if isinstance(ops, str) else list(ops)
        self.input_spec_shape = input_spec_shape
        self.delta, self.rtol = delta, rtol
        self.kwargs_dict: dict[str, Any] = {"input_data": ()}
        self.res_fict: dict[str, list[Any]] = {}
        """The runtime's outputs by opset, after `run`."""
        self.set_device_mode(use_gpu)
        if inspect.isfunction(func):
            self.layer = BuildFunc(func, **params)
        else:
            self.layer = BuildClass(func, **params) if isinstance(func, type) else func

    def set_input_data(self, group_name: str, *tensors: Any) -> None:
        """Sets the arguments, which may come as one tuple. `run` uses the group "input_data"."""
        self.kwargs_dict[group_name] = tensors[0] if tensors and isinstance(tensors[0], tuple) else tensors

    def add_kwargs_to_dict(self, group_name: str, **kwargs: Any) -> None:
        """Keeps keyword arguments in `kwargs_dict`."""
        self.kwargs_dict[group_name] = kwargs

    def set_device_mode(self, is_gpu: bool = True) -> None:
        """Runs Paddle on a GPU, if there is one."""
        self._gpu = is_gpu and Paddle.has_gpu()

    def run(self) -> None:
        """Exports, runs and compares at each opset. Raises `AssertionError` at the first that fails."""
        framework = Paddle(saving.format_in_use(), gpu=self._gpu)
        inputs = make_inputs(framework, self.layer, self.kwargs_dict["input_data"], {})
        dynamic = self._dynamic_axes(inputs)
        expected = framework.run(self.layer, inputs)
        with framework.saved(self.layer, inputs, dynamic) as export_at, runtimes.resolve("onnxruntime") as runtime:
            for opset in self.ver_list:
                try:
                    exported = export_at(opset)
                    self._warn_of_missing_operators(exported)
                    self.res_fict[str(opset)] = _run(runtime, exported, inputs)
                    compare(self.res_fict[str(opset)], expected, self.delta, self.rtol)
                except (AssertionError, LockstepError, runtimes.RuntimeFailure) as failure:
                    verdict = self._verdict(framework, inputs, dynamic, opset)
                    raise AssertionError(f"{self.name} at opset {opset}: {failure}\n\n{verdict}") from None

    def _dynamic_axes(self, inputs: Inputs) -> DynamicAxes:
        shapes = self.input_spec_shape or [()] * len(inputs.tensors)
        if len(shapes) != len(inputs.tensors):
            raise LockstepError(f"input_spec_shape has {len(shapes)} shapes for {len(inputs.tensors)} tensors")
        return [
            {
                axis: Dim(f"{name}_{axis}", min=0)
                for axis, stated in enumerate(shape[: tensor.ndim])
                if stated in (None, -1)
            }
            for name, tensor, shape in zip(inputs.names, inputs.tensors, shapes, strict=True)
        ]

    def _warn_of_missing_operators(self, exported: Exported) -> None:
        if missing := [op for op in self.ops if op and op not in exported.operators]:
            warnings.warn(f"{self.name}: the saved program has no {', '.join(missing)}", stacklevel=3)

    def _verdict(self, framework: Paddle, inputs: Inputs, dynamic: DynamicAxes, opset: int) -> str:
        """Judges the same inputs without the test's tolerances."""
        try:
            report = check_export(
                self.layer,
                inputs.args,
                opset,
                dynamic_shapes=dict(zip(inputs.names, dynamic, strict=True)),
                exporter=framework.exporter,
                framework=Paddle,
                gpu=framework.gpu,
                seed=_SEED,
                vary=False,
            )
        except LockstepError as error:
            return f"There is no verdict: {error}"
        if report.verdict == "ok":
            return f"{report}\n\nSo rounding or a random operator explains it, and the test asks for too much."
        return str(report)


def _run(runtime: runtimes.Runtime, exported: Exported, inputs: Inputs) -> list[Any]:
    taken = {value.name for value in exported.model.graph.input}
    with runtime.prepare(exported.model.SerializeToString()) as session:
        return session.run({name: x for name, x in zip(inputs.names, inputs.tensors, strict=True) if name in taken})
