"""What happens to outputs that exist, and to input that is wrong."""

import errno
import os
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr
from processes import command
from runs import blobs, differences, squared_table

import streamkm
from streamkm import StreamkmError

ROWS = blobs(3000, 4, spread=0.5)
FIXTURES = Path(__file__).parents[1] / "format_1"


@pytest.mark.parametrize("name", ["run.zarr", "run.h5"])
def test_a_run_opens_in_the_plain_libraries(name):
    run = streamkm.cluster(ROWS, 5, name, normalize="standard")
    group = h5py.File(name) if name.endswith("h5") else zarr.open_group(name, mode="r")
    for array in ("labels", "distances", "centers", "sizes", "history"):
        assert group[array][:].tobytes() == getattr(run, array).tobytes()
    assert (group["labels"].dtype, group["centers"].dtype) == (np.int32, np.float64)
    figures = [group.attrs[name] for name in ("format_version", "inertia", "n_iter", "converged")]
    assert figures == [1, run.inertia, run.n_iter, True]


def test_a_finished_output_is_left_as_it_is():
    np.save("rows.npy", ROWS)
    streamkm.cluster("rows.npy", 5, "run.h5")
    before = Path("run.h5").stat().st_mtime_ns
    assert "already complete" in command("cluster", "rows.npy", "-k", 5, "-o", "run.h5").stderr
    assert Path("run.h5").stat().st_mtime_ns == before


@pytest.mark.parametrize("name", ["run.zarr", "run.h5"])
@pytest.mark.parametrize("options", [{}, {"sample": 900}, {"spherical": True}, {"n_init": 2}])
@pytest.mark.parametrize("first", [{"max_iter": 0}, {"max_iter": 3}, {"tol": 1e-2}])
def test_a_higher_max_iter_or_a_lower_tol_continues(name, first, options):
    options = {"init": "random", "tol": 1e-5, **options}
    begun = streamkm.cluster(ROWS, 9, name, **options | first)
    continued = streamkm.cluster(ROWS, 9, name, **options)
    assert continued.resumed_from == begun.n_iter
    assert differences(continued, streamkm.cluster(ROWS, 9, **options)) == []
    with pytest.raises(StreamkmError, match="force=True"):
        streamkm.cluster(ROWS, 9, name, **options | first)


def test_force_replaces_only_what_streamkm_wrote():
    streamkm.convert(ROWS, "store.zarr")
    with h5py.File("theirs.h5", "w") as file:
        file["precious"] = [1]
    Path("other.h5.partial").mkdir()
    Path("other.h5.partial/notes.txt").write_text("mine")
    before = sorted(Path().rglob("*"))
    for output, cause in [
        ("theirs.h5", "streamkm did not write it"),
        ("store.zarr", "is the input"),
        ("store.zarr/run.h5", "overlaps the input"),
        ("other.h5", "is in the way"),
        ("run.txt", "End its name in .zarr"),
    ]:
        with pytest.raises(StreamkmError, match=cause):
            streamkm.cluster("store.zarr", 3, output, force=True)
    assert sorted(Path().rglob("*")) == before


@pytest.mark.parametrize("damage", ["missing", "short", "corrupt"])
def test_a_damaged_chunk_is_an_error_that_names_it(damage):
    streamkm.convert(blobs(400_000, 4), "store.zarr")
    chunk = Path("store.zarr/rows/c.2.0")
    content = chunk.read_bytes()
    chunk.unlink()
    if damage != "missing":
        chunk.write_bytes(
            content[:5000] + (b"\xff" * (len(content) - 5000)) * (damage == "corrupt")
        )
    for options in ({}, {"sample": 5000}, {"init": "k-means++"}):
        with pytest.raises(StreamkmError, match="c.2.0"):
            streamkm.cluster("store.zarr", 3, "run.h5", checkpoint_every=0, force=True, **options)
        assert not list(Path().glob("run.h5*/checkpoint*"))


def test_a_folder_that_cannot_be_written_is_named():
    np.save("rows.npy", ROWS)
    Path("locked").mkdir(mode=0o555)
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root writes anywhere")
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    done = command("cluster", "rows.npy", "-k", 2, "-o", "locked/run.h5", ok=False, prefix=as_user)
    assert done.stderr == "Error: Cannot create locked/run.h5.partial: Permission denied.\n"


@pytest.mark.parametrize(
    ("rows", "k", "options", "message"),
    [
        (ROWS[:4], 5, {}, "k is 5, and the array has only 4 rows"),
        (ROWS, 0, {}, "at least 1.*not 0"),
        (ROWS, 2.5, {}, "whole number.*not 2.5"),
        (ROWS, 9, {"sample": 8}, "k is 9, and `sample` is only 8"),
        (ROWS, 2, {"init": np.ones((2, 3))}, "are 2 × 3, but k is 2 and the rows have 4"),
        (ROWS, 2, {"init": np.full((2, 4), np.nan)}, "must be finite"),
        (ROWS, 2, {"init": "kmeans++"}, r"one of auto, k-means\+\+.*not 'kmeans\+\+'"),
        (ROWS, 2, {"weights": np.ones(7)}, r"shape \(7, 1\).*3,000 rows"),
        (ROWS, 2, {"weights": -np.ones(3000)}, "weight of row 0 is -1"),
        (ROWS, 2, {"weights": np.zeros(3000)}, "No complete row has any weight"),
        (ROWS, 2, {"tol": float("nan")}, "`tol` must be at least 0"),
        (ROWS, 2, {"memory": "lots"}, "Cannot read 'lots' as a size"),
        (ROWS * 1e200, 2, {"normalize": "standard"}, "Rescale the data"),
        (ROWS * 1e-200, 2, {}, "Rescale the data"),
        (ROWS * np.nan, 2, {"missing": "skip"}, "only 0 rows are complete"),
        (np.empty((0, 3)), 2, {}, "0 rows"),
    ],
)
def test_a_refusal_quotes_the_values_and_leaves_nothing(rows, k, options, message):
    with pytest.raises(StreamkmError, match=message):
        streamkm.cluster(rows, k, "run.zarr", **options)
    assert not any(Path().iterdir())


def test_convert_refuses_a_value_that_the_type_cannot_hold():
    with pytest.raises(StreamkmError, match="Row 1 .* 70000, which float16 cannot hold"):
        streamkm.convert([[1.0], [7e4]], "store.h5", dtype="float16")


def test_predict_uses_the_run_s_normalization():
    run = streamkm.cluster(ROWS * [1, 10, 100, 1000], 7, "run.h5", normalize="standard")
    assert (run.predict(ROWS * [1, 10, 100, 1000]) == run.labels).all()
    other = blobs(500, 4, seed=1) * 50
    found = streamkm.predict("run.h5", other, "other.zarr", top=3)
    table = squared_table((other - run.normalization.mean) / run.normalization.scale, run.centers)
    assert (found.top_labels == table.argsort(axis=1)[:, :3]).all()
    np.testing.assert_allclose(found.top_distances**2, np.sort(table)[:, :3])
    assert found.inertia == pytest.approx(table.min(axis=1).sum())
    with pytest.raises(StreamkmError, match="have 4 columns, and the array has 3"):
        run.predict(other[:, :3])
    with pytest.raises(StreamkmError, match="Row 1 .*missing='skip'"):
        run.predict([[0] * 4, [np.nan] * 4])


def test_a_run_s_centers_can_start_another():
    run = streamkm.cluster(ROWS * 9, 5, "run.h5", normalize="standard", tol=0)
    streamkm.export(run, "centers.csv", centers=True)
    for init in ("run.h5", "centers.csv"):
        again = streamkm.cluster(ROWS * 9, 5, init=init, normalize="standard", max_iter=0)
        np.testing.assert_allclose(again.centers, run.centers, atol=1e-14)


@pytest.mark.parametrize(
    ("first", "second"), [("none", "standard"), ("standard", "none"), ("standard", "standard")]
)
def test_a_run_s_centers_keep_their_place_under_another_normalization(first, second):
    run = streamkm.cluster(ROWS * 9 + 100, 5, "run.h5", normalize=first)
    for init in ("run.h5", run):
        again = streamkm.cluster(ROWS * 7 + 90, 5, init=init, normalize=second, max_iter=0)
        np.testing.assert_allclose(*(r.normalization.undo(r.centers) for r in (again, run)))


def test_centers_of_unit_rows_cannot_start_a_run_on_other_rows():
    with pytest.raises(StreamkmError, match="Pass normalize='l2' as that run"):
        streamkm.cluster(ROWS, 5, init=streamkm.cluster(ROWS, 5, normalize="l2"))
    with pytest.raises(StreamkmError, match="Pass spherical=True as that run"):
        streamkm.cluster(ROWS, 5, init=streamkm.cluster(ROWS, 5, spherical=True))


@pytest.mark.parametrize("normalize", ["none", "l2"])
def test_a_value_past_the_limit_is_refused_without_a_survey_too(normalize):
    rows = ROWS.copy()
    rows[7, 1] = 1e200
    with pytest.raises(StreamkmError, match="of size 1e\\+200"):
        streamkm.cluster(ROWS, 3, normalize=normalize).predict(rows, missing="skip")


def test_an_export_never_replaces_the_weights():
    np.save("weights.npy", np.ones(len(ROWS)))
    streamkm.cluster(ROWS, 3, "run.h5", weights="weights.npy")
    with pytest.raises(StreamkmError, match="is the input"):
        streamkm.export("run.h5", "weights.npy", force=True)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e3])
@pytest.mark.parametrize(
    "options", [{"normalize": "l2"}, {"normalize": "standard", "spherical": True}]
)
def test_given_centers_are_normalized_as_rows_are(scale, options):
    run = streamkm.cluster(ROWS * scale, 5, init=ROWS[:5] * scale, max_iter=0, **options)
    assert (run.labels[:5].tolist(), run.distances[:5].max()) == ([0, 1, 2, 3, 4], 0)
    streamkm.export(run, "centers.npy", centers=True)
    again = streamkm.cluster(ROWS * scale, 5, init="centers.npy", max_iter=0, **options)
    np.testing.assert_allclose(again.centers, run.centers, atol=1e-14)


@pytest.mark.parametrize("suffix", [".zarr", ".h5"])
def test_format_version_1_keeps_opening(suffix):
    for name in ("store", "run"):
        copy = shutil.copytree if suffix == ".zarr" else shutil.copy
        copy(FIXTURES / f"{name}{suffix}", f"{name}{suffix}")
    run = streamkm.load(f"run{suffix}")
    assert run.ids.tolist() == ["a", "b", "c", "d", "é"]
    assert run.labels.tolist() == [0, 1, 1, 1, -1]
    assert (run.predict(f"store{suffix}", missing="skip") == run.labels).all()
    assert streamkm.info(f"store{suffix}")["column_names"] == ["x", "y"]
    options = {"init": [[0, 1], [2, 1]], "normalize": "standard", "missing": "skip"}
    continued = streamkm.cluster(f"store{suffix}", 2, f"run{suffix}", **options)
    assert (continued.resumed_from, continued.labels.tolist()) == (0, [0, 0, 1, 1, -1])


def test_an_address_is_no_output():
    run = streamkm.cluster(ROWS, 2)
    for write in (
        lambda: streamkm.cluster(ROWS, 2, "s3://bucket/run.zarr"),
        lambda: streamkm.cluster(ROWS, 2, scratch="s3://bucket/scratch"),
        lambda: streamkm.cluster("s3://bucket/rows.npy", 2),
        lambda: streamkm.export(run, "s3://bucket/labels.csv"),
    ):
        with pytest.raises(StreamkmError, match="s3:// is an address"):
            write()
    assert not any(Path().iterdir())


@pytest.mark.parametrize("name", ["run.zarr", "run.h5"])
def test_a_run_can_be_pickled(name):
    streamkm.cluster(ROWS, 5, name)
    pickled = pickle.dumps(streamkm.load(name))
    streamkm.export(pickle.loads(pickled), "labels.npy")
    Path(name).rename("gone")
    run = pickle.loads(pickled)
    assert differences(run, streamkm.cluster(ROWS, 5)) == []
    assert (run.predict(ROWS) == np.load("labels.npy")).all()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_an_os_error_too():
    Path("labels.txt").symlink_to("/dev/full")
    with pytest.raises(OSError, match="Cannot write labels.txt") as caught:
        streamkm.export(streamkm.cluster(ROWS, 2), "labels.txt")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (isinstance(error, StreamkmError), error.errno) == (True, errno.ENOSPC)


def test_more_rows_than_the_limit_are_refused():
    with pytest.raises(StreamkmError, match="the limit is 549,755,813,888"):
        streamkm.cluster(np.broadcast_to(np.uint8(1), (2**39 + 1, 1)), 2)
