"""Past a limit comes a refusal that names its flag, with exit code 2 and no verdict."""

import dataclasses
import json
import math
import os
import pickle
import random
import re
import resource
import socket
import struct
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import corruptions
import lockstep
from graphs import lockstep_command, needs_published, parse
from lockstep import Evaluator, LimitError, LockstepError, _core, limits, runtimes
from lockstep._cli import _limits
from lockstep._cli import main as cli
from lockstep._process.executor import as_finished, open_executor
from lockstep._process.wire import Channel

FUNCTION = '<domain: "custom", opset_import: ["": 17, "custom": 1]>'
RELU = "(float[4] x) => (float[4] y) {y = Relu(x)}"


def loop(trips="", step="Identity(v)"):
    """Endless, unless `trips` is "n"."""
    return f"""(float[1] x) => (float[1] y) <int64 n = {{1000000}}, bool go = {{1}}> {{
        y = Loop <body = b (int64 i, bool c, float[] v) => (bool d, float[] w) {{d = Identity(c)  w = {step}}}>
            ({trips or '""'}, go, x)}}"""


def filled(size, then="ReduceSum(t)"):
    return f"""(float[1] x) => (float[1] y) <int64[1] s = {{{size}}}> {{t = Expand(x, s)  y = {then}}}"""


def nested_ifs(depth):
    """Built in place, since protobuf's own limit stops a copy."""
    model = parse("(bool c, float x) => (float y) {}")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[graph.output[0].name])
        other, graph = (node.attribute.add(name=f"{n}_branch", type="GRAPH").g for n in ("else", "then"))
        other.node.add(op_type="Identity", input=["x"], output=[other.output.add(name=f"e{level}").name])
        graph.output.add(name=f"t{level}")
    graph.node.add(op_type="Neg", input=["x"], output=[graph.output[0].name])
    return model


def chained_functions(depth, body="y = custom.F{next}(x)", last="y = Neg(x)", call="custom.F0(x)"):
    functions = [f"{FUNCTION} F{i} <g> (x) => (y) {{{body.replace('{next}', str(i + 1))}}}" for i in range(depth - 1)]
    functions.append(f"{FUNCTION} F{depth - 1} <g> (x) => (y) {{{last}}}")
    return parse(f"(float x) => (float y) {{y = {call}}} {' '.join(functions)}")


@pytest.fixture
def saved(tmp_path):
    def save(model):
        path = tmp_path / "model.onnx"
        path.write_bytes((parse(model) if isinstance(model, str) else model).SerializeToString())
        return str(path)

    return save


@pytest.fixture
def refusal(saved, capsys):
    def run(model, *flags, command="run"):
        assert cli.main([command, saved(model), *flags]) == 2
        return capsys.readouterr().err

    return run


class TestNesting:
    def test_subgraphs(self, refusal, saved):
        assert cli.main(["run", saved(nested_ifs(64))]) == 0
        for depth in (65, 200):  # The parser stops the second.
            assert "nest too deeply, past the limit of 64; raise it with --max-depth" in refusal(nested_ifs(depth))
        assert cli.main(["run", saved(nested_ifs(70)), "--max-depth", "70"]) == 0

    @pytest.mark.parametrize("depth", [65, 200])
    def test_types(self, refusal, depth):
        model = parse(RELU)
        inner = model.graph.value_info.add(name="z").type
        for _ in range(depth):
            inner = inner.sequence_type.elem_type
        inner.tensor_type.elem_type = TensorProto.FLOAT
        assert "--max-depth" in refusal(model)

    @pytest.mark.parametrize("depth", [80, 100_000])
    def test_the_text_syntax(self, depth):
        text = f'<opset_import: ["": 17]> g ({"seq(" * depth}float{")" * depth} x) => (float y) {{}}'
        with pytest.raises(LimitError, match="--max-depth"):
            Evaluator(text.encode())

    def test_json(self, tmp_path, capsys):
        (tmp_path / "m-symbol.json").write_text('{"arg_nodes": [], "a": "]]\\"]", "nodes": ' + "[" * 100_000)
        assert cli.main(["convert", str(tmp_path / "m-symbol.json"), "--output", str(tmp_path / "m.onnx")]) == 2
        assert "--max-depth" in capsys.readouterr().err

    def test_json_inputs(self, refusal, tmp_path):
        (tmp_path / "x.json").write_text("[" * 70 + "]" * 70)
        assert "--max-depth" in refusal(RELU, "--inputs", str(tmp_path / "x.json"))

    def test_calls(self, refusal, saved):
        assert cli.main(["run", saved(chained_functions(100))]) == 0
        assert "limit of 100; raise it with --max-call-depth" in refusal(chained_functions(101))
        assert cli.main(["run", saved(chained_functions(300)), "--max-call-depth", "300"]) == 0
        assert "'F1' calls itself" in refusal(chained_functions(3, last="y = custom.F1(x)"))

    def test_functions_that_call_each_other_twice(self, refusal):
        model = chained_functions(90, "t = custom.F{next}(x)  y = custom.F{next}(t)")
        assert "limit of 2000000; raise it with --max-nodes" in refusal(model, command="check")

    def test_a_graph_attribute_that_each_call_doubles(self, refusal):
        twice = "r = If <then_branch: graph = @g, else_branch: graph = @g> (x)"
        body = f"y = custom.F{{next}} <g = b () => (float r) {{{twice}}}> (x)"
        call = "custom.F0 <g = b () => (float r) {r = Constant <value_float = 1.0> ()}> (x)"
        assert "--max-nodes" in refusal(chained_functions(50, body, twice.replace("r =", "y ="), call))


HUGE = 2**40
OVERSIZED = {
    "Expand": filled(HUGE),
    "ConstantOfShape": f"() => (float[?] y) <int64[1] s = {{{HUGE}}}> {{y = ConstantOfShape(s)}}",
    "Range": f"() => (int64[?] y) <int64 a = {{0}}, int64 b = {{{HUGE}}}, int64 c = {{1}}> {{y = Range(a, b, c)}}",
    "Tile": f"(float[2] x) => (float[?] y) <int64[1] r = {{{HUGE}}}> {{y = Tile(x, r)}}",
    "Pad": f"(float[2] x) => (float[?] y) <int64[2] p = {{0, {HUGE}}}> {{y = Pad(x, p)}}",
    "a generated input": f"(float[{2**31}] x) => (float[?] y) {{y = Relu(x)}}",
}


class TestSize:
    @pytest.mark.parametrize("name", OVERSIZED)
    @pytest.mark.parametrize("command", ["run", "check"])
    def test_one_tensor(self, refusal, name, command):
        assert "limit of 16 GiB; raise it with --max-tensor-size" in refusal(OVERSIZED[name], command=command)

    def test_a_weight(self, refusal):
        model = parse("(float[1] x) => (float[?] y) {y = Add(x, w)}", w=(2048,))
        assert "tensor 'w': float32[2048] takes 8 KiB, past the limit of 4 KiB" in refusal(
            model, "--max-tensor-size", "4K"
        )

    def test_a_sparse_weight(self, refusal):
        model = parse("() => (float[?] y) {y = Neg(w)}")
        values, indices = (helper.make_tensor("w", kind, [1], [1]) for kind in (TensorProto.FLOAT, TensorProto.INT64))
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [HUGE]))
        assert "--max-tensor-size" in refusal(model)

    def test_a_constant_that_is_too_large_matters_only_if_its_branch_runs(self):
        model = parse(f"""(bool c) => (float[?] y) <int64[1] s = {{{HUGE}}}, float[1] k = {{3}}> {{y = If <
            then_branch = a () => (float[?] p) {{p = ConstantOfShape(s)}},
            else_branch = b () => (float[?] q) {{q = Neg(k)}}> (c)}}""")
        evaluator = Evaluator(model)
        assert evaluator.run(None, {"c": np.array(False)}) == [-3]
        with pytest.raises(LimitError, match="ConstantOfShape 'p'"):
            evaluator.run(None, {"c": np.array(True)})

    def test_a_tensor_that_a_loop_doubles(self, refusal):
        assert "--max-tensor-size" in refusal(loop(step="Concat <axis = 0> (v, v)"), "--max-tensor-size", "1M")

    def test_working_memory(self, refusal):
        model = "(float[500000000, 0] x) => (seq(float) y) {y = SplitToSequence(x)}"
        assert re.search("working memory.*--max-tensor-size", refusal(model, "--max-tensor-size", "32M"))

    def test_a_growing_sequence(self, saved):
        model = """(float[100000] x) => (seq(float) y) <bool go = {1}> {e = SequenceEmpty()
            y = Loop <body = b (int64 i, bool c, seq(float) v) => (bool d, seq(float) w) {
                d = Identity(c)  t = Neg(x)  w = SequenceInsert(v, t)}> ("", go, e)}"""
        done = lockstep_command("run", saved(model), "--max-memory", "50M")
        assert done.returncode == 2
        assert "limit of 50 MiB; raise it with --max-memory" in done.stderr

    def test_strings_that_a_loop_doubles(self, saved):
        text = loop(step="StringConcat(v, v)").replace("float", "string")
        done = lockstep_command("run", saved(parse(text, opset=20)), "--max-memory", "10M")
        assert done.returncode == 2
        assert "--max-memory" in done.stderr

    def test_an_archive(self, tmp_path, capsys):
        model = parse(RELU)
        model.doc_string = " " * 2**23
        path = str(tmp_path / "model.zip")
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("__MODEL_PROTO", model.SerializeToString())
        assert cli.main(["run", path]) == 2
        assert "100 times the archive's size; raise it with --max-expansion" in capsys.readouterr().err
        assert cli.main(["run", path, "--max-expansion", "2000"]) == 0


class TestTime:
    def test_a_million_trips_are_allowed(self):
        assert Evaluator(parse(loop("n"))).run(None, {"x": np.ones(1, np.float32)}) == [1]

    @pytest.mark.parametrize("command", ["run", "check"])
    def test_an_endless_loop(self, refusal, command):
        assert re.search("Loop 'y'.* 1000 trips.*--max-trips", refusal(loop(), "--max-trips", "1000", command=command))
        flags = ["--max-trips", "1e15", "--max-time", "0.1"]
        assert re.search(r"Loop 'y'.* 0\.1 s.*--max-time", refusal(loop(), *flags, command=command))

    @pytest.mark.parametrize("threads", [1, 2])
    def test_one_long_kernel(self, threads):
        model = parse("(float[1,4096,N] x) => (float[1,4096,?] y) {y = LRN <size = 4095> (x)}")
        with limits.applied(max_time=0.05), pytest.raises(LimitError, match=r"LRN 'y'.*--max-time"):
            Evaluator(model, threads=threads).run(None, {"x": np.ones((1, 4096, 2048), np.float32)})

    def test_the_watchdog_ends_a_kernel_that_cannot_be_stopped(self, saved, tmp_path):
        model = "(double[6000, 6000] x) => (double y) {y = Det(x)}"
        done = lockstep_command("run", saved(model), "--max-time", "0.01", "--output", tmp_path / "out.npz")
        assert done.returncode == 2
        assert re.fullmatch(r"lockstep run: error: .*--max-time\n", done.stderr)
        assert os.listdir(tmp_path) == ["model.onnx"]


class TestSetting:
    @pytest.mark.parametrize("command", sorted(set(cli.COMMANDS) - {"runtimes"}))
    def test_every_command_has_every_flag(self, command, capsys):
        with pytest.raises(SystemExit):
            cli.main([command, "--help"])
        text = capsys.readouterr().out
        assert all(f"--{field.name.replace('_', '-')}" in text for field in dataclasses.fields(limits.Limits))

    def test_spellings(self):
        assert [_limits.size(text) for text in ("10", "2k", "1.5GB", "3 MiB")] == [10, 2048, 3 << 29, 3 << 20]
        assert [_limits.seconds(text) for text in ("3", ".5s", "10m", "2h", "inf")] == [3, 0.5, 600, 7200, math.inf]

    @pytest.mark.parametrize("change", [{"max_depth": 10**6}, {"max_time": 0}, {"max_trips": 2**70}, {"max_nodes": ""}])
    def test_a_bad_limit_changes_nothing(self, change):
        with pytest.raises(LockstepError, match=next(iter(change))):
            limits.Limits(**change).apply()
        assert limits.current() == limits.Limits()

    def test_limits_are_a_plain_value_and_are_put_back(self):
        with limits.applied(max_trips=7):
            assert pickle.loads(pickle.dumps(limits.current())) == limits.Limits(max_trips=7)
        assert limits.current() == limits.Limits()

    def test_they_reach_a_worker_and_a_reused_one(self, saved):
        feeds = {"x": np.ones(1, np.float32)}
        with limits.applied(max_tensor_size=1000), runtimes.resolve("lockstep") as runtime:  # noqa: SIM117
            with pytest.raises(LimitError, match="limit of 1000 bytes"):
                runtime.prepare(saved(filled(1000))).run(feeds)
        with runtimes.resolve("lockstep") as runtime:
            assert runtime.prepare(saved(filled(1000))).run(feeds) == [1000]

    def test_a_limit_is_no_finding_of_the_fuzzer(self, capsys):
        flags = ["--runtime", "lockstep", "--count", "3", "--jobs", "1", "--no-output", "--max-tensor-size", "1"]
        assert cli.main(["fuzz", *flags]) != 1
        assert "itself" not in capsys.readouterr().out

    def test_a_limit_stops_a_check_on_given_inputs(self):
        # Only the oracle's float64 is too large, so to go on would leave the node unchecked.
        with limits.applied(max_tensor_size=6000), pytest.raises(LimitError, match=r"Neg 'y': float64\[1000\]"):
            lockstep.check(parse(filled(1000, "Neg(t)")), {"x": np.ones(1, np.float32)})

    def test_they_reach_the_workers_of_a_batch_and_cost_one_task(self, saved):
        with limits.applied(max_depth=3), open_executor(jobs=1) as executor:
            assert executor.submit(limits.current).result() == limits.Limits(max_depth=3)
            ((_, lost),) = as_finished(executor, Evaluator, [saved(nested_ifs(4))])
        assert "limit of 3; raise it with --max-depth" in lost.message


def under_ulimit(gigabytes, *arguments):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (gigabytes << 30, gigabytes << 30))

    return lockstep_command(*arguments, preexec_fn=limit)


class TestUnderUlimit:
    def test_a_small_model_is_checked(self, saved):
        done = under_ulimit(1, "check", saved(RELU))
        assert (done.returncode, done.stderr) == (0, "")

    def test_threads_that_cannot_start_are_done_without(self, saved):
        done = under_ulimit(1, "run", saved(filled(2**22)), "--threads", "1000")
        assert (done.returncode, done.stderr) == (0, "")

    @pytest.mark.parametrize(("gigabytes", "command"), [(1, "run"), (2, "check"), (4, "run")])
    def test_a_large_tensor_is_refused(self, saved, gigabytes, command):
        done = under_ulimit(gigabytes, command, saved(filled(gigabytes << 28)), "--max-memory", "1T")
        assert done.returncode == 2
        assert re.fullmatch(f".*out of memory.* {gigabytes} GiB; raise it with `ulimit -v`\n", done.stderr)

    def test_a_file_that_cannot_be_mapped(self, saved):
        os.truncate(path := saved(RELU), 3 << 29)
        done = under_ulimit(1, "run", path)
        assert done.returncode == 2
        assert "ulimit -v" in done.stderr

    def test_a_runtime_that_starves_is_not_blamed(self, saved):
        # onnx.reference unfolds the input once for each of the kernel's taps, where the oracle works in tiles.
        model = parse("(float[1,1,40000] x) => (float[1,1,?] y) {y = Conv(x, w)}", w=(1, 1, 8000))
        done = under_ulimit(1, "check", saved(model), "--runtime", "reference")
        assert done.returncode == 2
        assert re.fullmatch(".*the runtime ran out of memory.*`ulimit -v`\n", done.stderr)


class Trap:
    """Unpickling it creates a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


class TestNoUnpickling:
    @pytest.fixture
    def trap(self, tmp_path):
        yield Trap(tmp_path / "sprung")
        assert not (tmp_path / "sprung").exists()

    @pytest.mark.parametrize("name", ["x.npy", "x.npz", "pickle.npy", "pickle.npz"])
    @pytest.mark.parametrize("flag", ["--inputs", "--outputs"])
    def test_inputs_and_outputs(self, trap, refusal, tmp_path, name, flag):
        path, objects = tmp_path / name, np.array([trap] * 4, object)
        if name.startswith("pickle"):
            path.write_bytes(pickle.dumps(trap))
        else:
            np.save(path, objects) if name.endswith("npy") else np.savez(path, x=objects)
        np.savez(tmp_path / "good.npz", x=np.ones(4, np.float32))
        flags = {"--inputs": str(tmp_path / "good.npz"), flag: str(path)}
        assert name in refusal(RELU, *(word for pair in flags.items() for word in pair), command="check")

    @pytest.mark.parametrize("name", ["model.pt", "model.pdparams", "model.onnx"])
    def test_models(self, trap, tmp_path, name):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
        assert cli.main(["run", str(tmp_path / name)]) == 2

    def test_what_a_worker_sends(self, trap):
        for header in (pickle.dumps(trap), json.dumps({"array": ["object", [1]]}).encode()):
            ours, theirs = socket.socketpair()
            with ours, theirs:
                theirs.sendall(struct.pack("<Q", len(header)) + header + bytes(8))
                with pytest.raises(EOFError, match="no valid message"):
                    Channel(ours).receive()

    def test_no_source_asks_for_it(self):
        loads = re.compile(r"allow_pickle=True|pickle\.loads?\(|Unpickler|marshal\.load|(torch|paddle|joblib)\.load\(")
        sources = Path(lockstep.__file__).parent.rglob("*.py")
        # These two carry a batch's tasks and results between Lockstep's own processes, and read no file.
        assert {path.name for path in sources if loads.search(path.read_text())} == {"inside.py", "sandbox.py"}


def malformed_node(schema, rng):
    """A model of one node, with any number of inputs in any rank, and attributes at their edges."""

    def integers():
        return rng.choices([0, 0, 1, 1, -1, 2, 3, -5, 2**31, 2**62, -(2**63)], k=rng.randrange(5))

    graph = onnx.GraphProto()
    node = graph.node.add(op_type=schema.name, domain=schema.domain, output=["a", "b", "c"][: schema.min_output])
    for name in "uvwxyz"[: max(0, min(schema.min_input + rng.randrange(-1, 3), schema.max_input))]:
        node.input.append("" if rng.random() < 0.05 else name)
        if rng.random() < 0.25:
            graph.initializer.append(onnx.numpy_helper.from_array(np.array(integers(), np.int64), name))
        else:
            shape = rng.choices([0, 1, 2, 3, None], k=rng.randrange(5))
            graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
    for name, attribute in sorted(schema.attributes.items()):
        holds_data = "TENSOR" in attribute.type.name  # An empty one would be refused at load.
        if not holds_data and rng.random() < (0.9 if attribute.required else 0.4):
            node.attribute.add(name=name, type=int(attribute.type), i=[*integers(), 0][0], ints=integers())
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(schema.domain, schema.since_version)])


def test_shape_inference_survives_malformed_nodes():
    rng = random.Random(0)
    schemas = sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: (s.domain, s.name, s.since_version))
    for schema in schemas * 3:
        model = malformed_node(schema, rng)
        exposed = _core.expose_all(_core.parse_model(model.SerializeToString()))
        assert exposed.output_names == list(model.graph.node[0].output)


@needs_published
def test_corruptions_of_the_published_models():
    results = list(corruptions.outcomes(range(200)))
    assert [result for result in results if result[1] in corruptions.FAULTS] == []
    assert {"refused", "run exits 0"} <= {outcome for _, outcome, _ in results}
