"""How a check's time and memory grow: with the weights, the image, the number of nodes, a Loop's trips and the
generated sets; and on language models, which need the exporters that tools/language_models.py names.

python bench/scale.py                       # everything; needs 12 GB of disk under $TMPDIR
python bench/scale.py nodes trips --runtime lockstep
"""

from __future__ import annotations

import argparse
import functools
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tools"))

import language_models
import large_models
import models
from large_models import Cost, cost_of_check


def row(name: str, cost: Cost, *more: str) -> None:
    cells = [name, cost.verdict, f"{cost.seconds:.1f}", f"{cost.peak_bytes / 1e6:.0f}", *more]
    print("|", " | ".join(cells), "|", flush=True)


def weights(runtime: str) -> None:
    print("| model | verdict | time (s) | peak (MB) | weights (MB) | ratio | without the runtime |")
    print("| --- | --- |" + " ---: |" * 5)
    for name, write in large_models.HEAVY.items():
        with tempfile.TemporaryDirectory() as folder:
            path = write(Path(folder))
            size = large_models.weight_bytes(path)
            cost = cost_of_check(path, runtime)
        row(name, cost, f"{size / 1e6:.0f}", f"{cost.peak_bytes / size:.2f}", f"{cost.own_peak_bytes / size:.2f}")


def language(names: list[str], flags: list[str], runtime: str) -> None:
    print("| model | verdict | time (s) | peak (MB) | on disk (MB) |\n| --- | --- |" + " ---: |" * 3)
    for name, folder in zip(names, language_models.model_folders(names), strict=True):
        size = sum(file.stat().st_size for file in folder.glob("model.onnx*"))
        row(name, cost_of_check(folder / "model.onnx", runtime, *flags), f"{size / 1e6:.0f}")


def sets(runtime: str) -> None:
    print("| model | verdict | time (s) | peak (MB) | --quick (s) | ratio |\n| --- | --- |" + " ---: |" * 4)
    for name in ("minilm", "resnet50", "distilgpt2", "whisper-tiny-encoder"):
        quick, cost = (cost_of_check(models.model_path(name), runtime, *flags) for flags in (["--quick"], []))
        row(name, cost, f"{quick.seconds:.1f}", f"{cost.seconds / quick.seconds:.2f}")


def image(runtime: str) -> None:
    print("| model | verdict | time (s) | peak (MB) | without the runtime |\n| --- | --- |" + " ---: |" * 3)
    with tempfile.TemporaryDirectory() as folder:
        cost = cost_of_check(large_models.image_network(Path(folder)), runtime, "--inputs", f"{folder}/inputs.npz")
    row("a 4K image", cost, f"{cost.own_peak_bytes / 1e6:.0f}")


def growth(what: str, runtime: str) -> None:
    write, sizes = large_models.GROWING[what]
    print(f"| {what} | verdict | time (s) | peak (MB) |\n| ---: | --- |" + " ---: |" * 2)
    for size in sizes:
        with tempfile.TemporaryDirectory() as folder:
            row(f"{size:,}", cost_of_check(write(Path(folder), size), runtime))


def main() -> None:
    prompt = ["--prompt", "The capital of France is", "--steps", "4"]
    tables = {
        "weights": weights,
        "sets": sets,
        "image": image,
        "smollm2": functools.partial(language, language_models.SMOLLM2, prompt),
        "billions": functools.partial(language, language_models.LARGE, []),
    }
    tables |= {what: functools.partial(growth, what) for what in large_models.GROWING}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(tables))
    parser.add_argument("--runtime", default="onnxruntime")
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(tables):
        parser.error(f"there is no table '{unknown.pop()}'")
    for table in arguments.tables or tables:
        tables[table](arguments.runtime)
        print()


if __name__ == "__main__":
    main()
