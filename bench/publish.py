"""Put the figures from `bench/engine.py --json FILE` into docs/performance.md, and draw its plot."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from engine import print_tables

PAGE = Path(__file__).resolve().parents[1] / "docs" / "performance.md"
MARK = "<!-- bench/publish.py writes the rest. -->\n\n"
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="of two rows for the same measurement, the later counts")
    lines = parser.parse_args().figures.read_text().splitlines()
    rows = list({(row["model"], row["threads"], row["table"]): row for row in map(json.loads, lines)}.values())
    plot(rows, PAGE.with_suffix(".svg"))
    with contextlib.redirect_stdout(io.StringIO()) as tables:
        print_tables(rows)
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + tables.getvalue().rstrip() + "\n")


if __name__ == "__main__":
    main()
