"""Train a faiss IVF-PQ index with streamkm, and print its recall.

    python examples/faiss_index.py

The index needs a centroid for each list, and a codebook for each slice of the residuals. Both are
k-means, and the rows may be any input that streamkm reads. faiss only stores and searches.
"""

import faiss
import numpy as np

import streamkm

LISTS, SLICES, CODES, WIDTH = 1024, 16, 256, 32


def made_up_vectors(count):
    """Topics in a few directions, as embeddings have them."""
    random = np.random.default_rng(0)
    topics = 2 * random.normal(size=(200, 12))
    points = random.choice(topics, count) + random.normal(size=(count, 12))
    return (points @ random.normal(size=(12, WIDTH))).astype("float32")


def train(vectors):
    # Even lists make for quick queries. faiss will put each vector into its nearest list.
    centers = streamkm.cluster(vectors, LISTS, balanced=True).centers
    lists = streamkm.cluster(vectors, LISTS, init=centers, max_iter=0)
    print(f"The lists hold from {lists.sizes.min()} to {lists.sizes.max()} vectors")
    residuals = vectors - lists.centers[lists.labels]
    codebooks = [
        streamkm.cluster(columns, CODES, effort="low").centers
        for columns in np.split(residuals, SLICES, axis=1)
    ]

    centroids = faiss.IndexFlatL2(WIDTH)
    centroids.add(lists.centers.astype("float32"))
    index = faiss.IndexIVFPQ(centroids, WIDTH, LISTS, SLICES, 8)
    faiss.copy_array_to_vector(np.array(codebooks, "float32").ravel(), index.pq.centroids)
    index.is_trained = True
    index.precompute_table()
    return index


queries, vectors = np.split(made_up_vectors(50_500), [500])
index = train(vectors)
index.add(vectors)
nearest = faiss.knn(queries, vectors, 1)[1]
for index.nprobe in (1, 4, 16):
    recall = (index.search(queries, 10)[1] == nearest).any(axis=1).mean()
    print(f"nprobe = {index.nprobe}: the nearest vector is among 10 results for {recall:.1%}")
