"""Jobs that between them take every path of the default initializer. As a script: their digests."""

import zlib

import numpy as np
from runs import blobs, fingerprint

import streamkm


def tight_groups(count, width):
    """Too tight for int8, so that the search starts over in float32."""
    return blobs(count, width, groups=4, spread=3000)


def with_far_rows():
    rows = blobs(150_000, 3, dtype="float32")
    rows[77_000:77_003] += 9000
    return rows


CASES = {
    "narrow": lambda: (blobs(6000, 5, spread=1), 40, {"effort": "low"}),
    "wide": lambda: (blobs(9000, 130, spread=0.2, dtype="float32"), 300, {}),
    "weighted": lambda: (blobs(3000, 41), 10, {"weights": np.arange(3000) % 7, "spherical": True}),
    "sweep": lambda: (blobs(3000, 33), [5, 10, 30], {"n_init": 2, "effort": "low"}),
    "tight": lambda: (tight_groups(2000, 40), 12, {}),
    "far": lambda: (with_far_rows(), 12, {}),
}


def digests(**resources):
    found = {}
    for name, make in CASES.items():
        rows, k, options = make()
        run = streamkm.cluster(rows, k, **options, **resources)
        found[name] = zlib.crc32(repr([fingerprint(run), run.candidates]).encode())
    return found


if __name__ == "__main__":
    print(digests(), flush=True)
