"""The offline optimisers as runtimes. Each is the real tool, with or without a fault planted in one of its passes."""

import importlib.util
import json
import pathlib
import re
import runpy
import subprocess
import sys
import venv

import numpy as np
import onnx
import pytest

import lockstep
from graphs import lockstep_command, normal, parse
from lockstep.errors import LockstepError, UnsupportedError
from lockstep.runtimes import catalog, resolve

TOOLS = ["onnxslim", "onnxsim", "onnxoptimizer", "onnxscript", "graphsurgeon"]
each_tool = pytest.mark.parametrize("name", TOOLS)


def module_of(name):
    return pytest.importorskip(catalog.BUILT_IN[name].imports)


def tool(name, **options):
    module_of(name)
    return resolve(name, options={"threads": 1, **options}, isolate=False)


def standard(text, **weights):
    model = parse(text, **weights)
    del model.opset_import[1]
    return model


def network():
    """With something for each tool to fuse, fold or drop."""
    text = """(float[N,2,5,5] x) => (float[N,3] y) {
        c = Conv (x, w)  n = BatchNormalization (c, scale, shift, mean, variance)  i = Identity (n)
        r = Relu (i)  t = Tanh (r)  f = Flatten (t)  u = Transpose (v)  m = MatMul (f, u)  y = Add (m, b) }"""
    statistics = {"scale": (4,), "shift": (4,), "mean": (4,), "variance": np.full(4, 2, np.float32)}
    return standard(text, w=(4, 2, 3, 3), v=(3, 36), b=(3,), **statistics), {"x": normal(2, 2, 5, 5)}


def exit_code(finding):
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(f"{finding.reproducer.folder}/repro.py", run_name="__main__")
    return int(ended.value.code if isinstance(ended.value.code, int) else 1)


def spoil_proto(model):
    """Tanh after Relu becomes Sigmoid."""
    rectified = {node.output[0] for node in model.graph.node if node.op_type == "Relu"}
    for node in model.graph.node:
        if node.op_type == "Tanh" and node.input[0] in rectified:
            node.op_type = "Sigmoid"


def spoil_graph(graph):
    for node in graph.nodes:
        if node.op == "Tanh" and [maker.op for maker in node.inputs[0].inputs] == ["Relu"]:
            node.op = "Sigmoid"
    return graph


def plant_in_onnxoptimizer(patch, spoil=spoil_proto):
    onnxoptimizer = module_of("onnxoptimizer")
    real = onnxoptimizer.optimize

    def optimize(model, passes=None):
        copy = real(model, passes)
        if passes is None or "fuse_qkv" in passes:
            spoil(copy)
        return copy

    patch.setattr(onnxoptimizer, "optimize", optimize)
    return "fuse_qkv"


def plant(name, patch):
    """Returns the pass that now has the fault."""
    module = module_of(name)
    if name == "onnxoptimizer":
        return plant_in_onnxoptimizer(patch)
    if name == "onnxslim":
        patch.setattr("onnxslim.core.optimization.tie_weights", spoil_graph)
        return "weight_tying"
    if name == "graphsurgeon":
        fold = module.Graph.fold_constants
        patch.setattr(module.Graph, "fold_constants", lambda graph, **more: spoil_graph(fold(graph, **more)))
        return "fold_constants"
    if name == "onnxscript":
        from onnxscript import rewriter

        rule = rewriter.RewriteRule(
            lambda op, x: op.Tanh(op.Relu(x)), lambda op, x: op.Sigmoid(op.Relu(x)), name="Planted"
        )
        patch.setattr(rewriter, "_DEFAULT_REWRITE_RULES", (*rewriter._DEFAULT_REWRITE_RULES, rule))
        return "Planted"
    real = module.simplify

    def simplify(model, skipped_optimizers=(), perform_optimization=True, **more):
        more.update(skipped_optimizers=list(skipped_optimizers), perform_optimization=perform_optimization)
        copy, checked = real(model, **more)
        if perform_optimization and "fuse_gelu" not in skipped_optimizers:
            spoil_proto(copy)
        return copy, checked

    patch.setattr(module, "simplify", simplify)
    return "fuse_gelu"  # One of those that it lists only after its first call.


def copy_by(code, model):
    scope = {"model": onnx.load_from_string(model.SerializeToString())}
    exec(code, scope)
    return scope["copy"]


@each_tool
def test_a_right_copy_is_ok(name):
    model, feeds = network()
    runtime = tool(name)
    assert len(copy_by(runtime.workaround(None, ()), model).graph.node) != len(model.graph.node)
    report = lockstep.check(model, feeds, runtime)
    assert (report.verdict, report.findings, report.unjudged) == ("ok", [], [])


@each_tool
def test_a_planted_fault_gets_its_pass_a_workaround_and_a_reproducer(name, tmp_path):
    model, feeds = network()
    with pytest.MonkeyPatch.context() as patch:
        faulty = plant(name, patch)
        report = lockstep.check(model, feeds, tool(name), reproducer=tmp_path)
        (finding,) = report.findings
        assert (finding.verdict, finding.cause, finding.rewrites) == ("wrong", "optimizer", [faulty])
        assert [node.op_type for node in finding.details] == ["Relu", "Tanh"]
        assert report.workaround.disabled == [faulty]
        assert "Tanh" in [node.op_type for node in copy_by(report.workaround.code, model).graph.node]
        assert lockstep.check(model, feeds, tool(name, disable=faulty)).verdict == "ok"
        assert finding.reproducer.confirmed and finding.reproducer.model.node_count == 2
        assert "lockstep" not in pathlib.Path(finding.reproducer.folder, "repro.py").read_text()
        assert exit_code(finding) == 1
    assert exit_code(finding) == 0


@each_tool
def test_with_every_pass_skipped_nothing_is_rewritten(name):
    model, _ = network()
    runtime = tool(name)
    copy = copy_by(runtime.workaround(None, runtime.rewrites()), model)
    assert sorted(node.op_type for node in copy.graph.node) == sorted(node.op_type for node in model.graph.node)


def test_onnxscript_skips_a_nameless_rule_and_an_evaluator():
    model = standard(
        "(float[2] x) => (float[2] y) { a = Mul (x, one)  b = Expand (a, s)  y = Abs (b) }",
        one=np.float32(1),
        s=np.array([2]),
    )
    runtime = tool("onnxscript")

    def left(*skipped):
        return [node.op_type for node in copy_by(runtime.workaround(None, skipped), model).graph.node]

    assert (left(), left("no_op")) == (["Abs"], ["Mul", "Abs"])
    assert (left("ExpandIdentity"), left("fold_Expand", "ExpandIdentity")) == (["Abs"], ["Expand", "Abs"])


def drop_relus(copy):
    kept = [node for node in copy.graph.node if node.op_type != "Relu"]
    del copy.graph.node[:]
    copy.graph.node.extend(kept)


def rename_output(copy):
    if copy.graph.node[-1].op_type == "Add":
        copy.graph.node[-1].output[0] = copy.graph.output[-1].name = "other"


@pytest.mark.parametrize(
    ("spoil", "reason"), [(drop_relus, "its copy (is not valid|does not run)"), (rename_output, "lacks the output")]
)
def test_a_broken_copy_fails(spoil, reason, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        faulty = plant_in_onnxoptimizer(patch, spoil)
        (finding,) = lockstep.check(
            *network(), tool("onnxoptimizer", disable="fuse_matmul_add_bias_into_gemm"), reproducer=tmp_path
        ).findings
        assert (finding.verdict, finding.cause, finding.rewrites) == ("failed", "optimizer", [faulty])
        assert re.search(reason, finding.reason) and len(finding.details) == 1
        assert finding.reproducer.confirmed
        with pytest.raises((onnx.checker.ValidationError, KeyError)):
            exit_code(finding)
    assert exit_code(finding) == 0


def test_a_false_declaration_that_needs_an_open_size_keeps_it_in_the_reproducer(tmp_path):
    def declare_one_row(copy):
        if any(size.dim_param for size in copy.graph.input[0].type.tensor_type.shape.dim):
            copy.graph.output[0].type.CopyFrom(onnx.helper.make_tensor_type_proto(1, [1, 3]))

    model = standard("(float[N,3] x) => (float[N,3] y) { y = Abs (x) }")
    with pytest.MonkeyPatch.context() as patch:
        plant_in_onnxoptimizer(patch, declare_one_row)
        (finding,) = lockstep.check(model, {"x": normal(2, 3)}, tool("onnxoptimizer"), reproducer=tmp_path).findings
        assert finding.reason == "its copy declares the output 'y' as float32[1,3], but gives [2, 3]"
        assert finding.reproducer.confirmed and exit_code(finding) == 1
    onnx.checker.check_model(f"{finding.reproducer.folder}/model.onnx")
    assert exit_code(finding) == 0


def fix_axis(axis, size):
    def spoil(copy):
        for each in copy.graph.input:
            sizes = each.type.tensor_type.shape.dim
            if len(sizes) > axis and not sizes[axis].HasField("dim_value"):
                sizes[axis].dim_value = size

    return spoil


@pytest.mark.parametrize("anonymize", [False, True])
def test_a_lost_size_fails_though_the_inputs_have_that_size(anonymize, tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        faulty = plant_in_onnxoptimizer(patch, fix_axis(0, 2))
        report = lockstep.check(*network(), tool("onnxoptimizer"), reproducer=tmp_path, anonymize=anonymize)
        (finding,) = report.findings
        assert (report.verdict, finding.kind, finding.rewrites) == ("failed", "lost-size", [faulty])
        assert "its copy fixes the size 'N' of the input 'x' at 2" in str(report).splitlines()[0]
        assert report.workaround.disabled == [faulty]
        small = finding.reproducer
        assert small.confirmed and small.model.node_count == 1 and small.original_values == []
        assert ("x" in small.inputs) != anonymize
        assert exit_code(finding) == 1
    assert exit_code(finding) == 0


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("(float[2,K] x) => (float[2,3] y) { y = MatMul (x, w) }", "ok"),
        ("(float[2,K] x) => (float[2,4,3] y) { u = Unsqueeze (x, last)  y = Add (u, w) }", "failed"),  # K may be 1.
        ("(float[2,K] x) => (float[2,4] y) { y = Abs (x) }", "ok"),
        ("(float[2,K] x) => (float[2,M] y) <float[2,4] a> { a = Abs (x)  y = Neg (a) }", "ok"),
    ],
)
def test_a_size_with_one_possible_value_may_be_fixed(text, verdict, monkeypatch):
    plant_in_onnxoptimizer(monkeypatch, fix_axis(1, 4))
    model = standard(text, w=(4, 3), last=np.array([-1]))
    assert lockstep.check(model, {"x": normal(2, 4)}, tool("onnxoptimizer")).verdict == verdict


@pytest.mark.parametrize("fed", [{}, {"gain": normal(3, seed=5)}], ids=["default", "overridden"])
def test_a_frozen_default_fails_and_hides_no_wrong_value(fed, tmp_path, monkeypatch):
    text = "(float[3] x, float[3] gain) => (float[3] y) { m = Mul (x, gain)  r = Relu (m)  y = Tanh (r) }"
    model, feeds = standard(text, gain=(3,)), {"x": normal(3), **fed}
    assert lockstep.check(model, feeds, tool("onnxoptimizer")).verdict == "ok"
    report = lockstep.check(model, feeds, tool("onnxsim"), reproducer=tmp_path)
    (finding,) = report.findings
    assert finding.reason == "its copy lacks the input 'gain', which has a default"
    assert finding.rewrites == report.workaround.disabled == ["freeze_initializers"]
    assert finding.reproducer.confirmed and finding.reproducer.model.node_count == 1 and exit_code(finding) == 1

    plant("onnxslim", monkeypatch)
    report = lockstep.check(model, feeds, tool("onnxslim"))
    assert [(f.verdict, f.rewrites) for f in report.findings] == [("wrong", ["weight_tying"]), ("failed", [])]
    assert report.workaround.level == "off"


def test_a_dropped_input_fails_only_if_it_is_the_models_own(tmp_path):
    inner = "(float[2,3] x) => (float[2,3] y) { a = Abs (x)  s = Shape (a)  n = Neg (x)  y = Reshape (n, s) }"
    report = lockstep.check(standard(inner), {"x": normal(2, 3)}, tool("onnxslim"))
    assert (report.verdict, report.unjudged) == ("ok", [])

    model = standard("(float[3] x, float[3] spare) => (float[3] y) { a = Abs (x)  y = Neg (a) }")
    feeds = {"x": normal(3), "spare": normal(3)}
    (finding,) = lockstep.check(model, feeds, tool("onnxslim"), reproducer=tmp_path).findings
    assert (finding.kind, finding.reason) == ("lost-input", "its copy lacks the input 'spare'")
    assert finding.reproducer.confirmed and finding.reproducer.model.node_count == 1 and exit_code(finding) == 1


@pytest.mark.parametrize(("reader", "verdict"), [("Shape", "ok"), ("Neg", "failed")])
def test_a_default_need_not_be_read_if_its_value_changes_nothing(reader, verdict, monkeypatch):
    def fold(copy):
        for node in copy.graph.node:
            if node.op_type == reader:
                node.CopyFrom(onnx.helper.make_node("Constant", [], node.output, value_ints=[1]))

    plant_in_onnxoptimizer(monkeypatch, fold)
    text = f"(int64[2] x, int64[1] like) => (int64[2] y) {{ s = {reader} (like)  y = Add (x, s) }}"
    runtime = tool("onnxoptimizer", disable="eliminate_shape_op,eliminate_unused_initializer")
    assert lockstep.check(standard(text, like=np.array([-1])), {"x": np.array([3, 4])}, runtime).verdict == verdict


@pytest.mark.parametrize("name", ["graphsurgeon", "onnxsim"])
def test_the_nodes_of_a_body_get_the_types_that_the_tool_needs(name):
    text = """(bool c, float[3] x) => (float[3] y) { y = If (c) <
        then_branch = a () => (float[3] p) { r = Relu (x)  n = Neg (r)  p = Exp (n) },
        else_branch = b () => (float[3] q) { q = Abs (x) }> }"""
    report = lockstep.check(standard(text), {"c": np.array(True), "x": normal(3)}, tool(name))
    assert (report.verdict, report.unjudged) == ("ok", [])


def test_a_model_that_the_tool_refuses_as_it_stands_fails():
    model = standard("(float[3] x) => (float[] y) { y = Abs (x) }")
    (finding,) = lockstep.check(model, {"x": normal(3)}, tool("onnxsim")).findings
    assert (finding.verdict, finding.failure) == ("failed", "refused")


def test_an_operator_that_the_engine_lacks_is_not_the_tools_fault():
    model = parse("(float[3] x) => (float[3] y) { y = custom.Mystery (x) }")
    with pytest.raises(UnsupportedError, match=r"must run the model.*Mystery"):
        lockstep.check(model, {"x": normal(3)}, tool("onnxoptimizer"))


def test_large_weights_reach_the_engine_from_a_file(tmp_path):
    model = standard("(float[1,600] x) => (float[1,500] y) { t = Transpose (w)  y = MatMul (x, t) }", w=(500, 600))
    right = normal(1, 600) @ onnx.numpy_helper.to_array(model.graph.initializer[0]).T
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    with tool("graphsurgeon").prepare(str(tmp_path / "model.onnx")) as session:
        np.testing.assert_allclose(session.run({"x": normal(1, 600)})[0], right, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"disable": "fuse_bn_in_conv"}, "no pass 'fuse_bn_in_conv'. Did you mean 'fuse_bn_into_conv'"),
        ({"level": "all"}, "has no option 'level': it takes disable, threads"),
        ({"threads": "many"}, "must be a whole number"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(LockstepError, match=message):
        tool("onnxoptimizer", **options)


@pytest.fixture
def foreign(tmp_path):
    """An environment with onnxoptimizer and without Lockstep, in which a pass crashes on Ceil and spoils Tanh."""
    module_of("onnxoptimizer")
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = (tmp_path / "env").glob("lib/python*/site-packages")
    for name in ("onnxoptimizer", "onnx", "numpy", "google.protobuf", "ml_dtypes", "typing_extensions"):
        origin = pathlib.Path(importlib.util.find_spec(name).origin)
        path = origin.parents[name.count(".")] if origin.stem == "__init__" else origin
        for each in path.parent.glob(f"{path.stem}[.-]*") if path.is_dir() else ():
            (site / each.name).symlink_to(each)
        (site / path.name).symlink_to(path)
    (site / "fault.pth").write_text("import fault\n")
    (site / "fault.py").write_text(
        "import os, onnxoptimizer\n"
        "real = onnxoptimizer.optimize\n"
        "def optimize(model, passes=None):\n"
        "    for node in model.graph.node if passes is None or 'fuse_qkv' in passes else ():\n"
        "        if node.op_type == 'Ceil': os.abort()\n"
        "        if node.op_type == 'Tanh': node.op_type = 'Erf'\n"
        "    return real(model, passes)\n"
        "onnxoptimizer.optimize = optimize\n"
    )
    lacks = subprocess.run([tmp_path / "env/bin/python", "-c", "import lockstep"], capture_output=True, check=False)
    assert b"No module named 'lockstep'" in lacks.stderr
    return f"onnxoptimizer@{tmp_path / 'env'}"


def test_suite_and_fuzz_name_the_pass_in_an_environment_without_lockstep(foreign, tmp_path):
    (tmp_path / "zoo").mkdir()
    for operator in ("Abs", "Tanh"):
        onnx.save(standard(f"(float[3] x) => (float[3] y) {{ y = {operator} (x) }}"), tmp_path / f"zoo/{operator}.onnx")
    ran = lockstep_command("suite", tmp_path / "zoo", "--runtime", foreign, "--quick", "--jobs", 1)
    assert ran.returncode == 1 and "1 ok" in ran.stdout, ran.stderr
    assert "Tanh is wrong on onnxoptimizer (cause: optimizer, fuse_qkv)" in ran.stdout
    (group,) = lockstep.fuzz(foreign, count=3, only=["Tanh"], jobs=1, output=tmp_path / "found").groups
    assert group.title == "Tanh is wrong on onnxoptimizer (cause: optimizer, fuse_qkv)" and group.reduced


def test_a_crash_of_the_tool_is_a_finding(foreign):
    runtime = resolve(foreign, options={"disable": ",".join(set(tool("onnxoptimizer").rewrites()) - {"fuse_qkv"})})
    with runtime:
        model = standard("(float[3] x) => (float[3] y) { y = Ceil (x) }")
        (finding,) = lockstep.check(model, {"x": normal(3)}, runtime).findings
    assert (finding.failure, finding.cause, finding.rewrites) == ("crashed", "optimizer", ["fuse_qkv"])


def test_no_tool_starts_a_program_or_opens_a_socket(tmp_path):
    names = [name for name in TOOLS if catalog.is_installed(name)] or pytest.skip("no optimiser is installed")
    onnx.save(network()[0], tmp_path / "model.onnx")
    script = f"""
import json, os, sys
import lockstep.runtimes
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # As in a worker.
seen = []
def watch(event, details):
    if event.startswith(("socket.", "subprocess.", "os.system", "os.exec", "os.posix_spawn", "urllib.")):
        seen.append(event)
        raise PermissionError(event)
sys.addaudithook(watch)
for name in {names}:
    lockstep.runtimes.resolve(name, isolate=False).rewrite("model.onnx").close()
print(json.dumps(seen))
"""
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout.splitlines()[-1]) == []
