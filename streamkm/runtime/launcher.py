"""Finding out whether a launcher started this process, and joining the other ranks."""

import os
import sys
from typing import Any, NamedTuple

from streamkm.core.errors import StreamkmError
from streamkm.runtime.comm import Comm, SerialComm

SWITCH = "STREAMKM_MPI"
# The variables for the rank, and for the number of ranks where the launcher has one. The innermost
# launcher comes first: mpiexec may itself run in a Slurm step.
_MPIEXEC = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PALS_RANKID", ""),
)
_PMI = (("PMI_RANK", "PMI_SIZE"), ("PMI_ID", ""))
_SLURM = (("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"), ("PMIX_RANK", ""))


class Launch(NamedTuple):
    rank: int = 0
    size: int | None = 1  # None if only the MPI library can tell.


def launched() -> Launch:
    """This process's place, as the launcher states it."""
    if (switch := os.environ.get(SWITCH, "auto")) == "no":
        return Launch()
    launchers: tuple[tuple[str, str], ...] = (*_MPIEXEC, *_PMI, *_SLURM)
    if switch != "yes" and _is_in_slurm_shell():  # Its variables are the shell's, not ours.
        launchers = _MPIEXEC + _PMI * ("MPI_LOCALNRANKS" in os.environ)  # Hydra sets that.
    for rank, size in launchers:
        if (size or rank) in os.environ:
            return Launch(int(os.environ.get(rank, 0)), int(os.environ[size]) if size else None)
    return Launch(0, None if switch == "yes" else 1)


def _is_in_slurm_shell() -> bool:
    """Whether `srun --pty` started a shell, and that started this process."""
    task = int(os.environ.get("SLURM_TASK_PID", 0))
    if "SLURM_PTY_PORT" not in os.environ or task == os.getpid():
        return False
    import psutil

    # An srun within the shell passes the variable on, but its tasks have no terminal.
    return not task or not psutil.pid_exists(task) or bool(psutil.Process(task).terminal())


def world_size() -> int:
    """The number of ranks, once they have joined."""
    return launched().size or sys.modules["mpi4py.MPI"].COMM_WORLD.size


def connect(communicator: Any = None) -> Comm:
    """The ranks of an mpi4py communicator; by default, all that the launcher started."""
    if isinstance(communicator, Comm):
        return communicator
    if (switch := os.environ.get(SWITCH, "auto")) not in ("auto", "yes", "no"):
        raise StreamkmError(f"{SWITCH} must be auto, yes or no, not {switch!r}.")
    rank, size = launched()
    if communicator is None and size == 1:
        return SerialComm()
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        os.environ.setdefault("MPI4PY_MPIABI", "openmpi")
    try:
        from streamkm.runtime.mpi import MpiComm
    except (ImportError, RuntimeError) as error:
        raise StreamkmError(
            f"Started by a launcher, but no MPI library loads ({str(error).splitlines()[0]}). "
            "Load your site's MPI module, or run: pip install mpich. "
            f"To run alone, set {SWITCH}=no."
        ) from error
    comm = MpiComm(communicator)
    if communicator is None and (comm.size != size if size else comm.size <= rank):
        raise StreamkmError(
            f"The launcher started {size or 'several'} ranks, but the MPI library sees "
            f"{comm.size}. Use the mpiexec that came with the library, or give srun the right "
            f"--mpi=pmix or --mpi=pmi2. To run alone, set {SWITCH}=no."
        )
    return comm
