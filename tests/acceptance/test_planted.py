"""Of 10,000 gross faults none exits 0 and 95% are `wrong`. Of 2,000 honest runs none is `wrong` and 95% exit 0."""

import os

import pytest

import planting


@pytest.mark.parametrize(("honest", "count"), [(False, 10_000), (True, 2_000)], ids=["faults", "honest"])
def test_no_verdict_is_false_and_nearly_all_are_right(honest, count):
    results = list(planting.outcomes(range(count), honest=honest, jobs=min(8, os.cpu_count() or 1)))
    assert len(results) == count
    assert not (lines := planting.shortfalls(results)), "\n".join(lines)
