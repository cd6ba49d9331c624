"""Vectors in one column, and refusals where it is unclear which."""

import base64
import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stores import everything, ids_in, opened, refused
from table_forms import FORMS, FRAME, RANDOM, ROWS, N, gives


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
