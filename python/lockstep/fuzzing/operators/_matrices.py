"""The shapes of matrix products."""

from __future__ import annotations

from lockstep.fuzzing.builder import Builder, Shape


def product_sizes(b: Builder, empty: float = 0.04) -> tuple[int, int, int]:
    """M, K and N: mostly tiny, and now and then past the tiles and panels of a blocked kernel."""
    if b.chance(0.06):
        return b.size(long=0.7, longest=65), b.size(long=1, longest=513), b.size(long=0.8, longest=129)
    sizes = [b.size(long=0.12, longest=65) for _ in range(3)]
    if b.chance(empty):
        sizes[b.integer(0, 2)] = 0
    return sizes[0], sizes[1], sizes[2]


def matmul_shapes(b: Builder, empty: float = 0.04) -> tuple[Shape, Shape]:
    """Those of two operands of numpy's matmul, with batches that broadcast, and vectors."""
    m, k, n = product_sizes(b, empty)
    batch = tuple(b.integers(b.pick((0, 0, 1, 1, 2, 3)), 1, 3)) if m * k * n < 20_000 else ()
    left, right = b.partners(2, batch)
    return (k,) if b.chance(0.1) else (*left, m, k), (k,) if b.chance(0.1) else (*right, k, n)
