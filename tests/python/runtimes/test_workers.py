"""Runtimes that misbehave in a worker, and the values that cross to it."""

import contextlib
import os
import pathlib
import platform
import signal
import subprocess
import sys
import time
import venv

import ml_dtypes
import numpy as np
import psutil
import pytest

from lockstep import LockstepError
from lockstep.runtimes import RuntimeFailure, resolve


def run(runtime, fault):
    with runtime.prepare(b"") as session:
        return int(session.run({"x": np.array(fault)})[0])


def failure_of(runtime, fault):
    with pytest.raises(RuntimeFailure) as caught:
        run(runtime, fault)
    return caught.value.kind, str(caught.value)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_a_refusal_is_one_short_printable_paragraph_and_keeps_the_worker(faults):
    with resolve("moody") as runtime:
        pid = run(runtime, faults.PID)
        kind, message = failure_of(runtime, faults.RAISE)
        assert kind == "refused"
        assert message.startswith("KeyError") and message.isprintable() and len(message) < 700
        assert failure_of(runtime, faults.JUNK)[0] == "refused"
        assert run(runtime, faults.CHATTER) == pid != os.getpid()


def test_a_started_run_fails_when_its_outputs_are_asked_for(faults):
    feeds = {"x": np.array(faults.PID)}
    with resolve("moody") as runtime:
        refused, loaded = runtime.start(b"refuse", feeds), runtime.start(b"", feeds)
        assert int(loaded.run(feeds)[0]) == run(runtime, faults.PID)
        with pytest.raises(RuntimeFailure, match="no such model"):
            refused.run(feeds)
        with pytest.raises(RuntimeFailure) as caught:
            runtime.start(b"abort", feeds).run(feeds)
        assert caught.value.kind == "crashed"


def test_a_started_run_outlives_another_that_crashes(faults):
    feeds, fatal = {"x": np.array(faults.PID)}, {"x": np.array(faults.SEGFAULT)}
    with resolve("moody") as runtime:
        first = run(runtime, faults.PID)
        innocent = runtime.start(b"", feeds)
        with pytest.raises(RuntimeFailure, match="SIGSEGV"):
            runtime.start(b"", fatal).run(fatal)
        assert int(innocent.run(feeds)[0]) != first


def test_an_early_load_is_the_one_that_is_used_and_its_crash_is_told(faults, tmp_path):
    with resolve("moody") as runtime:
        runtime.restart()
        with runtime.loading(str(tmp_path / "counted")):
            assert runtime.version() == "1.2.3"
            runtime.prepare(str(tmp_path / "counted"))
        assert (tmp_path / "counted").read_text() == "load "
        runtime.restart()
        with runtime.loading(str(tmp_path / "fatal")), pytest.raises(RuntimeFailure, match=r"SIGABRT.*last words"):
            runtime.prepare(str(tmp_path / "fatal"))


def test_another_request_may_come_before_an_early_load(faults, tmp_path):
    with resolve("moody") as runtime:
        first = run(runtime, faults.PID)
        with runtime.loading(str(tmp_path / "counted")):
            with pytest.raises(RuntimeFailure, match="no such model"):
                runtime.prepare(b"refuse")
            assert int(runtime.prepare(str(tmp_path / "counted")).run({"x": np.array(faults.PID)})[0]) == first


def test_an_early_load_that_nobody_wants_is_not_waited_for(faults, tmp_path):
    with resolve("moody", timeout=600) as runtime:
        first = run(runtime, faults.PID)
        with runtime.loading(str(tmp_path / "endless")):
            pass
        assert run(runtime, faults.PID) != first


def test_a_crash_in_a_started_run_is_not_put_down_to_another_model(faults):
    with resolve("moody") as runtime:
        runtime.restart()
        first = run(runtime, faults.PID)
        with runtime.start(b"wait", {}):
            assert int(runtime.prepare(b"after wait").run({"x": np.array(faults.PID)})[0]) != first


@pytest.mark.parametrize("when", ["load", "run", "failure"])
def test_a_refusal_calls_the_models_files_by_their_names(faults, tmp_path_factory, when):
    folder = tmp_path_factory.mktemp("a (long) name " * 5)
    for name in ("my model.onnx", "weights.bin"):
        (folder / name).touch()
    with resolve(f"wordy:{when}") as runtime, pytest.raises(RuntimeFailure) as caught:
        runtime.prepare(str(folder / "my model.onnx")).run({})
    assert "Load my model.onnx failed: [0, 1, " in str(caught.value)
    assert str(caught.value).endswith(f" 299] with weights.bin, at node {folder}/Relu")


def test_a_refusal_keeps_paths_that_only_end_like_the_models(faults, tmp_path):
    (tmp_path / "model.onnx").touch()
    words = f"Load {tmp_path}/model.onnx failed, unlike /backup{tmp_path}/model.onnx"

    class Refusing(faults.Echo):
        def prepare(self, model, **options):
            raise ValueError(words)

    with pytest.raises(RuntimeFailure) as caught:
        resolve(Refusing()).prepare(str(tmp_path / "model.onnx"))
    assert str(caught.value) == f"ValueError: Load model.onnx failed, unlike /backup{tmp_path}/model.onnx"


@pytest.mark.skipif(platform.libc_ver() < ("glibc", "2.35"), reason="only this heap can be told to keep memory")
def test_a_worker_keeps_freed_memory_only_among_unoptimised_sessions(faults):
    def held_after(optimize):
        with runtime.prepare(b"", optimize=optimize) as session:
            return psutil.Process(int(session.run({"x": np.array(faults.SCRATCH)})[0])).memory_info().rss >> 20

    with resolve("moody") as runtime:
        worker = psutil.Process(run(runtime, faults.PID))
        usual = held_after(optimize=True)
        assert held_after(optimize=False) > usual + 150
        assert held_after(optimize=True) < usual + 50
        assert held_after(optimize=False) > usual + 150
    assert worker.memory_info().rss >> 20 < usual + 50


def test_a_crash_is_named_and_the_next_call_gets_a_new_worker(faults):
    with resolve("moody") as runtime:
        bystander = runtime.prepare(b"")
        pid = run(runtime, faults.CHATTER)
        kind, message = failure_of(runtime, faults.SEGFAULT)
        assert kind == "crashed"
        assert "SIGSEGV" in message and message.endswith("after printing: about to read address zero")
        assert bystander.run({"x": np.array(faults.PID)})[0] != pid
        assert failure_of(runtime, faults.EXIT) == ("crashed", "the process exited with status 7")
        with pytest.raises(RuntimeFailure, match="SIGABRT"):
            runtime.prepare(b"abort")


def test_a_hang_ends_the_worker_and_its_children(faults, tmp_path):
    with resolve("moody", timeout=2, options={"pid_file": tmp_path / "pids"}) as runtime:
        assert failure_of(runtime, faults.HANG) == ("hung", "no answer within 2 s")
        pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
        assert eventually(lambda: all(map(is_gone, pids)))
        assert run(runtime, faults.PID) not in pids


def test_an_idle_worker_is_reused_but_never_shared(faults):
    with resolve("moody") as first:
        pid = run(first, faults.PID)
    with resolve("moody") as second, resolve("moody") as third:
        assert run(second, faults.PID) == pid != run(third, faults.PID)
    assert run(first, faults.PID) == pid, "a closed runtime can be used again"
    first.close()


def test_damage_from_an_earlier_check_is_not_blamed_on_the_next(faults):
    with resolve("moody") as runtime:
        pid = run(runtime, faults.POISON)
    with resolve("moody") as runtime:
        successor = run(runtime, faults.PID)
        assert successor != pid
    os.kill(successor, signal.SIGKILL)
    with resolve("moody") as runtime:
        assert run(runtime, faults.PID) != successor


HANGING_USER = """
import signal, sys, numpy
from lockstep.runtimes import resolve
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.path.insert(0, sys.argv[1])
resolve("moody", options={"pid_file": sys.argv[2]}).prepare(b"").run({"x": numpy.array(int(sys.argv[3]))})
"""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_its_parent(faults, plug_in_folder, tmp_path, stop):
    pid_file = tmp_path / "pids"
    command = [sys.executable, "-c", HANGING_USER, plug_in_folder, pid_file, str(faults.HANG)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as parent:
        try:
            assert eventually(lambda: pid_file.exists() and pid_file.read_text().endswith("\n"))
            parent.send_signal(stop)
            assert parent.wait(60) == -stop
        finally:
            parent.kill()
    assert eventually(lambda: all(is_gone(int(pid)) for pid in pid_file.read_text().split()))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_starts_its_own_worker(faults):
    with resolve("moody") as runtime:
        pid = run(runtime, faults.PID)
        child = os.fork()
        if child == 0:
            status = 1
            with contextlib.suppress(BaseException):
                status = int(run(runtime, faults.PID) == pid)
            os._exit(status)
        assert os.waitpid(child, 0)[1] == 0
        assert run(runtime, faults.PID) == pid


ARRAYS = [
    np.array(1.5, np.float32),
    np.zeros((0, 3), np.float64),
    np.arange(3_000_000, dtype=np.int32).reshape(1000, 3000).T,
    np.array([2**63 - 1], np.int64),
    np.array([True, False]),
    np.array([1 + 2j], np.complex64),
    np.array([["é", ""], ["\udcff", "a\0"]], object),
    np.array([1.5, -2], ml_dtypes.bfloat16),
    np.array([-8, 7, 1], ml_dtypes.int4),
    np.array([0.5], ml_dtypes.float8_e4m3fn),
]


def assert_echoes(runtime):
    others = [None, {"a": 1.5}, []]
    feeds = {str(index): value for index, value in enumerate([*ARRAYS, [ARRAYS[0], None], *others])}
    outputs = runtime.prepare(b"\0" * 3_000_000).run(feeds)
    for got, sent in zip(outputs, ARRAYS, strict=False):
        np.testing.assert_array_equal(got, sent, strict=True)
        assert got.flags.writeable
    assert outputs[len(ARRAYS) :] == [[1.5, None], *others]


def test_values_cross_unchanged(faults):
    with resolve("echo") as runtime:
        assert_echoes(runtime)


def test_another_environment_needs_only_numpy_and_the_runtime(plug_in_folder, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path, symlinks=True)
    with pytest.raises(LockstepError, match="pip install numpy"):
        resolve(f"echo@{tmp_path}").version()
    (site,) = tmp_path.glob("lib/*/site-packages")
    for source in [*pathlib.Path(np.__file__).parent.parent.glob("numpy*"), *plug_in_folder.iterdir()]:
        (site / source.name).symlink_to(source)
    with resolve(f"echo@{tmp_path}/bin/python") as runtime:
        assert_echoes(runtime)
    for name, package in [("onnxruntime", "onnxruntime"), ("lockstep", "onnx-lockstep")]:
        with pytest.raises(LockstepError, match=f"{tmp_path}/bin/python -m pip install {package}"):
            resolve(f"{name}@{tmp_path}").version()


def test_a_plug_in_that_does_not_load_is_bad_usage(faults):
    with pytest.raises(LockstepError, match=r"'broken' fails to load.*absent"):
        resolve("broken").version()
