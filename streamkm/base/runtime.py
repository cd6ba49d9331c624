"""What one rank has to work with during a job."""

from dataclasses import dataclass
from pathlib import Path

from streamkm.base.comm import Comm
from streamkm.base.progress import Progress
from streamkm.base.sizes import MIB
from streamkm.base.workers import Workers

INTERPRETER = 220 * MIB  # Python, NumPy, LLVM and the storage libraries, on each rank.


@dataclass(frozen=True)
class Runtime:
    comm: Comm
    workers: Workers
    progress: Progress
    budget: int  # This rank's bytes, the interpreter's included.
    memory: int  # The part of the budget that is left for arrays.
    scratch: Path | None  # The user's choice of a folder for temporary files.
    io: str  # auto, mmap or read
