"""The program: how it starts on each rank, and how it ends."""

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
from streamkm.runtime.launcher import connect, launched
from streamkm.runtime.signals import stop_on_signals


def main() -> int:
    stop_on_signals()
    # Jobs have threads of their own. Those of BLAS would only spin, on every core for every rank.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    joined = False
    try:
        with closing(connect()) as ranks, ranks.sharing_errors():
            joined = True
            return commands.main(prog_name="streamkm", standalone_mode=False) or 0
    except (Exception, KeyboardInterrupt) as error:
        message, status = _explain(error)
    if launched()[0] == 0:
        click.echo(message, err=True)
    elif not joined:
        time.sleep(3)  # The first exit may end all ranks, and the first rank has yet to speak.
    return status


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, click.Abort):  # click's wrapping of a KeyboardInterrupt.
        error = error.__cause__ or KeyboardInterrupt()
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
