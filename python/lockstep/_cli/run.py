"""`lockstep run`."""

from __future__ import annotations

import argparse
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from lockstep._cli import _common, _paths, _progress
from lockstep._engine.evaluator import Evaluator
from lockstep._util.files import replacing
from lockstep._util.outputs import current_outputs
from lockstep._util.text import counted, printable
from lockstep.errors import LockstepError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _common.add_model(parser)
    _common.add_inputs(parser)
    parser.add_argument("--exact", action="store_true", help="compute every float in float64")
    parser.add_argument("--threads", type=_common.whole_number, default=0, metavar="N", help="default: every core")
    _paths.add_output(parser, "an .npz file", "--output", "-o", metavar="FILE.npz", help="write the outputs by name")
    _paths.add_output(parser, "folder", "--save-intermediate", metavar="DIR", help="save each node as a test case")


def run(args: argparse.Namespace) -> int:
    with _progress.showing("Loading the model"):
        model = _common.model_from(args)
        try:
            evaluator = Evaluator(
                model, save_intermediate=args.save_intermediate, threads=args.threads, exact=args.exact
            )
        except LockstepError as error:
            raise type(error)(f"{args.model}: {error}") from None
        data = _common.inputs_from(args, model)
    generated = [info for info in data.infos if info.generated]
    for info in generated:
        print(printable(f"Generated '{info.name}': {info.type}, {info.generated}"))
    for note in data.notes:
        print(printable(note))
    if generated:
        print("Change the inputs with --inputs PATH, --shape NAME=DIMS or --seed N.\n")

    lines: list[str] = []
    sets: list[dict[str, Any]] = []
    with _progress.showing("Running the model") as progress:
        several = len(data.feeds) > 1

        def run_set(number: int) -> list[Any]:
            progress("Running the model", number, len(data.feeds) if len(data.feeds) > 1 else 0)
            return evaluator.run(None, data.feeds[number])

        results: Iterable[list[Any]] = map(run_set, range(len(data.feeds)))
        if data.by_row:
            results = list(results)
            if joined := _joined(results):
                results, several = [joined], False
        for number, result in enumerate(results):
            values = dict(zip(evaluator.output_names, result, strict=True))
            lines += [f"Data set {number}"] * several + [f"{name}: {_summary(value)}" for name, value in values.items()]
            sets += [values] if args.output else []
    for line in lines:
        print(printable(line))
    if args.output:
        with current_outputs() as outputs, outputs.attempt():
            _write_npz(args.output, sets)
            later = ", with each data set after the first under test_data_set_N/" if len(sets) > 1 else ""
            print(printable(f"Wrote {args.output}{later}"))
    if args.save_intermediate:
        print(printable(f"Saved each node as a test case under {args.save_intermediate}"))
    return 0


def _joined(rows: list[list[Any]]) -> list[Any] | None:
    """The outputs for a table's rows as if they had been one batch, unless their shapes differ."""
    joined: list[Any] = []
    for values in zip(*rows, strict=True):
        if all(isinstance(value, list) and len(value) == 1 for value in values):
            joined.append([value[0] for value in values])
        elif all(isinstance(value, np.ndarray) and value.shape == values[0].shape for value in values):
            joined.append(np.concatenate(values) if values[0].shape[:1] == (1,) else np.stack(values))
        else:
            return None
    return joined


def _summary(value: Any) -> str:
    if value is None:
        return "nothing"
    if isinstance(value, dict):
        return f"a map of {counted(len(value), 'key')}"
    if isinstance(value, list):
        return f"a sequence of {len(value):,}" + (f", the first {_summary(value[0])}" if value else "")
    head = f"{'string' if value.dtype == object else value.dtype.name}[{','.join(map(str, value.shape))}]"
    plain = _plain(value).ravel()
    if plain.size <= 8 or plain.dtype.kind not in "fiu":
        return f"{head} {', '.join(str(item)[:40] for item in plain[:8])}{', ...' if plain.size > 8 else ''}".rstrip()
    numbers = plain[~np.isnan(plain)]
    parts = [f"from {numbers.min()!s} to {numbers.max()!s}"] if numbers.size else []
    parts += [f"{plain.size - numbers.size:,} NaN"] if numbers.size < plain.size else []
    return f"{head} {', '.join(parts)}"


def _plain(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """The same values in a type that numpy reads back by itself, with no pickle and no ml_dtypes."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(
        np.float32 if "float" in array.dtype.name else np.uint8 if "uint" in array.dtype.name else np.int8
    )


def _arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray[Any, Any]]]:
    """A map gives NAME and NAME/keys, as do maps with the same keys, row by row. Other sequences give NAME/0 and on."""
    maps = value if isinstance(value, list) else [value]
    if maps and all(isinstance(one, dict) and list(one) == list(maps[0]) for one in maps):
        rows = np.array([list(one.values()) for one in maps])
        yield name, rows if maps is value else rows[0]
        yield f"{name}/keys", np.array(list(maps[0]))
    elif isinstance(value, list):
        for i, item in enumerate(value):
            yield from _arrays(f"{name}/{i}", item)
    elif value is not None:
        yield name, _plain(value)


def _write_npz(path: str, sets: list[dict[str, Any]]) -> None:
    arrays: dict[str, np.ndarray[Any, Any]] = {}
    for number, values in enumerate(sets):
        for output, value in values.items():
            for name, array in _arrays(f"test_data_set_{number}/{output}" if number else output, value):
                if name in arrays:
                    raise LockstepError(f"cannot write {path}: two of its arrays would be named '{name}'")
                arrays[name] = array
    # numpy.savez takes the names as keyword arguments, so it cannot write an output that is named "file".
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array, allow_pickle=False)
