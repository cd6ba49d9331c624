"""Dividing k centers into about √k groups, by the default search."""

from collections import deque

from streamkm.core.arrays import Array
from streamkm.core.normalization import Normalization
from streamkm.core.settings import Settings
from streamkm.data.dataset import Dataset, DatasetConfig
from streamkm.data.probing import centers_as_rows
from streamkm.engines.cpu.cpu_engine import CpuEngine
from streamkm.kmeans.init.auto.driver import SearchDriver
from streamkm.kmeans.init.auto.schedule import group_count
from streamkm.runtime.context import Runtime


def find_groups(centers: Array, runtime: Runtime) -> Array:
    """The groups' centers, which depend on nothing but these. Collective."""
    runtime.progress.begin("grouping the centers")
    count = group_count(len(centers))
    # The search takes no exact sums, so any magnitudes will do.
    config = DatasetConfig(count, Normalization(), False, (1.0, 1.0), CpuEngine)
    rows = Dataset(centers_as_rows(centers, count, runtime), config, None)
    driver = SearchDriver(rows, [count], Settings())
    deque(driver.search(None, resumable=False), 0)
    return driver.centers()


def probe(
    data: Dataset, probes: int | None, centers: Array, known: Array | None = None
) -> Array | None:
    """If there are `probes`, have the rows use groups of these centers, and return the groups."""
    if not probes:
        return None
    group_centers = find_groups(centers, data.blocks.runtime) if known is None else known
    data.probe(probes, group_centers)
    return group_centers
