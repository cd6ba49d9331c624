"""Filling in the report's template. The page holds no script, and refers to no other file."""

from base64 import b64encode
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from streamkm.api.report import charts
from streamkm.api.report.cluster_summary import ClusterSummary, RowsByCluster
from streamkm.api.report.label_map import LabelMap
from streamkm.api.report.projection import Projection
from streamkm.api.report.silhouette_estimate import SilhouetteEstimate
from streamkm.api.run import Run
from streamkm.core.messages import counted, printable, rounded


@dataclass(frozen=True)
class ReportData:
    run: Run
    summary: ClusterSummary
    projection: Projection
    silhouette: SilhouetteEstimate | None
    label_map: LabelMap | None
    notice: str | None  # What is lacking, and how to get it.


def write_page(file: BinaryIO, found: ReportData) -> None:
    def examples(picks: RowsByCluster, cluster: int) -> list[tuple[str, float]]:
        own = picks.of(cluster)
        names = (found.summary.names[row] for row in picks.rows[own].tolist())
        return list(zip(names, picks.distances[own].tolist(), strict=True))

    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"rounded": rounded, "counted": counted, "grouped": "{:,}".format}
    sizes = found.run.sizes
    page = environment.get_template("page.html").generate(
        **vars(found),
        **found.run.summary(),
        charts=charts,
        svg=lambda *drawing: b64encode(charts.render(*drawing)).decode(),
        examples=examples,
        sources=[Path(path).name for path in found.run.attributes.source or ()],
        by_size=np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)].tolist(),
    )
    file.writelines(part.encode() for part in page)
