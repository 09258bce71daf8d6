"""Blame goes in order: an invalid model, runs that differ, the kernel, the optimiser."""

import itertools

import numpy as np
import onnx
import pytest

import lockstep
from faults import Planted, honest, scaled
from graphs import normal, parse, summary
from lockstep.runtimes import Runtime, Session


def network(dtype="float"):
    nodes = "[product] a = MatMul (x, w)  [squash] b = Tanh (a)  [out] y = Neg (b)"
    kind = "e" if dtype == "float16" else "f"
    model = parse(f"({dtype}[8,16] x) => ({dtype}[8,16] y) {{ {nodes} }}", w=normal(16, 16, seed=1, dtype=kind) / 4)
    return model, {"x": normal(8, 16, dtype=kind)}


class AlwaysOptimising(Runtime):
    can_disable_optimization = False

    def __init__(self, function):
        self.function = function

    def prepare(self, model, **_):
        function = self.function

        class Loaded(Session):
            def run(self, feeds):
                return function(onnx.load_from_string(model), feeds, True)

        return Loaded()


TWO_LENGTHS = parse("(float[n] a, float[n] b) => (float[n] x, float[n] y) { x = Exp (a)  y = Exp (b) }")
TWO_FEEDS = {"a": normal(1), "b": normal(9)}


def test_a_size_with_two_values_is_named_where_the_runtime_trips_over_it():
    def runtime(model, feeds, optimize):
        if len({i.type.tensor_type.shape.dim[0].dim_param for i in model.graph.input} - {""}) == 1:
            raise RuntimeError("shape mismatch")
        return honest(model, feeds, optimize)

    with pytest.raises(lockstep.LockstepError, match=r"invalid.*'n' is 1 in 'a' and 9 in 'b'"):
        lockstep.check(TWO_LENGTHS, TWO_FEEDS, runtime)


def test_a_size_with_two_values_excuses_no_other_failure():
    def runtime(model, feeds, optimize):
        if any(node.input[0] == "b" for node in model.graph.node):
            raise RuntimeError("no kernel")
        return honest(model, feeds, optimize)

    report = lockstep.check(TWO_LENGTHS, TWO_FEEDS, runtime)
    assert summary(report) == [("failed", "kernel", ["y"])] and "'n' is 1 in 'a'" in report.notes[0]


@pytest.mark.parametrize("period", [1, 2, 3, 5, 40])
@pytest.mark.parametrize("phase", [0, 1, 2])
def test_runs_that_differ_blame_the_kernel_and_no_rewrite(period, phase):
    runs = itertools.count()

    def racy(model, feeds, optimize):
        run = next(runs)
        return Planted(["squash"], scaled(2 + run if run % period == phase % period else 1))(model, feeds, optimize)

    report = lockstep.check(*network(), racy)
    assert [(f.verdict, f.cause, f.nodes, f.kind) for f in report.findings] == [
        ("wrong", "kernel", ["squash"], "runs-differ")
    ]


@pytest.mark.parametrize("once", range(6))
def test_a_fault_that_never_repeats_is_a_finding(once):
    runs = itertools.count()

    def runtime(model, feeds, optimize):
        outputs = honest(model, feeds, optimize)
        return [-2 * output for output in outputs] if next(runs) == once else outputs

    report = lockstep.check(*network(), runtime)
    assert (report.verdict, {finding.kind for finding in report.findings}) == ("wrong", {"runs-differ"})
    assert "optimizer" not in {finding.cause for finding in report.findings}


@pytest.mark.parametrize(("dtype", "wrap"), [("float", AlwaysOptimising), ("float", None), ("float16", None)])
@pytest.mark.parametrize("neighbour", ["product", "out"])
def test_a_node_that_is_wrong_only_among_its_neighbours_is_the_optimisers(dtype, wrap, neighbour, tmp_path):
    model, feeds = network(dtype)

    def runtime(part, its_feeds, optimize):
        beside = neighbour in {node.name for node in part.graph.node}
        return Planted(["squash"], scaled(2 if beside else 1, feeds["x"].dtype))(part, its_feeds, optimize)

    report = lockstep.check(model, feeds, wrap(runtime) if wrap else runtime, reproducer=tmp_path)
    (finding,) = report.findings
    assert (finding.verdict, finding.cause, finding.kind) == ("wrong", "optimizer", "among-neighbours")
    assert set(finding.nodes) == {"squash", neighbour} and finding.reproducer.confirmed


@pytest.mark.parametrize(("offset", "verdict"), [(0, "ok"), (4, "wrong")])
def test_a_runtime_may_pass_on_more_digits_than_it_shows(offset, verdict):
    text = "(float16[512] x) => (float16[512] y) { [lift] a = Add (x, big)  [drop] y = Sub (a, big) }"
    model = parse(text, big=np.float16(500))

    def runtime(part, feeds, _optimize):
        values = {name: value.astype("f") for name, value in feeds.items()}
        if "x" in values:
            values["a"] = values["x"] + 500
        values["y"] = values["a"] - 500 + (offset if "x" in values else 0)
        return [values[output.name].astype("e") for output in part.graph.output]

    assert lockstep.check(model, {"x": normal(512, dtype=np.float16)}, runtime).verdict == verdict


def test_neighbours_in_two_windows_are_still_blamed():
    names = ["n1999", "n2000"]  # A window ends after 2,000 nodes.
    nodes = "  ".join(f"[n{i}] t{i + 1} = Neg (t{i})" for i in range(2002))
    model = parse(f"(float[8] t0) => (float[8] t2002) {{ {nodes} }}")

    def runtime(part, feeds, optimize):
        beside = any(
            node.name == names[0] and node.output[0] in other.input
            for node, other in itertools.pairwise(part.graph.node)
        )
        return Planted(names[1:], scaled(2 if beside else 1))(part, feeds, False)

    assert summary(lockstep.check(model, {"t0": normal(8)}, runtime)) == [("wrong", "optimizer", names)]


@pytest.mark.parametrize(("reader", "verdict"), [("Slice (x, one, end)", "ok"), ("Sub (x, end)", "wrong")])
def test_a_constant_that_is_clamped_to_int32_is_judged_by_its_readers(reader, verdict):
    nodes = f"end = Constant <value = int64[1] {{{2**63 - 1}}}> ()  y = {reader}"
    model = parse(f"(int64[8] x) => (int64[?] y) {{ {nodes} }}", one=np.int64([1]))
    report = lockstep.check(model, {"x": np.arange(8)}, "openvino")
    assert (report.verdict, [finding.nodes for finding in report.findings]) == (verdict, [["y"]] * (verdict == "wrong"))


@pytest.mark.parametrize(
    ("op", "given", "found"),
    [
        ("custom.Odd", False, ("unchecked", None)),
        ("custom.Odd", True, ("failed", "kernel")),
        ("Exp", False, ("failed", "kernel")),
    ],
)
def test_inputs_that_we_made_up_blame_nobody_unless_the_oracle_ran_them(op, given, found):
    def runtime(model, feeds, optimize):
        if any(node.name == "picky" for node in model.graph.node):
            raise ValueError("x must be sorted")
        return honest(model, feeds, optimize)

    model = parse(f"(float[8] x) => (float[8] y) {{ [picky] y = {op} (x) }}")
    assert summary(lockstep.check(model, {"x": normal(8)} if given else None, runtime)) == [(*found, ["picky"])]


@pytest.mark.parametrize("heeds_symbols", [True, False])
def test_a_symbol_that_stands_for_two_sizes_is_the_models_fault(heeds_symbols):
    model = parse(
        "(float[n] x) => (float[m] y) <float[n] both> { [twice] both = Concat <axis = 0> (x, x)  y = Neg (both) }"
    )

    def runtime(model, feeds, optimize):
        symbols = [dim.dim_param for info in model.graph.value_info for dim in info.type.tensor_type.shape.dim]
        if optimize and model.graph.node[1:] and (any(symbols) or not heeds_symbols):
            raise RuntimeError("the buffer has another shape")
        return honest(model, feeds, optimize)

    (finding,) = lockstep.check(model, {"x": np.ones(3, np.float32)}, runtime).findings
    assert finding.verdict == "failed" and (finding.kind == "invalid") == heeds_symbols
    assert not heeds_symbols or (finding.nodes == ["twice"] and "'n' is 3 in 'x' and 6 in 'both'" in finding.reason)
