import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from processes import script
from stores import ids_in

from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import Resources
from streamkm.runtime.context import start_runtime
from streamkm.storage.formats.arrow import parquet
from streamkm.storage.formats.arrow.parquet import open_parquet

ROWS = np.random.default_rng(0).uniform(0, 100, (50, 3))
NAN = np.nan


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.parquet"


def open_table(path, whole_bytes=1 << 26, **reading):
    with start_runtime(Resources()) as runtime:
        runtime.memory.decoded_bytes = whole_bytes
        return open_parquet(path, ReadOptions(**reading), runtime)


def written(path, columns, /, group=None, whole_bytes=1 << 26, **reading):
    pq.write_table(pa.table(columns), path, row_group_size=group)
    return open_table(path, whole_bytes, **reading)


def rows_of(table):
    return table.read(0, table.shape[0])


def ids_of(table):
    return [name.decode() for name in ids_in(table, 0, table.shape[0])]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "uint8"])
@pytest.mark.parametrize("form", ["list", "large", "fixed", "columns"])
def test_every_form_keeps_its_values_and_type(path, form, dtype):
    rows, item = ROWS.astype(dtype), pa.from_numpy_dtype(dtype)
    kinds = {"list": pa.list_(item), "large": pa.large_list(item), "fixed": pa.list_(item, 3)}
    if form == "columns":
        columns = dict(zip("abc", rows.T, strict=True))
    else:
        columns = {"vector": pa.array(list(rows), kinds[form])}
    table = written(path, {"name": [f"é{at}" for at in range(50)], **columns}, group=16)
    assert (table.shape, table.dtype, table.segment_starts) == ((50, 3), dtype, [0, 16, 32, 48])
    for start, stop in ((0, 50), (16, 32), (19, 21), (15, 49), (7, 7)):
        assert_array_equal(table.read(start, stop), rows[start:stop], strict=True)
        assert ids_in(table, start, stop).tolist() == [f"é{n}".encode() for n in range(start, stop)]
    assert table.id_width == len("é49".encode())


@pytest.mark.parametrize("item", [pa.float32(), pa.uint8(), pa.int64()])
def test_nulls_become_nan(path, item):
    vectors = pa.array([None, [1, None], [], [3, 4]], pa.list_(item))
    assert_array_equal(
        rows_of(written(path, {"v": vectors})), [[NAN, NAN], [1, NAN], [NAN, NAN], [3, 4]]
    )
    columns = {"a": pa.array([1, None], item), "b": pa.array([3, 4], item)}
    assert_array_equal(rows_of(written(path, columns)), [[1, 3], [NAN, 4]])


def test_numeric_columns_are_used_and_the_rest_named(path):
    columns = {
        "note": ["x", "y"],
        "user_id": [7, None],
        "price": [Decimal("1.25"), Decimal("2.50")],
        "count": [2**40, 1],
        "sold": [True, False],
        "blob": [b"a", b"b"],
    }
    table = written(path, columns)
    assert_array_equal(rows_of(table), [[1.25, 2**40, 1], [2.5, 1, 0]])
    assert (table.column_names, ids_of(table)) == (("price", "count", "sold"), ["7", ""])
    assert table.facts["set aside"] == "'note' (text), 'blob' (binary)"
    chosen = written(path, columns, columns="sold,3", id_column="note")
    assert (rows_of(chosen).tolist(), ids_of(chosen)) == ([[1, 1.25], [0, 2.5]], ["x", "y"])
    with pytest.raises(StreamkmError, match=r"'note'.*not numbers"):
        written(path, columns, columns="note")


@pytest.mark.parametrize("index", [[9, 4], ["9", "4"], pd.CategoricalIndex(["9", "4"], name="key")])
def test_the_index_of_pandas_names_the_rows(path, index):
    pd.DataFrame({"kind": ["a", "b"], "x": [0.5, 1.5]}, index=index).to_parquet(path)
    table = open_table(path)
    assert (rows_of(table).tolist(), ids_of(table)) == ([[0.5], [1.5]], ["9", "4"])


def test_documents_are_no_ids(path):
    table = written(path, {"text": ["word " * 1000], "v": [[1.0]]})
    assert table.id_width == 0 and "5000 bytes" in table.facts["ids"]


def test_one_of_several_lists_must_be_picked(path):
    columns = {"title": [[1.0, 2.0]], "body": [[3.0, 4.0, 5.0]], "year": [1999]}
    with pytest.raises(StreamkmError, match=r"title, body.*`dataset`"):
        written(path, columns)
    assert rows_of(written(path, columns, dataset="body", columns="2-")).tolist() == [[4, 5]]
    assert rows_of(written(path, columns, columns="title")).tolist() == [[1, 2]]
    assert rows_of(table := written(path, columns, columns=["year"])).tolist() == [[1999]]
    assert json.loads(json.dumps(table.identity()))["reading"] == {"columns": ["year"]}


def test_faults_are_named(path):
    with pytest.raises(StreamkmError, match=r"row 3: 'v' has 1 numbers.* 2"):
        rows_of(written(path, {"v": [[1.0, 2.0], [3.0, 4.0], [5.0]]}, group=2))
    with pytest.raises(StreamkmError, match=r"no numbers.*word \(text\)"):
        written(path, {"word": ["a"]})
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(StreamkmError, match=r"Cannot read .*rows.parquet"):
        open_table(path)


def test_an_empty_shard_has_no_rows(path):
    assert (
        written(
            path, {"id": pa.array([], pa.string()), "v": pa.array([], pa.list_(pa.int8()))}
        ).shape[0]
        == 0
    )


def test_a_huge_row_group_is_read_in_parts(path, monkeypatch):
    monkeypatch.setattr(parquet, "PART_BYTES", 240)
    rows = np.arange(1500.0).reshape(500, 3)
    table = written(path, {"id": range(500), "v": list(rows)}, group=255, whole_bytes=1000)
    spans = list(table.segments(range(500), 500))
    assert max(map(len, spans)) == 10

    passes, batches = [], parquet.RowGroups.batches
    monkeypatch.setattr(
        parquet.RowGroups, "batches", lambda *given: passes.append(1) or batches(*given)
    )
    for span in spans:
        assert_array_equal(table.read(span.start, span.stop), rows[span])
        assert str(path) not in [file.path for file in psutil.Process().open_files()]
    assert len(passes) == 2

    def read(span):
        return table.read(span.start, span.stop), ids_in(table, span.start, span.stop)

    for order in (spans, spans[::-1], [range(3, 499)]):
        with ThreadPoolExecutor(4) as pool:
            for span, (values, ids) in zip(order, pool.map(read, order), strict=True):
                assert_array_equal(values, rows[span])
                assert_array_equal(ids.astype(int), span)


def test_reading_does_not_import_pandas(path):
    written(path, {"id": ["a", "b"], "x": [1.0, None], "y": [1, 2]})
    source = """
import sys, pathlib
from streamkm.runtime.comm import SerialComm
from streamkm.storage.formats.arrow.parquet import ReadOptions, RowGroups, open_batches
table = open_batches(RowGroups(pathlib.Path(sys.argv[1]), 1 << 26), ReadOptions(), SerialComm())
table.read(0, 2), [*table.read_ids(0, 2)]
print("pandas" in sys.modules)"""
    assert script(source, path).stdout == "False\n"
