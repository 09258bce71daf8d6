"""What the mobile adapters share: their session, their options and the source of their reproducers."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import sys
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any, ClassVar

from lockstep.errors import LockstepError
from lockstep.runtimes import timing
from lockstep.runtimes.adapters.mobile.boundary import ACROSS_OUTPUTS, CannotPass, Network, Runner, with_copied_outputs
from lockstep.runtimes.base import (
    AdapterError,
    Runtime,
    Session,
    count_option,
    did_you_mean,
    reject_unknown_options,
    reject_variant,
)

_ADAPTERS = "lockstep.runtimes.adapters."


@contextlib.contextmanager
def _own_errors() -> Iterator[None]:
    try:
        yield
    except CannotPass as error:
        raise AdapterError(str(error)) from error


class _MobileSession(Session):
    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        with _own_errors():
            return self._runner.run(feeds)

    def seconds(self, feeds: dict[str, Any], repeats: int) -> float:
        with _own_errors():
            inputs = self._runner.ready_for(feeds)  # Converting is no part of a run.
            return timing.seconds(functools.partial(self._runner.network.run, inputs), repeats)


class MobileRuntime(Runtime):
    """Its optimisation is the switches that the runtime and its converter offer. The rest cannot be turned off.

    The module of a subclass holds its `Network` too, and all of the module but the subclass goes into reproducers.
    """

    network_type: ClassVar[type[Network]]
    switches: ClassVar[tuple[str, ...]] = ()
    choices: ClassVar[Mapping[str, tuple[str, ...]]] = {}
    """The options of its own, each with its values. The first is the runtime's default."""

    def __init__(self) -> None:
        self.configure("", {})

    def configure(self, variant: str, options: Mapping[str, str]) -> None:
        reject_variant(self.name, variant)
        reject_unknown_options(self.name, options, known=["threads", *["disable"] * bool(self.switches), *self.choices])
        self._threads = count_option("threads", options.get("threads", "0"))
        self._disabled = {word.strip() for word in options.get("disable", "").split(",")} - {""}
        for word in sorted(self._disabled - set(self.switches)):
            raise LockstepError(
                f"the runtime '{self.name}' cannot disable '{word}': it has {', '.join(self.switches)}."
                + did_you_mean(word, self.switches)
            )
        self._chosen = {key: options.get(key, values[0]) for key, values in self.choices.items()}
        for key, text in self._chosen.items():
            if text not in self.choices[key]:
                raise LockstepError(f"the option '{key}' must be {' or '.join(self.choices[key])}, not '{text}'")

    def settings(self, level: str | None, disabled: Sequence[str]) -> dict[str, Any]:
        """The keywords of the network."""
        off = [name for name in self.switches if level == "off" or name in disabled or name in self._disabled]
        return {"threads": self._threads, "disabled": off, **self._chosen}

    def rewrites(self) -> list[str]:
        return [name for name in self.switches if name not in self._disabled]

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        with _own_errors():
            settings = self.settings(level if optimize else "off", disabled)
            return _MobileSession(Runner(self.network_type, model, **settings))

    @abstractmethod
    def loading_lines(self, settings: dict[str, Any]) -> str:
        """How a user converts and loads a model with these settings."""

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        settings = self.settings(level, disabled)
        if ACROSS_OUTPUTS not in settings["disabled"]:
            return self.loading_lines(settings)
        saving = f'onnx.save(with_copied_outputs(onnx.load(model_path), {self.network_type.copy_steps}), "model.onnx")'
        return "\n".join([inspect.getsource(with_copied_outputs), saving, self.loading_lines(settings)])

    def repro_source(self, *, optimize: bool) -> str:
        return self._script("run(model_path, feeds)", "runner.run(feeds)", None if optimize else "off")

    def session_repro_source(self) -> str:
        return self._script("run_in_turn(model_path, sets)", "[runner.run(feeds) for feeds in sets]", None)

    def _script(self, signature: str, result: str, level: str | None) -> str:
        keywords = ", ".join(f"{key}={value!r}" for key, value in self.settings(level, ()).items())
        return (
            f"{_standalone_source(sys.modules[self.network_type.__module__])}\n\n\n"
            f"def {signature}:\n"
            f"    runner = Runner({self.network_type.__name__}, model_path, {keywords})\n"
            f"    return {result}\n"
        )


@functools.lru_cache(maxsize=None)
def _standalone_source(module: ModuleType) -> str:
    """The module up to its adapter, after the helper modules that it needs, and with no import of Lockstep."""
    imports: dict[str, None] = {}
    bodies: dict[str, str] = {}

    def add(module: ModuleType) -> None:
        source = inspect.getsource(module)
        statements = ast.parse(source).body[1:]
        start = 0
        while isinstance(statement := statements.pop(0), (ast.Import, ast.ImportFrom)):
            start, origin = statement.end_lineno or 0, getattr(statement, "module", None) or ""
            if origin.startswith(_ADAPTERS) and origin != __name__:
                add(sys.modules[origin])
            elif not origin.startswith(("lockstep", "__future__")):
                imports[str(ast.get_source_segment(source, statement))] = None
        adapters = [each for each in statements if isinstance(each, ast.ClassDef) and _is_adapter(module, each.name)]
        end = adapters[0].lineno - 1 if adapters else None
        bodies.setdefault(module.__name__, "\n".join(source.splitlines()[start:end]).strip())

    add(module)
    return "\n\n\n".join(["\n".join(sorted(imports, key=lambda line: (line[0] == "f", line))), *bodies.values()])


def _is_adapter(module: ModuleType, name: str) -> bool:
    return issubclass(getattr(module, name), MobileRuntime)
