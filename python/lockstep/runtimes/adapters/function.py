"""A plain function as a runtime."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Sequence
from typing import Any

from lockstep.runtimes.adapters.defaults import load_proto
from lockstep.runtimes.base import Runtime, Session


class _FunctionSession(Session):
    def __init__(self, function: Callable[..., Any], model: bytes | str, optimize: bool) -> None:
        self._function = function
        self._model = model
        self._optimize = optimize

    def run(self, feeds: dict[str, Any]) -> Any:
        # The function may edit the model or the feeds, so each call gets its own.
        model = load_proto(self._model)
        expected = len(model.graph.output)
        outputs = self._function(model, copy.deepcopy(feeds), self._optimize)
        if isinstance(outputs, (list, tuple)) and len(outputs) != expected:
            raise ValueError(f"the function returned {len(outputs)} outputs, but the model has {expected}")
        return outputs


class FunctionRuntime(Runtime):
    """Calls `function(model: onnx.ModelProto, feeds: dict, optimize: bool) -> list`.

    One that always optimises says so with the attribute `can_disable_optimization = False`. It may have
    `loads_slowly` too.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.name = getattr(function, "__name__", type(function).__name__)
        self.can_disable_optimization = bool(getattr(function, "can_disable_optimization", True))
        self.loads_slowly = bool(getattr(function, "loads_slowly", False))

    def version(self) -> str:
        package = str(getattr(self._function, "__module__", "")).partition(".")[0]
        return str(getattr(sys.modules.get(package), "__version__", "unknown"))

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        return _FunctionSession(self._function, model, optimize)

    def repro_source(self, *, optimize: bool) -> str:
        module = getattr(self._function, "__module__", "__main__")
        name = getattr(self._function, "__name__", "")
        if module == "__main__" or getattr(sys.modules.get(module), name, None) is not self._function:
            return ""
        return (
            "def run(model_path, feeds):\n"
            "    import onnx\n"
            f"    from {module} import {name} as function\n\n"
            f"    return function(onnx.load(model_path), feeds, {optimize})\n"
        )

    def session_repro_source(self) -> str:
        run = self.repro_source(optimize=True)
        return (
            run
            and f"{run}\n\ndef run_in_turn(model_path, sets):\n    return [run(model_path, each) for each in sets]\n"
        )
