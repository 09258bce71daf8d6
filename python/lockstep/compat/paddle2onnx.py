"""The names of Paddle2ONNX's test harness, `onnxbase`. A test moves over by changing that import alone.

A test passes by that harness's rules: ONNX Runtime against Paddle, with shapes squeezed, within `delta` and `rtol`.
When one fails, its message also says whose fault that is.
"""

from __future__ import annotations

import functools
import inspect
import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
import paddle

from lockstep import runtimes
from lockstep._check.judging import Tolerance, judge_within
from lockstep._model.paddle import saving
from lockstep._util.files import replacing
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
    "compare_data",
    "compare_shape",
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
        if excess := _excess(got, right, delta, rtol):
            raise AssertionError(f"output {i} {excess}")


def compare_data(result_data: Any, expect_data: Any, delta: float, rtol: float) -> bool:
    """Whether the values agree within the tolerances, once broadcast, whatever their types. A difference is logged."""
    got, right = np.broadcast_arrays(_as_numpy(result_data), _as_numpy(expect_data))
    if excess := _excess(got, right, delta, rtol):
        logging.getLogger(__name__).error("The output %s", excess)
    return not excess


def compare_shape(result_data: Any, expect_data: Any) -> bool:
    """Whether the shapes are equal, with nothing squeezed."""
    return tuple(result_data.shape) == tuple(expect_data.shape)


def _excess(got: np.ndarray[Any, Any], right: np.ndarray[Any, Any], delta: float, rtol: float) -> str | None:
    """How two arrays of one shape differ by more than the tolerances, if they do."""
    # That harness holds integers to the tolerances too.
    if got.dtype != right.dtype or got.dtype.kind in "biu":
        wide = np.complex128 if "c" in (got.dtype.kind, right.dtype.kind) else np.float64
        got, right = got.astype(wide), right.astype(wide)
    difference = judge_within(got, right, Tolerance(rtol, delta))
    if difference.verdict != "wrong" or not (worst := difference.evidence.worst):
        return None
    return (
        f"is beyond delta={delta:g} and rtol={rtol:g} in {difference.evidence.out} of {got.size} elements, "
        f"worst at {worst.index}: {worst.got}, not {worst.right}"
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
        self.input_spec: list[Any] = []
        """A `paddle.static.InputSpec` for each input tensor, in which -1 is an axis that is exported at any size."""
        self.input_dtype: list[Any] = []
        self.input_feed: dict[str, Any] = {}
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
        if group_name == "input_data":
            self.input_feed = {str(i): tensor for i, tensor in enumerate(self._inputs().tensors)}
            self.input_spec = [
                paddle.static.InputSpec(tensor.shape, tensor.dtype.name, name)
                for name, tensor in self.input_feed.items()
            ]
            self.input_dtype = [spec.dtype for spec in self.input_spec]

    def set_input_spec(self) -> None:
        """Gives `input_spec` the shapes in `input_spec_shape`, if there are any. `run` does so too."""
        shapes, tensors = self.input_spec_shape, self._inputs().tensors
        if not len(shapes):
            return
        if len(shapes) != len(tensors):
            raise LockstepError(f"input_spec_shape has {len(shapes)} shapes for {len(tensors)} tensors")
        self.input_spec = [
            paddle.static.InputSpec(list(shape), tensor.dtype.name, str(i))
            for i, (shape, tensor) in enumerate(zip(shapes, tensors, strict=True))
        ]

    def check_ops(self, version: int | None = None) -> None:
        """Asserts that the saved program has each of `ops`. It is the same for every opset, so `version` is unused."""
        if not any(self.ops):
            return
        inputs = self._inputs()
        with tempfile.TemporaryDirectory(prefix="lockstep-") as folder:
            program, _ = saving.save(self.layer, inputs, self._dynamic_axes(inputs), saving.format_in_use(), folder)
            operators = saving.operators_in(program)
        if complaint := self._missing_from(operators):
            present = ", ".join(sorted(name for name in operators if not name.startswith("pd_op.")))
            raise AssertionError(f"{complaint}, only {present}")

    def dev_check_ops(self, op_name: str, model_file_path: str | os.PathLike[str]) -> bool:
        """Whether a saved program, in either format, has the operator."""
        return op_name in {"", *saving.operators_in(os.fspath(model_file_path))}

    def clip_extra_program_only(
        self, orig_program_path: str | os.PathLike[str], clipped_program_path: str | os.PathLike[str]
    ) -> None:
        """Copies a saved program, without its parameters and without what only training needs."""
        clipped = saving.without_training_info(os.fspath(orig_program_path))
        with replacing(clipped_program_path) as file:
            file.write(clipped)

    def add_kwargs_to_dict(self, group_name: str, **kwargs: Any) -> None:
        """Keeps keyword arguments in `kwargs_dict`."""
        self.kwargs_dict[group_name] = kwargs

    def set_device_mode(self, is_gpu: bool = True) -> None:
        """Runs Paddle on a GPU, if there is one."""
        self._gpu = is_gpu and Paddle.has_gpu()

    def run(self) -> None:
        """Exports, runs and compares at each opset. Raises `AssertionError` at the first that fails."""
        framework = Paddle(saving.format_in_use(), gpu=self._gpu)
        self.set_input_spec()
        inputs = self._inputs()
        dynamic = self._dynamic_axes(inputs)
        expected = framework.run(self.layer, inputs)
        with framework.saved(self.layer, inputs, dynamic) as export_at, runtimes.resolve("onnxruntime") as runtime:
            for opset in self.ver_list:
                try:
                    exported = export_at(opset)
                    if complaint := self._missing_from(exported.operators):
                        warnings.warn(complaint, stacklevel=2)
                    self.res_fict[str(opset)] = _run(runtime, exported, inputs)
                    compare(self.res_fict[str(opset)], expected, self.delta, self.rtol)
                except (AssertionError, LockstepError, runtimes.RuntimeFailure) as failure:
                    verdict = self._verdict(framework, inputs, dynamic, opset)
                    raise AssertionError(f"{self.name} at opset {opset}: {failure}\n\n{verdict}") from None

    def _inputs(self) -> Inputs:
        return make_inputs(Paddle(), self.layer, self.kwargs_dict["input_data"], {})

    def _dynamic_axes(self, inputs: Inputs) -> DynamicAxes:
        shapes = [spec.shape for spec in self.input_spec] or [()] * len(inputs.tensors)
        if len(shapes) != len(inputs.tensors):
            raise LockstepError(f"input_spec has {len(shapes)} entries for {len(inputs.tensors)} tensors")
        return [
            {
                axis: Dim(f"{name}_{axis}", min=0)
                for axis, stated in enumerate(shape[: tensor.ndim])
                if stated in (None, -1)
            }
            for name, tensor, shape in zip(inputs.names, inputs.tensors, shapes, strict=True)
        ]

    def _missing_from(self, operators: Collection[str]) -> str | None:
        missing = [op for op in self.ops if op and op not in operators]
        return f"{self.name}: the saved program has no {', '.join(missing)}" if missing else None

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
