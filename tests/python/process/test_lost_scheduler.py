"""A Dask scheduler that dies, at each moment when a client can notice."""

import itertools
import logging
import threading

import dask.config
import distributed
import pytest

from lockstep import LockstepError
from lockstep._process.executor import as_finished, open_executor
from worker_tools import Cluster, misbehave, wait_for


@pytest.fixture
def doomed(tmp_path):
    # A call that finds no scheduler tries again for this long.
    with Cluster(tmp_path) as cluster, dask.config.set({"distributed.comm.timeouts.connect": "5s"}):
        yield cluster


def at_any_moment(cluster, client):
    cluster.kill_scheduler()


def with_a_message_unsent(cluster, client):
    """One is queued in the client's event loop, and another is in its buffer. Each has a logger of its own."""

    def cut():
        cluster.kill_scheduler()
        client._send_to_scheduler({"op": "heartbeat-client"})
        client.scheduler_comm.send({"op": "heartbeat-client"})
        client.scheduler_comm.comm.abort()
        done.set()

    done = threading.Event()
    client.loop.add_callback(cut)
    wait_for(done.is_set)


def before_the_next_task(cluster, client):
    cluster.kill_scheduler()
    wait_for(lambda: client.status != "running")


def run_until_lost(cluster, kill, jobs):
    with (
        pytest.raises(LockstepError, match=f"^lost the Dask scheduler at '{cluster.address}'"),
        open_executor(scheduler=cluster.address, jobs=jobs) as executor,
    ):
        for task, _ in as_finished(executor, misbehave, itertools.count()):
            if task == 20:
                kill(cluster, executor._client)


@pytest.mark.parametrize(("kill", "jobs"), [(at_any_moment, 0), (with_a_message_unsent, 0), (before_the_next_task, 1)])
def test_the_run_ends_with_one_error(doomed, caplog, kill, jobs):
    run_until_lost(doomed, kill, jobs)
    assert "Traceback" not in caplog.text and "reconnect" not in caplog.text
    assert not logging.getLogger("tornado.application").filters


@pytest.mark.parametrize("logger", ["distributed.batched", "tornado.application"])
def test_a_logger_set_to_debug_keeps_its_tracebacks(doomed, caplog, logger):
    with caplog.at_level(logging.DEBUG, logger):
        run_until_lost(doomed, with_a_message_unsent, 0)
    assert "CommClosedError" in caplog.text


def test_while_it_waits_for_workers(doomed, caplog, monkeypatch):
    def wait_for_too_many(client, count, seconds):
        threading.Timer(0.2, doomed.kill_scheduler).start()
        return wait_for_workers(client, 3, seconds)

    wait_for_workers = distributed.Client.wait_for_workers
    monkeypatch.setattr(distributed.Client, "wait_for_workers", wait_for_too_many)
    with pytest.raises(LockstepError, match=f"lost the Dask scheduler at '{doomed.address}'"):
        open_executor(scheduler=doomed.address)
    assert "Traceback" not in caplog.text
