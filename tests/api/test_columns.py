"""Columns that have names are matched by them."""

import numpy as np
import pandas as pd
import pytest
from runs import blobs

import streamkm
from streamkm import StreamkmError

ROWS = blobs(400, 3) * [1, 10, 100]
FRAME = pd.DataFrame(ROWS, columns=["age", "pay", "=sum"])
SHUFFLED = FRAME[["=sum", "age", "pay"]].assign(extra=np.arange(400.0) ** 2)


def forms_of(frame):
    frame.to_csv("rows.csv", index=False)
    frame.to_parquet("rows.parquet")
    return [frame, "rows.csv", "rows.parquet", streamkm.convert(frame, "rows.h5", force=True)]


def test_predict_picks_the_run_s_columns():
    run = streamkm.cluster(FRAME, 5, "run.h5", normalize="standard")
    for data in forms_of(SHUFFLED):
        assert (run.predict(data) == run.labels).all()
        assert (run.predict(data, columns="1-3") == run.labels).all()


def test_other_names_are_refused_unless_they_are_listed():
    run = streamkm.cluster(FRAME, 5)
    for data in forms_of(FRAME.rename(columns={"pay": "wage"})):
        for options in ({}, {"columns": "1-3"}):
            with pytest.raises(StreamkmError, match="lack 'pay'"):
                run.predict(data, **options)
        assert (run.predict(data, columns="age,wage,=sum") == run.labels).all()


def test_columns_without_names_go_by_position():
    run = streamkm.cluster(FRAME, 5)
    for data in (ROWS, pd.DataFrame(ROWS)):
        assert (run.predict(data) == run.labels).all()
    run = streamkm.cluster(ROWS, 5, columns=[3, 1])
    for data in (ROWS, ROWS[:, [2, 0]]):
        assert (run.predict(data) == run.labels).all()
    with pytest.raises(StreamkmError, match="no names to tell which order"):
        streamkm.cluster(ROWS, 5, columns=[3, 1, 2]).predict(ROWS)


@pytest.mark.parametrize("names", [["x0", "x1", "x2"], [0, 1, 2]])
def test_numbered_names_that_have_shifted_are_refused(names):
    run = streamkm.cluster(FRAME.set_axis(names, axis=1), 5)
    with pytest.raises(StreamkmError, match="lack '.?0'"):
        run.predict(FRAME.set_axis([*names[1:], "z"], axis=1))


def test_starting_centers_are_matched_by_name():
    for init in forms_of(SHUFFLED[:4]):
        assert (streamkm.cluster(FRAME, 4, init=init, max_iter=0).centers == ROWS[:4]).all()
        model = streamkm.KMeans(4, init=init, max_iter=0).fit(FRAME)
        assert (model.cluster_centers_ == ROWS[:4]).all()
    for init in forms_of(FRAME[:4].rename(columns={"pay": "wage"})):
        with pytest.raises(StreamkmError, match="lack 'pay'"):
            streamkm.cluster(FRAME, 4, init=init)


@pytest.mark.parametrize("suffix", [None, ".csv", ".parquet"])
def test_a_run_starts_another_with_its_columns_in_another_order(suffix):
    first = init = streamkm.cluster(FRAME, 4, normalize="standard")
    if suffix:
        init = streamkm.export(first, f"centers{suffix}", centers=True)
    again = streamkm.cluster(FRAME.iloc[:, ::-1], 4, init=init, normalize="standard", max_iter=0)
    np.testing.assert_allclose(again.centers, first.centers[:, ::-1], atol=1e-14)


def test_a_report_finds_the_rows_of_a_prediction():
    SHUFFLED.to_csv("rows.csv", index=False)
    streamkm.predict(streamkm.cluster(FRAME, 4), "rows.csv", "again.h5")
    assert "Silhouette" in streamkm.report("again.h5", "report.html").read_text()
