"""ONNX to Caffe2 and back, and the two old commands."""

import json
import zipfile

import numpy as np
import onnx
import pytest

import lockstep
from convert.caffe2_nets import DATA, assert_same, net, op
from convert.onnx_models import LOOSE, MATRIX, MODELS, ROWS, feeds_for, model
from lockstep._cli import main as cli
from lockstep._cli.old_converters import caffe2_to_onnx, onnx_to_caffe2


@pytest.fixture(autouse=True)
def in_an_empty_folder_without_caffe2(monkeypatch, tmp_path):
    monkeypatch.delenv("LOCKSTEP_CAFFE2_PYTHON", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_survives_a_round_trip(name):
    conversion = lockstep.convert(MODELS[name], "out", to="caffe2", inputs=feeds_for(MODELS[name]))
    assert conversion.files == ["out/predict_net.pb", "out/init_net.pb"]
    assert conversion.verdict == "ok", str(conversion)
    assert "converted back to ONNX" in str(conversion)


def to_onnx(value_info, predict="net.pb", init="init.pb"):
    flags = ["--caffe2-init-net", str(init), "--value-info", json.dumps(value_info), "--output", "model.onnx"]
    assert caffe2_to_onnx([str(predict), *flags]) == 0
    proto = onnx.load("model.onnx")
    onnx.checker.check_model(proto, full_check=True)
    return proto


def to_caffe2(path="model.onnx"):
    assert onnx_to_caffe2([path, "-o", "net.pb", "--init-net-output", "init.pb"]) == 0


@pytest.mark.parametrize("name", LOOSE)
def test_a_loose_model_is_taken(name):
    proto, function = LOOSE[name]
    onnx.save(proto, "model.onnx")
    to_caffe2()
    x = feeds_for(proto)["X"]
    assert_same(lockstep.Evaluator(to_onnx({"X": [1, [2, 2]]})).run(None, {"X": x}), [function(x)])


def test_an_archive_is_taken():
    proto = model("float[2,2] X", "Y = MatMul(X, W)", W=MATRIX)
    proto.graph.initializer[0].raw_data = b"__EXTERNAL"
    with zipfile.ZipFile("model.zip", "w") as archive:
        archive.writestr("__MODEL_PROTO", proto.SerializeToString())
        archive.writestr("W", MATRIX.tobytes())
    to_caffe2("model.zip")
    assert_same(lockstep.Evaluator(to_onnx({"X": [1, [2, 2]]})).run(None, {"X": MATRIX}), [MATRIX @ MATRIX])


def test_an_fc_survives_five_round_trips_and_stops_growing(tmp_path):
    folder, info = DATA / "caffe2/fc-axis", {"X": [1, [1, 3, 2]]}
    to_onnx(info, folder / "predict_net.pb", folder / "init_net.pb")
    sizes = set()
    for _ in range(5):
        to_caffe2()
        outputs = lockstep.Evaluator(to_onnx(info)).run(None, dict(np.load(folder / "inputs.npz")))
        assert_same(outputs, list(np.load(folder / "outputs.npz").values()))
        sizes.add(tuple((tmp_path / name).stat().st_size for name in ("net.pb", "init.pb", "model.onnx")))
    assert len(sizes) == 1


@pytest.mark.parametrize("name", ["if-else", "while", "onnx-while"])
def test_control_flow_survives_a_round_trip(name):
    folder = DATA / "caffe2" / name
    feeds = dict(np.load(folder / "inputs.npz"))
    lockstep.convert(lockstep.convert(folder).model, "out", to="caffe2", inputs=feeds)
    assert lockstep.convert("out", inputs=feeds, expected=folder / "outputs.npz").verdict == "ok"


@pytest.fixture
def lone_relu(tmp_path):
    (tmp_path / "net.pb").write_text(net(op("Relu"), outputs=""))
    (tmp_path / "init.pb").write_text(net(op("GivenTensorFill", "", "X", shape=[2, 2], values=[0.0] * 4), outputs=""))


@pytest.mark.usefixtures("lone_relu")
def test_a_lone_relu_lists_its_initializer_as_an_input():
    graph = to_onnx({}).graph
    assert [node.op_type for node in graph.node] == ["Relu"]
    assert [weight.name for weight in graph.initializer] == [info.name for info in graph.input] == ["X"]


@pytest.mark.usefixtures("lone_relu")
def test_value_info_makes_a_filled_blob_an_input():
    graph = to_onnx({"X": [1, [2, 2]], "Y": [1, [2, 2]]}).graph
    assert not graph.initializer
    assert [info.name for info in graph.input] == ["X"]


@pytest.mark.usefixtures("lone_relu")
@pytest.mark.parametrize("flags", [[], ["--value-info", "{"], ["--value-info", '{"X": [1, 2]}']])
def test_missing_or_bad_value_info_shows_the_flag(flags, capsys, tmp_path):
    assert caffe2_to_onnx(["net.pb", "-o", "model.onnx", *flags]) == 2
    message = capsys.readouterr().err
    assert "value info" in message
    assert "--value-info" in message
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.usefixtures("lone_relu")
def test_the_net_can_be_named():
    assert caffe2_to_onnx(["net.pb", "--caffe2-init-net", "init.pb", "--caffe2-net-name", "mine", "-o", "m.onnx"]) == 0
    assert onnx.load("m.onnx").graph.name == "mine"


def test_a_lone_mul_is_one_mul_and_one_fill(tmp_path):
    onnx.save(model("float[2,3] X", "Y = Mul(X, W)", W=np.zeros((1, 3), np.float32)), "model.onnx")
    to_caffe2()
    assert (tmp_path / "net.pb").read_bytes() == b"\n\1g\x12\x0e\n\1X\n\1W\x12\1Y\x22\3Mul:\1X:\1WB\1Y"
    assert (tmp_path / "init.pb").read_bytes().count(b"Fill") == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("A = Round(X) B = Round(A) Y = Hardmax(B)", r"Hardmax: 1 node, 'Y'\nRound: 2 nodes, such as 'A'"),
        ("Y = Relu<mystery=1>(X)", "unknown attribute.*mystery=1"),
        ("Y = ArgMax<select_last_index=1>(X)", "select_last_index=1 cannot be converted"),
        ("A = Cast<to=11>(X) Y = Tanh(A)", "does not compute this on float64"),
        ("A = Cast<to=2>(X) C = Less(X, X) Y = Where(C, A, A)", "does not compute this on uint8"),
        ("S = Size(X) T = Neg(S) Y = Range(S, T, T)", "its input 'T' must be a constant"),
        ("A, Y = Dropout(X)", "its output 'Y' cannot be converted"),
    ],
)
def test_what_caffe2_lacks_is_refused_and_nothing_is_written(body, message, tmp_path):
    with pytest.raises(lockstep.UnsupportedError, match=message):
        lockstep.convert(model(ROWS, body), "out", to="caffe2")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("inputs", "body", "message"),
    [
        ("bfloat16[2] X", "Y = Cast<to=1>(X)", "the input 'X': Caffe2 has no type bfloat16"),
        ("uint32[2] X", "Y = Identity(X)", "the input 'X': Caffe2 has no type uint32"),
        ("float[2,0] X", "Y = ReduceMax<axes=[1]>(X)", "does not compute this on the empty"),
        ("float[2,0] X", "Y = LpNormalization(X)", "does not compute this on the empty"),
        ("float[0,2] X, int64[3] S", "Y = Expand(X, S)", "does not compute this on the empty"),
    ],
)
def test_an_input_that_caffe2_would_get_wrong_is_refused(inputs, body, message):
    with pytest.raises(lockstep.UnsupportedError, match=message):
        lockstep.convert(model(inputs, body), "out", to="caffe2")


def test_a_graph_s_name_cannot_make_a_net_pass_for_text():
    proto = model(ROWS, "Y = Relu(X)")
    proto.graph.name = 'op: "\n123"'  # Its length is a line feed too.
    assert lockstep.convert(proto, "out", to="caffe2").verdict == "ok"


def test_diff_takes_a_net_on_either_side():
    proto = MODELS["conv"]
    lockstep.convert(proto, "out", to="caffe2")
    assert lockstep.diff(proto, "out").verdict == "ok"
    assert lockstep.diff("out", proto, shapes={"X": [2, 4, 7, 6]}).verdict == "ok"


def test_the_command_goes_both_ways(capsys):
    folder = DATA / "caffe2/gather"
    nets = [str(folder / "init_net.pb"), str(folder / "predict_net.pb")]
    flags = ["--inputs", str(folder / "inputs.npz"), "--expected", str(folder / "outputs.npz")]
    assert cli.main(["convert", *nets, "--output", "m.onnx", *flags]) == 0
    assert cli.main(["convert", "m.onnx", "--to", "caffe2", "--output", "m.pb", *flags]) == 0
    assert cli.main(["run", "m.pb", *flags[:2]]) == 0
    printed = capsys.readouterr().out
    assert "OK  caffe2 to onnx: wrote m.onnx" in printed
    assert "OK  onnx to caffe2: wrote m.pb and m_init.pb" in printed
