"""A plug-in runtime: Lockstep's own engine, with a fault planted in each operator that its options name."""

import ctypes
import os
import pathlib
import time

import lockstep
from lockstep import _core
from lockstep.runtimes import Runtime, Session

spoilt = False


class PlantedSession(Session):
    def __init__(self, model, options):
        loaded = _core.load_model(model) if isinstance(model, str) else _core.parse_model(model)
        self.engine = _core.Engine(loaded, threads=1)
        self.source = model if isinstance(model, str) else "memory"
        message = loaded.serialize()
        self.faults = {fault for op, fault in options.items() if b'"%c%s' % (len(op), op.encode()) in message}

    def run(self, feeds):
        global spoilt
        spoilt |= "spoil" in self.faults
        if spoilt:
            raise RuntimeError("an illegal memory access was encountered")
        if "refuse" in self.faults:
            raise RuntimeError(f"no kernel in {self.source} at {hex(id(self))}, pid {os.getpid()}")
        if "crash" in self.faults:
            ctypes.string_at(0)
        hoard = b"x" * (200 << 20) if "swell" in self.faults else None
        if hoard or "hang" in self.faults:
            time.sleep(600)
        while "wait" in self.faults and pathlib.Path(os.environ["PLANTED_GATE"]).exists():
            pathlib.Path(os.environ["PLANTED_GATE"]).write_text(str(os.getpid()))
            time.sleep(0.05)
        # A faulty kernel need not give the same garbage twice.
        scale = 1.5 + os.getpid() % 97 / 200 if "scale" in self.faults else 2 if "double" in self.faults else 1
        *others, last = self.engine.run(feeds)
        return [*others, last * scale if scale != 1 else last]


class Planted(Runtime):
    def configure(self, variant, options):
        self.options = options

    def version(self):
        return os.environ.get("PLANTED_VERSION", lockstep.__version__)

    def prepare(self, model, *, optimize=True, level=None, disabled=()):
        return PlantedSession(model, self.options)
