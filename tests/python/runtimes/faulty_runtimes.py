"""Plug-in runtimes with planted faults. The input `x` chooses the fault."""

import ctypes
import itertools
import os
import pathlib
import subprocess
import sys
import threading
import time

import numpy as np

from lockstep.runtimes import Runtime, RuntimeFailure, Session, resolve

PID, RAISE, SEGFAULT, EXIT, HANG, CHATTER, POISON, JUNK, SCRATCH = range(9)

poisoned = False
other_load = threading.Event()


class MoodySession(Session):
    def __init__(self, pid_file):
        self.pid_file = pid_file

    def run(self, feeds):
        global poisoned
        fault = int(feeds["x"])
        if poisoned or fault == SEGFAULT:
            print("about to read address zero")
            ctypes.string_at(0)
        if fault == RAISE:
            raise KeyError("no\nsuch \x1b[31mkernel" + "!" * 5000)
        if fault == EXIT:
            sys.exit(7)
        if fault == HANG:
            self.hang()
        if fault == SCRATCH:
            np.ones(200 << 20, np.uint8)
        if fault == CHATTER:
            os.write(1, b"\xff" * 1_000_000)
            print("noise" * 100_000, file=sys.stderr)
        poisoned = fault == POISON
        return [object()] if fault == JUNK else [np.array(os.getpid())]

    def hang(self):
        child = subprocess.Popen(["sleep", "600"])
        if self.pid_file:
            pathlib.Path(self.pid_file).write_text(f"{os.getpid()} {child.pid}\n")
        ctypes.PyDLL(None).sleep(600)  # With the GIL held, as a stuck extension may be.


class Moody(Runtime):
    runs_ahead = True

    def configure(self, variant, options):
        self.pid_file = options.get("pid_file")

    def version(self):
        return "1.2.3"

    def prepare(self, model, *, optimize=True, level=None, disabled=()):
        name = os.path.basename(model) if isinstance(model, str) else None
        if name == "counted":
            with open(model, "a") as file:
                file.write("load ")
        if name == "endless":
            time.sleep(600)
        if name == "fatal":
            print("last words")
        if model == b"abort" or name == "fatal":
            os.abort()
        if model == b"refuse":
            raise ValueError("no such model")
        if model == b"wait":
            other_load.wait()
            os.abort()
        if model == b"after wait":
            other_load.set()
            time.sleep(0.5)
        return MoodySession(self.pid_file)


class EchoSession(Session):
    def run(self, feeds):
        return list(feeds.values())


class Echo(Runtime):
    def prepare(self, model, *, optimize=True, level=None, disabled=()):
        return EchoSession()


class Wordy(Runtime, Session):
    """Names the model's files in a message that is too long to keep whole."""

    def configure(self, variant, options):
        self.when = variant

    def prepare(self, model, *, optimize=True, level=None, disabled=()):
        folder = os.path.dirname(os.path.realpath(model))
        self.words = f"Load {model} failed: {list(range(300))} with {folder}/weights.bin, at node {folder}/Relu"
        if self.when == "failure":
            raise RuntimeFailure("refused", self.words)
        if self.when == "load":
            raise ValueError(self.words)
        return self

    def run(self, feeds):
        raise ValueError(self.words)


def by_evaluator(model, feeds, optimize):
    import lockstep

    return lockstep.Evaluator(model).run(None, feeds)


class Sharing(Runtime):
    """Right, and says that its NPU ran as many of two nodes as the variant has it."""

    def configure(self, variant, options):
        self.on_npu = variant

    def prepare(self, model, *, optimize=True, level=None, disabled=()):
        return resolve("reference", isolate=False).prepare(model)

    def placement(self, model, feeds):
        return {"npu": int(self.on_npu), "host": 2 - int(self.on_npu)}


class Racy(Runtime):
    """Its Tanh is off by another amount at each run, but for one thread.

    The variant `always` races on one thread too, `wrong` is then steadily wrong, and `fixed` takes no option.
    """

    def configure(self, variant, options):
        if variant == "fixed":
            super().configure("", options)
        self.threads = options.get("threads", "0")
        steady = self.threads == "1" and variant != "always"
        self.errors = itertools.repeat(float(variant == "wrong")) if steady else itertools.count(1)

    def prepare(self, model, *, optimize=True, level=None, disabled=()):
        return resolve(self.compute).prepare(model)

    def compute(self, model, feeds, optimize):
        return [y + y.dtype.type(next(self.errors)) for y in by_evaluator(model, feeds, optimize)]

    def workaround(self, level, disabled):
        return f"load(model_path, threads={self.threads})"


def saturating(model, feeds, optimize):
    return [np.minimum(output, 50) for output in by_evaluator(model, feeds, optimize)]


class _Growing(Session):
    """Its Tanh keeps the buffer of its first run, and fills no more rows than that has."""

    def __init__(self, model, optimize, refuses):
        self._model, self._optimize, self._refuses, self._rows = model, optimize, refuses, None

    def run(self, feeds):
        *_, y = outputs = [np.array(output) for output in by_evaluator(self._model, feeds, self._optimize)]
        if any(node.op_type == "Tanh" for node in self._model.graph.node):
            self._rows = self._rows or len(y)
            if self._refuses and len(y) > self._rows:
                raise ValueError("the buffer is too small")
            outputs[-1][self._rows :] = 0
        return outputs


class Growing(Runtime):
    name = "growing"

    def __init__(self, refuses=False):
        self._refuses = refuses

    def version(self):
        return "1"

    def prepare(self, model, *, optimize=True, **_):
        import onnx

        proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
        return _Growing(proto, optimize, self._refuses)
