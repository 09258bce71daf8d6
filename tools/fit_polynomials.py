"""Prints the polynomials and split constants of src/simd/vector_math-inl.h, each with its largest error."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mpmath as mp

Real = Any  # mpmath has no type hints.
Curve = Callable[[Real], Real]

POINTS = 80


def fit(name: str, f: Curve, low: float, high: float, degree: int, weight: Curve | None = None) -> None:
    """Minimises the largest of weight * |error| by Lawson's reweighted least squares. By default it is relative."""
    middle, radius = (mp.mpf(high) + low) / 2, (mp.mpf(high) - low) / 2
    xs = [middle + radius * mp.cos(mp.pi * (i + 0.5) / POINTS) for i in range(POINTS)]
    ys = [f(x) for x in xs]
    scales = [weight(x) if weight else 1 / abs(y) for x, y in zip(xs, ys, strict=True)]
    rows = [[s * x**k for k in range(degree + 1)] for x, s in zip(xs, scales, strict=True)]
    targets = [s * y for y, s in zip(ys, scales, strict=True)]
    emphasis = [mp.mpf(1)] * POINTS
    for _ in range(12 if degree < 12 else 2):
        a = mp.matrix([[mp.sqrt(e) * v for v in row] for e, row in zip(emphasis, rows, strict=True)])
        b = mp.matrix([mp.sqrt(e) * t for e, t in zip(emphasis, targets, strict=True)])
        coefficients = list(mp.lu_solve(a.T * a, a.T * b))
        errors = [abs(mp.fdot(row, coefficients) - t) for row, t in zip(rows, targets, strict=True)]
        emphasis = [e * error / max(errors) for e, error in zip(emphasis, errors, strict=True)]
    digits = 9 if name.endswith("32") else 17
    print(f"{name} ({float(max(errors)):.1e}):", ", ".join(f"{float(c):.{digits}g}" for c in coefficients))


def split(name: str, value: Real, bits: int, pieces: int) -> None:
    """Writes a constant as a sum in which all but the last piece have `bits` bits."""
    parts = []
    for _ in range(pieces - 1):
        with mp.workprec(bits):
            parts.append(+value)
        value -= parts[-1]
    print(f"{name}:", ", ".join(repr(float(part)) for part in [*parts, value]))


def normal_tail(a: Real) -> Real:
    return mp.erfc(a / mp.sqrt(2)) / 2


def scaled_tail(z: Real) -> Real:
    a = 5 * (1 + z) / (1 - z)
    return normal_tail(a) * mp.exp(a * a / 2) * (a + 5)


def main() -> None:
    mp.mp.dps = 60
    root = mp.sqrt
    for bits, exp, log, sin, erf in ((32, 4, 2, 4, 6), (64, 10, 6, 7, 12)):
        fit(f"exp{bits}", lambda r: (mp.expm1(r) - r) / r**2, -0.3468, 0.3468, exp, abs)
        fit(f"log{bits}", lambda z: (2 * mp.atanh(root(z)) / root(z) - 2) / z, 0, 0.02944, log, abs)
        fit(f"sin{bits}", lambda z: (mp.sin(root(z)) / root(z) - 1) / z, 0, 2.47, sin, abs)
        fit(f"erf{bits}", lambda z: mp.erf(root(z)) / root(z) - 1, 0, 1, erf, lambda _: 1)
    fit("exp2_32", lambda r: (2**r - 1) / r, -0.5, 0.5, 4, abs)
    fit("tail32", lambda a: mp.log(normal_tail(a), 2), 0, 6, 9, lambda a: normal_tail(a) * (1 + a) + 1e-6)
    fit("tail64", scaled_tail, -1, 0.78, 21)
    split("ln2_32", mp.log(2), 15, 2)
    split("ln2_64", mp.log(2), 40, 2)
    split("pi32", +mp.pi, 12, 4)
    split("pi64", +mp.pi, 32, 4)


if __name__ == "__main__":
    main()
