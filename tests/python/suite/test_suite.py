import json
import os
import pathlib
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

import lockstep
from graphs import normal, parse
from lockstep._cli.main import main
from lockstep._suite.discovery import discover
from lockstep.cases import export_as_test_case, save_model
from worker_tools import SuiteRun, stored_keys, validate, wait_for


def unary(op_type, size=4):
    return parse(f"(float[{size}] x) => (float[{size}] y) {{ t = Neg(x)\n y = {op_type}(t) }}")


def write(folder, **models):
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in models.items():
        onnx.save(unary(model) if isinstance(model, str) else model, folder / f"{name}.onnx")
    return folder


def outcomes(report, runtime="planted"):
    return {row.name: row.results[runtime].verdict for row in report.models}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """Every form of model, and what is found beside models."""
    root = tmp_path_factory.mktemp("zoo")
    write(root / "a", **{f"exp{size}": unary("Exp", size) for size in (2, 3, 5)}, refused="Sin")
    write(root / "m", waits="Cos")
    write(root / "z", random=parse("(float[64] x) => (float[64] y) { y = RandomNormalLike(x) }"), fine="Abs")

    def weighted():
        return parse("(float[2,32] x) => (float[2,32] y) { y = MatMul(x, w) }", w=(32, 32))

    case = pathlib.Path(export_as_test_case(weighted(), normal(2, 32), normal(2, 32), "external", root))
    onnx.save(weighted(), case / "model.onnx", save_as_external_data=True, location="weights.onnx")
    shutil.copytree(case, root / "test_leaving")
    (root / "test_leaving/weights.onnx").unlink()
    (root / "test_leaving/weights.onnx").symlink_to(case / "weights.onnx")
    named = pathlib.Path(export_as_test_case(unary("Abs"), normal(4), normal(4), "named", root))
    (named / "model.onnx").rename(named / "net-7.onnx")
    (write(root / "test_empty", model="Abs") / "test_data_set_0").mkdir()
    np.savez(write(root / "npz", model="Sqrt") / "inputs.npz", x=-np.ones(4, np.float32))
    save_model(weighted(), root / "packed.zip", "compressed_zip")
    save_model(weighted(), root / "unpacked", "folder")
    (root / "text.onnxtxt").write_text(onnx.printer.to_text(unary("Abs")))
    (root / "cut.onnx").write_bytes(weighted().SerializeToString()[:500])
    (root / "dangling.onnx").symlink_to("nowhere")
    os.mkfifo(root / "pipe.onnx")
    (root / "a/cycle").symlink_to(root)
    (root / "0-alias").symlink_to(root / "z")
    write(root / ".git", hidden="Abs")
    shutil.make_archive(root / "photos", "zip", root / "m")
    (root / "README.md").write_text("Not a model.")
    return root


ZOO = {
    "a/exp2.onnx": "wrong",
    "a/exp3.onnx": "wrong",
    "a/exp5.onnx": "wrong",
    "a/refused.onnx": "failed",
    "cut.onnx": "error",
    "dangling.onnx": "error",
    "m/waits.onnx": "ok",
    "npz": "ok",
    "packed.zip": "ok",
    "pipe.onnx": "error",
    "test_empty": "error",
    "test_external": "ok",
    "test_leaving": "error",
    "test_named/net-7.onnx": "ok",
    "text.onnxtxt": "ok",
    "unpacked": "ok",
    "z/fine.onnx": "ok",
    "z/random.onnx": "ok",
}
RUNTIMES = "--runtime planted --option Exp=scale --option Sin=refuse --option Cos=wait --runtime onnxruntime".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def plain_run(zoo, tmp_path_factory):
    return SuiteRun(tmp_path_factory.mktemp("plain"), zoo, *RUNTIMES, "--jobs", 1).finish()


def test_every_model_is_found_once_and_one_bug_is_one_line(zoo, plain_run):
    report = json.loads(plain_run["json"])
    validate(report)
    assert [(row["name"], row["results"]["planted"]["verdict"]) for row in report["models"]] == list(ZOO.items())
    assert report["runtimes"][1]["counts"]["ok"] == 13
    assert plain_run["code"] == 1 and str(zoo) not in plain_run["json"]
    lines = plain_run["stdout"].splitlines()
    assert lines[0].startswith("WRONG  18 models on planted ")
    assert lines[2] == "  Exp is wrong on planted (cause: kernel): 3 models, such as a/exp2.onnx"
    assert lines[-1].startswith(f"Next: lockstep check {zoo}/a/exp2.onnx --runtime planted --option ")


def test_overlapping_paths_and_a_shell_glob(zoo):
    assert [entry.name for entry in discover([zoo, zoo / "a", zoo / "cut.onnx"])] == list(ZOO)
    assert [entry.name for entry in discover([zoo / "test_external"])] == ["test_external"]
    assert [entry.name for entry in discover(list((zoo / "test_external").glob("*.onnx")))] == ["model.onnx"]


def test_a_killed_run_resumes_with_the_same_report(zoo, plain_run, gate, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    gate.touch()
    try:
        run = SuiteRun(tmp_path, zoo, *RUNTIMES, "--jobs", 2)
        wait_for(gate.read_text)
        (store,) = (tmp_path / "lockstep/suite").iterdir()
        wait_for(lambda: len(stored_keys(store)) > 6)
        run.kill()
    finally:
        gate.unlink()
    store.write_bytes(store.read_bytes()[:-9])
    whole = len(stored_keys(store)) - 1
    run = SuiteRun(tmp_path, zoo, *RUNTIMES, "--jobs", 2)
    assert run.finish() == plain_run
    assert f"{whole} results came from an earlier run" in run.stderr
    assert not store.exists()


def test_a_cluster_that_loses_a_worker_gives_the_same_report(zoo, plain_run, gate, cluster, tmp_path):
    gate.touch()
    away = zoo.with_name("away")
    try:
        run = SuiteRun(tmp_path, zoo, *RUNTIMES, "--scheduler", cluster.address, "--store", tmp_path / "store")
        waiting = int(wait_for(gate.read_text))
        (zoo / "m").rename(away)  # The model has been sent, and the other worker will not find it on disk.
        cluster.kill_worker(above=waiting)
    finally:
        gate.unlink()
    try:
        assert run.finish() == plain_run
    finally:
        away.rename(zoo / "m")
    keys = stored_keys(tmp_path / "store")
    assert len(keys) == len(set(keys)) == 2 * (len(ZOO) - 2)


def test_a_refusal_reads_the_same_wherever_the_model_lies(tmp_path):
    model = unary("Abs")
    model.ir_version = 99
    reasons = []
    for folder in (tmp_path / "a", tmp_path.joinpath(*["long" * 50] * 3)):
        (row,) = lockstep.suite([write(folder, model=model)], ["onnxruntime"], jobs=1).models
        reasons.append([finding.reason for finding in row.results["onnxruntime"].findings])
    assert reasons[0] == reasons[1] and "Load model from model.onnx failed" in reasons[0][0]


def test_a_runtime_that_goes_wrong_costs_one_model_and_is_blamed(tmp_path):
    faults = {"Exp": "crash", "Cos": "swell", "Tan": "spoil"}
    models = {op: parse(f"(float[4] x) => (float[4] y) {{ y = {op}(x) }}") for op in faults}
    report = lockstep.suite(write(tmp_path, **models, zz="Abs"), [("planted", faults)], model_memory=150 << 20, jobs=1)
    assert outcomes(report) == {**{f"{op}.onnx": "failed" for op in faults}, "zz.onnx": "ok"}
    assert [group.title for group in report.groups] == [
        "Cos crashes planted (cause: kernel)",
        "Exp crashes planted (cause: kernel)",
        "The whole model is refused by planted: RuntimeError: an illegal memory access was encountered",
    ]


def test_running_out_of_time_or_memory_blames_only_who_did(tmp_path):
    endless = """(float[] x) => (float[] y) {
        y = Loop(trips, "", x) <body = body (int64 i, bool go, float[] a) => (bool on, float[] b) {
            on = Identity(go)
            b = MatMul(a, a) }> }""".replace("float[]", "float[200,200]")
    write(tmp_path, endless=parse(endless, trips=np.int64(9_000_000)), fine="Abs", hanging="Sin")
    report = lockstep.suite(tmp_path, [("planted", {"Sin": "hang"})], timeout=1.2, model_time=3, jobs=1)
    assert list(outcomes(report).values()) == ["incomplete", "ok", "failed"]
    assert [group.title for group in report.groups] == [
        "The whole model hangs planted: no answer within _ s",
        "Not checked: the check ran out of time (--model-time)",
    ]

    swelling = "() => (float y) { t = ConstantOfShape(size)\n u = Exp(t)\n y = ReduceSum<keepdims = 0>(u) }"
    write(tmp_path / "large", swelling=parse(swelling, size=np.array([200 << 20])))
    report = lockstep.suite(tmp_path / "large", "lockstep", model_memory=150 << 20, jobs=1)
    assert report.exit_code() == 3 and "Lockstep itself ran out of memory" in report.groups[0].title


def test_a_store_serves_only_what_has_not_changed(zoo, tmp_path, monkeypatch):
    models = write(tmp_path / "models", one="Abs", two="Exp")
    shutil.copytree(zoo / "test_external", models / "case")

    def resumed(**changes):
        return lockstep.suite(models, "planted", store=tmp_path / "store", jobs=1, **changes).resumed

    assert (resumed(), resumed(options={"Exp": "scale"})) == (0, 0)
    write(models, one="Sin")
    (models / "case/weights.onnx").write_bytes(bytes(4096))
    assert resumed() == 1
    monkeypatch.setenv("PLANTED_VERSION", "2")
    assert resumed() == 0


def test_a_baseline_and_reproducers(tmp_path, capsys):
    def command(folder, *faults, flags):
        options = [word for fault in faults for word in ("--option", f"{fault}=scale")]
        return main(["suite", str(folder), "--runtime", "planted", *options, "-j", "1", *map(str, flags)])

    old, new, repro = tmp_path / "old.json", tmp_path / "new.json", tmp_path / "repro"
    assert command(write(tmp_path / "a", exp="Exp", sin="Sin", cos="Cos"), "Exp", "Sin", flags=["--json", old]) == 1
    moved = write((tmp_path / "a").rename(tmp_path / "b"), more=unary("Exp", 9))
    capsys.readouterr()
    assert command(moved, "Exp", flags=["--baseline", old]) == 0
    printed = capsys.readouterr().out
    assert printed.startswith("OK  ") and "Fixed in 1 model: Sin is wrong on planted" in printed

    assert command(moved, "Exp", "Cos", flags=["--baseline", old, "--json", new, "--reproducer", repro]) == 1
    report = json.loads(new.read_text())
    validate(report)
    assert [(group["operators"], group["new_models"]) for group in report["groups"]] == [
        (["Exp"], []),
        (["Cos"], ["cos.onnx"]),
    ]
    assert sorted(os.listdir(repro)) == sorted(group["reproducer"] for group in report["groups"])
    script = capsys.readouterr().out.splitlines()[-1].removeprefix("Next: python ")
    shown = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert "Cos" in script and (shown.returncode, shown.stderr) == (1, "")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["absent"], "absent: there is no such file or folder"),
        (["empty"], "empty: there is no ONNX model"),
        ([".", "--runtime", "onnxruntim"], "Did you mean 'onnxruntime'"),
        ([".", "--runtime", "lockstep", "--option", "a=1"], "has no option 'a'"),
        ([".", "--baseline", "absent.json"], "absent.json: No such file"),
        ([".", "--json", "one.onnx/report.json"], "cannot write one.onnx/report.json"),
        ([".", "--samples", "0"], "must be at least 1"),
    ],
)
def test_bad_usage_ends_the_run_at_once(tmp_path, monkeypatch, capsys, flags, complaint):
    monkeypatch.chdir(write(tmp_path, one="Abs"))
    (tmp_path / "empty").mkdir()
    assert main(["suite", *flags]) == 2
    assert complaint in capsys.readouterr().err
