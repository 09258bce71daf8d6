"""Lockstep's pytest plug-in.

pytest imports this in every run of every project, so it stands outside the package, which it loads only when used.
"""

from __future__ import annotations

import functools
import hashlib
import importlib
import os
import re
from collections.abc import Generator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("lockstep")
    group.addoption("--lockstep-runtime", metavar="NAME", help="the runtime to judge (default: onnxruntime)")
    group.addoption(
        "--lockstep-artifacts", metavar="DIR", help="keep each failed check here, as a test case with its HTML report"
    )


def pytest_configure(config: pytest.Config) -> None:
    if runtime := config.getoption("lockstep_runtime"):
        patch = pytest.MonkeyPatch()
        patch.setenv("LOCKSTEP_RUNTIME", runtime)
        config.add_cleanup(patch.undo)


class Lockstep:
    """The package, with its assertions beside its checks, and with the runtime of the command line as the default."""

    @property
    def runtime(self) -> str:
        return str(importlib.import_module("lockstep.testing").default_runtime())

    def __getattr__(self, name: str) -> Any:
        found = getattr(importlib.import_module("lockstep.testing" if name.startswith("assert_") else "lockstep"), name)
        if name not in ("check", "check_export"):
            return found

        @functools.wraps(found)
        def with_runtime(*args: Any, **kwargs: Any) -> Any:
            given_in_order = name == "check" and len(args) > 2
            return found(*args, **kwargs if given_in_order else {"runtime": self.runtime, **kwargs})

        return with_runtime


@pytest.fixture
def lockstep() -> Lockstep:
    """`assert_export`, `assert_model`, `check_export` and `check`, on the runtime that --lockstep-runtime names."""
    return Lockstep()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    report = (yield).get_result()
    root = item.config.getoption("lockstep_artifacts")
    if not (root and report.failed and call.excinfo and (save := _saver(call.excinfo.value))):
        return
    # Each test has its own folder, so xdist's workers share nothing.
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", item.name).strip("_")[:60]
    digest = hashlib.sha256(item.nodeid.encode(errors="replace")).hexdigest()[:8]
    try:
        folders = save(os.path.join(item.config.invocation_params.dir, root, f"{name}-{digest}"))
    except (OSError, ValueError) as error:
        report.sections.append(("lockstep", f"The failure could not be kept: {error}"))
    else:
        report.sections.append(("lockstep", "\n".join(f"Kept in {folder}" for folder in folders)))


def _saver(error: BaseException | None) -> Any:
    """A harness may wrap our failure in its own."""
    seen = set()
    while error is not None and id(error) not in seen and not hasattr(error, "save_artifacts"):
        seen.add(id(error))
        error = error.__cause__
    return getattr(error, "save_artifacts", None)
