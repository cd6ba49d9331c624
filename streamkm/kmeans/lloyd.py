"""Lloyd's iterations (Lloyd 1982).

Engines skip most distances, so the loss is not summed each time: it is carried on by its fall,
which is what the centers gained by moving plus what the rows gained by changing cluster.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from streamkm.base.arrays import Array
from streamkm.data.dataset import Dataset
from streamkm.kmeans.state import Outcome, State
from streamkm.kmeans.update import Update, has_empty, update

CANCELLED = 1e-6  # A carried loss that falls to this share of the last summed one is summed anew.
STRIDE = 0.1  # A run does not stop just before an update that cuts the loss by this share.


@dataclass(frozen=True)
class Rule:
    max_iter: int
    tol: float


def iterate(data: Dataset, state: State, rule: Rule) -> Iterator[State | Outcome]:
    """The state after each assignment, and last the outcome."""
    tally, measured = data.assign(state.centers, measure=True), True
    if not state.history:
        state = replace(state, history=(tally.loss,), summed=tally.loss)
    while True:
        yield state
        if has_empty(tally) and not measured:
            tally, measured = data.assign(state.centers, measure=True), True
        sizes, last = tally.counts.copy(), state.history[-1]
        step = update(data, state.centers, tally)
        converged = _has_converged(state, step, rule.tol)
        if converged or state.iteration >= rule.max_iter:
            inertia = (tally if measured else data.assign(state.centers, measure=True)).loss
            yield Outcome(state, sizes, inertia, converged)
            return

        # Rows gain about as much as centers do. Measuring a likely last pass saves one more.
        may_end = state.iteration + 1 == rule.max_iter or 1.5 * step.fall <= rule.tol * last
        measured = may_end or step.refilled
        tally = data.assign(step.centers, measured)
        fall = step.fall + tally.gain
        loss, summed = last - fall, state.summed
        if loss <= CANCELLED * summed:
            tally, measured = tally if measured else data.assign(step.centers, measure=True), True
            loss = summed = tally.loss
        state = State(step.centers, (*state.history, loss), fall, summed)


def settle(data: Dataset, centers: Array, rule: Rule) -> Outcome:
    """Iterate to the end, with nobody watching."""
    return next(end for end in iterate(data, State(centers), rule) if isinstance(end, Outcome))


def _has_converged(state: State, step: Update, tol: float) -> bool:
    loss = state.history[-1]
    if loss == 0:
        return True
    # One far row can make up the whole loss, and hold it steady until its cluster empties.
    if state.fall is None or step.refilled or step.fall > max(STRIDE, tol) * loss:
        return False
    return abs(state.fall) <= tol * state.history[-2]
