"""What every mobile runtime is tested on. One that needs an environment of its own runs this in tests/acceptance."""

import subprocess

import numpy as np
import onnx
import pytest

import lockstep
from faults import Planted, scaled
from graphs import normal, parse, summary
from lockstep.runtimes import Runtime, RuntimeFailure, resolve
from lockstep.runtimes.base import AdapterError

# An input is unused, one has a default, and one has a colon in its name. One output is a scalar, and in the other the
# axes that a change of layout swaps are all of one size.
AWKWARD = parse(
    """(float[N,2,3,3] "x:0", float[2] unused, float[2] v, float[1] shift = {1}) => (float total, float[N,2,2,2] y) {
        shifted = Sub ("x:0", shift)  total = ReduceSum <keepdims = 0> (v)
        y = MaxPool <kernel_shape = [2,2], strides = [1,1]> (shifted) }"""
)
LAYERS = parse(
    """(float[1,3,6,5] x) => (float[1,4,4,3] y) {
        [conv] a = Conv <kernel_shape = [3,3]> (x, w)  [leak] y = LeakyRelu <alpha = 0.25> (a) }""",
    w=np.round(normal(4, 3, 3, 3) * 8) / 8,  # As float16 holds them.
)

# Fails on any attempt at the network, or to import what a converter must do without.
WATCHFUL = """
import runpy, sys

def watch(event, details):
    if event.startswith("socket.") or event == "os.system" or (event == "import" and details[0] in FORBIDDEN):
        seen.append((event, details[:1]))

FORBIDDEN, seen = ("lockstep", "torch", "MNN.tools", "onnxsim", "onnxruntime.capi"), []
sys.addaudithook(watch)
try:
    runpy.run_path(sys.argv.pop(), run_name="__main__")
finally:
    assert not seen, seen
"""


def awkward_case(batch, shift=None):
    x = np.round(normal(batch, 2, 3, 3, seed=batch) * 8)
    pooled = np.lib.stride_tricks.sliding_window_view(x, (2, 2), (2, 3)).max((4, 5))
    feeds = {"unused": normal(2), "x:0": x, "v": np.float32([batch, 4])} | (
        {} if shift is None else {"shift": np.float32([shift])}
    )
    return feeds, [np.array(batch + 4, np.float32), pooled - np.float32(1 if shift is None else shift)]


def assert_equal(outputs, rights):
    for got, right in zip(outputs, rights, strict=True):
        np.testing.assert_array_equal(got, right, strict=True)


class Faulty(Runtime):
    """A real runtime that is given each model with a fault in it."""

    def __init__(self, runtime, fault):
        self.runtime, self.fault, self.name = runtime, fault, runtime.name
        self.can_disable_optimization = runtime.can_disable_optimization
        self.environment, self.repro_source = runtime.environment, runtime.repro_source

    def prepare(self, model, *, optimize=True, level=None, disabled=()):
        faulty = self.fault.planted(onnx.load_from_string(model), optimize)
        return self.runtime.prepare(faulty.SerializeToString(), optimize=optimize)


class MobileCases:
    """A subclass has the fixtures `name`, of the runtime, and `python`, its interpreter."""

    @pytest.fixture
    def runtime(self, name):
        with resolve(name, options={"threads": "1"}) as runtime:
            yield runtime

    def test_one_session_takes_other_shapes_and_defaults(self, runtime, tmp_path):
        path = tmp_path / "model.json"  # The suffix must not decide the format.
        onnx.save(AWKWARD, path, "protobuf", save_as_external_data=True, size_threshold=0)
        with runtime.prepare(str(path)) as session:
            for feeds, rights in (awkward_case(1), awkward_case(2, shift=5), awkward_case(1)):
                assert_equal(session.run(feeds), rights)
        assert not list(tmp_path.glob("model_*")), "a converter wrote beside the user's file"

    def test_other_float_types_and_indices_go_in_and_come_back(self, runtime):
        model = parse(
            "(int64[3] i, float16[2] h) => (float[3,2] rows, float16[2] g) { rows = Gather (table, i)  g = Neg (h) }",
            table=np.arange(32, dtype=np.float32).reshape(16, 2),
        )
        outputs = runtime.prepare(model.SerializeToString()).run(
            {"i": np.int64([2, 0, 15]), "h": np.float16([1.5, -2])}
        )
        assert_equal(outputs, [np.float32([[4, 5], [0, 1], [30, 31]]), np.float16([-1.5, 2])])

    def test_a_refusal_names_the_operator_and_is_not_the_adapters(self, runtime):
        model = parse("(float[1] x) => (float[1] y) { y = Nonesuch (x) }").SerializeToString()
        with pytest.raises(RuntimeFailure, match=r"(?i)Nonesuch") as caught:
            runtime.prepare(model).run({"x": normal(1)})
        assert caught.value.kind == "refused" and not isinstance(caught.value, AdapterError)

    def test_what_cannot_be_passed_blames_no_kernel(self, runtime):
        model = parse("(string[1] x) => (string[1] y) { [copy] y = Identity (x) }")
        report = lockstep.check(model, {"x": np.array(["a"], object)}, runtime, threads=1)
        assert report.verdict == "incomplete" and not any(finding.cause for finding in report.findings)
        assert "'y' is of type STRING" in str(report)

    def test_a_planted_fault_is_found_and_its_script_needs_only_the_runtime(self, runtime, python, tmp_path):
        faulty = Faulty(runtime, Planted(["leak"], scaled(1 + 2**-8)))
        report = lockstep.check(LAYERS, {"x": normal(1, 3, 6, 5)}, faulty, threads=1, reproducer=tmp_path)
        assert summary(report) == [("wrong", "kernel", ["leak"])]
        (finding,) = report.findings
        converter = runtime.environment().get("converter")
        assert finding.converter == converter and (converter is None) == runtime.name.startswith("opencv")
        assert (f"the converter, {converter}, is judged with the runtime" in str(report)) == bool(converter)

        # The script has the runtime without the fault, which is right.
        command = [python, "-c", WATCHFUL, f"{finding.reproducer.folder}/repro.py"]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
        assert (done.returncode, done.stdout.strip().endswith(": right")) == (0, True), done.stderr
