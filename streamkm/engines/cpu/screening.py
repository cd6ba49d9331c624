"""One rank's codes and working space, and the search for the nearest few centers with them."""

from functools import partial

import numpy as np

from streamkm.core.arrays import Array, round_up
from streamkm.core.normalization import Normalization
from streamkm.engines.cpu.caches import LARGEST_GROUP, CodesCache, bounds_shape, tile_length
from streamkm.engines.cpu.center_groups import distinct_centers
from streamkm.engines.cpu.direct_centers import NO_LEADS, direct_centers
from streamkm.engines.cpu.packed_centers import GroupedCenters, PackedCenters, as_exact
from streamkm.engines.cpu.quantizer_choice import int8_pays, make_quantizer, origin_and_unit
from streamkm.engines.cpu.workspace import Workspace
from streamkm.engines.interface import (
    Block,
    Labeller,
    Probing,
    RowSource,
    TopK,
    above_floor,
    first_labels,
)
from streamkm.kernels.cpu.direct import DirectCenters
from streamkm.kernels.cpu.quantize import PANEL

MOST_GROUPS = 4  # For a single pass. Each costs a bound for every row of a block.


class Screening:
    def __init__(self, rows: RowSource, normalization: Normalization, typical_rows: Array) -> None:
        self.rows, self._normalization, self._typical_rows = rows, normalization, typical_rows
        self.origin_and_unit = origin_and_unit(typical_rows)
        self._use_codes(is_int8=False)

    def choose_codes(self, centers: Array, screened: float) -> None:
        """16 bits or 8, whichever is faster if that share of the pairs is screened."""
        centers = centers[:, : self.rows.width]
        is_int8 = int8_pays(self.codes.quantizer, self._typical_rows, centers, screened)
        if is_int8 != self.codes.quantizer.is_int8:
            self._use_codes(is_int8)

    def top_k(
        self, centers: Array, m: int, probing: Probing | None, prices: Array | None = None
    ) -> TopK:
        exact = as_exact(centers)
        if m == 1 and not probing and prices is None and (label := self._labeller(exact)):
            return partial(self._nearest, label, exact)
        return self._ranking(exact, m, probing, prices)

    def labeller(self, centers: Array) -> Labeller:
        exact = as_exact(centers)
        return self._labeller(exact) or first_labels(self._ranking(exact, 1))

    def _ranking(
        self, exact: Array, m: int, probing: Probing | None = None, prices: Array | None = None
    ) -> TopK:
        if probing:
            self.choose_codes(exact, probing.probes / len(probing.group_centers))
        else:
            if not self.rows.revisited and m == 1 and prices is not None:
                self.choose_codes(exact, screened=1.0)
            self.codes.allocate()
        workspace, quantizer = self.workspace, self.codes.quantizer
        packed = GroupedCenters(quantizer, exact, probing and probing.parents)
        if prices is not None:
            packed.charge(above_floor(prices))
        groups = probing and GroupedCenters(quantizer, as_exact(probing.group_centers))

        def ranked(block: Block, limits: Array | None) -> tuple[Array, Array]:
            labels, squared = _places(len(block.stored), m, limits)
            if probing and groups:
                probed, distances = _places(len(block.stored), probing.probes, None)
                workspace.probe(block, groups, probed, distances, packed, labels, squared)
            else:
                workspace.top_k(block, packed, labels, squared)
            return labels, squared

        return ranked

    def _labeller(self, exact: Array) -> Labeller | None:
        """For centers that the rows meet once, unless ranking them is quicker."""
        if direct := direct_centers(self.codes.quantizer, exact, self.rows.width, "once"):
            return partial(self._label_directly, direct)
        if self.rows.revisited:
            return None
        self.choose_codes(exact, screened=1.0)
        # 8 bits leave most rows with several candidates, which a ranking has at hand.
        if self.codes.quantizer.is_int8 or len(exact) > MOST_GROUPS * LARGEST_GROUP:
            return None
        members = distinct_centers(exact)
        size = min(round_up(len(members), PANEL), LARGEST_GROUP)
        (packed := PackedCenters(self.codes.quantizer, len(exact), members, size)).place(exact)
        return partial(self._label_by_codes, packed)

    def _label_directly(self, direct: DirectCenters, block: Block) -> Array:
        labels = np.empty(len(block.stored), np.int32)
        self.workspace.label_directly(direct, block, labels, NO_LEADS)
        return labels

    def _label_by_codes(self, packed: PackedCenters, block: Block) -> Array:
        labels = np.full(len(block.stored), -1, np.int32)
        shape = bounds_shape(len(labels), tile_length(packed.quantizer), len(packed.groups.drift))
        bounds = np.empty(shape, np.float32)
        self.workspace.label(block, packed, labels, bounds, fresh=True)
        return labels

    def _nearest(
        self, label: Labeller, exact: Array, block: Block, limits: Array | None
    ) -> tuple[Array, Array]:
        labels, squared = label(block), np.empty(len(block.stored))
        self.workspace.measure(block, exact, labels, squared)
        if limits is not None:
            beyond = squared >= limits
            labels[beyond], squared[beyond] = -1, np.nan
        return labels[:, None], squared[:, None]

    def _use_codes(self, is_int8: bool) -> None:
        self.codes: CodesCache = CodesCache(
            self.rows, make_quantizer(*self.origin_and_unit, is_int8)
        )
        self.workspace = Workspace(self._normalization, self.codes.quantizer, self.codes)


def _places(count: int, m: int, limits: Array | None) -> tuple[Array, Array]:
    squared = np.empty((count, m))
    squared[:] = np.inf if limits is None else limits[:, None]
    return np.full((count, m), -1, np.int32), squared
