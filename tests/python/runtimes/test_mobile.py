"""OpenCV, MNN and ncnn, for real. LiteRT, and what takes pnnx many runs, are in tests/acceptance."""

import importlib.util
import sys

import numpy as np
import onnx
import pytest

import lockstep
from graphs import normal, parse, summary
from lockstep import LockstepError
from lockstep.runtimes import resolve
from lockstep.runtimes.adapters.mobile import boundary
from lockstep.runtimes.base import AdapterError
from runtimes.mobile_cases import AWKWARD, LAYERS, MobileCases, assert_equal, awkward_case

MODULES = {"opencv": ["cv2"], "mnn": ["MNN"], "ncnn": ["ncnn", "pnnx"]}


def needs(name):
    return pytest.mark.skipif(not all(map(importlib.util.find_spec, MODULES[name])), reason=f"{name} is not installed")


def optional(name, *more):
    return pytest.param(name, *more, marks=needs(name))


class TestEach(MobileCases):
    @pytest.fixture(params=[optional("opencv"), optional("mnn"), optional("ncnn")])
    def name(self, request):
        return request.param

    @pytest.fixture
    def python(self):
        return sys.executable


@pytest.mark.parametrize("name", [optional("opencv"), optional("mnn")])
def test_an_honest_model_is_cleared(name):
    report = lockstep.check(LAYERS, runtime=name, quick=True, threads=1)
    assert report.verdict == "ok" and "converter" not in str(report)


@needs("opencv")
def test_opencv_takes_no_tensor_for_an_image_with_channels():
    model, x = parse("(float[2,4,3] x) => (float[3,4,2] y) { y = Transpose (x) }"), normal(2, 4, 3)
    with resolve("opencv") as runtime:
        assert_equal(runtime.prepare(model.SerializeToString()).run({"x": x}), [x.T])


@needs("opencv")
def test_the_script_for_a_history_runs_one_session(tmp_path):
    onnx.save(AWKWARD, tmp_path / "model.onnx")
    scope, cases = {}, [awkward_case(2), awkward_case(1, shift=3)]
    with resolve("opencv") as runtime:
        exec(runtime.session_repro_source(), scope)
    runs = scope["run_in_turn"](str(tmp_path / "model.onnx"), [feeds for feeds, _ in cases])
    for outputs, (_, rights) in zip(runs, cases, strict=True):
        assert_equal(outputs, rights)


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        optional("opencv", {"disable": "fusion"}, "has no option 'disable': it takes threads"),
        optional("mnn", {"disable": "matmul_to_con"}, "Did you mean 'matmul_to_conv'"),
        optional("mnn", {"precision": "half"}, "must be normal or high or low, not 'half'"),
        optional("ncnn", {"threads": "-1"}, "must be a whole number"),
    ],
)
def test_a_bad_option_is_bad_usage(name, options, complaint):
    with pytest.raises(LockstepError, match=complaint), resolve(name, options=options) as runtime:
        runtime.version()


@needs("mnn")
def test_integers_are_narrowed_only_if_they_keep_their_values():
    model = parse("(int64[2] x) => (int64[2] y, bool[2] b) { y = Neg (x)  b = Cast <to = 9> (x) }")
    with resolve("mnn") as runtime, runtime.prepare(model.SerializeToString()) as session:
        assert_equal(session.run({"x": np.int64([2**31 - 1, 0])}), [np.int64([1 - 2**31, 0]), np.array([True, False])])
        with pytest.raises(AdapterError, match="'x' has values that int32 cannot hold"):
            session.run({"x": np.int64([2**31, 0])})


@pytest.mark.parametrize(
    ("declared", "given", "padded", "read"),
    [
        ("int8[2]", np.int32([1, 200]), {}, np.int32([1, 200])),
        ("int64[2]", np.float32([1, 2.5]), {}, np.float32([1, 2.5])),
        ("int64[2]", np.float32([1, np.nan]), {}, np.float32([1, np.nan])),
        ("bool[1]", np.float32([0.5]), {}, np.float32([0.5])),
        ("float", np.float32([1]), {}, np.float32([1])),
        ("float", np.float32([1]), {0: 1}, np.array(1, np.float32)),
        ("float", np.float32([1, 1]), {0: 1}, np.float32([1, 1])),
        ("float[1,2,3]", np.ones((1, 3, 2, 1), "f"), {3: 4}, np.ones((1, 3, 2), "f")),
    ],
)
def test_restoring_an_output_hides_no_wrong_value_or_size(declared, given, padded, read):
    (info,) = parse(f"() => ({declared} y) {{}}").graph.output
    assert_equal([boundary.restored(given, info, padded)], [read])


@needs("mnn")
@pytest.mark.parametrize(
    ("graph", "shape", "weights"),
    [
        ("a = Reshape (x, sizes)  y = Sigmoid (a)", (1, 4, 4, 1), {"sizes": np.int64([1, 16, 1])}),
        ("y = Conv <kernel_shape = [3], strides = [1]> (x, w)", (2, 4, 5), {"w": (6, 4, 3)}),
        (
            f"end = Constant <value = int64[1] {{{2**63 - 1}}}> ()  y = Slice (x, one, end)",
            (5,),
            {"one": np.int64([1])},
        ),
    ],
)
def test_mnn_is_not_blamed_for_how_it_shows_inner_tensors(graph, shape, weights):
    model = parse(f"(float{list(shape)} x) => (float[] y) {{ {graph} }}", **weights)
    assert lockstep.check(model, {"x": normal(*shape)}, "mnn", threads=1).verdict == "ok"


@needs("mnn")
def test_mnn_names_its_rewrite_and_the_workaround_works(tmp_path, monkeypatch):
    model = parse(
        "(float[1,4,4,1] x) => (float[1,16,1] a, float[1,16,1] y) { a = Reshape (x, sizes)  y = Sigmoid (a) }",
        sizes=np.int64([1, 16, 1]),
    )
    feeds = {"x": normal(1, 4, 4, 1)}
    report = lockstep.check(model, feeds, "mnn", threads=1)
    if report.verdict == "ok":
        pytest.skip("this release of MNN no longer moves a Sigmoid across an output")
    assert summary(report) == [("wrong", "optimizer", ["a", "y"])]
    assert report.findings[0].rewrites == report.workaround.disabled == ["rewrites_across_outputs"]
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "given.onnx")
    exec(report.workaround.code.partition("# Convert")[0], {"onnx": onnx, "model_path": "given.onnx"})
    assert lockstep.check("model.onnx", feeds, "mnn", threads=1).verdict == "ok"


@needs("mnn")
def test_the_quantised_tensors_of_mnn_are_not_taken_for_those_of_onnx():
    model = parse(
        "(float[4] x) => (int8[4] y) { y = QuantizeLinear (x, scale, zero) }", scale=np.float32(0.1), zero=np.int8(0)
    )
    assert lockstep.check(model, {"x": normal(4)}, "mnn", threads=1).verdict == "incomplete"


@needs("ncnn")
def test_ncnn_keeps_weights_in_float16_unless_told_not_to():
    model = parse("(float[1,1,1,1] x) => (float[1,1,1,1] y) { y = Conv (x, w) }", w=np.float32([[[[1 + 2**-13]]]]))
    for options, result in [({}, 1), ({"fp16": "0"}, 1 + 2**-13)]:
        with resolve("ncnn", options=options) as runtime:
            assert runtime.prepare(model.SerializeToString()).run({"x": np.ones((1, 1, 1, 1), "f")}) == [result]


@needs("ncnn")
def test_showing_a_tensor_does_not_make_pnnx_drop_its_reshape():
    text = "(float[3] n, float[3,2,4] x) => (float[3,2,4] z) { y = Reshape (n, shape)  z = Div (x, y) }"
    model = parse(text, shape=np.array([3, 1, 1]))
    assert lockstep.check(model, {"n": normal(3), "x": normal(3, 2, 4)}, "ncnn").verdict == "ok"
