"""What one rank has to work with: the other ranks, and its part of the node's cores and memory."""

import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamkm.base.comm import Comm
from streamkm.base.errors import check_local, naming
from streamkm.base.memory_plan import MemoryPlan
from streamkm.base.progress import Progress
from streamkm.base.scratch import ScratchSpace
from streamkm.base.settings import Resources
from streamkm.base.sizes import parse_size
from streamkm.base.workers import Workers
from streamkm.comm.launch import connect
from streamkm.data.machine import available_memory, core_quota, own_cores


@dataclass(frozen=True)
class Runtime:
    comm: Comm
    workers: Workers
    progress: Progress
    memory: MemoryPlan
    scratch: ScratchSpace
    scratch_folder: Path | None  # The user's choice, if there is one.
    io: str  # auto, mmap or read


@contextmanager
def running(
    resources: Resources, comm: Any = None, progress: Progress | None = None
) -> Iterator[Runtime]:
    """The runtime of a job, within which an error on any rank ends all of them."""
    with closing(connect(comm)) as ranks, ranks.together():
        host, cores = socket.gethostname(), own_cores()
        rivals = sum(at == host and bool(cores & own) for at, own in ranks.allgather((host, cores)))
        fair_share = min(len(cores) / rivals, core_quota() / ranks.node_size)
        threads = resources.threads or max(int(fair_share), 1)

        scratch = Path(resources.scratch) if resources.scratch else None
        if scratch:  # Now, and not when it is first needed, which may be hours from here.
            check_local(scratch)
            with naming(scratch, "create the scratch folder"):
                scratch.mkdir(parents=True, exist_ok=True)

        given = resources.memory
        node_budget = available_memory() * 9 // 10 if given is None else parse_size(given)
        budgets, counts = zip(
            *ranks.allgather((node_budget // ranks.node_size, threads)), strict=True
        )
        with closing(Workers(threads, ranks.check)) as workers:
            memory = MemoryPlan(min(budgets), ranks.node_size, max(counts), workers)
            shown = progress if progress and ranks.rank == 0 else Progress()
            space = ScratchSpace(memory, scratch)
            yield Runtime(ranks, workers, shown, memory, space, scratch, resources.io)
