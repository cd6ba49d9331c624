"""Telling whether a launcher means this process."""

import os
import pty
import subprocess
import sys

import numpy as np
import pytest
from processes import BIN, MPIEXEC, command, run
from runs import blobs

from streamkm.runtime.launcher import launched

SRUN = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"}


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "4"}, (0, 1)),  # In the script of sbatch.
        (SRUN | {"PMIX_RANK": "0"}, (0, 4)),
        (SRUN | {"STREAMKM_MPI": "no"}, (0, 1)),
        ({"STREAMKM_MPI": "yes"}, (0, None)),
        ({"PMIX_RANK": "3"}, (3, None)),
        ({"PALS_RANKID": "3"}, (3, None)),
        ({"MV2_COMM_WORLD_RANK": "1", "MV2_COMM_WORLD_SIZE": "2"}, (1, 2)),
    ],
)
def test_variables(monkeypatch, variables, place):
    monkeypatch.setattr(os, "environ", variables)
    assert launched() == place


@pytest.mark.parametrize(("has_terminal", "size"), [(True, 1), (False, 4)])
def test_a_shell_from_srun_runs_alone(has_terminal, size):
    code = "from streamkm.runtime.launcher import launched; print(launched().size)"
    line = f"export SLURM_TASK_PID=$$; {sys.executable} -c '{code}'; true"
    ours, theirs = pty.openpty()
    words = ["setsid", "--wait", *["--ctty"] * has_terminal, "sh", "-c", line]
    environment = os.environ | SRUN | {"SLURM_PTY_PORT": "1"}
    said = subprocess.check_output(words, stdin=theirs, env=environment)
    os.close(ours), os.close(theirs)
    assert int(said) == size


def test_help_needs_no_ranks():
    assert "Usage" in command("cluster", "--help", env=os.environ | SRUN).stdout


@pytest.mark.skipif("STREAMKM_MPIEXEC" in os.environ, reason="the flag is MPICH's")
def test_a_launcher_that_states_no_size(tmp_path):
    np.save(tmp_path / "rows.npy", blobs(50, 2))
    words = (BIN / "streamkm", "cluster", "rows.npy", "-k", 2, "-o", "run.h5", "--json")
    assert run(*MPIEXEC, "-pmi-port", "-n", 2, *words, cwd=tmp_path).stdout.count("inertia") == 1


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_idle_cores_are_noticed(tmp_path):
    np.save(tmp_path / "rows.npy", blobs(50, 2))
    words = ("cluster", "rows.npy", "-k", 2, "-o", "run.h5", "--force")
    options = {"cwd": tmp_path, "env": os.environ | {"OMPI_COMM_WORLD_SIZE": "1"}}
    bound = ["taskset", "-c", min(os.sched_getaffinity(0))]
    assert "--bind-to none" in command(*words, prefix=bound, **options).stderr
    assert "--bind-to" not in command(*words, **options).stderr
