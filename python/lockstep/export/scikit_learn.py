"""scikit-learn's estimators and pipelines, through skl2onnx."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np
import onnx
import skl2onnx
from skl2onnx.common import data_types
from sklearn import base, compose, pipeline
from sklearn.utils.validation import check_is_fitted

from lockstep._inputs.nesting import Inputs
from lockstep.errors import LockstepError
from lockstep.export import graphs
from lockstep.export.framework import DynamicAxes, Exported, Framework, Submodule
from lockstep.export.registry import register_framework

_TYPES = {
    "float32": data_types.FloatTensorType,
    "float64": data_types.DoubleTensorType,
    "int32": data_types.Int32TensorType,
    "int64": data_types.Int64TensorType,
    "bool": data_types.BooleanTensorType,
    "object": data_types.StringTensorType,
}


@register_framework
class ScikitLearn(Framework):
    """The input is one array named X; or, for a DataFrame, one column under each name."""

    name = "sklearn"
    packages = ("sklearn",)
    traces = False
    opset_is_a_ceiling = True
    dynamic_shapes: ClassVar[Any] = {0: "rows"}

    def build(self, subject: Any, params: Mapping[str, Any]) -> Any:
        if isinstance(subject, type) or not hasattr(subject, "fit"):
            raise LockstepError("the subject must be an estimator or a pipeline that has been fitted")
        check_is_fitted(subject)
        return super().build(subject, params)

    def entry(self, model: Any) -> Callable[..., Any] | None:
        return getattr(model, _methods(model, self.options)[0], None)

    def to_numpy(self, value: Any) -> np.ndarray[Any, Any] | None:
        if hasattr(value, "toarray"):
            value = value.toarray()
        elif hasattr(value, "to_numpy"):
            value = value.to_numpy()
        array = super().to_numpy(value)
        return array.astype(object) if array is not None and array.dtype.kind in "US" else array

    def arrange(self, model: Any, given: Any) -> Inputs | None:
        if isinstance(given, (tuple, list)) and len(given) == 1 and hasattr(given[0], "shape"):
            given = given[0] if isinstance(given, tuple) or np.ndim(given[0]) > 1 else given
        if isinstance(given, Mapping) and list(given) == ["X"]:
            given = given["X"]
        if given is None:
            raise LockstepError("an estimator needs inputs: pass some rows of X")
        if hasattr(given, "columns") and not all(isinstance(name, str) for name in given.columns):
            given = given.to_numpy()
        if isinstance(given, Mapping) or hasattr(given, "columns"):
            return Inputs(kwargs={name: self._array(given[name]).reshape(-1, 1) for name in given})
        return Inputs((self._array(given),), parameters=("X",))

    def _array(self, value: Any) -> np.ndarray[Any, Any]:
        array = self.to_numpy(np.array(value) if isinstance(value, (list, tuple)) else value)
        if array is None or not array.ndim or array.dtype.name not in _TYPES:
            kind = type(value).__name__ if array is None else f"{array.dtype}{list(array.shape)}"
            raise LockstepError(f"X must be rows of text or of {', '.join(list(_TYPES)[:-1])}, not {kind}")
        return array

    def run(self, model: Any, inputs: Inputs) -> Any:
        table = _table(inputs)
        try:
            return [getattr(model, method)(table.copy()) for method in _methods(model, self.options)]
        except ValueError as error:
            # Some estimators take only the width that they were fitted in.
            if "dtype mismatch" not in str(error) or all(x.dtype != np.float32 for x in inputs.tensors):
                raise
            return self.run_wide(model, inputs)

    def run_wide(self, model: Any, inputs: Inputs) -> Any:
        wide = inputs.filled(x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs.tensors)
        return self.run(model, wide)

    def export(self, model: Any, inputs: Inputs, opset: int | None, dynamic: DynamicAxes) -> Exported:
        types = [
            (name, _TYPES[x.dtype.name]([None if axis in axes else size for axis, size in enumerate(x.shape)]))
            for name, x, axes in zip(inputs.names, inputs.tensors, dynamic, strict=True)
        ]
        convert = functools.partial(skl2onnx.convert_sklearn, model, initial_types=types, target_opset=opset)
        # Scores are an array, as in scikit-learn, unless the user has options. Without probabilities they always are.
        defaults = (
            {"options": {"zipmap": False}} if base.is_classifier(model) and hasattr(model, "predict_proba") else {}
        )
        graph = convert(**{**defaults, **self.options})
        return Exported(graph, {type(part).__name__ for part in _parts(model)})

    def conform(self, model: Any, outputs: list[Any], graph: onnx.GraphProto) -> list[Any]:
        """skl2onnx gives one number per row as a column, and picks each number's width by the operator."""
        conformed = list(outputs)
        for k, (output, info) in enumerate(zip(outputs, graph.output, strict=False)):
            if info.type.HasField("sequence_type") and base.is_classifier(model):
                keys = [int(key) if isinstance(key, (bool, float)) else key for key in model.classes_.tolist()]
                rows = _both_scores(output, graph) if output.ndim == 1 else output
                conformed[k] = [dict(zip(keys, row, strict=False)) for row in rows.tolist()]
                continue
            dtype = graphs.element_type(info)
            labels = k == 0 and not base.is_regressor(model) and _methods(model, self.options)[0] == "predict"
            if dtype is not None and (dtype.kind == output.dtype.kind or _holds(dtype, output, labels)):
                output = output.astype(dtype)
            if output.ndim == 1 and len(info.type.tensor_type.shape.dim) == 2:
                # A RidgeClassifier's graph declares two columns, and then picks one.
                picked = any(info.name in node.output for node in graph.node if node.op_type == "ArrayFeatureExtractor")
                both = info.type.tensor_type.shape.dim[1].dim_value == 2 and not (labels or picked)
                output = _both_scores(output, graph) if both else output[:, None]
            conformed[k] = output
        return conformed

    def submodules(self, model: Any, inputs: Inputs) -> Iterable[Submodule]:
        # A step's input takes the width that it has in the graph.
        width = np.float64 if any(x.dtype == np.float64 for x in inputs.tensors) else np.float32
        for name, step, table in _steps(model, _table(inputs)):
            given = self.arrange(step, table)
            assert given is not None
            yield Submodule(
                name, step, given.filled(x.astype(width) if x.dtype.kind == "f" else x for x in given.tensors)
            )


def _methods(model: Any, options: Mapping[str, Any]) -> list[str]:
    """Those whose results skl2onnx gives as outputs."""
    has = functools.partial(hasattr, model)
    if base.is_classifier(model):
        raw = any(isinstance(o, Mapping) and o.get("raw_scores") for o in _option_sets(options))
        return ["predict", "predict_proba" if has("predict_proba") and not raw else "decision_function"]
    if base.is_regressor(model):
        return ["predict"]
    if not has("predict"):
        return ["transform"]
    return ["predict", *[name for name in ("transform", "decision_function", "predict_proba") if has(name)][:1]]


def _both_scores(scores: np.ndarray[Any, Any], graph: onnx.GraphProto) -> np.ndarray[Any, Any]:
    """Of two classes, scikit-learn gives only the second's score. SVMClassifier keeps libsvm's opposite sign."""
    libsvm = any(node.op_type == "SVMClassifier" for node in graph.node)
    return np.stack([scores, -scores] if libsvm else [-scores, scores], axis=1)


def _option_sets(options: Mapping[str, Any]) -> list[Any]:
    """skl2onnx takes options for the model, or a dict of them by class or id."""
    given = options.get("options") or {}
    return [given, *given.values()]


def _holds(dtype: np.dtype[Any], output: np.ndarray[Any, Any], labels: bool) -> bool:
    """Labels become int64, and counts and indicators floats."""
    numeric = output.dtype.kind in "biuf" and dtype.kind == ("i" if labels else "f")
    return numeric and np.array_equal(output.astype(dtype), output)


def _table(inputs: Inputs) -> Any:
    if inputs.args:
        return inputs.args[0]
    import pandas

    return pandas.DataFrame({name: column[:, 0] for name, column in inputs.kwargs.items()})


def _steps(model: Any, table: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(model, pipeline.Pipeline):
        steps = [(name, step) for name, step in model.steps if hasattr(step, "fit")]
        for name, step in steps:
            yield name, step, table
            if step is not steps[-1][1]:
                table = step.transform(table)
    elif isinstance(model, pipeline.FeatureUnion):
        yield from ((name, step, table) for name, step in model.transformer_list if hasattr(step, "fit"))
    elif isinstance(model, compose.ColumnTransformer):
        from sklearn.utils import _safe_indexing

        for name, step, columns in model.transformers_:
            if hasattr(step, "fit"):
                yield name, step, _safe_indexing(table, columns, axis=1)


def _parts(model: Any) -> Iterator[Any]:
    yield model
    yield from (value for value in model.get_params(deep=True).values() if hasattr(value, "fit"))
