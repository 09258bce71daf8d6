"""What other programs accept, and Lockstep reads as they do."""

from collections import UserDict
from types import MappingProxyType

import numpy as np
import onnx.parser
import pytest
from onnx.reference.op_run import OpRun

import lockstep
from graphs import normal, summary


class Row(dict):
    """It is a dict in name only, as is the one in skl2onnx's tests."""

    def __init__(self, entries):
        self.items = entries.items


@pytest.mark.parametrize("mapping", [Row, UserDict, MappingProxyType])
def test_any_mapping_is_a_map(mapping):
    class ZipMap(OpRun):
        op_domain = "ai.onnx.ml"

        def _run(self, x, classlabels_int64s=None, classlabels_strings=None):
            return ([mapping(dict(zip(classlabels_int64s, row, strict=True))) for row in x],)

    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 18, "ai.onnx.ml": 1]>
        g (map(string, float) m) => (seq(map(int64, float)) y) {
            x = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(m)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [3, 4]>(x) }""")
    evaluator = lockstep.Evaluator(model, new_ops=[ZipMap])
    assert evaluator.run(None, {"m": mapping({"b": 0.75, "a": 0.25})}) == [[{3: 0.25, 4: 0.75}]]


@pytest.mark.parametrize("call", ["com.microsoft.Gelu", "ai.onnx.ml.Binarizer"])
def test_a_domain_that_onnx_runtime_imports_by_itself_is_judged(call):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float[8] x) => (float[8] y) {{ y = {call}(x) }}'
    )
    assert summary(lockstep.check(model, {"x": normal(8)})) == []
    assert lockstep.check(model, {"x": normal(8)}, outputs={"y": np.full(8, 5, np.float32)}).verdict == "wrong"
