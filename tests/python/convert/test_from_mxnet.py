"""MXNet to ONNX, against what real MXNet recorded and against files of every layout."""

import struct

import numpy as np
import onnx
import onnxruntime
import pytest

import lockstep
from convert.mxnet_models import CASES, DATA, assert_matches, params, recorded, symbol, write
from lockstep import _core
from lockstep._cli import main as cli

W = np.float32([[1, 2, 3], [4, 5, 6]])
X = np.float32([[1, 0, -2]])
DENSE = ("FullyConnected", "fc", "data w", {"num_hidden": "2", "no_bias": "True"})


@pytest.fixture(autouse=True)
def without_mxnet(monkeypatch):
    monkeypatch.delenv("LOCKSTEP_MXNET_PYTHON", raising=False)


def run(source, **feeds):
    return lockstep.Evaluator(lockstep.convert(source, inputs=feeds, check=False).model).run(None, feeds)


@pytest.mark.parametrize("opset", [13, 17, 21])
@pytest.mark.parametrize("name", CASES)
def test_a_recorded_case_matches_on_onnx_runtime(name, opset):
    feeds, expected = recorded(name)
    proto = lockstep.convert(DATA / name, inputs=feeds, opset=opset, check=False).to_proto()
    onnx.checker.check_model(proto, full_check=True)
    assert [output.name for output in proto.graph.output] == list(expected)
    assert {value.name for value in proto.graph.input} == set(feeds)
    assert_matches(onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds), expected)


@pytest.mark.parametrize("name", CASES)
def test_the_newest_opset_gives_the_same(name):
    feeds, expected = recorded(name)
    model = lockstep.convert(DATA / name, inputs=feeds, opset=_core.newest_opset(), check=False).model
    assert_matches(lockstep.Evaluator(model).run(None, feeds), expected)


@pytest.mark.parametrize("name", ["convolutions", "pools", "resizing", "layers", "gluon_recurrent", "shapes"])
def test_a_dynamic_batch_gives_what_a_static_one_does(name):
    feeds, _ = recorded(name)
    larger = {key: np.concatenate([x, x[:1] / 2]) for key, x in feeds.items()}
    dynamic = lockstep.convert(DATA / name, inputs=feeds, check=False).model
    static = lockstep.convert(DATA / name, inputs=larger, dynamic_batch=False, check=False).model
    want = dict(zip(static.output_names, lockstep.Evaluator(static).run(None, larger), strict=True))
    assert_matches(lockstep.Evaluator(dynamic).run(None, larger), want)


@pytest.mark.parametrize("name", ["suppression", "multibox", "proposals"])
def test_detections_are_the_same_with_every_size_open(name):
    feeds, expected = recorded(name)
    fixed = {"rows": [2], "deltas": [2] if name == "suppression" else [1], "info": [1], "scores": [1]}
    shapes = {key: [n if i in fixed.get(key, ()) else -1 for i, n in enumerate(x.shape)] for key, x in feeds.items()}
    proto = lockstep.convert(DATA / name, shapes=shapes, check=False).to_proto()
    assert_matches(onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds), expected)


@pytest.mark.parametrize("op", ["_contrib_ROIAlign", "ROIPooling"])
def test_a_region_that_names_no_image_gives_zeros(op, tmp_path):
    path = write(tmp_path, symbol((op, "y", "data rois", {"pooled_size": "(1, 1)", "spatial_scale": "1"})))
    rois = np.float32([[-1, -1, -1, -1, -1], [0, 0, 0, 1, 1], [-1, 0, 0, 1, 1]])
    assert run(path, data=np.full((1, 1, 2, 2), 5, np.float32), rois=rois)[0].ravel().tolist() == [0, 5, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ["log1p", "expm1"])
def test_digits_are_kept_near_zero(op, dtype, tmp_path):
    sizes = np.geomspace(1e-30, 0.999, 200)
    x = np.concatenate([sizes, -sizes, [0, 1, -1, 3, 80, 1e30, -200, np.inf, -np.inf, np.nan]]).astype(dtype)
    with np.errstate(all="ignore"):
        want = getattr(np, op)(x.astype(np.float64)).astype(dtype)
    path = write(tmp_path, symbol((op, "y", "data", {})))
    conversion = lockstep.convert(path, inputs={"data": x[:10]}, expected={"y_output": want[:10]})
    assert conversion.verdict == "ok", str(conversion)
    proto = conversion.to_proto()
    for runner in (lockstep.Evaluator(proto), onnxruntime.InferenceSession(proto.SerializeToString())):
        # Two functions of a few units each, and two more roundings.
        np.testing.assert_allclose(runner.run(None, {"data": x})[0], want, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("factor", "verdict"), [(1, "incomplete"), (1e6, "wrong")])
def test_saturated_scores_raise_no_false_alarm(factor, verdict, tmp_path):
    nodes = [("sigmoid", "s", "logits", {}), ("Concat", "c", "s boxes", {"dim": "1"})]
    nms = {"score_index": "0", "coord_start": "1", "topk": "20"}
    path = write(tmp_path, symbol(*nodes, ("_contrib_box_nms", "y", "c", nms)))
    # Every score is 1 in float32, so the first boxes win. They do not overlap, and their sizes are far apart.
    rng = np.random.default_rng(0)
    sizes = 2.0 ** (rng.permutation(100) - 50)[:, None]
    feeds = {"logits": np.float32(rng.uniform(20, 30, (100, 1))), "boxes": np.float32(sizes * [1, 1, 1.5, 1.5])}
    want = np.full((100, 5), -1, np.float32)
    want[:20, 0], want[:20, 1:] = 1, feeds["boxes"][:20] * factor
    conversion = lockstep.convert(path, inputs=feeds, expected={"y_output0": want})
    assert conversion.verdict == verdict, str(conversion)


def test_a_missing_shape_gets_advice_that_fits_mxnet(tmp_path):
    with pytest.raises(lockstep.LockstepError, match="--shape data=") as caught:
        lockstep.convert(write(tmp_path, symbol(("relu", "y", "data", {}))))
    assert "caffe2" not in str(caught.value)


def test_pools_round_up_at_any_width():
    feeds, expected = recorded("pools")
    shapes = {key: [-1, *x.shape[1:-1], -1] for key, x in feeds.items()}
    model = lockstep.convert(DATA / "pools", shapes=shapes, check=False).model
    assert_matches(lockstep.Evaluator(model).run(None, feeds), expected)


@pytest.mark.parametrize("prefix", ["arg:", ""])
@pytest.mark.parametrize("layout", ["legacy", "V1", "V2", "V3"])
def test_every_layout_of_parameters_is_read(layout, prefix, tmp_path):
    assert (run(write(tmp_path, symbol(DENSE), params({f"{prefix}w": W}, layout)), data=X)[0] == X @ W.T).all()


def test_parameters_may_be_an_archive(tmp_path):
    path = write(tmp_path, symbol(DENSE))
    with open(tmp_path / "m-0007.params", "wb") as file:
        np.savez(file, **{"arg:w": W})
    assert (run(path, data=X)[0] == X @ W.T).all()


@pytest.mark.parametrize("storage", ["row_sparse", "csr"])
def test_a_sparse_array_becomes_dense(storage, tmp_path):
    path = write(tmp_path, symbol(("broadcast_add", "sum", f"data {storage}", {})))
    assert run([path, DATA / "storage.params"], data=0 * X)[0].tolist() == [[0, 1.5, 0], [0, 0, 0], [-2, 0, 3]]


def test_an_old_symbol_gets_its_statistics_and_rounds_its_pools_up(tmp_path):
    text = symbol(
        ("BatchNorm", "bn", "data g b", {"eps": "0.0"}),
        ("Pooling", "pool", "bn", {"kernel": "(1L, 2L)", "stride": "[1,2]", "pool_type": "max"}),
        ("Softmax", "softmax", "pool softmax_label", {"grad_scale": "1"}),
        heads=["pool", "softmax"],
        key="param",
    )
    values = {"arg:g": 9, "arg:b": 1, "aux:bn_moving_mean": 3, "aux:bn_moving_var": 4}
    path = write(tmp_path, text, params({key: np.float32([value]) for key, value in values.items()}, "legacy"))
    pooled, probabilities = run(path, data=np.float32([[[[3, 5, 7]]]]))
    assert pooled.tolist() == [[[[2, 3]]]]
    np.testing.assert_allclose(probabilities.ravel(), np.exp([2, 3]) / np.exp([2, 3]).sum(), rtol=1e-6)


def test_a_loss_is_dropped_with_its_label(tmp_path):
    nodes = [DENSE, ("elemwise_sub", "error", "fc target", {}), ("MakeLoss", "loss", "error", {})]
    path = write(tmp_path, symbol(*nodes, heads=["loss", "fc"]), params({"w": W}))
    graph = lockstep.convert(path, shapes={"data": [1, 3]}).to_proto().graph
    assert [[value.name for value in part] for part in (graph.input, graph.initializer, graph.node, graph.output)] == [
        ["data"],
        ["w"],
        ["fc"],
        ["fc_output"],
    ]


def test_a_fixed_reshape_keeps_the_batch_static(tmp_path):
    path = write(tmp_path, symbol(("Reshape", "r", "data", {"shape": "(3, 2)"})))
    assert (
        lockstep.convert(path, shapes={"data": [2, 3]})
        .to_proto()
        .graph.input[0]
        .type.tensor_type.shape.dim[0]
        .dim_value
        == 2
    )


def test_the_command_takes_the_files_in_any_order(tmp_path, capsys):
    folder = DATA / "layers"
    files = [str(folder / name) for name in ("model-0000.params", "model-symbol.json")]
    flags = ["--inputs", str(folder / "inputs.npz"), "--expected", str(folder / "expected.npz")]
    assert cli.main(["convert", *files, *flags, "--output", str(tmp_path / "model.onnx")]) == 0
    assert capsys.readouterr().out.startswith("OK  mxnet to onnx")
    assert cli.main(["run", files[1], *flags[:2]]) == 0


GOOD = params({"arg:w": W})
HUGE = struct.pack("<3QIii2q3i", 0x112, 0, 1, 0xF993FAC9, 0, 2, 2**20, 2**20, 1, 0, 0)


def with_settings(**settings):
    return symbol((*DENSE[:3], DENSE[3] | settings))


@pytest.mark.parametrize(
    ("text", "parameters", "message"),
    [
        (symbol(DENSE)[:-20], GOOD, "m-symbol.json: the symbol's JSON is truncated"),
        (symbol(DENSE).replace("[0, 0]", "[7, 0]"), GOOD, "names node 7, but only 2 precede it"),
        (symbol(DENSE).replace("[[2, 0]]", "[[2, 5]]"), GOOD, "output 5 of FullyConnected 'fc'"),
        (symbol(DENSE), GOOD[:-30], "m-0000.params: array 1 of 1: the file is truncated"),
        (symbol(DENSE), HUGE, "4398046511104 more bytes are needed"),
        (symbol(DENSE), None, "the weight 'w' must come from a .params file"),
        (symbol(DENSE), params({"arg:v": W}), "they lack the weight 'w'"),
        (symbol(DENSE), params({"arg:w": W.T.copy()}), "FullyConnected 'fc': 'w' has the shape [3,2]"),
        (with_settings(magic="1"), GOOD, 'unknown attribute, which might change the result: magic="1"'),
        (with_settings(num_hidden="two"), GOOD, "the attribute 'num_hidden': 'two' is not an integer"),
        (symbol(("Dropout", "d", "data", {"mode": "always"})), None, 'mode="always" cannot be converted'),
        (symbol(("_contrib_box_nms", "n", "data", {})), None, "id_index=-1 do not suit rows of 3"),
        (symbol(("relu", "r", "image", {})), None, "no input 'data'; its variables without a value are 'image'"),
        (
            symbol(("Custom", "a", "data", {}), ("Correlation", "b", "a", {}), ("Custom", "c", "b", {})),
            None,
            "Correlation: 1 node, 'b'\n  Custom: 2 nodes, such as 'a'",
        ),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and not value.startswith("{") else "",
)
def test_bad_input_gets_a_message_and_writes_nothing(text, parameters, message, tmp_path, capsys):
    path, output = write(tmp_path, text, parameters), tmp_path / "model.onnx"
    assert cli.main(["convert", str(path), "--shape", "data=1x3", "--output", str(output)]) == 2
    assert message in capsys.readouterr().err
    assert not output.exists()


def test_no_prefix_of_the_parameters_is_taken(tmp_path):
    for size in range(len(GOOD)):
        files = [write(tmp_path, symbol(DENSE), GOOD[:size]), tmp_path / "m-0000.params"]
        with pytest.raises(lockstep.LockstepError, match="truncated"):
            lockstep.convert(files, shapes={"data": [1, 3]})
