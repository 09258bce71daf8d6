"""ONNX Runtime's mixtures of experts, and its other operators on weights that are quantised in blocks."""

from __future__ import annotations

import math
from typing import Any

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder, Value
from lockstep.fuzzing.elements import FLOAT, FLOAT16, INT32, INT64, UINT8
from lockstep.fuzzing.operators._grids import scales
from lockstep.fuzzing.registry import contrib


def _bytes(b: Builder, *shape: int) -> Value:
    return b.tensor(UINT8, shape, 0.9, full_range=True)


def _packed(count: int, bits: int) -> int:
    return math.ceil(count * bits / 8)


def _activation(b: Builder) -> dict[str, Any]:
    name = b.pick((None, "relu", "gelu", "silu", "identity", "swiglu", "swiglu", "swiglu"))
    if name != "swiglu":
        return {"activation_type": name}
    return {
        "activation_type": name,
        "swiglu_fusion": b.mostly(1, 2, rate=0.05),
        "activation_alpha": b.maybe(b.real(0.5, 2)),
        "activation_beta": b.maybe(b.real(-1, 1)),
        "swiglu_limit": b.maybe(b.real(0.5, 7)),
    }


@contrib("MoE", "QMoE", weight=1)
def mixture_of_experts(b: Builder) -> None:
    element, quantized, options = b.element((FLOAT, FLOAT16)), b.op == "QMoE", _activation(b)
    bits, block = b.pick((2, 4, 4, 8)), b.maybe(b.pick((16, 32, 64)), 0.6 * quantized)
    unit = block or (8 if quantized else 1)
    hidden, inner = (unit * (b.integer(1, 3) if quantized else b.size(longest=65)) for _ in range(2))
    count, rows = b.integer(1, 8), b.shape((1, 2), empty=0, most=9)
    scores = (math.prod(rows), count)
    inputs: list[Value | None] = [
        b.tensor(element, (*rows, hidden), 0.05, low=-2, high=2),
        b.tensor(element, scores, 0.05, whole=b.chance(0.1), low=-3, high=3),
    ]
    zeros: list[Value | None] = []
    has_zeros = b.chance(0.3)
    for n, k in ((inner * (2 if "swiglu_fusion" in options else 1), hidden), (hidden, inner)):
        if quantized:
            steps = scales(b, element, (count, n, k // block) if block else (count, n), 2 ** (2 - bits) / k**0.5)
            inputs += [_bytes(b, count, n, _packed(k, bits)), b.given(steps, 0.9)]
            packed = (n, _packed(k // block, bits)) if block else (_packed(n, bits),)
            zeros.append(_bytes(b, count, *packed) if has_zeros else None)
        else:
            inputs.append(b.weights(element, (count, n, k), low=-2 / k**0.5, high=2 / k**0.5))
        inputs.append(b.weights(element, (count, n), low=-1, high=1) if b.chance() else None)
    if quantized:
        mixing = b.tensor(element, scores, positive=True) if b.chance(0.2) else None
        inputs += [None, None, None, *zeros, None, mixing]
        options |= {"expert_weight_bits": bits, "block_size": block, "accuracy_level": b.maybe(4, 0.15)}
    b.node(*inputs, k=b.integer(1, min(count, 4)), normalize_routing_weights=b.mostly(1, 0, None, rate=0.3), **options)


@contrib("MatMulNBits", weight=1)
def matmul_nbits(b: Builder) -> None:
    element, bits, block = b.element((FLOAT, FLOAT16)), b.pick((2, 4, 4, 4, 8)), b.pick((16, 32, 32, 64, 128))
    k, n = b.pick((block * b.integer(1, 3), b.size(long=0.8, longest=257))), b.size(long=0.4, longest=65)
    blocks = math.ceil(k / block)
    zeros = None
    if b.chance(0.4):
        zeros = _bytes(b, n, _packed(blocks, bits))
    elif b.chance(0.15):
        zeros = b.weights(element, (n, blocks), low=0, high=2**bits - 1)
    b.node(
        b.tensor(element, (*b.shape((1, 2), empty=0, most=40), k), 0.05),
        _bytes(b, n, blocks, _packed(block, bits)),
        b.given(scales(b, element, (n, blocks), 2.0**-bits), 0.9),
        zeros,
        None,
        b.weights(element, (n,)) if b.chance(0.3) else None,
        K=k,
        N=n,
        bits=bits,
        block_size=block,
        accuracy_level=b.pick((None, 0, 1, 4)),
    )


@contrib("MatMulBnb4")
def matmul_bnb4(b: Builder) -> None:
    k, n, block = b.size(long=0.6, longest=129), b.size(long=0.3, longest=65), b.pick((16, 32, 64, 128))
    transposed = b.mostly(None, 0, 1, rate=0.4)
    b.node(
        b.tensor(FLOAT, (*b.shape((1, 2), empty=0, most=40), n if transposed == 0 else k), 0.05),
        _bytes(b, _packed(k * n, 4)),
        b.weights(FLOAT, (math.ceil(k * n / block),), positive=True),
        K=k,
        N=n,
        block_size=block,
        quant_type=b.integer(0, 1),
        transB=transposed,
    )


@contrib("GatherBlockQuantized", weight=1)
def gather_block_quantized(b: Builder) -> None:
    narrow_floats = (elements.FLOAT8E4M3FN, elements.FLOAT8E5M2, elements.FLOAT4E2M1)
    kind, block = b.pick((UINT8, UINT8, elements.INT4, elements.UINT4, b.pick(narrow_floats))), b.pick((16, 32, 128))
    shape = list(b.shape((2, 3), empty=0, most=30))
    rank, bits = len(shape), b.pick((2, 4, 8)) if kind == UINT8 else 4
    gathered, quantized = (0, rank - 1) if kind == UINT8 else b.integers(2, 0, rank - 1)
    shape[quantized] = b.pick((block * b.integer(1, 3), 4 * b.integer(1, 20)))
    blocks = [math.ceil(size / block) if axis == quantized else size for axis, size in enumerate(shape)]

    def codes(sizes: list[int]) -> Value:
        stored = [*sizes[:-1], _packed(sizes[-1], bits)] if kind == UINT8 else sizes
        return b.constant(b.values(kind, stored, full_range=True))

    if kind in narrow_floats:
        blocks = [size if axis == quantized else b.mostly(size, 1) for axis, size in enumerate(blocks)]
    indices = b.indices(b.shape((0, 2), most=12), shape[gathered] + b.mostly(0, 2), element=b.pick((INT32, INT64)))
    b.opsets[""] = max(b.opsets[""], 23)  # For an IR version that has the narrow types.
    b.node(
        codes(shape),
        b.given(indices),
        b.constant(scales(b, b.element((FLOAT, FLOAT16)), tuple(blocks), 0.1)),
        codes(blocks) if kind not in narrow_floats and b.chance() else None,
        bits=bits,
        block_size=block,
        gather_axis=b.spelled(gathered, rank),
        quantize_axis=b.spelled(quantized, rank),
    )
