"""The interface behind which a framework sits."""

from __future__ import annotations

import abc
import contextlib
import copy
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lockstep._inputs.nesting import Inputs
from lockstep.errors import LockstepError
from lockstep.export.tracing import Trace

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class Dim:
    """A dynamic dimension. Those of one name have one size, which is between `min` and `max`.

    A name that is arithmetic on other names, such as `past + seq`, follows their sizes.
    """

    name: str
    min: int = 1
    max: int | None = None
    named: bool = field(default=True, compare=False, repr=False)
    """False if the name was made up, so that it may be one with a dimension of another tensor."""


DynamicAxes = Sequence[Mapping[int, Dim]]
"""For each of `Inputs.tensors`, its dynamic axes, none of them negative."""


@dataclass
class Exported:
    """What an exporter made."""

    model: onnx.ModelProto
    """Its inputs are `Inputs.tensors`, under `Inputs.names` or else in order. Only named ones may be missing."""
    operators: Collection[str] = ()
    """The operators in the framework's saved program, under each name that a user may know them by."""


@dataclass
class Submodule:
    """One call of a layer inside another."""

    name: str
    """Its path from the model that was walked, such as `blocks.0`."""
    model: Any
    inputs: Inputs


@dataclass
class Framework(abc.ABC):
    """One framework with one of its exporters. Only `run` and `export` must be written.

    A "model" is whatever `build` returns. What `run` and `export` raise becomes the reason of a finding.
    """

    name: ClassVar[str] = ""
    packages: ClassVar[tuple[str, ...]] = ()
    """The packages whose classes, functions and tensors belong to this framework."""
    exporters: ClassVar[tuple[str, ...]] = ()
    """The exporters or program formats to choose from. The first is the default."""
    traces: ClassVar[bool] = True
    """Whether the exporter runs the model on the inputs. If not, it cannot freeze them, and no others are made up."""
    opset_is_a_ceiling: ClassVar[bool] = False
    """Whether the exporter documents that it gives the oldest opset that will do, up to the one asked for."""
    dynamic_shapes: ClassVar[Any] = None
    """What is dynamic unless the user says otherwise."""

    exporter: str = ""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Passed through to the exporter."""
    gpu: bool = False
    """Whether to run on a GPU. It is set only if the user asked for one and `has_gpu` says so."""

    @classmethod
    def recognises(cls, subject: Any) -> bool:
        """Whether a layer, a class, a function or a tensor is of this framework."""
        owners = inspect.getmro(subject if isinstance(subject, type) else type(subject))
        modules = [owner.__module__ for owner in owners]
        modules.append(subject.__name__ if inspect.ismodule(subject) else getattr(subject, "__module__", None) or "")
        return any(f"{module}.".startswith(f"{package}.") for module in modules for package in cls.packages)

    @classmethod
    def available_exporters(cls) -> Sequence[str]:
        """Those of `exporters` that the installed version has."""
        return cls.exporters

    @classmethod
    def has_gpu(cls) -> bool:
        return False

    def seed(self, seed: int) -> None:  # noqa: B027
        """Seeds the framework's own generators. Those of Python and numpy are seeded already."""

    def keeping_random_state(self) -> contextlib.AbstractContextManager[object]:
        """Afterwards the generators that `seed` sets are as they were."""
        return contextlib.nullcontext()

    def build(self, subject: Any, params: Mapping[str, Any]) -> Any:
        """The model for a class and its keyword arguments, a function and its own, or an instance."""
        if isinstance(subject, type):
            return subject(**params)
        if params and not (inspect.isroutine(subject) or isinstance(subject, functools.partial)):
            raise LockstepError(
                f"an instance is built already, so it cannot take {', '.join(params)}; the exporter's go in options="
            )
        return functools.partial(subject, **params) if params else subject

    def entry(self, model: Any) -> Callable[..., Any] | None:
        """The function that a call of the model runs. It gives the inputs' names, and the source line."""
        return model if callable(model) else None

    def to_numpy(self, value: Any) -> np.ndarray[Any, Any] | None:
        """A copy of a tensor as an array, or None for what is no tensor."""
        return np.array(value) if isinstance(value, (np.ndarray, np.generic)) else None

    def opened(self, value: Any) -> Any:
        """For an argument that holds tensors but is no list, dict or dataclass: a nest of them, which `run` gets."""
        return value

    def copied(self, value: Any, memo: dict[int, Any]) -> Any:
        """A copy of an argument that is no tensor, which the model may then change. `memo` is that of `deepcopy`."""
        return copy.deepcopy(value, memo)

    def arrange(self, model: Any, given: Any) -> Inputs | None:
        """The call that the user's `inputs` stand for, if that is not for the usual rules to say."""
        return None

    @abc.abstractmethod
    def run(self, model: Any, inputs: Inputs) -> Any:
        """The outputs, nested in any way. It must leave the arrays in `inputs` as they are."""

    def run_wide(self, model: Any, inputs: Inputs) -> Any:
        """The outputs when computed in float64, which show how much the framework itself rounds; or None.

        It is asked for only where rounding in the graph does not explain a difference. If it raises, that is None.
        """
        return None

    @abc.abstractmethod
    def export(self, model: Any, inputs: Inputs, opset: int | None, dynamic: DynamicAxes) -> Exported:
        """Exports at that opset, or at the exporter's default. The graph's outputs are the leaves of what `run`
        returns, in order, less those that are None.
        """

    def operators(self, model: Any, inputs: Inputs) -> Iterable[str]:
        """More of `Exported.operators`, where finding them takes work. It is asked only if `ops=` needs them."""
        return ()

    def conform(self, model: Any, outputs: list[Any], graph: onnx.GraphProto) -> list[Any]:
        """The flat outputs in the form that the exporter documents for them, where that is not the framework's."""
        return outputs

    def in_training(self, model: Any) -> Sequence[str]:
        """The paths of the layers that are in training mode. The model itself has the path ""."""
        return ()

    def submodules(self, model: Any, inputs: Inputs) -> Iterable[Submodule]:
        """Runs the model, and returns each call of the layers one level down, with the inputs that it got."""
        return ()

    def in_mode(self, model: Any, *, training: bool) -> contextlib.AbstractContextManager[object]:
        """Puts all layers into training mode or out of it, for a while."""
        return contextlib.nullcontext()

    def trace(self, model: Any, inputs: Inputs, replaced: Mapping[int, np.ndarray[Any, Any]]) -> Trace | None:
        """Runs the model, and returns every value. Those at the places in `replaced` are replaced as it runs."""
        return None
