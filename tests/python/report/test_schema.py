"""The JSON report against its schema, and against reports that a release has written."""

import dataclasses
import functools
import importlib.resources
import json
import re
import typing
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import lockstep
from export.tape import Layer, apply, peek
from faults import Planted, honest, scaled
from graphs import normal, parse
from lockstep._report import results as classes
from lockstep._report.report import not_in_json
from lockstep.export import report as export_classes

ROOT = Path(__file__).parents[3]
RELEASED = sorted((ROOT / "tests" / "data" / "reports").glob("*.json"))
SCHEMA = json.loads((importlib.resources.files("lockstep") / "schemas" / "report.schema.json").read_text("utf-8"))

CHAIN = parse("(float[2,4] x) => (float[2,4] y) { [soft] a = Softmax (x)  [root] b = Sqrt (a)  [tanh] y = Tanh (b) }")
SQUARE = parse("(float[2] x) => (float[2] y) { y = Mul (x, x) }")
FEEDS = {"x": normal(2, 4)}


class Frozen(Layer):
    def forward(self, x):
        return apply("Mul", x, peek(x).mean())


def returning(model, x, y):
    return lockstep.check(model, {"x": np.float32(x)}, lambda *_: [np.float32(y)])


def refusing(model, feeds, optimize):
    if any(node.op_type == "Sqrt" for node in model.graph.node):
        raise NotImplementedError("no roots here")
    return honest(model, feeds, optimize)


def branches():
    model = parse(
        """(bool flag, seq(float[2]) items) => (float[2] y) {
            y = If (flag) <then_branch = a () => (float[2] p) { p = SequenceAt (items, zero) },
                           else_branch = b () => (float[2] q) { q = SequenceAt (items, zero) }>
        }""",
        zero=np.array(0),
    )
    return lockstep.check(model, [{"flag": np.array(True), "items": [normal(2)]}] * 2, honest)


SCENES = {
    "ok": lambda: lockstep.check(CHAIN, None, honest),
    "branches": branches,
    "kernel": lambda: lockstep.check(CHAIN, FEEDS, Planted(["soft"], scaled(1.01)), reproducer="repro"),
    "optimizer": lambda: lockstep.check(CHAIN, FEEDS, Planted(["soft", "root"], scaled(1.01))),
    "not-finite": lambda: returning(SQUARE, [1, 2], [np.nan, np.inf]),
    "wrong-shape": lambda: returning(SQUARE, [1, 2], [1]),
    "imprecise": lambda: returning(SQUARE, [1e-20, 2], [0, 4]),
    "unspecified": lambda: returning(parse("(float[2] x) => (float[2] y) { y = Relu (x) }"), [np.nan, 1], [0, 1]),
    "incomplete": lambda: returning(parse("(float[2] x) => (float[2] y) { y = custom.Odd (x) }"), [1, 2], [1, 2]),
    "failed": lambda: lockstep.check(CHAIN, FEEDS, refusing),
    "recorded": lambda: lockstep.check(CHAIN, FEEDS, outputs=[FEEDS["x"]]),
    "exporter": lambda: lockstep.check_export(Frozen(), normal(3, 4), [18], runtime=honest, framework="tape"),
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("reports"))
        return {name: json.loads(scene().to_json()) for name, scene in SCENES.items()}


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(item)


@functools.cache
def closed_schema():
    """The schema with no room for keys that it does not describe."""
    schema = json.loads(json.dumps(SCHEMA))
    for part in [schema, *schema["$defs"].values()]:
        part["additionalProperties"] = False
    return schema


def test_the_schema_is_valid_and_describes_every_key():
    jsonschema.Draft202012Validator.check_schema(SCHEMA)
    for part in [SCHEMA, *SCHEMA["$defs"].values()]:
        assert part["description"] and all(key["description"] for key in part["properties"].values())


@pytest.mark.parametrize("name", SCENES)
def test_real_reports_fit(reports, name):
    jsonschema.Draft202012Validator(closed_schema()).validate(reports[name])


def test_those_reports_have_every_verdict_and_cause(reports):
    findings = [finding for report in reports.values() for finding in report["findings"]]
    described = SCHEMA["$defs"]["finding"]["properties"]
    assert {report["verdict"] for report in reports.values()} == set(SCHEMA["properties"]["verdict"]["enum"])
    for key in ("verdict", "cause"):
        assert {finding[key] for finding in findings} == set(described[key]["enum"])


def test_the_verdicts_are_those_of_the_classes():
    assert set(SCHEMA["properties"]["verdict"]["enum"]) == set(typing.get_args(classes.Verdict))
    assert set(SCHEMA["$defs"]["node_result"]["properties"]["verdict"]["enum"]) == set(classes.GRAVITY)
    assert set(SCHEMA["$defs"]["finding"]["properties"]["cause"]["enum"]) == {*typing.get_args(classes.Cause), None}


DESCRIBED_BY = {
    "Results": None,
    "Report": None,
    "ExportReport": None,
    "Finding": "finding",
    "ExportFinding": "finding",
    "NodeInfo": "node_info",
    "Evidence": "evidence",
    "ProviderShare": "provider_share",
    "SetInfo": "set",
    "Coverage": "coverage",
    "Tokens": "tokens",
    "TokenChoice": "token_choice",
    "Continuation": "continuation",
    "Worst": "worst",
    "Account": "account",
    "Unjudged": "unjudged",
    "Reproducer": "reproducer",
    "NodeResult": "node_result",
    "InputInfo": "input",
    "OutputResult": "output",
    "Workaround": "workaround",
    "Layer": "layer",
}


def test_every_field_of_every_class_is_in_the_schema():
    for name, kind in (vars(classes) | vars(export_classes)).items():
        if dataclasses.is_dataclass(kind) and name != "OpsetResult":  # The report has only a summary of that.
            part = SCHEMA["$defs"][DESCRIBED_BY[name]] if DESCRIBED_BY[name] else SCHEMA
            fields = {field.name for field in dataclasses.fields(kind)} - not_in_json(kind)
            assert fields <= set(part["properties"]), name


def test_there_is_room_for_later_keys(reports):
    for report in json.loads(json.dumps(list(reports.values()))):
        for part in list(objects_in(report)):
            sizes = part.pop("sizes", None)  # Its keys are the model's own names.
            part |= {"later": "anything"} | ({} if sizes is None else {"sizes": dict(sizes)})
        jsonschema.validate(report, SCHEMA, jsonschema.Draft202012Validator)


@pytest.mark.parametrize(
    "change",
    [{"format": 2}, {"verdict": "fine"}, {"findings": [{"verdict": "wrong", "nodes": []}]}, {"nodes": [{"name": 1}]}],
)
def test_a_broken_report_does_not_fit(reports, change):
    assert not jsonschema.Draft202012Validator(SCHEMA).is_valid(reports["ok"] | change)


def test_the_manuals_example_fits():
    page = (ROOT / "docs" / "commands.md").read_text("utf-8")
    jsonschema.validate(json.loads(re.search(r"### The JSON report\s+```json(.*?)```", page, re.DOTALL)[1]), SCHEMA)


def key_paths(value, path=""):
    """Each key's path, with the type of its value unless that is null."""
    if isinstance(value, dict):
        return {found for key, item in value.items() for found in key_paths(item, f"{path}/{key}")}
    if isinstance(value, list):
        return {path} | {found for item in value if isinstance(item, dict) for found in key_paths(item, path)}
    return {path} if value is None else {path, f"{path}: {type(value).__name__}"}


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.stem)
def test_what_a_release_wrote_is_still_written(reports, path):
    old, new = json.loads(path.read_text("utf-8")), reports[path.stem.removeprefix("format-1-")]
    jsonschema.Draft202012Validator(SCHEMA).validate(old)
    assert key_paths(old) <= key_paths(new)
    for key in ("verdict", "cause", "nodes"):
        assert [finding[key] for finding in old["findings"]] == [finding[key] for finding in new["findings"]]
