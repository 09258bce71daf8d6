"""MXNet checkpoints in tar archives, laid out as SageMaker delivers them."""

import io
import json
import tarfile
import zipfile

import numpy as np
import pytest

import lockstep
from convert.mxnet_models import params, symbol
from lockstep._cli import main as cli

W = np.float32([[1, 2, 3], [4, 5, 6]])
X = np.float32([[1, 0, -2]])
SYMBOL = symbol(("FullyConnected", "fc", "data w", {"num_hidden": "2", "no_bias": "True"})).encode()
WEIGHTS = params({"arg:w": W})
CHECKPOINT = {"model_algo_1-symbol.json": SYMBOL, "model_algo_1-0000.params": WEIGHTS, "hyperparams.json": b"{}"}


@pytest.fixture(autouse=True)
def in_an_empty_folder_without_mxnet(monkeypatch, tmp_path):
    monkeypatch.delenv("LOCKSTEP_MXNET_PYTHON", raising=False)
    monkeypatch.chdir(tmp_path)


def tarball(members, path="model.tar.gz", mode="w:gz"):
    with tarfile.open(path, mode) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


@pytest.mark.parametrize(
    "members",
    [
        CHECKPOINT,
        {f"./{'long/' * 40}{name}": data for name, data in CHECKPOINT.items()},
        {f"../{name}": data for name, data in CHECKPOINT.items()},
        {**CHECKPOINT, "._model_algo_1-symbol.json": b"\0\5\26\7", "code/inference.py": b""},
        {"model_algo-1": zipped({"mx-mod-symbol.json": SYMBOL, "mx-mod-0000.params": WEIGHTS})},
    ],
    ids=["flat", "deep", "outside", "with other files", "inner zip"],
)
def test_the_checkpoint_is_found_and_nothing_is_left(members, tmp_path):
    conversion = lockstep.convert(tarball(members), inputs={"data": X}, expected={"fc_output": X @ W.T})
    assert (conversion.source_format, conversion.verdict) == ("mxnet", "ok")
    assert [path.name for path in tmp_path.iterdir()] == ["model.tar.gz"]
    assert not list(tmp_path.parent.glob("model_algo*"))


def test_it_is_told_by_its_contents_and_found_in_its_folder():
    tarball(CHECKPOINT)
    for source in (tarball(CHECKPOINT, "download", "w"), "."):
        assert lockstep.convert(source, inputs={"data": X}, expected={"fc_output": X @ W.T}).verdict == "ok"


def test_other_commands_take_it(capsys):
    np.savez("x.npz", data=X)
    assert cli.main(["run", tarball(CHECKPOINT), "--inputs", "x.npz"]) == 0
    assert cli.main(["check", "model.tar.gz", "--shape", "data=1x3"]) == 0
    assert "fc_output" in capsys.readouterr().out


def test_its_shapes_count_unless_others_are_given():
    path = tarball({**CHECKPOINT, "model-shapes.json": json.dumps([{"name": "data", "shape": [32, 3]}]).encode()})
    for shapes, want in [(None, [32, 3]), ({"data": [2, 1, 3]}, [2, 1, 3])]:
        (value,) = lockstep.convert(path, shapes=shapes, dynamic_batch=False).to_proto().graph.input
        assert [dim.dim_value for dim in value.type.tensor_type.shape.dim] == want


def test_it_is_not_overwritten_by_its_conversion():
    with pytest.raises(lockstep.LockstepError, match=r"model\.tar\.gz"):
        lockstep.convert(tarball(CHECKPOINT), "model.tar.gz", inputs={"data": X})
    assert tarfile.is_tarfile("model.tar.gz")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"model.pth": b"x"}, "model.tar.gz: it is a tar archive with no MXNet -symbol.json"),
        ({**CHECKPOINT, "model_algo_1-0001.params": WEIGHTS}, "several checkpoints .*0000.params, .*0001.params"),
        ({**CHECKPOINT, "model_algo_1-0000.params": WEIGHTS[:-30]}, "^model.tar.gz: model_algo_1-0000.params: array 1"),
        ({"m-symbol.json": SYMBOL}, "^model.tar.gz: m-symbol.json: the weight 'w'"),
        ({**CHECKPOINT, "model-shapes.json": b"[3]"}, "^model.tar.gz: model-shapes.json: it is no list"),
    ],
)
def test_a_message_names_the_member(members, message):
    with pytest.raises(lockstep.LockstepError, match=message):
        lockstep.convert(tarball(members))


def test_a_download_that_was_cut_short_is_refused(tmp_path):
    path = tmp_path / tarball({**CHECKPOINT, "noise": np.random.default_rng(0).bytes(50_000)})
    path.write_bytes(path.read_bytes()[:-5000])
    with pytest.raises(lockstep.LockstepError, match="truncated or damaged"):
        lockstep.convert(path, inputs={"data": X})


@pytest.mark.parametrize("nested", [False, True])
def test_expansion_is_limited(nested):
    members = {**CHECKPOINT, "model_algo_1-symbol.json": SYMBOL + b" " * (8 << 20)}
    path = tarball({"model_algo-1": zipped(members)} if nested else members)
    with pytest.raises(lockstep.LimitError, match=r"symbol\.json: it would expand.*--max-expansion"):
        lockstep.convert(path, inputs={"data": X})
    with lockstep.limits.applied(max_expansion=100_000):
        assert lockstep.convert(path, inputs={"data": X}).model.output_names == ["fc_output"]


def test_a_suite_finds_it_with_the_inputs_beside_it(tmp_path):
    for name in ("fetched", "pointer", "other"):
        (tmp_path / name).mkdir()
    tarball(CHECKPOINT, "fetched/model.tar.gz")
    np.savez("fetched/inputs.npz", data=X)
    (tmp_path / "pointer/model.tar.gz").write_text("version https://git-lfs.github.com/spec/v1\n")
    tarball({"labels.txt": b""}, "other/data.tar.gz")
    report = lockstep.suite(".", "lockstep", jobs=1, store="store").to_dict()
    verdicts = {model["name"]: model["results"]["lockstep"]["verdict"] for model in report["models"]}
    assert verdicts == {"fetched": "ok", "pointer/model.tar.gz": "error"}
