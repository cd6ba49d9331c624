import csv
import gzip
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse
import zarr
from processes import command
from runs import differences
from sklearn.datasets import dump_svmlight_file
from sparse_data import documents

import streamkm
from streamkm import StreamkmError

ROWS = documents(600, 2500).tolil()
ROWS[[0, 77, 599]], ROWS[1, [0, 2499]] = 0, 1
ROWS = ROWS.tocsr()
ROWS.data = np.ceil(ROWS.data * 8) / 8
TERMS = [f"term{at}" for at in range(2500)]
PARTS = ("data", "indices", "indptr")


def stored(data, name="store.h5", **options):
    """What `convert` has made of the data, as plain h5py or Zarr reads it."""
    streamkm.convert(data, name, force=True, **options)
    group = h5py.File(name) if name.endswith(".h5") else zarr.open_group(name, mode="r")
    shape = group["indptr"].shape[0] - 1, group.attrs["columns"]
    matrix = scipy.sparse.csr_array(tuple(group[part][:] for part in PARTS), shape)
    assert matrix.has_canonical_format
    return matrix.toarray()


def anndata(name, matrix=ROWS, at="X", **layout):
    root = h5py.File(name, "w") if name.endswith("h5ad") else zarr.open_group(name, mode="w")
    put = root.create_dataset if name.endswith("h5ad") else root.create_array
    for part in PARTS:
        put(f"{at}/{part}", data=getattr(matrix, part), **layout)
    root[at].attrs.update({"encoding-type": f"{matrix.format}_matrix", "shape": [*matrix.shape]})
    root.attrs["encoding-type"] = "anndata"
    if name.endswith("h5ad"):
        put("var/_index", data=TERMS)
        put("obs/_index", data=[f"cell{at}" for at in range(600)])
        root.close()
    return name


def npz(matrix, **options):
    scipy.sparse.save_npz("rows.npz", matrix, **options)
    return "rows.npz"


def libsvm():
    dump_svmlight_file(scipy.sparse.csr_matrix(ROWS.toarray()), np.ones(600), "rows.svm")
    return "rows.svm"


def market(matrix=ROWS, **options):
    scipy.io.mmwrite("rows.mtx", matrix.tocsc(), comment="by columns", **options)
    Path("rows.mtx.gz").write_bytes(gzip.compress(Path("rows.mtx").read_bytes()))
    return "rows.mtx.gz"


def ten_x():
    with h5py.File("counts.h5", "w") as file:
        file.update({f"matrix/{part}": getattr(ROWS, part) for part in PARTS})
        file.update(
            {"matrix/shape": ROWS.shape[::-1], "matrix/barcodes": np.arange(600).astype("S")}
        )
    return "counts.h5"


def matlab():
    with h5py.File("rows.h5", "w") as file:
        parts = (getattr(ROWS.tocsc(), part) for part in PARTS)
        file.update(dict(zip(("A/data", "A/ir", "A/jc"), parts, strict=True)))
        file["A"].attrs["MATLAB_sparse"] = 600
    return "rows.h5"


def spark():
    run = streamkm.cluster(npz(ROWS), 2, "run.zarr", force=True)
    streamkm.export(run, "rows.parquet", with_input=True, force=True)
    pq.write_table(pq.read_table("rows.parquet", columns=["vector"]), "rows.parquet", 250)
    return "rows.parquet"


def untidy():
    """Unsorted, repeated and 64-bit indices, and zeros that are stated."""
    order = np.lexsort((np.random.default_rng(0).random(ROWS.nnz), ROWS.tocoo().row))
    data = np.outer(ROWS.data[order], [0.25, 0, 0.75]).ravel()
    matrix = scipy.sparse.csr_array(
        (data, ROWS.indices[order].repeat(3), 3 * ROWS.indptr), ROWS.shape
    )
    matrix.indices, matrix.indptr = matrix.indices.astype("int64"), matrix.indptr.astype("int64")
    return matrix


FORMS = {
    "csc": ROWS.tocsc,
    "coo matrix": lambda: scipy.sparse.coo_matrix(ROWS, dtype="float32"),
    "untidy": untidy,
    "list": lambda: [ROWS[:250], ROWS[250:300].toarray(), ROWS[300:]],
    "pandas": lambda: pd.DataFrame(ROWS.toarray()).astype(pd.SparseDtype(float, 0)),
    "npz": lambda: npz(untidy(), compressed=False),
    "npz of csc": lambda: npz(ROWS.tocsc()),
    "npz of coo": lambda: npz(untidy().tocoo()),
    "h5ad": lambda: anndata("rows.h5ad", compression="gzip", chunks=(100,)),
    "h5ad of csc": lambda: anndata("rows.h5ad", ROWS.tocsc()),
    "zarr": lambda: anndata("rows.zarr", chunks=(500,)),
    "libsvm": libsvm,
    "Matrix Market": market,
    "10x": ten_x,
    "MATLAB": matlab,
    "Spark": spark,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_one_store_and_one_run(form):
    assert np.array_equal(stored(data := FORMS[form]()), ROWS.toarray())
    assert differences(streamkm.cluster(data, 5), streamkm.cluster(ROWS, 5)) == []


@pytest.mark.parametrize("name", ["store.zarr", "store.h5"])
def test_ranks_write_one_store(name):
    Path("shards").mkdir()
    for at, part in enumerate((ROWS[:100].tocsc(), ROWS[100:], ROWS.tocsc())):
        scipy.sparse.save_npz(f"shards/{at}.npz", part)
    command("convert", "shards", name, "--compress", "--dtype", "float32", ranks=3)
    assert np.array_equal(stored(name, "again.zarr"), np.vstack([ROWS.toarray()] * 2))
    assert streamkm.info(name).items() >= {"rows": 1200, "columns": 2500, "sparse": True}.items()


def test_entries_beyond_memory_are_ordered_through_files(monkeypatch):
    monkeypatch.setattr("streamkm.storage.arrays.row_sorting.MOST_SORTED", 100)
    monkeypatch.setattr("streamkm.storage.arrays.row_sorting.MOST_FILES", 5)
    assert np.array_equal(stored(npz(untidy().tocoo())), ROWS.toarray())


def test_choosing_layers_axes_and_columns():
    whole = ROWS.toarray()
    assert np.array_equal(stored(anndata("a.h5ad", at="layers/raw"), dataset="layers/raw"), whole)
    for data in (market(ROWS.T), npz(ROWS.T.tocsr())):
        assert np.array_equal(stored(data, features=0), whole)
    for data in (ROWS, libsvm()):
        assert np.array_equal(stored(data, columns="900-,3-70"), whole[:, np.r_[899:2500, 2:70]])
    square = ROWS[:, :600] + ROWS[:, :600].T
    assert np.array_equal(stored(market(square, symmetry="symmetric")), square.toarray())
    assert np.array_equal(stored(market(ROWS, field="pattern")), whole != 0)
    assert not stored(scipy.sparse.csr_array((5, 99))).any()


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("index", [-1, 2500, 2**32 + 5])
def test_an_index_out_of_range_is_refused(layout, index):
    matrix = ROWS.asformat(layout, copy=True)
    matrix.indices, matrix.indptr = matrix.indices.astype("int64"), matrix.indptr.astype("int64")
    matrix.indices[5000] = index
    for data in (matrix, anndata("rows.h5ad", matrix)):
        with pytest.raises(StreamkmError, match=f" {index}[, ]|indices must be"):
            streamkm.cluster(data, 3, "run.h5")
    assert not [*Path().glob("run*")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("coordinate real general\n2 40 2\n1 1 5\n2 41 1\n", "line 4, column 2: '41' is no index"),
        ("coordinate real general\n2 40 3\n1 1 5\n", "states 3 entries, and only 1 follow"),
        ("coordinate real general\n2 40 1\n1 1\n", "line 3: an entry needs 3 numbers"),
        ("coordinate complex general\n2 40 1\n1 1 5 0\n", "only real coordinates"),
    ],
)
def test_faulty_matrix_market_is_refused(text, message):
    Path("rows.mtx").write_text(f"%%MatrixMarket matrix {text}")
    with pytest.raises(StreamkmError, match=message):
        streamkm.cluster("rows.mtx", 1)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_matrix_market_with_any_line_end(end):
    lines = [
        "\ufeff%%MatrixMarket matrix coordinate integer general",
        "% é",
        "1 40 1",
        "1 40 7",
        "",
    ]
    Path("rows.mtx").write_bytes(end.join(lines).encode())
    assert stored("rows.mtx").tolist() == [[0] * 39 + [7]]


@pytest.mark.parametrize("path", ["sample", "sample/matrix.mtx.gz"])
def test_a_10x_folder_has_a_row_for_each_cell(path):
    Path("sample").mkdir()
    Path(market(ROWS.T)).rename("sample/matrix.mtx.gz")
    Path("sample/barcodes.tsv").write_text("".join(f"cell{at}\n" for at in range(600)))
    genes = "".join(f"ENSG{at}\t{term}\tGene Expression\n" for at, term in enumerate(TERMS))
    Path("sample/features.tsv.gz").write_bytes(gzip.compress(genes.encode()))
    run = streamkm.cluster(path, 5)
    assert (run.ids[-1], run.attributes.column_names) == ("cell599", TERMS)
    assert differences(run, streamkm.cluster(ROWS, 5)) == []


def test_predict_turns_matrix_market_as_its_run_did():
    run = streamkm.cluster(path := market(ROWS.T), 5, features=0)
    assert np.array_equal(run.predict(path), run.labels)


def test_other_layouts_are_named():
    with pytest.raises(StreamkmError, match="Save it as CSR"):
        streamkm.cluster(npz(ROWS.tobsr()), 2)


def test_the_report_and_the_centers_name_each_clusters_top_terms():
    run = streamkm.cluster(anndata("rows.h5ad"), 8, "run.zarr", spherical=True)
    streamkm.export(run, "centers.csv", centers=True)
    streamkm.export(run, "centers.parquet", centers=True)
    with Path("centers.csv").open() as file:
        terms = [row["top_terms"] for row in csv.DictReader(file)]
    assert terms == pq.read_table("centers.parquet")["top_terms"].to_pylist()
    found = {frozenset(text.split(", ")[:5]) for text in terms}
    assert found == {frozenset(TERMS[at : at + 5]) for at in range(0, 40, 5)}
    page = streamkm.report(run, "report.html").read_text()
    assert all(text in page for text in (*terms, ">cell", "<dt>Silhouette"))
    again = streamkm.cluster("rows.h5ad", 8, init="centers.csv", spherical=True, max_iter=0)
    assert again.inertia == pytest.approx(run.inertia, 1e-12)
    with pytest.raises(StreamkmError, match="is not the row"):
        streamkm.report(run, "other.html", data=ROWS[::-1])


def test_dedup_takes_narrow_sparse_rows():
    rows = scipy.sparse.vstack([ROWS[1:60], 2 * ROWS[5:6]])
    assert streamkm.dedup(streamkm.cluster(rows, 1), data=rows).duplicate.nonzero()[0] == [59]


@pytest.mark.parametrize("columns", [None, "2-100", "2-5000"])
def test_a_missing_vector_stays_missing_among_any_columns(columns):
    vectors = [{"type": 0, "size": 5000, "indices": [at], "values": [1.0]} for at in range(9)]
    pq.write_table(pa.table({"features": [None, *vectors]}), "rows.parquet", row_group_size=1)
    run = streamkm.cluster("rows.parquet", 2, dataset="features", columns=columns, missing="skip")
    assert run.attributes.sparse
    assert np.flatnonzero(run.labels < 0).tolist() == [0]


def test_columns_are_chosen_among_those_of_all_libsvm_shards():
    Path("a.svm").write_text("1 1:1 50:2\n")
    Path("b.svm").write_text("1 80:3 90:4\n")
    assert stored(["a.svm", "b.svm"], exclude="80").sum(axis=1).tolist() == [3, 4]


def test_coordinates_in_memory_are_checked_and_add_up_without_overflow():
    matrix = scipy.sparse.coo_array((np.int8([100, 100]), ([0, 0], [5, 5])), (1, 99))
    assert stored(matrix).max() == 200
    matrix.row[1] = 2_000_000_000
    with pytest.raises(StreamkmError, match="row 2000000000"):
        streamkm.cluster(matrix, 1)


@pytest.mark.parametrize(
    "change", [{"row": [0.5]}, {"row": ["a"]}, {"col": [[1]]}, {"shape": 5}, {"shape": [9, -3]}]
)
def test_a_malformed_archive_is_refused(change):
    np.savez(
        "rows", **{"format": "coo", "shape": [9, 99], "row": [0], "col": [1], "data": [1]} | change
    )
    with pytest.raises(StreamkmError, match=r"rows\.npz"):
        streamkm.cluster("rows.npz", 1)
