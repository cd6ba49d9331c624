"""The settings that sparse rows cannot meet as they are."""

from streamkm.core.arrays import MAX_COLUMNS
from streamkm.core.settings import LabelOptions
from streamkm.jobs.model import Model
from streamkm.storage.table import Table
from streamkm.storage.table_views import dense_for


def suited(table: Table, options: LabelOptions, model: Model | None = None) -> Table:
    """The table, made dense if these options or this model need that."""
    if options.probes:
        return dense_for(table, "--probes")
    if options.missing == "mean" or (model and model.fill is not None):
        return dense_for(table, "`--missing mean`")
    if model:
        is_centered = not model.normalization.keeps_zeros
    else:  # Centering does not move distances, but it does move directions.
        is_centered = vars(options)["normalize"] == "standard" and vars(options)["spherical"]
    return dense_for(table, "Centering", MAX_COLUMNS) if is_centered else table
