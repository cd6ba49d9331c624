"""Groups of centers, for `--probes`. A center belongs to the group whose center is nearest."""

from dataclasses import dataclass, replace

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.normalization import Normalization
from streamkm.data.blocks import BlockReader, sample_table
from streamkm.engines.cpu.cpu_engine import CpuEngine
from streamkm.engines.interface import Probing, first_labels
from streamkm.runtime.context import Runtime
from streamkm.runtime.progress import Progress
from streamkm.runtime.scratch import ScratchArray


def centers_as_rows(centers: Array, groups: int, runtime: Runtime) -> BlockReader:
    """This rank's share of them."""
    own, silent = runtime.comm.share(len(centers)), replace(runtime, progress=Progress())
    return BlockReader.over(
        sample_table(ScratchArray(centers[own.start : own.stop])), silent, groups
    )


def parents_of(centers: Array, group_centers: Array, runtime: Runtime) -> Array:
    """Collective."""
    blocks = centers_as_rows(centers, len(group_centers), runtime)
    blocks.revisited = False
    typical_rows = blocks.typical_rows(Normalization())
    nearest = CpuEngine(blocks, Normalization(), typical_rows).top_k(group_centers, 1)
    own = blocks.map(first_labels(nearest))
    return np.concatenate([part for parts in runtime.comm.allgather(own) for part in parts])


@dataclass(frozen=True)
class CenterGrouping:
    """The groups' own centers never move, so the centers alone decide each assignment."""

    probes: int
    group_centers: Array
    runtime: Runtime

    @property
    def leaves_out_any(self) -> bool:
        return self.probes < len(self.group_centers)

    def probing(self, centers: Array) -> Probing | None:
        """Collective."""
        if not self.leaves_out_any:
            return None
        parents = parents_of(centers, self.group_centers, self.runtime)
        used, parents = np.unique(parents, return_inverse=True)
        return Probing(min(self.probes, len(used)), self.group_centers[used], parents)
