"""Checkpoints inside a pass.

A job that resumes makes the same passes as before, and finds each by its name. Totals are exact,
so the rows that any rank of any attempt has finished stay finished.
"""

import secrets
import threading
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from itertools import chain, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from streamkm.output.checkpoint_timer import CheckpointTimer
from streamkm.output.job_fingerprint import short_digest
from streamkm.output.pass_records import NO_PIECES, PassRecord, damaged_pass, remove_pass
from streamkm.runtime.comm import Comm
from streamkm.runtime.passes import Pass, Passes, Totals
from streamkm.runtime.scratch import ScratchArray

Checkpointing: TypeAlias = Callable[[Callable[[], None]], AbstractContextManager[CheckpointTimer]]

LAYOUT = 1  # Passes that another version has saved in another form are made again.
RESULT = ".result-of-"  # In the name of a record; the number of ranks follows.
# A checkpoint needs the assignment to its centers, perhaps once more with distances, and the next.
KEPT_OF_A_KIND = 3
LONGEST_BLOCK_SECONDS = 120


class SavedPass(Pass):
    may_save = True
    timer: CheckpointTimer

    def __init__(
        self,
        own: PassRecord,
        earlier: Sequence[PassRecord],
        comm: Comm,
        owned: range,
        per_row: Sequence[ScratchArray],
        totals: Callable[[], Totals],
    ) -> None:
        self._own, self._earlier, self._comm = own, earlier, comm
        self._owned, self._per_row, self._totals = owned, per_row, totals
        self.is_resumed = self.is_kept = bool(earlier)
        self._skipped = _finished(earlier, owned.start)
        if any(a.stop > b.start for a, b in pairwise(self._skipped)):  # They would count twice.
            raise damaged_pass(own.path)
        self._unsaved: list[slice] = []
        self._saving, self._counting = threading.Lock(), threading.Lock()
        self._changed = threading.Condition(self._counting)
        self._in_hand: set[int] = set()  # The threads that are at work on some rows.
        self._is_sound = True

    def pending(self, rows: slice) -> list[slice]:
        start, parts = rows.start, []
        at = bisect_right(self._skipped, start, key=attrgetter("stop"))
        while at < len(self._skipped) and self._skipped[at].start < rows.stop:
            parts.append(slice(start, self._skipped[at].start))
            start, at = self._skipped[at].stop, at + 1
        return [part for part in (*parts, slice(start, rows.stop)) if part.start < part.stop]

    @contextmanager
    def working(self, rows: slice) -> Iterator[None]:
        with self._saving, self._counting:
            self._in_hand.add(threading.get_ident())
        is_finished = False
        try:
            yield
            is_finished = True
        finally:
            with self._counting:
                self._unsaved.append(rows)
                self._is_sound &= is_finished  # Or else the totals hold a part of these rows.
                self._in_hand.remove(threading.get_ident())
                self._changed.notify_all()
        self.timer.tick()

    def save(self) -> None:
        with self._saving, self._counting:
            # Ctrl-C can leave the main thread's rows in hand for good.
            is_idle = threading.get_ident() not in self._in_hand and self._changed.wait_for(
                lambda: not self._in_hand, LONGEST_BLOCK_SECONDS
            )
            if is_idle and self._is_sound and self._unsaved:
                self._is_sound = False  # Ctrl-C may come between any two of these steps.
                finished = _joined(self._unsaved)
                self._own.save(finished, self._owned.start, self._per_row, self._totals())
                self._unsaved, self._is_sound, self.is_kept = [], True, True

    def inherited(self) -> Iterator[Totals]:
        return (record.totals() for record in self._earlier[self._comm.rank :: self._comm.size])

    def save_result(self, result: Callable[[], Totals]) -> None:
        if self.is_kept:
            path = self._own.path.with_suffix(f"{RESULT}{self._comm.size}.npz")
            PassRecord(path, NO_PIECES).save([], 0, (), result())


class SavedPasses(Passes):
    may_save = True

    def __init__(
        self, folder: Callable[[], Path], job: Any, comm: Comm, checkpointing: Checkpointing
    ) -> None:
        """`job` tells these passes from those that an ousted job may still be saving."""
        self._make_folder, self._job = folder, job
        self._comm, self._checkpointing = comm, checkpointing
        self._attempt = comm.broadcast(secrets.token_hex(4))
        self._begun: dict[str, bool] = {}  # The latest comes last.

    @contextmanager
    def resumable(
        self,
        name: Sequence[Any],
        owned: range,
        per_row: Sequence[ScratchArray] = (),
        totals: Callable[[], Totals] = tuple,
    ) -> Iterator[Pass]:
        key = self._key(name)
        earlier = self._begin(key, owned, per_row)
        token = f"{self._attempt}.{self._comm.rank}-{secrets.token_hex(2)}"
        own = PassRecord(self._folder / f"{key}.{token}.npz", NO_PIECES)
        current = SavedPass(own, earlier, self._comm, owned, per_row, totals)
        with self._checkpointing(current.save) as current.timer:
            yield current
            # A pass that was too short for a checkpoint is not worth one at its end.
            if any(self._comm.allgather(current.is_kept)):
                current.timer.now()
                current.is_kept = True
        del current.timer  # Their cycle would keep all that the pass refers to, such as centers.

    def recall(
        self, name: Sequence[Any], owned: range, per_row: Sequence[ScratchArray]
    ) -> Iterator[Totals] | None:
        start = self._key(name) if self._found else ""
        for key in [key for key in self._found if key.startswith(start)]:
            results = [record for record in self._found[key] if RESULT in record.path.name]
            attempts = Counter(map(_attempt_of, results))
            for attempt, count in attempts.items():
                if count == attempt[1] and self._covers(self._found[key], owned):
                    whole = [record for record in results if _attempt_of(record) == attempt]
                    return self._recalled(key, whole, owned, per_row)
        return None

    def forget_superseded(self) -> None:
        later: Counter[str] = Counter()
        for key in reversed([*self._begun]):
            later[kind := key.partition("-")[0]] += 1
            if later[kind] > KEPT_OF_A_KIND and kind in ("assignment", "candidates", "orthogonal"):
                remove_pass(self._folder, key)
                del self._begun[key]

    @cached_property
    def _folder(self) -> Path:
        return self._make_folder()

    @cached_property
    def _found(self) -> dict[str, list[PassRecord]]:
        """What earlier attempts have left."""
        comm, folder, found = self._comm, self._folder, defaultdict(list)
        names = comm.on_root(lambda: sorted(path.name for path in folder.glob("*.npz")))
        own = [PassRecord.load(folder / name) for name in names[comm.rank :: comm.size]]
        for record in chain.from_iterable(comm.allgather(own)):
            record.path = folder / record.path.name  # Nodes may mount it in different places.
            found[record.path.name.partition(".")[0]].append(record)
        return found

    def _covers(self, records: Sequence[PassRecord], owned: range) -> bool:
        return _finished(records, 0) == [slice(0, max(self._comm.allgather(owned.stop)))]

    def _recalled(
        self, key: str, results: list[PassRecord], owned: range, per_row: Sequence[ScratchArray]
    ) -> Iterator[Totals]:
        self._begin(key, owned, per_row)
        yield from (record.totals() for record in results[self._comm.rank :: self._comm.size])

    def _key(self, name: Sequence[Any]) -> str:
        return "-".join([name[0], *map(short_digest, ([LAYOUT, self._job], *name[1:]))])

    def _begin(self, key: str, owned: range, per_row: Sequence[ScratchArray]) -> list[PassRecord]:
        earlier = [one for one in self._found.pop(key, ()) if RESULT not in one.path.name]
        # If the same pass comes again, its two sets of records would count the rows twice.
        is_repeated = self._begun.pop(key, False)
        self._comm.on_root(lambda: remove_pass(self._folder, key) if is_repeated else None)
        self._begun[key] = True
        for record in earlier:
            record.restore(owned, per_row)
        return earlier


def _attempt_of(result: PassRecord) -> tuple[str, int]:
    """Its token, and how many ranks it had."""
    return result.path.name.split(".")[1], int(result.path.stem.partition(RESULT)[2])


def _finished(records: Sequence[PassRecord], first: int) -> list[slice]:
    pieces = np.concatenate([NO_PIECES, *(record.pieces for record in records)])
    return _joined([slice(*ends) for ends in (pieces[:, :2] - first).tolist()])


def _joined(parts: Sequence[slice]) -> list[slice]:
    """Ascending, and with those that touch made one."""
    joined: list[slice] = []
    for part in sorted(parts, key=attrgetter("start")):
        if joined and joined[-1].stop == part.start:
            joined[-1] = slice(joined[-1].start, part.stop)
        else:
            joined.append(part)
    return joined
