"""Models in protobuf's text format and in JSON, and models from a newer onnx."""

import json
import os

import numpy as np
import onnx
import pytest
from google.protobuf import json_format

import lockstep
from graphs import normal, parse
from lockstep import Evaluator, LimitError, LockstepError, _core
from lockstep._cli.main import main
from lockstep._model.loading import to_model, to_proto
from lockstep._suite.discovery import discover

X, W = normal(2, 16), normal(16, 20, seed=1)
forms = pytest.mark.parametrize("name", ["model.textproto", "model.json"])


def product(opset=17):
    return parse("(float[2,16] x) => (float[2,20] y) {y = MatMul(x, w)}", opset, w=W)


def saved(name, model=None, **options):
    onnx.save(model or product(), name, **options)
    with open(name, encoding="utf-8") as file:
        return file.read()


@pytest.fixture(autouse=True)
def in_an_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


@forms
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_it_is_the_model_that_was_saved(name, encoding, newline):
    text = "# A comment.\n\n" * name.endswith("proto") + saved(name)
    with open("no-suffix", "w", encoding=encoding, newline=newline) as file:
        file.write(text)
    with open("no-suffix", "rb") as file:
        assert to_proto("no-suffix") == to_proto(file) == product()
    np.testing.assert_allclose(Evaluator("no-suffix").run(None, {"x": X})[0], X @ W, atol=1e-5)


def test_json_in_camel_case_and_in_another_order():
    model = product()
    model.graph.name, model.graph.node[0].name, model.doc_string = "nodes", "op", "Words of MXNet's."
    with open("model.json", "w") as file:
        json.dump(json_format.MessageToDict(model), file, sort_keys=True)
    assert to_model("model.json").serialize() == to_model(model).serialize()


@forms
def test_the_commands_take_it_with_its_external_data(name, capsys):
    os.mkdir("zoo")
    saved(path := f"zoo/{name}", save_as_external_data=True, location="wéights")
    with open("zoo/config.json", "w") as file:
        json.dump({"model_version": 2, "domain": "vision"}, file)
    assert [list(entry.files) for entry in discover(["zoo"])] == [[name, "wéights"]]
    assert main(["check", path, "--quick"]) == 0
    assert main(["convert", path, "--opset", "18", "--output", "new.onnx", "--quick"]) == 0
    assert main(["run", path, "--output", "zoo/wéights"]) == 2
    assert "is an input" in capsys.readouterr().err


@forms
@pytest.mark.parametrize(
    ("damage", "cause"),
    [(lambda text: text[: len(text) // 2], ""), (lambda text: text.replace("op_type", "novelty"), "novelty")],
)
def test_one_that_cannot_be_read_is_named_briefly(name, damage, cause):
    text = damage(saved(name))
    with open(name, "w") as file:
        file.write(text)
    with pytest.raises(LockstepError, match=rf"^{name}: onnx \S+ cannot read it as a model in .*{cause}") as caught:
        to_model(name)
    assert len(str(caught.value)) < 500


@pytest.mark.parametrize(
    "text",
    [
        "graph {" + "node { attribute { g {" * 5000 + "}" * 15001,
        '{"graph":' + '{"node":[{"attribute":[{"g":' * 5000 + "{}" + "}]}]}" * 5000 + "}",
    ],
    ids=["text", "json"],
)
def test_endless_nesting_is_a_limit(text):
    with pytest.raises(LimitError, match="nests too deeply"):
        to_model(text.encode())


@pytest.mark.parametrize(("runtime", "verdict"), [("onnxruntime", "failed"), ("reference", "incomplete")])
def test_a_check_says_that_a_model_is_from_a_newer_onnx(runtime, verdict):
    opset = _core.newest_opset() + 5
    report = lockstep.check(product(opset), {"x": X}, runtime)
    assert report.verdict == verdict
    assert f"comes from a newer onnx: it has opset {opset} of ai.onnx" in str(report)


def test_an_element_type_from_a_newer_onnx():
    model = product()
    model.graph.initializer[0].data_type = 99
    with pytest.raises(LockstepError, match=r"'w': there is no element type 99 .* a newer onnx"):
        to_model(model)
