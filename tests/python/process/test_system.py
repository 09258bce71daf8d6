"""The operating system is behind one file in each language, and a limit that it cannot enforce says so."""

import ast
import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from graphs import parse

ROOT = Path(__file__).parents[3]
PACKAGE = ROOT / "python" / "lockstep"

LIBRARY_HEADERS = r"(fmt|google|hwy|nanobind|nlohmann|numpy|onnx|re2)/.*|(zip|utf8proc|immintrin|cpuid|Python)\.h"
# Standard headers bring many of these in on Linux, so a missing #include would not give them away.
CPP_CALLS = (
    r"(?<![\w.>:])(::)?(m(un)?map|madvise|fork|getpid|getpagesize|sysconf|[gs]etrlimit|isatty|kill|waitpid|pipe2?|_exit"
    r'|mkdtemp|unlink|rmdir|flock|fcntl|clock_gettime|(posix|pthread|sched)_\w+)\(|"/(proc|sys)/|__linux__|__APPLE__'
)
PYTHON_NAMES = (
    r"(fcntl|resource|psutil|select|mmap|pwd|termios)(\..*)?|ctypes\.(CDLL|cdll)|signal\.alarm|start_new_session"
    r"|preexec_fn|os\.(fork|kill|killpg|wait.*|_exit|sched_.*|cpu_count|sysconf|[gs]etpg.*|setsid|register_at_fork)"
    r"|/(proc|sys)/\S*"
)
# These run without Lockstep, as parts of a reproducer.
COPIED = {"runtimes/adapters/command_folder.py", "runtimes/adapters/mobile/converting.py"}


def calls_in_cpp(text):
    code = re.sub(r"//.*", "", text)
    headers = re.findall(r"#\s*include <(.*\.h|csignal)>", code)
    found = [name for name in headers if not re.fullmatch(LIBRARY_HEADERS, name)]
    return found + [match[0] for match in re.finditer(CPP_CALLS, code)]


def calls_in_python(text):
    names = []
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                names += [f"{node.module}.{alias.name}" for alias in node.names]
            case ast.Attribute(value=ast.Name(id="os" | "ctypes" | "signal" as module)):
                names.append(f"{module}.{node.attr}")
            case ast.keyword(arg="start_new_session" | "preexec_fn"):
                names.append(node.arg)
            case ast.Constant(value=str(value)) if value.startswith("/"):
                names.append(value)
    return [name for name in names if re.fullmatch(PYTHON_NAMES, name)]


def test_one_cpp_file_calls_the_system():
    paths = [path for folder in ("src", "python/bindings") for path in (ROOT / folder).rglob("*.[ch]*")]
    found = {path.relative_to(ROOT).as_posix(): calls for path in paths if (calls := calls_in_cpp(path.read_text()))}
    assert {"unistd.h", "mmap(", '"/proc/'} <= set(found.pop("src/core/system.cc"))
    assert not found


def test_one_python_file_calls_the_system():
    paths = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = {name: calls for name, path in paths.items() if (calls := calls_in_python(path.read_text()))}
    assert {"fcntl", "os.fork", "start_new_session", "/proc/cpuinfo"} <= set(found.pop("_process/system.py"))
    assert not {name: calls for name, calls in found.items() if name not in COPIED}


FORKS = """
import os, sys, time
from lockstep._process import system
works = [lambda: print("said") or 7, lambda: 1 / 0, os.abort, lambda: time.sleep(60)]
system.leave_no_core_dumps()
print([system.in_a_fork(work, sys.argv[1], seconds) for work, seconds in zip(works, [600, 600, 600, 1])])
"""


def test_a_fork_tells_how_it_ended(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", FORKS, tmp_path / "log"])
    assert json.loads(printed) == [7, 1, -signal.SIGABRT, -signal.SIGALRM]
    assert (tmp_path / "log").read_text() == "said\n"


class TestWithoutProc:
    @pytest.fixture
    def lockstep(self, tmp_path):
        """Runs a command in a mount namespace of its own, where /proc is an empty folder."""
        hidden = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "sh"]
        if not shutil.which("unshare") or subprocess.run([*hidden, "true"], capture_output=True).returncode:
            pytest.skip("this user may not make a mount namespace")
        onnx.save(parse("(float[4] x) => (float[4] y) {y = Relu(x)}"), tmp_path / "model.onnx")
        return lambda line: subprocess.run(
            [*hidden, sys.executable, "-m", "lockstep", *line.split()], cwd=tmp_path, capture_output=True, text=True
        )

    def test_the_limit_still_holds_for_tensors(self, lockstep):
        done = lockstep("run model.onnx")
        assert done.returncode == 0
        assert re.fullmatch(r"warning: --max-memory holds for tensors alone.*/proc mounted\?\n", done.stderr)
        assert "raise it with --max-memory" in lockstep("run model.onnx --max-memory 1").stderr

    def test_workers_run_with_a_warning(self, lockstep):
        done = lockstep("suite model.onnx --runtime lockstep --quick --jobs 1 --store store")
        assert (done.returncode, done.stdout[:2]) == (0, "OK"), done.stderr
        assert done.stderr.count("The workers' memory has no limit") == 1

    def test_a_limit_on_workers_that_was_asked_for_is_refused(self, lockstep):
        done = lockstep("suite model.onnx --runtime lockstep --quick --jobs 1 --store store --model-memory 1G")
        assert done.returncode == 2
        assert "error: --model-memory cannot be enforced" in done.stderr


def test_a_watchdog_that_gets_no_thread_says_so(tmp_path):
    onnx.save(parse("(float[4] x) => (float[4] y) {y = Relu(x)}"), tmp_path / "model.onnx")
    script = 'ulimit -s 4000000 && ulimit -v 3000000 || exit 99; exec "$@"'  # No second stack fits.
    command = ["sh", "-c", script, "sh", sys.executable, "-m", "lockstep", "run", tmp_path / "model.onnx"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 99:
        pytest.skip("this user may not raise the size of a stack")
    assert done.returncode == 0, done.stderr
    assert "--max-time cannot stop every kernel" in done.stderr
