"""`lockstep probe` and `lockstep replay` on recordings, followed from one printed command to the next."""

import base64
import json
import os
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import faults
from faults import Planted, honest, scaled
from graphs import normal, parse
from lockstep._cli.main import main

BLOCK = """
    [up{i}] u{i} = MatMul (h{i}, a)   [act{i}] t{i} = Tanh (u{i})   [down{i}] d{i} = MatMul (t{i}, b)
    half{i} = Constant <value = float {{0.5}}> ()   [scale{i}] s{i} = Mul (d{i}, half{i})
    [add{i}] h{j} = Add (h{i}, s{i})
"""
FEEDS = {"h0": normal(16, 8)}


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """Twelve residual blocks. A tensor inside one takes 4 KiB, and one between two 512 bytes."""
    monkeypatch.chdir(tmp_path)
    body = "".join(BLOCK.format(i=i, j=i + 1) for i in range(12))
    weights = {"a": normal(8, 64, seed=1) / 4, "b": normal(64, 8, seed=2) / 8}
    model = parse(f"(float[N,8] h0) => (float[N,8] h12) {{ {body} }}", **weights)
    onnx.save(model, "my model.onnx")
    return model


def record(runtime, path, model="probe.onnx", feeds=FEEDS):
    probe = onnx.load(model)
    np.savez(path, **feeds, **dict(zip([o.name for o in probe.graph.output], runtime(probe, feeds, True), strict=True)))


def exposed():
    onnx.checker.check_model("probe.onnx", full_check=True)
    return [output.name for output in onnx.load("probe.onnx").graph.output][1:]


def follow(command, runtime, capsys):
    """Returns the last exit code and text, and the names that each probe added."""
    probes = []
    while True:
        code, text = main(command), capsys.readouterr().out
        if "\nNext: " not in text:
            return code, text, probes
        was_probe, command = command[0] == "probe", shlex.split(text.rpartition("\nNext: lockstep ")[2])
        if was_probe:
            probes.append(exposed())
            assert len(probes) < 12
            record(runtime, f"recording{len(probes)}.npz")


def test_tensors_are_chosen_by_name(capsys):
    assert main(["probe", "my model.onnx", "--tensor", "t3", "--tensor", "add1?", "--tensor", "up0"]) == 0
    assert exposed() == ["u0", "t3", "h11"]
    assert "Next: lockstep replay 'my model.onnx' recording1.npz\n" in capsys.readouterr().out
    assert main(["probe", "my model.onnx", "--tensor", "act*", "--count", "2"]) == 0
    assert len(exposed()) == 2 and all(name.startswith("t") for name in exposed())


def test_a_count_is_spread_over_the_places_that_nothing_bypasses():
    assert main(["probe", "my model.onnx", "--count", "3"]) == 0
    assert exposed() == ["h3", "h6", "h9"]
    assert main(["probe", "my model.onnx", "--count", "999"]) == 0
    assert len(exposed()) == 59


@pytest.mark.parametrize("kib", [1, 4, 30])
def test_a_size_is_kept_and_used(kib, model):
    assert main(["probe", "my model.onnx", "--size", f"{kib}K", "--shape", "16x8"]) == 0
    record(honest, "with.npz")
    record(honest, "without.npz", "my model.onnx")
    assert kib * 1024 / 2 < os.path.getsize("with.npz") - os.path.getsize("without.npz") <= kib * 1024


@pytest.mark.parametrize(
    ("node", "flags", "most"),
    [("act7", "--count 3", 4), ("up0", "--count 1", 7), ("add11", "--count 8", 2), ("scale4", "--size 12K", 4)],
)
def test_a_few_recordings_find_a_faulty_kernel(node, flags, most, model, capsys):
    (place,) = (n for n in model.graph.node if n.name == node)
    command = ["probe", "my model.onnx", "--shape", "16x8", *flags.split()]
    code, text, probes = follow(command, Planted([node], scaled(1.01)), capsys)
    assert code == 1 and f"the fault lies in {place.op_type} '{node}'\n" in text and len(probes) <= most


def test_a_fusion_that_goes_away_when_it_is_exposed_is_found(capsys):
    runtime = Planted(["up5", "act5"], scaled(1.01))
    code, text, _ = follow(["probe", "my model.onnx", "--count", "4"], runtime, capsys)
    assert code == 1 and "the fault lies in the 2 nodes from MatMul 'up5' to Tanh 'act5'" in text
    assert "does not show once the result of 'up5' is exposed" in text


def test_an_honest_device_is_cleared_by_one_recording(capsys):
    code, text, probes = follow(["probe", "my model.onnx", "--count", "4"], honest, capsys)
    assert (code, len(probes)) == (0, 1) and text.startswith("OK  my model.onnx on recording1.npz")


def test_it_starts_from_the_outputs_alone_with_inputs_and_outputs_in_other_files(capsys):
    runtime = Planted(["down2"], scaled(1.01))
    np.save("x.npy", FEEDS["h0"])
    Path("y.json").write_text(json.dumps({"h12": runtime(onnx.load("my model.onnx"), FEEDS, True)[0].tolist()}))
    assert main(["replay", "my model.onnx", "y.json", "--inputs", "x.npy", "--count", "99"]) == 1
    command = "probe 'my model.onnx' --after y.json --inputs x.npy --count 99"
    assert capsys.readouterr().out.endswith(f"Next: lockstep {command}\n")
    assert main(shlex.split(command)) == 0
    record(runtime, "second.npz")
    assert main(["replay", "my model.onnx", "y.json", "second.npz", "--inputs", "x.npy"]) == 1
    assert "the fault lies in MatMul 'down2'" in capsys.readouterr().out


def test_a_clean_run_on_other_inputs_is_not_taken_for_a_fusion(capsys):
    record(Planted(["act1"], scaled(1.01)), "first.npz", "my model.onnx")
    assert main(["probe", "my model.onnx", "--after", "first.npz", "--count", "1"]) == 0
    record(honest, "second.npz", feeds={"h0": normal(16, 8, seed=5)})
    assert main(["replay", "my model.onnx", "first.npz", "second.npz"]) == 1
    text = capsys.readouterr().out
    assert "second.npz does not show the fault, but has other inputs" in text and "fusion." not in text


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("probe M --tensor act33", "names no node of the main graph, and nothing that one computes. Did you mean"),
        ("probe M --size 1K --shape 99x8", "--size is too small: the least that could tell more is 3.4K"),
        ("probe M --count 0", "a whole number from 1 up"),
        ("probe M --recorder record.java", "record.py, record.mjs or record.h"),
        ("probe M --after right.npz", "no recording is wrong"),
        ("probe M --after right.npz --output right.npz", "it is an input"),
        ("replay M", "after a model, name its recordings"),
        ("replay M absent.npz", "absent.npz"),
        ("replay M short.npz", "short.npz: it is truncated or damaged"),
        ("replay M outputs.npz", "outputs.npz: it holds none of the model's inputs"),
        ("replay M inputs.npz", "inputs.npz: the recording holds nothing that a node of the model computes"),
        ("replay M right.npz --runtime reference", "--runtime is only for replaying test cases"),
        ("replay . --count 3", "--count is only for replaying a model and its recordings"),
    ],
)
def test_bad_usage(command, message, capsys):
    record(honest, "right.npz", "my model.onnx")
    Path("short.npz").write_bytes(Path("right.npz").read_bytes()[:700])
    np.savez("outputs.npz", h12=FEEDS["h0"])
    np.savez("inputs.npz", **FEEDS)
    try:
        code = main(["my model.onnx" if word == "M" else word for word in command.split()])
    except SystemExit as stop:
        code = stop.code
    assert code == 2 and message in capsys.readouterr().err and not os.path.exists("probe.onnx")


TENSORS = {
    "/layer.0/Add:0": normal(3, 5),
    "file": np.array(2.5),
    "naïve 名": np.zeros((0, 3), np.int64),
    **{kind: np.arange(-2, 4).astype(kind) for kind in ("float16", "bool", "int8", "int16", "int32", "int64")},
    **{kind: np.arange(300).astype(kind) for kind in ("uint8", "uint16", "uint32", "uint64")},
}


def assert_holds(path, tensors):
    with np.load(path) as saved:
        assert saved.zip.testzip() is None and list(saved) == list(tensors)
        for name, right in tensors.items():
            np.testing.assert_array_equal(saved[name], right, strict=True)


def test_the_python_recorder():
    assert main(["probe", "my model.onnx", "--count", "2", "--recorder", "record.py"]) == 0
    recorder = runpy.run_path("record.py")
    recorder["record"]("run.npz", faults.session(onnx.load("probe.onnx"), True), FEEDS)
    assert main(["replay", "my model.onnx", "run.npz"]) == 0
    recorder["save_recording"]("all.npz", TENSORS | {"text": np.array(["a", "bc"], object), "maps": [{1: 0.5}]})
    assert_holds("all.npz", TENSORS | {"text": np.array(["a", "bc"])})


def test_the_javascript_recorder():
    """Its tensors have the form of ONNX Runtime Web's, which itself is not run."""
    node = shutil.which("node") or pytest.skip("there is no node")
    assert main(["probe", "my model.onnx", "--recorder", "record.mjs"]) == 0
    listed = [(name, x.dtype.name, x.shape, base64.b64encode(x.tobytes()).decode()) for name, x in TENSORS.items()]
    Path("app.mjs").write_text(f"""
        import assert from "node:assert";
        import fs from "node:fs";
        import {{ recording }} from "./record.mjs";
        const tensors = {{}};
        for (const [name, type, dims, text] of {json.dumps(listed)}) {{
          const data = new Uint8Array([0, 0, 0, ...Buffer.from(text, "base64")]).subarray(3);
          tensors[name] = dims.length == 2 ? {{ type, dims, getData: async () => data }} : {{ type, dims, data }};
        }}
        tensors.ids = {{ type: "int64", dims: [1, 2], data: BigInt64Array.of(-1n, 2n ** 60n + 1n) }};
        tensors.text = {{ type: "string", dims: [2], data: ["a\\u{{1F600}}", ""] }};
        fs.writeFileSync("all.npz", await recording(tensors));
        await assert.rejects(recording({{ x: {{ type: "float32", dims: [2], data: [1, 2] }} }}), /cannot record 'x'/);
        await assert.rejects(recording({{ x: {{ type: "int4", dims: [2], data: Int8Array.of(1) }} }}), /is int4/);
    """)
    subprocess.run([node, "app.mjs"], check=True)
    assert_holds("all.npz", TENSORS | {"ids": np.array([[-1, 2**60 + 1]]), "text": np.array(["a\U0001f600", ""])})


def test_the_cpp_recorder():
    """`make acceptance` runs it with ONNX Runtime's C++ library."""
    compiler = shutil.which(os.environ.get("CXX", "c++")) or pytest.skip("there is no C++ compiler")
    assert main(["probe", "my model.onnx", "--recorder", "record.h"]) == 0
    calls = [
        f'all.add("{name}", {onnx.helper.np_dtype_to_tensor_dtype(x.dtype)}, {{{", ".join(map(str, x.shape))}}}, "'
        + "".join(f"\\x{byte:02x}" for byte in x.tobytes())
        + '");'
        for name, x in TENSORS.items()
    ]
    Path("app.cc").write_text(f"""
        #include "record.h"
        int main() {{
          Recording all("all.npz"), strings("strings.npz"), nowhere("absent/x.npz");
          {" ".join(calls)}
          strings.add("text", 8, {{1}}, "");
          nowhere.add("x", 2, {{1}}, "x");
          if (!strings.finish() && !nowhere.finish())
            std::printf("%s; %s", strings.error().c_str(), nowhere.error().c_str());
          return all.finish() ? 0 : 1;
        }}
    """)
    flags = ["-std=c++11", "-fno-exceptions", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
    subprocess.run([compiler, *flags, "app.cc", "-o", "app"], check=True)
    printed = subprocess.run(["./app"], capture_output=True, text=True, check=True).stdout
    assert printed == "cannot record 'text': its type is number 8; cannot write absent/x.npz"
    assert_holds("all.npz", TENSORS)
