"""A class for each of Lockstep's operators. A few also take what onnx.reference takes beyond the specification."""

from __future__ import annotations

import contextlib
import importlib
from functools import cache
from typing import Any

import numpy as np

from lockstep import _core
from lockstep.compat.onnx_extended._kernel_op import KernelOp

_FUSED_DOMAIN = "lockstep.fused"
_REFERENCE_MODULES = {
    "": "ops",
    "ai.onnx.ml": "ops.aionnxml",
    "ai.onnx.preview": "ops.aionnx_preview",
    "ai.onnx.preview.training": "ops.aionnx_preview_training",
}


class _ConstantOp(KernelOp):
    """Gives the same array in each run, in a form that cannot change, so that its readers may keep it packed."""

    def _compute(self, kernel: _core.NodeKernel, inputs: tuple[Any, ...], run_graph: Any = None) -> tuple[Any, ...]:
        made_by, outputs = self.__dict__.get("_made", (None, ()))
        if made_by is not kernel:
            outputs = tuple(map(_frozen, kernel.run(inputs)))
            self._made = kernel, outputs
        return tuple(outputs)


class _DictVectorizerOp(KernelOp):
    """As in onnx.reference, one map gives a vector, and a list or an array of maps gives a row for each."""

    def _compute(self, kernel: _core.NodeKernel, inputs: tuple[Any, ...], run_graph: Any = None) -> tuple[Any, ...]:
        if len(inputs) == 1 and isinstance(inputs[0], (list, np.ndarray)) and len(maps := np.ravel(inputs[0])):
            rows = [kernel.run((one,))[0] for one in maps]
            # An empty map says nothing of the type of its values.
            dtype = np.result_type(*[row for row, one in zip(rows, maps, strict=True) if one] or rows)
            return (np.concatenate(rows).astype(dtype, copy=False),)
        return (kernel.run(inputs)[0].ravel(),)


class _ArrayFeatureExtractorOp(KernelOp):
    """A negative index counts from the end. skl2onnx's radius neighbours give -1 for those that are out of reach."""

    def _compute(self, kernel: _core.NodeKernel, inputs: tuple[Any, ...], run_graph: Any = None) -> tuple[Any, ...]:
        if len(inputs) == 2 and np.ndim(inputs[0]) and (indices := np.asarray(inputs[1])).dtype.kind == "i":
            size = np.shape(inputs[0])[-1]
            inputs = inputs[0], np.where((indices < 0) & (indices >= -size), indices + size, indices)
        return super()._compute(kernel, inputs)


class _TfIdfVectorizerOp(KernelOp):
    """A tokenizer in Python that finds no word gives an empty array of numpy's default type, float64."""

    def _compute(self, kernel: _core.NodeKernel, inputs: tuple[Any, ...], run_graph: Any = None) -> tuple[Any, ...]:
        dtype = object if getattr(self, "pool_strings", None) else np.int64
        fitted = (x.astype(dtype) if isinstance(x, np.ndarray) and not x.size else x for x in inputs)
        return super()._compute(kernel, tuple(fitted))


_SPECIAL_CLASSES = {
    ("", "Constant"): _ConstantOp,
    ("", "TfIdfVectorizer"): _TfIdfVectorizerOp,
    ("ai.onnx.ml", "ArrayFeatureExtractor"): _ArrayFeatureExtractorOp,
    ("ai.onnx.ml", "DictVectorizer"): _DictVectorizerOp,
}


def _frozen(value: Any) -> Any:
    """An array of numbers as one that lies in a bytes object, as those that onnx reads from `raw_data` do."""
    if value is None or value.dtype == object:
        return value
    return np.ndarray(value.shape, value.dtype, value.tobytes())


def _subclass(name: str, base: type[KernelOp], **members: Any) -> type[KernelOp]:
    return type(name, (base,), {"__module__": __package__, **members})


@cache
def operator_classes() -> tuple[type[KernelOp], ...]:
    """One for each operator, named after it. Of those that share a name, the standard's is first."""
    names = sorted({(domain, op_type) for domain, op_type, _, _ in _core.operators() if domain != _FUSED_DOMAIN})
    return tuple(
        _subclass(name[1], _SPECIAL_CLASSES.get(name, KernelOp), op_domain=name[0], kernel_name=name) for name in names
    )


@cache
def class_for_opset(cls: type[KernelOp], opset: int) -> type[KernelOp]:
    """The class that passes for onnx.reference's own at that opset: by its name, such as Clip_11, and to isinstance."""
    domain, op_type = cls.kernel_name
    try:
        theirs = importlib.import_module(f"onnx.reference.{_REFERENCE_MODULES[domain]}").load_op(domain, op_type, opset)
    except (KeyError, ImportError, RuntimeError, AssertionError):  # It has no class for the operator.
        return cls
    named = cls if theirs.__name__ == cls.__name__ else _subclass(theirs.__name__, cls)
    theirs.register(named)
    with contextlib.suppress(ImportError):  # Earlier releases of onnx take a second Conv by default.
        for faster in importlib.import_module("onnx.reference.ops_optimized").optimized_operators:
            if (faster.op_domain, faster.__name__) == cls.kernel_name:
                faster.register(named)
    return named
