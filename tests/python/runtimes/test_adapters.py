"""Each runtime, for real, behind the one interface."""

import importlib.util
import sys

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest

import lockstep
from lockstep import LockstepError, _core
from lockstep.runtimes import AdapterError, RuntimeFailure, resolve


def parse(graph, opset=21):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> {graph}').SerializeToString()


def optional(name):
    absent = importlib.util.find_spec(name) is None
    return pytest.param(name, marks=pytest.mark.skipif(absent, reason=f"{name} is not installed"))


RUNTIMES = ["onnxruntime", "reference", "lockstep", optional("openvino"), optional("tract")]

# The outputs are out of order, an input is unused, another goes straight through, and one output is a size.
AWKWARD = parse("""g (float[N] x, float[2] unused, int64 k) => (float[N] z, float[N] y, int64 same, int64[1] size)
                   { y = Relu(x)  z = Neg(y)  same = Identity(k)  size = Shape(x) }""")


def awkward_feeds(count):
    return {"k": np.array(5), "unused": np.zeros(2, np.float32), "x": np.arange(count, dtype=np.float32) - 1}


def assert_awkward_outputs(outputs, count):
    y = np.maximum(awkward_feeds(count)["x"], 0)
    for got, right in zip(outputs, [-y, y, np.array(5), np.array([count])], strict=True):
        np.testing.assert_array_equal(got, right, strict=True)


@pytest.mark.parametrize("name", RUNTIMES)
def test_a_runtime_runs_bytes_and_files_and_its_own_repro_source(name, tmp_path):
    path = tmp_path / "model.json"  # The suffix must not decide the format.
    path.write_bytes(AWKWARD)
    with resolve(name) as runtime:
        assert runtime.name == name and runtime.version()[0].isdigit()
        assert runtime.can_disable_optimization == (name not in ("openvino", "tract"))
        for model, optimize in [(AWKWARD, False), (str(path), True)]:
            with runtime.prepare(model, optimize=optimize) as session:
                for count in (3, 5):
                    assert_awkward_outputs(session.run(awkward_feeds(count)), count)
        with pytest.raises(RuntimeFailure, match="Nonesuch") as caught:
            unknown = parse("g (float[1] x) => (float[1] y) { y = Nonesuch(x) }")
            runtime.prepare(unknown).run({"x": np.zeros(1, np.float32)})
        assert caught.value.kind == "refused"
        scope = {}
        exec(runtime.repro_source(optimize=False), scope)
    assert_awkward_outputs(scope["run"](str(path.rename(tmp_path / "model.onnx")), awkward_feeds(3)), 3)


@pytest.mark.parametrize("name", [optional("openvino"), optional("tract")])
def test_a_value_for_an_input_with_a_default_is_folded_in(name, tmp_path):
    model = parse("""g (float[2] w = {5, 5}, float[2] x, int64[2] to = {1, 2}) => (float[?,?] y)
                     { d = Dropout(x)  s = Add(d, w)  y = Reshape(s, to) }""")
    x = np.float32([1, 2])
    turns = [({}, [[6, 7]]), ({"w": x}, [[2, 4]]), ({"w": -x}, [[0, 0]]), ({"to": np.int64([2, 1])}, [[6], [7]])]
    scope = {}
    with resolve(name) as runtime, runtime.prepare(model) as session:
        for fed, right in [*turns, turns[0]]:
            assert session.run({**fed, "x": x})[0].tolist() == right
        with pytest.raises(AdapterError, match="no input 'other'"):
            session.run({"x": x, "other": x})
        assert lockstep.check(model, {"x": x, "w": 3 * x}, runtime).verdict in ("ok", "imprecise")
        exec(runtime.repro_source(optimize=True), scope)
    (tmp_path / "model.onnx").write_bytes(model)
    assert scope["run"](str(tmp_path / "model.onnx"), {"x": x, "w": x})[0].tolist() == [[2, 4]]


@pytest.mark.parametrize("name", [optional("openvino")])
def test_inputs_that_openvino_renames_keep_their_values(name):
    model = parse("""g (float[1] b, float[1] unused, float[1] a) => (float[1] y, float[1] d)
                     { c = Dropout(a)  d = Dropout(b)  y = Sub(c, d) }""")
    feeds = {"a": np.float32([5]), "unused": np.float32([9]), "b": np.float32([2])}
    with resolve(name) as runtime:
        assert runtime.prepare(model).run(feeds) == [3, 2]


@pytest.mark.parametrize("name", [optional("tract")])
def test_what_an_adapter_cannot_hand_over_blames_no_kernel(name, tmp_path):
    model = parse("g (string[2] x) => (string[2] y) { [copy] y = Identity(x) }")
    report = lockstep.check(model, {"x": np.array(["a", "b"], object)}, name, reproducer=tmp_path / "repro")
    (finding,) = report.findings
    assert (report.verdict, finding.kind, finding.cause, finding.failure) == ("incomplete", "adapter", None, None)
    assert [node.verdict for node in report.nodes] == ["unchecked"] and finding.reproducer is None
    assert "the adapter failed, not the runtime: the input 'x'" in str(report)


@pytest.mark.parametrize("name", [optional("tract")])
def test_a_slip_is_the_adapters_only_in_its_own_code(name):
    with resolve(name) as runtime, pytest.raises(AdapterError, match="KeyError"):
        runtime.prepare(AWKWARD).run({})
    with pytest.raises(RuntimeFailure, match="KeyError") as caught:
        resolve(lambda *_: {}["kernel"]).prepare(AWKWARD).run({})
    assert not isinstance(caught.value, AdapterError)


def test_a_function_can_say_that_it_always_optimises():
    def run(model, feeds, optimize):
        return lockstep.Evaluator(model).run(None, feeds)

    model, feeds = parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"), {"x": np.float32([1, 2])}
    usual = lockstep.check(model, feeds, run)
    assert resolve(run).can_disable_optimization
    run.can_disable_optimization = False
    assert not resolve(run).can_disable_optimization
    # A lone node need not be run again with optimisation on.
    assert lockstep.check(model, feeds, run).loads < usual.loads


@pytest.mark.parametrize("name", ["onnxruntime", optional("openvino")])
@pytest.mark.parametrize(
    ("onnx_type", "dtype", "values"),
    [
        ("bfloat16", ml_dtypes.bfloat16, [1.5, -2, 0.25]),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn, [1.5, -2, 0.25]),
        ("int4", ml_dtypes.int4, [-8, 7, -1]),
        ("uint4", ml_dtypes.uint4, [15, 0, 3]),
    ],
)
def test_narrow_types_go_in_and_out(name, onnx_type, dtype, values):
    number = getattr(onnx.TensorProto, onnx_type.upper())
    widen, narrow = "Cast<to = 1>(a)", f"Cast<to = {number}>(b)"
    if "int" in onnx_type:
        widen, narrow = "DequantizeLinear(a, one)", f"QuantizeLinear<output_dtype = {number}>(b, one)"
    if "int" in onnx_type and name == "openvino":
        widen, narrow = "Cast<to = 1>(a)", "Identity(a)"
    model = parse(f"""g ({onnx_type}[3] a, float[3] b) => (float[3] wide, {onnx_type}[3] narrow) <float one = {{1}}>
                      {{ wide = {widen}  narrow = {narrow} }}""")
    a, b = np.array(values, dtype), np.array(values, np.float32)
    with resolve(name) as runtime:
        outputs = runtime.prepare(model).run({"a": a, "b": b})
    for got, right in zip(outputs, [b, a], strict=True):
        np.testing.assert_array_equal(got, right, strict=True)


def test_onnxruntime_returns_narrow_types_beside_sequences_and_strings():
    model = parse("""g (float[1] x) => (seq(float[1]) s, bfloat16[1] b, string[1] t)
                     { s = SequenceConstruct(x, x)  b = Cast<to = 16>(x)  t = Cast<to = 8>(x) }""")
    with resolve("onnxruntime") as runtime:
        sequence, narrow, text = runtime.prepare(model).run({"x": np.float32([2])})
    assert sequence == [2, 2] and narrow.dtype == ml_dtypes.bfloat16 and narrow == 2
    assert text.dtype == object and text.tolist() == ["2"]


def operators_left(runtime, tmp_path, level, disabled):
    """What ONNX Runtime makes of Relu and Clip in a row, under a pasted workaround."""
    model = parse("g (float[2] x) => (float[2] y) <float a = {0}, float b = {6}> { r = Relu(x)  y = Clip(r, a, b) }")
    *setup, load = runtime.workaround(level, disabled).splitlines()
    setup.append(f"options.optimized_model_filepath = {str(tmp_path / 'saved.onnx')!r}")
    exec("\n".join([*setup, load]), {"onnxruntime": onnxruntime, "model_path": model})
    return [node.op_type for node in onnx.load(tmp_path / "saved.onnx").graph.node]


def test_onnxruntime_workarounds_switch_rewrites_off(tmp_path):
    with resolve("onnxruntime:cpu") as runtime:
        assert runtime.levels()[:2] == ["basic", "extended"] and runtime.levels()[-1] == "all"
        assert runtime.rewrites().index("FuseReluClip") < runtime.rewrites().index("Level1_RuleBasedTransformer")
        assert operators_left(runtime, tmp_path, "basic", []) == ["Clip"]
        assert operators_left(runtime, tmp_path, "basic", ["FuseReluClip"]) == ["Relu", "Clip"]
        assert operators_left(runtime, tmp_path, "off", []) == ["Relu", "Clip"]


def test_every_transformer_that_onnxruntime_logs_is_a_known_rewrite(capfd):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 1
    onnxruntime.InferenceSession(AWKWARD, options, providers=["CPUExecutionProvider"])
    lines = [line for line in capfd.readouterr().err.splitlines() if " modified: " in line]
    logged = {line.partition("GraphTransformer ")[2].split()[0] for line in lines if "GraphTransformer " in line}
    # These run at every level, and cannot be switched off.
    fixed = {
        "EnsureUniqueDQForNodeUnit",
        "RemoveDuplicateCastTransformer",
        "CastFloat16Transformer",
        "MemcpyTransformer",
    }
    with resolve("onnxruntime") as runtime:
        assert "ConstantFolding" in logged and logged - fixed <= set(runtime.rewrites())


def test_onnxruntime_options_reach_the_session_and_the_repro():
    # Only the approximation, which is off by default, moves this result by more than rounding.
    model = parse(
        """g (float[1, 1, 1] x) => (float[1, 1, 1] y) <float r = {1.4142135}, float o = {1}, float h = {0.5}>
                     { a = Div(x, r)  b = Erf(a)  c = Add(b, o)  d = Mul(x, c)  y = Mul(d, h) }""",
        opset=17,
    )
    options = {
        "optimization.enable_gelu_approximation": "1",
        "level": "extended",
        "disable": "Pad_Fusion",
        "threads": 1,
    }
    feeds = {"x": np.float32([[[2.5]]])}
    with resolve("onnxruntime", options=options) as runtime:
        exact = runtime.prepare(model, optimize=False).run(feeds)[0]
        approximate = runtime.prepare(model).run(feeds)[0]
        assert abs(approximate - exact) > 1e-4
        assert abs(runtime.prepare(model, level="basic").run(feeds)[0] - exact) < 1e-6
        assert abs(runtime.prepare(model, disabled=["GeluApproximation"]).run(feeds)[0] - exact) < 1e-6
        assert runtime.levels() == ["basic", "extended"] and "Pad_Fusion" not in runtime.rewrites()
        scope = {}
        exec(runtime.repro_source(optimize=True), scope)
    assert scope["run"](model, feeds)[0] == approximate


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("onnxrt", {}, "Did you mean 'onnxruntime'"),
        ("", {}, "no runtime ''"),
        (7, {}, "not int"),
        ("onnxruntime:nonesuch", {}, "no provider 'nonesuch'.*cpu"),
        ("onnxruntime", {"options": {"level": "max"}}, "off, basic"),
        ("onnxruntime", {"options": {"threads": "-1"}}, "whole number"),
        ("onnxruntime", {"options": {"enable_mem_pattern": "yes"}}, "0 or 1"),
        ("onnxruntime", {"options": {"speed": "11"}}, "no option 'speed'"),
        ("onnxruntime", {"options": {"provider.device_id": "1"}}, "need a provider"),
        ("onnxruntime", {"options": {"custom_ops": "absent.so"}}, "cannot start.*absent.so"),
        ("onnxruntime", {"timeout": 0}, "positive"),
        ("onnxruntime", {"timeout": float("nan")}, "positive"),
        ("lockstep:gpu", {}, "no variants"),
        ("reference", {"options": {"threads": "1"}}, "takes none"),
        ("onnxruntime@/no/such/python", {}, "no Python interpreter at '/no/such/python'"),
        ("onnxruntime@", {}, "no Python interpreter"),
        ("onnxruntime@false", {}, "cannot start.*status 1"),
    ],
)
def test_bad_usage_says_how_to_fix_it(name, arguments, message):
    with pytest.raises(LockstepError, match=message):
        resolve(name, isolate=False, **arguments).version()


def test_a_bad_option_in_a_worker_is_not_the_runtimes_failure():
    with pytest.raises(LockstepError, match="no option 'speed'"):
        resolve("onnxruntime", options={"speed": "11"}).prepare(AWKWARD)


def test_a_missing_runtime_comes_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "tract", None)
    with pytest.raises(LockstepError, match="pip install tract"):
        resolve("tract")


def test_a_function_gets_a_model_and_feeds_of_its_own():
    def vandal(model, feeds, optimize):
        feeds["x"] += 1
        del model.graph.node[0]
        return feeds["x"], np.float32(len(model.graph.node)), np.array([b"a"]), optimize

    feeds = awkward_feeds(1)
    session = resolve(vandal).prepare(AWKWARD, level="off")
    for _ in range(2):
        assert [output.tolist() for output in session.run(feeds)] == [[0], 3, ["a"], False]


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda *_: 1 / 0, "ZeroDivisionError"), (lambda *_: None, "expected a list"), (lambda *_: [1], "returned 1")],
)
def test_a_functions_mistakes_are_refusals(function, message):
    with pytest.raises(RuntimeFailure, match=message):
        resolve(function).prepare(AWKWARD).run({})


def test_a_plug_in_may_be_a_function_that_uses_lockstep(faults):
    with resolve("by-evaluator") as runtime:
        assert_awkward_outputs(runtime.prepare(AWKWARD).run(awkward_feeds(3)), 3)


@pytest.mark.parametrize("name", [optional("openvino")])
@pytest.mark.parametrize("domains", [0, 1, 5])
@pytest.mark.parametrize("with_functions", [False, True])
def test_openvino_reads_the_bytes_that_lockstep_writes(name, domains, with_functions):
    model = onnx.load_from_string(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"))
    model.opset_import.extend(onnx.helper.make_opsetid(f"domain{i}", 1) for i in range(domains))
    onnx.helper.set_model_props(model, {"one": "1", "two": "2"})
    for unused in "FG" * with_functions:
        text = f'<domain: "local", opset_import: ["": 21]> {unused} (a) => (b) {{ b = Abs(a) }}'
        model.functions.append(onnx.parser.parse_function(text))
    written = _core.parse_model(model.SerializeToString()).serialize()
    with resolve(name) as runtime:
        assert runtime.prepare(written).run({"x": np.float32([1, -2])})[0].tolist() == [-1, 2]
