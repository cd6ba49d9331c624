"""Which columns and rows of a table are the data."""

from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from processes import command
from runs import blobs
from stores import ids_in, opened
from table_forms import FORMS, FRAME, RANDOM, ROWS, N, gives

import streamkm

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


def test_a_masked_array_in_the_estimator():
    masked = np.ma.masked_where(np.arange(ROWS.size).reshape(ROWS.shape) == 5, ROWS)
    assert np.flatnonzero(streamkm.KMeans(2, missing="skip").fit(masked).labels_ < 0).tolist() == [
        1
    ]


def test_categories_of_polars_as_ids():
    frame = polars.from_pandas(FRAME).with_columns(kind=polars.lit("x", polars.Categorical))
    assert [ids_in(gives(data))[0] for data in (frame, frame.lazy())] == [b"x"] * 2
