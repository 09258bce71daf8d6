"""How often the verdict is right, beside the usual method: ONNX Runtime against onnx.reference under allclose.

python bench/verdicts.py                    # everything
python bench/verdicts.py planted --faults 100
"""

from __future__ import annotations

import argparse
import functools
import json
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tools"), str(ROOT / "tests" / "python")]

import corpus  # noqa: E402
import faults  # noqa: E402
import latent_faults  # noqa: E402
import lockstep  # noqa: E402
from lockstep import runtimes  # noqa: E402
from lockstep._inputs.gathering import read_values  # noqa: E402
from lockstep._model.loading import to_model  # noqa: E402

TOLERANCES = (1e-5, 1e-3)
HEADER = f"{'':44}{'cases':>6}{'Lockstep':>10}{'1e-5':>7}{'1e-3':>7}{'no answer':>11}"


def outputs_of(runtime: str, model: onnx.ModelProto, feeds: faults.Feeds) -> list[Any] | None:
    try:
        with runtimes.resolve(runtime, timeout=120) as adapter, adapter.prepare(model.SerializeToString()) as session:
            return session.run(feeds)
    except runtimes.RuntimeFailure:
        return None


@functools.cache
def worker() -> runtimes.Runtime:
    return runtimes.resolve("onnxruntime", options={"threads": "1"})


def isolated(model: onnx.ModelProto, feeds: faults.Feeds, optimize: bool) -> list[Any]:
    """ONNX Runtime in a worker, since it crashes on some float16 graphs."""
    with worker().prepare(model.SerializeToString(), optimize=optimize) as session:
        return session.run(feeds)


def close(a: Any, b: Any, tolerance: float) -> bool:
    if isinstance(a, dict) and isinstance(b, dict):
        a, b = list(a.values()), list(b.values())
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(close(x, y, tolerance) for x, y in zip(a, b, strict=True))
    a, b = np.asarray(a), np.asarray(b)
    if a.shape != b.shape or a.dtype.kind in "OUS":
        return bool(np.array_equal(a, b))
    return bool(np.allclose(a.astype(np.float64), b.astype(np.float64), tolerance, tolerance, equal_nan=True))


class Row:
    """Counts the alarms of each method. The usual one gives no answer where either side cannot run the model."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.counts: Counter[object] = Counter()

    def add(self, alarm: bool, got: list[Any] | None, reference: list[Any] | None) -> None:
        self.counts.update(cases=1, lockstep=alarm, silent=got is None or reference is None)
        if got is not None and reference is not None:
            self.counts.update({tolerance: not close(got, reference, tolerance) for tolerance in TOLERANCES})

    def __str__(self) -> str:
        counts = self.counts
        usual = "".join(f"{counts[tolerance]:7}" for tolerance in TOLERANCES)
        return f"{self.title:44}{counts['cases']:6}{counts['lockstep']:10}{usual}{counts['silent']:11}"


def known_bugs(_: argparse.Namespace) -> Iterator[Row]:
    python = os.environ.get("LOCKSTEP_OLD_PYTHON", sys.executable)
    found, innocent = Row("Real bugs found"), Row("Innocent cases blamed")
    for folder in sorted((ROOT / "tests" / "data" / "bugs").glob("*/")):
        case = json.loads((folder / "case.json").read_text())
        report = lockstep.check(folder, runtime=f"{case['runtime']}@{python}")
        model = onnx.load(folder / "model.onnx")
        feeds = read_values(folder, to_model(model))[0]
        usual = [outputs_of(f"{name}@{python}", model, feeds) for name in ("onnxruntime", "reference")]
        if case["kind"] == "innocent":
            innocent.add(report.exit_code() != 0, *usual)
        else:
            found.add(
                any(f.cause == case["kind"] and set(f.nodes) & set(case["culprits"]) for f in report.findings), *usual
            )
    yield from (found, innocent)


def plantings(
    model: onnx.ModelProto,
    feeds: faults.Feeds,
    dtype: Any,
    least: float,
    rng: np.random.Generator,
    *,
    pairs: bool,
    spared: set[str],
) -> Iterator[tuple[str, faults.Planted]]:
    """Endless faults that move a node's output of this type by more than `least` of its largest value."""
    nodes = [node for node in model.graph.node if node.op_type not in ("Constant", "If", "Loop", "Scan")]
    names = [node.output[0] for node in nodes]
    values = dict(zip(names, isolated(faults.exposing(model, names), feeds, False), strict=True))
    outputs = {output.name for output in model.graph.output}
    readers = Counter(name for node in model.graph.node for name in set(node.input))
    producers = {
        node.output[0]: node for node in nodes if readers[node.output[0]] == 1 and node.output[0] not in outputs
    }
    sites = [
        [*(faults.label(producers[name]) for name in node.input[:1] if pairs), faults.label(node)]
        for node in nodes
        if values[node.output[0]].dtype == dtype
        and np.any(values[node.output[0]])
        and (not pairs or node.input[0] in producers)
    ]
    sites = [site for site in sites if not spared.intersection(site)]
    by_label = {faults.label(node): node for node in nodes}
    while sites:
        site = sites[rng.integers(len(sites))]
        node = by_label[site[-1]]
        honest = values[node.output[0]]
        kinds = faults.value_faults(honest, least * 10 ** rng.uniform(0.05, 1.3), rng)
        structural = faults.attribute_faults(node, honest.ndim)
        kinds = structural if structural and rng.random() < 0.5 else kinds
        kind = list(kinds)[rng.integers(len(kinds))]
        planted = faults.Planted(site, kinds[kind], isolated)
        try:
            moved = faults.Planted(site[-1:], kinds[kind], isolated)(
                faults.exposing(model, node.output[:1]), feeds, False
            )[0]
            planted(model, feeds, True)
        except Exception:  # The fault has made the model invalid, which is not what is being measured.
            continue
        if np.abs(moved.astype(np.float64) - honest).max() > least * np.abs(honest.astype(np.float64)).max():
            yield kind, planted


def planted_faults(args: argparse.Namespace) -> Iterator[Row]:
    names = sorted(path.name for path in faults.PUBLISHED.iterdir() if not args.models or path.name in args.models)
    for dtype, least, share in ((np.float32, 1e-3, 1), (np.float16, 5e-2, 0.4)):
        if np.dtype(dtype).name not in args.types:
            continue
        rows = [Row(f"Planted in {np.dtype(dtype).name} {where}, found") for where in ("kernels", "pairs of nodes")]
        for name in names:
            model, feeds = onnx.load(faults.PUBLISHED / name / "model.onnx"), faults.published_inputs(name)
            model = model if dtype is np.float32 else faults.in_float16(model)
            if outputs_of("onnxruntime", model, feeds) is None:
                print(f"  ONNX Runtime cannot run {name} in {np.dtype(dtype).name}", file=sys.stderr)
                continue
            # ONNX Runtime's own bugs are left out, and so are their nodes.
            real = {tuple(f.nodes) for f in lockstep.check(model, feeds, isolated).findings}
            reference = None if args.quick else outputs_of("reference", model, feeds)
            for row, pairs in zip(rows, (False, True), strict=True):
                rng = np.random.default_rng([args.seed, pairs, *name.encode()])
                count = round(args.faults * share * (0.3 if pairs else 0.7) / 12)
                for _, (kind, planted) in zip(
                    range(count),
                    plantings(
                        model, feeds, dtype, least, rng, pairs=pairs, spared={name for nodes in real for name in nodes}
                    ),
                    strict=False,
                ):
                    report = lockstep.check(model, feeds, planted)
                    blamed = [f.nodes for f in report.findings if f.verdict == "wrong" and tuple(f.nodes) not in real]
                    if blamed != [planted.nodes]:
                        print(f"  missed in {name}: {kind} in {planted.nodes}; blamed {blamed}", file=sys.stderr)
                    row.add(blamed == [planted.nodes], planted(model, feeds, True), reference)
        yield from rows


def latent(args: argparse.Namespace) -> Iterator[Row]:
    """With no inputs given. The usual method gets one plain set, as whoever makes up inputs by hand would."""
    rows = {need: Row(f"Faults that need {need}, found") for need in latent_faults.NEEDS}
    for name, model, _ in [
        *corpus.published(args.models),
        *corpus.large({"minilm"} & {*(args.models or ["minilm"])} or {""}),
    ]:
        subject = latent_faults.Subject(name, model)
        real = {node for finding in lockstep.check(model, None, faults.honest).findings for node in finding.nodes}
        rng = np.random.default_rng([args.seed, *name.encode()])
        for fault in subject.faults(round(args.latent * subject.share), rng, spared=real):
            report = lockstep.check(model, None, fault.runtime, seed=args.seed, threads=1)
            if not (found := fault.is_in(report)):
                print(f"  missed in {name}: {fault.title}; the verdict is {report.verdict}", file=sys.stderr)
            usual = [None, None] if args.quick else [fault.outputs(model, subject.plain), subject.plain_outputs]
            rows[fault.need].add(found, *usual)
    yield from rows.values()


def alarms(
    title: str, cases: Iterator[tuple[str, onnx.ModelProto, faults.Feeds]], quick: bool, generate: bool = False
) -> Row:
    """Every `wrong` is listed, since only a reader can tell a true finding from a false one."""
    row = Row(title)
    for name, model, feeds in cases:
        report = lockstep.check(model, None if generate else feeds)
        for finding in [finding for finding in report.findings if finding.verdict == "wrong"][:1]:
            operators = "+".join(node.op_type for node in finding.details)
            print(
                f"  wrong in {name}: {operators} ({finding.cause}) {finding.reason or finding.evidence.worst}",
                file=sys.stderr,
            )
        usual = [None if quick else outputs_of(runtime, model, feeds) for runtime in ("onnxruntime", "reference")]
        row.add(report.verdict == "wrong", *usual)
    return row


def real_models(args: argparse.Namespace) -> Iterator[Row]:
    yield alarms("Alarms on published models", corpus.published(args.models), args.quick)
    yield alarms("Alarms on large models and their copies", corpus.large(args.models), args.quick)


def generated_inputs(args: argparse.Namespace) -> Iterator[Row]:
    yield alarms("Alarms on published models, with no inputs", corpus.published(args.models), True, generate=True)
    yield alarms("Alarms on large models, with no inputs", corpus.large(args.models), True, generate=True)


def backend_suite(args: argparse.Namespace) -> Iterator[Row]:
    yield alarms("Alarms on the backend suite", corpus.backend(), args.quick)


TABLES = {
    "bugs": known_bugs,
    "planted": planted_faults,
    "latent": latent,
    "models": real_models,
    "generated": generated_inputs,
    "backend": backend_suite,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--faults", type=int, default=540, help="about how many to plant in float32")
    parser.add_argument("--latent", type=int, default=610, help="the most latent ones: some models have room for fewer")
    parser.add_argument("--models", nargs="+", metavar="NAME")
    parser.add_argument("--types", nargs="+", default=["float32", "float16"], help="of the planted faults")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="leave out the usual method")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(HEADER)
    for table in args.tables or TABLES:
        for row in TABLES[table](args):
            print(row, flush=True)


if __name__ == "__main__":
    main()
