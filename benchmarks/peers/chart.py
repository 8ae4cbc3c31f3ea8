"""Draws a result file: python chart.py RESULT.json CHART.svg. Needs matplotlib."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

PANELS = (
    ("extraction", "events_per_second", "Search, then add with extraction", "events/s"),
    ("trivial", "events_per_second", "Search, then add, with a trivial embedder", "events/s"),
    ("server", "cpu_ms_per_event", "CPU time on a server and embedded (less is better)", "ms an event"),
    ("empty", "events_per_second", "An empty action", "events/s"),
    ("prompt", "characters_per_text", "Prompt size per added text (less is better)", "characters"),
)


def main(result: str, chart: str) -> None:
    rows = json.loads(Path(result).read_text())["rows"]
    panels = [panel for panel in PANELS if rows.get(panel[0], {}).get("ratios")]
    if not panels:
        print("These rows have no chart.")
        return
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "flink-memory", "font.size": 10})
    bars = [len(rows[panel[0]]["systems"]) for panel in panels]
    figure = Figure((8, 0.32 * sum(bars) + 0.55 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=bars)
    for (row, measure, title, unit), (axes,) in zip(panels, grid, strict=True):
        values = {name: figures[measure] for name, figures in rows[row]["systems"].items()}
        colours = ["#1f6fb2" if name.startswith("ours") else "#a0a6ad" for name in values]
        drawn = axes.barh(
            [name.replace("ours", "flink-memory") for name in values], values.values(), color=colours
        )
        axes.bar_label(
            drawn, [f"{value:,.{int(value < 10)}f} {unit}" for value in values.values()], padding=4
        )
        axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
        axes.set(xticks=[], xlim=(0, 1.3 * max(values.values())))
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(chart, metadata={"Date": None})
    print(f"Wrote {chart}")


if __name__ == "__main__":
    main(*sys.argv[1:])
