"""`check_export(exported=...)`: pairing a graph with its model, and the causes that need no layers."""

import importlib.resources
import json

import jsonschema
import numpy as np
import onnx
import pytest

import export.tape
import lockstep
from graphs import normal, parse

A, B, IMAGE = normal(2, 3, seed=1), normal(2, 3, seed=2), normal(1, 3, 4, 4)
RUNTIME = lockstep.runtimes.resolve("lockstep", isolate=False)


def check(function, inputs, text, **options):
    graph = parse(text) if isinstance(text, str) and "=>" in text else text
    return lockstep.check_export(
        function, inputs, exported=graph, **{"runtime": RUNTIME, "framework": "tape", **options}
    )


def difference(a, b):
    return a - b


def test_by_name_whatever_the_order_and_at_the_graphs_open_sizes():
    text = "(float[N,3] b, float[N,3] a) => (float[N,3] total, float[N,3] gap) { gap = Sub (a, b)  total = Add (a, b) }"
    report = check(lambda a, b: {"gap": a - b, "total": a + b}, (A, B), text)
    assert (report.verdict, report.warnings) == ("ok", []) and {"N=1", "N=3"} <= set(report.trials)
    assert report.notes[:2] == [
        "Inputs were paired by name, 'b', 'a'.",
        "Outputs were paired by name, 'total' with output['total'], 'gap' with output['gap'].",
    ]


def test_by_value_where_names_say_nothing():
    text = "(float[2,3] p, float[2,3] q) => (float[2,3] r, float[2,3] s) { r = Mul (p, q)  s = Sub (q, p) }"
    for inputs in ((A, B), (A, A)):
        report = check(lambda a, b: (a - b, a * b), inputs, text)
        assert report.verdict == "ok" and "by value, 'p' with 'b', 'q' with 'a'" in report.notes[0]
        assert report.warnings == [
            "The graph takes its inputs in another order than the model: b, a.",
            "The graph gives its outputs in another order than the model.",
        ]


def test_a_cache_under_an_exporters_names_and_narrower_integers():
    text = """(float[2,3] "past.0.value", float[2,3] "past.0.key", int32[3] ids) => (float[2,3] y) {
        gap = Sub ("past.0.key", "past.0.value")  y = Gather <axis = 1> (gap, ids) }"""
    inputs = {"ids": np.array([2, 0, 1]), "past": {"layers": [{"keys": A, "values": B}]}}
    report = check(lambda ids, past: np.subtract(*past["layers"][0].values())[:, ids], inputs, text)
    assert (
        report.verdict == "ok"
        and report.notes[0].startswith("Inputs were paired by name")
        and ";" not in report.notes[0]
    )


@pytest.mark.parametrize(
    ("function", "inputs", "text", "kind", "reason"),
    [
        (
            difference,
            (A, B),
            "(float[2,3] a, float[2,3] b) => (float[2,3] y) { y = Sub (b, a) }",
            "other-order",
            "'a' and 'b'",
        ),
        (
            lambda a: {"p": -a, "q": abs(a)},
            A,
            "(float[2,3] a) => (float[2,3] p, float[2,3] q) { q = Neg (a)  p = Abs (a) }",
            "other-order",
            "the outputs 'p' and 'q' the other way round",
        ),
        (
            lambda x: x[:, :, 0],
            IMAGE,
            "(float[1,4,4,3] x) => (float[1,3,4] y) { t = Gather <axis = 1> (x, zero)"
            "  y = Transpose <perm = [0,2,1]> (t) }",
            "other-layout",
            "takes 'x' in another layout, with the model's axes in the order [0, 2, 3, 1]",
        ),
        (
            lambda x: x[:, :, 0],
            IMAGE,
            "(float[1,3,4,4] x) => (float[1,3,4] y) { y = Gather <axis = 3> (x, zero) }",
            "other-layout",
            "in the order [0, 1, 3, 2]",
        ),
        (
            lambda x: x[:, 2],
            IMAGE,
            "(float[1,3,4,4] x) => (float[1,4,4] y) { y = Gather <axis = 1> (x, zero) }",
            "other-layout",
            "with axis 1 reversed, as BGR is to RGB",
        ),
        (
            lambda a: -a,
            A,
            "(float[2,3] a) => (float[3,2] y) { n = Neg (a)  y = Transpose (n) }",
            "other-layout",
            "gives 'y'",
        ),
    ],
)
def test_the_usual_causes(function, inputs, text, kind, reason):
    report = check(function, inputs, parse(text, zero=np.array(0)))
    (finding,) = report.findings
    assert (finding.verdict, finding.cause, finding.kind) == ("wrong", "exporter", kind) and reason in finding.reason
    schema = (importlib.resources.files("lockstep") / "schemas" / "report.schema.json").read_text()
    jsonschema.validate(report.to_dict(), json.loads(schema))


def test_a_fault_with_no_usual_cause_is_given_none_and_is_kept_as_a_case(tmp_path):
    graph = parse("(float[2,3] p, float[2,3] q) => (float[2,3] y) { y = Add (p, q) }")
    onnx.save(graph, tmp_path / "m.onnx")
    report = check(difference, (A, B), tmp_path / "m.onnx")
    assert (report.verdict, report.findings[0].kind, report.layer.path, report.warnings) == ("wrong", None, "", [])
    (folder,) = report.save(tmp_path / "cases")
    assert lockstep.check(folder, outputs=folder).verdict == "wrong"


def test_what_one_side_lacks_is_told():
    graph = parse("(float[2,3] a) => (float[2,3] y, int64[2] extra) { y = Neg (a)  extra = Shape (a) }")
    before = graph.SerializeToString()
    report = check(lambda a: -a, A, graph)
    assert (report.verdict, report.findings[0].evidence.tensor) == ("incomplete", "extra")
    assert graph.SerializeToString() == before
    report = check(lambda a, b: (a.sum(0), -a), (A, B), "(float[2,3] a) => (float[2,3] y) { y = Neg (a) }")
    assert report.verdict == "ok" and [entry.tensor for entry in report.unjudged] == ["output[0]"]
    assert {"The graph has no input for 'b'.", "The graph has no output for output[0]."} <= set(report.notes)


def test_weights_behind_a_link_and_a_fault_of_the_runtime(tmp_path):
    """As in Hugging Face's cache."""
    blobs, snapshot = tmp_path / "models--a--b" / "blobs", tmp_path / "models--a--b" / "snapshots" / "1"
    blobs.mkdir(parents=True), snapshot.mkdir(parents=True)
    graph = parse("(float[2,3] a) => (float[2,3] y) { s = Add (a, w)  y = Tanh (s) }", w=B)
    onnx.save(graph, snapshot / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    for name, blob in (("m.onnx", "1"), ("m.data", "2")):
        (snapshot / name).rename(blobs / blob)
        (snapshot / name).symlink_to(f"../../blobs/{blob}")
    report = check(lambda a: np.tanh(a + B), A, snapshot / "m.onnx")
    assert report.verdict == "ok" and report.results[0].model.graph.initializer[0].raw_data == B.tobytes()
    text = "(float[2,3] a) => (float[2,3] y) { y = Tanh (a) }"
    assert check(np.tanh, A, text, runtime=export.tape.runtime_with_wrong_tanh).findings[0].cause == "kernel"


@pytest.mark.parametrize(
    ("graph", "options", "message"),
    [
        ("absent.onnx", {}, "absent.onnx"),
        (3, {}, "exported must be a path or a ModelProto, not int"),
        ("(float[2,3] a) => (float[2,3] y) { y = Neg (a) }", {"opsets": 18}, "are for making an export"),
        (
            "(float[5,3] a) => (float[5,3] y) { y = Neg (a) }",
            {},
            r"takes 'a' as float32\[5,3\], but 'a' is float32\[2,3\]",
        ),
        ("(float[2,3] p, float[2,3] q) => (float[2,3] y) { y = Add (p, q) }", {}, "too few of the inputs fit"),
        ("(float[2,3] a) => (int64[2] y, int64 z) { y = Shape (a)  z = Size (a) }", {}, "none pairs with"),
    ],
)
def test_bad_arguments(graph, options, message):
    with pytest.raises(lockstep.LockstepError, match=message):
        check(lambda a: -a, A, graph, **options)
