"""Bugs in ONNX Runtime's layers, image and signal operators, quantised products and ai.onnx.ml."""

import math

import numpy as np
import onnx.parser
import pytest

import lockstep

saturates = pytest.mark.usefixtures("saturating_cpu")


def at(opset, text, ml=3):
    return f'<ir_version: 10, opset_import: ["": {opset}, "ai.onnx.ml": {ml}]> {text}'


def floats(values):
    return np.array(values, np.float32)


def logistic(x):
    return 1 / (1 + math.exp(-x))


def test_causal_attention_of_one_query_sees_later_keys(confirm_wrong):
    model = at(
        23,
        """g (float[1,1,1,1] q, float[1,1,2,1] k, float[1,1,2,1] v, float[1,1,1,1] past)
            => (float[1,1,1,1] y, float[1,1,3,1] keys, float[1,1,3,1] values) {
            y, keys, values = Attention <is_causal = 1> (q, k, v, "", past, past)
        }""",
    )
    feeds = {"q": floats([[[[0]]]]), "k": floats([[[[0], [0]]]]), "v": floats([[[[3], [8]]]])}
    feeds["past"] = floats([[[[1]]]])
    # All scores are equal, and the query sees the past and the first new key.
    confirm_wrong(model, feeds, lambda outputs: np.allclose(outputs[0], (1 + 3) / 2))


@pytest.mark.parametrize(("op", "fold"), [("MaxPool", np.max), ("AveragePool", np.mean), ("LpPool", np.linalg.norm)])
def test_same_padding_of_a_pool_ignores_dilations(confirm_wrong, op, fold):
    model = f"""g (float[1,1,4] x) => (float[1,1,N] y) {{
        y = {op} <kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER"> (x)
    }}"""
    x = [1, 2, 3, 4]
    right = [fold([x[j] for j in (i - 1, i + 1) if 0 <= j < 4]) for i in range(4)]
    confirm_wrong(model, {"x": floats([[x]])}, floats([[right]]))


def test_dilated_col2im_of_volumes_misplaces_its_values(confirm_wrong):
    model = """g (float[1,4,1] x) => (float[1,2,3,1,1] y) <int64[3] image = {3,1,1}, int64[3] block = {2,1,1}> {
        y = Col2Im <dilations = [2,1,1]> (x, image, block)
    }"""
    confirm_wrong(model, {"x": floats([[[1], [2], [3], [4]]])}, floats([1, 0, 2, 3, 0, 4]).reshape(1, 2, 3, 1, 1))


def test_training_batch_normalization_overwrites_its_constant_mean(onnxruntime):
    model = onnx.parser.parse_model(
        at(
            15,
            """g (float16[2,1] x, float16[1] one) => (float16[2,1] y, float16[1] running, float16[1] variance)
                <float16[1] mean = {0}> {
                y, running, variance = BatchNormalization <training_mode = 1, momentum = 0.5> (x, one, one, mean, one)
            }""",
        )
    )
    feeds = {"x": np.float16([[3], [5]]), "one": np.float16([1])}
    right = 0.5 * 0 + 0.5 * (3 + 5) / 2
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    first, second = (session.run(["running"], feeds)[0].item() for _ in range(2))
    assert first == right != second
    assert lockstep.Evaluator(model, exact=True).run(["running"], feeds)[0].item() == right
    assert lockstep.check(model, feeds, runtime="onnxruntime").verdict == "wrong"


def resized(shape, attributes, inputs, constants, element="float"):
    unknown = ",".join("?" * len(shape))
    return f"""g ({element}{list(shape)} x) => ({element}[{unknown}] y) <{constants}> {{
        y = Resize <{attributes}> (x, {inputs})
    }}"""


CROP = 'coordinate_transformation_mode = "tf_crop_and_resize"'


def test_resize_does_not_crop_an_axis_that_keeps_its_size(confirm_wrong):
    constants = "float[4] roi = {0, 0, 1, 0.5}, int64[2] sizes = {1, 3}"
    model = resized((1, 3), f'mode = "linear", {CROP}', 'roi, "", sizes', constants)
    x = [0, 10, 20]
    confirm_wrong(model, {"x": floats([x])}, floats([np.interp([0, 0.5, 1], range(3), x)]))


def test_cubic_resize_with_channels_last_extrapolates_in_the_wrong_places(confirm_wrong):
    constants = "float[8] roi = {0, 0, 0, 0, 1, 1, 2, 1}, int64[4] sizes = {1, 3, 3, 2}"
    model = resized((1, 2, 2, 2), f'mode = "cubic", extrapolation_value = 9.0, {CROP}', 'roi, "", sizes', constants)
    # The columns are at 0, 1 and 2, and the last is outside.
    confirm_wrong(model, {"x": np.ones((1, 2, 2, 2), np.float32)}, floats([[[[1, 1], [1, 1], [9, 9]]] * 3]))


def test_resize_that_keeps_the_aspect_ratio_ignores_negative_axes(confirm_wrong):
    attributes = 'axes = [-2, -1], keep_aspect_ratio_policy = "not_larger"'
    model = resized((1, 2), attributes, '"", "", sizes', "int64[2] sizes = {2, 4}")
    confirm_wrong(model, {"x": floats([[1, 2]])}, floats([[1, 1, 2, 2]] * 2))


def test_antialiased_resize_of_int8_turns_negative_values_to_zero(confirm_wrong):
    model = resized((2, 2), 'mode = "linear", antialias = 1', '"", "", sizes', "int64[2] sizes = {1, 1}", "int8")
    confirm_wrong(model, {"x": np.full((2, 2), -50, np.int8)}, np.int8([[-50]]))


@pytest.mark.parametrize(("bins", "length"), [(2, 4), (3, 3)])
def test_inverse_real_dft_mirrors_the_wrong_bins(confirm_wrong, bins, length):
    model = f"""g (float[1,{bins},2] x) => (float[1,{length},1] y) <int64 length = {{{length}}}> {{
        y = DFT <inverse = 1, onesided = 1> (x, length)
    }}"""
    spectrum = np.array([1, 2 + 3j, 4 + 5j])[:bins]
    x = floats([np.column_stack([spectrum.real, spectrum.imag])])
    confirm_wrong(model, {"x": x}, np.fft.irfft(spectrum, length).reshape(1, -1, 1))


def test_quantize_linear_saturates_float8_when_told_not_to(confirm_wrong):
    model = """g (float[3] x) => (float[3] y) <float scale = {1}> {
        q = QuantizeLinear <saturate = 0, output_dtype = 17> (x, scale)
        y = Cast <to = 1> (q)
    }"""
    # With three bits of mantissa each of these rounds to 480, which is past the largest value, 448.
    confirm_wrong(model, {"x": floats([470, 480, 490])}, lambda outputs: np.isnan(outputs[0]).all())


@saturates
def test_matmul_integer_saturates_pairs_of_products(confirm_wrong):
    model = "g (uint8[1,2] a, int8[2,1] b) => (int32[1,1] y) { y = MatMulInteger (a, b) }"
    confirm_wrong(model, {"a": np.uint8([[255, 255]]), "b": np.int8([[127], [127]])}, np.int32([[2 * 255 * 127]]))


@saturates
def test_qlinear_conv_saturates_pairs_of_products(confirm_wrong):
    model = """g (uint8[1,2,1,1] x) => (uint8[1,1,1,1] y)
        <int8[1,2,1,1] w = {127, 127}, float one = {1}, float step = {1000}, uint8 zero = {0}, int8 w_zero = {0}> {
        y = QLinearConv (x, one, zero, w, one, w_zero, step, zero)
    }"""
    confirm_wrong(model, {"x": np.full((1, 2, 1, 1), 255, np.uint8)}, np.uint8([[[[round(2 * 255 * 127 / 1000)]]]]))


def test_matmul_integer_of_no_terms_leaves_its_output_unwritten(onnxruntime):
    model = onnx.parser.parse_model(
        at(21, "g (uint8[8,K] a, uint8[K,8] b) => (int32[8,8] y) { y = MatMulInteger (a, b) }")
    )
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    full, empty = ({"a": np.ones((8, k), np.uint8), "b": np.ones((k, 8), np.uint8)} for k in (3, 0))
    session.run(None, full)  # What this leaves in the arena comes back from the next run.
    assert session.run(None, empty)[0].any()
    assert not lockstep.Evaluator(model, exact=True).run(None, empty)[0].any()
    assert lockstep.check(model, [full, empty], runtime="onnxruntime").verdict == "wrong"


def test_imputer_takes_the_second_axis_for_the_features(confirm_wrong):
    model = """g (float[1,1,2] x) => (float[1,1,2] y) {
        y = ai.onnx.ml.Imputer <imputed_value_floats = [5.0, 7.0]> (x)
    }"""
    confirm_wrong(at(21, model), {"x": floats([[[0, 0]]])}, floats([[[5, 7]]]))


def test_label_encoder_takes_the_first_of_repeated_keys(confirm_wrong):
    model = """g (int64[1] x) => (int64[1] y) {
        y = ai.onnx.ml.LabelEncoder <keys_int64s = [1, 1], values_int64s = [5, 7]> (x)
    }"""
    confirm_wrong(at(21, model, ml=4), {"x": np.int64([1])}, np.int64([7]))


def stump(mode="LEQ"):
    """Compares the one feature with 0. Node 1 is the true leaf, and node 2 the false one."""
    return f"""nodes_treeids = [0,0,0], nodes_nodeids = [0,1,2], nodes_featureids = [0,0,0],
        nodes_values = [0.0,0.0,0.0], nodes_modes = ["BRANCH_{mode}", "LEAF", "LEAF"], nodes_truenodeids = [1,0,0],
        nodes_falsenodeids = [2,0,0]"""


VOTES = "target_treeids = [0,0], target_nodeids = [1,2], target_ids = [0,0], target_weights = [2.0, 3.0]"


def regressor(op, attributes, ml=3):
    return at(21, f"g (float[1,1] x) => (float[1,N] y) {{ y = ai.onnx.ml.{op} <{attributes}> (x) }}", ml)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("LinearRegressor", "coefficients = [-2.0]"),
        (
            "SVMRegressor",
            "n_supports=1, support_vectors=[1.0], coefficients=[-2.0], rho=[0.0], kernel_params=[0.0,0.0,0.0]",
        ),
        ("TreeEnsembleRegressor", f"{stump()}, {VOTES}, n_targets = 1"),
    ],
    ids=["linear", "svm", "trees"],
)
def test_a_single_target_gets_no_post_transform(confirm_wrong, op, attributes):
    model = regressor(op, f'{attributes}, post_transform = "LOGISTIC"')
    confirm_wrong(model, {"x": floats([[-1]])}, floats([[logistic(2)]]))


def test_nan_takes_the_true_branch_of_not_equal(confirm_wrong):
    attributes = f"{stump('NEQ')}, {VOTES}, n_targets = 1, nodes_missing_value_tracks_true = [0,0,0]"
    confirm_wrong(regressor("TreeEnsembleRegressor", attributes), {"x": floats([[math.nan]])}, floats([[3]]))


def test_a_target_with_no_votes_loses_its_base_value(confirm_wrong):
    model = regressor("TreeEnsembleRegressor", f"{stump()}, {VOTES}, n_targets = 2, base_values = [10.0, 20.0]")
    confirm_wrong(model, {"x": floats([[-1]])}, floats([[10 + 2, 20]]))


def tree_ensemble(mode, more):
    """One split, whose true leaf has the weight 2 and whose false leaf 3."""
    attributes = f"""tree_roots = [0], nodes_featureids = [0], nodes_modes = uint8[1] {{{mode}}},
        nodes_splits = float[1] {{0}}, nodes_truenodeids = [0], nodes_trueleafs = [1], nodes_falsenodeids = [1],
        nodes_falseleafs = [1], leaf_targetids = [0,0], leaf_weights = float[2] {{2, 3}}, {more}"""
    return regressor("TreeEnsemble", attributes, ml=5)


def test_tree_ensemble_swaps_logistic_and_softmax(confirm_wrong):
    model = tree_ensemble(0, "n_targets = 2, post_transform = 2")
    confirm_wrong(model, {"x": floats([[-1]])}, floats([[logistic(2), logistic(0)]]))


def test_tree_ensemble_truncates_a_feature_before_it_tests_membership(confirm_wrong):
    model = tree_ensemble(6, "n_targets = 1, membership_values = float[3] {1, 40, nan}")
    confirm_wrong(model, {"x": floats([[1.5]])}, floats([[2 if 1.5 in (1, 40) else 3]]))


def classifier(labels, votes):
    return at(
        21,
        f"""g (float[1,1] x) => (int64[1] label, float[1,2] scores) {{
            label, scores = ai.onnx.ml.TreeEnsembleClassifier <{stump()}, classlabels_int64s = {labels}, {votes}> (x)
        }}""",
    )


def two_scores(first, second):
    return f"""class_treeids = [0,0,0,0], class_nodeids = [1,1,2,2], class_ids = [0,1,0,1],
        class_weights = [{first}, {second}, {first}, {second}]"""


def test_two_classes_get_their_positions_for_labels(confirm_wrong):
    confirm_wrong(classifier([5, 7], two_scores(-1.0, 1.0)), {"x": floats([[0]])}, [np.int64([7]), floats([[-1, 1]])])


def test_the_second_of_two_classes_wins_with_any_positive_score(confirm_wrong):
    right = [np.int64([0]), floats([[0.75, 0.25]])]
    confirm_wrong(classifier([0, 1], two_scores(0.75, 0.25)), {"x": floats([[0]])}, right)


def test_base_values_of_two_classes_replace_the_first_score(confirm_wrong):
    model = classifier([0, 1], two_scores(1.0, 2.0) + ", base_values = [10.0, 20.0]")
    confirm_wrong(model, {"x": floats([[0]])}, [np.int64([1]), floats([[11, 22]])])
