"""The same values give the same run, from every format and on any ranks."""

import gzip
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray
import zarr
from processes import script
from runs import blobs, differences

import streamkm

CLUSTER_ALL = """
import streamkm
from pathlib import Path

for path in sorted(Path("in").iterdir()):
    streamkm.cluster(path, 5, f"{path.name}.h5", init="random", normalize="standard", memory="1M")
"""


def write_every_format(rows, folder):
    n, d = rows.shape
    np.savetxt(folder / "blanks.txt", rows, "%.17g")
    text = (folder / "blanks.txt").read_text().replace(" ", ";").replace(".", ",")
    (folder / "decimal_commas.csv.gz").write_bytes(gzip.compress(text.encode()))
    np.save(folder / "fortran.npy", np.asfortranarray(rows, ">f8"))
    np.column_stack([np.full(n, d, "<i4"), rows.view("<i4")]).tofile(folder / "rows.fvecs")
    (folder / "rows.fbin").write_bytes(np.array([n, d], "<i4").tobytes() + rows.tobytes())
    zarr.create_array(folder / "tiles.zarr", data=rows, chunks=(700, 4))
    with h5py.File(folder / "packed.h5", "w") as file:
        file.create_dataset("x", data=rows, chunks=(900, 2), compression="gzip")
    pq.write_table(pa.table({"vector": list(rows)}), folder / "rows.parquet", row_group_size=777)
    (folder / "shards").mkdir()
    for number, part in enumerate(np.array_split(rows, 11)):
        np.save(folder / f"shards/{number}.npy", part)


@pytest.mark.parametrize("ranks", [1, 3])
def test_every_format_gives_the_same_run(tmp_path, ranks):
    Path("in").mkdir()
    write_every_format(rows := blobs(5000, 6, dtype="float32"), Path("in"))
    script(CLUSTER_ALL, ranks=ranks)
    wanted = streamkm.cluster(rows, 5, init="random", normalize="standard")
    found = {path.name: differences(streamkm.load(path), wanted) for path in Path().glob("*.h5")}
    assert (len(found), any(found.values())) == (9, False), found


def test_a_frame_and_its_files_give_the_same_columns_and_ids(tmp_path):
    frame = pd.DataFrame(blobs(300, 2), columns=["x", "index"])
    frame.insert(0, "id", np.arange(300.0))  # As after a merge with gaps.
    frame["grade"], frame["note"] = pd.Categorical(np.arange(300) % 3), "text"
    frame.to_csv(tmp_path / "rows.csv", index=False)
    frame.to_parquet(tmp_path / "rows.parquet")
    wanted = streamkm.cluster(frame[["x", "index", "grade"]].to_numpy(float), 4)
    for data in (frame, *tmp_path.iterdir()):
        run = streamkm.cluster(data, 4)
        assert (differences(run, wanted), float(run.ids[7])) == ([], 7)


def test_booleans_count_as_numbers(tmp_path):
    frame = pd.DataFrame({"x": [1.0, 1.0, 1.0], "sold": [True, False, True]})
    frame.to_parquet(tmp_path / "rows.parquet")
    for data in (frame, tmp_path / "rows.parquet"):
        assert sorted(streamkm.cluster(data, 2).centers.tolist()) == [[1, 0], [1, 1]]


def test_a_frame_may_hold_vectors():
    rows = blobs(300, 5, dtype="float32")
    frame = pd.DataFrame({"doc": [f"d{at}" for at in range(300)], "year": 1, "vector": list(rows)})
    frame.loc[3, "vector"], rows[3] = None, np.nan
    run, wanted = (streamkm.cluster(data, 4, missing="skip") for data in (frame, rows))
    assert (differences(run, wanted), run.ids[7]) == ([], "d7")
    frame.at[9, "vector"] = rows[9, :2]
    with pytest.raises(streamkm.StreamkmError, match="row 10: .* has 2 numbers"):
        streamkm.cluster(frame, 4, missing="skip")


def test_xarray_opens_a_run_and_a_store(tmp_path):
    store = streamkm.convert(rows := blobs(50, 3), tmp_path / "store.zarr")
    run = streamkm.predict(
        streamkm.cluster(store, 4, normalize="standard"), rows, tmp_path / "run.zarr", top=2
    )
    found = xarray.open_zarr(run.path, consolidated=False)
    assert (found.labels.values == run.labels).all()
    assert found.centers.dims == ("cluster", "column")
    assert (xarray.open_zarr(store.path, consolidated=False).rows.values == rows).all()
