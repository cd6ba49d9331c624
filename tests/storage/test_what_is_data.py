"""Which columns, arrays and files of an input are the data, and refusals where that is unclear."""

import base64
import gzip
import json
import shutil
from decimal import Decimal
from pathlib import Path

import dask.dataframe
import deltalake
import h5py
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from processes import command
from runs import blobs, differences
from sklearn.datasets import dump_svmlight_file
from stores import everything, ids_in, opened

import streamkm

N = 60
ROWS = blobs(N, 4).round(3)
FRAME = pd.DataFrame(ROWS, columns=[*"abcd"])
RANDOM = np.random.default_rng(1).permutation(N)
FILES = Path(__file__).parents[1] / "files"  # By anndata 0.12 and loompy 3, of CELLS.
CELLS = np.arange(24.0).reshape(6, 4) ** 2


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refused(data, message, **reading):
    with pytest.raises(streamkm.StreamkmError, match=message):
        everything(opened(data, **reading))


def gives(data, rows=ROWS, **reading):
    assert_array_equal(everything(table := opened(data, **reading)), rows)
    return table


def as_file(name, write):
    return lambda frame: (write(frame, name), name)[1]


FORMS = {
    "pandas": lambda frame: frame,
    "polars": polars.from_pandas,
    "arrow": pa.table,
    "stream": lambda frame: pa.table(frame).to_reader(7),
    "dask": lambda frame: dask.dataframe.from_pandas(frame, 3),
    "csv": as_file("t.csv", lambda frame, name: frame.to_csv(name, index=False)),
    "parquet": as_file("t.parquet", pd.DataFrame.to_parquet),
    "feather": as_file("t.feather", pd.DataFrame.to_feather),
    "json lines": as_file(
        "t.jsonl.gz", lambda f, name: f.to_json(name, orient="records", lines=True)
    ),
}
BOOKKEEPING = {
    "id": RANDOM,
    "customerKey": RANDOM * 7,
    "Order No": RANDOM,
    "ZIP code": RANDOM + 10_000,
    "timestamp_ms": RANDOM * 10**9,
    "created_at": RANDOM + 1_700_000_000,
    "step": np.arange(N) * 5 - 20,
    "t": np.arange(N) / 10,
}
DATA = {
    "refractive index": RANDOM / 7,
    "response_time": RANDOM,
    "key": RANDOM % 12,
    "atomic_number": RANDOM,
    "monkey": RANDOM,
    "x": np.arange(N) % 50,
}


@pytest.mark.parametrize("form", FORMS)
def test_bookkeeping_is_set_aside_and_data_is_not(form):
    frame = FRAME.assign(**DATA, **BOOKKEEPING)
    table = opened(FORMS[form](frame))
    assert [*table.column_names] == [*FRAME, *DATA]
    assert ids_in(table).tolist() == [b"%d" % number for number in RANDOM]
    assert all(repr(name) in table.facts["set aside"] for name in [*BOOKKEEPING][1:])
    gives(FORMS[form](frame), frame[["step", "ZIP code"]], columns="step,ZIP code")
    gives(FORMS[form](frame), exclude=[*DATA])


def test_a_grid_coordinate_that_counts_up_at_first_is_data():
    frame = pd.DataFrame({"x": np.arange(3000) % 1500, "value": blobs(3000, 1)[:, 0]})
    gives(frame, frame)


def test_without_a_header_all_numbers_are_data():
    rows = np.c_[np.arange(N), ROWS]
    np.savetxt("t.txt", rows := np.r_[rows, [rows.sum(axis=0)]])
    gives("t.txt", rows), gives(pd.DataFrame(rows), rows), gives("t.txt", rows[:, 1:], exclude=1)
    assert streamkm.KMeans(2).fit(FRAME.assign(**BOOKKEEPING)).n_features_in_ == 12


def test_a_counter_may_start_anew_in_each_shard():
    for start in (0, 25, 57):
        part = FRAME[start : {0: 25, 25: 57}.get(start)]
        part.assign(n=range(len(part))).to_parquet(f"{start}.parquet", index=False)
    gives(".")


@pytest.mark.parametrize("form", ["pandas", "csv", "parquet"])
@pytest.mark.parametrize("label", ["Total", "", None])
def test_a_last_row_of_totals_is_passed_over(form, label):
    frame = pd.concat([FRAME, FRAME.sum().round(2).to_frame().T], ignore_index=True)
    frame = frame if label is None else frame.assign(shop=["x"] * N + [label])
    assert "totals" in gives(FORMS[form](frame)).facts["passed over"]
    frame.iloc[-1, :4] *= 2  # A far row.
    assert opened(FORMS[form](frame)).shape[0] == N + 1


def test_a_run_says_what_it_used():
    FRAME.assign(a=FRAME.a * 1000, zip=RANDOM, name="x").to_csv("t.csv", index=False)
    said = command("cluster", "t.csv", "-k", 2, "-o", "run.h5").stderr
    facts = streamkm.load("run.h5").facts
    assert (facts["using"], facts["set aside"]) == (
        "4 columns ('a', 'b', 'c', 'd')",
        "'zip' (postal code)",
    )
    assert all(facts[name] in said for name in ("using", "set aside", "advice"))
    assert "'a' holds nearly all" in said and "--normalize standard" in said
    assert "advice" not in streamkm.cluster("t.csv", 2, normalize="standard").facts
    assert "advice" not in streamkm.cluster(FRAME, 2).facts


def test_predict_leaves_out_what_the_run_did():
    run = streamkm.cluster(wide := np.c_[RANDOM, ROWS], 3, exclude=1)
    assert_array_equal(run.predict(wide), run.labels)
    assert_array_equal(run.predict(ROWS), run.labels)


def spark(row):
    if row[0] > 0:
        return {"type": 1, "values": row}
    return {"type": 0, "size": 4, "indices": [3, 0, 1, 2], "values": [row[3], *row[:3]]}


SPARK = {
    "type": pa.int8(),
    "size": pa.int32(),
    "indices": pa.list_(pa.int32()),
    "values": pa.list_(pa.float64()),
}
VECTORS = {
    "spark": pa.array(map(spark, ROWS.tolist()), pa.struct(SPARK)),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS.reshape(N, 2, 2)),
    "nested": pa.array(ROWS.reshape(N, 1, 2, 2).tolist()),
    "struct": pa.array({"model": "m", "values": row} for row in ROWS.tolist()),
    "json": [json.dumps(row) for row in ROWS.tolist()],
    "numpy": [str(row).replace(" ", "\n ", 1) for row in ROWS],
    "scalars": [str([*row]) for row in ROWS],
    "postgres": ["{" + ",".join(map(str, row)) + "}" for row in ROWS.tolist()],
    "torch": [f"tensor({row}, dtype=torch.float64)" for row in ROWS.tolist()],
}


@pytest.mark.parametrize("kind", VECTORS)
def test_vectors_are_read_and_not_the_leftovers(kind):
    table = pa.table({"stars": RANDOM, "name": RANDOM.astype(str), "v": VECTORS[kind]})
    pq.write_table(table, "t.parquet")
    assert gives("t.parquet").facts["using"] == "the vectors in 'v', with 4 columns"
    gives(table[5:], ROWS[5:])
    for separator in ",\t" if isinstance(VECTORS[kind], list) else "":
        table.to_pandas().to_csv("t.csv", sep=separator)
        assert ids_in(gives("t.csv"))[-1] == b"59"
        gives("t.csv", RANDOM[:, None], columns="stars")


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_vectors_that_cannot_be_read_are_refused(form):
    def with_cells(cells, name="embedding"):
        return FORMS[form](FRAME.assign(**{name: [*cells]}))

    wide = np.tile(ROWS, 300)
    refused(with_cells(map(str, wide)), r"printed with '\.\.\.'")
    packed = [base64.b64encode(row[:16]).decode() for row in wide]
    refused(with_cells(packed), "'embedding' .* seems to hold vectors.*`exclude`")
    gives(with_cells(packed), exclude="embedding")
    refused(with_cells(["(1.5, 2.5)"] * N, "place"), "dataset='place'.*exclude='place'")
    gives(with_cells((str([*range(2 + at % 3)]) for at in range(N)), "tags"))


@pytest.mark.parametrize("above", ["Sales\n\n", "sep=,\n", "Title,,\nby,me\n", "  \n"])
def test_titles_do_not_hide_vectors(above):
    text = pd.DataFrame({"stars": RANDOM, "v": VECTORS["json"]}).to_csv()
    Path("t.csv").write_text(above + text.replace("\n9,", "\n \n9,"))
    gives("t.csv")
    Path("t.csv").write_text(above + text.replace("\n9,", "\n9,,"))
    refused("t.csv", f"line {11 + above.count(chr(10))} of t.csv")


def test_json_may_hold_what_python_writes_for_nan():
    Path("t.jsonl").write_text(json.dumps({"id": "a, NaN]", "v": [np.nan, -np.inf, 1]}))
    assert ids_in(gives("t.jsonl", [[np.nan, np.nan, 1]])).tolist() == [b"a, NaN]"]


def test_lists_of_whole_numbers_give_way_to_fractions():
    gives(pa.table({"tokens": [[*range(at)] for at in range(N)], "v": [*ROWS]}))


def test_json_lines_may_change_their_types_and_name_a_faulty_line():
    lines = [json.dumps({"id": 2**60 + at, "v": [at, 0], "text": 'a "b'}) for at in range(40_000)]
    Path("t.jsonl").write_text("\n".join([*lines, '{"v": [0.5, 1e-3], "new": 1}', ""]), "utf-16")
    table = opened("t.jsonl")
    assert (everything(table)[-1].tolist(), ids_in(table)[1]) == ([0.5, 0.001], b"%d" % (2**60 + 1))
    Path("t.gz").write_bytes(gzip.compress("\n".join([*lines, '{"v": [1,', *lines]).encode()))
    refused("t.gz", "line 40001 of t.gz")


def test_types_of_frames():
    exact = [f"{value:.2f}" for value in 100 * ROWS[:, 0]] + [
        f"{value:.25f}" for value in ROWS[:, 1] / 7
    ]
    decimals = [Decimal(text) for text in exact]
    for form in (FORMS["pandas"], FORMS["parquet"]):
        gives(form(pd.DataFrame({"x": decimals})), [[float(text)] for text in exact])
        halves = pd.DataFrame({"x": np.float16([0.5, 2]), "b": [True, False]})
        gives(form(halves), [[0.5, 1], [2, 0]])
        named = FRAME.set_axis(pd.RangeIndex(7, 7 + 2 * N, 2, name="user"))
        assert ids_in(gives(form(named)), 1, 3).tolist() == [b"9", b"11"]
    mixed = {
        "m": [1, "a"],
        "c": pd.Categorical([3, 4]),
        "n": pd.array([1, None]),
        "s": pd.arrays.SparseArray([0.0, 2]),
    }
    gives(pd.DataFrame(mixed, pd.date_range("2020", periods=2)), [[3, 1, 0], [4, np.nan, 2]])


def test_a_stream_with_changing_dictionaries():
    batches = [
        pa.record_batch({"id": pa.array([name]).dictionary_encode(), "x": [1.5]}) for name in "abb"
    ]
    with pa.ipc.new_stream("t.arrow", batches[0].schema) as writer:
        [*map(writer.write, batches)]
    assert ids_in(opened("t.arrow"), 2).tolist() == [b"b"]


@pytest.mark.parametrize("count", [1, 3000])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
def test_accented_ids(encoding, count):
    Path("t.csv").write_text(
        "id,x\n" + "".join(f"é{at},{at**0.5}\n" for at in range(count)), encoding
    )
    assert ids_in(opened("t.csv"))[0].decode() == "é0"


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


def test_a_masked_array_in_the_estimator():
    masked = np.ma.masked_where(np.arange(ROWS.size).reshape(ROWS.shape) == 5, ROWS)
    assert np.flatnonzero(streamkm.KMeans(2, missing="skip").fit(masked).labels_ < 0).tolist() == [
        1
    ]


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


def test_what_only_looks_like_vectors_or_numbers():
    periods = pd.period_range("2020", periods=N)[RANDOM]
    frame = FRAME[["a"]].assign(month=periods, bin=pd.cut(FRAME.a, 3))
    gives(frame.set_index([RANDOM // 5, RANDOM % 5]), ROWS[:, :1])
    gives(FORMS["csv"](frame), ROWS[:, :1])
    refused(FRAME.assign(place=[[1.5, 2.5]] * N), "dataset='place'")
    gives(FRAME.assign(box=[{"corners": [1.5, 2.5]}] * N)), gives(FRAME.astype(">f8"))
    (mixed := FRAME.astype(object)).iloc[5, 1] = "n/a"
    gives(mixed, mixed.replace("n/a", np.nan).astype(float))
    refused(FRAME, "`columns`", features="a")


def test_categories_of_polars_as_ids():
    frame = polars.from_pandas(FRAME).with_columns(kind=polars.lit("x", polars.Categorical))
    assert [ids_in(gives(data))[0] for data in (frame, frame.lazy())] == [b"x"] * 2


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_the_first_rows_may_have_no_vectors(form):
    frame = pd.DataFrame({"score": 1.5, "emb": [""] * 200 + VECTORS["json"]})
    gives(FORMS[form](frame), [*np.full((200, 4), np.nan), *ROWS])


def test_vectors_deep_in_json_beside_fields_of_changing_type():
    def record(at, row):
        body = {"data": [{"index": 0, "embedding": row}], "model": "m" if at % 2 else 1}
        return json.dumps({"cost": at % 3, "meta": {"y": "n/a" if at else 1}, "body": body})

    Path("t.jsonl").write_text("\n".join(map(record, range(N), ROWS.tolist())))
    gives("t.jsonl")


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
