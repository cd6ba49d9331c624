"""Finding out whether a launcher started this process, and joining the other ranks."""

import os
from typing import Any

from streamkm.core.errors import StreamkmError
from streamkm.runtime.comm import Comm, SerialComm

# The innermost launcher comes first: mpiexec may itself run in a Slurm step.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)


def launched() -> tuple[int, int]:
    """This process's rank and the number of ranks, as the launcher states them."""
    for rank, size in _LAUNCHERS:
        if size in os.environ:
            return int(os.environ.get(rank, 0)), int(os.environ[size])
    return 0, 1


def connect(communicator: Any = None) -> Comm:
    """The ranks of an mpi4py communicator; by default, all that the launcher started."""
    if isinstance(communicator, Comm):
        return communicator
    _, size = launched()
    if communicator is None and size == 1:
        return SerialComm()
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        os.environ.setdefault("MPI4PY_MPIABI", "openmpi")
    try:
        from streamkm.runtime.mpi import MpiComm
    except (ImportError, RuntimeError) as error:
        raise StreamkmError(
            f"Started on {size} ranks, but no MPI library loads ({str(error).splitlines()[0]}). "
            "Load your site's MPI module, or run: pip install mpich"
        ) from error
    comm = MpiComm(communicator)
    if communicator is None and comm.size != size:
        raise StreamkmError(
            f"The launcher started {size} ranks, but the MPI library sees {comm.size}. Use the "
            "mpiexec that came with the library, or give srun the right --mpi=pmix or --mpi=pmi2."
        )
    return comm
