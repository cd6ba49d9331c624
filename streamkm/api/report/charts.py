"""The report's charts, each as the text of an SVG file."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator, NullFormatter

from streamkm.api.report.label_map import LabelMap
from streamkm.api.report.projection import Projection
from streamkm.api.report.silhouette_estimate import SilhouetteEstimate
from streamkm.core.arrays import Array
from streamkm.core.messages import printable, rounded

NAMED_CLUSTERS = 30  # More than these cannot each have a bar and a number.
INK, MUTED, ACCENT, MARK = "#1c2430", "#5d6878", "#2f6db5", "#d1495b"
# Strong colours first. Grey is left out, since it reads as "no cluster".
PALETTE = [
    to_hex(colormaps["tab20"](at))
    for at in (*range(0, 20, 2), *range(1, 20, 2))
    if at not in (14, 15)
]
STYLE: dict[str, Any] = {
    "svg.fonttype": "none",  # The browser has the glyphs of more scripts than matplotlib has.
    "svg.hashsalt": "streamkm",
    "text.parse_math": False,  # A dollar sign in a name is a dollar sign.
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5ccd6",
    "axes.labelcolor": MUTED,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f4",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
}


def colour(cluster: int) -> str:
    return PALETTE[cluster % len(PALETTE)]


def heat(deviations: float) -> str:
    """Red above the mean and blue below it, and always light enough for dark text."""
    return to_hex(colormaps["RdBu_r"](0.5 + 0.3 * np.tanh(deviations / 1.5)))


def render(draw: Callable[..., None], *values: Any) -> bytes:
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure, svg = Figure((5.4, 3.7), layout="constrained"), io.BytesIO()
        draw(figure.add_subplot(), *values)
        figure.savefig(svg, format="svg", dpi=180, metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def loss(axes: Axes, history: Array) -> None:
    axes.plot(history, color=ACCENT, marker="o" if len(history) <= 40 else "", markersize=4)
    axes.set(xlabel="Iteration", ylabel="Sum of squared distances")
    _count_along(axes.xaxis)
    _log_if_wide(axes, history)


def sizes(axes: Axes, counts: Array) -> None:
    if len(counts) <= NAMED_CLUSTERS:
        _bars(axes, counts)
    else:
        ranked = np.sort(counts)[::-1]
        axes.plot(np.arange(1, len(ranked) + 1), ranked, color=ACCENT, drawstyle="steps-mid")
        axes.set(xlabel="Clusters, from the largest to the smallest", ylim=(0, None))
    axes.set_ylabel("Rows")
    _count_along(axes.yaxis)
    if len(counts) > NAMED_CLUSTERS:
        _log_if_wide(axes, counts[counts > 0])


def plane(axes: Axes, projection: Projection, counts: Array) -> None:
    used = np.flatnonzero(counts)
    if len(projection.points):
        # In the order of the clusters, the last one would cover the others.
        order = np.random.default_rng(0).permutation(len(projection.labels))
        points, labels = projection.points[order], projection.labels[order]
        areas = np.clip(6000 / len(points), 7, 30)
    else:
        points, labels = projection.centers[used], used
        areas = 3 + min(400, 12_000 / len(counts)) * counts[used] / max(counts.max(), 1)
    colours = [*map(colour, labels.tolist())]
    axes.scatter(points[:, 0], points[:, 1], areas, colours, alpha=0.7, lw=0, rasterized=True)
    if len(counts) <= NAMED_CLUSTERS:
        font: dict[str, Any] = {"color": INK, "weight": "bold", "ha": "center", "va": "center"}
        halo = withStroke(linewidth=2.5, foreground="white")
        # Among its rows, where a center of unit length would not be.
        for cluster in np.unique(labels):
            x, y = np.median(points[labels == cluster], axis=0)
            axes.text(x, y, str(cluster), path_effects=[halo], **font)
    across, up = (printable(name)[:60] for name in projection.axes)
    axes.set(xlabel=across, ylabel=up)
    axes.margins(0.08)
    if up == "Cluster":
        _count_along(axes.yaxis)


def label_map(axes: Axes, found: LabelMap) -> None:
    colours = to_rgba_array(PALETTE)[found.labels % len(PALETTE)]
    colours[found.labels < 0] = 0
    axes.imshow(colours, interpolation="none")
    down, across = (printable(name)[:60] for name in found.axes)
    axes.set(xlabel=across, ylabel=down, xticks=[], yticks=[])


def silhouette(axes: Axes, estimate: SilhouetteEstimate) -> None:
    mean: dict[str, Any] = {"color": INK, "linestyle": "--", "linewidth": 1}
    mean["label"] = f"Mean of all rows, {estimate.mean:.2f}"
    if estimate.by_cluster is not None and len(estimate.by_cluster) <= NAMED_CLUSTERS:
        _bars(axes, np.nan_to_num(estimate.by_cluster))
        axes.axhline(estimate.mean, **mean)
        lowest, highest = axes.get_ylim()
        axes.set(ylabel="Mean silhouette", ylim=(min(lowest, 0), max(1.2 * highest, 0.1)))
    else:
        shares = estimate.weights / estimate.weights.sum()
        axes.hist(estimate.scores, 50, range=(-1, 1), weights=shares, color=ACCENT, rwidth=0.9)
        axes.axvline(estimate.mean, **mean)
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        axes.set(xlabel="Silhouette", ylabel="Rows")
    axes.legend(loc="upper left")


def candidates(axes: Axes, tried: Sequence[dict[str, Any]], figure: str) -> None:
    """The loss or the silhouette by k."""
    ks, values, chosen = (np.array([one[key] for one in tried]) for key in ("k", figure, "chosen"))
    axes.plot(ks, values, "o-", color=ACCENT, markersize=4)
    ring: dict[str, Any] = {"color": MARK, "markersize": 12, "fillstyle": "none", "mew": 2}
    axes.plot(ks[chosen], values[chosen], "o", label=f"Chosen: k = {ks[chosen][0]}", **ring)
    if np.diff(ks).max() > 4 * np.diff(ks).min():
        axes.set_xscale("log")
    ticks = ks[:: -(-len(ks) // 12)]
    axes.set_xticks(ticks, [*map(str, ticks)])
    axes.minorticks_off()
    axes.set(xlabel="k", ylabel=figure.capitalize())
    axes.margins(0.08)
    axes.legend(markerscale=0.7)


def _bars(axes: Axes, heights: Array) -> None:
    clusters = range(len(heights))
    axes.bar(clusters, heights, 0.7, color=[*map(colour, clusters)])
    axes.set_xticks(clusters[:: 1 + len(clusters) // 21])
    axes.set_xlabel("Cluster")
    axes.grid(False, axis="x")


def _count_along(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    axis.set_major_formatter(lambda value, _: f"{round(value):,}")


def _log_if_wide(axes: Axes, values: Array) -> None:
    if len(values) and values.max() > 100 * values.min() > 0:
        axes.set_ylim(values.min() / 2, values.max() * 2)
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(lambda value, _: rounded(value))
        axes.yaxis.set_minor_formatter(NullFormatter())
