"""Meeting the limits at the least cost, by a min-cost flow among the rows near a border."""

import numpy as np

from streamkm.core.arrays import Array, stable_order
from streamkm.core.size_limits import SizeLimits
from streamkm.data.limits.candidate_lists import CandidateLists
from streamkm.data.limits.margins import Margins
from streamkm.kernels.limits.borders import Candidates
from streamkm.kernels.limits.flow import Network, Paths, push_rows
from streamkm.runtime.memory_plan import most_border_rows

SPARE, LEAST_TAKEN = 2, 4  # A border gives so many rows for each that must cross, and these more.
FEW_LEFT = 12  # Rows out of place for each cluster. More are worth better prices.
OTHERS = 256  # Rows for each cluster, that are taken if those near the borders do not suffice.
MOVED = 16  # Sampled rows for each cluster. The error of the prices falls with its square root.
MOST_VISITS = 1 << 27  # Of the rows' candidates. Very many equal rows could take far more.


def refine_prices(lists: CandidateLists, margins: Margins, limits: SizeLimits) -> Margins:
    """By flows on ever finer samples. Ascent stalls where many rows are equal, and flows do not."""
    k = len(margins.sizes)
    while (errors := margins.errors(limits)).sum() > FEW_LEFT * k:
        left = int(errors.sum())
        for reach in (1, 4, 32):
            wanted = reach * SPARE * (errors + left // k)
            rows, step = lists.sample_near_borders(margins, wanted, left // (MOVED * k) + 1)
            _, prices, is_met = least_cost_flow(rows, margins, limits, step)
            if not is_met:
                continue
            found = lists.choose(prices)
            if found.errors(limits).sum() < 0.8 * left:
                break
            lists.choose(margins.prices)
        else:
            break
        margins = found
    return margins


def repair(
    lists: CandidateLists, margins: Margins, limits: SizeLimits, takes_all: bool
) -> tuple[Array, Array]:
    """Changes the labels. Returns the prices, and the sizes, which may still miss the limits."""
    k, sizes = len(margins.sizes), margins.sizes
    errors = margins.errors(limits)
    if not errors.any():
        return margins.prices, sizes
    for reach in (1, 8):
        wanted = reach * (SPARE * (errors + errors.sum() // k) + LEAST_TAKEN)
        shortage = 3 * wanted.sum() // most_border_rows(k)
        wanted = -(-wanted // (shortage + 1))
        others = min(OTHERS * k, most_border_rows(k) // 4) * (reach > 1 or shortage > 0)
        numbers, rows = (
            lists.everything() if takes_all else lists.near_borders(margins, wanted, others)
        )
        labels, prices, is_met = least_cost_flow(rows, margins, limits)
        if is_met or takes_all or shortage:
            break
    lists.relabel(numbers, labels)
    after, before = (np.bincount(one[one >= 0], minlength=k) for one in (labels, rows.labels))
    # The flow's prices suit only the rows that it has seen.
    return prices if takes_all and is_met else margins.prices, sizes + after - before


def least_cost_flow(
    rows: Candidates, margins: Margins, limits: SizeLimits, step: int = 1
) -> tuple[Array, Array, bool]:
    """The rows' new labels, the prices, and whether they suffice. A row stands for `step` rows."""
    quotas, prices = limits.quotas(margins.sizes, margins.prices), np.append(margins.prices, 0)
    # Rounding the running sums keeps the total. The sink has the rest.
    excess = np.diff((np.cumsum([0, *(margins.sizes - quotas)]) + step // 2) // step, append=0)
    room = np.stack([limits.upper - quotas, quotas - limits.lower]) // step
    nodes, flat = len(prices), rows.centers.ravel()
    starts = np.bincount(flat + 1, minlength=nodes).cumsum()
    slots = (rows.centers == rows.labels[:, None]).argmax(axis=1).astype(np.int32)
    network = Network(*rows[:2], slots, stable_order(flat), starts, prices, excess, room)
    lengths, links = np.empty((2, nodes + 1)), np.empty((3, nodes), int)
    paths = Paths._make([*lengths, *links, np.empty(2 * nodes + 2, int)])
    # A node gets one path a search. The sink may need many, and gets them in one of the directions.
    for _ in range(MOST_VISITS // (len(flat) + nodes) + 50):
        if not (excess.any() and push_rows(network, 1, paths) + push_rows(network, -1, paths)):
            break
    # Rounding may have given a price to a cluster that is not at its limit.
    lowest, highest = np.where(room[::-1] > 0, 0, [[-np.inf], [np.inf]])
    labels = rows.centers[np.arange(len(slots)), slots]
    return labels, prices[:-1].clip(lowest, highest), not excess.any()
