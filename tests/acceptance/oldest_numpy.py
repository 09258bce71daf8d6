"""A pytest plug-in for numpy 1.23, whose `assert_array_equal` lacks the `strict` that the tests use."""

import numpy as np

_loosely = np.testing.assert_array_equal


def _assert_array_equal(actual, desired, *args, strict=False, **options):
    if strict:
        actual, desired = np.asanyarray(actual), np.asanyarray(desired)
        assert (actual.shape, actual.dtype) == (desired.shape, desired.dtype)
    _loosely(actual, desired, *args, **options)


np.testing.assert_array_equal = _assert_array_equal
