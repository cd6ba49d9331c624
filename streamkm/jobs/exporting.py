"""`export`: a run's labels or centers, in a file that other programs read."""

from pathlib import Path

import numpy as np

from streamkm.base.signals import raise_if_signalled
from streamkm.jobs.run import Run
from streamkm.storage.durable import write_atomically

LABELS_AT_ONCE = 1 << 18


def write_labels_text(run: Run, path: Path) -> None:
    """One label a line, as PSC writes them. Not collective."""
    # The label −1 picks the last line. Shorter lines are padded with NUL, which is then dropped.
    lines = np.array([b"%d\n" % label for label in (*range(run.output.shape("centers")[0]), -1)])
    with write_atomically(path) as file:
        for start in range(0, run.count, LABELS_AT_ONCE):
            raise_if_signalled()
            labels = run.output.read("labels", start, start + LABELS_AT_ONCE)
            file.write(lines.take(labels).tobytes().translate(None, b"\0"))
