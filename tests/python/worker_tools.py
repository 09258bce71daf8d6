"""Tasks that misbehave, and a Dask cluster on loopback. Workers import this by name."""

import contextlib
import ctypes
import importlib.resources
import json
import os
import pathlib
import re
import subprocess
import sys
import time

import psutil


def misbehave(task):
    """A number gives its square."""
    if task == "crash":
        print("about to read address zero", file=sys.stderr)
        ctypes.string_at(0)
    if task == "hang":
        ctypes.PyDLL(None).sleep(600)  # With the GIL held.
    if task == "swell":
        hoard = b"x" * (300 << 20)
        time.sleep(600)
        return hoard
    if task == "raise":
        raise KeyError("no such thing")
    if task == "poison":
        os.environ["POISONED"] = "1"
        return task
    if "POISONED" in os.environ:
        os.abort()
    return task * task


def hang_with_runtime(pid_file):
    from lockstep.runtimes.cached import cached_runtime

    assert cached_runtime("lockstep") is cached_runtime("lockstep")
    cached_runtime("lockstep").version()
    family = [psutil.Process(), *psutil.Process().children()]
    pathlib.Path(pid_file).write_text(" ".join(str(process.pid) for process in family) + "\n")
    ctypes.PyDLL(None).sleep(600)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class SuiteRun:
    """`lockstep suite` in the background, which writes all its reports into `folder`."""

    def __init__(self, folder, *arguments):
        self.files = {kind: folder / f"report.{kind}" for kind in ("json", "junit", "html")}
        flags = [word for kind, path in self.files.items() for word in (f"--{kind}", path)]
        command = [sys.executable, "-m", "lockstep", "suite", *map(str, [*arguments, *flags])]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def finish(self):
        """All that must be the same wherever it ran."""
        try:
            stdout, self.stderr = self.process.communicate(timeout=1200)
        finally:
            self.process.kill()
        assert self.files["json"].exists(), self.stderr
        files = {kind: path.read_text() for kind, path in self.files.items()}
        return {"code": self.process.returncode, "stdout": stdout, **files}

    def kill(self):
        family = psutil.Process(self.process.pid).children(recursive=True)
        self.process.kill()
        self.process.communicate()
        wait_for(lambda: all(is_gone(process.pid) for process in family))


def stored_keys(path):
    """The key of each record in a store."""
    return re.findall(r'(?m)^[0-9a-f]{8} \["(\w+)"', path.read_text()) if path.exists() else []


def validate(report):
    """Holds a suite's JSON report to the schema, which must also name every key of it."""
    import jsonschema

    def closed(part):
        return {**part, "additionalProperties": False} if "required" in part else part

    text = (importlib.resources.files("lockstep") / "schemas" / "suite.schema.json").read_text()
    jsonschema.validate(report, json.loads(text, object_hook=closed))


class Cluster:
    """A real scheduler and two workers, each in a process of its own, and in a folder without the models."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.workers = []
        self.file = folder / "scheduler.json"

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.push(self)
            self._start("dask_scheduler", "--port", "0")
            flags = ["--nthreads", "1", "--no-nanny", "--local-directory", str(self.folder)]
            self.workers = [self._start("dask_worker", *flags) for _ in range(2)]
            self.address = wait_for(self._address)
            stack.pop_all()
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.kill()
            process.wait()

    def kill_scheduler(self):
        self.processes[0].kill()
        self.processes[0].wait()

    def kill_worker(self, above=None):
        """Kills the worker that started the process `above`, or any that has work, and sees its processes go."""
        for worker in self.workers:
            family = [process.pid for process in psutil.Process(worker.pid).children(recursive=True)]
            if above in family or (above is None and family):
                worker.kill()
                return wait_for(lambda: all(map(is_gone, family)))  # noqa: B023
        raise AssertionError("no worker is busy")

    def _address(self):
        with contextlib.suppress(OSError, ValueError):
            return json.loads(self.file.read_text())["address"]

    def _start(self, program, *flags):
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command = [sys.executable, "-m", f"distributed.cli.{program}", "--scheduler-file", self.file, *loopback, *flags]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        with open(self.folder / f"{len(self.processes)}.log", "w") as log:
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log))
        return self.processes[-1]
