"""Seeded data, and real models fitted to it, for the tests of the ai.onnx.ml operators."""

import numpy as np

import lockstep

FEATURES = 6


def table(rows, seed, missing=0.0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, FEATURES)).astype(np.float32)
    x[:, 5] = random.integers(0, 7, rows)  # A category.
    x[random.random(x.shape) < missing] = np.nan
    return x


def target(x, classes=None):
    known = np.nan_to_num(x.astype(np.float64), nan=1.5)
    y = known[:, 0] + known[:, 1] * known[:, 2] + 2 * (known[:, 5] % 3 == 1)
    y += np.random.default_rng(0).normal(size=len(y)) / 2
    return y if classes is None else np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))


def in_both_precisions(model, feeds):
    return [lockstep.Evaluator(model, exact=exact).run(None, feeds) for exact in (False, True)]
