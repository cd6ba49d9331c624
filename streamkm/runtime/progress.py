"""How a job reports its progress. This one is silent; the command line's prints."""

import warnings

from streamkm.core.messages import with_keywords


class Progress:
    spell_options = staticmethod(with_keywords)  # For a message that names an option.

    def begin(self, stage: str, total: int | None = None, unit: str = "rows") -> None:
        """A stage starts, with `total` units of work for this rank to count."""

    def advance(self, amount: int) -> None:
        """More units are done. Any thread may call this."""

    def skip(self, amount: int) -> None:
        """So many units were done by an earlier attempt."""

    def iterated(self, iteration: int, loss: float, remaining: int) -> None:
        """An assignment is complete, with about `remaining` more to come."""

    def compiling(self, is_busy: bool) -> None:
        """The stage waits for the compiler, or goes on. Any thread may call this."""

    def say(self, message: str) -> None:
        """Something that is good to know."""

    def warn(self, message: str) -> None:
        """Something about the result that the user must not miss."""
        warnings.warn(message, stacklevel=2)
