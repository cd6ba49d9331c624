"""`export` with the input's own columns, in partitions, and of chosen rows."""

import datetime
import decimal
import json
import shutil

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from processes import command
from runs import blobs

import streamkm
from streamkm import StreamkmError

ADDED = ["cluster", "cluster_distance"]


def documents(count, width=8, groups=6):
    vectors, numbers = blobs(count, width, groups, dtype="float32"), np.arange(count)
    return pa.table(
        {
            "id": pa.array(7 * numbers[::-1], pa.uint32()),
            "text": [None if row % 9 == 0 else f"=é {row}" for row in numbers],
            "seen": pa.array(numbers * 10**6, pa.timestamp("us", "Europe/Oslo")),
            "price": pa.array([decimal.Decimal(row) / 4 for row in range(count)]),
            "kind": pa.array([f"k{row % 5}" for row in numbers]).dictionary_encode(),
            "tags": [[f"t{row}"] * (row % 3) for row in numbers],
            "source": [{"page": row, "day": datetime.date(2020, 1, 2)} for row in numbers],
            "embedding": pa.FixedSizeListArray.from_arrays(vectors.ravel(), width),
        }
    )


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("shards"), documents(6000)
    (folder / "in").mkdir()
    for shard in range(4):
        file = folder / "in" / f"{shard}.parquet"
        pq.write_table(table.slice(1500 * shard, 1500), file, row_group_size=400)
    return table, streamkm.cluster(folder / "in", 6, folder / "run.zarr")


def exported(run, folder, **options):
    return pq.read_table(streamkm.export(run, folder / "out.parquet", force=True, **options))


@pytest.mark.parametrize("memory", ["1M", "4G"])
@pytest.mark.parametrize("by_cluster", [False, True])
def test_every_column_keeps_its_type(shards, tmp_path, by_cluster, memory):
    table, run = shards
    found = exported(run, tmp_path, with_input=True, by_cluster=by_cluster, memory=memory)
    order = np.lexsort((run.distances, run.labels)) if by_cluster else np.arange(run.count)
    assert found.schema.types[:-2] == table.schema.types
    assert found.drop_columns(ADDED).to_pylist() == table.take(order).to_pylist()
    assert np.array_equal(found["cluster"], run.labels[order])
    assert np.array_equal(found["cluster_distance"], run.distances[order])


def test_whole_number_ids_join(shards, tmp_path):
    table, run = shards
    assert exported(run, tmp_path)["id"].equals(table["id"])
    for ids, kind in (([5, -3, 12], pa.int64()), (["007", "8", "9"], pa.string())):
        (tmp_path / "in.csv").write_text("id,a,b\n" + "".join(f"{one},1.5,2.5\n" for one in ids))
        found = exported(streamkm.cluster(tmp_path / "in.csv", 1), tmp_path)["id"]
        assert (found.type, found.to_pylist()) == (kind, ids)
    frame = pl.DataFrame({"id": ["1", "2"], "a": [0.5, 1.5]})
    assert exported(streamkm.cluster(frame, 1), tmp_path)["id"].to_pylist() == ["1", "2"]


def test_hive_columns_and_columns_that_shards_lack(tmp_path):
    table = documents(300).select(["id", "embedding"])
    places = (
        "year=2023/lang=en",
        "year=2024/lang=__HIVE_DEFAULT_PARTITION__",
        "year=2024/lang=a%2Fb",
    )
    for shard, place in enumerate(places):
        part = table.slice(100 * shard, 100)
        part = part.append_column("note", [["new"] * 100]) if shard else part
        (tmp_path / "in" / place).mkdir(parents=True)
        pq.write_table(part, tmp_path / "in" / place / "0.parquet")
    run = streamkm.cluster(tmp_path / "in", 3, tmp_path / "run.h5")
    found = exported(run, tmp_path, with_input=True).sort_by([("id", "descending")])
    assert found["year"].to_pylist() == [2023] * 100 + [2024] * 200
    assert found["lang"].to_pylist() == ["en"] * 100 + [None] * 100 + ["a/b"] * 100
    assert found["note"].to_pylist() == [None] * 100 + ["new"] * 200


def test_text_keeps_its_cells(tmp_path):
    lines = ["customer_id,city,zip,age,income", '1,"Oslo, N",0150,34,5.5', "2,=1+1,5003,,7"]
    (tmp_path / "in.csv").write_text("\n".join([*lines, "3,,9008,61,8.25"]))
    run = streamkm.cluster(tmp_path / "in.csv", 2, tmp_path / "run.h5", missing="skip")
    assert exported(run, tmp_path, with_input=True).drop_columns(ADDED[1]).to_pydict() == {
        "customer_id": [1, 2, 3],
        "city": ["Oslo, N", "=1+1", ""],
        "zip": ["0150", "5003", "9008"],
        "age": [34, None, 61],
        "income": [5.5, 7, 8.25],
        "cluster": run.labels.tolist(),
    }
    text = streamkm.export(run, tmp_path / "out.csv", with_input=True).read_text()
    assert text.splitlines()[2] == """2,"'=1+1","5003",,7,-1,"""


@pytest.mark.parametrize("form", ["npy", "feather", "jsonl", "pandas", "polars", "store"])
def test_other_inputs(tmp_path, form):
    table = documents(200).select(["id", "text", "embedding"])
    vectors, data = np.stack(table["embedding"].to_pylist()), tmp_path / f"in.{form}"
    if form == "npy":
        np.save(data, vectors)
    elif form == "feather":
        pyarrow.feather.write_feather(table, data)
    elif form == "jsonl":
        data.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))
    elif form == "store":
        pq.write_table(table, tmp_path / "in.parquet")
        data = streamkm.convert(tmp_path / "in.parquet", tmp_path / "in.h5", dtype="float16")
    else:
        data = table.to_pandas() if form == "pandas" else pl.from_arrow(table)
    run = streamkm.cluster(data, 3, tmp_path / "run.zarr")
    given = {"data": data} if form in ("pandas", "polars") else {}
    found = exported(run, tmp_path, with_input=True, by_cluster=True, **given)
    order = np.lexsort((run.distances, run.labels))
    if form == "npy":
        assert found["vector"].to_pylist() == vectors[order].tolist()
    else:
        assert found.drop_columns(ADDED).to_pylist() == table.take(order).to_pylist()


def test_only_the_input_of_the_run_is_taken(shards, tmp_path):
    table, run = shards
    copy = shutil.copytree(run.sources()[0], tmp_path / "copy", copy_function=shutil.copy)
    assert len(exported(run, tmp_path, with_input=True, data=copy)) == len(table)
    order = np.arange(1500)
    order[[700, 701]] = 701, 700
    pq.write_table(pq.read_table(copy / "2.parquet").take(order), copy / "2.parquet")
    with pytest.raises(StreamkmError, match="Row 3700 .* not the row"):
        streamkm.export(run, tmp_path / "no.parquet", with_input=True, data=copy)
    assert not (tmp_path / "no.parquet").exists()


def test_an_export_can_be_clustered_and_exported_again(shards, tmp_path):
    first = streamkm.export(shards[1], tmp_path / "first.parquet", with_input=True)
    again = streamkm.cluster(first, 2, tmp_path / "again.h5")
    found = exported(again, tmp_path, with_input=True)
    assert np.array_equal(found["input_cluster"], shards[1].labels)
    assert np.array_equal(found["cluster"], again.labels)


@pytest.mark.parametrize("ranks", [1, 2])
def test_partitions_are_read_back_as_hive(shards, tmp_path, ranks):
    table, run = shards
    words = "export", run.path, "-o", tmp_path / "out", "--partition", "--with-input"
    command(*words, "--memory", "2M", ranks=ranks)
    assert len([*(tmp_path / "out").iterdir()]) == 6
    for cluster in range(6):
        found = pq.read_table(tmp_path / "out", filters=[("cluster", "=", cluster)])
        assert (
            found.drop_columns(ADDED).to_pylist() == table.filter(run.labels == cluster).to_pylist()
        )
    command(*words, "--force")
    (tmp_path / "out" / "mine.txt").touch()
    assert "not an ordinary file" in command(*words, "--force", ok=False).stderr


def test_more_partitions_than_may_be_open(tmp_path):
    rows = np.arange(9000.0)[:, None] % 3000
    run = streamkm.cluster(rows, 3000, tmp_path / "run.h5", init=rows[:3000], max_iter=0)
    words = "export", run.path, "-o", tmp_path / "out", "--partition"
    command(*words, prefix=["prlimit", "--nofile=128"])
    found = ds.dataset(tmp_path / "out", partitioning="hive").to_table().sort_by("row")
    assert np.array_equal(found["cluster"], run.labels)


@pytest.fixture(scope="module")
def uneven():
    rows = np.repeat([0.0, 100, 200, 300, np.nan], [3, 40, 50_000, 20_000, 9])[:, None]
    rows += (random := np.random.default_rng(0)).integers(-3, 4, rows.shape)
    options = {"init": [[0], [100], [200], [300], [900]], "max_iter": 0, "missing": "skip"}
    return streamkm.cluster(random.permutation(rows), 5, **options)


def test_the_nearest_rows_of_each_cluster(uneven, tmp_path):
    frame = pd.DataFrame({"label": uneven.labels, "distance": uneven.distances}).dropna()
    wanted = frame.sort_values("distance", kind="stable").groupby("label").head(30).index
    for memory in ("1M", "4G"):
        found = exported(uneven, tmp_path, per_cluster=30, memory=memory)
        assert found["row"].to_pylist() == sorted(wanted)


def test_a_balanced_sample_is_even_random_and_reproducible(uneven, tmp_path):
    found = exported(uneven, tmp_path, balanced_sample=1044)
    assert sorted(np.bincount(found["label"])) == [3, 40, 500, 501]
    assert np.histogram(found["row"], 4)[0].min() > 200
    assert found.equals(exported(uneven, tmp_path, balanced_sample=1044, memory="1M", threads=1))
    assert not found.equals(exported(uneven, tmp_path, balanced_sample=1044, seed=1))
    assert len(exported(uneven, tmp_path, balanced_sample=10**30)) == uneven.sizes.sum()
    assert len(set(exported(uneven, tmp_path, balanced_sample=2)["label"].to_pylist())) == 2
