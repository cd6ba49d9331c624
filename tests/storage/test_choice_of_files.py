"""Which arrays and files of an input are the data, and refusals where that is unclear."""

import shutil
from pathlib import Path

import deltalake
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from processes import command
from runs import differences
from sklearn.datasets import dump_svmlight_file
from stores import ids_in, refused
from table_forms import CELLS, FILES, FRAME, RANDOM, ROWS, N, gives

import streamkm


def test_single_cell_files():
    for name in ("dense.h5ad", "cells.loom"):
        table = gives(FILES / name, CELLS)
        assert (ids_in(table)[-1], table.column_names) == (b"cell-5", [*"ABCD"])
    assert gives(FILES / "sparse.h5ad", CELLS).column_names == [*"ABCD"]
    assert (
        ids_in(gives(FILES / "sparse.h5ad", -CELLS[:, :2], dataset="obsm/X_umap"))[0] == b"cell-0"
    )


def test_matlab_stores_the_transpose():
    with h5py.File("t.mat", "w", userblock_size=512) as file:
        file.create_dataset("X", data=ROWS.T).attrs["MATLAB_class"] = np.bytes_("double")
    with Path("t.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    gives("t.mat")


def test_a_table_of_records_is_not_passed_over_for_a_leftover():
    with h5py.File("t.h5", "w") as file:
        file.update(table=FRAME.to_records(), weights=RANDOM)
    refused("t.h5", "real numbers, but table in")


def test_a_virtual_dataset_needs_its_sources():
    layout = h5py.VirtualLayout(ROWS.shape, "f8")
    with h5py.File("part.h5", "w") as part, h5py.File("whole.h5", "w") as whole:
        layout[:] = h5py.VirtualSource(part.create_dataset("x", data=ROWS))
        whole.create_virtual_dataset("x", layout)
    gives("whole.h5")
    Path("part.h5").unlink()
    refused("whole.h5", "source /x in part.h5 is gone")


def test_a_delta_table_is_what_its_log_says():
    deltalake.write_deltalake("t", pa.concat_tables([pa.table(FRAME), pa.table(FRAME + 900)]))
    deltalake.DeltaTable("t").delete("a > 500")
    gives("t")
    deltalake.write_deltalake("u", pa.table(FRAME.assign(part="x y")), partition_by="part")
    assert "'part'" in gives("u").facts["set aside"]
    refused(next(Path("u").glob("part=*")), "part of the table")


@pytest.mark.parametrize(
    ("mark", "name"), [(".hoodie/x", "Hudi"), ("metadata/1.metadata.json", "Iceberg")]
)
def test_other_tables_with_a_log_are_refused(mark, name):
    (path := Path("t", mark)).parent.mkdir(parents=True)
    path.touch(), FRAME.to_parquet("t/0.parquet")
    refused("t", f"{name} table")


def test_one_vector_in_each_file():
    for at, row in enumerate(ROWS):
        np.save(f"item {at}.npy", row)
    assert ids_in(gives("."))[10] == b"item 10.npy"
    few = [f"item {at}.npy" for at in range(3)]
    refused(few, "features=0.*features='none'")
    gives(few, ROWS[:3], features=0), gives(few, ROWS[:3].reshape(-1, 1), features="none")
    for at in range(3):
        np.save(few[at], np.arange(20.0) + 20 * at)
    assert (
        differences(
            streamkm.cluster(ROWS, 2, weights=few), streamkm.cluster(ROWS, 2, weights=range(N))
        )
        == []
    )


def test_parallel_folders_are_not_joined():
    for name in ("img_emb", "text_emb", "metadata", "train", "test"):
        Path(top := "b" if name in ("train", "test") else "a", name).mkdir(parents=True)
        for at, part in enumerate(np.split(ROWS[: 40 if name == "test" else N], 2)):
            np.save(f"{top}/{name}/{name}_{at}.npy", part)
    Path("b/train/train_0.len").write_text("30\n")
    assert "train_0.len" in gives("b", [*ROWS[:40], *ROWS]).facts["passed over"]
    shutil.rmtree("a/metadata")
    refused("a", "'img_emb/', 'text_emb/'")
    gives(["a/img_emb", "a/text_emb"], [*ROWS, *ROWS])
    Path("b/metadata").mkdir(), FRAME.assign(url="x")[["url"]].to_parquet("b/metadata/0.parquet")
    refused("b", "'metadata/', 'test/', 'train/'")


def test_libsvm_shards_share_their_indices():
    rows = ROWS * np.repeat([[1, 1, 1, 0], [0, 1, 1, 1]], N // 2, axis=0)
    for name, part in zip("ab", np.split(rows, 2), strict=True):
        dump_svmlight_file(part, np.zeros(N // 2), name)
    gives(["a", "b"], rows)
    run = streamkm.cluster(streamkm.convert(["a", "b"], "store.h5"), 5)
    assert_array_equal([*run.predict("a"), *run.predict("b")], run.labels)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.xlsx", b"PK\3\4", r"spreadsheet.*read_excel\('t.xlsx'\)"),
        ("t.mat", b"MATLAB 5.0", "loadmat"),
        ("t.pt", b"PK\3\4", "torch.load"),
        ("t.npy", ROWS.tobytes(), "memmap.*`raw_type`"),
        ("t.json", b'[{"a": 1}]', "read_json"),
        ("t.nc", b"CDF\1", "classic netCDF"),
        ("t.npz", b"PK\3\4", "Cannot read"),
        ("t.safetensors", b"\xff" * 20, "Cannot read"),
        ("t.arrow", b"ARROW1\0\0\1", "Cannot read"),
        ("t.tif", b"II*\0", "Cannot read"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_named(name, content, message):
    Path(name).write_bytes(content)
    refused(name, message)


def test_an_hdf5_file_of_pandas_is_named():
    with h5py.File("t.h5", "w") as file:
        file.attrs["PYTABLES_FORMAT_VERSION"], file["df/block0_values"] = "2.1", ROWS
        file["df"].attrs["pandas_type"] = "frame"
    refused("t.h5", "read_hdf")


def test_copies_are_made_once_for_all_ranks():
    np.savez_compressed("a.npz", ROWS[:30])
    pd.DataFrame({"v": [*ROWS[30:]]}).to_json("b.jsonl", orient="records", lines=True)
    command("cluster", "a.npz", "b.jsonl", "-k", 3, "-o", "run.h5", ranks=3)
    assert differences(streamkm.load("run.h5"), streamkm.cluster(ROWS, 3)) == []
    assert sorted(path.name for path in Path().iterdir()) == ["a.npz", "b.jsonl", "run.h5"]


def test_shards_may_be_empty_or_end_in_totals():
    parts = [part.assign(shop="x") for part in (FRAME[:30], FRAME[30:])]
    parts = [pd.concat([part, pd.DataFrame([{**part.sum(), "shop": "Total"}])]) for part in parts]
    for at, part in enumerate([*parts, pd.DataFrame({"a": []}, dtype=object)]):
        part.to_parquet(f"{at}.parquet", index=False)
    gives("."), gives([part.reset_index(drop=True) for part in parts])


def test_two_files_about_the_same_rows_are_not_joined():
    np.save("image_emb.npy", ROWS), np.save("text_emb.npy", ROWS)
    refused(".", "'image_emb.npy', 'text_emb.npy'")


def test_numbered_json_files_are_shards():
    for name, part in {"part-0.json": FRAME[:30], "part-1.jsonl": FRAME[30:]}.items():
        part.to_json(name, orient="records", lines=True)
    Path("config.json").write_text('{"a": 1}')
    gives(".")
