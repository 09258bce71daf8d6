"""ONNX's backend suite, in both precisions. The exceptions are strict: a listed case that passes fails the test."""

from functools import partial

import onnx.defs
import pytest

import backend_cases
from lockstep import _core

# The stored outputs change between releases, as the specification is corrected.
if onnx.defs.onnx_opset_version() != _core.newest_opset(""):
    pytest.skip("the engine is built on another release of onnx", allow_module_level=True)

EXCEPTIONS = backend_cases.exceptions()


def groups():
    """A test for each case would take longer to collect and report than to run."""
    for kind in backend_cases.KINDS:
        cases = backend_cases.cases(kind)
        if not cases:
            yield pytest.param([], id=kind, marks=pytest.mark.skip("run tools/fetch_pytorch_cases.py for this set"))
        by_key = {}
        for case in cases:
            key = {"node": case.operator[:1], "real": case.name}.get(kind, "all")
            by_key.setdefault(key, []).append(case)
        yield from (pytest.param(group, id=f"{kind}-{key}") for key, group in by_key.items())


@pytest.mark.parametrize("precision", ["native", "exact"])
@pytest.mark.parametrize("cases", list(groups()))
def test_cases_pass_unless_listed(cases, precision):
    run = partial(backend_cases.run_lockstep, exact=precision == "exact")
    problems = []
    for case in cases:
        if precision not in EXCEPTIONS.get(case.name, ([], ""))[0]:
            if reason := backend_cases.failure(case, run):
                problems.append(f"{case.name}: {reason[:400]}")
        elif not any(backend_cases.failure(case, run) for _ in range(5)):  # A random case may pass once by chance.
            problems.append(f"{case.name} passes, but is listed in backend_exceptions.json")
    assert not problems, "\n".join(problems)


def test_every_exception_is_a_case():
    assert set(EXCEPTIONS) <= {case.name for case in backend_cases.all_cases()}
