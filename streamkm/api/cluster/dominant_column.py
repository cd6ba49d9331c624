"""Noticing that one column's units decide the clusters."""

from collections.abc import Sequence

import numpy as np

from streamkm.data.dataset import Dataset

PLACES, RUN = 8, 32  # Few places, since each may cost a chunk.
WIDEST = 1024
NEARLY_ALL = 0.95


def dominant_column(data: Dataset, names: Sequence[str] | None) -> str | None:
    """A message, if one column of several has nearly all the variance of a sample."""
    normalization = data.config.normalization
    if not 2 <= data.width <= WIDEST or normalization.unit_length or normalization.mean is not None:
        return None
    indices = np.arange(PLACES)[:, None] * data.count // PLACES + np.arange(RUN)
    rows = data.rows_at(np.unique(indices[indices < data.count]))
    if len(rows := rows[np.isfinite(rows).all(axis=1)]) < 2:
        return None
    variances = rows.var(axis=0)
    at, least = int(variances.argmax()), NEARLY_ALL if data.width > 2 else 0.99
    if not variances[at] > least * variances.sum():
        return None
    return (
        f"Column {repr(names[at]) if names else at + 1} holds nearly all the variance, so it alone "
        "decides the clusters. To let all columns count alike, pass `--normalize standard`."
    )
