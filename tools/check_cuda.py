"""Holds the CUDA engine to the reference without a GPU: check_cuda.py

Triton's interpreter runs the real kernels on the CPU, and the engine runs on tensors in host
memory. It needs the cuda extra, of which a CPU build of PyTorch is enough. It cannot see faults of
the compiled code, of the streams, or of the tensor cores' rounding; the tests do, on a GPU.
"""

import os
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

os.environ["TRITON_INTERPRET"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
import torch
from hard_rows import KINDS, disagreements
from runs import blobs, differences

import streamkm
from streamkm.core.byte_sizes import GIB, parse_size
from streamkm.engines.cuda import cuda_engine, gpu
from streamkm.kernels import cuda

INTERPRETING = threading.RLock()  # The interpreter keeps its state in globals.


class HostGpu(gpu.Gpu):
    def __init__(self, memory: str | None, comm: object) -> None:
        self.device, self.limit = torch.device("cpu"), parse_size(memory or GIB)

    @property
    def free(self) -> int:
        return self.limit

    @contextmanager
    def stream(self) -> Iterator[SimpleNamespace]:
        with INTERPRETING, np.errstate(all="ignore"):
            yield SimpleNamespace(synchronize=lambda: None)

    def upload(self, values: np.ndarray) -> torch.Tensor:
        return torch.tensor(values)

    def pinned(self, size: int, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(size, dtype=dtype)


def streamed(coded_share: float) -> list[str]:
    """Rows that do not fit on the device, of which this share keeps its codes there."""
    rows = blobs(900, 20, spread=0.5, dtype="float32")
    options = {"init": "random", "max_iter": 4, "tol": 0, "weights": np.arange(900) % 3}
    plans, make_plan = [], cuda_engine.make_plan

    def small_plan(source, room):
        plan = make_plan(source, 50_000)
        stops = [0, *(span.stop for span in source.slices if span.stop <= 900 * coded_share)]
        plans.append(plan._replace(coded=stops[-1]))
        return plans[-1]

    with mock.patch.object(cuda_engine, "make_plan", small_plan):
        found = streamkm.cluster(rows, 9, device="cuda", memory="100K", threads=4, **options)
    assert not plans[0].resident
    return differences(found, streamkm.cluster(rows, 9, device="reference", **options))


def many_centers() -> list[str]:
    rows, options = blobs(700, 70), {"init": "random", "max_iter": 2}
    runs = (streamkm.cluster(rows, 300, device=one, **options) for one in ("cuda", "reference"))
    return differences(*runs)


def balanced() -> list[str]:
    rows, options = blobs(500, 20), {"init": "random", "max_iter": 3, "balanced": True}
    runs = (streamkm.cluster(rows, 9, device=one, **options) for one in ("cuda", "reference"))
    return differences(*runs)


class Stopping(streamkm.Progress):
    done = 0

    def advance(self, amount: int) -> None:
        self.done += amount
        if self.done > 1200:
            raise KeyboardInterrupt


def resumed() -> list[str]:
    """The processor is stopped inside a pass, and the GPU goes on; and the other way round."""
    rows, options = blobs(900, 20, spread=0.5), {"init": "random", "max_iter": 6, "tol": 0}
    with tempfile.TemporaryDirectory() as folder:
        for device in cycle(["cpu", "cuda"]):
            own = {
                "device": device,
                "memory": "100K",
                "progress": Stopping(),
                "checkpoint_every": 0,
            }
            with suppress(KeyboardInterrupt):
                found = streamkm.cluster(rows, 9, f"{folder}/run.h5", **own, **options)
                return differences(found, streamkm.cluster(rows, 9, **options))
    raise AssertionError


def main() -> int:
    checks = {
        f"{kind.__name__}, seed {seed}": lambda kind=kind, seed=seed: disagreements(
            kind, seed, "cuda"
        )
        for seed, kind in enumerate(KINDS)
    }
    checks |= {f"streamed, {share:.0%} coded": lambda s=share: streamed(s) for share in (0, 0.7, 1)}
    checks["two tiles of centers"] = many_centers
    checks["balanced"] = balanced
    checks["resumed inside a pass"] = resumed
    failures = 0
    with (
        mock.patch.object(gpu, "Gpu", HostGpu),
        # The interpreter takes a constexpr divided by a tensor for another constexpr.
        mock.patch.object(cuda, "CODE_NORM", cuda.CODE_NORM.value),
        # A GPU rounds square roots correctly, and PyTorch on a CPU does not.
        mock.patch.object(torch.Tensor, "sqrt", lambda self: torch.tensor(np.sqrt(self.numpy()))),
    ):
        for name, check in checks.items():
            found = check()
            failures += bool(found)
            print(f"{name}: {'differs in ' + ', '.join(found) if found else 'ok'}", flush=True)
    return failures


if __name__ == "__main__":
    sys.exit(main())
