"""What a model may hold beyond plain nodes: functions, sparse weights, every element type, and control flow."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from onnx.parser import parse_model

from lockstep import Evaluator, LockstepError, backend, from_array_extended

X = np.array([1, -2, 3], np.float32)
HEAD = '<ir_version: 10, opset_import: ["" : 18, "custom" : 1]>'
FUNCTION = '<domain: "custom", opset_import: ["" : 18, "custom" : 1]>'

pytestmark = pytest.mark.parametrize("exact", [False, True], ids=["native", "exact"])


def assert_like_onnxruntime(model, feeds, exact):
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    for got, right in zip(backend.run_model(model, feeds, exact=exact), expected, strict=True):
        assert_allclose(got, right, rtol=1e-6, strict=True)


def test_nested_functions_with_linked_and_default_attributes(exact):
    model = parse_model(f"""{HEAD} g (float[3] x, bool c) => (float[3] a, float[3] b, float[3] d) {{
        a = custom.Outer <k = 3.0> (x, c)  b = custom.Outer(x, c)  d = custom.Inner(x)}}
        {FUNCTION} Inner <slope> (x) => (y) {{y = LeakyRelu <alpha: float = @slope> (x)}}
        {FUNCTION} Outer <k: float = 0.5> (x, c) => (y) {{
            y = If(c) <then_branch = t () => (r) {{r = custom.Inner <slope: float = @k> (x)}},
                       else_branch = e () => (s) {{s = Neg(x)}}>}}""")
    got = Evaluator(model, exact=exact).run(None, {"x": X, "c": np.array(True)})
    assert_allclose(got, [[1, -6, 3], [1, -1, 3], [1, -0.02, 3]], rtol=1e-6)


def test_overloads_are_told_apart(exact):
    model = parse_model(f"""{HEAD} g (float[3] x) => (float[3] a, float[3] b) {{a = custom.F(x)  b = custom.F(x)}}
        {FUNCTION} F (x) => (y) {{y = Neg(x)}}  {FUNCTION} F (x) => (y) {{y = Relu(x)}}""")
    model.functions[1].overload = model.graph.node[0].overload = "other"
    assert_array_equal(Evaluator(model, exact=exact).run(None, {"x": X}), [X.clip(0), -X])


def test_a_function_may_be_called_with_fewer_inputs_and_outputs(exact):
    model = parse_model(f"""{HEAD} g (float[3] x) => (float[3] y) {{y = custom.F(x)}}
        {FUNCTION} F (x, low) => (y, z) {{y = Clip(x, low)  z = Neg(x)}}""")
    assert_array_equal(backend.run_model(model, X, exact=exact), [X])


def test_a_recursive_function_is_refused(exact):
    model = parse_model(
        f"{HEAD} g (float x) => (float y) {{y = custom.F(x)}} {FUNCTION} F (x) => (y) {{y = custom.F(x)}}"
    )
    with pytest.raises(LockstepError, match="nest more than"):
        Evaluator(model, exact=exact)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers(indices, exact):
    model = parse_model(f"{HEAD} g (float[3] x) => (float[2,3] y) {{y = Add(x, w)}}")
    values = numpy_helper.from_array(np.array([10, 20], np.float32), "w")
    sparse = helper.make_sparse_tensor(values, numpy_helper.from_array(np.array(indices)), [2, 3])
    model.graph.sparse_initializer.append(sparse)
    assert_like_onnxruntime(model, {"x": X}, exact)


@pytest.mark.parametrize("kind", sorted(set(TensorProto.DataType.keys()) - {"UNDEFINED"}))
def test_every_element_type_as_a_feed_and_as_a_weight(kind, exact):
    number = getattr(TensorProto, kind)
    dtype = helper.tensor_dtype_to_np_dtype(number)
    signed = dtype.kind in "ic" or (dtype.name.startswith(("int", "float", "bfloat")) and "e8m0" not in dtype.name)
    array = (
        np.array(["é", "", "b c"], object) if kind == "STRING" else np.array([1, -2 if signed else 2, 1]).astype(dtype)
    )
    assert_array_equal(numpy_helper.to_array(from_array_extended(array)), array, strict=True)
    weights = [numpy_helper.from_array(array, "raw"), helper.make_tensor("typed", number, [3], array)]
    node = helper.make_node("Concat", ["x", "raw", "typed"], ["y"], axis=0)
    infos = [[helper.make_tensor_value_info(name, number, [None])] for name in "xy"]
    model = helper.make_model(
        helper.make_graph([node], "g", *infos, weights), opset_imports=[helper.make_opsetid("", 21)]
    )
    assert_array_equal(backend.run_model(model, array, exact=exact).y, np.concatenate([array] * 3), strict=True)


def test_arrays_that_older_onnx_marks_by_a_field_name(exact):
    marked = np.array([56, 64], np.dtype((np.uint8, {"e4m3fn": (np.uint8, 0)})))
    tensor = from_array_extended(marked, "w")
    assert tensor == numpy_helper.from_array(np.array([1, 2], ml_dtypes.float8_e4m3fn), "w")
    node = helper.make_node("Constant", [], ["y"], value=tensor)
    assert Evaluator(node, exact=exact).run(None, {})[0].tolist() == [1, 2]


@pytest.mark.parametrize("trips", [1, 4, 9])
def test_control_flow_within_control_flow(trips, exact):
    model = parse_model(f"""{HEAD} g (int64 n, float[3] x) => (float[3] last, float[K,3] sums) <int64 five = {{5}}> {{
        yes = Constant <value = bool {{1}}> ()
        last, steps = Loop(n, yes, x) <body = b (int64 i, bool go, float[3] v)
                                          => (bool more, float[3] w, float[3] step) {{
            more = Less(i, five)
            w = If(more) <then_branch = t () => (float[3] p) {{p = Add(v, x)}},
                          else_branch = e () => (float[3] q) {{q = Neg(v)}}>
            step = Identity(w)}}>
        total, sums = Scan(x, steps) <num_scan_inputs = 1, body = s (float[3] a, float[3] row)
                                                            => (float[3] b, float[3] c) {{
            b = Add(a, row)  c = Identity(b)}}>}}""")
    assert_like_onnxruntime(model, {"n": np.array(trips), "x": X}, exact)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(("sum_axis", "last"), [(0, "Sub(d, l)"), (0, "Div(e, s)"), (1, "Sub(d, l)"), (0, "Sub(x, l)")])
def test_a_spelt_out_softmax_and_its_near_misses(dtype, sum_axis, last, exact):
    model = parse_model(f"""{HEAD} g (float[2,2] x) => (y) <int64[1] first = {{0}}, int64[1] axes = {{{sum_axis}}}> {{
        m = ReduceMax(x, first)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, axes)  l = Log(s)  y = {last}}}""")
    model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    feeds = {"x": np.array([[1, 2], [4, 1.5]], dtype)}
    plain = Evaluator(model, exact=True, optimized=False).run(None, feeds)
    assert_allclose(Evaluator(model, exact=exact).run(None, feeds), plain, atol=8 * np.finfo(dtype).eps)


class TestLooseModels:
    """Early exporters wrote these, and the checker refuses them."""

    def test_a_branch_reuses_an_outer_name(self, exact):
        model = parse_model("""<ir_version: 3, opset_import: ["" : 9]>
            g (bool[1] c, float[3] x) => (float[3] y, float[3] z) {
            y = If(c) <then_branch = t () => (float[3] y) {y = Neg(x)},
                       else_branch = e () => (float[3] x) {x = Relu(x)}>
            z = Identity(x)}""")
        with pytest.raises(onnx.checker.ValidationError):
            onnx.checker.check_model(model)
        prepared = backend.prepare(model, exact=exact)
        assert_array_equal(prepared.run([np.array([True]), X]), [-X, X])
        assert_array_equal(prepared.run([np.array([False]), X]), [X.clip(0), X])

    def test_a_trip_count_of_shape_one(self, exact):
        model = parse_model("""<ir_version: 3, opset_import: ["" : 9]>
            g (int64[1] n, bool[1] c, float[3] x) => (float[3] y) {
            y = Loop(n, c, x) <body = b (int64[1] i, bool[1] c, float[3] x) => (bool[1] c, float[3] y) {
                y = Add(x, x)}>}""")
        assert_array_equal(backend.run_model(model, [np.array([3]), np.array([True]), X], exact=exact).y, 8 * X)

    def test_a_body_lists_initializers_among_its_inputs(self, exact):
        model = parse_model("""<ir_version: 3, opset_import: ["" : 9]> g (int32 n, int32 x) => (int32 y) {
            y = Loop(n, , x) <body = b (int32 i, bool c, int32 v, int32 k) => (bool c, int32 w)
                <int32 i = {100}, int32 k = {10}> {t = Add(v, i)  w = Add(t, k)}>}""")
        assert backend.run_model(model, [np.int32(3), np.int32(0)], exact=exact).y == 33

    def test_nodes_are_out_of_order(self, exact):
        model = parse_model(f"{HEAD} g (float[3] x) => (float[3] y) {{y = Neg(r)  r = Relu(x)}}")
        assert_array_equal(backend.run_model(model, X, exact=exact).y, -X.clip(0))
