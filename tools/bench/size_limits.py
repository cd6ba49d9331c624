"""Limits on the clusters' sizes: size_limits.py [balanced | met | small]

`small` needs k-means-constrained, which may need an environment of its own.
"""

import sys
from functools import partial

import numpy as np
from timing import best_of, header, line, loss
from workloads import WORKLOADS, load, mixture

import streamkm


def balanced() -> None:
    from faiss.contrib.e_means.e_means_balanced_numpy import NumpyEmeansBalanced

    def e_means(rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        model = NumpyEmeansBalanced(rows.shape[1], k)
        return model.train(rows)[0], model.assign(rows)[1].ravel()

    header("Workload", "streamkm", "Sizes", "Balanced e-means", "Sizes")
    for name in ("sift", "fashion", "tokens"):
        rows, k = load(name)
        ours, run = best_of(partial(streamkm.cluster, rows, k, balanced=True), 2, 15)
        theirs, (centers, labels) = best_of(partial(e_means, rows, k), 1)
        sizes = (f"{one.min()} to {one.max()}" for one in (run.sizes, np.bincount(labels)))
        excess = loss(rows, centers, labels) / run.inertia - 1
        our_cell, their_cell = f"{ours:.1f} s, {run.inertia:.5g}", f"{theirs:.1f} s, {excess:+.2%}"
        line(name, our_cell, next(sizes), their_cell, next(sizes))


def met() -> None:
    """The limits are the plain answer's own least and greatest size, and then 5% wider."""
    header("Workload", "Slack", "Time ÷ plain", "Loss ÷ plain")
    for name in WORKLOADS:
        rows, k = load(name)
        seconds, plain = best_of(partial(streamkm.cluster, rows, k), 5)
        for slack in (0, 0.05):
            least, most = plain.sizes.min() * (1 - slack), plain.sizes.max() * (1 + slack)
            limits = {"min_size": int(least), "max_size": int(most)}
            limited, run = best_of(partial(streamkm.cluster, rows, k, **limits), 5)
            ratios = f"{limited / seconds:.2f}", f"{run.inertia / plain.inertia:.6f}"
            line(name, f"{slack:.0%}", *ratios)


def small() -> None:
    from k_means_constrained import KMeansConstrained
    from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

    def optimum(rows: np.ndarray, centers: np.ndarray) -> float:
        (n, k), flow = (len(rows), len(centers)), SimpleMinCostFlow()
        costs = np.square(rows[:, None] - centers).sum(axis=2).ravel()
        tails, heads = np.divmod(np.arange(n * k), k)
        whole = np.rint(costs / costs.max() * 1e8).astype(int)
        arcs = flow.add_arcs_with_capacity_and_unit_cost(tails, n + heads, 0 * whole + 1, whole)
        flow.set_nodes_supplies(np.arange(n + k), np.repeat([1, -n // k], [n, k]))
        flow.solve()
        return costs @ flow.flows(arcs)

    header("Rows, k", "streamkm, s", "Above the optimum", "k-means-constrained, s", "Its loss")
    for n, d, k in ((1000, 2, 20), (5000, 10, 25), (20_000, 50, 10)):
        rows = mixture(n, d, groups=15).astype(float)
        ours, run = best_of(partial(streamkm.cluster, rows, k, balanced=True))
        peer = KMeansConstrained(k, size_min=n // k, size_max=n // k, random_state=0)
        theirs, _ = best_of(partial(peer.fit, rows), 1)
        excess = loss(rows, peer.cluster_centers_, peer.labels_) / run.inertia - 1
        gap = run.inertia / optimum(rows, run.centers) - 1
        line(f"{n:,} × {d}, {k}", f"{ours:.2f}", f"{gap:.4%}", f"{theirs:.1f}", f"{excess:+.2%}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("balanced", "met", "small"):
        {"balanced": balanced, "met": met, "small": small}[part]()
