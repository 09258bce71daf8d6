"""Matrix products, Einsum and Det."""

from __future__ import annotations

import string

import numpy as np

from lockstep.fuzzing import elements
from lockstep.fuzzing.builder import Builder
from lockstep.fuzzing.operators._matrices import matmul_shapes, product_sizes
from lockstep.fuzzing.registry import recipe


@recipe("MatMul", weight=2)
def matmul(b: Builder) -> None:
    element = b.type("T")
    left, right = matmul_shapes(b)
    b.node(b.tensor(element, left), b.tensor(element, right, 0.5))


@recipe("Gemm", weight=2)
def gemm(b: Builder) -> None:
    element = b.type("T")
    m, k, n = product_sizes(b)
    trans_a, trans_b = b.flag(), b.flag()
    left, result = [k, m] if trans_a else [m, k], [m, n]
    if b.version >= 29 and b.chance():
        batch = b.integers(b.integer(1, 2), 1, 3)
        left, result = ([k], [n]) if b.chance(0.3) else (batch + left, batch + result)
    addend = b.narrower(result) if b.version >= 7 else b.pick(((m, n), (n,)))
    factors = (1.0, 2.0, 3.0, 0.0) if elements.is_integer(element) else (1.0, 0.0, -1.0, 0.5, b.real(-2, 2))
    b.node(
        b.tensor(element, left),
        b.tensor(element, (n, k) if trans_b else (k, n), 0.5),
        b.tensor(element, addend, 0.5) if b.version < 11 or b.chance(0.7) else None,
        transA=trans_a,
        transB=trans_b,
        alpha=b.maybe(b.pick(factors)),
        beta=b.maybe(b.pick(factors)),
        broadcast=1 if b.has("broadcast") else None,
    )


@recipe("GroupedMatMul")
def grouped_matmul(b: Builder) -> None:
    element, groups, trans_b = b.type("T"), b.integer(1, 4), b.flag()
    m, k, n = product_sizes(b)
    b.node(
        b.tensor(element, (m, k)),
        b.weights(element, (groups, n, k) if trans_b else (groups, k, n)),
        b.given(b.indices((m, b.mostly(2, 0, 1, 3, rate=0.5)), groups, negative=False, element=b.type("Tind"))),
        b.weights(element, (groups, n)) if b.chance() else None,
        transB=trans_b,
    )


@recipe("Einsum", weight=2)
def einsum(b: Builder) -> None:
    element = b.type("T")
    letters = b.sample(string.ascii_letters if b.chance(0.2) else string.ascii_lowercase, b.integer(1, 5))
    sizes = {letter: b.integer(1, 4) for letter in letters}
    narrow = element in (elements.INT8, elements.UINT8, elements.INT16, elements.UINT16, elements.FLOAT16)
    reach = 1 if narrow else 3
    if not narrow:
        sizes[letters[0]] = 0 if b.chance(0.02) else b.size(long=0.15, longest=65)
    count = b.weighted({1: 3, 2: 6, 3: 2, 4: 0.3})
    # Wherever an ellipsis appears it stands for as many axes, whose sizes broadcast.
    batch = b.integers(b.integer(0, 2), 1, 3) if b.chance(0.3) else None
    terms, operands = [], []
    for _ in range(count):
        term = b.sample(letters, b.integer(0 if b.chance(0.1) else 1, min(4, len(letters))))
        if term and b.chance(0.15):
            term.insert(b.integer(0, len(term)), b.pick(term))
        shape = [sizes[letter] for letter in term]
        if batch is not None and b.chance(0.8):
            at = b.mostly(0, len(term), b.integer(0, len(term)), rate=0.5)
            term.insert(at, "...")
            shape[at:at] = [b.mostly(size, 1) for size in batch]
        terms.append(term)
        operands.append(b.tensor(element, shape, low=-reach, high=reach))
    equation = ",".join("".join(term) for term in terms)
    if b.chance(0.75) or not equation:
        used = [letter for letter in letters if letter in equation]
        kept = b.sample(used, b.integer(0, len(used)))
        if "..." in equation:
            kept.insert(b.mostly(0, len(kept), b.integer(0, len(kept)), rate=0.5), "...")
        equation += "->" + "".join(kept)
    b.node(*operands, equation=equation.replace(",", ", ").replace("->", " -> ") if b.chance(0.15) else equation)


@recipe("Det")
def det(b: Builder) -> None:
    size = b.size(1, 5, longest=17)
    shape = (*b.shape((0, 2), most=8), size, size)
    # Well conditioned, with the large elements off the diagonal so that elimination has to pivot.
    matrices = b.rng.uniform(-1, 1, shape) / size + np.eye(size)[b.permutation(size)] * b.pick((1.5, -1.25))
    b.node(b.given(elements.array(matrices, b.type("T"))))
