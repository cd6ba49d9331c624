"""Running the installed command and small scripts, alone or under a real mpiexec."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent
MPIEXEC = shlex.split(os.environ.get("STREAMKM_MPIEXEC", str(BIN / "mpiexec")))


def launch(*words, ranks=1):
    return [*([*MPIEXEC, "-n", str(ranks)] if ranks > 1 else []), *map(str, words)]


def run(*words, ranks=1, ok=True, **options):
    """Run a program to its end. `ok` says whether it must succeed or must fail."""
    done = subprocess.run(
        launch(*words, ranks=ranks), capture_output=True, text=True, timeout=240, **options
    )
    assert (done.returncode == 0) == ok, done.stderr
    return done


def command(*words, **options):
    return run(BIN / "streamkm", *words, **options)


def script(source, *words, **options):
    return run(sys.executable, "-c", source, *words, **options)
