"""Every engine gives the reference's bytes."""

import os
import sys
from unittest import mock

import hard_rows
import integer_ranges
import numpy as np
import pytest
from hard_rows import KINDS, disagreements, int8_codes
from numba import njit
from processes import INSTRUCTION_SETS, environment_for, run
from runs import DEVICES, blobs, differences, needs_gpu, squared_table

import streamkm
from streamkm.engines.cpu.quantizer_choice import make_quantizer
from streamkm.engines.cpu.workspace import Workspace
from streamkm.kernels.cpu.quantize import STATS, CenterPanels, Codes
from streamkm.kernels.cpu.screen import pair_bounds
from streamkm.kernels.simd import lane, splat
from streamkm.kernels.simd.dot_products import HAS_BYTE_PRODUCTS

ENGINES = [
    ("cpu", None),
    ("cpu", False),
    ("cpu", True),
    pytest.param("cuda", False, marks=needs_gpu),
]


@pytest.mark.parametrize(("device", "is_int8"), ENGINES)
@pytest.mark.parametrize("kind", KINDS)
def test_hard_rows(kind, device, is_int8):
    assert [seed for seed in range(12) if disagreements(kind, seed, device, is_int8)] == []


@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_each_lesser_instruction_set(name):
    for module in (hard_rows, integer_ranges):
        assert (
            run(sys.executable, module.__file__, env=environment_for(name)).stdout.strip() == "[]"
        )


@pytest.mark.parametrize("case", integer_ranges.CASES)
def test_no_integer_overflows(case):
    assert not case()


def test_a_center_past_two_to_the_32_values_is_found(tmp_path):
    frame = make_quantizer(np.zeros(1 << 16), 1.0, is_int8=False)
    slot, words = (1 << 16) + 1, np.ones(frame.pitch + 16, np.int16)
    plain = np.memmap(tmp_path / "sparse", np.int16, "w+", shape=(slot + 1, frame.pitch))
    plain[slot] = 3
    figures = np.ones((STATS, slot + 1), np.float32)
    panels = CenterPanels(*[words] * 2, np.asarray(plain), figures, words, words)
    codes = Codes(words, np.ones((1, 2), np.float32))

    @njit
    def key(frame, codes, panels, slot):
        rows, slots = splat(np.int32(0), 8), splat(np.int32(slot), 8)
        return lane(pair_bounds(frame, codes, rows, panels, slots)[0], 0)

    assert key(frame, codes, panels, slot) == np.float32(3 * frame.pitch + frame.margin + 2)


def test_bounds_spare_most_of_the_screening():
    visits, label = [], Workspace.label
    counting = mock.patch.object(
        Workspace, "label", lambda *a: visits.append(label(*a)) or visits[-1]
    )
    with counting, int8_codes(False):
        options = {"init": "random", "max_iter": 20, "tol": 0, "threads": 1}
        streamkm.cluster(blobs(8000, 32, groups=64, spread=1.0), 64, **options)
    assert len(visits) > 10
    assert visits[-1] < visits[0] / 10


def test_leads_spare_most_rows_and_must_allow_for_the_drift():
    rows, met, label = blobs(8000, 5, groups=12), [], Workspace.label_directly
    options = {"init": "random", "max_iter": 20, "tol": 0, "threads": 1}
    wanted = streamkm.cluster(rows, 12, device="reference", **options)
    with mock.patch.object(Workspace, "label_directly", lambda *a: met.append(label(*a))):
        assert differences(streamkm.cluster(rows, 12, **options), wanted) == []
    assert met[-1] < met[0] / 5
    with mock.patch("streamkm.engines.cpu.direct_centers._lost", lambda drift: drift / 4):
        assert differences(streamkm.cluster(rows, 12, **options), wanted)


@pytest.mark.parametrize("size", [1e-40, 1, 1e37])
def test_float32_rows_meet_centers_that_float32_cannot_hold(size):
    rows = (size * (1000 + blobs(500, 3)) / 1000).astype("float32")
    assert mislabels(rows, rows[:6].astype(float) * (1 + 2.0**-30), "cpu") == 0


@pytest.mark.parametrize("d", [600, 4096])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_wide_rows_near_ties_are_labelled_directly(d, dtype):
    rows = hard_rows.near_ties(np.random.default_rng(d), 500, d).astype(dtype)
    wanted = streamkm.cluster(rows, 12, init=rows[:12], max_iter=0, device="reference")
    with mock.patch.object(Workspace, "label", side_effect=AssertionError("Used codes.")):
        assert differences(streamkm.predict(wanted, rows), wanted) == []


KERNEL = """
from streamkm.kernels.compiler import kernel
print(kernel(lambda x: 2 * x)(21))
"""


def test_a_torn_cache_of_compiled_code_is_replaced(tmp_path):
    (source := tmp_path / "double.py").write_text(KERNEL)
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}}
    run(sys.executable, source, **options)
    for suffix in ("nbc", "nbi"):
        (file,) = tmp_path.rglob(f"*.{suffix}")
        file.write_bytes(file.read_bytes()[:60])
        assert run(sys.executable, source, **options).stdout == "42\n"
        assert file.stat().st_size > 60


def long_run(d, k, device):
    rows = blobs(3000, d, groups=40, spread=1.0, dtype="float32")
    return streamkm.cluster(rows, k, device=device, init="random", max_iter=12, tol=0)


@pytest.fixture(scope="module", params=[(2, 700), (40, 150), (1100, 9)])
def shape_and_reference(request):
    return request.param, long_run(*request.param, "reference")


@pytest.mark.parametrize(("device", "is_int8"), ENGINES)
def test_many_groups_tiles_and_blocks(shape_and_reference, device, is_int8):
    shape, wanted = shape_and_reference
    with int8_codes(is_int8):
        assert differences(long_run(*shape, device), wanted) == []


@pytest.mark.parametrize("is_int8", [False, True])
@pytest.mark.parametrize("top", [1, 7, 1100])
@pytest.mark.filterwarnings("ignore:Only .* rows are distinct")
def test_ranking_among_more_centers_than_are_held_at_once(top, is_int8):
    rows = np.random.default_rng(0).integers(2, size=(1300, 9), dtype="uint8")  # Full of ties.
    run = streamkm.cluster(rows, 1100, init=rows[:1100], max_iter=0)
    with int8_codes(is_int8):
        found, wanted = (
            streamkm.predict(run, rows, top=top, device=d) for d in ("cpu", "reference")
        )
    assert (found.top_labels == wanted.top_labels).all()
    assert (found.top_distances == wanted.top_distances).all()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("init", ["auto", "k-means++"])
def test_searching_starts(init, device):
    rows = blobs(400, 5)
    found, wanted = (streamkm.cluster(rows, 4, init=init, device=d) for d in (device, "reference"))
    assert differences(found, wanted) == []


def test_the_reference_finds_the_nearest_center():
    rows = blobs(300, 11)
    found = streamkm.cluster(rows, 7, init="random", max_iter=2, device="reference")
    table = squared_table(rows, found.centers)
    assert (found.labels == table.argmin(axis=1)).all()
    np.testing.assert_allclose(found.distances**2, table.min(axis=1), rtol=1e-14)


def mislabels_between_centers(device):
    """The rounding of the codes is larger than the gap between the two nearest centers."""
    trials = (hard_rows.near_ties(np.random.default_rng(0), 9000, d) for d in (2, 3, 40))
    return sum(mislabels(rows, rows[:12], device) for rows in trials)


def mislabels_at_the_hub(device):
    """Rows are so near the origin that only the rounding of the keys is left to go wrong."""
    rng = np.random.default_rng(0)
    rim = rng.standard_normal((40, 40))
    rim /= np.linalg.norm(rim, axis=1, keepdims=True)
    return mislabels(3e-7 * rng.standard_normal((30_000, 40)), rim, device)


def mislabels_far_from_the_middle(device):
    """The rounding of the squared norms is larger than the gaps between the centers."""
    rng = np.random.default_rng(0)
    rows = 1e-4 * rng.standard_normal((9000, 5)) + rng.choice([-1, 1], (9000, 1))
    return mislabels(rows, rows[:12], device)


def mislabels(rows, centers, device):
    ours, right = (
        streamkm.cluster(rows, len(centers), init=centers, max_iter=0, device=engine).labels
        for engine in (device, "reference")
    )
    return np.count_nonzero(ours != right)


def on_gpu(*values):
    return pytest.param(*values, "cuda", False, marks=needs_gpu)


@pytest.mark.parametrize(
    ("margin", "zero", "trial", "device", "is_int8"),
    [
        ("kernels.cpu.quantize.margin_for", lambda *_: 0, mislabels_between_centers, "cpu", False),
        ("kernels.cpu.quantize.margin_for", lambda *_: 0, mislabels_between_centers, "cpu", True),
        ("kernels.cpu.quantize.SLACK", 0.0, mislabels_at_the_hub, "cpu", False),
        ("kernels.cpu.direct.slack_for", lambda _: 0.0, mislabels_far_from_the_middle, "cpu", None),
        on_gpu("engines.cuda.device_arrays.MARGIN_FACTOR", 0.0, mislabels_between_centers),
        on_gpu("kernels.cuda.SLACK", 0.0, mislabels_at_the_hub),
    ],
)
def test_each_margin_is_needed_and_enough(margin, zero, trial, device, is_int8):
    if is_int8 and not HAS_BYTE_PRODUCTS:
        pytest.skip("this processor has no 8-bit screen")
    with int8_codes(is_int8):
        assert trial(device) == 0
        with mock.patch(f"streamkm.{margin}", zero):
            assert trial(device) > 0
