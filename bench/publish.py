"""Put the figures from `bench/engine.py --json FILE` into docs/performance.md, and draw its plot.

A table for which the file has no figures stays as it is.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from engine import BASELINE, OTHER_PEER
from timing import milliseconds
from workloads import models as large_models

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
STYLES = {"native": ("#1f6fb2", "o"), "exact": ("#c4601a", "s")}


def plot(rows: list[dict[str, Any]], picture: Path) -> None:
    latest = {(row["model"], row["threads"]): row["figures"] for row in rows if row["table"] == "latency"}
    models = list(dict.fromkeys(model for model, _ in latest))
    counts = sorted({threads for _, threads in latest})

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure, panels = plt.subplots(
        1,
        len(counts),
        sharex=True,
        sharey=True,
        squeeze=False,
        figsize=(9, 1.2 + 0.22 * len(models)),
        layout="constrained",
    )
    for panel, threads in zip(panels[0], counts, strict=True):
        measured = [(i, latest[model, threads]) for i, model in enumerate(models) if (model, threads) in latest]
        for runtime, (colour, marker) in STYLES.items():
            ratios = {i: times[runtime] / times["onnxruntime"] for i, times in measured if runtime in times}
            panel.plot(list(ratios.values()), list(ratios), marker, color=colour, label=runtime)
        panel.axvline(1, color="black", linewidth=1)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:.2g}")
        panel.grid(color="#e4e4e4")
        panel.set(
            title=f"{threads} thread{'s' * (threads > 1)}", xlabel="time relative to ONNX Runtime (left is faster)"
        )
    panels[0, 0].set_yticks(range(len(models)), models)
    panels[0, 0].invert_yaxis()
    panels[0, -1].legend(loc="lower right")
    figure.savefig(picture, metadata={"Date": None})


def shown(row: dict[str, Any]) -> dict[str, float]:
    """A row's figures, and for a run one more, whose ratio to ONNX Runtime's is ours to the faster peer's."""
    figures: dict[str, float] = row["figures"]
    if row["table"] != "latency" or "native" not in figures:
        return figures
    faster = min(figures[name] for name in (BASELINE, OTHER_PEER) if name in figures)
    return figures | {"native to the faster": figures["native"] / faster * figures[BASELINE]}


def table(rows: list[dict[str, Any]]) -> str:
    """One kind of measurement as Markdown. Most small models count only in the means, which keeps it short."""
    unit, show = ("MB", "{:.0f}".format) if rows[0]["table"] == "memory" else ("ms", milliseconds)
    figures = {(row["model"], row["threads"], name): value for row in rows for name, value in shown(row).items()}
    columns = sorted(dict.fromkeys(key[1:] for key in figures), key=lambda column: (column[0], column[1] != BASELINE))

    def cell(models: list[str], threads: int, name: str) -> str:
        measured = [model for model in models if (model, threads, name) in figures]
        if name == BASELINE:
            return show(figures[measured[0], threads, name]) if len(models) == len(measured) == 1 else ""
        ratios = [figures[model, threads, name] / figures[model, threads, BASELINE] for model in measured]
        return f"{statistics.geometric_mean(ratios):.2f}" if ratios else ""

    def heading(threads: int, name: str) -> str:
        return f"ONNX Runtime, {threads} thread{'s' * (threads > 1)} ({unit})" if name == BASELINE else name

    models = list(dict.fromkeys(row["model"] for row in rows if row["group"] == "models"))
    small = [model for model in models if model not in large_models.MODELS]
    groups = {model: [model] for model in models if model not in small}
    slow = [model for model in small if figures.get((model, 1, BASELINE), 0) > 1e-3 and rows[0]["table"] == "latency"]
    groups |= {model: [model] for model in slow}
    if rest := [model for model in small if model not in slow]:
        groups[f"{len(rest)} small models"] = rest
    groups[f"**all {len(models)}**"] = models
    groups |= {row["model"]: [row["model"]] for row in rows if row["group"] != "models"}

    lines = [["Model", *(heading(*column) for column in columns)], ["---", *["---:"] * len(columns)]]
    lines += [[label, *(cell(members, *column) for column in columns)] for label, members in groups.items()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="of two rows for the same measurement, the later counts")
    lines = parser.parse_args().figures.read_text().splitlines()
    latest = {(row["model"], row["threads"], row["table"]): row for row in map(json.loads, lines)}
    rows = [row for row in latest.values() if BASELINE in row["figures"]]

    page = PAGE.read_text()
    for kind in dict.fromkeys(row["table"] for row in rows):
        mark = f"<!-- bench/publish.py writes the table: {kind} -->\n\n"
        before, after = page.split(mark)
        page = before + mark + table([row for row in rows if row["table"] == kind]) + re.sub(r"^(\|.*\n)*", "", after)
        if kind == "latency":
            plot(rows, PAGE.with_suffix(".svg"))
    PAGE.write_text(page)


if __name__ == "__main__":
    main()
