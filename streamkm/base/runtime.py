"""What one rank has to work with during a job."""

from dataclasses import dataclass
from pathlib import Path

from streamkm.base.comm import Comm
from streamkm.base.memory_plan import MemoryPlan
from streamkm.base.progress import Progress
from streamkm.base.workers import Workers


@dataclass(frozen=True)
class Runtime:
    comm: Comm
    workers: Workers
    progress: Progress
    memory: MemoryPlan
    scratch: Path | None  # The user's choice of a folder for temporary files.
    io: str  # auto, mmap or read
