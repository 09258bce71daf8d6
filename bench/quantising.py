"""What `precision --to int8` reaches on real inputs, and how much accuracy the ranking of `diff` restores.

python bench/quantising.py                     # everything
python bench/quantising.py ranking minilm      # one part, on one model

Every figure is that of a model which ONNX Runtime's quantiser made and ONNX Runtime ran, measured with numpy.
The peer of the ranking is ONNX Runtime's qdq_loss_debug, which gives three figures for tensors and weights. A node
takes the worst of those around it, and each figure ranks the nodes alone and with the weights'. At each length the
best of these rankings counts. For int4, which that tool does not read, the peer is each weight's error.
"""

from __future__ import annotations

import argparse
import logging
import math
import sys
import tempfile
import time
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization import qdq_loss_debug

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools"))

import language_models
import lockstep
import models
import real_inputs
from models import Feeds
from real_inputs import SENTENCES

Array = np.ndarray[Any, Any]


def cosine(rights: Sequence[Array], gots: Sequence[Array]) -> float:
    pairs = zip(rights, gots, strict=True)
    return float(np.mean([a.ravel() @ b.ravel() / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs]))


def kept(rights: Sequence[Array], gots: Sequence[Array]) -> float:
    return float(np.mean(_rows(rights).argmax(axis=1) == _rows(gots).argmax(axis=1)))


def divergence(rights: Sequence[Array], gots: Sequence[Array]) -> float:
    p, q = (rows - np.logaddexp.reduce(rows, axis=1, keepdims=True) for rows in (_rows(rights), _rows(gots)))
    return float(np.mean(np.sum(np.exp(p) * (p - q), axis=1)))


def _rows(outputs: Sequence[Array]) -> Array:
    return np.concatenate([each.reshape(-1, each.shape[-1]) for each in outputs]).astype(np.float64)


@dataclass
class Subject:
    path: Path
    given: list[Feeds]
    """What the calibration and both rankings see."""
    others: list[Feeds]
    """What the rankings are scored on."""
    loss: Callable[[Sequence[Array], Sequence[Array]], float]
    loss_name: str
    lengths: tuple[int, int, int]
    int4: bool = False


def subject(name: str) -> Subject:
    if name == "minilm":
        path = real_inputs.minilm()
        given, others = real_inputs.tokenized(path, SENTENCES[:8], 4), real_inputs.tokenized(path, SENTENCES[8:], 4)
        return Subject(path, given, others, lambda *both: 1 - cosine(*both), "1 - cosine", (10, 20, 40))
    if name == "resnet18":
        given, others = real_inputs.photographs(9, seed=0), real_inputs.photographs(90, seed=1)
        return Subject(models.model_path(name), given, others, divergence, "divergence", (2, 4, 8))
    path = language_models.model_folders(["builder-smollm2-float32"])[0] / "model.onnx"
    texts = [" ".join(SENTENCES[start : start + 4]) for start in range(0, len(SENTENCES), 4)]
    sets = real_inputs.tokenized(path, texts, 1)
    return Subject(path, sets[:1], sets[1:], divergence, "divergence", (5, 20, 50), int4=True)


def outputs(path: Path, sets: Sequence[Feeds]) -> list[Array]:
    session = onnxruntime.InferenceSession(path)
    return [session.run(None, feeds)[0] for feeds in sets]


def quantize(case: Subject, excluded: Sequence[str], target: Path) -> Path:
    """With the quantisers' defaults, but for int4's usual blocks of 32."""
    if case.int4:
        from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

        quantizer = MatMulNBitsQuantizer(onnx.load(case.path), block_size=32, nodes_to_exclude=list(excluded))
        quantizer.process()
        onnx.save(quantizer.model.model, target)
        return target
    feeds = iter(case.given)
    reader = types.SimpleNamespace(get_next=lambda: next(feeds, None))
    quantization.quantize_static(onnx.load(case.path), target, reader, nodes_to_exclude=list(excluded))
    return target


def by_loss_debug(case: Subject, copy: Path, folder: Path) -> dict[str, list[str]]:
    model, original = onnx.load(case.path), folder / "original.onnx"
    onnx.save(model, original)  # The tool writes beside its input.
    activations = []
    for path in (copy, original):
        qdq_loss_debug.modify_model_output_intermediate_tensors(path, folder / "exposed.onnx")
        activations.append(qdq_loss_debug.collect_activations(str(folder / "exposed.onnx"), iter(case.given)))
    matches = {
        name: {"float": None, **match}
        for name, match in qdq_loss_debug.create_activation_matching(*activations).items()
    }
    with np.errstate(all="ignore"):
        errors = qdq_loss_debug.compute_activation_error(matches, _signal_to_noise)
        weights = qdq_loss_debug.compute_weight_error(qdq_loss_debug.create_weight_matching(str(original), str(copy)))
    figures = {"weights": weights}
    for key in ("qdq_err", "xmodel_err"):
        figures[key] = {name: each[key] for name, each in errors.items() if key in each}
        figures[f"{key} and weights"] = figures[key] | weights
    takes = {*quantization.registry.QLinearOpsRegistry, *quantization.registry.QDQRegistry}
    nodes = [node for node in model.graph.node if node.op_type in takes]
    return {key: _worst_first(nodes, figure) for key, figure in figures.items()}


def _signal_to_noise(*both: Sequence[Array]) -> float:
    """The tool's own, in float64, since a mask's square overflows float32."""
    wide = ([part.astype(np.float64) for part in side] for side in both)
    return float(qdq_loss_debug.compute_signal_to_quantization_noice_ratio(*wide))


def _worst_first(nodes: Sequence[onnx.NodeProto], decibels: dict[str, float]) -> list[str]:
    worst = {node.name: min(decibels.get(name, math.inf) for name in (*node.input, *node.output)) for node in nodes}
    return sorted((name for name in worst if worst[name] < math.inf), key=worst.__getitem__)


def by_weight_error(case: Subject, copy: Path) -> dict[str, list[str]]:
    original, quantized = onnx.load(case.path).graph, onnx.load(copy).graph
    weights = {weight.name: weight for weight in (*original.initializer, *quantized.initializer)}
    products = {node.output[0]: node for node in original.node}
    relative, absolute = {}, {}
    for node in (node for node in quantized.node if node.op_type == "MatMulNBits"):
        name = products[node.output[0]].input[1]
        right, codes, scales, zeros = (numpy_helper.to_array(weights[each]) for each in (name, *node.input[1:4]))
        codes, zeros = (np.stack([each & 15, each >> 4], axis=-1).reshape(len(codes), -1) for each in (codes, zeros))
        scales = scales.reshape(len(codes), -1, 1)
        steps = np.float32(codes).reshape(len(codes), -1, 32) - zeros[:, : scales.shape[1], None]
        error = np.linalg.norm((steps * scales).reshape(len(codes), -1)[:, : len(right)].T - right)
        relative[name], absolute[name] = float(-error / np.linalg.norm(right)), float(-error)
    nodes = [node for node in original.node if node.op_type == "MatMul"]
    return {"relative error": _worst_first(nodes, relative), "absolute error": _worst_first(nodes, absolute)}


def compare_rankings(name: str, folder: Path) -> list[tuple[int, float, float, str]]:
    """For no nodes and for each length: the loss with our list and with the peer's best, and which that is."""
    case = subject(name)
    rights, copy = outputs(case.path, case.others), quantize(case, [], folder / "whole.onnx")
    damage = lockstep.diff(case.path, copy, case.given, budget=3600).damage
    assert damage is not None
    ours = [node.name for node in damage.nodes]
    peers = by_weight_error(case, copy) if case.int4 else by_loss_debug(case, copy, folder)
    losses = {frozenset[str](): case.loss(rights, outputs(copy, case.others))}

    def loss(names: list[str]) -> float:
        if frozenset(names) not in losses:
            losses[frozenset(names)] = case.loss(
                rights, outputs(quantize(case, names, folder / "part.onnx"), case.others)
            )
        return losses[frozenset(names)]

    rows = []
    for length in (0, *case.lengths):
        best = min(peers, key=lambda key, length=length: loss(peers[key][:length]))
        rows.append((length, loss(ours[:length]), loss(peers[best][:length]), best if length else ""))
        print(
            f"| {name} | {case.loss_name} | {length} | {rows[-1][1]:.3g} | {rows[-1][2]:.3g} | {rows[-1][3]} |",
            flush=True,
        )
    return rows


@dataclass
class Reached:
    in_int8: int
    products: int
    given: float
    others: float
    seconds: float


def count_products(path: Path, op_type: str) -> tuple[int, int]:
    """Those whose weights are stored in int8, and all that have weights."""
    graph = onnx.load(path).graph
    stored = {weight.name: weight.data_type for weight in graph.initializer}
    stored |= {node.output[0]: stored.get(node.input[0]) for node in graph.node if node.op_type == "DequantizeLinear"}
    kinds = [kind for node in graph.node if node.op_type == op_type and (kind := stored.get(node.input[1]))]
    return kinds.count(onnx.TensorProto.INT8), len(kinds)


def search(name: str, folder: Path, seed: int = 0) -> Reached:
    """MiniLM's cosine, or the share of labels that ResNet-18 keeps, on the inputs that were given and on others."""
    if name == "minilm":
        path, measure, op_type, options = (
            real_inputs.minilm(),
            cosine,
            "MatMul",
            {"metric": "cosine", "max_error": 0.02},
        )
        texts = SENTENCES[8 * seed :] + SENTENCES[: 8 * seed]
        given, others = real_inputs.tokenized(path, texts[:8], 8), real_inputs.tokenized(path, texts[8:], 1)
    else:
        path, measure, op_type, options = models.model_path(name), kept, "Conv", {"metric": "top1", "max_error": 0.05}
        given, others = real_inputs.photographs(63, seed), real_inputs.photographs(270, seed + 100)
    started, target = time.monotonic(), folder / "int8.onnx"
    report = lockstep.precision(path, given, to="int8", output=target, **options)
    seconds = time.monotonic() - started
    assert report.written, str(report)
    scores = [measure(outputs(path, sets), outputs(target, sets)) for sets in (given, others)]
    reached = Reached(*count_products(target, op_type), *scores, seconds)
    print(
        f"| {name} | {seed} | {reached.in_int8} of {reached.products} {op_type}s | {reached.given:.3f} |"
        f" {reached.others:.3f} | {seconds:.0f} s |",
        flush=True,
    )
    return reached


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["search", "ranking"])
    parser.add_argument("models", nargs="*", help="minilm, resnet18 or, for the ranking, smollm2")
    parser.add_argument("--draws", type=int, default=2, help="how many choices of inputs each search is run on")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as folder:
        if args.part != "ranking":
            print("| Model | Draw | In int8 | On the given inputs | On others | Time |\n| --- |" + " ---: |" * 5)
            for name in args.models or ("minilm", "resnet18"):
                for seed in range(args.draws):
                    search(name, Path(folder), seed)
        if args.part != "search":
            print("\n| Model | Loss | Nodes left alone | Ours | The peer | Its best figure |")
            print("| --- | --- | ---: | ---: | ---: | --- |")
            for name in args.models or ("minilm", "resnet18", "smollm2"):
                compare_rankings(name, Path(folder))


if __name__ == "__main__":
    main()
