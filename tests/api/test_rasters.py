"""Rasters and cubes: their axes, their missing cells, and labels in their own shape."""

from pathlib import Path

import dask.array
import netCDF4
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from processes import command
from runs import blobs, differences
from stores import everything, opened, refused, write_geotiff

import streamkm
from streamkm.api.report.label_map import label_map
from streamkm.storage.grid import boxes

ROWS = blobs(12 * 20, 3, dtype="float32")
CUBE = ROWS.T.reshape(3, 12, 20)
PLACES = {
    "lat": ("lat", np.arange(12) / 2 + 40, {"units": "degrees_north"}),
    "lon": np.arange(20.0),
}
SCENE = xarray.DataArray(CUBE, PLACES, ("band", "lat", "lon"), "scene")


def test_boxes_cover_any_range():
    cells = np.arange(2 * 3 * 1 * 4).reshape(2, 3, 1, 4)
    for start in range(cells.size):
        for stop in range(start, cells.size + 1):
            found = [at for box in boxes(cells.shape, start, stop) for at in cells[box].ravel()]
            assert found == [*range(start, stop)]


def test_unclear_axes_are_listed():
    refused(SCENE.rename(band="time"), r"time \(3\), lat \(12\), lon \(20\).*`features`")
    refused(SCENE[0], "features='none'")
    refused(SCENE, "no axis 'depth'", features="depth")
    assert_array_equal(everything(opened(SCENE[0], features="none")), ROWS[:, :1])
    assert_array_equal(everything(opened(SCENE, features="lat,lon")), CUBE.reshape(3, -1))


def test_predict_and_weights_follow_the_run():
    run = streamkm.cluster(CUBE, 4, features=0, weights=CUBE[0] ** 2)
    assert differences(run, streamkm.cluster(ROWS, 4, weights=ROWS[:, 0] ** 2)) == []
    assert (run.shape, streamkm.predict(run, CUBE[:, :5]).shape) == ((12, 20), (5, 20))
    assert_array_equal(run.predict(ROWS), run.labels)


def test_variables_and_files_are_bands():
    SCENE.assign_coords(band=[*"rgb"]).to_dataset("band").to_netcdf("scene.nc")
    refused("scene.nc", "r .*, g .*, b .*as bands")
    run = streamkm.cluster("scene.nc", 4, dataset="b,r")
    assert differences(run, streamkm.cluster(ROWS[:, [2, 0]], 4)) == []
    assert_array_equal(run.predict("scene.nc"), run.labels)
    files = [f"{at}.npy" for at in range(3)]
    [*map(np.save, files, CUBE)]
    assert_array_equal(everything(opened(files, features="file")), ROWS)
    tiles = [write_geotiff(f"{west}.tif", CUBE, west) for west in (0, 200)]
    assert_array_equal(everything(opened(tiles)), [*ROWS, *ROWS])
    refused(tiles, "not on one grid", features="file,band")


def test_netcdf_marks_for_missing_cells():
    with netCDF4.Dataset("t.nc", "w") as file:
        file.createDimension("row", 3), file.createDimension("column", None)

        def variable(name, kind, values, **attributes):
            (made := file.createVariable(name, kind, ("row", "column"))).setncatts(attributes)
            made.set_auto_maskandscale(False)
            made[: len(values), :] = np.array(values, kind)[:, None]

        variable("unwritten", "f4", [1, 2])
        variable("unwritten short", "i2", [1, 2])
        variable("ranged", "i2", [2, 4, 600], valid_range=np.int16([0, 500]), scale_factor=0.5)
        variable("in units", "i2", [2, 4, 9], valid_max=3.0, scale_factor=0.5)
        variable(
            "unsigned",
            "i1",
            [-55, -54, -1],
            _Unsigned="true",
            missing_value=np.int8(-1),
            add_offset=-200,
        )
        names = [*file.variables]
    for name in names:
        assert_array_equal(everything(opened("t.nc", dataset=name))[:, 0], [1, 2, np.nan], name)


def test_other_marks_for_missing_cells():
    holed, wanted = np.where(CUBE > 4, -9999, CUBE), np.where(ROWS > 4, np.nan, ROWS)
    layout = {"attributes": {"nodata": -9999}, "dimension_names": SCENE.dims}
    for data in (
        write_geotiff("t.tif", holed, nodata=-9999),
        zarr.create_array("t.zarr", data=holed, **layout),
        xarray.DataArray(holed, dims=SCENE.dims, attrs={"_FillValue": -9999}),
    ):
        assert_array_equal(everything(opened(data)), wanted)
    colours = np.stack([*np.full((3, 12, 20), 7), np.where(CUBE[0] > 0, 255, 0)]).astype("u1")
    with rasterio.open(
        write_geotiff("t.tif", colours, photometric="RGB", alpha="YES"), "r+"
    ) as file:
        file.scales = (1, 2, 3, 1)
    assert_array_equal(everything(opened("t.tif")), np.where(ROWS[:, :1] > 0, [7, 14, 21], np.nan))


def test_a_lazy_array_is_never_computed_whole():
    def block(block_id):
        computed.append(block_id)
        return np.ones((100_000, 16), "f4")

    computed, chunks = [], ((100_000,) * 50, (16,))
    lazy = dask.array.map_blocks(block, chunks=chunks, meta=np.ones((0, 0), "f4"))
    for data in (lazy, xarray.DataArray(lazy)):
        opened(data).read(100_000, 100_010)
    assert computed == [(1, 0)] * 2


@pytest.mark.parametrize("suffix", [".nc", ".zarr", ".tif"])
def test_labels_keep_the_place_of_a_geotiff(suffix):
    write_geotiff("scene.tif", np.where(CUBE > 6, -1, CUBE), nodata=-1)
    command("convert", "scene.tif", "store.h5")
    command("cluster", "store.h5", "-k", 4, "--missing", "skip", "-o", "run.h5", ranks=2)
    for _ in range(2):
        command("export", "run.h5", "-o", output := f"labels{suffix}", "--force")
    labels = streamkm.load("run.h5").labels.reshape(12, 20)
    assert_array_equal(labels < 0, (CUBE > 6).any(axis=0))
    if suffix != ".zarr":
        with rasterio.open(output) as found, rasterio.open("scene.tif") as scene:
            assert (found.crs, found.transform, found.nodata) == (scene.crs, scene.transform, -1)
            assert_array_equal(found.read(1), labels)
    if suffix != ".tif":
        with xarray.open_dataset(
            output, **{"consolidated": False} if suffix == ".zarr" else {}
        ) as found:
            assert_array_equal(found.labels, np.where(labels < 0, np.nan, labels))
            assert (found.x[0], found.y[-1]) == (500_005, 4_000_000 - 115)
            assert "UTM zone 33N" in found.labels.spatial_ref.crs_wkt


@pytest.mark.parametrize("saved", [False, True])
def test_labels_keep_coordinates_and_times(saved):
    series = SCENE.expand_dims(time=pd.date_range("2020", periods=2))
    series.to_netcdf("series.nc")
    run = streamkm.cluster("series.nc" if saved else series, 4)
    with xarray.open_dataset(streamkm.export(run, "labels.nc")) as found:
        xarray.testing.assert_equal(
            found.labels, series[:, 0].copy(data=run.labels.reshape(run.shape))
        )
        assert found.lat.units == "degrees_north"
    with rasterio.open(streamkm.export(run, "labels.tif")) as found:
        assert_allclose(found.xy(3, 7), (7, 41.5))
        assert_array_equal(found.read().ravel(), run.labels)


def test_force_replaces_no_other_folder():
    zarr.create_array("mine.zarr", data=ROWS)
    with pytest.raises(streamkm.StreamkmError, match="Choose another output"):
        streamkm.export(streamkm.cluster(SCENE, 2), "mine.zarr", force=True)
    assert_array_equal(zarr.open_array("mine.zarr"), ROWS)


def test_the_report_shows_the_map_with_north_at_the_top():
    SCENE.transpose("lon", "band", "lat").to_netcdf("scene.nc")
    run = streamkm.cluster("scene.nc", 4, "run.h5")
    assert_array_equal(label_map(run).labels, run.labels.reshape(20, 12).T[::-1])
    page = Path(streamkm.report(run, "report.html")).read_text()
    assert "<h3>Map</h3>" in page and "<h3>Silhouette</h3>" in page


def test_an_open_dataset_gives_what_its_file_gives():
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": -20, "_FillValue": -1}
    ranged = SCENE.assign_attrs(valid_range=np.int16([0, 2400]))
    ranged.to_netcdf("scene.nc", encoding={"scene": packing})
    with xarray.open_dataset("scene.nc") as dataset:
        assert_allclose(everything(opened(dataset)), wanted := everything(opened("scene.nc")))
    assert_array_equal(np.isnan(wanted), ROWS > 4.005)


def test_predict_matches_bands_and_axes_by_name():
    def scene(name):
        return [write_geotiff(f"{name}_B{at}_10m.tif", CUBE[at : at + 1]) for at in range(3)]

    run = streamkm.cluster(scene("may"), 4)
    assert_array_equal(run.predict(scene("june")[::-1]), run.labels)
    run = streamkm.cluster(SCENE, 3, features="lat,lon")
    assert_array_equal(run.predict(SCENE.transpose("lon", "band", "lat")), run.labels)


def test_bands_and_variables_are_not_taken_for_shards():
    coarse = rasterio.Affine(20, 0, 500_000, 0, -20, 4_000_000)
    files = [
        write_geotiff("a.tif", CUBE[:1]),
        write_geotiff("b.tif", CUBE[:1, ::2, ::2], transform=coarse),
    ]
    refused(files, "not on one grid")
    SCENE.to_netcdf("a.nc"), SCENE.rename("other").to_netcdf("b.nc")
    refused(["a.nc", "b.nc"], "different variables")


def test_a_fourth_band_of_bytes_is_data():
    bands = np.random.default_rng(0).integers(256, size=(4, 12, 20), dtype="u1")
    assert_array_equal(everything(opened(write_geotiff("t.tif", bands))), bands.reshape(4, -1).T)
