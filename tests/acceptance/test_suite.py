"""The whole backend suite on two runtimes: the same report locally, on a cluster that loses a worker, and resumed."""

import json
import pathlib
import subprocess
import sys

import pytest

from worker_tools import Cluster, SuiteRun, stored_keys, validate, wait_for

RUNTIMES = ["--runtime", "onnxruntime", "--runtime", "lockstep"]


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cases")
    subprocess.run([sys.executable, pathlib.Path(__file__).parents[2] / "tools/dump_cases.py", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def local(cases, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    return SuiteRun(folder, cases, *RUNTIMES, "--store", folder / "store", "--jobs", 1).finish()


def start_and_wait(cases, folder, *flags):
    run = SuiteRun(folder, cases, *RUNTIMES, "--store", folder / "store", *flags)
    wait_for(lambda: len(stored_keys(folder / "store")) > 500, seconds=600)
    assert run.process.poll() is None
    return run


def assert_same(run, local, store):
    result = run.finish()
    assert [kind for kind in local if result[kind] != local[kind]] == []
    # Cases with the same files share a key. Each result was either taken from the store or added to it, once.
    resumed = int(run.stderr.split()[2].replace(",", "")) if "earlier run" in run.stderr else 0
    cells = sum(len(model["results"]) for model in json.loads(result["json"])["models"])
    assert cells - resumed <= len(stored_keys(store)) <= cells


def test_every_case_is_checked(cases, local):
    report = json.loads(local["json"])
    validate(report)
    assert len(report["models"]) == len(list(cases.glob("*/*/model.onnx"))) > 2000
    onnxruntime, native = (runtime["counts"] for runtime in report["runtimes"])
    assert native["ok"] == len(report["models"])
    assert onnxruntime["ok"] > 1500 and onnxruntime["error"] == onnxruntime["incomplete"] == 0


def test_a_cluster_that_loses_a_worker(cases, local, tmp_path):
    with Cluster(tmp_path) as cluster:
        run = start_and_wait(cases, tmp_path, "--scheduler", cluster.address)
        cluster.kill_worker()
        assert_same(run, local, tmp_path / "store")


def test_a_run_that_is_killed_and_resumed(cases, local, tmp_path):
    start_and_wait(cases, tmp_path, "--jobs", 2).kill()
    run = SuiteRun(tmp_path, cases, *RUNTIMES, "--store", tmp_path / "store", "--jobs", 3)
    assert_same(run, local, tmp_path / "store")
    assert "came from an earlier run" in run.stderr
