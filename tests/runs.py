"""Data to cluster, the devices to do it on, a way to interrupt it, and the test for equal bytes."""

import importlib.util

import numpy as np
import pytest

import streamkm


def _has_gpu():
    if not (importlib.util.find_spec("torch") and importlib.util.find_spec("triton")):
        return False
    import torch

    return torch.cuda.is_available()


HAS_GPU = _has_gpu()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs an NVIDIA GPU and the cuda extra")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def blobs(n, d, groups=10, spread=3.0, seed=0, dtype="float64"):
    rng = np.random.default_rng(seed)
    means = spread * rng.standard_normal((groups, d))
    return (means[rng.integers(groups, size=n)] + rng.standard_normal((n, d))).astype(dtype)


def grid_of_groups(side, per_group, seed=0):
    """The rows, sorted by group, and the loss of the true clustering."""
    noise = np.random.default_rng(seed).standard_normal((side * side, per_group, 2))
    places = 12.0 * np.stack(np.divmod(np.arange(side * side), side), axis=1)
    return (places[:, None] + noise).reshape(-1, 2), noise.var(axis=1).sum() * per_group


def fingerprint(run):
    """Everything that must not depend on the resources."""
    arrays = ("labels", "distances", "centers", "sizes", "history")
    figures = {"inertia": run.inertia, "n_iter": run.n_iter, "converged": run.converged}
    return figures | {name: getattr(run, name).tobytes() for name in arrays}


def differences(run, other):
    ours, theirs = fingerprint(run), fingerprint(other)
    return [name for name in ours if ours[name] != theirs[name]]


def squared_table(rows, centers):
    return np.square(np.asarray(rows, float)[:, None] - centers).sum(axis=2)


class Limited(streamkm.Progress):
    """Interrupts as Ctrl-C does, once `stages`, or else all, have done so many units of work."""

    def __init__(self, limit, stages=None, in_search=False):
        self.limit, self.stages, self.in_search = limit, stages, in_search
        self.done, self.stage, self.counts = 0, None, False

    def begin(self, stage, total=None, unit="rows"):
        by_default = self.in_search or not stage.startswith("searching")
        self.stage, self.counts = stage, stage in self.stages if self.stages else by_default

    def advance(self, amount):
        if self.counts:
            self.done += amount
            if self.done > self.limit:
                raise KeyboardInterrupt
