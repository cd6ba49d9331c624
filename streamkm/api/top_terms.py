"""What sets a cluster of sparse rows apart: the columns in which it most exceeds all rows."""

import numpy as np

from streamkm.api.run import Run

TERMS = 10


class TopTerms:
    def __init__(self, run: Run) -> None:
        self._centers, self._names = run.centers, run.attributes.column_names or []
        self._overall = np.einsum("i,ij", run.sizes / max(run.sizes.sum(), 1), run.centers)

    def of(self, cluster: int) -> list[str]:
        columns = np.flatnonzero(self._centers[cluster] > self._overall)
        excess = self._centers[cluster, columns] - self._overall[columns]
        return [self._names[at] for at in columns[np.argsort(-excess, kind="stable")[:TERMS]]]


def top_terms(run: Run) -> TopTerms | None:
    """If the rows were sparse, and their columns have names."""
    return TopTerms(run) if run.attributes.sparse and run.attributes.column_names else None
