"""Signals become a request to stop, honoured between blocks, where all state is whole."""

import signal

from streamkm.core.errors import Interrupted

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
_received: list[int] = []


def stop_on_signals() -> None:
    def note(number: int, _frame: object) -> None:
        if number == signal.SIGINT and number in _received:
            raise Interrupted(number)  # A second Ctrl-C also ends a read that blocks.
        _received.append(number)

    for number in STOP_SIGNALS:
        signal.signal(number, note)


def raise_if_signalled() -> None:
    if _received:
        raise Interrupted(_received[0])
