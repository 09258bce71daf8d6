"""Times tree ensembles against ONNX Runtime, on one row and on a large batch."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import lockstep

FEATURES = 20
TREES = 100


def train() -> dict[str, onnx.ModelProto]:
    """Fits each library's default kind of ensemble to one seeded, noisy problem."""
    import lightgbm
    import onnxmltools
    import skl2onnx
    import xgboost
    from onnxmltools.convert.common.data_types import FloatTensorType
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    random = np.random.default_rng(0)
    x = random.normal(size=(4000, FEATURES)).astype(np.float32)
    y = np.sin(2 * x) @ random.normal(size=FEATURES) + x[:, 0] * x[:, 1] + random.normal(size=len(x))
    classes = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    types = [("X", FloatTensorType([None, FEATURES]))]
    forest = {"n_estimators": TREES, "max_features": "sqrt", "random_state": 0}
    light = {"n_estimators": TREES, "verbose": -1, "n_jobs": 1}
    boosted = {"n_estimators": TREES, "n_jobs": 1}
    return {
        "forest-depth-6": skl2onnx.to_onnx(RandomForestRegressor(max_depth=6, **forest).fit(x, y), x[:1]),
        "forest-depth-12": skl2onnx.to_onnx(RandomForestRegressor(max_depth=12, **forest).fit(x, y), x[:1]),
        "forest-3-classes": skl2onnx.to_onnx(
            RandomForestClassifier(**forest).fit(x, classes), x[:1], options={"zipmap": False}
        ),
        "lightgbm": onnxmltools.convert_lightgbm(lightgbm.LGBMRegressor(**light).fit(x, y), initial_types=types),
        "lightgbm-3-classes": onnxmltools.convert_lightgbm(
            lightgbm.LGBMClassifier(**light).fit(x, classes), initial_types=types, zipmap=False
        ),
        "xgboost": onnxmltools.convert_xgboost(xgboost.XGBRegressor(**boosted).fit(x, y), initial_types=types),
        "xgboost-2-classes": onnxmltools.convert_xgboost(
            xgboost.XGBClassifier(**boosted).fit(x, y > 0), initial_types=types
        ),
    }


def models(folder: Path) -> list[Path]:
    if not any(folder.glob("*.onnx")):
        folder.mkdir(parents=True, exist_ok=True)
        for name, model in train().items():
            onnx.save(model, folder / f"{name}.onnx")
    return sorted(folder.glob("*.onnx"))


def median_times(runs: list[Callable[..., object]], batches: list[np.ndarray], rounds: int) -> list[float]:
    """Seconds per batch for each of `runs`, which take turns."""
    times: list[list[float]] = [[] for _ in runs]
    feeds = [{"X": batch} for batch in batches]
    for _ in range(rounds + 1):
        for run, spent in zip(runs, times, strict=True):
            start = time.perf_counter()
            for feed in feeds:
                run(feed)
            spent.append((time.perf_counter() - start) / len(feeds))
    return [statistics.median(spent[1:]) for spent in times]


def compare(path: Path, threads: int, x: np.ndarray, rounds: int) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Between its runs, its idle workers would otherwise spin on the cores that are being timed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    evaluator = lockstep.Evaluator(str(path), threads=threads)
    runs: list[Callable[..., object]] = [partial(session.run, None), partial(evaluator.run, None)]
    # Single rows differ, since a repeated one would teach the branch predictor its paths.
    for batches in ([x], [row[None] for row in x[:300]]):
        theirs, ours = median_times(runs, batches, rounds)
        times = f"{theirs * 1e6:16,.1f} {ours * 1e6:12,.1f} {theirs / ours:8.1f}x"
        print(f"{path.stem:20} {threads:7} {len(batches[0]):7,} {times}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--models", type=Path, default=Path("build/bench/trees"), help="where trained models are kept")
    arguments = parser.parse_args()
    x = np.random.default_rng(1).normal(size=(arguments.rows, FEATURES)).astype(np.float32)
    print(f"{'model':20} threads    rows  onnxruntime, us lockstep, us  speed-up")
    for path in models(arguments.models):
        for threads in arguments.threads:
            compare(path, threads, x, arguments.rounds)


if __name__ == "__main__":
    main()
