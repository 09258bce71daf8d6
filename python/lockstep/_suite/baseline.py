"""What is new, and what is fixed, since an earlier report."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import Any

from lockstep._suite.results import FORMAT, Cell, Fixed, Row, SuiteFinding, SuiteReport
from lockstep.errors import LockstepError

# A runtime, a verdict, a cause, operators and a kind of failure: a group without what a release may reword or rename.
_Outline = tuple[str, str, str | None, tuple[str, ...], str | None]


@dataclass
class _Earlier:
    """One model on one runtime."""

    outlines: dict[str, _Outline]  # By the keys of its groups.
    judged: bool  # Whether a finding would have been seen.


def _outline(found: SuiteFinding) -> _Outline:
    s = found.signature
    return s.runtime, s.verdict, s.cause, s.operators, s.failure


def _hides_nodes(outline: _Outline) -> bool:
    return not outline[3] and outline[1] in ("failed", "unchecked", "error")


class Baseline:
    """An earlier report. A model is known by its contents, so it may move, and a runtime by its name alone."""

    def __init__(self, source: str | os.PathLike[str] | SuiteReport) -> None:
        label = "the baseline" if isinstance(source, SuiteReport) else os.fspath(source)
        try:
            if isinstance(source, SuiteReport):
                self._read(source.to_dict())
            else:
                with open(source, "rb") as file:
                    self._read(json.load(file))
        except OSError as error:
            raise LockstepError(f"{label}: {error.strerror or error}") from None
        except LockstepError as error:
            raise LockstepError(f"{label}: {error}") from None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise LockstepError(f"{label}: a baseline must be the whole JSON report of `lockstep suite`") from None

    def _read(self, report: dict[str, Any]) -> None:
        if report["kind"] == "suite" and report["format"] != FORMAT:
            raise LockstepError(f"it has the format {report['format']}, but this release reads {FORMAT}")
        self._titles = {str(group["key"]): str(group["title"]) for group in report["groups"]}
        outlines = {
            str(g["key"]): (g["runtime"] or "", g["verdict"], g["cause"], tuple(g["operators"]), g["failure"])
            for g in report["groups"]
        }
        hash(tuple(outlines.values()))  # Refuses lists where words belong.
        self._models: dict[tuple[str, str], _Earlier] = {}
        for model in report["models"]:
            for runtime, cell in model["results"].items():
                own = {found["group"]: outlines[found["group"]] for found in cell["findings"]}
                earlier = _Earlier(own, not any(map(_hides_nodes, own.values())))
                self._models[str(model["digest"] or model["name"]), runtime] = earlier

    def mark(self, rows: list[Row]) -> list[Fixed]:
        """Sets `new` on every finding, and returns what is fixed."""
        fixed: dict[str, list[str]] = {}
        present: set[str] = set()
        for row in rows:
            for runtime, cell in row.results.items():
                earlier = self._models.get((row.digest or row.name, runtime))
                for found in cell.findings:
                    found.new = self._is_new(found, earlier)
                    present.add(found.signature.key)
                for key, gone in _fates(cell, earlier).items():
                    if gone:
                        fixed.setdefault(key, []).append(row.name)
                    else:
                        present.add(key)
        return [
            Fixed(key, title, list(dict.fromkeys(fixed[key])), key not in present)
            for key, title in self._titles.items()
            if key in fixed
        ]

    def _is_new(self, found: SuiteFinding, earlier: _Earlier | None) -> bool:
        if earlier is not None and _outline(found) in earlier.outlines.values():
            return False
        # A model that was seen without it has regressed, even if other models had it. And a model that goes unjudged is
        # not excused by another that does.
        if (earlier is not None and earlier.judged) or not found.signature.runtime:
            return True
        return found.signature.key not in self._titles


def _fates(cell: Cell, earlier: _Earlier | None) -> dict[str, bool]:
    """For each group that a model had, whether it was now seen without it."""
    if earlier is None:
        return {}
    now = set(map(_outline, cell.findings))
    hidden = any(map(_hides_nodes, now))
    # A node that was wrong and is now refused has not been mended.
    blocked = {outline[3] for outline in now if outline[1] in ("wrong", "failed", "unchecked")}
    return {
        key: not (hidden or outline in now or outline[3] in blocked)
        for key, outline in earlier.outlines.items()
        if outline[1] != "unspecified"
    }
