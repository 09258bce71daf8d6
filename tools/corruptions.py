"""Feeds seeded corruptions of the published models to the command line, and counts how each ends.

    python tools/corruptions.py 0 10000        the seeds from 0 up to 10,000
    python tools/corruptions.py --save 1234 broken.onnx

A child process takes one seed after another, so a crash or a hang costs one start-up and names its seed.
"""

import argparse
import contextlib
import functools
import io
import json
import os
import random
import re
import select
import subprocess
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto

import faults
from lockstep._cli import main as cli

# How often each model is drawn. The quick ones come more often, and any other has the weight 1.
WEIGHTS = {
    "digits-dynamic-int8": 16,
    "mnist-cntk": 16,
    "qlstm-scan": 16,
    "sklearn-trees": 16,
    "dtln": 8,
    "silero-vad": 6,
    "gtcrn": 2,
    "magika": 0.25,
}
CHECKED_SHARE = 0.08
# A corruption may leave a valid model that is merely enormous, and such a run proves nothing more by being long.
LIMITS = ["--max-time", "5", "--max-tensor-size", "64M", "--max-memory", "1G"]
HANG_SECONDS = 120
FAULTS = ("crash", "hang", "traceback")

INTEGERS = [0, 1, -1, 2, -2, 3, 7, 64, 255, 1000, 65536, 2**31 - 1, 2**31, -(2**31), 2**32 + 1, 2**40, 2**62]
INTEGERS += [2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 1e-45, 0.5, 1e6, 3e38, float("inf"), float("-inf"), float("nan")]
TEXTS = ["", "x", "SAME_UPPER", "VALID", "BRANCH_LEQ", "LEAF", "bidirectional", "../x", "\x1b[2J", "é" * 300, "a\0b"]
OPERATORS = sorted((schema.domain, schema.name) for schema in onnx.defs.get_all_schemas())


class Original:
    def __init__(self, name: str) -> None:
        self.data = (faults.PUBLISHED / name / "model.onnx").read_bytes()
        # The offsets that do not lie in weights, where a flip would test nothing.
        structure = np.ones(len(self.data), bool)
        model = onnx.load_from_string(self.data)
        self.rewritten = model.SerializeToString()
        start = 0
        for tensor in Parts(model).tensors:
            raw = tensor.raw_data or np.array(tensor.float_data, np.float32).tobytes()
            if len(raw) > 128 and (at := max(self.data.find(raw, start), self.data.find(raw))) >= 0:
                structure[at : at + len(raw)] = False
                start = at + len(raw)
        self.structure = np.flatnonzero(structure)


class Parts:
    """Every message of each kind in a model, those in subgraphs included."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.graphs, self.nodes, self.attributes, self.tensors = [model.graph], [], [], []
        for graph in self.graphs:
            attributes = [attribute for node in graph.node for attribute in node.attribute]
            self.nodes += graph.node
            self.attributes += attributes
            self.tensors += [*graph.initializer, *(a.t for a in attributes if a.type == AttributeProto.TENSOR)]
            self.graphs += [a.g for a in attributes if a.type == AttributeProto.GRAPH]


original = functools.cache(Original)


def near(rng: random.Random, value: int) -> int:
    """An integer at an edge, or close to the right one."""
    choice = rng.choice(INTEGERS) if rng.random() < 0.5 else rng.choice([value + 1, value - 1, -value, value * 2])
    return max(-(2**63), min(choice, 2**63 - 1))


def edit_list(rng: random.Random, items, other) -> None:
    """Changes, drops, doubles or swaps entries of a repeated field. `other(entry)` makes a new one."""
    values = list(items)
    if not values:
        return
    i, j = rng.randrange(len(values)), rng.randrange(len(values))
    action = rng.choice(["change", "change", "change", "drop", "double", "swap", "clear"])
    if action == "change":
        values[i] = other(values[i])
    elif action == "drop":
        del values[i]
    elif action == "double":
        values.insert(i, values[j])
    elif action == "swap":
        values[i], values[j] = values[j], values[i]
    items[:] = [] if action == "clear" else values


def dims(rng, parts):
    edit_list(rng, rng.choice(parts.tensors).dims, lambda size: near(rng, size))


def same_size_dims(rng, parts):
    """Keeps the data valid, so that the shape reaches a kernel."""
    tensor = rng.choice(parts.tensors)
    shape = list(tensor.dims)
    tensor.dims[:] = rng.choice([shape[::-1], [*shape, 1], [1, *shape], [int(np.prod(shape))]])


def empty_tensor(rng, parts):
    tensor = rng.choice(parts.tensors)
    shape = [near(rng, size) if rng.random() < 0.3 else size for size in tensor.dims] or [0]
    shape[rng.randrange(len(shape))] = 0
    tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=shape))


def element_type(rng, parts):
    rng.choice(parts.tensors).data_type = rng.randrange(-1, 30)


def short_data(rng, parts):
    tensor = rng.choice(parts.tensors)
    tensor.raw_data = tensor.raw_data[: rng.randrange(len(tensor.raw_data) + 1)]
    del tensor.float_data[-1:], tensor.int64_data[-1:], tensor.int32_data[-1:]


def indices(rng, parts):
    """Small tensors hold the shapes, axes, indices, pads and scales."""
    tensor = rng.choice([tensor for tensor in parts.tensors if 0 < np.prod(tensor.dims) <= 16])
    values = onnx.numpy_helper.to_array(tensor).copy()
    at = rng.randrange(values.size)
    new = rng.choice(FLOATS) if values.dtype.kind == "f" else near(rng, int(values.flat[at]))
    with np.errstate(all="ignore"):
        values.flat[at] = np.array(new).astype(values.dtype)
    tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))


def external_data(rng, parts):
    tensor = rng.choice(parts.tensors)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    location = rng.choice(["model.onnx", "model.onnx", "missing.bin", "../outside.bin", ".", ""])
    for key, value in {"location": location, rng.choice(["offset", "length"]): rng.choice(INTEGERS)}.items():
        tensor.external_data.add(key=key, value=str(value))


def declared_type(rng, parts):
    graph = rng.choice(parts.graphs)
    info = rng.choice(rng.choice([graph.input, graph.input, graph.output, graph.value_info]))
    shape = info.type.tensor_type.shape.dim
    action = rng.choice(["size", "size", "size", "longer", "shorter", "element", "unknown", "sequence"])
    if action == "size":
        dim = rng.choice(shape)
        dim.dim_value = near(rng, dim.dim_value)
    elif action == "longer":
        shape.add(dim_value=rng.randrange(3))
    elif action == "shorter":
        del shape[-1:]
    elif action == "element":
        info.type.tensor_type.elem_type = rng.randrange(-1, 30)
    else:
        sequence = onnx.helper.make_sequence_type_proto(info.type)
        info.type.CopyFrom(sequence if action == "sequence" else onnx.TypeProto())


def attribute_value(rng, parts):
    attribute = rng.choice([a for a in parts.attributes if a.type not in (AttributeProto.TENSOR, AttributeProto.GRAPH)])
    if attribute.type == AttributeProto.INT:
        attribute.i = near(rng, attribute.i)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = rng.choice(FLOATS)
    elif attribute.type == AttributeProto.STRING:
        attribute.s = rng.choice(TEXTS).encode()
    edit_list(rng, attribute.ints, lambda value: near(rng, value))
    edit_list(rng, attribute.floats, lambda _: rng.choice(FLOATS))
    edit_list(rng, attribute.strings, lambda _: rng.choice(TEXTS).encode())


def attribute_form(rng, parts):
    node = rng.choice([node for node in parts.nodes if node.attribute])
    at = rng.randrange(len(node.attribute))
    action = rng.choice(["drop", "kind", "rename", "refer", "borrow"])
    if action == "drop":
        del node.attribute[at]
    elif action == "kind":
        node.attribute[at].type = rng.choice(AttributeProto.AttributeType.values())
    elif action == "rename":
        node.attribute[at].name = rng.choice(parts.attributes).name
    elif action == "refer":
        node.attribute[at].ref_attr_name = "missing"
    else:
        node.attribute.append(AttributeProto.FromString(rng.choice(parts.attributes).SerializeToString()))


def wiring(rng, parts):
    """Drops or swaps inputs and outputs, or names any other value, which may close a cycle."""
    node = rng.choice(parts.nodes)
    names = [*rng.choice(parts.nodes).output, *rng.choice(parts.nodes).input, *node.output, rng.choice(TEXTS)]
    edit_list(rng, node.input if rng.random() < 0.75 else node.output, lambda _: rng.choice(names))


def operator(rng, parts):
    known = rng.choice(OPERATORS)
    other = rng.choice(parts.nodes)
    node = rng.choice(parts.nodes)
    choices = [known, (other.domain, other.op_type)] * 3 + [(rng.choice(TEXTS), node.op_type)]
    node.domain, node.op_type = rng.choice(choices)


def opset(rng, parts):
    imported = rng.choice(parts.model.opset_import)
    imported.version = rng.randrange(1, 29) if rng.random() < 0.8 else rng.choice(INTEGERS)
    if rng.random() < 0.2:
        parts.model.ir_version = near(rng, parts.model.ir_version)


def graph_lists(rng, parts):
    graph = rng.choice(parts.graphs)
    items = rng.choice([graph.node, graph.node, graph.initializer, graph.input, graph.output])
    at = rng.randrange(len(items))
    action = rng.choice(["drop", "double", "rename"])
    if action == "drop":
        del items[at]
    elif action == "double":
        items.append(type(items[at]).FromString(items[at].SerializeToString()))
    else:
        items[at].name = rng.choice([*TEXTS, rng.choice(items).name])


def flips(rng, data, place):
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        data[place()] ^= 1 << rng.randrange(8) if rng.random() < 0.7 else rng.randrange(1, 256)


def truncation(rng, data, place):
    del data[place() if rng.random() < 0.7 else rng.randrange(len(data)) :]


def splice(rng, data, place):
    length, source, target = rng.choice([1, 2, 4, 16, 200]), place(), place()
    data[target : target + rng.choice([0, length, length])] = data[source : source + rng.choice([0, length, length])]


ON_BYTES = {flips: 20, truncation: 3, splice: 5}
ON_MESSAGES = {
    attribute_value: 16,
    wiring: 11,
    indices: 9,
    declared_type: 6,
    operator: 6,
    attribute_form: 5,
    graph_lists: 4,
    opset: 3,
    same_size_dims: 3,
    empty_tensor: 3,
    dims: 2,
    element_type: 2,
    short_data: 1,
    external_data: 1,
}


class Corruption(NamedTuple):
    model: str
    kind: str
    data: bytes
    command: list[str]
    given_inputs: bool


def corrupt(seed: int) -> Corruption:
    rng = random.Random(seed)
    names = sorted(path.name for path in faults.PUBLISHED.iterdir())
    (name,) = rng.choices(names, [WEIGHTS.get(name, 1) for name in names])
    source = original(name)
    data, kinds = source.data, ON_BYTES | ON_MESSAGES
    while data == source.data:
        (kind,) = rng.choices(list(kinds), list(kinds.values()))
        if kind in ON_BYTES:
            edited = bytearray(data)
            kind(rng, edited, lambda: int(rng.choice(source.structure)))
            data = bytes(edited)
            continue
        parts = Parts(onnx.load_from_string(data))
        with contextlib.suppress(IndexError, ValueError):  # The model has no such part.
            kind(rng, parts)
        data = after if (after := parts.model.SerializeToString()) != source.rewritten else data
    run = rng.choice([["run"], ["run", "--exact"]])
    command = ["check", "--timeout", "10"] if rng.random() < CHECKED_SHARE else run
    return Corruption(name, kind.__name__, data, command, given_inputs=rng.random() < 0.6)


def outcome_of(corruption: Corruption, folder: Path) -> tuple[str, str]:
    path, inputs = folder / "model.onnx", folder / f"{corruption.model}.npz"
    path.write_bytes(corruption.data)
    if not inputs.exists():
        np.savez(inputs, **faults.published_inputs(corruption.model))
    arguments = [*corruption.command, str(path), "--threads", "1", *LIMITS]
    errors = io.StringIO()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(errors):
            code = cli.main(arguments + ["--inputs", str(inputs)] * corruption.given_inputs)
    except BaseException:
        return "traceback", traceback.format_exc()
    if code == 2:
        limit = re.search(r"raise it with (--max-[a-z-]+)", errors.getvalue())
        return f"refused by {limit[1]}" if limit else "refused", errors.getvalue()
    return f"{corruption.command[0]} exits {code}", ""


def serve(folder: Path) -> None:
    for line in sys.stdin:
        print(json.dumps(outcome_of(corrupt(int(line)), folder)), flush=True)


def outcomes(seeds: Iterable[int]) -> Iterator[tuple[int, str, str]]:
    """Each seed with its outcome and what was printed as the error."""
    pending = list(seeds)[::-1]
    while pending:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as log:
            command = [sys.executable, "-X", "faulthandler", __file__, "--serve", folder]
            child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True)
            try:
                while pending and child.returncode is None:
                    seed = pending.pop()
                    yield seed, *_ask(child, seed, log)
            finally:
                child.kill()
                child.communicate()


def _ask(child: subprocess.Popen, seed: int, log) -> tuple[str, str]:
    print(seed, file=child.stdin, flush=True)
    if not select.select([child.stdout], [], [], HANG_SECONDS)[0]:
        child.kill()
        child.wait()
        return "hang", ""
    if line := child.stdout.readline():
        return tuple(json.loads(line))
    code = child.wait()
    log.seek(0)
    words = log.read()[-3000:]
    return "refused by the watchdog" if code == 2 and "raise it with" in words else "crash", words


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("seeds", nargs="*", type=int, default=[0, 10_000], help="the first, and the one past the last")
    parser.add_argument("--save", nargs=2, metavar=("SEED", "FILE"), help="write one corrupted model")
    parser.add_argument("--verbose", action="store_true", help="print every outcome, not only the faults")
    parser.add_argument("--serve", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        serve(args.serve)
        return 0
    if args.save:
        corruption = corrupt(int(args.save[0]))
        Path(args.save[1]).write_bytes(corruption.data)
        print(corruption._replace(data=b""))
        return 0
    counts = Counter()
    for seed, outcome, words in outcomes(range(*args.seeds)):
        counts[outcome] += 1
        if outcome in FAULTS or args.verbose:
            print(f"seed {seed}: {outcome}: {words.strip()}", flush=True)
    for outcome, count in counts.most_common():
        print(f"{count:7,} {outcome}")
    print(f"{sum(os.times()[:4]):.0f} s of CPU, that of the runtime's workers aside")
    return int(any(counts[fault] for fault in FAULTS))


if __name__ == "__main__":
    sys.exit(main())
