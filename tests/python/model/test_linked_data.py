"""External data behind links: what a download or a store of files lays out loads, and nothing else gets out."""

import hashlib
import os

import numpy as np
import onnx
import pytest
from huggingface_hub.utils._shared_blobs import publish_blob_to_shared_store
from numpy.testing import assert_array_equal

from graphs import parse
from lockstep import Evaluator, LockstepError, cases
from lockstep._suite.discovery import discover

W = np.arange(4, dtype=np.float32)


def files(location="data"):
    model = parse("() => (float[4] y) { y = Identity(w) }", w=W)
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location)
    model.graph.initializer[0].ClearField("raw_data")
    return {"model.onnx": model.SerializeToString(), location: W.tobytes()}


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def download(cache, contents, shared):
    snapshot = cache / "models--a--b/snapshots/rev/onnx"
    for name, data in contents.items():
        key = hashlib.sha256(data).hexdigest()
        blob = write(cache / "models--a--b/blobs" / key, data)
        if name in shared:
            assert publish_blob_to_shared_store(
                blob_path=str(blob), xet_hash=key, cache_dir=str(cache), expected_size=len(data)
            )
        link(snapshot / name, blob)
    return snapshot


def assert_loads(path):
    assert_array_equal(Evaluator(path).run(None, {})[0], W)
    with open(path, "rb") as file:
        assert_array_equal(Evaluator(file).run(None, {})[0], W)
    (entry,) = discover([path])
    assert W.tobytes() in entry.contents().values()


def assert_refused(path):
    with pytest.raises(LockstepError, match="leaves the model's folder"):
        Evaluator(path)
    (entry,) = discover([path])
    assert W.tobytes() not in entry.contents().values()


@pytest.mark.parametrize("shared", [["data"], ["model.onnx"], ["data", "model.onnx"]])
def test_a_hugging_face_cache_and_links_into_it(shared, tmp_path):
    snapshot = download(tmp_path / "hub", files(), shared)
    assert_loads(snapshot / "model.onnx")
    for name in files():
        link(tmp_path / "project" / name, snapshot / name)
    assert_loads(tmp_path / "project/model.onnx")


def test_a_blob_may_link_only_to_the_shared_store(tmp_path):
    snapshot = download(tmp_path / "hub", files(), ["model.onnx"])
    blob = (snapshot / "data").resolve()
    link(blob, blob.rename(tmp_path / "private"))
    assert_refused(snapshot / "model.onnx")


@pytest.mark.parametrize(("location", "stored_as"), [("data", "data"), ("data", "3f2a"), ("sub/data", "sub/data")])
def test_model_and_data_link_into_one_folder(location, stored_as, tmp_path):
    for name, data in files(location).items():
        link(tmp_path / "links" / name, write(tmp_path / "store" / (stored_as if name == location else name), data))
    assert_loads(tmp_path / "links/model.onnx")


def test_an_archive_of_links(tmp_path):
    cases.save_model(parse("() => (float[4] y) { y = Identity(w) }", w=W), tmp_path / "store", "folder")
    for path in (tmp_path / "store").iterdir():
        link(tmp_path / "links" / path.name, path)
    assert_array_equal(Evaluator(tmp_path / "links").run(None, {})[0], W)


@pytest.mark.parametrize("location", ["../store/data", "{}/store/data", "inner/../data", "elsewhere"])
def test_the_models_own_text_still_leads_nowhere_else(location, tmp_path):
    write(tmp_path / "store/data", W.tobytes())
    (tmp_path / "store/inner").mkdir()
    link(tmp_path / "links/inner", tmp_path / "store/inner")
    link(tmp_path / "links/elsewhere", write(tmp_path / "private/data", W.tobytes()))
    model = write(tmp_path / "store/model.onnx", files(location.format(tmp_path))["model.onnx"])
    link(tmp_path / "links/model.onnx", model)
    assert_refused(tmp_path / "links/model.onnx")
