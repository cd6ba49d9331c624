import numpy as np
import pandas as pd
import pytest
from processes import command
from runs import blobs, differences

import streamkm
from streamkm import KMeans, StreamkmError


@pytest.fixture
def gappy():
    rows = (blobs(3000, 3) * [1, 10, 100]).round()
    rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    frame = pd.DataFrame(rows, columns=["age", "visits", "income"])
    return frame, frame.fillna(frame.mean())


@pytest.mark.parametrize("normalize", ["none", "standard"])
def test_gaps_are_filled_with_their_columns_means(gappy, normalize):
    frame, filled = gappy
    run = streamkm.cluster(frame, 5, missing="mean", normalize=normalize)
    assert not differences(run, streamkm.cluster(filled, 5, normalize=normalize))
    assert np.array_equal(run.predict(frame[:40]), run.labels[:40])
    assert np.array_equal(run.predict(frame, missing="skip") < 0, frame.isna().any(axis=1))


def test_commands_on_ranks_agree_and_export_the_gaps(gappy, tmp_path):
    frame, filled = gappy
    frame.to_csv(tmp_path / "in.csv", index=False)
    store = streamkm.convert(tmp_path / "in.csv", tmp_path / "in.zarr").path
    command("cluster", store, "-k", 5, "--missing", "mean", "-o", tmp_path / "run.h5", ranks=2)
    run = streamkm.load(tmp_path / "run.h5")
    assert not differences(run, streamkm.cluster(filled, 5))
    found = pd.read_parquet(streamkm.export(run, tmp_path / "out.parquet", with_input=True))
    assert np.array_equal(found[list(frame)], frame, equal_nan=True)
    assert "Silhouette" in streamkm.report(run, tmp_path / "out.html").read_text("utf-8")


def test_the_estimator_fills_with_the_means_of_its_fit(gappy):
    frame, filled = gappy
    model, plain = KMeans(4, missing="mean", random_state=0), KMeans(4, random_state=0)
    assert np.array_equal(
        model.fit(frame).transform(frame[:40]), plain.fit(filled).transform(filled[:40])
    )


def test_what_has_no_mean_is_refused(gappy):
    frame, filled = gappy
    with pytest.raises(StreamkmError, match="Column 2 .* no values"):
        streamkm.cluster([[1, np.nan], [2, np.nan]], 1, missing="mean")
    with pytest.raises(StreamkmError, match="kept no means"):
        streamkm.cluster(filled, 2).predict(frame, missing="mean")
    with pytest.raises(StreamkmError, match="infinit"):
        streamkm.cluster([[1, np.inf], [2, 3]], 1, missing="mean")
