"""Running the installed command and small scripts, alone or under a real mpiexec."""

import os
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
MPIEXEC = shlex.split(os.environ.get("STREAMKM_MPIEXEC", str(BIN / "mpiexec")))


def launch(*words, ranks=1):
    return [*([*MPIEXEC, "-n", str(ranks)] if ranks > 1 else []), *map(str, words)]


def run(*words, ranks=1, ok=True, prefix=(), **options):
    """Run a program to its end. `ok` says whether it must succeed or must fail."""
    done = subprocess.run(
        launch(*prefix, *words, ranks=ranks), capture_output=True, text=True, timeout=240, **options
    )
    assert (done.returncode == 0) == ok, done.stderr
    return done


def command(*words, **options):
    return run(BIN / "streamkm", *words, **options)


def script(source, *words, **options):
    return run(sys.executable, "-c", source, *words, **options)


def start(*words, ranks=1):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(launch(BIN / "streamkm", *words, ranks=ranks), **pipes)


def wait_for(condition, job):
    while not condition():
        assert job.poll() is None, job.communicate()
        time.sleep(0.002)


def kill_tree(job):
    """kill -9 for a process that `start` returned, and for all that it has started."""
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(job.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    job.kill()
    job.communicate()
