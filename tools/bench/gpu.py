"""The CUDA engine beside flash-kmeans: gpu.py [SHAPE... | defaults]

Both run 20 iterations from the same start. "On the GPU" is 20 assignments once the rows are there.
The other cases are whole calls; flash-kmeans gets pinned memory, and makes one assignment less.
`defaults` compares whole default fits with e-means, which gets the rows in bfloat16.
"""

import sys
import time
from functools import partial

import flash_kmeans
import numpy as np
import torch
from faiss.contrib.e_means import Emeans
from timing import best_of, header, line, loss, random_start

import streamkm
from streamkm.runtime.progress import Progress

ITERATIONS = 20
SHAPES = {
    "float32": (4_200_000, 384, 4096, torch.float32),
    "float16": (4_200_000, 384, 4096, torch.float16),
    "narrow": (16_000_000, 16, 1024, torch.float32),
    "wide": (1_000_000, 1536, 1024, torch.float32),
}


class Stopwatch(Progress):
    def __init__(self) -> None:
        self.times: list[float] = []

    def iterated(self, *_: object) -> None:
        self.times.append(time.perf_counter())


def overlapping_groups(n: int, d: int, dtype: torch.dtype) -> torch.Tensor:
    torch.manual_seed(0)
    means = 0.5 * torch.randn(10_000, d, device="cuda")
    rows = means[torch.randint(len(means), (n,), device="cuda")] + torch.randn(n, d, device="cuda")
    return rows.to(dtype).cpu()


def ours(rows: np.ndarray, start: np.ndarray, **options: str) -> float:
    """The seconds from the end of the first assignment to that of the last."""
    watch = Stopwatch()
    options = {"init": start, "max_iter": ITERATIONS, "tol": 0, "device": "cuda", **options}
    streamkm.cluster(rows, len(start), progress=watch, **options)
    return (watch.times[-1] - watch.times[0]) * ITERATIONS / (len(watch.times) - 1)


def flash_on_gpu(rows: torch.Tensor, start: torch.Tensor) -> None:
    flash_kmeans.batch_kmeans_Euclid(
        rows.cuda()[None], len(start), ITERATIONS, init_centroids=start.cuda()[None]
    )[0].cpu()


def flash_streamed(rows: torch.Tensor, start: torch.Tensor) -> None:
    flash_kmeans.kmeans_largeN(rows, len(start), ITERATIONS, init_centroids=start.cuda())[0].cpu()


def compare(name: str) -> None:
    n, d, k, dtype = SHAPES[name]
    rows = overlapping_groups(n, d, dtype)
    start = random_start(rows.numpy(), k)
    pinned, their_start = rows.pin_memory(), torch.from_numpy(start)
    whole, resident = best_of(partial(ours, rows.numpy(), start), enough=60)
    limit = str(rows.nbytes // 3)
    limited, _ = best_of(partial(ours, rows.numpy(), start, device_memory=limit), 1)
    theirs = [
        best_of(partial(fit, source, their_start), 2, enough=60)[0]
        for fit, source in (
            (flash_on_gpu, rows.cuda()),
            (flash_on_gpu, pinned),
            (flash_streamed, pinned),
        )
    ]
    for case, our_time, their_time in (
        ("on the GPU", resident, theirs[0]),
        ("from host memory", whole, min(theirs[1:])),
        ("beyond GPU memory", limited, theirs[2]),
    ):
        figures = (f"{our_time:.2f}", f"{their_time:.2f}", f"{their_time / our_time:.1f}")
        line(f"{name}: {n:,} × {d}, k = {k}", case, *figures)
    torch.cuda.empty_cache()


def e_means(rows: torch.Tensor, k: int) -> tuple[np.ndarray, np.ndarray]:
    on_gpu = rows.cuda().bfloat16()
    model = Emeans(rows.shape[1], k, assignment_backend="triton")
    centers, _ = model.train(on_gpu)
    return centers.float().cpu().numpy(), model.assign(on_gpu)[1].cpu().numpy().ravel()


def compare_defaults(name: str) -> None:
    n, d, k, dtype = SHAPES[name]
    rows = overlapping_groups(n, d, dtype)
    our_time, run = best_of(partial(streamkm.cluster, rows.numpy(), k, device="cuda"), 2, 60)
    their_time, (centers, labels) = best_of(partial(e_means, rows, k), 2, 60)
    part = rows.numpy()[::16]
    ratio = loss(part, centers, labels[::16]) / loss(part, run.centers, run.labels[::16])
    line(f"{n:,} × {d}, k = {k}", f"{our_time:.2f}", f"{their_time:.2f}", f"{ratio - 1:+.1%}")


if __name__ == "__main__" and sys.argv[1:] == ["defaults"]:
    header("Shape", "streamkm, s", "e-means, s", "Its loss")
    for shape in ("float32", "narrow", "wide"):
        compare_defaults(shape)
elif __name__ == "__main__":
    header("Shape", "Rows", "streamkm, s", "flash-kmeans, s", "Ratio")
    for shape in sys.argv[1:] or SHAPES:
        compare(shape)
