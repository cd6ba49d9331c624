"""What the benchmarks share: the clock, the judge of a result, and the table."""

import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np

T = TypeVar("T")


def best_of(work: Callable[[], T], repeats: int = 3, enough: float = 10.0) -> tuple[float, T]:
    """The shortest of a few runs, and the last result. Runs stop after `enough` seconds in all."""
    times = []
    while len(times) < repeats and sum(times) < enough:
        time.sleep(0.1)  # The last library's threads may still be spinning.
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def loss(rows: np.ndarray, centers: np.ndarray, labels: np.ndarray) -> float:
    """In float64, by differences, whoever found the centers."""
    parts = np.array_split(np.arange(len(rows)), 1 + rows.size // 2**22)
    return sum(float(np.square(rows[p].astype(float) - centers[labels[p]]).sum()) for p in parts)


def random_start(rows: np.ndarray, k: int) -> np.ndarray:
    return rows[np.random.default_rng(0).choice(len(rows), k, replace=False)]


def line(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*names: str) -> None:
    line(*names)
    print("|" + "---|" * len(names))
