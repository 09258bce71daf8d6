"""A function in a child process: what it returns, and each way in which it may fail to."""

import sys

import numpy as np
import pytest

from lockstep import LockstepError
from lockstep._process.remote import RemoteFunction

MODULE = """
import os, sys, time
from lockstep._process.remote import serve_function

def act(what, value=None):
    if what == "raise":
        raise ValueError("the cause\\nand a backtrace")
    if what == "exit":
        sys.exit("chatter\\nlast words")
    if what == "abort":
        os.abort()
    if what == "hang":
        time.sleep(600)
    return [2 * value]

def serve(connection):
    serve_function(connection, act, lambda error: str(error).splitlines()[0])
"""


@pytest.fixture(params=[None, sys.executable], ids=["own", "foreign"])
def act(request, tmp_path, monkeypatch):
    (tmp_path / "acting.py").write_text(MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    if request.param:
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with RemoteFunction("acting", request.param) as function:
        yield function
    assert function.child.process.poll() is not None


def test_it_goes_on_after_an_exception(act):
    with pytest.raises(LockstepError, match=r"^the cause$"):
        act("raise", timeout=60)
    (doubled,) = act("double", np.float32([1, 2]), timeout=60)
    assert (doubled.dtype, doubled.tolist()) == (np.float32, [2, 4])


@pytest.mark.parametrize(
    ("what", "timeout", "message"), [("exit", 60, "^last words$"), ("abort", 60, "SIGABRT"), ("hang", 1, "within 1 s")]
)
def test_a_process_that_gives_no_answer_is_an_error(act, what, timeout, message):
    with pytest.raises(LockstepError, match=message):
        act(what, timeout=timeout)


def test_an_interpreter_that_does_not_start_is_named(tmp_path):
    with pytest.raises(LockstepError, match=f"cannot start the Python interpreter '{tmp_path}/absent'"):
        RemoteFunction("acting", f"{tmp_path}/absent")
