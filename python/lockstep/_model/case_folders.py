"""Writes a test case into a folder that may hold the user's own files.

A hidden file in the folder lists a digest of each file that was written. So a later run can replace just those that
nobody has changed since, and leaves everything else alone.
"""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
from collections.abc import Callable, Collection

from lockstep._model.loading import to_proto
from lockstep._model.sources import model_files
from lockstep._util.files import digest, files_under, move_into_place, stand_in, write_text, writing
from lockstep._util.outputs import Outputs, current_outputs
from lockstep.errors import LockstepError

_MANIFEST = ".lockstep-files"


def claim_case(outputs: Outputs, folder: str) -> None:
    """Raises unless a test case can be written to this very folder with nothing lost."""
    outputs.claim_folder(folder)
    if obstacle := _obstacle(outputs, folder, ()):
        raise LockstepError(f"cannot write the test case {folder}: {obstacle}; name another folder")


def claim_node_cases(folder: str, source: object) -> None:
    """Raises unless each node of a model can be saved under the folder, over no input and no case of the user's own."""
    with current_outputs() as outputs:
        outputs.protect(model_files(source))
        outputs.claim_folder(folder)
        for case in glob.glob(os.path.join(glob.escape(folder), "test_node_[0-9]*_*")):
            for path in files_under(case):
                outputs.refuse_input(path)
            if os.path.isfile(os.path.join(case, "model.onnx")):
                graph = to_proto(case).graph
                # The engine's recorder names each graph after its node.
                if not graph.node or graph.name != f"test_{graph.node[-1].op_type}":
                    raise LockstepError(f"cannot write under {folder}: {case} is no saved node, and would be lost")


def write_case(outputs: Outputs, folder: str, fill: Callable[[str], None], *, or_beside: bool = False) -> str:
    """Has `fill` write the files into an empty folder, moves them into place, and returns where that is.

    With `or_beside`, a folder that cannot be written over gives way to the first of FOLDER_2, FOLDER_3 and on that can.
    """
    with stand_in(os.path.dirname(folder) if or_beside else folder) as staged:
        with writing(folder):
            os.makedirs(staged, exist_ok=True)
        try:
            fill(staged)
        except LockstepError as error:
            raise type(error)(str(error).replace(staged, folder)) from None
        with writing(folder):
            new = {os.path.relpath(path, staged): digest(path) for path in files_under(staged)}
            new.pop(_MANIFEST, None)
            place = folder
            for number in itertools.count(2):
                if (obstacle := _obstacle(outputs, place, new)) is None:
                    break
                if not or_beside:
                    raise LockstepError(f"cannot write the test case {folder}: {obstacle}")
                place = f"{folder}_{number}"
            _replace(place, staged, new)
    return place


def _in_the_way(folder: str, names: Collection[str]) -> list[str]:
    """The files that would be written over, and those that would be taken for a part of the new case."""
    paths = [os.path.join(folder, name) for name in ("model.onnx", "model.onnx.data", *names)]
    for data_set in glob.glob(os.path.join(glob.escape(folder), "test_data_set_*")):
        paths += files_under(data_set) if os.path.isdir(data_set) and not os.path.islink(data_set) else [data_set]
    return sorted(set(filter(os.path.lexists, paths)))


def _obstacle(outputs: Outputs, folder: str, names: Collection[str]) -> str | None:
    if os.path.lexists(folder) and not os.path.isdir(folder):
        return "it is no folder"
    if outputs.is_claimed(folder):
        return "another output goes there"
    manifest = os.path.join(folder, _MANIFEST)
    if os.path.islink(manifest):
        return f"{manifest} is a link"
    written = []
    if os.path.isfile(manifest):
        with open(manifest, encoding="utf-8", errors="replace") as file:
            written = file.read().splitlines()
    for path in _in_the_way(folder, names):
        if outputs.input_at(path):
            return f"{path} is an input, which would be lost"
        is_file = os.path.isfile(path) and not os.path.islink(path)
        if not (is_file and f"{digest(path)}  {os.path.relpath(path, folder)}" in written):
            return f"{path} would be lost, and is not as Lockstep wrote it"
    return None


def _replace(folder: str, staged: str, new: dict[str, str]) -> None:
    stale = [path for path in _in_the_way(folder, ()) if os.path.relpath(path, folder) not in new]
    write_text(os.path.join(staged, _MANIFEST), "".join(f"{new[name]}  {name}\n" for name in new))
    for path in stale:
        os.unlink(path)
    for data_set in glob.glob(os.path.join(glob.escape(folder), "test_data_set_*")):
        with contextlib.suppress(OSError):  # It is not empty.
            os.rmdir(data_set)
    for name in (*new, _MANIFEST):
        move_into_place(os.path.join(staged, name), os.path.join(folder, name))
