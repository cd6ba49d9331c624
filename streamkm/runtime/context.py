"""What one rank has to work with: the other ranks, and its part of the node's cores and memory."""

import os
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamkm.core.byte_sizes import parse_size
from streamkm.core.errors import check_local, file_errors
from streamkm.core.settings import Resources
from streamkm.runtime.comm import Comm
from streamkm.runtime.launcher import connect
from streamkm.runtime.machine import available_memory, core_quota, launcher_cores, own_cores
from streamkm.runtime.memory_plan import MemoryPlan
from streamkm.runtime.passes import Memo
from streamkm.runtime.progress import Progress
from streamkm.runtime.scratch import ScratchSpace
from streamkm.runtime.thread_pool import ThreadPool


@dataclass(frozen=True)
class Runtime:
    comm: Comm
    pool: ThreadPool
    progress: Progress
    memory: MemoryPlan
    scratch: ScratchSpace
    scratch_folder: Path | None  # The user's choice, if there is one.
    io: str  # auto, mmap or read
    memo: Memo = field(default_factory=Memo)


@contextmanager
def start_runtime(
    resources: Resources, comm: Any = None, progress: Progress | None = None
) -> Iterator[Runtime]:
    """The runtime of a job, within which an error on any rank ends all of them."""
    with closing(connect(comm)) as ranks, ranks.sharing_errors():
        host, cores = socket.gethostname(), own_cores()
        on_node = [own for at, own in ranks.allgather((host, cores)) if at == host]
        rivals = sum(bool(cores & own) for own in on_node)
        fair_share = min(len(cores) / rivals, core_quota() / ranks.node_size)
        threads = resources.threads or max(int(fair_share), 1)

        scratch = Path(resources.scratch) if resources.scratch else None
        if scratch:  # Now, and not when it is first needed, which may be hours from here.
            check_local(scratch)
            with file_errors(scratch, "create the scratch folder"):
                scratch.mkdir(parents=True, exist_ok=True)

        given = resources.memory
        node_budget = available_memory() * 9 // 10 if given is None else parse_size(given)
        budgets, counts = zip(
            *ranks.allgather((node_budget // ranks.node_size, threads)), strict=True
        )
        with closing(ThreadPool(threads, ranks.check)) as pool:
            memory = MemoryPlan(min(budgets), ranks.node_size, max(counts), pool)
            shown = progress if progress and ranks.rank == 0 else Progress()
            if comm is None and not resources.threads and (advice := _idle_cores(on_node)):
                shown.say(advice)
            space = ScratchSpace(memory, scratch)
            yield Runtime(ranks, pool, shown, memory, space, scratch, resources.io)


def _idle_cores(on_node: list[frozenset[int]]) -> str | None:
    """Launchers bind a rank to one core or one socket, unless they are told otherwise."""
    flags = {
        "OMPI_COMM_WORLD_SIZE": "mpiexec --bind-to none",
        "SLURM_STEP_ID": "srun --cpus-per-task=N",
    }
    flag = next((flag for name, flag in flags.items() if name in os.environ), None)
    if not flag or 2 * (used := len(frozenset().union(*on_node))) > launcher_cores():
        return None
    return (
        f"The launcher has bound the ranks to {used} of this node's {launcher_cores():.0f} cores. "
        f"To use all, start the job with {flag}."
    )
