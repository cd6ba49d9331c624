"""Running the installed command and small scripts, alone or under a real mpiexec."""

import os
import platform
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from streamkm.kernels.compiler import FEATURES
from streamkm.kernels.simd.dot_products import HAS_VNNI, REGISTER_BYTES

BIN = Path(sys.executable).parent
MPIEXEC = shlex.split(os.environ.get("STREAMKM_MPIEXEC", str(BIN / "mpiexec")))
AVX2 = "+sse4.2,+avx,+avx2,+fma"
INSTRUCTION_SETS = {
    "sse2": ("x86-64", ""),
    "avx2": ("haswell", AVX2),
    "avx-vnni": ("alderlake", f"{AVX2},+avxvnni"),
    "avx512": ("skylake-avx512", f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq"),
}


def environment_for(instruction_set):
    processor, features = INSTRUCTION_SETS[instruction_set]
    own, wanted = set(FEATURES.split(",")), set(filter(None, features.split(",")))
    if platform.machine() != "x86_64" or not wanted <= own:
        pytest.skip(f"this processor cannot run {instruction_set}")
    if instruction_set == "avx2" and REGISTER_BYTES == 32 and not HAS_VNNI:
        pytest.skip(f"all other tests run on {instruction_set}")
    return os.environ | {"NUMBA_CPU_NAME": processor, "NUMBA_CPU_FEATURES": features}


def launch(*words, ranks=1):
    return [*([*MPIEXEC, "-n", str(ranks)] if ranks > 1 else []), *map(str, words)]


def run(*words, ranks=1, ok=True, prefix=(), **options):
    """Run a program to its end. `ok` says whether it must succeed or must fail, or is None."""
    done = subprocess.run(
        launch(*prefix, *words, ranks=ranks), capture_output=True, text=True, timeout=240, **options
    )
    assert ok in (None, done.returncode == 0), done.stderr
    return done


def command(*words, **options):
    return run(BIN / "streamkm", *words, **options)


def script(source, *words, **options):
    return run(sys.executable, "-c", source, *words, **options)


def start(*words, ranks=1):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(launch(BIN / "streamkm", *words, ranks=ranks), **pipes)


def wait_for(condition, job, pause=0.002):
    while not condition():
        assert job.poll() is None, job.communicate()
        time.sleep(pause)


def kill_tree(job):
    """kill -9 for a process that `start` returned, and for all that it has started."""
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(job.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
    job.kill()
    job.communicate()
