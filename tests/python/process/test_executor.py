import concurrent.futures
import itertools
import os
import subprocess
import sys

import pytest

from lockstep import LockstepError
from lockstep._cli import _workers
from lockstep._process.executor import Budget, Lost, as_finished, open_executor
from worker_tools import is_gone, misbehave, wait_for


@pytest.mark.parametrize("where", ["local", "dask"])
def test_a_task_that_goes_wrong_costs_only_itself(where, request):
    scheduler = request.getfixturevalue("cluster").address if where == "dask" else None
    tasks = ["crash", 1, "hang", 2, "raise", "swell", "poison", *range(3, 20)]
    with open_executor(jobs=2, scheduler=scheduler, budget=Budget(seconds=4, memory=200 << 20)) as executor:
        assert isinstance(executor, concurrent.futures.Executor)
        finished = list(as_finished(executor, misbehave, tasks))
    results = dict(finished)
    assert len(finished) == len(tasks)
    assert [results[n] for n in range(1, 20)] == [n * n for n in range(1, 20)]
    lost = {task: result.kind for task, result in finished if isinstance(result, Lost)}
    assert lost == {"crash": "crashed", "hang": "hung", "swell": "memory", "raise": "raised"}
    assert "SIGSEGV" in results["crash"].summary
    assert "about to read address zero" in results["crash"].message
    assert "no such thing" in results["raise"].message


def test_endless_tasks_are_drawn_as_there_is_room():
    tasks = itertools.count()
    with open_executor(jobs=1) as executor:
        first = list(itertools.islice(as_finished(executor, misbehave, tasks), 50))
        assert first == [(n, n * n) for n in range(50)]
        assert next(tasks) <= 50 + executor.window()
        assert list(executor.map(pow, [2, 3], [3, 2])) == [8, 9]
        with pytest.raises(KeyError):
            executor.submit(misbehave, "raise").result()


def test_workers_and_their_runtimes_die_with_a_parent_that_is_killed(tmp_path):
    pids = tmp_path / "pids"
    script = (
        "import sys, worker_tools; from lockstep._process.executor import open_executor\n"
        "open_executor().submit(worker_tools.hang_with_runtime, sys.argv[1]).result()"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script, pids], env=environment) as parent:
        try:
            wait_for(lambda: pids.exists() and pids.read_text().endswith("\n"))
        finally:
            parent.kill()
    family = list(map(int, pids.read_text().split()))
    assert len(family) == 2
    wait_for(lambda: all(map(is_gone, family)))


def test_a_missing_dask_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(LockstepError, match=r"pip install 'onnx-lockstep\[dask\]'"):
        open_executor(scheduler="tcp://127.0.0.1:1")


def test_times_and_sizes():
    assert [_workers.duration(text) for text in ("90", "1.5s", "10m", "2h")] == [90, 1.5, 600, 7200]
    assert [_workers.size(text) for text in ("500M", "4g", "1.5GiB")] == [500 << 20, 4 << 30, 3 << 29]
