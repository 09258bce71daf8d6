"""Caffe2 to ONNX, against outputs that real Caffe2 computed."""

import functools

import numpy as np
import onnx
import onnxruntime
import pytest

import lockstep
from convert.caffe2_nets import CASES, DATA, NETS, assert_same, case, net, one, op, recorded
from convert.caffe2_vision_nets import DETECTION, QUANTIZED, STYLE, UNPACK, assert_within_a_step, int8
from lockstep import _core

NEWEST = _core.newest_opset()
NEWEST_IN_RUNTIME = 21


@pytest.fixture(autouse=True)
def without_caffe2(monkeypatch):
    monkeypatch.delenv("LOCKSTEP_CAFFE2_PYTHON", raising=False)


def on_runtime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_converts(source, feeds, outputs, oldest=13):
    for opset in sorted({oldest, max(oldest, 17), NEWEST_IN_RUNTIME, NEWEST}):
        model = lockstep.convert(source, inputs=feeds, opset=opset, check=False).to_proto()
        onnx.checker.check_model(model, full_check=True)
        got = on_runtime(model, feeds) if opset < NEWEST else lockstep.Evaluator(model).run(None, feeds)
        if isinstance(outputs, dict):  # One case's file lacks an output.
            got = [value for info, value in zip(model.graph.output, got, strict=True) if info.name in outputs]
        assert_same(got, list(outputs.values()) if isinstance(outputs, dict) else outputs)


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_a_case_matches(folder):
    assert_converts(folder, dict(np.load(folder / "inputs.npz")), dict(np.load(folder / "outputs.npz")))
    conversion = lockstep.convert(folder, expected=folder / "outputs.npz")
    assert conversion.verdict == "ok", str(conversion)


@pytest.mark.parametrize("name", NETS)
def test_a_net_matches(name, tmp_path):
    assert_converts(NETS[name].write(tmp_path), NETS[name].feeds(name), recorded(name), NETS[name].opset)


@pytest.mark.parametrize("name", [*DETECTION, *STYLE, *QUANTIZED])
def test_a_vision_net_matches(name, tmp_path):
    given = (DETECTION | STYLE | QUANTIZED)[name]
    feeds, compare = given.feeds(name), assert_within_a_step if name in QUANTIZED else assert_same
    oldest, newest = (
        lockstep.convert(given.write(tmp_path), inputs=feeds, opset=opset, check=False).to_proto()
        for opset in (13, NEWEST)
    )
    assert {opset.domain for opset in oldest.opset_import} == {""}
    onnx.checker.check_model(oldest, full_check=True)
    compare(on_runtime(oldest, feeds), recorded(name))
    compare(lockstep.Evaluator(newest).run(None, feeds), recorded(name))


def test_an_int8_net_stays_quantised_with_the_channels_first(tmp_path):
    def graph(name):
        given = QUANTIZED[name]
        return lockstep.convert(given.write(tmp_path), inputs=given.feeds(name), check=False).to_proto().graph

    weights = {weight.name: onnx.numpy_helper.to_array(weight) for weight in graph("int8 conv").initializer}
    assert (weights["W"].dtype, weights["W"].shape, weights["B"].dtype) == (np.uint8, (6, 4, 3, 3), np.int32)
    transposed = {node.input[0] for node in graph("int8 residual").node if node.op_type == "Transpose"}
    assert transposed - {"W"} == {"Q", "Y/QuantizeLinear"}


def test_caffe2_s_fixed_point_is_rounding_but_a_wrong_zero_point_is_not(tmp_path):
    given, (right,) = QUANTIZED["int8 align"], recorded("int8 align")
    convert = functools.partial(lockstep.convert, given.write(tmp_path), inputs=given.feeds("int8 align"))
    conversion = convert(expected={"Y": right})
    assert conversion.verdict == "ok"
    assert "within one step" in str(conversion)
    assert convert(expected={"Y": right + np.uint8(1)}).verdict == "wrong"


@pytest.mark.parametrize("name", ["two stages", "proposals rotated"])
def test_a_detector_takes_any_batch_and_size(name, tmp_path):
    feeds = DETECTION[name].feeds(name)
    shapes = {blob: list(value.shape) for blob, value in feeds.items()}
    shapes |= {"S": [-1, 3, -1, -1], "D": [-1, shapes["D"][1], -1, -1], "I": [-1, 3]}
    model = lockstep.convert(DETECTION[name].write(tmp_path), shapes=shapes, check=False).to_proto()
    assert_same(on_runtime(model, feeds), recorded(name))


def test_an_init_net_can_give_the_noise_of_style_transfer(tmp_path):
    given, table = STYLE["unpack"], [0.5, -1.0, 2.0]
    fill = op("GivenTensorFill", "", "__CAFFE2_STYLIZER_NOISE__", shape=[3], values=table)
    (tmp_path / "init_net.pb").write_text(net(fill, outputs=""))
    feeds = given.feeds("")
    model = lockstep.convert(given.write(tmp_path), shapes={"X": [-1, -1, -1, 4], "M": [3]}, check=False).to_proto()
    want = feeds["X"][..., :3] + np.float32(table) - feeds["M"]
    assert_same(on_runtime(model, feeds), [want.transpose(0, 3, 1, 2)])


def dims(info):
    return [dim.dim_param or dim.dim_value for dim in info.type.tensor_type.shape.dim]


def test_the_files_come_in_any_order_and_under_any_name(tmp_path):
    for name, source in {"a": "init_net.pb", "b": "predict_net.pb"}.items():
        (tmp_path / name).write_bytes((DATA / "caffe2/fc-axis" / source).read_bytes())
    files = [tmp_path / "a", tmp_path / "b"]
    first, second = (lockstep.convert(order, shapes={"X": [1, 3, 2]}).to_proto() for order in (files, files[::-1]))
    assert first == second


def test_names_are_kept_and_the_last_write_has_the_blob_s_name():
    graph = lockstep.convert(DATA / "caffe2/in-place-chain").to_proto().graph
    assert [info.name for info in graph.input] == ["X"]
    assert {weight.name for weight in graph.initializer} == {"W", "b", "s", "bb", "m", "v"}
    assert [node.output[0] for node in graph.node] == ["h_1", "h_2", "h_3", "k_1", "h", "k"]


def test_channels_last_weights_are_stored_transposed():
    graph = lockstep.convert(DATA / "caffe2/conv-nhwc").to_proto().graph
    assert {weight.name: list(weight.dims) for weight in graph.initializer}["W"] == [5, 4, 3, 2]


@pytest.mark.parametrize("name", ["in-place-chain", "softmax-coerces-2d", "fc-axis", "group-norm", "upsample-bilinear"])
def test_the_batch_is_dynamic(name):
    folder = DATA / "caffe2" / name
    model = lockstep.convert(folder).to_proto()
    assert dims(model.graph.input[0])[0] == dims(model.graph.output[0])[0] == "batch"
    twice = lambda array: np.concatenate([array, array])  # noqa: E731
    outputs = on_runtime(model, {"X": twice(np.load(folder / "inputs.npz")["X"])})
    assert_same(outputs, [twice(output) for output in np.load(folder / "outputs.npz").values()])


def test_the_batch_stays_where_the_net_depends_on_it(tmp_path):
    path = case(op("Reshape", "X", "Y old", shape=[3, 2]), X=(2, 3)).write(tmp_path)
    assert dims(lockstep.convert(path, shapes={"X": [2, 3]}).to_proto().graph.input[0]) == [2, 3]


@pytest.mark.parametrize("name", ["max-pool-caffe-ceil", "conv-legacy-pad-valid-same", "upsample-bilinear"])
def test_the_height_and_the_width_may_be_left_open(name):
    folder = DATA / "caffe2" / name
    model = lockstep.convert(folder, shapes={"X": [1, 2, -1, -1]}, check=False).to_proto()
    assert_same(on_runtime(model, dict(np.load(folder / "inputs.npz"))), list(np.load(folder / "outputs.npz").values()))


def test_indices_get_their_usual_types():
    conversion = lockstep.convert(DATA / "caffe2/sparse-lengths-sum", shapes={"ids": [6], "lengths": [4]})
    assert [info.type.tensor_type.elem_type for info in conversion.to_proto().graph.input] == [7, 6]


def test_check_takes_a_net():
    assert lockstep.check(DATA / "caffe2/conv-nhwc").verdict == "ok"
    assert lockstep.check(DATA / "caffe2/fc-axis/predict_net.pb", shapes={"X": [5, 3, 2]}).verdict == "ok"


def test_wrong_expected_outputs_are_told():
    folder = DATA / "caffe2/fc-axis"
    conversion = lockstep.convert(folder, expected={"Y": np.load(folder / "outputs.npz")["Y"] * np.float32(1.001)})
    assert conversion.verdict == "wrong"


def test_an_output_with_no_expected_value_is_not_counted():
    printed = str(lockstep.convert(DATA / "caffe2/constant-fill", expected=DATA / "caffe2/constant-fill/outputs.npz"))
    assert "4 outputs, the same" in printed
    assert "for lack of an expected value: like" in printed


def test_it_says_what_was_not_compared():
    conversion = lockstep.convert(DATA / "caffe2/fc-axis")
    assert conversion.verdict == "unchecked"
    assert "compared with nothing" in str(conversion)
    assert "Not compared with real caffe2" in str(conversion)


REFUSED = {
    "unknown attribute, which might change the result: mystery=3": one("Relu", X=(2,), mystery=3),
    "'alpha' must be a float": one("LeakyRelu", X=(2,), alpha=1),
    "is_test must be 1": one("Dropout", X=(2,), is_test=0),
    "the blob 'M' has no value": one("Dropout", "Y M", X=(2,), is_test=1),
    "it has 2 inputs, but only 1": one("Relu", X=(2,), Z=(2,)),
    "needs at least 3": one("FC", X=(2, 3), W=(4, 3)),
    "inputs of the weights 'W' is 5, but must be 3": one("FC", X=(2, 3), W=(4, 5), B=(4,)),
    "the size of 'B' is 3, but must be 4": one("FC", X=(2, 3), W=(4, 3), B=(3,)),
    "input channels of the weights 'W' is 3, but must be 2": one("Conv", X=(1, 2, 4, 4), W=(1, 3, 3, 3), kernel=3),
    "kernel size of the weights 'W' is 3, but must be 2": one("Conv", X=(1, 2, 4, 4), W=(1, 2, 3, 3), kernel=2),
    "it needs kernel": one("MaxPool", X=(1, 2, 4, 4)),
    "strides must be at least 1": one("MaxPool", X=(1, 2, 4, 4), kernel=2, stride=0),
    "must be smaller than its kernel": one("MaxPool", X=(1, 1, 5, 5), kernel=1, stride=3, legacy_pad=3),
    "must be less than its strides": one("ConvTranspose", X=(1, 1, 5, 5), W=(1, 1, 3, 3), kernel=3, adj=1),
    "no dilation": one("MaxPool", X=(1, 2, 4, 4), kernel=2, dilation=2),
    "cannot be reshaped": one("Reshape", "Y O", X=(2, 3), shape=[4, 2]),
    "Add does not work on": one("Add", A=(2, 3), B=(2, 4)),
    "an input's size along axis 0 is 1": one("Sum", A=(2, 3), B=(1, 3)),
    "needs 1000000000000 values, but the file holds 1": case(
        op("GivenTensorFill", "", "W", shape=[10**6, 10**6], values=[1.0]), op("Add", "X W"), X=(1,)
    ),
    "'X' must be uint8": one(UNPACK, X=(1, 2, 2, 4), M=(3,)),
    "'X' must come straight from an Int8 operator": one("Int8Relu", X=(2,)),
    "Y_zero_point must be from 0 to 255": case(op("Int8Quantize", Y_zero_point=256), X=(2,)),
    "DNNLOWP chooses a scale on each run": int8("Int8Add", (2,), (2,), engine="DNNLOWP"),
    "might change the result: mystery=4": int8("Int8Relu", (2,), mystery=4),
    "the number of anchors is 2, but must be 3": one(
        "GenerateProposals", "R P", S=(1, 3, 2, 2), D=(1, 12, 2, 2), I=(1, 3), A=(2, 4)
    ),
    "do not make boxes of 4": one("BBoxTransform", R=(2, 4), D=(2, 6), I=(1, 3)),
    "the width of its boxes is 4, but must be 12": one("BoxWithNMSLimit", "A B2 C", S=(2, 3), B=(2, 4)),
    "its 4 levels need 5": one("DistributeFpnProposals", "A B", R=(2, 5)),
    "never end": case(op("Copy"), op("While", "C", "", loop_net=net(op("Sqr", "Y"))), C=np.array(True), X=(2,)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_net_is_refused_and_nothing_is_written(message, tmp_path):
    path = REFUSED[message].write(tmp_path)
    with pytest.raises(lockstep.LockstepError) as raised:
        lockstep.convert(path, tmp_path / "new" / "model.onnx", inputs=REFUSED[message].feeds(message))
    assert message in str(raised.value)
    assert list(tmp_path.iterdir()) == [path]


def test_all_unsupported_operators_are_listed_at_once(tmp_path):
    inner = net(op("Odd", "A", "B"))
    path = case(op("Odd", "X", "A"), op("If", "C", "", then_net=inner), op("Strange", "A")).write(tmp_path)
    with pytest.raises(lockstep.UnsupportedError, match=r"Odd: 2 nodes, such as 'A'\nStrange: 1 node, 'Y'"):
        lockstep.convert(path)


def test_a_placeholder_is_not_taken_for_the_input():
    folder = DATA / "caffe2/init-placeholder-for-input"
    with pytest.raises(lockstep.LockstepError, match="'data' needs value info"):
        lockstep.convert([folder / "init_net.pb", folder / "predict_net.pb"])


def test_an_init_net_that_is_cut_anywhere_is_refused(tmp_path):
    folder = DATA / "caffe2/fc-axis"
    whole = (folder / "init_net.pb").read_bytes()
    for length in range(whole.rindex(b"values") + 26):  # To the last of the four floats of the last fill.
        (tmp_path / "cut.pb").write_bytes(whole[:length])
        with pytest.raises(lockstep.LockstepError, match="truncated"):
            lockstep.convert([folder / "predict_net.pb", tmp_path / "cut.pb"], shapes={"X": [1, 3, 2]})


def test_a_predict_net_that_is_cut_between_operators_is_refused(tmp_path):
    folder = DATA / "caffe2/in-place-chain"
    whole = (folder / "predict_net.pb").read_bytes()
    second = whole.index(b"\n\1h\n\1s") - 2  # Before the key and the length of the operator that reads h and s.
    (tmp_path / "cut.pb").write_bytes(whole[:second])
    with pytest.raises(lockstep.LockstepError, match="seems truncated"):
        lockstep.convert([tmp_path / "cut.pb", folder / "init_net.pb"], inputs=folder / "inputs.npz")


def test_a_damaged_net_converts_or_is_refused(tmp_path):
    rng = np.random.RandomState(0)
    refused = 0
    for folder in CASES:
        whole, feeds = (folder / "predict_net.pb").read_bytes(), dict(np.load(folder / "inputs.npz"))
        for _ in range(10):
            damaged = bytearray(whole)
            damaged[rng.randint(len(whole))] = rng.choice([0, 1, 2, 3, 127, 255])
            (tmp_path / "net.pb").write_bytes(damaged)
            try:
                lockstep.convert([tmp_path / "net.pb", folder / "init_net.pb"], inputs=feeds, check=False)
            except lockstep.LockstepError:
                refused += 1
    assert 0 < refused < 10 * len(CASES)
