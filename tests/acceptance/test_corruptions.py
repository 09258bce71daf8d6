"""Ten thousand seeded corruptions of the published models give no crash, hang or traceback."""

import pytest

import corruptions
from graphs import needs_published


@needs_published
@pytest.mark.parametrize("first", range(0, 10_000, 1000))
def test_a_thousand_corruptions(first):
    results = list(corruptions.outcomes(range(first, first + 1000)))
    assert len(results) == 1000
    assert [result for result in results if result[1] in corruptions.FAULTS] == []
