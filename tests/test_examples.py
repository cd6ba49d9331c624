"""Each example is run as its docstring says, and so is the whole way from shards to a report."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from processes import BIN, command, run

import streamkm
from streamkm.cli.commands import commands

EXAMPLES = Path(__file__).parent.parent / "examples"


def example(name, *words, **options):
    return run(sys.executable, "-W", "error", EXAMPLES / name, *words, **options).stdout


def test_spectral_clustering_separates_the_rings():
    plain, spectral = map(float, re.findall(r"\d\.\d+", example("spectral_clustering.py")))
    assert plain < 0.6
    assert spectral == 1


def test_near_duplicates_are_the_planted_ones(tmp_path):
    pairs = example("near_duplicates.py", tmp_path).splitlines()
    assert sorted(pairs) == [f"doc-{shard}-0 doc-{shard}-1999" for shard in range(4)]


def test_a_faiss_index_finds_neighbours_with_our_centroids_and_codebooks():
    printed = run(sys.executable, EXAMPLES / "faiss_index.py").stdout  # faiss warns as it loads.
    one, four, sixteen = map(float, re.findall(r"([\d.]+)%", printed))
    assert int(re.findall(r"to (\d+) vectors", printed)[0]) < 100
    assert 30 < one < four < sixteen
    assert sixteen > 98


def test_an_interrupted_run_resumes_to_the_same_bytes(tmp_path):
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    printed = example("interrupt_and_resume.py", tmp_path, env=os.environ | {"PATH": path})
    assert "the run is: unfinished" in printed
    resumed, ended = map(int, re.findall(r"(?:iteration|at) (\d+)", printed))
    assert 2 <= resumed < ended
    assert "unbroken run: True" in printed


def test_teams_on_a_split_communicator_work_apart(tmp_path):
    assert "k = 6: mean squared distance 6.0" in example("own_communicator.py", tmp_path, ranks=4)
    for k in (3, 6):
        exported = np.loadtxt(tmp_path / f"k{k}.csv", int, delimiter=",", skiprows=1, usecols=1)
        assert np.array_equal(exported, streamkm.cluster(tmp_path / "rows.npy", k).labels)


@pytest.mark.parametrize("ranks", [1, 2])
def test_shards_keep_their_ids_and_order_to_the_end(tmp_path, ranks):
    random = np.random.default_rng(1)
    group = random.integers(4, size=1100)
    vectors = (30 * np.eye(8)[group] + random.normal(size=(1100, 8))).astype("float32")
    ids = [f"é{name}/{group[row]}" for row, name in enumerate(random.permutation(1100))]
    table = pa.table({"id": ids, "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 8)})
    (tmp_path / "shards").mkdir()
    for shard in range(11):  # part-10 belongs after part-9.
        file = tmp_path / "shards" / f"part-{shard}.parquet"
        pq.write_table(table.slice(100 * shard, 100), file, row_group_size=37)

    for line in (
        "cluster shards -k 4 -o run.zarr",
        "predict run.zarr shards -o again.h5",
        "export again.h5 -o labels.parquet",
        "report again.h5 -o report.html",
    ):
        if ranks > 1:
            command(*line.split(), ranks=ranks)
        else:
            commands.main(line.split(), standalone_mode=False)

    fitted = streamkm.load(tmp_path / "run.zarr")
    exported = pq.read_table(tmp_path / "labels.parquet")
    distances = np.linalg.norm(vectors - fitted.centers[fitted.labels], axis=1)
    assert exported["id"].to_pylist() == ids
    assert exported["label"].to_pylist() == fitted.labels.tolist()
    assert np.allclose(exported["distance"], distances, rtol=1e-12)
    assert len(set(zip(group, fitted.labels, strict=True))) == 4
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f">{ids[distances.argmin()]}<" in page
    assert f">{ids[distances.argmax()]}<" in page
    assert "<dt>Silhouette</dt><dd>0.9" in page
    left = {path.name for path in tmp_path.iterdir()}
    assert left == {"shards", "run.zarr", "again.h5", "labels.parquet", "report.html"}


def test_the_curation_guide_runs_as_written(tmp_path):
    random, count = np.random.default_rng(0), 24_000
    topics = random.normal(size=(100, 48))[(100 * random.random(count) ** 1.5).astype(int)]
    vectors = (topics + random.normal(0, 0.7, topics.shape)).astype("float32")
    vectors[19_000:20_000] = vectors[:1000] * 2 + random.normal(0, 0.01, (1000, 48))
    columns = {
        "id": np.arange(count),
        "text": [f"the text of row {row}" for row in range(count)],
        "timestamp": pa.array(np.arange(count) * 61, pa.timestamp("ms", "UTC")),
        "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 48),
    }
    table = pa.table(columns)
    for shard in range(6):
        (folder := Path("shards" if shard < 5 else "new")).mkdir(exist_ok=True)
        pq.write_table(table.slice(4000 * shard, 4000), folder / f"{shard}.parquet")

    guide = (EXAMPLES.parent / "docs/guides/curation.md").read_text("utf-8")
    for line in re.findall("^streamkm (.*)", guide, re.M):
        commands.main(line.split(), standalone_mode=False)

    subset = pq.read_table("subset.parquet")
    ids = subset["id"].to_numpy()
    assert subset.drop_columns(["cluster", "cluster_distance"]).equals(table.take(ids))
    assert len(ids) == 5000
    assert ids.max() < 19_000
    assert np.bincount(subset["cluster"]).max() <= 52
    assert np.flatnonzero(streamkm.load("marked.zarr").duplicate).tolist() == [
        *range(19_000, 20_000)
    ]
    assert streamkm.load("week2.zarr").count == 4000
