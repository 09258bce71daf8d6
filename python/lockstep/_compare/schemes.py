"""The ways to quantise: which of ONNX Runtime's quantisers, and with which arguments."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lockstep._model.outline import Node, Outline
from lockstep.errors import LockstepError

METHODS = ("static", "dynamic", "weights")
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_FIRST_OPSET_WITH_AXIS = 13  # Of DequantizeLinear. The quantiser would write an invalid model for an older one.
_BLOCK_SIZES = (16, 32, 64, 128, 256)


@dataclass(frozen=True)
class Scheme:
    """The arguments of `lockstep.precision` that choose how to quantise."""

    to: str
    method: str | None = None
    op_types: Sequence[str] | None = None
    per_tensor: bool = False
    reduce_range: bool = False
    block_size: int | None = None

    def __post_init__(self) -> None:
        given = [name for name, value in vars(self).items() if name != "to" and value not in (None, False)]
        if not self.quantizes:
            if given:
                raise LockstepError(f"{_flag(given[0])} is for int8 and int4, not for {self.to}")
            return
        if self.method is not None and self.method not in METHODS:
            raise LockstepError(f"the method must be static, dynamic or weights, not '{self.method}'")
        if self.to == "int4" and self.tool != "weights":
            raise LockstepError(f"int4 is for the weights alone: drop --method {self.method}, or use --to int8")
        foreign = {"op_types", "per_tensor", "reduce_range"} if self.tool == "weights" else {"block_size"}
        if wrong := foreign.intersection(given):
            raise LockstepError(f"{_flag(min(wrong))} does not go with the method '{self.tool}'")
        if self.block_size is not None and self.block_size not in _BLOCK_SIZES:
            raise LockstepError(f"the block size must be a power of two from 16 to 256, not {self.block_size}")
        if isinstance(self.op_types, str) or not all(isinstance(name, str) and name for name in self.op_types or ()):
            raise LockstepError(f"op_types must be a list of operators, such as Conv and MatMul, not {self.op_types!r}")

    @property
    def quantizes(self) -> bool:
        return self.to in ("int8", "int4")

    @property
    def tool(self) -> str:
        return self.method or ("weights" if self.to == "int4" else "static")

    def options(self, outline: Outline) -> dict[str, Any]:
        """The quantiser's keywords, but for the nodes to exclude."""
        if self.tool == "weights":
            return {"block_size": self.block_size or 32} | ({"bits": 8} if self.to == "int8" else {})
        op_types = list(self.op_types or (_worth_quantizing(outline) if self.tool == "static" else ()))
        has_bodies = self.tool == "dynamic" and any(map(outline.bodies, outline.nodes))
        options = {
            "op_types_to_quantize": op_types,
            "per_channel": not self.per_tensor and not self.lacks_channels(outline),
            "reduce_range": self.reduce_range,
            "extra_options": has_bodies and {"EnableSubgraph": True},
        }
        return {key: value for key, value in options.items() if value}

    def lacks_channels(self, outline: Outline) -> bool:
        """Whether the model's opset denies its weights the scale for each channel that they would otherwise get."""
        opset = outline.model.opsets.get("", _FIRST_OPSET_WITH_AXIS)
        return self.tool == "static" and not self.per_tensor and opset < _FIRST_OPSET_WITH_AXIS

    def names_to_exclude(self, outline: Outline, nodes: Iterable[Node]) -> Iterator[str]:
        """What the quantiser calls these nodes. One with subgraphs stands for the nodes in them."""
        for node in nodes:
            bodies = [body for attribute, body in outline.bodies(node).items() if attribute]
            for body in bodies:
                yield from self.names_to_exclude(body, (each for each in body.nodes if _may_have_weights(body, each)))
            if not bodies:
                # quantize_dynamic splits a Gemm before it looks at the list.
                yield f"{node.name}_MatMul" if (self.tool, node.op_type) == ("dynamic", "Gemm") else node.name


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def _may_have_weights(outline: Outline, node: Node) -> bool:
    """Whether it is of a kind that the quantisers rewrite within a subgraph."""
    kinds = (*_PRODUCTS, "Attention", "LSTM", "Gather", "EmbedLayerNormalization")
    return node.op_type in kinds or bool(outline.bodies(node))


def _worth_quantizing(outline: Outline) -> list[str]:
    """No list for a convolutional network, which stays in integers from one Conv to the next if all is quantised.

    A transformer goes back to floats around each product anyway, so quantising its other nodes would only add error.
    """
    counts = Counter(node.op_type for node in outline.nodes)
    is_convolutional = counts["Conv"] + counts["ConvTranspose"] > counts["MatMul"] + counts["Gemm"]
    return [] if is_convolutional else [name for name in _PRODUCTS if counts[name]]
