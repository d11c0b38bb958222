"""Draws the output of `compare.py --json`, with a panel for each file.

python benches/compare.py text --json > text.json
python benches/compare.py tokens --json > tokens.json
python benches/chart.py text.json tokens.json
"""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

OURS, PEERS = "#1f6feb", "#9aa4af"
# Text stays text, and fixed ids keep the file the same while the figures are.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "arrowfeed", "font.size": 9, "font.sans-serif": ["DejaVu Sans"]}


def draw(axes: Axes, report: dict[str, Any]) -> None:
    # Only the first epoch of a cold run is cold.
    column, what = ("first", "first epoch, cold page cache") if report["cold"] else ("steady", "later epochs")
    rates = {name: result[column] for name, result in report["results"].items() if "error" not in result}
    names = sorted(rates, key=rates.__getitem__)
    colours = [OURS if name.startswith("arrowfeed") else PEERS for name in names]
    bars = axes.barh(names, [rates[name] for name in names], color=colours, height=0.7)
    axes.bar_label(bars, [EngFormatter(places=1)(rates[name]) for name in names], padding=3)
    axes.set_title(f"{report['workload']}: {report['unit']}/s, {what}", loc="left", fontweight="bold")
    axes.margins(x=0.12, y=0.02)
    axes.set_xticks([])
    axes.tick_params(left=False)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reports", nargs="+", type=Path)
    parser.add_argument("--output", type=Path, default=Path(__file__).parent.parent / "docs" / "performance.svg")
    options = parser.parse_args()

    reports = [json.loads(path.read_text()) for path in options.reports]
    heights = [len(report["results"]) for report in reports]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(8, 0.24 * sum(heights) + 0.45 * len(reports)), layout="constrained")
        panels = figure.subplots(len(reports), squeeze=False, height_ratios=heights)
        for axes, report in zip(panels.flat, reports, strict=True):
            draw(axes, report)
        figure.savefig(options.output, format="svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
