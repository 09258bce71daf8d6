"""The runtimes that Lockstep judges, behind one interface.

A worker imports this package in whatever interpreter the user names. So it runs on Python 3.8, and it imports nothing
but the standard library, numpy, `lockstep.errors` and the wire of `lockstep._process` until an adapter is chosen.
"""

from lockstep.runtimes.base import AdapterError, Runtime, RuntimeFailure, Session
from lockstep.runtimes.resolving import DEFAULT_TIMEOUT, resolve

__all__ = ["DEFAULT_TIMEOUT", "AdapterError", "Runtime", "RuntimeFailure", "Session", "resolve"]
