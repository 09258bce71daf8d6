"""`lockstep reduce`."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import shlex
import shutil
import subprocess
import tempfile
from typing import Any

from lockstep import _core
from lockstep._cli import _common, _progress
from lockstep._model.case_folders import claim_case, write_case
from lockstep._process import system
from lockstep._util.files import to_path
from lockstep._util.outputs import current_outputs
from lockstep._util.text import counted, printable
from lockstep.errors import LockstepError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_model(parser)
    parser.add_argument(
        "--while",
        dest="test",
        required=True,
        metavar="COMMAND",
        help="a shell command that exits 0 while the fault is still there. {} stands for the candidate's model.onnx, "
        "which is otherwise added as the last argument, and {dir} for its test case's folder",
    )
    _common.add_inputs(parser)
    parser.add_argument("--output", "-o", default="reduced", metavar="DIR", help="the test case to write")
    parser.add_argument("--anonymize", action="store_true", help="strip names and metadata")
    parser.add_argument(
        "--timeout", type=_common.seconds, default=300, metavar="SECONDS", help="for each run of the command"
    )


def run(args: argparse.Namespace) -> int:
    if not 0 < args.timeout < 1e6:
        raise LockstepError(f"the timeout must be a positive number of seconds, not {args.timeout}")
    with (
        current_outputs() as outputs,
        _progress.showing("Loading the model") as progress,
        tempfile.TemporaryDirectory(prefix="lockstep-") as scratch,
    ):
        claim_case(outputs, to_path(args.output))
        model = _common.model_from(args)
        feeds = _common.inputs_from(args, model).feeds[0]
        folder, tries = os.path.join(scratch, "case"), itertools.count(1)

        def exit_code(candidate: _core.Model, inputs: dict[str, Any]) -> int | None:
            progress(f"Try {next(tries):,}, with {counted(candidate.node_count, 'node')}", 0, 0)
            shutil.rmtree(folder, ignore_errors=True)  # With whatever the last try left there.
            _save(candidate, inputs, folder)
            return _run_command(args.test, folder, args.timeout)

        if (code := exit_code(model, feeds)) != 0:
            outcome = "timed out" if code is None else f"exited {code}"
            raise LockstepError(
                f"the command must exit 0 while the fault is there, but on the whole model it {outcome}"
            )
        small, inputs, original = _core.reduce(
            model, feeds, lambda *case: exit_code(*case) == 0, anonymize=args.anonymize
        )
        confirmed = exit_code(small, inputs) == 0
        write_case(outputs, to_path(args.output), lambda place: _save(small, inputs, place))

    print(printable(f"Reduced {counted(model.node_count, 'node')} to {small.node_count:,} in {args.output}."))
    print(printable(f"Original values remain in: {', '.join(original)}" if original else "No original value remains."))
    if not confirmed:
        print("The command no longer exits 0 on the result: it is flaky, or depends on the names.")
    return 0 if confirmed else 1


def _save(model: _core.Model, inputs: dict[str, Any], folder: str) -> None:
    """As a test case, with the right outputs where the oracle can compute them."""
    outputs: dict[str, Any] = {}
    with contextlib.suppress(LockstepError):
        outputs = dict(zip(model.output_names, _core.Engine(model, exact=True).run(inputs, narrow=True), strict=True))
    _core.save_test_case(model, [(inputs, outputs)], folder)


def _run_command(template: str, folder: str, timeout: float) -> int | None:
    """The exit code, or None after a timeout. Nothing that the command started outlives it."""
    if "{}" not in template and "{dir}" not in template:
        template += " {}"
    command = template.replace("{dir}", shlex.quote(folder)).replace(
        "{}", shlex.quote(os.path.join(folder, "model.onnx"))
    )
    quiet = subprocess.DEVNULL
    with system.start_group(command, shell=True, stdin=quiet, stdout=quiet, stderr=quiet) as process:
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            system.kill_group(process.pid)
