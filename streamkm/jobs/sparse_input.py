"""The settings that sparse rows cannot meet as they are."""

from streamkm.core.settings import LabelOptions
from streamkm.jobs.model import Model
from streamkm.storage.table import Table
from streamkm.storage.table_views import dense_for


def suited(table: Table, options: LabelOptions, model: Model | None = None) -> Table:
    """The table, made dense if these options or this model need that."""
    is_standard = getattr(options, "normalize", None) == "standard" and not model
    needs = {
        "--probes": options.probes,
        "`--missing mean`": options.missing == "mean" or (model and model.fill is not None),
        "--spherical with `--normalize standard`": is_standard and vars(options)["spherical"],
        "A run that has centered its rows": model and not model.normalization.keeps_zeros,
    }
    purpose = next((purpose for purpose, is_needed in needs.items() if is_needed), None)
    return dense_for(table, purpose) if purpose else table
