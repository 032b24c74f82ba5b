"""Draws saved results: `python -m benchmarks.chart RESULTS.json CHART.svg`, where matplotlib is installed."""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from benchmarks.contenders import CONTENDERS
from benchmarks.report import TITLES
from benchmarks.timing import around, points
from benchmarks.workload import Json

# Mid-tones on no background read on a white page and on a black one.
INK = "#768390"
COLOURS = {
    "stateline": "#2f81f7",
    "first-release": "#2f81f7",
    "floor": INK,
    "langgraph": "#e5534b",
    "langgraph-delta": "#d9802e",
    "langgraph-transcript": "#8f6f4e",
    "pydantic-ai": "#12a8c9",
    "openai-agents": "#2da44e",
    "adk": "#a371f7",
    "burr": "#db61a2",
}
DASHED = ("first-release", "floor")
STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    "font.size": 10,
    "svg.hashsalt": "stateline",  # The same results give the same file.
}


def draw(results: Json, path: Path) -> None:
    runs = results["turns"]
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(5.4 * len(runs), 4.6), layout="constrained")
        [panels] = figure.subplots(1, len(runs), sharey=True, squeeze=False)
        ends = [
            _plot(panel, TITLES[name], run) for panel, (name, run) in zip(panels, runs.items(), strict=True)
        ]
        panels[0].set_ylabel("Milliseconds per turn (log scale, lower is better)")
        for panel, last in zip(panels, ends, strict=True):
            _label(panel, last)
        figure.savefig(
            path,
            transparent=True,
            metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None,
        )


def _plot(panel: Axes, title: str, run: Json) -> dict[str, float]:
    """Returns where each line ends."""
    turns, ends = points(run["turns"]), {}
    for name, row in run["contenders"].items():
        if name == "encrypted":  # Its line would lie on Stateline's.
            continue
        times = [around(row["each_turn_ms"], turn) for turn in turns]
        width, dashes = 2.8 if name == "stateline" else 1.5, "--" if name in DASHED else "-"
        panel.plot(turns, times, color=COLOURS[name], linewidth=width, linestyle=dashes)
        ends[name] = times[-1]
    panel.set(yscale="log", xlim=(0, run["turns"]), xlabel="Turn")
    panel.set_title(title, loc="left", weight="bold")
    panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    panel.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    panel.yaxis.set_major_formatter(FuncFormatter(lambda ms, _: f"{ms:,g}"))
    panel.yaxis.set_minor_locator(NullLocator())
    panel.tick_params(axis="y", length=0, labelleft=True)
    panel.grid(axis="y", color=INK, alpha=0.25, linewidth=0.6)
    panel.spines[["top", "right", "left"]].set_visible(False)
    return ends


def _label(panel: Axes, ends: dict[str, float]) -> None:
    """Names each line at its end, moving a name down if it would touch the one above."""
    low, high = panel.get_ylim()
    gap, ceiling = (high / low) ** 0.048, high
    for name, ms in sorted(ends.items(), key=lambda end: -end[1]):
        height = min(ms, ceiling)
        panel.text(
            1.02,
            height,
            f"{CONTENDERS[name].label}  {ms:,.{0 if ms >= 10 else 1}f}",
            transform=panel.get_yaxis_transform(),
            color=COLOURS[name],
            weight="bold" if name == "stateline" else "normal",
            verticalalignment="center",
        )
        ceiling = height / gap


if __name__ == "__main__":
    draw(json.loads(Path(sys.argv[1]).read_text()), Path(sys.argv[2]))
