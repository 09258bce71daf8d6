"""An offline optimiser as a runtime. The tool rewrites the model in its worker, and our engine runs the copy."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lockstep import _core
from lockstep._model import interface
from lockstep._model.outline import Outline
from lockstep._process.inside import scratch_folder
from lockstep.errors import LimitError, LockstepError, UnsupportedError
from lockstep.runtimes.base import Runtime, RuntimeFailure, Session, count_option
from lockstep.runtimes.front import Front, load


@contextlib.contextmanager
def _as_refusal(lead: str) -> Iterator[None]:
    """What the engine itself lacks, or is not allowed, is no fault of the tool."""
    try:
        yield
    except LimitError:
        raise
    except UnsupportedError as error:
        raise UnsupportedError(f"Lockstep's engine must run the model to judge an optimiser on it: {error}") from error
    except LockstepError as error:
        raise RuntimeFailure("refused", f"{lead}: {error}") from error


def _form_of(value: Any) -> Any:
    """As little of a tensor or a sequence as shows its element type and its rank."""
    if isinstance(value, list):
        return [_form_of(value[0])] if value and isinstance(value[0], np.ndarray) else None
    return value[(slice(0),) * value.ndim + (...,)] if isinstance(value, np.ndarray) else None


class Copy:
    """What the tool has made of a model."""

    def __init__(self, folder: tempfile.TemporaryDirectory[str], path: str) -> None:
        self._folder = folder  # The weights are mapped from it.
        with _as_refusal("its copy is not valid ONNX"):
            try:
                self.model = _core.load_model(path)
            except LockstepError as error:
                raise type(error)(str(error).replace(f"{path}: ", "")) from None

    @functools.cached_property
    def outline(self) -> Outline:
        return Outline(self.model)

    def close(self) -> None:
        self._folder.cleanup()


class _PlainSession(Session):
    """With optimisation off, the tool is left out."""

    def __init__(self, model: _core.Model, threads: int, lead: str = "Lockstep's engine cannot run it") -> None:
        self._lead = lead
        with _as_refusal(lead):
            self._engine = _core.Engine(model, threads=threads, optimize=False)

    def run(self, feeds: dict[str, Any], names: Sequence[str] = ()) -> list[Any]:
        with _as_refusal(self._lead):
            return list(self._engine.run(feeds, names, narrow=True))


class _CopySession(Session):
    """Runs the copy in the original's place.

    It does without the inputs that the copy has lost, so that the values are judged all the same. Such a loss is a
    finding of the whole model, which `lockstep._check.losses` makes: a part of a model has inputs that no user feeds.
    """

    def __init__(self, runtime: RewritingRuntime, source: bytes | str, disabled: Sequence[str]) -> None:
        self._rewrite = functools.partial(runtime.rewrite, source, disabled)
        self._threads = runtime.threads
        self._original = load(source)
        self._copy: Copy | None = None
        self._plain: _PlainSession | None = None
        self._defaults: dict[str, bytes] = {}

    def run(self, feeds: dict[str, Any]) -> list[Any]:
        copy = self._copy_for(feeds)
        self._plain = self._plain or _PlainSession(copy.model, self._threads, "its copy does not run")
        inputs, names = set(copy.model.input_names), self._original.output_names
        outputs = self._plain.run({name: value for name, value in feeds.items() if name in inputs}, names)
        before, after = _core.declared_types(self._original, True), _core.declared_types(copy.model, True)
        for name, value in zip(names, outputs):
            if interface.fits(value, before[name]) and not interface.fits(value, after[name]):
                raise RuntimeFailure(
                    "refused", f"its copy declares the output '{name}' as {after[name]}, but gives {[*value.shape]}"
                )
        return outputs

    def _copy_for(self, feeds: dict[str, Any]) -> Copy:
        """Where the tool freezes a default that these feeds override, it gets the fed value to freeze."""
        copy = self._copy or self._make(feeds, {})
        overridden = (feeds.keys() & set(self._original.input_names)) - set(self._original.required_input_names)
        inputs = set(copy.model.input_names)
        frozen = [name for name in overridden if name not in inputs or not interface.is_read(copy.outline, name)]
        defaults = {name: _core.serialize_value(feeds[name], name) for name in frozen}
        return copy if defaults == self._defaults else self._make(feeds, defaults)

    def _make(self, feeds: dict[str, Any], defaults: dict[str, bytes]) -> Copy:
        def forms_of(names: list[str]) -> dict[str, Any]:
            outputs = _PlainSession(self._original, self._threads).run(feeds)
            values = {**feeds, **dict(zip(self._original.output_names, outputs))}
            return {name: form for name in names if (form := _form_of(values.get(name))) is not None}

        self.close()
        self._defaults = defaults
        return self._keep(self._rewrite(defaults, forms_of))

    def _keep(self, copy: Copy) -> Copy:
        outputs = set(copy.model.output_names)
        breach = _core.breach_of_standard(copy.model)
        if breach and not _core.breach_of_standard(self._original):
            complaint = f"is not valid ONNX: {breach}"
        elif lacking := [name for name in self._original.output_names if name not in outputs]:
            complaint = f"lacks the output '{lacking[0]}'"
        else:
            self._copy = copy
            return copy
        copy.close()
        raise RuntimeFailure("refused", f"its copy {complaint}")

    def close(self) -> None:
        copy, self._copy, self._plain = self._copy, None, None
        if copy is not None:
            copy.close()


class RewritingRuntime(Front):
    """Puts the engine behind the adapter of an optimiser."""

    def __init__(self, adapter: Runtime, options: Mapping[str, str], skipped: Sequence[str] = ()) -> None:
        super().__init__(adapter)
        self.threads = count_option("threads", options.get("threads", "0"))
        self._options = options
        self._skipped = skipped

    def rewrite(
        self,
        source: bytes | str,
        disabled: Sequence[str] = (),
        defaults: dict[str, bytes] | None = None,
        forms_of: Callable[[list[str]], dict[str, Any]] = lambda _: {},
    ) -> Copy:
        """The tool's copy, which is to be closed. The last two arguments are as the adapters' `_Rewriting` has them."""
        folder = scratch_folder()
        try:
            path = os.path.join(folder.name, "copy.onnx")
            request = {"path": path, "defaults": defaults or {}}
            with self.adapter.prepare(source, disabled=[*self._skipped, *disabled]) as session:
                if lacking := session.run(request):
                    session.run({**request, "forms": forms_of([name.item() for name in lacking])})
            return Copy(folder, path)
        except BaseException:
            folder.cleanup()
            raise

    def without(self, passes: Sequence[str]) -> RewritingRuntime:
        """The same tool, in the same worker, with these passes skipped. It is not to be closed."""
        return RewritingRuntime(self.adapter, self._options, [*self._skipped, *passes])

    def prepare(
        self, model: bytes | str, *, optimize: bool = True, level: str | None = None, disabled: Sequence[str] = ()
    ) -> Session:
        if optimize and level != "off":
            return _CopySession(self, model, disabled)
        return _PlainSession(load(model), self.threads)

    def rewrites(self) -> list[str]:
        return [name for name in self.adapter.rewrites() if name not in self._skipped]

    def with_options(self, options: Mapping[str, str]) -> Runtime | None:
        other = self.adapter.with_options(options)
        return other and RewritingRuntime(other, {**self._options, **options}, self._skipped)

    def repro_source(self, *, optimize: bool) -> str:
        return self.adapter.repro_source(optimize=optimize)

    def session_repro_source(self) -> str:
        return self.adapter.session_repro_source()
