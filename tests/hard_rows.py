"""Rows on which a shortcut is likely to go wrong. Run as a script, it compares the engines."""

import warnings
from contextlib import contextmanager
from functools import lru_cache
from unittest import mock

import numpy as np
from runs import differences

import streamkm
from streamkm.engines.cpu import direct_centers


def lattice(rng, n, d):
    return rng.integers(-2, 3, (n, d)).astype("int8")


def near_ties(rng, n, d):
    """Between a few poles, off the middle by amounts down to the last bit."""
    poles = rng.standard_normal((12, d))
    a, b = poles[rng.integers(12, size=(2, n))]
    share = 0.5 + rng.standard_normal((n, 1)) * 10.0 ** rng.integers(-17, -1, (n, 1))
    return np.concatenate([poles, (a * share + b * (1 - share))[12:]])


def duplicates(rng, n, d):
    return rng.standard_normal((50, d)).astype("float16")[rng.integers(50, size=n)]


def large_offset(rng, n, d):
    return (1e5 + 0.1 * rng.standard_normal((n, d))).astype("float32")


def far_apart(rng, n, d):
    return rng.standard_normal((n, d)) + 1e7 * rng.integers(2, size=(n, 1))


def mixed_scales(rng, n, d):
    return rng.standard_normal((n, d)) * 10.0 ** rng.integers(-8, 9, d)


def heavy_tails(rng, n, d):
    return (rng.standard_normal((n, d)) * np.exp(5 * rng.standard_normal((n, 1)))).astype("float32")


def fill_values(rng, n, d):
    rows = rng.standard_normal((n, d)).astype("float32")
    rows[rng.integers(n, size=4), rng.integers(d, size=4)] = [3.4e38, -3.4e38, 1e12, 1e-44]
    return rows


def extreme(rng, n, d):
    return rng.standard_normal((n, d)) * 10.0 ** rng.choice([-120, -30, 25, 120])


def saturated(rng, n, d):
    """Every code is at its limit, which is where an integer sum would overflow."""
    signs = rng.integers(2, size=(n, 1)) ^ (rng.random((n, d)) < 0.02)
    return (255 * signs).astype("uint8")


def gaps(rng, n, d):
    rows = rng.standard_normal((n, d)).astype("float16")
    rows[rng.integers(40, n, size=9), rng.integers(d, size=9)] = [np.nan, np.inf, -np.inf] * 3
    rows[50:55] = 0
    return rows


KINDS = [
    *(lattice, near_ties, duplicates, large_offset, far_apart, mixed_scales),
    *(heavy_tails, fill_values, extreme, saturated, gaps),
]


@contextmanager
def int8_codes(wanted):
    """Small inputs would never get 8-bit codes of their own accord, and seldom any codes.

    With None, the engine compares them directly in float32.
    """
    from streamkm.kernels.simd.dot_products import HAS_BYTE_PRODUCTS

    limits = (0, 0) if wanted is not None else (direct_centers.WIDEST_DIRECT, 9999)
    pays = bool(wanted and HAS_BYTE_PRODUCTS)
    with (
        mock.patch("streamkm.engines.cpu.screening.int8_pays", return_value=pays),
        mock.patch.dict(direct_centers.LIMITS, once=limits, repeated=limits),
    ):
        yield


def results(rows, k, options, **resources):
    """A fit, and the nearest one and two centers that it predicts."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only .* rows are distinct")
        run = streamkm.cluster(rows, k, **options, **resources)
    given = {"missing": "skip", "device": resources["device"]}
    return run, *(streamkm.predict(run, rows, top=top, **given) for top in (1, 2))


@lru_cache(12)
def job_and_reference(kind, seed):
    rng = np.random.default_rng([KINDS.index(kind), seed])
    d, k = rng.choice([1, 2, 3, 7, 16, 33, 70, 130]), rng.choice([2, 5, 12, 33])
    rows = kind(rng, rng.integers(300, 700), d)
    options = {"init": rows[:k], "max_iter": 8, "tol": 0, "missing": "skip"}
    options |= [
        {},
        {},
        {"normalize": "standard"},
        {"weights": rng.random(len(rows)) * rng.integers(3, size=len(rows))},
        {"init": "random", "normalize": "l2"},
        {"init": "orthogonal", "spherical": True},
    ][seed % 6]
    return (rows, k, options), results(rows, k, options, device="reference")


def disagreements(kind, seed, device="cpu", is_int8=False):
    job, wanted = job_and_reference(kind, seed)
    with int8_codes(is_int8):
        found = results(*job, device=device, memory="1M" if seed % 2 else None)
    names = differences(found[0], wanted[0])
    for ours, theirs in zip(found[1:], wanted[1:], strict=True):
        names += differences(ours, theirs)
        names += ["top"] * (ours.top_labels != theirs.top_labels).any().item()
    return names


if __name__ == "__main__":
    cases = [
        (kind, seed, "cpu", [True, True, False, False, None][seed])
        for kind in KINDS
        for seed in range(5)
    ]
    print([(case[0].__name__, case[1]) for case in cases if disagreements(*case)])
