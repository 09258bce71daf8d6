"""Writes the backend suite as test-case folders, for `lockstep replay` and for the C++ tests (LOCKSTEP_TEST_CASES)."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "python"))

import backend_cases
from lockstep.cases import export_as_test_case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--all", action="store_true", help="include the real models, and the cases that are excepted")
    options = parser.parse_args()
    cases = backend_cases.all_cases()
    if not options.all:
        cases = [case for case in cases if case.kind != "real" and case.name not in backend_cases.exceptions()]
    for case in cases:
        model, data_sets = case.load()
        for number, (feeds, outputs) in enumerate(data_sets):
            name = case.name.removeprefix("test_")
            export_as_test_case(model, feeds, outputs, name, options.folder / case.kind, append=number > 0)
    print(f"Wrote {len(cases)} cases under {options.folder}")


if __name__ == "__main__":
    main()
