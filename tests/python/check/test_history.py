"""One session sees every set, and then the first again."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import lockstep
from decoders import grouped
from faults import honest
from graphs import normal, parse, summary
from latent_faults import Remembering
from lockstep.runtimes import Runtime, Session

CHAIN = parse("(float[N,8] x) => (float[N,8] y) { [neg] a = Neg (x)  [tanh] b = Tanh (a)  [abs] y = Abs (b) }")
SETS = [{"x": normal(2, 8, seed=1) + 0.123}, {"x": normal(2, 8, seed=2)}, {"x": normal(5, 8, seed=3)}]


@pytest.mark.parametrize("inputs", [SETS, None])
@pytest.mark.parametrize("kind", Remembering.KINDS)
def test_a_session_that_remembers_is_one_finding_that_blames_no_kernel(kind, inputs):
    report = lockstep.check(CHAIN, inputs, Remembering(kind))
    assert [(finding.verdict, finding.kind, finding.cause) for finding in report.findings] == [
        ("wrong", "history", None)
    ]
    assert len(report.findings[0].earlier_data_sets) == 1
    assert "once it has run other inputs" in str(report)


def test_one_generated_set_is_enough_for_a_stale_answer():
    assert lockstep.check(CHAIN, None, Remembering(Remembering.KINDS[0]), quick=True).verdict == "wrong"


def test_the_node_and_the_earlier_set_are_named(faults):
    report = lockstep.check(CHAIN, SETS, faults.Growing())
    assert summary(report) == [("wrong", "kernel", ["tanh"])]
    finding = report.findings[0]
    assert (finding.kind, finding.data_set, len(finding.earlier_data_sets)) == ("history", 2, 1)
    assert lockstep.check(CHAIN, SETS[::-1], faults.Growing()).verdict == "ok"


def test_a_refusal_that_needs_a_history_is_a_finding(faults):
    (finding,) = lockstep.check(CHAIN, SETS, faults.Growing(refuses=True)).findings
    assert (finding.verdict, finding.kind, finding.nodes) == ("failed", "history", ["tanh"])
    assert "the buffer is too small" in finding.reason


def test_wide_bounds_do_not_clear_a_session_that_remembers():
    model = parse("(float[N,8] x) => (float[N,8] y) { a = custom.Odd (x)  y = Tanh (a) }")

    class Knowing(Remembering):
        def prepare(self, model, **options):
            proto = onnx.load_from_string(model)
            for node in proto.graph.node:
                node.op_type, node.domain = node.op_type.replace("Odd", "Neg"), ""
            return super().prepare(proto.SerializeToString(), **options)

    for kind, kinds in ((Remembering.KINDS[0], {"no-operator", "history"}), ("is right", {"no-operator"})):
        assert {finding.kind for finding in lockstep.check(model, SETS, Knowing(kind)).findings} == kinds


def test_rounding_that_differs_with_the_history_is_no_fault():
    class Wavering(Session):
        def __init__(self, session):
            self._session, self._runs = session, 0

        def run(self, feeds):
            self._runs += 1
            return [np.nextafter(y, np.float32(2)) if self._runs > 2 else y for y in self._session.run(feeds)]

    class Honest(Runtime):
        name = "wavering"

        def prepare(self, model, **options):
            return Wavering(Remembering("is right").prepare(model, **options))

    assert lockstep.check(CHAIN, SETS, Honest()).verdict == "ok"


@pytest.mark.parametrize("anonymize", [False, True])
def test_the_reproducer_replays_the_history(tmp_path, monkeypatch, faults, plug_in_folder, anonymize):
    monkeypatch.setenv("PYTHONPATH", str(plug_in_folder))
    small = lockstep.check(CHAIN, SETS, "growing", reproducer=tmp_path, anonymize=anonymize).findings[0].reproducer
    assert small.confirmed and not small.original_values
    ((earlier, _),) = small.earlier
    assert [len(*earlier.values()), len(*small.inputs.values())] == [1, 2]
    assert ("a" in earlier) != anonymize
    script = subprocess.run([sys.executable, f"{small.folder}/repro.py"], capture_output=True, text=True, check=False)
    assert script.returncode == 1 and "elements are wrong" in script.stdout
    assert lockstep.check(small.folder, runtime=faults.Growing()).verdict == "wrong"
    assert lockstep.check(small.folder, runtime=honest).verdict == "ok"


@pytest.mark.parametrize(("rows", "verdict"), [(slice(5, None), "ok"), (slice(4, None), "wrong")])
def test_only_the_unused_rows_of_a_cache_may_change_with_the_history(rows, verdict):
    cache = np.zeros((1, 1, 8, 16), np.float32)
    common = {"attention_mask": np.ones((1, 5), np.int64), "past_key": cache, "past_value": cache}
    sets = [common | {"input_ids": np.arange(first, first + 5)[None]} for first in (0, 1)]

    class Littering(Runtime, Session):
        """A fresh session leaves rubbish in the last cache, and one that has run other inputs in the first."""

        def prepare(self, model, **options):
            session = Littering()
            session.model, session.seen = onnx.load_from_string(model), set()
            return session

        def run(self, feeds):
            self.seen.add(str(feeds.get("input_ids")))
            outputs = honest(self.model, feeds, False)
            caches = [output for output in outputs if output.shape == cache.shape]
            for output in caches:
                output[:, :, 5:] = 0
            if caches:
                caches[0 if len(self.seen) > 1 else -1][:, :, rows if len(self.seen) > 1 else slice(5, None)] = 7
            return outputs

    report = lockstep.check(grouped(", local_window_size = 8, sliding_window_cache = 1"), sets, Littering())
    assert report.verdict == verdict, str(report)
