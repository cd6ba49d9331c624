"""The report's tables."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from streamkm.base.arrays import Array
from streamkm.jobs.report.census import Census, Picks
from streamkm.jobs.report.charts import PALETTE
from streamkm.jobs.report.markup import number, tag

PAGE = 100  # Clusters in one table.
EXTREMES = 5


@dataclass(frozen=True)
class Clusters:
    sizes: Array
    census: Census
    silhouettes: Array | None

    def listing(self) -> Iterator[Element]:
        """Few clusters make one table. Many are folded away, below the largest and smallest."""
        k = len(self.sizes)
        if k <= PAGE:
            yield self._table(range(k))
            return
        ranked = np.argsort(-self.sizes, kind="stable")[: np.count_nonzero(self.sizes)].tolist()
        yield from (tag("h3", "The largest"), self._table(ranked[:EXTREMES]))
        yield from (tag("h3", "The smallest"), self._table(ranked[::-1][:EXTREMES]))
        yield tag("h3", f"All {k:,}, by number")
        pages = (range(first, min(first + PAGE, k)) for first in range(0, k, PAGE))
        folded = (
            tag("details", tag("summary", f"{page[0]}–{page[-1]}"), self._table(page))
            for page in pages
        )
        yield tag("div", *folded, class_="pages")

    def _table(self, clusters: Iterable[int]) -> Element:
        scored = ["Silhouette"] * (self.silhouettes is not None)
        heads = ["Cluster", "Rows", "Share", "Radius", *scored, "Most typical", "Most outlying"]
        total = max(int(self.sizes.sum()), 1)
        return _table(heads, (self._row(cluster, total) for cluster in clusters), "clusters")

    def _row(self, cluster: int, total: int) -> Element:
        size = int(self.sizes[cluster])
        figures = [
            f"{size:,}",
            f"{number(100 * size / total, 3)}%",
            number(self.census.radii[cluster]),
        ]
        if self.silhouettes is not None:
            figures.append(f"{self.silhouettes[cluster]:.2f}" if size else number(None))
        return tag(
            "tr",
            tag("th", str(cluster), class_=f"c{cluster % len(PALETTE)}"),
            *(tag("td", figure) for figure in figures),
            self._examples(self.census.typical, cluster),
            self._examples(self.census.outlying, cluster),
        )

    def _examples(self, picks: Picks, cluster: int) -> Element:
        own = picks.of(cluster)
        pairs = zip(picks.rows[own].tolist(), picks.distances[own].tolist(), strict=True)
        lines = [
            tag("div", tag("bdi", self.census.names[row]), " ", tag("small", number(distance)))
            for row, distance in pairs
        ]
        return tag("td", *lines) if lines else tag("td", "empty")


def candidates(tried: Sequence[dict[str, Any]]) -> Element:
    def row(candidate: dict[str, Any]) -> Element:
        figures = [str(candidate["k"]), str(candidate["start"]), number(candidate["loss"], 6)]
        figures += [number(candidate["silhouette"], 3), "chosen" * candidate["chosen"]]
        marked = {"class_": "chosen"} if candidate["chosen"] else {}
        return tag("tr", *(tag("td", figure) for figure in figures), **marked)

    return _table(["k", "Start", "Loss", "Silhouette", ""], map(row, tried), "candidates")


def _table(heads: Sequence[str], rows: Iterable[Element], kind: str) -> Element:
    head = tag("thead", tag("tr", *(tag("th", text) for text in heads)))
    return tag("div", tag("table", head, tag("tbody", *rows), class_=kind), class_="card")
