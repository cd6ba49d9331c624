"""Find near-duplicates in Parquet shards of embeddings, without comparing all pairs.

    python examples/near_duplicates.py FOLDER

Near-duplicates almost always share a cluster. By the triangle inequality, they are also about
equally far from its center. So in an export that is ordered by cluster and then by distance, each
row need only be compared with the few that follow it.
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import streamkm

SHARDS, ROWS, WIDTH, TOPICS = 4, 2000, 64, 20
RADIUS = 0.02  # Between unit vectors; the cosine similarity is 1 − RADIUS² / 2.


def write_shards(folder):
    """Made-up embeddings. Each shard ends with a slightly changed copy of its first row."""
    random = np.random.default_rng(0)
    topics = random.normal(size=(TOPICS, WIDTH))
    folder.mkdir(parents=True, exist_ok=True)
    for shard in range(SHARDS):
        vectors = random.choice(topics, ROWS) + random.normal(0, 0.5, (ROWS, WIDTH))
        vectors[-1] = vectors[0] + random.normal(0, 0.005, WIDTH)
        embeddings = pa.FixedSizeListArray.from_arrays(vectors.astype("float32").ravel(), WIDTH)
        ids = [f"doc-{shard}-{row}" for row in range(ROWS)]
        pq.write_table(pa.table({"id": ids, "embedding": embeddings}), folder / f"{shard}.parquet")


def unit_vectors(shards, ids):
    """Only the named rows are kept in memory."""
    found = pq.read_table(shards, filters=[("id", "in", ids)]).to_pydict()
    by_id = dict(zip(found["id"], found["embedding"], strict=True))
    vectors = np.array([by_id[name] for name in ids])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def near_pairs(ids, distances, vectors):
    """Within one cluster, whose rows are ordered by their distance from its center."""
    for row, end in enumerate(np.searchsorted(distances, np.add(distances, RADIUS), "right")):
        apart = np.linalg.norm(vectors[row + 1 : end] - vectors[row], axis=1)
        for other in row + 1 + np.flatnonzero(apart <= RADIUS):
            yield sorted([ids[row], ids[other]])


folder = Path(sys.argv[1])
shards = folder / "shards"
write_shards(shards)

run = streamkm.cluster(shards, TOPICS, folder / "topics.zarr", spherical=True, force=True)
ordered = streamkm.export(run, folder / "members.parquet", by_cluster=True, force=True)
for label in np.flatnonzero(run.sizes).tolist():
    members = pq.read_table(ordered, filters=[("label", "=", label)]).to_pydict()
    vectors = unit_vectors(shards, members["id"])
    for pair in near_pairs(members["id"], members["distance"], vectors):
        print(*pair)
