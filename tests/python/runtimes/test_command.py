"""`--runtime command:PATH`, with real programs: the C++ example, and scripts that keep or break the protocol."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import psutil
import pytest

import lockstep
from graphs import normal, parse, summary
from lockstep._cli.main import main
from lockstep.runtimes import RuntimeFailure, resolve

EXAMPLE = Path(__file__).parents[3] / "examples" / "device"
LAYERS = EXAMPLE / "layers.onnxtxt"
IDENTITY = parse("(float[N,3] x) => (float[N,3] y) { y = Identity (x) }").SerializeToString()
X = normal(2, 3)
ECHO = 'for f in "$1"/input_*; do cp "$f" "$1/output_${f##*input_}"; done'


def script(folder, body, describe=None, name="run.sh"):
    """As `--runtime` takes it."""
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    answer = "exit 1" if describe is None else f"echo '{json.dumps(describe)}'; exit"
    path.write_text(f'#!/bin/sh\nif [ "$1" = --describe ]; then {answer}; fi\n{body}\n')
    path.chmod(0o755)
    return f"command:{path}"


def run(runtime, model=IDENTITY, feeds=None, **options):
    with resolve(runtime, isolate=False, **options) as program:
        return program.prepare(model).run({"x": X} if feeds is None else feeds)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The example, and a copy with a fault in Tanh and one in its fusion. Their paths are awkward."""
    compiler = shutil.which(os.environ.get("CXX", "c++")) or pytest.skip("there is no C++ compiler")
    folder, source = tmp_path_factory.mktemp("my phone@home"), (EXAMPLE / "tiny.cc").read_text()
    faulty = source.replace("std::tanh(value)", "std::sin(value)")
    faulty = faulty.replace("std::max(x + bias, 0.0f)", "std::max(x, 0.0f) + bias")
    for name, text in {"honest": source, "faulty v@2": faulty}.items():
        command = [compiler, "-std=c++17", "-Wall", "-Wextra", "-Werror", "-xc++", "-", "-o", folder / name]
        subprocess.run(command, input=text, text=True, check=True)
    return folder / "honest", folder / "faulty v@2"


def test_the_example_is_right(tiny):
    report = lockstep.check(LAYERS, runtime=f"command:{tiny[0]}")
    assert (report.verdict, report.runtime_version, report.unjudged) == ("ok", "1.0", [])


def test_planted_faults_are_found_and_their_reproducers_call_the_program(tiny, tmp_path):
    report = lockstep.check(LAYERS, runtime=f"command:{tiny[1]}", quick=True, reproducer=tmp_path)
    assert sorted(summary(report)) == [("wrong", "kernel", ["squash"]), ("wrong", "optimizer", ["bias1", "relu"])]
    for finding in report.findings:
        folder = Path(finding.reproducer.folder)
        assert finding.reproducer.confirmed and "from lockstep" not in (folder / "repro.py").read_text()
        assert (folder / "report.md").read_text().startswith("# command:faulty v2 1.0 gets ")
        again = subprocess.run([sys.executable, folder / "repro.py"], capture_output=True, text=True)
        assert again.returncode == 1 and "elements are wrong" in again.stdout, again.stderr
    mended = subprocess.run([sys.executable, folder / "repro.py"], env=os.environ | {"LOCKSTEP_PROGRAM": str(tiny[0])})
    assert mended.returncode == 0


def test_a_refusal_and_a_crash_are_placed_at_their_nodes(tiny, tmp_path):
    model = parse("(float[4] x) => (float[4] y) { a = Relu (x)  b = Exp (a)  c = Tanh (b)  y = Add (c, x) }")
    program = script(
        tmp_path, f'grep -q Tanh "$1/model.onnx" && kill -SEGV $$\nexec "{tiny[0]}" "$@"', {"inputs": "pb"}
    )
    report = lockstep.check(model, runtime=program, quick=True)
    assert sorted((f.failure, f.nodes, f.reason) for f in report.findings) == [
        ("crashed", ["c"], "the program was killed by SIGSEGV"),
        ("refused", ["b"], "there is no operator Exp (exit status 1)"),
    ]


def test_raw_files_show_a_fault_among_open_sizes(tiny, tmp_path):
    strip = 'for f in "$1"/output_*.npy; do tail -n +2 "$f" > "${f%.npy}.raw"; rm "$f"; done'
    program = script(tmp_path, f'"{tiny[1]}" "$1" optimize=0 || exit\n{strip}', {"inputs": "pb"})
    report = lockstep.check(LAYERS, {"x": normal(5, 3)}, program, reproducer=tmp_path / "repro")
    assert summary(report) == [("wrong", "kernel", ["squash"])]
    again = subprocess.run([sys.executable, f"{report.findings[0].reproducer.folder}/repro.py"], capture_output=True)
    assert again.returncode == 1 and b"elements are wrong" in again.stdout


@pytest.mark.parametrize("form", ["npy", "pb", "raw"])
def test_every_kind_of_value_goes_there_and_back(form, tmp_path):
    values = {
        "float[N,3]": np.asfortranarray(X),
        "double": np.array(2.5),
        "int64[0,2]": np.zeros((0, 2), np.int64),
        "bool[2]": np.array([True, False]),
        "float16[2]": np.float16([1.5, np.inf]),
        "bfloat16[2]": np.array([1.5, -3], ml_dtypes.bfloat16),
        "float8e5m2[2]": np.array([1.5, -3], ml_dtypes.float8_e5m2),
        "int4[3]": np.array([1, -8, 7], ml_dtypes.int4),
        "string[2]": np.array(["é", ""], object),
        "seq(float[N,3])": [X, X + 1],
        "optional(float[N,3])": X,
        "optional(int64[2])": None,
        "map(string, float)": {"a": 0.5},
        "map(int64, float)": {7: 0.25},
    }
    signature = ", ".join(f"{kind} v{i}" for i, kind in enumerate(values))
    model = parse(f"({signature}) => ({signature}) {{ }}", opset=21).SerializeToString()
    feeds = {f"v{i}": value for i, value in reversed(list(enumerate(values.values())))}
    got = run(script(tmp_path, ECHO, {"inputs": form}), model, feeds)
    for (kind, right), value in zip(values.items(), got, strict=True):
        assert type(value) is type(right) and getattr(value, "dtype", None) == getattr(right, "dtype", None), kind
        assert np.array_equal(value, right) if isinstance(right, (np.ndarray, list)) else value == right, kind


def test_the_request_lists_required_inputs_first_and_the_model_holds_its_weights(tmp_path):
    model = parse("(float[2,3] w, float[N,3] x) => (float[N,3] y) { y = Add (x, w) }", w=(2, 3))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    program = script(tmp_path, f'cp -r "$1" "{tmp_path}/seen"; cp "$1/input_0.npy" "$1/output_0.npy"')
    run(program, str(tmp_path / "m.onnx"), {"w": X, "x": X[:1]})
    request = json.loads((tmp_path / "seen" / "request.json").read_text())
    assert request["inputs"] == [
        {"name": "x", "type": "float32", "shape": [1, 3], "file": "input_0.npy"},
        {"name": "w", "type": "float32", "shape": [2, 3], "file": "input_1.npy"},
    ]
    assert request["outputs"] == [{"name": "y", "type": "float32", "shape": None}]
    assert onnx.load(tmp_path / "seen" / "model.onnx", load_external_data=False).graph.initializer[0].raw_data


def test_a_program_that_edits_its_model_leaves_the_users_alone(tmp_path):
    (tmp_path / "m.onnx").write_bytes(IDENTITY)
    run(script(tmp_path, f'echo spoilt > "$1/model.onnx"; {ECHO}'), str(tmp_path / "m.onnx"))
    assert (tmp_path / "m.onnx").read_bytes() == IDENTITY


@pytest.mark.parametrize(
    ("form", "body", "failure", "message"),
    [
        ("npy", "true", "refused", "exited with 0, but wrote no output_0.npy, .pb or .raw for 'y'"),
        ("npy", "mkfifo output_0.npy", "refused", "wrote no output_0.npy"),
        ("npy", 'rm -r "$1"', "refused", "removed its folder"),
        ("npy", "head -c 130 input_0.npy > output_0.npy", "refused", "output_0.npy for 'y': it is short or damaged"),
        ("npy", ": > output_0.npy", "refused", "output_0.npy for 'y': it is short or damaged"),
        ("npy", "cat input_0.npy input_0.npy > output_0.npy", "refused", "longer than its header says"),
        ("npy", "cp input_0.npy output_0.npy; : > output_0.raw", "refused", "both output_0.npy and output_0.raw"),
        ("pb", "head -c 20 input_0.pb > output_0.pb", "refused", "output_0.pb for 'y': it is short or damaged"),
        ("pb", ": > output_0.pb", "refused", "it holds no tensor"),
        ("raw", "head -c 12 input_0.raw > output_0.bin", "refused", "it has 12 bytes, but float32[2,3] takes 24"),
        ("raw", "cp input_0.raw output_0.raw; echo 7 > output_0.shape", "refused", "but float32[7] takes 28"),
        ("raw", "cp input_0.raw output_0.raw; echo -1 3 > output_0.shape", "refused", "must hold whole sizes"),
        ("npy", 'echo "no $1/model.onnx" >&2; exit 255', "refused", "no model.onnx (exit status 255)"),
        ("npy", "cp input_0.npy output_0.npy; echo late; kill -ABRT $$", "crashed", "SIGABRT, after printing: late"),
        ("npy", "exit 139", "crashed", "killed by SIGSEGV"),
    ],
)
def test_what_goes_wrong_in_a_run_is_a_failure_with_its_cause(form, body, failure, message, tmp_path):
    with pytest.raises(RuntimeFailure) as caught:
        run(script(tmp_path, f'cd "$1"; {body}', {"inputs": form}))
    assert caught.value.kind == failure and message in str(caught.value)


def test_a_misshapen_output_is_wrong(tmp_path):
    body = 'cd "$1"; cp input_0.raw output_0.raw; echo "[3, 2]" > output_0.shape'
    report = lockstep.check(IDENTITY, {"x": X}, script(tmp_path, body, {"inputs": "raw"}))
    evidence = report.findings[0].evidence
    assert (report.verdict, evidence.got_form, evidence.right_form) == ("wrong", "float32[3,2]", "float32[2,3]")


def test_outputs_out_of_order_and_raw_ones_of_no_known_shape_are_refused(tmp_path):
    swapped = parse("(float[2,3] x, float[2,3] z) => (float[2,3] z, float[2,3] x) { }").SerializeToString()
    with pytest.raises(RuntimeFailure, match="it holds 'x', so the outputs are not numbered in the model's order"):
        run(script(tmp_path, ECHO, {"inputs": "pb"}), swapped, {"x": X, "z": X})
    unknown = parse("(float[N,3] x) => (float[N,3] y) { y = custom.Op (x) }").SerializeToString()
    with pytest.raises(RuntimeFailure, match=r"write its sizes into output_0\.shape"):
        run(script(tmp_path, ECHO, {"inputs": "raw"}), unknown)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("touch -t 202001010000 output_0.npy", "stale outputs: output_0.npy is older than the run"),
        ("cp output_0.npy output_3.npy", "stale outputs: there is an output_3.npy"),
        ("""echo '{"id": "lockstep-other"}' > request.json""", "stale outputs: request.json came back"),
        ("echo no device >&2; exit 125", "cannot do its work: it exited with status 125, after printing: no device"),
        ("no-such-tool", "no-such-tool: not found"),
    ],
)
def test_a_broken_set_up_ends_the_check_and_blames_no_node(body, message, tmp_path, capsys):
    (tmp_path / "m.onnx").write_bytes(IDENTITY)
    program = script(tmp_path, f'cd "$1"; cp input_0.npy output_0.npy; {body}')
    assert main(["check", str(tmp_path / "m.onnx"), "--quick", "--runtime", program]) == 2
    assert message in capsys.readouterr().err


def test_a_hang_is_a_finding_and_leaves_nothing_behind(tmp_path):
    program = script(tmp_path, f'sleep 600 &\nprintf "%s\\n" "$1" $! > "{tmp_path}/seen"\nwait')
    with resolve(program, timeout=1) as runtime, pytest.raises(RuntimeFailure) as caught:
        runtime.prepare(IDENTITY).run({"x": X})
    assert caught.value.kind == "hung"
    folder, sleeper = (tmp_path / "seen").read_text().splitlines()

    def is_left():
        alive = any(p.pid == int(sleeper) and p.info["status"] != "zombie" for p in psutil.process_iter(["status"]))
        return alive or os.path.exists(folder)

    for _ in range(600):
        if is_left():
            time.sleep(0.05)
    assert not is_left()


def test_a_server_that_the_program_leaves_running_is_not_waited_for(tmp_path):
    with resolve(script(tmp_path, f"sleep 600 &\n{ECHO}"), timeout=60) as runtime:
        assert np.array_equal(runtime.prepare(IDENTITY).run({"x": X})[0], X)
        runtime.restart()


def test_a_program_gets_only_the_settings_that_it_takes(tmp_path):
    body = f'{ECHO}; shift; echo "$*" >> "{tmp_path}/seen"'
    with resolve(script(tmp_path, body), isolate=False) as plain:
        assert not plain.can_disable_optimization and plain.version() == "unknown"
        plain.prepare(IDENTITY, optimize=False).run({"x": X})
    takes = {"can_disable_optimization": True, "options": ["serial"], "levels": ["O1"], "rewrites": ["a", "b"]}
    with resolve(script(tmp_path, body, takes), options={"serial": "my phone"}, isolate=False) as full:
        assert (full.can_disable_optimization, full.levels(), full.rewrites()) == (True, ["O1"], ["a", "b"])
        for settings in ({}, {"optimize": False}, {"level": "O1", "disabled": ["a", "b"]}):
            full.prepare(IDENTITY, **settings).run({"x": X})
    seen = ["", "serial=my phone", "optimize=0 serial=my phone", "level=O1 disable=a,b serial=my phone"]
    assert (tmp_path / "seen").read_text().splitlines() == seen
    with pytest.raises(lockstep.LockstepError, match=r"has no option 'seriel'.* Did you mean 'serial'"):
        run(script(tmp_path, body, takes), options={"seriel": "1"})


def test_the_rewrite_at_fault_is_named(tiny, tmp_path):
    body = f'case "$*" in *optimize=0*|*add_relu*) exec "{tiny[1]}" "$1" optimize=0;; esac; exec "{tiny[1]}" "$1"'
    takes = {"inputs": "pb", "can_disable_optimization": True, "rewrites": ["fold", "add_relu"]}
    model = parse("(float[8] x) => (float[8] y) { a = Add (x, b)  y = Relu (a) }", b=(8,))
    report = lockstep.check(model, runtime=script(tmp_path, body, takes), quick=True)
    assert [finding.rewrites for finding in report.findings] == [["add_relu"]]
    assert "disable=add_relu" in report.workaround.code


@pytest.mark.parametrize(
    ("text", "mode", "message"),
    [
        ("#!/bin/sh\n", 0o644, "make it executable"),
        ("true\n", 0o755, "needs a first line"),
        ("#!/bin/sh\r\ntrue\r\n", 0o755, "ends as on Windows"),
        ("#!/bin/sh\necho '{version: 1}'", 0o755, "it is not valid JSON"),
        ("""#!/bin/sh\necho '{"verison": "1"}'""", 0o755, "Did you mean 'version'"),
        ("""#!/bin/sh\necho '{"inputs": "npz"}'""", 0o755, """'inputs' must be "npy", "pb" or "raw\""""),
        ("""#!/bin/sh\necho '{"can_disable_optimization": "no"}'""", 0o755, "must be true or false"),
        ("""#!/bin/sh\necho '{"rewrites": ["a"]}'""", 0o755, "levels and rewrites need"),
    ],
)
def test_a_bad_program_is_bad_usage(text, mode, message, tmp_path):
    (tmp_path / "p").write_bytes(text.encode())
    (tmp_path / "p").chmod(mode)
    with pytest.raises(lockstep.LockstepError, match=message):
        run(f"command:{tmp_path}/p")


@pytest.mark.parametrize(
    ("runtime", "message"),
    [
        ("command", "needs the path of your program"),
        ("command:./absent@python", "there is no program './absent@python'$"),
        ("command:sh run.sh", "put a command line into a script"),
        ("command:.", "is a folder"),
    ],
)
def test_a_bad_path_is_bad_usage(runtime, message):
    with pytest.raises(lockstep.LockstepError, match=message):
        run(runtime)


def test_a_description_may_have_other_lines_around_it(tmp_path):
    (tmp_path / "p").write_text("""#!/bin/sh\nprintf 'Welcome\\r\\n{\\r\\n "version": "7"\\r\\n}\\r\\nBye'""")
    (tmp_path / "p").chmod(0o755)
    assert resolve(f"command:{tmp_path}/p", isolate=False).version() == "7"


def test_a_store_notices_a_changed_program(tiny, tmp_path):
    def outcome(describe):
        program = script(tmp_path / "a @b", 'exec "$(dirname "$0")/engine" "$@"', {"inputs": "pb", **describe})
        report = lockstep.suite(LAYERS, program, store=tmp_path / "store", jobs=1, quick=True)
        assert report.runtimes[0].name == program
        return report.verdict, report.resumed

    (tmp_path / "a @b").mkdir()
    shutil.copy(tiny[0], tmp_path / "a @b" / "engine")
    assert [outcome({"files": ["engine"]}), outcome({"files": ["engine"]})] == [("ok", 0), ("ok", 1)]
    assert outcome({}) == ("ok", 0)
    shutil.copy(tiny[1], tmp_path / "a @b" / "engine")
    assert [outcome({}), outcome({"files": ["engine"]})] == [("wrong", 0), ("wrong", 0)]
