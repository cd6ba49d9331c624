"""Draws the README's chart from the table of default settings in docs/performance.md: chart.py"""

import re
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[2] / "docs"
TITLES = {
    "narrow": "4M × 16 Gaussians",
    "sift": "SIFT",
    "fashion": "Fashion-MNIST",
    "tokens": "Word embeddings",
}
MARKS = {
    "streamkm": {"label": "streamkm", "color": "#1f5fbf", "marker": "o", "s": 110},
    "`--effort low`": {"label": "streamkm --effort low", "color": "#8fb4e8", "marker": "o"},
    "e-means": {"label": "faiss e-means", "color": "#d9622b", "marker": "D"},
    "faiss": {"label": "faiss k-means", "color": "#555d68", "marker": "s"},
    "SuperKMeans": {"label": "SuperKMeans", "color": "#9aa3ad", "marker": "^"},
}


def read_table() -> dict[str, dict[str, str]]:
    section = (DOCS / "performance.md").read_text().split("## Default settings")[1]
    names, _, *rows = (
        [cell.strip() for cell in row.strip("|").split("|")]
        for row in re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()
    )
    return {row[0]: dict(zip(names[1:], row[1:], strict=True)) for row in rows}


def draw(axes: Axes, case: str, cells: dict[str, str]) -> None:
    for library, cell in cells.items():
        seconds, loss = cell.split(" s, ")
        excess = float(loss.replace("−", "-")[:-1]) if loss.endswith("%") else 0
        axes.scatter(float(seconds), excess, zorder=2, **{"s": 55} | MARKS[library])
    workload, k = case.replace("`", "").split(", ")
    axes.set_title(f"{TITLES[workload]}, k = {k}", loc="left", fontsize=11)
    axes.set_xscale("log")
    axes.margins(0.12)
    axes.xaxis.set_major_locator(mpl.ticker.LogLocator(subs=(1, 3)))
    axes.xaxis.set_major_formatter("{x:g} s")
    axes.xaxis.set_minor_formatter("")
    axes.yaxis.set_major_formatter("{x:g}%")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#e8ebee")


if __name__ == "__main__":
    figure = Figure(figsize=(10, 5.6), layout="constrained")
    for panel, row in zip(figure.subplots(2, 3).flat, read_table().items(), strict=True):
        draw(panel, *row)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.supxlabel("Time on two cores, labels included. Left and low is better.", fontsize=11)
    figure.supylabel("Loss above streamkm's", fontsize=11)
    figure.savefig(DOCS / "defaults.png", dpi=120, metadata={"Software": None})
