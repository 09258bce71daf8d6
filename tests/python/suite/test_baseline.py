import pytest

from lockstep import LockstepError
from lockstep._report.grouping import Signature
from lockstep._suite.baseline import Baseline
from lockstep._suite.results import Cell, Column, Row, SuiteFinding, SuiteReport, gather_groups, unjudged


def cell(state):
    """`ok`, `lost`, `bad`, or a verdict, an operator or a dash, and perhaps a rewrite."""
    if state in ("ok", "lost", "bad"):
        return Cell("ok") if state == "ok" else unjudged("error" if state == "bad" else "incomplete", "why", "kind")
    verdict, operator, *rewrites = state.split()
    operators = () if operator == "-" else (operator,)
    return Cell(verdict, 1, [SuiteFinding(Signature("acme", verdict, None, operators, None, tuple(rewrites), None))])


def report(states, baseline=None):
    """Each model's digest is its key. Names and the runtime's version differ from the baseline's."""
    place = "new" if baseline else "old"
    rows = [Row(f"{place}/{digest}", digest, {"acme": cell(state)}) for digest, state in states.items()]
    fixed = baseline and Baseline(baseline).mark(rows)
    return SuiteReport([Column("acme", "acme", {}, place)], rows, gather_groups(rows), fixed)


@pytest.mark.parametrize(
    ("before", "after", "code", "fixed"),
    [
        pytest.param({"a": "wrong Conv"}, {"a": "wrong Conv"}, 0, [], id="known"),
        pytest.param({"a": "wrong Conv"}, {"a": "wrong Conv", "b": "wrong Conv"}, 0, [], id="in a further model"),
        pytest.param({"a": "wrong Conv"}, {"a": "wrong Conv", "b": "wrong Pad"}, 1, [], id="another bug"),
        pytest.param({"a": "wrong Conv", "b": "ok"}, {"a": "wrong Conv", "b": "wrong Conv"}, 1, [], id="regressed"),
        pytest.param({"a": "wrong Pad", "b": "failed -"}, {"a": "wrong Pad", "b": "wrong Pad"}, 0, [True], id="hidden"),
        pytest.param({"a": "wrong Conv Fuse"}, {"a": "wrong Conv FuseV2"}, 0, [], id="rewrite renamed"),
        pytest.param({"a": "wrong Conv"}, {"a": "ok"}, 0, [True], id="fixed"),
        pytest.param({"a": "wrong Conv", "b": "wrong Conv"}, {"a": "ok", "b": "wrong Conv"}, 0, [False], id="partly"),
        pytest.param({"a": "wrong Conv", "b": "ok"}, {"b": "ok"}, 0, [], id="removed is not fixed"),
        pytest.param({"a": "wrong Conv"}, {"a": "failed Conv"}, 1, [], id="refused is not fixed"),
        pytest.param({"a": "wrong Conv"}, {"a": "lost"}, 3, [], id="lost is not fixed"),
        pytest.param({"a": "bad"}, {"a": "bad"}, 0, [], id="known bad file"),
        pytest.param({"a": "bad"}, {"a": "bad", "b": "bad"}, 2, [], id="further bad file"),
    ],
)
def test_what_is_new(before, after, code, fixed):
    now = report(after, report(before))
    assert (now.exit_code(), [group.gone for group in now.fixed]) == (code, fixed)


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 1, "findings": []}', '{"kind": "suite", "format": 2}', "[" * 9999]
)
def test_a_bad_baseline_is_named(tmp_path, text):
    (tmp_path / "old.json").write_text(text)
    with pytest.raises(LockstepError, match=r"old\.json: "):
        Baseline(tmp_path / "old.json")
