"""Lloyd's iterations (Lloyd 1982).

Engines skip most distances, so the loss is not summed each time: it is updated by its decrease,
which is what the centers gained by moving plus what the rows gained by changing cluster.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from streamkm.core.arrays import Array
from streamkm.data.cluster_totals import ClusterTotals
from streamkm.data.dataset import Dataset
from streamkm.kmeans.state import LloydResult, LloydState
from streamkm.kmeans.update import CenterUpdate, update

CANCELLED = 1e-6  # Below this share of the last summed loss, an updated one has lost its digits.
LARGE_DECREASE = 0.1  # A run does not stop just before an update that cuts the loss by this share.


@dataclass(frozen=True)
class StopCriteria:
    max_iter: int
    tol: float
    negligible: float = 0.0  # Also stop before an update that gains less than this share,
    min_iter: int = 0  # once there have been so many,
    spare: int = 0  # even if so many clusters are empty.


def iterate(
    data: Dataset, state: LloydState, criteria: StopCriteria
) -> Iterator[LloydState | LloydResult]:
    """The state after each assignment, and last the outcome."""
    totals = data.recall(state.centers) or data.assign(state.centers, measure=True)
    if not state.history:
        totals = _measured(data, state.centers, totals)
        state = replace(state, history=(totals.loss,), last_summed_loss=totals.loss)
    while True:
        yield state
        if totals.is_empty.any():
            totals = _measured(data, state.centers, totals)
        sizes, last = totals.counts, state.history[-1]
        step = update(data, state.centers, totals)
        converged = _has_converged(state, step, criteria)
        if converged or state.iteration >= criteria.max_iter:
            inertia = _measured(data, state.centers, totals).loss
            yield LloydResult(state, sizes, inertia, converged)
            return

        # Moving rows lowers the loss about as much as moving centers does. If this pass is likely
        # to be the last, it measures the distances, which saves another pass for them.
        may_end = (
            state.iteration + 1 == criteria.max_iter
            or 1.5 * step.loss_decrease <= criteria.tol * last
        )
        may_end |= step.loss_decrease < 20 * criteria.negligible * last
        totals = data.assign(step.centers, measure=may_end or step.relocated > 0)
        loss_decrease = step.loss_decrease + totals.gain
        loss, last_summed_loss = last - loss_decrease, state.last_summed_loss
        if loss <= CANCELLED * last_summed_loss:
            totals = _measured(data, step.centers, totals)
            loss = last_summed_loss = totals.loss
        state = LloydState(step.centers, (*state.history, loss), loss_decrease, last_summed_loss)


def run_to_convergence(data: Dataset, centers: Array, criteria: StopCriteria) -> LloydResult:
    """Iterate until the run stops, with no checkpoints or progress."""
    return next(
        end for end in iterate(data, LloydState(centers), criteria) if isinstance(end, LloydResult)
    )


def _measured(data: Dataset, centers: Array, totals: ClusterTotals) -> ClusterTotals:
    return totals if totals.is_measured else data.assign(centers, measure=True)


def _has_converged(state: LloydState, step: CenterUpdate, criteria: StopCriteria) -> bool:
    loss, tol = state.history[-1], criteria.tol
    if loss == 0:
        return True
    may_stop = state.iteration >= criteria.min_iter and step.relocated <= criteria.spare
    if (
        may_stop
        and criteria.negligible > 0
        and step.loss_decrease < min(criteria.negligible, LARGE_DECREASE) * loss
    ):
        return True
    # One far row can make up the whole loss, and hold it steady until its cluster empties.
    if (
        state.loss_decrease is None
        or step.relocated
        or step.loss_decrease > max(LARGE_DECREASE, tol) * loss
    ):
        return False
    return abs(state.loss_decrease) <= tol * state.history[-2]
