"""`lockstep.compat.onnx_extended`: onnx's own evaluator over Lockstep's kernels."""

import numpy as np
import onnx
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper, numpy_helper
from onnx.parser import parse_model
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun, OpRunExpand
from onnx.reference.ops.op_conv import Conv as TheirConv

import faults
import lockstep
from graphs import needs_published, normal, parse
from lockstep import LockstepError, cases
from lockstep.compat import onnx_extended
from lockstep.compat.onnx_extended import Conv, CReferenceEvaluator, LeakyRelu, to_array_extended

X = np.float32([1, -2])
HEAD = '<ir_version: 10, opset_import: ["": 18, "ai.onnx.ml": 3, "com.microsoft": 1, "custom": 2]>'
CONV = parse("(float[1,2,5,5] x) => (y) { c = Conv<pads=[1,1,1,1]>(x, w) y = Clip(c) }", w=(3, 2, 3, 3))
ENCODER = 'ai.onnx.ml.LabelEncoder<keys_strings=["a", "nan"], values_int64s=[1, 2]>(a)'
IMAGE = {"x": normal(1, 2, 5, 5)}
LOOP = parse(
    """(float[2] x, int64 n) => (float[2] y, float[?,2] all) {
        y, all = Loop<body = b (int64 i, bool go, float[2] s) => (bool go, float[2] y, float[2] t) {
            t = Neg(s)
            y = Sub(x, t)
        }>(n, "", x)
    }"""
)


def run(text, **feeds):
    return CReferenceEvaluator(parse_model(HEAD + text)).run(None, feeds)


class Neg(OpRun):
    def _run(self, x):
        return (-10 * x,)


def test_it_is_onnxs_evaluator_with_our_operators():
    evaluator = CReferenceEvaluator(CONV)
    assert isinstance(evaluator, ReferenceEvaluator)
    conv, clip = evaluator.rt_nodes_
    assert all(isinstance(conv, cls) for cls in (OpRun, Conv, TheirConv))
    assert (type(clip).__name__, conv.pads, conv.group) == ("Clip_11", [1, 1, 1, 1], 1)
    assert onnx_extended.TreeEnsembleRegressor_3.op_domain == "ai.onnx.ml"
    values = evaluator.run(None, IMAGE, intermediate=True)
    assert_array_equal(values["y"], lockstep.Evaluator(CONV, optimized=False).run(None, IMAGE)[0])
    assert_allclose(values["c"], ReferenceEvaluator(CONV).run(["c"], IMAGE)[0], atol=1e-5)


@pytest.mark.parametrize(("opset", "share"), [(11, 1 / 4), (13, 1 / 2)])
def test_an_operator_serves_onnxs_own_evaluator_at_its_opset(opset, share):
    model = parse("(float[1,2,2] x) => (y) { y = Softmax(x) }", opset)
    evaluator = ReferenceEvaluator(model, new_ops=[onnx_extended.Softmax])
    assert type(evaluator.rt_nodes_[0]) in CReferenceEvaluator.default_ops()
    assert_array_equal(evaluator.run(None, {"x": np.zeros((1, 2, 2), np.float32)})[0], np.full((1, 2, 2), share))


def test_an_operator_evaluates_alone():
    assert_array_equal(LeakyRelu.eval(X, alpha=0.5), [1, -1])
    assert_array_equal(onnx_extended.Binarizer.eval(X, n_outputs=1), [1, 0])


def test_a_subclass_may_change_attributes_and_results():
    def _run(self, x, alpha=None):
        return (LeakyRelu._run(self, x, alpha=2 * alpha)[0] + 1,)

    model = parse("(float[2] x) => (y) { y = LeakyRelu<alpha=0.25>(x) }")
    evaluator = CReferenceEvaluator(model, new_ops=[type("LeakyRelu", (LeakyRelu,), {"_run": _run})])
    assert_array_equal(evaluator.run(None, {"x": X})[0], [2, 0])


def test_changed_weights_and_attributes_take_effect():
    model = parse("(float[8,64] x) => (y) { p = MatMul(x, w) y = LeakyRelu<alpha=1.0>(p) }", w=(64, 64))
    evaluator, x = CReferenceEvaluator(model), normal(8, 64)
    (first,) = evaluator.run(None, {"x": x})
    assert_allclose(first, x @ evaluator.rt_inits_["w"], atol=1e-4)
    evaluator.rt_inits_["w"] = numpy_helper.to_array(numpy_helper.from_array(2 * evaluator.rt_inits_["w"]))
    assert_allclose(evaluator.run(None, {"x": x})[0], 2 * first, atol=1e-4)
    # A read-only view still changes with the array behind it.
    weights = np.eye(64, dtype=np.float32)
    evaluator.rt_inits_["w"] = np.broadcast_to(weights, weights.shape)
    assert_array_equal(evaluator.run(None, {"x": x})[0], x)
    weights *= 3
    evaluator.rt_nodes_[1].alpha = 0.0
    assert_array_equal(evaluator.run(None, {"x": x})[0], np.maximum(3 * x, 0))


def test_a_subclass_of_the_evaluator_runs_the_subgraphs_and_logs():
    lines = []

    class Logging(CReferenceEvaluator):
        def _log(self, level, pattern, *args):
            lines.append(args[0] if level in (1, 10) else None)

    evaluator = Logging(LOOP, new_ops=[Neg])
    y, steps = evaluator.run(None, {"x": X, "n": np.array(2)})
    assert_array_equal(y, 111 * X)
    assert_array_equal(steps, [-10 * X, -110 * X])
    assert isinstance(evaluator.rt_nodes_[0].body, Logging)
    assert lines.count("Sub") == 6  # In each trip as a node, as it begins and as it ends.
    assert evaluator.run(None, {"x": X, "n": np.array(0)})[1].shape == (0, 2)


def test_a_subgraphs_initializer_hides_an_outer_value():
    text = """g (bool c, float[2] x) => (y) {
        y = If<then_branch = a () => (r) <float[2] x = {5, 6}> { r = Identity(x) }, else_branch = b () => (x) {}>(c)
    }"""
    assert [run(text, c=np.array(c), x=X)[0].tolist() for c in (True, False)] == [[5, 6], [1, -2]]


def test_functions_take_their_attributes_and_come_before_our_operators():
    text = """g (float[2] x) => (a, b, c) {
        a = custom.F<slope=0.5>(x)
        b = custom.F<slope=2.0>(x)
        c = com.microsoft.Gelu(x)
    }
    <domain: "custom", opset_import: ["": 18]> F <slope> (x) => (y) { y = LeakyRelu<alpha: float = @slope>(x) }
    <domain: "com.microsoft", opset_import: ["": 18]> Gelu (x) => (y) { y = Neg(x) }"""
    assert_array_equal(run(text, x=X), [[1, -1], [1, -4], [-1, 2]])


def test_an_operator_can_be_expanded():
    model = parse("(float[2] x) => (y) { y = Softsign(x) }", 18)
    evaluator = CReferenceEvaluator(model, new_ops=[type("Softsign", (OpRunExpand,), {})])
    assert "Div" in [node.op_type for node in evaluator.rt_nodes_[0].impl_.rt_nodes_]
    assert_allclose(evaluator.run(None, {"x": X})[0], [1 / 2, -2 / 3])


@pytest.mark.parametrize(("opset", "factor"), [(5, -1), (6, -10), (12, -10), (13, 7)])
def test_the_newest_version_within_the_opset_is_chosen(opset, factor):
    versions = [type("Neg_13", (OpRun,), {"_run": lambda self, x: (7 * x,)}), type("Neg_6", (Neg,), {})]
    model = parse("(float[2] x) => (y) { y = Neg(x) }", opset)
    assert_array_equal(CReferenceEvaluator(model, new_ops=versions).run(None, {"x": X})[0], factor * X)
    names = [cls.__name__ for cls in CReferenceEvaluator.filter_ops(model, [*versions, Conv], None)]
    assert (names.count("Neg"), names[-1], len(versions)) == (int(opset >= 6), "Conv", 2)


def test_omitted_outputs_optionals_and_sparse_inputs():
    text = """g (float[1,2] x) => (y, has) {
        y, "" = Dropout(x)
        none = Optional<type = float>()
        has = OptionalHasElement(none)
    }"""
    y, has = run(text, x=scipy.sparse.csr_matrix(X))
    assert (y.tolist(), has.tolist()) == ([[1, -2]], False)


@pytest.mark.parametrize("evaluator", [CReferenceEvaluator, lockstep.Evaluator])
def test_a_map_may_hold_arrays_of_no_dimensions(evaluator):
    text = 'g (map(string, float) x) => (y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(x) }'
    (y,) = evaluator(parse_model(HEAD + text)).run(None, {"x": {"b": np.array(4, np.float32)}})
    assert_array_equal(y.ravel(), np.float32([0, 4]), strict=True)


def test_a_list_of_maps_gives_a_row_for_each():
    text = 'g (x) => (y) { y = ai.onnx.ml.DictVectorizer<string_vocabulary=["a", "b"]>(x) }'
    assert_array_equal(run(text, x=[{"b": 4}, {}, {"a": 1}])[0], np.int64([[0, 4], [0, 0], [1, 0]]), strict=True)


@pytest.mark.parametrize(
    ("node", "feeds", "expected"),
    [
        (ENCODER, [np.array(["a", np.nan, None], object)], [1, 2, -1]),
        (ENCODER, [np.array([np.nan], object)], [2]),
        ("Neg(a)", [np.array([1.5, 2], object)], [-1.5, -2]),
        ("ai.onnx.ml.ArrayFeatureExtractor(a, b)", [X[None], np.int64([-1, 0])], [[-2, 1]]),
        (
            'TfIdfVectorizer<mode="TF", min_gram_length=1, max_gram_length=1, max_skip_count=0, ngram_counts=[0], '
            'ngram_indexes=[0], pool_strings=["a"]>(a)',
            [np.array([[]])],
            [[0]],
        ),
    ],
)
def test_it_takes_the_loose_values_that_skl2onnxs_models_get(node, feeds, expected):
    feeds = dict(zip("ab", feeds, strict=False))
    assert run(f"g ({', '.join(feeds)}) => (y) {{ y = {node} }}", **feeds)[0].tolist() == expected


def test_errors_name_the_node():
    with pytest.raises(LockstepError, match=r"Add 'y'.*\[2\].*\[3\]"):
        run("g (a, b) => (y) { y = Add(a, b) }", a=X, b=normal(3))
    with pytest.raises(NotImplementedError, match="Unknown"):
        run("g (x) => (y) { y = custom.Unknown(x) }", x=X)
    with lockstep.limits.applied(max_trips=3), pytest.raises(lockstep.LimitError, match="Loop"):
        CReferenceEvaluator(LOOP).run(None, {"x": X, "n": np.array(4)})


def test_each_node_is_saved_and_each_run_adds_a_data_set(tmp_path):
    cases.save_model(LOOP, tmp_path / "model.zip")
    evaluator = CReferenceEvaluator(tmp_path / "model.zip", save_intermediate=tmp_path / "nodes")
    results = [evaluator.run(None, {"x": x, "n": np.array(2)})[0] for x in (X, 2 * X)]
    (case,) = cases.find_test_cases(tmp_path / "nodes")
    assert case.endswith("test_node_0_Loop")
    for (inputs, outputs), result in zip(cases.load_data_sets(case), results, strict=True):
        assert_array_equal(outputs["y"], result)
        assert_array_equal(lockstep.Evaluator(case).run(None, inputs)[0], result)


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_a_sparse_tensor_becomes_a_matrix(indices):
    sparse = helper.make_sparse_tensor(numpy_helper.from_array(X), numpy_helper.from_array(np.int64(indices)), [2, 2])
    assert_array_equal(to_array_extended(sparse).toarray(), [[0, 1], [-2, 0]])


@needs_published
@pytest.mark.parametrize("name", ["dtln", "qlstm-scan", "silero-vad", "sklearn-trees"])
def test_published_models_give_what_the_engine_does(name):
    model, feeds = onnx.load(faults.PUBLISHED / name / "model.onnx"), faults.published_inputs(name)
    evaluator, expected = CReferenceEvaluator(model), lockstep.Evaluator(model, optimized=False).run(None, feeds)
    for _ in range(2):  # The second run reads the weights that the first has packed.
        for got, right in zip(evaluator.run(None, feeds), expected, strict=True):
            if isinstance(right, list):
                assert got == right
            else:
                assert_allclose(got, right, atol=1e-5)
