"""The script that a child process runs: `python bootstrap.py CONNECTION LIFELINE SEARCH_PATH MODULE [ARGUMENT ...]`.

It calls the module's `serve` with the connection and the arguments. SEARCH_PATH is the parent's `sys.path` as JSON, or
null in a foreign interpreter.

The interpreter need not have Lockstep installed. It borrows the module from the package around this file, without
running the package's `__init__`, whose extension may be built for another Python.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys
import types

OLDEST_PYTHON = (3, 8)


def _borrow_package(folder: str, module: str, foreign: bool, lifeline: int) -> None:
    """Imports the module from `folder`. The rest of Lockstep is imported only if the runtime asks for it."""
    installed = importlib.util.find_spec("lockstep") if foreign else None
    package = sys.modules["lockstep"] = types.ModuleType("lockstep")
    package.__path__ = [folder]
    system = importlib.import_module("lockstep._process.system")
    system.die_with_parent(lifeline)  # Before the module, whose import may hang.
    system.leave_no_core_dumps()  # Narrowing a crash down repeats it many times.
    importlib.import_module(module)
    if foreign:
        # Another environment's own release is the one to judge.
        package.__path__ = list(installed.submodule_search_locations or []) if installed else []

    def finish_import(name: str) -> object:
        if package.__path__ and (name == "__version__" or not name.startswith("_")):
            del package.__dict__["__getattr__"]
            script = os.path.join(package.__path__[0], "__init__.py")
            importlib.machinery.SourceFileLoader("lockstep", script).exec_module(package)
            return getattr(package, name)
        raise AttributeError(name)

    package.__dict__["__getattr__"] = finish_import


def main() -> None:
    connection, lifeline, search_path, module, *arguments = sys.argv[1:]
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("a worker needs Python 3.8 or later")
    os.set_inheritable(int(connection), False)
    here = os.path.dirname(os.path.abspath(__file__))
    inherited = json.loads(search_path)
    sys.path[:] = inherited or [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(here)]
    if importlib.util.find_spec("numpy") is None:
        sys.exit("numpy is not installed. To install it: " + sys.executable + " -m pip install numpy")
    _borrow_package(os.path.dirname(here), module, inherited is None, int(lifeline))
    sys.modules[module].serve(int(connection), *arguments)


if __name__ == "__main__":
    main()
