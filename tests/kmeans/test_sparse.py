import tracemalloc
import warnings
from contextlib import suppress

import numpy as np
import pytest
import scipy.sparse
from hard_rows import KINDS
from processes import command, script
from runs import Limited, differences, squared_table
from sparse_data import documents

import streamkm
from streamkm import KMeans, StreamkmError

ROWS = documents(1500, 300)
SETTINGS = [
    {},
    {"normalize": "l2", "init": "orthogonal"},
    {"spherical": True, "init": "k-means++"},
    {"normalize": "standard"},
    {"weights": np.arange(1500) % 4 / 3},
    {"init": "random", "n_init": 3},
    {"sample": 700},
    {"balanced": True, "max_iter": 3},
]


def test_four_rows_by_hand():
    rows = scipy.sparse.csr_array(([1.0, 3, 2, 4], ([0, 1, 2, 3], [7, 7, 9000, 9000])), (4, 10_000))
    run = streamkm.cluster(rows, 2, init=rows[[0, 2]])
    assert (run.labels.tolist(), run.inertia) == ([0, 0, 1, 1], 4)
    assert scipy.sparse.find(run.centers)[2].tolist() == [2, 3]


@pytest.mark.parametrize("options", SETTINGS, ids=lambda options: "-".join(options))
def test_the_labels_are_the_dense_copys(options):
    ours, theirs = (streamkm.cluster(rows, 12, **options) for rows in (ROWS, ROWS.toarray()))
    assert ours.attributes.sparse
    assert np.array_equal(ours.labels, theirs.labels)
    assert np.allclose(ours.distances, theirs.distances, 1e-13)
    assert np.allclose(*(run.normalization.undo(run.centers) for run in (ours, theirs)), 1e-13)
    assert np.array_equal(ours.predict(ROWS), ours.predict(ROWS.toarray()))


@pytest.mark.parametrize("kind", KINDS)
def test_hard_rows_give_the_references_bytes(kind):
    rng = np.random.default_rng(seed := KINDS.index(kind))
    values, d = kind(rng, 400, 6), [40, 70, 900][seed % 3]
    columns = rng.integers(6, size=(400, 1)) * 3 + np.arange(6) + rng.integers(d // 18) * 18
    columns[:, -1] = rng.integers(d, size=400)
    rows = np.zeros((400, d))
    np.put_along_axis(rows, columns % d, np.where(rng.random(values.shape) < 0.9, values, 0), 1)
    rows[::37] = 0
    rows, k = scipy.sparse.csr_array(rows), [3, 40, 70][seed // 3 % 3]
    options = {"missing": "skip", "max_iter": 3, "init": ["random", "orthogonal"][k == 3]}
    options |= [{}, {"spherical": True}, {"weights": np.arange(400) % 3}, {}][seed % 4]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Only .* rows are distinct")
        run, wanted = (streamkm.cluster(rows, k, device=d, **options) for d in ("cpu", "reference"))
    assert differences(run, wanted) == []
    ours, theirs = (
        streamkm.predict(run, rows, top=3, missing="skip", device=d) for d in ("cpu", "reference")
    )
    assert np.array_equal(ours.top_labels, theirs.top_labels)
    assert np.array_equal(ours.top_distances, theirs.top_distances, equal_nan=True)


def test_a_large_column_cancels_no_digits():
    rows = ROWS.toarray()
    rows[:, 0] = 1e7 + np.arange(len(rows)) % 2
    run = streamkm.cluster(scipy.sparse.csr_array(rows), 9, init=rows[:9], max_iter=2)
    table = squared_table(rows, run.centers)
    assert np.array_equal(run.labels, table.argmin(axis=1))
    assert np.allclose(run.distances**2, table.min(axis=1), 1e-13, 0)


def test_the_default_finds_the_topics_of_very_wide_rows_in_little_memory():
    rows = documents(20_000, 2**20 + 1, topics=4)
    streamkm.cluster(rows[:100], 2)
    tracemalloc.start()
    run = streamkm.cluster(rows, 4, spherical=True, memory="600M")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len({*zip(run.labels, rows[:, :20].argmax(axis=1) // 5, strict=True)}) < 12
    assert sorted(run.centers.argmax(axis=1) // 5) == [0, 1, 2, 3]
    assert peak < 380 << 20


def test_the_default_gives_each_dominant_term_a_center():
    rng, n = np.random.default_rng(0), 6000
    terms = scipy.sparse.csr_array(
        (np.full(n, 6.0), (range(n), rng.integers(600, size=n))), (n, 9000)
    )
    run = streamkm.cluster(terms + documents(n, 9000, topics=1800, length=6), 601, max_iter=0)
    assert len({*run.centers.argmax(axis=1)} & {*range(600)}) >= 598


@pytest.mark.parametrize("options", ["", "--init k-means++ --spherical", "--sample 5000 -k 5,9"])
def test_one_answer_on_any_ranks_and_memory(tmp_path, options):
    streamkm.convert(documents(30_000, 5000), tmp_path / "rows.zarr")
    for name, ranks, more in (("a.h5", 1, "--threads 1"), ("b.h5", 3, "--memory 800M")):
        words = f"cluster rows.zarr -k 9 -o {name} --tol 0 --max-iter 2 {options} {more}"
        command(*words.split(), cwd=tmp_path, ranks=ranks)
    assert differences(*(streamkm.load(tmp_path / name) for name in ("a.h5", "b.h5"))) == []


LOCAL = """
import scipy.sparse, streamkm, sys
from mpi4py import MPI
rows, rank = scipy.sparse.load_npz("rows.npz"), MPI.COMM_WORLD.rank
own = rows[[0, 90, 90][rank] : [90, 90, None][rank]]
streamkm.convert(own, "rows.h5", local=True)
streamkm.cluster(own, 6, "run.h5", local=True)
"""


def test_each_rank_may_pass_its_own_rows(tmp_path):
    scipy.sparse.save_npz(tmp_path / "rows.npz", ROWS)
    script(LOCAL, cwd=tmp_path, ranks=3)
    wanted = streamkm.cluster(ROWS, 6)
    assert differences(streamkm.load(tmp_path / "run.h5"), wanted) == []
    assert differences(streamkm.cluster(tmp_path / "rows.h5", 6), wanted) == []


def in_attempts(job):
    stages = ("iterating", "taking statistics", "counting entries", "converting")
    own = {"checkpoint_every": 0, "memory": "250M", "threads": 1}
    for attempts in range(40):
        with suppress(KeyboardInterrupt):
            return attempts, job(progress=Limited(22_000, stages), **own)
    raise AssertionError("no headway")


def test_one_answer_across_interruptions(tmp_path, monkeypatch):
    monkeypatch.setattr("streamkm.storage.container.array_spec.USUAL_CHUNK", 1 << 15)
    rows, store, path = documents(80_000, 3000), tmp_path / "rows.zarr", tmp_path / "run.zarr"
    assert in_attempts(lambda **own: streamkm.convert(rows, store, **own))[0] > 2
    options = {"normalize": "standard", "tol": 0, "weights": np.arange(80_000) % 3}
    attempts, _ = in_attempts(
        lambda **own: streamkm.cluster(store, 9, path, max_iter=2, **options | own)
    )
    assert attempts > 5
    found = streamkm.cluster(store, 9, path, max_iter=3, **options)
    assert differences(found, streamkm.cluster(rows, 9, max_iter=3, **options)) == []


def test_a_run_that_began_on_dense_rows_goes_on_so(tmp_path, monkeypatch):
    """As 0.1.0 began those on libsvm."""
    options = {"normalize": "standard", "init": "random", "tol": 0}
    with monkeypatch.context() as patch:
        patch.setattr("streamkm.storage.open_input.NARROWEST", 1000)
        streamkm.cluster(ROWS, 9, tmp_path / "run.h5", max_iter=1, **options)
    found = streamkm.cluster(ROWS, 9, tmp_path / "run.h5", max_iter=3, **options)
    assert differences(found, streamkm.cluster(ROWS.toarray(), 9, max_iter=3, **options)) == []


@pytest.mark.parametrize(
    "options", [{"probes": 1}, {"missing": "mean"}, {"normalize": "standard", "spherical": True}]
)
def test_what_needs_dense_rows_gets_them_if_they_are_narrow(options):
    runs = (streamkm.cluster(rows, 9, **options) for rows in (ROWS, ROWS.toarray()))
    assert differences(*runs) == []
    with pytest.raises(StreamkmError, match="needs dense rows.* 2,000,000 columns"):
        streamkm.cluster(documents(50, 2_000_000), 9, **options)


def test_a_row_with_nan_is_named_or_skipped():
    rows = ROWS.copy()
    rows.data[rows.indptr[[40, 700]]] = np.nan, np.inf
    with pytest.raises(StreamkmError, match=r"Row 40 of .*\(and 1 more\)"):
        streamkm.cluster(rows, 5)
    assert np.flatnonzero(streamkm.cluster(rows, 5, missing="skip").labels < 0).tolist() == [
        40,
        700,
    ]


def test_the_estimator_agrees_with_itself_on_dense_rows():
    ours, theirs = (KMeans(7, random_state=0, normalize="l2") for _ in range(2))
    for part in (ROWS[:900], ROWS[900:].tocsc()):
        ours.partial_fit(part)
        theirs.partial_fit(part.toarray())
    assert np.array_equal(ours.cluster_centers_, theirs.cluster_centers_)
    assert np.allclose(ours.transform(ROWS), theirs.transform(ROWS.toarray()), 1e-12)
    assert ours.score(ROWS) == pytest.approx(theirs.score(ROWS.toarray()), 1e-12)
    alone = KMeans(3, init=ROWS[:3], max_iter=0).fit(ROWS)
    assert not alone.transform(ROWS[:3]).diagonal().any()


def test_only_three_rows_may_have_weight():
    run = streamkm.cluster(ROWS, 3, weights=1.0 * (np.arange(1500) < 3))
    assert sorted(run.labels[:3]) == [0, 1, 2]


@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_a_sample_of_long_rows_among_short_ones_keeps_to_the_budget(init):
    rows = scipy.sparse.vstack(
        [documents(200_000, 30_000, length=2), documents(900, 30_000, length=16_000)]
    )
    scipy.sparse.save_npz("rows.npz", rows, compressed=False)
    options = {"weights": np.repeat([1, 1e4], [200_000, 900]), "init": init, "effort": "low"}
    streamkm.cluster(rows[:3000], 2, init=init)
    tracemalloc.start()
    streamkm.cluster("rows.npz", 2, memory="300M", max_iter=0, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 80 << 20
