"""The Evaluator, mostly against onnx.reference, whose place it takes."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.parser import parse_function, parse_graph, parse_model
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun, OpRunExpand
from onnx.reference.ops.op_if import If as ReferenceIf

from lockstep import Evaluator, LockstepError, cases

X = np.array([[1, -2], [3, 4]], np.float32)


def model_of(text, custom=1):
    return parse_model(f'<ir_version: 9, opset_import: ["" : 18, "custom" : {custom}]> {text}')


def function_of(text):
    return parse_function(f'<domain: "custom", opset_import: ["" : 18, "custom" : 1]> {text}')


CHAIN = model_of("g (float[N,2] x, float[2] w) => (float[N,2] y) <float[2] w = {10, 20}> {s = Add(x, w) y = Neg(s)}")
BRANCH = model_of("""g (bool c, float[N,2] x) => (float[N,2] y) {
    r = Relu(x)
    y = If(c) <then_branch = t () => (float[N,2] a) {a = Neg(r)}, else_branch = e () => (float[N,2] b) {b = Abs(r)}>
}""")


class Neg(OpRun):
    def _run(self, x):
        return (x + 100,)


def test_importing_the_package_imports_no_heavy_peer():
    code = "import lockstep.cases, sys; print({'onnx', 'onnxruntime', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


@pytest.mark.parametrize("form", ["proto", "bytes", "path", "str", "file", "graph"])
def test_takes_a_model_in_any_form(form, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(CHAIN, path)
    data = path.read_bytes()
    sources = {"proto": CHAIN, "bytes": data, "path": path, "str": str(path), "file": io.BytesIO(data)}
    ours = Evaluator(CHAIN.graph, {"": 18, "custom": 1}) if form == "graph" else Evaluator(sources[form])
    path.write_bytes(b"")  # The evaluator must not depend on the file any more.
    theirs = ReferenceEvaluator(CHAIN)
    for name in ("input_names", "output_names", "opsets", "input_types", "output_types"):
        assert getattr(ours, name) == getattr(theirs, name)
    assert_array_equal(ours.run(None, {"x": X}), theirs.run(None, {"x": X}))


def test_refuses_what_is_no_model():
    with pytest.raises(TypeError, match="not ValueInfoProto"):
        Evaluator(CHAIN.graph.input[0])
    with pytest.raises(TypeError, match="opsets must be a dictionary"):
        Evaluator(CHAIN.graph)
    with pytest.raises(ValueError, match="opsets must be None"):
        Evaluator(CHAIN, {"": 18})
    with pytest.raises(NotImplementedError, match=r"custom\.Nope"):
        Evaluator(model_of("g (float x) => (float y) {y = custom.Nope(x)}"))


def test_a_node_takes_the_newest_opset_that_fits_it():
    assert_array_equal(Evaluator(helper.make_node("Mul", ["x", "x"], ["y"])).run(None, {"x": X})[0], X * X)
    assert Evaluator(helper.make_node("Unsqueeze", ["x"], ["y"], axes=[0])).run(None, {"x": X})[0].shape == (1, 2, 2)
    clip = Evaluator(helper.make_node("Clip", ["x", "", "high"], ["y"]))
    assert_array_equal(clip.run(None, {"x": X, "high": np.float32(2)})[0], X.clip(max=2))


def test_a_function_takes_its_attributes_at_each_run():
    function = function_of("""F <bias, slope: float = 0.5> (x) => (y) {
        b = Constant <value: tensor = @bias> ()  s = Add(x, b)  y = LeakyRelu <alpha: float = @slope> (s)}""")
    ours, bias = Evaluator(function), np.array([0, -5], np.float32)
    assert ours.has_linked_attribute
    assert_array_equal(ours.run(None, {"x": X}, {"bias": bias})[0], [[1, -3.5], [3, -0.5]])
    attributes = {"bias": bias, "slope": np.float32(2)}
    assert_array_equal(ours.run(None, {"x": X}, attributes)[0], [[1, -14], [3, -2]])
    with pytest.raises(LockstepError, match="'slope' is 'steep'"):
        ours.run(None, {"x": X}, {"bias": bias, "slope": "steep"})


@pytest.mark.parametrize("wrap", [lambda f, **_: f, Evaluator, ReferenceEvaluator])
def test_functions_may_be_protos_or_evaluators(wrap):
    inner, outer = function_of("Inner (x) => (y) {y = Neg(x)}"), function_of("Outer (x) => (y) {y = custom.Inner(x)}")
    graph = parse_graph("g (float[2,2] x) => (float[2,2] y) {y = custom.Outer(x)}")
    functions = [wrap(outer, functions=[inner])] + ([inner] if wrap(inner) is inner else [])
    assert_array_equal(Evaluator(graph, {"": 18, "custom": 1}, functions).run(None, {"x": X})[0], -X)


@pytest.mark.parametrize("kind", [Evaluator, ReferenceEvaluator])
def test_an_evaluator_as_a_function_keeps_its_own_operators(kind):
    function = kind(function_of("F (x) => (y) {y = Neg(x)}"), new_ops=[Neg])
    model = model_of("g (float[2,2] x) => (float[2,2] y) {t = custom.F(x) y = Neg(t)}")
    assert_array_equal(Evaluator(model, functions=[function]).run(None, {"x": X})[0], -(X + 100))


def test_any_value_can_be_asked_for():
    ours, theirs = Evaluator(CHAIN), ReferenceEvaluator(CHAIN)
    for names in (["s"], ["y", "w", "x", "y"], []):
        np.testing.assert_equal(ours.run(names, {"x": X}), theirs.run(names, {"x": X}))
    for feeds in ({"x": X}, {"x": X, "w": X}):
        np.testing.assert_equal(ours.run(None, feeds, intermediate=True), theirs.run(None, feeds, intermediate=True))
    with pytest.raises(RuntimeError, match="'nope'"):
        ours.run(["nope"], {"x": X})


def test_outputs_share_no_memory_with_the_weights_or_the_feeds():
    evaluator, x = Evaluator(CHAIN), X.copy()
    for output in evaluator.run(["w", "x"], {"x": x}):
        output[...] = 0
    assert_array_equal(evaluator.run(None, {"x": x})[0], -(X + np.array([10, 20])))


@pytest.mark.parametrize("x", [X, X.astype(np.float64), np.stack([X, X * 2]), np.arange(6, dtype=np.float32)[None]])
def test_feeds_need_not_be_as_declared(x):
    # A rewrite that believed the declared rank would take axis 1 for the last.
    model = model_of("""g (float[2,2] x, float unused) => (float[2,2] y) <int64[1] axes = {1}> {
        m = ReduceMean(x, axes)  d = Sub(x, m)  q = Mul(d, d)  v = ReduceMean(q, axes)
        tiny = Constant <value_float = 0.001> ()  e = CastLike(tiny, x)  s = Add(v, e)  r = Sqrt(s)  y = Div(d, r)}""")
    feeds = {"x": x, "extra": X}
    assert_allclose(Evaluator(model).run(None, feeds), ReferenceEvaluator(model).run(None, feeds), rtol=1e-6, atol=1e-6)


def test_a_sparse_feed_is_made_dense():
    assert_array_equal(Evaluator(CHAIN).run(["x"], {"x": scipy.sparse.coo_matrix(X)})[0], X)


def test_a_failure_tells_how_the_feeds_differ_from_the_declared_inputs():
    with pytest.raises(LockstepError, match=r"Add 's'.*'x' is float32\[3\], but the model expects float32\[N,2\]"):
        Evaluator(CHAIN).run(None, {"x": np.zeros(3, np.float32)})
    with pytest.raises(LockstepError, match=r"'x' is missing.*has no input 'X'"):
        Evaluator(CHAIN).run(None, {"X": X})


def test_exact_floats_come_as_float64():
    model = model_of("""g (float16[1] x) => (y, w, list, size) <float[1] w = {0.5}> {
        y = Exp(x)  list = SequenceConstruct(x)  size = Size(x)}""")
    y, w, (item,), size = Evaluator(model, exact=True).run(None, {"x": np.ones(1, np.float16)})
    assert [y.dtype, w.dtype, item.dtype, size.dtype] == [np.float64] * 3 + [np.int64]
    assert_allclose(y, np.e, rtol=1e-15)


@pytest.mark.parametrize("new_ops", [None, [Neg]])
def test_threads_may_share_an_evaluator(new_ops):
    evaluator = Evaluator(CHAIN, new_ops=new_ops)
    feeds = [{"x": np.full((500, 2), i, np.float32)} for i in range(64)]
    with ThreadPoolExecutor(4) as pool:
        got = list(pool.map(lambda one: evaluator.run(None, one), feeds))
    assert_array_equal(got, [ReferenceEvaluator(CHAIN, new_ops=new_ops).run(None, one) for one in feeds])


class TestNewOps:
    def test_override_ours_inside_subgraphs_and_functions(self):
        assert_array_equal(Evaluator(BRANCH, new_ops=[Neg]).run(None, {"c": True, "x": X})[0], X.clip(0) + 100)
        model = model_of("g (float[2,2] x) => (float[2,2] y) {y = custom.F(x)}")
        model.functions.append(function_of("F (x) => (y) {y = Neg(x)}"))
        assert_array_equal(Evaluator(model, new_ops=[Neg]).run(None, {"x": X})[0], X + 100)

    @pytest.mark.parametrize(("opset", "expected"), [(1, 1), (2, 1), (3, 3), (9, 3)])
    def test_the_highest_version_not_above_the_opset_is_used(self, opset, expected):
        def version(n):
            return type(f"Op_{n}", (OpRun,), {"op_domain": "custom", "_run": lambda self, x, k=None: (x * n + k,)})

        model = model_of("g (float[2,2] x) => (float[2,2] y) {y = custom.Op <k = 7> (x)}", custom=opset)
        assert_array_equal(Evaluator(model, new_ops=[version(3), version(1)]).run(None, {"x": X})[0], X * expected + 7)

    def test_ours_serves_where_every_version_is_too_new(self):
        assert_array_equal(
            Evaluator(CHAIN, new_ops=[type("Neg_19", (Neg,), {})]).run(None, {"x": X * 0})[0][0], [-10, -20]
        )

    @pytest.mark.parametrize("exact", [False, True])
    def test_one_with_subgraphs_sees_the_outer_values(self, exact):
        evaluator = Evaluator(BRANCH, new_ops=[ReferenceIf, Neg], exact=exact)
        assert_array_equal(evaluator.run(None, {"c": np.array(True), "x": X})[0], X.clip(0) + 100)

    def test_an_exact_run_hands_over_float64(self):
        model = model_of("g (float x) => (float y) <float k = {100}> {t = Neg(x) y = Sub(t, k)}")
        got = Evaluator(model, new_ops=[Neg], exact=True).run(None, {"x": np.float32(2**-30)})[0]
        assert got == 2**-30

    def test_an_operator_can_be_expanded_into_its_body(self):
        class Exp(OpRun):
            def _run(self, x):
                return (np.ones_like(x),)

        model = model_of("g (float[2,2] x) => (float[2,2] y) {y = Softmax(x)}")
        evaluator = Evaluator(model, new_ops=[type("Softmax", (OpRunExpand,), {}), Exp])
        assert_array_equal(evaluator.run(None, {"x": X})[0], np.full((2, 2), 0.5))

    def test_their_errors_reach_the_caller(self):
        class Neg(OpRun):
            def _run(self, x):
                raise KeyError("mine")

        with pytest.raises(KeyError, match="mine"):
            Evaluator(CHAIN, new_ops=[Neg]).run(None, {"x": X})
        with pytest.raises(TypeError, match="subclass of OpRun"):
            Evaluator(CHAIN, new_ops=[type("Neg", (), {"op_domain": ""})])


@pytest.mark.parametrize(("ours", "theirs"), [(0, 0), (1, 2), (2, 3), (3, 3), (4, 4), (15, 15)])
def test_verbose_prints_what_the_reference_prints(ours, theirs, capsys):
    model = model_of("g (float[2,2] x) => (float[2,2] y) <float w = {3}> {s = Add(x, w) y = Mul(s, x)}")
    ReferenceEvaluator(model, verbose=theirs).run(None, {"x": X})
    expected = capsys.readouterr().out
    Evaluator(model, verbose=ours).run(None, {"x": X})
    assert capsys.readouterr().out == expected


def test_verbose_copes_with_every_kind_of_value(capsys):
    evaluator = Evaluator(helper.make_node("Identity", ["x"], ["\x1b[2J"]), verbose=2)
    for value in (np.array(["a"], object), X[:0], X.astype(ml_dtypes.bfloat16), X > 0, [X, X]):
        evaluator.run(None, {"x": value})
    assert capsys.readouterr().out.count(" + \\x1b[2J: ") == 5


class TestSaveIntermediate:
    @staticmethod
    def replay(folder):
        """Runs each saved case on ONNX Runtime, and returns the number of data sets in each."""
        counts = {}
        for case in load_model_tests(str(folder.parent), folder.name):
            onnx.checker.check_model(f"{case.model_dir}/model.onnx", full_check=True)
            session = onnxruntime.InferenceSession(f"{case.model_dir}/model.onnx")
            for inputs, outputs in cases.load_data_sets(case.model_dir):
                np.testing.assert_equal(session.run(None, inputs), list(outputs.values()))
                counts[case.name] = counts.get(case.name, 0) + 1
        return counts

    @pytest.mark.parametrize("exact", [False, True])
    def test_each_run_adds_a_data_set(self, tmp_path, exact):
        evaluator = Evaluator(CHAIN, save_intermediate=tmp_path / "run", exact=exact)
        for x in (X, X + 1, X[:1]):
            evaluator.run(None, {"x": x})
        assert self.replay(tmp_path / "run") == {"test_node_0_Add": 3, "test_node_1_Neg": 3}

    def test_an_outer_value_is_a_constant_until_it_varies(self, tmp_path):
        evaluator, path = Evaluator(BRANCH, save_intermediate=tmp_path), tmp_path / "test_node_1_If" / "model.onnx"
        for condition in (True, False):
            evaluator.run(None, {"c": np.array(condition), "x": X})
        constant, _ = onnx.load(path).graph.node
        assert_array_equal(numpy_helper.to_array(constant.attribute[0].t), X.clip(0))
        for x in (X[:1] + 5, X):
            evaluator.run(None, {"c": np.array(True), "x": x})
        assert [value.name for value in onnx.load(path).graph.input] == ["c", "r"]
        assert self.replay(tmp_path) == {"test_node_0_Relu": 4, "test_node_1_If": 4}

    def test_sequences_functions_and_omitted_inputs(self, tmp_path):
        model = model_of("""g (float[2,2] x) => (float[2,2] y) {
            high = Constant <value_float = 2.0> ()  c = Clip(x, , high)  s = SequenceConstruct(c, c)
            o = Optional(s)  back = OptionalGetElement(o)
            j = ConcatFromSequence <axis = 0> (back)  y = custom.F(j)}""")
        model.functions.append(function_of("F (x) => (y) {y = Neg(x)}"))
        Evaluator(model, save_intermediate=tmp_path).run(None, {"x": X})
        assert len(self.replay(tmp_path)) == 7

    def test_a_case_of_another_node_is_replaced(self, tmp_path):
        for alpha in (0.5, 0.25):
            model = model_of(f"g (float[2,2] x) => (float[2,2] y) {{y = LeakyRelu <alpha = {alpha}> (x)}}")
            Evaluator(model, save_intermediate=tmp_path).run(None, {"x": X})
        assert self.replay(tmp_path) == {"test_node_0_LeakyRelu": 1}
