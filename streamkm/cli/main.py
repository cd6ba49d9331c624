"""The program: how it starts on each rank, and how it ends."""

import atexit
import gc
import os
import signal
import sys
import time
import traceback
from contextlib import closing

import click

from streamkm.cli.commands import commands
from streamkm.core.errors import StreamkmError
from streamkm.core.messages import printable, with_flags
from streamkm.runtime.comm import SerialComm
from streamkm.runtime.launcher import connect, launched
from streamkm.runtime.signals import STOP_SIGNALS, stop_on_signals


def main() -> int:
    # Collecting cycles among what imports make would take a tenth of a second, most of it at exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    stop_on_signals()
    # Jobs have threads of their own. Those of BLAS would only spin, on every core for every rank.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    joined = False
    try:
        needs_ranks = sys.argv[1:] and not {"-h", "--help", "--version"} & {*sys.argv}
        with closing(connect() if needs_ranks else SerialComm()) as ranks, ranks.sharing_errors():
            joined = True
            return _run_command()
    except (Exception, KeyboardInterrupt) as error:
        message, status = _explain(error)
    # The launcher reports the status of a rank that a late signal has killed.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if launched().rank == 0:
        click.echo(message, err=True)
    elif not joined:
        time.sleep(3)  # The first exit may end all ranks, and the first rank has yet to speak.
    return status


def _run_command() -> int:
    """Ranks share the error that this raises, and all must exit with its status."""
    try:
        return commands.main(prog_name="streamkm", standalone_mode=False) or 0
    except click.Abort as error:  # click's wrapping of a KeyboardInterrupt.
        raise error.__cause__ or KeyboardInterrupt() from None


def _explain(error: BaseException) -> tuple[str, int]:
    match error:
        case KeyboardInterrupt():
            stop = signal.Signals(getattr(error, "signal_number", signal.SIGINT))
            again = "again, without --force," if "--force" in sys.argv else "again"
            return f"Stopped by {stop.name}. Run the same command {again} to resume.", 128 + stop
        case click.exceptions.NoArgsIsHelpError():
            return error.format_message(), 2
        case click.UsageError(ctx=click.Context(command_path=command)):
            return f"Error: {printable(error.format_message())}\nSee '{command} --help'.", 2
        case click.ClickException():
            return f"Error: {printable(error.format_message())}", error.exit_code
        case MemoryError():
            return "Error: Out of memory. Pass a smaller --memory.", 1
        case StreamkmError():
            return f"Error: {with_flags(error.message)}", 1
        case OSError():
            return f"Error: {printable(str(error))}", 1
    return "".join(traceback.format_exception(error)).rstrip(), 1
