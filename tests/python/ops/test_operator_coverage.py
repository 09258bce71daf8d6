"""The registry against onnx's own list of operators. A kernel with no error rule does not compile."""

from itertools import pairwise

import onnx.defs
import pytest

import operator_docs
from lockstep import _core

pytestmark = pytest.mark.skipif(
    onnx.defs.onnx_opset_version() != _core.newest_opset(""), reason="the engine is built on another release of onnx"
)


def test_every_version_of_every_operator_has_a_kernel():
    assert operator_docs.missing() == [("ai.onnx.preview.training", "Gradient", 1)]


def test_no_version_has_two_kernels():
    for operator, ranges in operator_docs.kernels().items():
        ordered = sorted(ranges, key=lambda served: served.start)
        assert all(one.stop <= later.start for one, later in pairwise(ordered)), operator


def test_the_page_is_current():
    assert operator_docs.PAGE.read_text() == operator_docs.render(), "run tools/operator_docs.py"
