"""Filling in the report's template. The page holds no script, and refers to no other file."""

from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from streamkm.api.report import charts
from streamkm.api.report.cluster_summary import LISTED_CLUSTERS, ClusterSummary, RowsByCluster
from streamkm.api.report.column_profiles import ColumnProfiles
from streamkm.api.report.label_map import LabelMap
from streamkm.api.report.nearest_clusters import NearestClusters
from streamkm.api.report.other_columns import OtherColumns
from streamkm.api.report.projection import Projection
from streamkm.api.report.silhouette_estimate import SilhouetteEstimate
from streamkm.api.run import Run
from streamkm.api.top_terms import top_terms
from streamkm.core.arrays import Array
from streamkm.core.messages import counted, printable, rounded


@dataclass(frozen=True)
class ReportData:
    run: Run
    centers: Array  # See `DenseView`.
    summary: ClusterSummary
    projection: Projection
    silhouette: SilhouetteEstimate | None
    label_map: LabelMap | None
    profiles: ColumnProfiles | None
    others: OtherColumns | None
    notice: str | None  # What is lacking, and how to get it.


def write_page(file: BinaryIO, found: ReportData) -> None:
    texts = found.others.texts if found.others else {}

    def examples(picks: RowsByCluster, cluster: int) -> list[tuple[str, float, str]]:
        own = picks.of(cluster)
        pairs = zip(picks.rows[own].tolist(), picks.distances[own].tolist(), strict=True)
        return [
            (found.summary.names[row], distance, " ".join(texts.get(row, "").split()))
            for row, distance in pairs
        ]

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"rounded": rounded, "counted": counted, "grouped": "{:,}".format}
    sizes, terms = found.run.sizes, top_terms(found.run)
    has_traits = found.profiles or terms
    by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist()
    page = environment.get_template("page.html").generate(
        **vars(found),
        **found.run.summary(),
        charts=charts,
        svg=lambda *drawing: b64encode(charts.render(*drawing)).decode(),
        examples=examples,
        has_texts=bool(texts),
        terms=terms,
        nearest=None if has_traits or len(by_size) < 3 else NearestClusters(sizes, found.centers),
        listed_clusters=LISTED_CLUSTERS,
        sources=[Path(path).name for path in found.run.attributes.source or ()],
        by_size=by_size,
    )
    file.writelines(part.encode() for part in page)
