"""How a pass over the rows takes part in checkpoints. These classes save nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

from streamkm.core.arrays import Array
from streamkm.runtime.scratch import ScratchArray

Totals: TypeAlias = Iterable[Array]  # What some rows add up to, in any order.


class Pass:
    """Slices count from this rank's first row."""

    may_save = False
    is_resumed = False  # True on all ranks if an earlier attempt has finished some rows.

    def pending(self, rows: slice) -> list[slice]:
        """The parts of these rows that no earlier attempt has finished."""
        return [rows]

    def working(self, rows: slice) -> AbstractContextManager[None]:
        """A block that finishes these rows, on any thread. No save happens within one."""
        return nullcontext()

    def inherited(self) -> Iterator[Totals]:
        """This rank's share of the earlier attempts' totals."""
        return iter(())

    def save_result(self, result: Callable[[], Totals]) -> None:
        """After the pass, on all ranks: what `Passes.recall` will give."""


UNSAVED = Pass()


class Passes:
    """Methods are collective. A pass's name is a word, and then all that its result depends on."""

    may_save = False

    def resumable(
        self,
        name: Sequence[Any],
        owned: range,
        per_row: Sequence[ScratchArray] = (),
        totals: Callable[[], Totals] = tuple,
    ) -> AbstractContextManager[Pass]:
        """A pass that fills `per_row` for the rows `owned`, and adds up `totals` of its own."""
        return nullcontext(UNSAVED)

    def recall(
        self, name: Sequence[Any], owned: range, per_row: Sequence[ScratchArray]
    ) -> Iterator[Totals] | None:
        """If a pass whose name starts so has finished: this rank's share of its results.

        Iterating over them fills `per_row`.
        """
        return None

    def forget_superseded(self) -> None:
        """Not collective. A checkpoint has just been saved."""


class Memo:
    """For the small results of the work that precedes any pass, such as counting lines."""

    def result(self, key: str, work: Callable[[], Any]) -> Any:
        """JSON: what `work` gives, or gave in an earlier attempt. Any thread may call this."""
        return work()
