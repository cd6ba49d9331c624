"""Damage to a store or a run is an error, and never another result."""

import json
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from runs import blobs, differences

import streamkm
from streamkm import StreamkmError

ROWS = blobs(300, 3)
FIXTURES = Path(__file__).parents[1] / "format_1"


@pytest.mark.parametrize("kind", ["store", "run"])
def test_no_flipped_bit_in_the_attributes_changes_a_result(kind):
    options = {"normalize": "standard", "spherical": True, "init": "random"}
    store = streamkm.convert(ROWS, "store.zarr")
    wanted = streamkm.cluster(store, 3, "run.zarr", **options)
    content = (file := Path(f"{kind}.zarr/zarr.json")).read_bytes()
    for place in [found.start() for found in re.finditer(rb"\S", content)][::3]:
        damaged = bytearray(content)
        damaged[place] ^= 1 << place % 3
        file.write_bytes(damaged)
        try:
            if kind == "store":
                assert differences(streamkm.cluster(store, 3, **options), wanted) == []
            else:
                assert differences(run := streamkm.load("run.zarr"), wanted) == []
                assert run.normalization.equals(wanted.normalization)
        except StreamkmError:
            continue


def test_hdf5_attributes_are_checked_and_the_user_may_add_others():
    wanted = streamkm.cluster(ROWS, 3, "run.h5")
    with h5py.File("run.h5", "r+") as file:
        file.attrs["note"] = "mine"
    assert streamkm.load("run.h5").inertia == wanted.inertia
    with h5py.File("run.h5", "r+") as file:
        file.attrs["unit_length"] = True
    with pytest.raises(StreamkmError, match="'unit_length' does not match its checksum"):
        streamkm.load("run.h5")


def test_the_same_bytes_under_another_type_are_refused():
    streamkm.convert(ROWS, "store.zarr")
    file = Path("store.zarr/rows/zarr.json")
    file.write_text(file.read_text().replace("little", "big"))
    with pytest.raises(StreamkmError, match="no longer of the type <f8"):
        streamkm.cluster("store.zarr", 3)


def test_a_survey_without_a_checksum_is_not_trusted():
    options = {"normalize": "standard", "missing": "skip"}
    shutil.copytree(FIXTURES / "store.zarr", "store.zarr")
    wanted = streamkm.cluster("store.zarr", 2, **options)
    group = json.loads((file := Path("store.zarr/zarr.json")).read_text())
    group["attributes"]["survey"]["deviation"][0] *= 4
    file.write_text(json.dumps(group))
    assert differences(streamkm.cluster("store.zarr", 2, **options), wanted) == []


def test_a_single_row_is_taken_only_from_a_sound_chunk():
    streamkm.convert(blobs(400_000, 4), "store.zarr")
    with Path("store.zarr/rows/c.1.0").open("r+b") as chunk:
        chunk.write(np.float64(1).tobytes())
    with pytest.raises(StreamkmError, match="c.1.0"):
        streamkm.cluster("store.zarr", 3, "run.h5", sample=12, checkpoint_every=0)
    assert not [*Path().glob("run.h5*/checkpoint*")]
