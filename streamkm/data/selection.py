"""The rows with the largest scores, in bounded memory. The first row wins a tie."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from streamkm.base.arrays import Array
from streamkm.base.comm import Comm
from streamkm.base.workers import Workers

Scored: TypeAlias = tuple[Array, Array]  # Ascending indices, and their scores.


def own_largest(
    count: int, score: Callable[[slice], Array], spans: Sequence[slice], workers: Workers
) -> Scored:
    floor, held = -np.inf, [(np.empty(0, np.int64), np.empty(0))]

    def contenders(rows: slice) -> Scored:
        scores = score(rows)
        found = np.flatnonzero(scores > floor)
        return _top(count, [(found + rows.start, scores[found])])

    # In order, so that the floor comes from earlier rows, which would win a tie with it.
    for first in range(0, len(spans), 2 * workers.threads):
        held += workers.map(contenders, spans[first : first + 2 * workers.threads])
        if sum(len(indices) for indices, _ in held) >= 2 * count:
            held = [_top(count, held)]
            floor = held[0][1].min()
    return _top(count, held)


def merge_largest(count: int, indices: Array, scores: Array, comm: Comm) -> Scored:
    """The best of all ranks' best, from the top down."""
    # If each rank has its even share above some score, no rank need send anything below it.
    share = -(-count // comm.size)
    floor = min(comm.allgather(np.sort(scores)[-share] if len(scores) >= share else -np.inf))
    sent = scores >= floor
    indices, scores = _top(count, comm.allgather((indices[sent], scores[sent])))
    order = np.lexsort((indices, -scores))
    return indices[order], scores[order]


def _top(count: int, parts: list[Scored]) -> Scored:
    indices, scores = (np.concatenate(column) for column in zip(*parts, strict=True))
    if len(scores) <= count:
        return indices, scores
    least = np.partition(scores, -count)[-count]
    chosen = scores > least
    chosen[np.flatnonzero(scores == least)[: count - chosen.sum()]] = True
    return indices[chosen], scores[chosen]
