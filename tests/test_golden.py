"""Results that must never change: they follow from the definitions alone."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
from processes import command

import streamkm


def rows_of(count, width):
    """Made by integer arithmetic, so that they depend on no library's random numbers."""
    cells = np.arange(count * width, dtype=np.uint64).reshape(count, width)
    noise = cells * cells * np.uint64(2654435761) % np.uint64(10007)
    groups = cells // np.uint64(width) % np.uint64(7) * (cells % np.uint64(width) % np.uint64(3))
    return noise / 3331 + groups


WEIGHTS = np.arange(3000) % 5 / 3
HOLED = np.where(np.arange(3000)[:, None] % 97 == 5, np.nan, rows_of(3000, 5))
CASES = {
    "plain": (rows_of(3000, 5), 7, {}),
    "float16": (rows_of(2000, 70).astype("float16"), 40, {"seed": 3}),
    "uint8": ((rows_of(5000, 2) * 20).astype("uint8"), 12, {"tol": 0}),
    "l2": (rows_of(3000, 33).astype("float32"), 9, {"normalize": "l2"}),
    "standard": (HOLED, 7, {"normalize": "standard", "missing": "skip"}),
    "spherical": (rows_of(3000, 9), 5, {"spherical": True, "weights": WEIGHTS}),
    "sample": (rows_of(3000, 5), 7, {"sample": 500, "max_iter": 4}),
}
DIGESTS = {
    "plain": "5a7c8ecff58bdbb0",
    "float16": "1728e362a7be2f86",
    "uint8": "502cd7e754db700f",
    "l2": "19f6b3e502b819c6",
    "standard": "b320ddadec31cb02",
    "spherical": "e6bf97bf7d58b4e2",
    "sample": "b490068b42cd386d",
}


def digest(name):
    rows, k, options = CASES[name]
    run = streamkm.cluster(rows, k, init="random", **options)
    arrays = (run.labels, run.distances, run.centers, run.history, np.float64(run.inertia))
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


@pytest.mark.parametrize("name", CASES)
def test_a_random_start_ends_in_the_same_bytes(name):
    assert digest(name) == DIGESTS[name]


def test_psc_by_hand(tmp_path):
    """At unit length the rows are (1, 0), (0, 1), (0.8, 0.6), (−1, 0), (0.6, 0.8) and (0, −1).

    PSC starts from row ⌊6 × 0.84⌋ = 5. Rows 0 and 3 are orthogonal to it, and the first wins, so
    the centers are (0, −1) and (1, 0). Rows 3 and 5 are nearer to the first, and the other four
    to the second. Their means, (−0.5, −0.5) and (0.6, 0.6), move no row.
    """
    Path(tmp_path, "rows.txt").write_text("2 0\n0 3\n4 3\n-5 0\n6 8\n0 -7\n")
    done = command("psc", "--num_clusters", 2, "--input", "rows.txt", "--output", "-", cwd=tmp_path)
    assert done.stdout == "1\n1\n1\n0\n1\n0\n"
    assert "with a loss of 2.12." in done.stderr
