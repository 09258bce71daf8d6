"""Any program as a runtime. For each run it gets a new folder with the model and the inputs, and adds the outputs."""

from __future__ import annotations

import functools
import inspect
import os
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx

from lockstep.errors import LimitError, LockstepError
from lockstep.runtimes.adapters import command_folder, narrow_types
from lockstep.runtimes.adapters.command_program import Program
from lockstep.runtimes.base import Runtime, RuntimeFailure, Session, reject_unknown_options

_STALE_ADVICE = (
    "Use a new folder on the device for each run, named after the one that the program is given. "
    "If the device's clock is behind, copy the outputs without their times"
)
_RUN_SOURCE = """

PROGRAM = os.environ.get("LOCKSTEP_PROGRAM", {program!r})


def run(model_path, feeds, data_set=0):
    model = onnx.load(model_path)

    def expected(index):
        path = Path(model_path).parent / f"test_data_set_{{data_set}}" / f"output_{{index}}.pb"
        return onnx.numpy_helper.to_array(onnx.load_tensor(str(path))) if path.exists() else None

    with new_folder() as folder:
        onnx.save(model, str(folder / "model.onnx"))
        began = write_request(folder, model.graph, feeds, {form!r})
        program = subprocess.Popen([PROGRAM, str(folder), *{settings!r}], start_new_session=True)
        ender = ["sh", "-c", 'read _; kill -9 "-$0" 2>/dev/null', str(program.pid)]  # For when this script ends first.
        with subprocess.Popen(ender, stdin=subprocess.PIPE, start_new_session=True):
            status = program.wait()
        if status:
            raise SystemExit(f"the program ended with status {{status}}")
        try:
            return read_outputs(folder, model.graph, began, expected)
        except (BadOutput, StaleOutput) as error:
            raise SystemExit(str(error)) from None
"""
_IN_TURN_SOURCE = """

def run_in_turn(model_path, sets):
    return [run(model_path, feeds, number) for number, feeds in enumerate(sets)]
"""


class _CommandSession(Session):
    def __init__(self, model: bytes | str, program: Program, form: str, settings: list[str]) -> None:
        self._model = model
        self._program = program
        self._form = form
        self._settings = settings
        whole = onnx.load_from_string(Path(model).read_bytes() if isinstance(model, str) else model).graph
        self._graph = onnx.GraphProto(input=whole.input, output=whole.output)
        for weight in whole.initializer:
            self._graph.initializer.add(name=weight.name)
        narrow_types.refuse_if_onnx_lacks(self._graph)

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        right_outputs = functools.lru_cache(maxsize=None)(lambda: self._right_outputs(feeds))
        try:
            with command_folder.new_folder() as folder:
                self._write_model(folder / "model.onnx")
                began = command_folder.write_request(folder, self._graph, feeds, self._form)
                self._program.run(str(folder), self._settings)
                if not folder.is_dir():
                    raise command_folder.BadOutput("the program removed its folder, which should hold the outputs")
                return list(command_folder.read_outputs(folder, self._graph, began, lambda i: right_outputs()[i]))
        except command_folder.BadOutput as error:
            raise RuntimeFailure("refused", str(error)) from None
        # Neither of these says anything of the runtime, so they end the check.
        except command_folder.StaleOutput as error:
            raise LimitError(f"'{self._program.spelling}' gave stale outputs: {error}. {_STALE_ADVICE}") from None
        except OSError as error:
            raise LimitError(f"cannot use a folder under {tempfile.gettempdir()}: {error.strerror or error}") from None

    def _write_model(self, path: Path) -> None:
        """Always a copy, which the program may change. It holds its weights, unless they pass 2 GiB."""
        if isinstance(self._model, bytes):
            path.write_bytes(self._model)
            return
        from lockstep import _core

        if len(_core.model_files(self._model)) == 1:
            shutil.copyfile(self._model, path)
        else:
            _core.load_model(self._model).save(str(path))

    def _right_outputs(self, feeds: dict[str, Any]) -> list[Any]:
        """They only lend their types and shapes to raw files, which state none."""
        from lockstep import _core

        try:
            source = self._model
            model = _core.parse_model(source) if isinstance(source, bytes) else _core.load_model(source)
            return _core.Engine(model, threads=1).run(feeds)
        except LockstepError:
            return [None] * len(self._graph.output)


class Command(Runtime):
    """`command:PATH`."""

    loads_slowly = True

    def configure(self, variant: str, options: Mapping[str, str]) -> None:
        self._program = Program(variant)
        self._described = self._program.describe()
        reject_unknown_options(f"{self.name}:{variant}", options, known=self._described.options)
        self._options = [f"{key}={text}" for key, text in options.items()]
        self.can_disable_optimization = self._described.can_disable_optimization

    def version(self) -> str:
        return self._described.version

    def levels(self) -> list[str]:
        return list(self._described.levels)

    def rewrites(self) -> list[str]:
        return list(self._described.rewrites)

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        source = os.path.abspath(model) if isinstance(model, str) else model
        return _CommandSession(source, self._program, self._described.inputs, self._settings(optimize, level, disabled))

    def workaround(self, level: str | None, disabled: Sequence[str]) -> str:
        return f"# Run the program as it does with {shlex.join(self._settings(level != 'off', level, disabled))}"

    def repro_source(self, *, optimize: bool) -> str:
        helpers = inspect.getsource(command_folder).split('"""', 2)[2].strip()
        call = {"program": self._program.path, "form": self._described.inputs, "settings": self._settings(optimize)}
        return f"import os\n{helpers}\n{_RUN_SOURCE.format(**call)}"

    def session_repro_source(self) -> str:
        return self.repro_source(optimize=True) + _IN_TURN_SOURCE

    def environment(self) -> dict[str, str]:
        return {"Build": self._described.build} if self._described.build else {}

    def _settings(self, optimize: bool, level: str | None = None, disabled: Sequence[str] = ()) -> list[str]:
        """The arguments that follow the folder. A program gets only those that it has said it takes."""
        if not optimize:
            return ["optimize=0"] * self.can_disable_optimization + self._options
        return [f"level={level}"] * bool(level) + [f"disable={','.join(disabled)}"] * bool(disabled) + self._options
