"""Labels in the input's own shape, with its coordinates: netCDF, Zarr and GeoTIFF."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.api.run import Run
from streamkm.core.arrays import Array
from streamkm.core.errors import StreamkmError, import_extra
from streamkm.runtime.signals import raise_if_signalled
from streamkm.storage.arrays.chunked import library_errors
from streamkm.storage.files.atomic_writes import building
from streamkm.storage.grid import X_AXES, Y_AXES, Grid, boxes

CELLS_AT_ONCE = 1 << 20
NO_LABEL = -1
CRS = "spatial_ref"
MARK: dict[str, Any] = {"source": "streamkm export"}  # --force replaces only such a folder.


def write_grid(run: Run, path: Path) -> None:
    grid = Grid(**run.attributes.grid) if run.attributes.grid else Grid([run.count], ["row"])
    grid = replace(grid, axes=[axis or f"axis_{at}" for at, axis in enumerate(grid.axes)])
    write = {".nc": _write_netcdf, ".zarr": _write_zarr}.get(path.suffix.lower(), _write_geotiff)
    with building(path) as temporary, library_errors(path, "write"):
        write(run, grid, temporary)


def is_exported(folder: Path) -> bool:
    from streamkm.storage.formats.zarr_folder import ZarrGroup

    return folder.is_dir() and MARK.items() <= ZarrGroup(folder).attributes.items()


def _write_netcdf(run: Run, grid: Grid, path: Path) -> None:
    """netCDF-4 is HDF5 with dimension scales."""
    import h5py

    with h5py.File(path, "w", track_order=True, locking=False) as file:
        file.attrs.update(MARK)
        layout = {"chunks": _chunk(grid), "compression": 1, "fillvalue": NO_LABEL}
        labels = file.create_dataset("labels", grid.shape, np.int32, **layout)
        labels.attrs.update(_declared(grid), _FillValue=np.array([NO_LABEL], np.int32))
        for at, (axis, values, attributes) in enumerate(_coordinates(grid)):
            (scale := file.create_dataset(axis, data=values)).make_scale(axis)
            scale.attrs.update(attributes)
            labels.dims[at].attach_scale(scale)
        if grid.crs:
            file.create_dataset(CRS, data=0).attrs.update(_mapping(grid))
        for box, values in _labels(run, grid):
            labels[box] = values


def _write_zarr(run: Run, grid: Grid, path: Path) -> None:
    import zarr

    group = zarr.open_group(path, mode="w", attributes=MARK)
    layout: dict[str, Any] = {"chunks": _chunk(grid), "dimension_names": grid.axes}
    labels = group.create_array(
        "labels", shape=grid.shape, dtype="i4", fill_value=NO_LABEL, **layout
    )
    labels.attrs.update(_declared(grid), _FillValue=NO_LABEL)
    for axis, values, attributes in _coordinates(grid):
        group.create_array(axis, data=values, dimension_names=[axis], attributes=attributes)
    if grid.crs:
        group.create_array(CRS, shape=(), dtype="i4", attributes=_mapping(grid))
    for box, values in _labels(run, grid):
        labels[box] = values


def _write_geotiff(run: Run, grid: Grid, path: Path) -> None:
    """With three axes, the first gives the bands."""
    rasterio, count = import_extra("rasterio", "rasterio"), len(grid.shape)
    is_turned = grid.is_map and (grid.axis_among(Y_AXES), grid.axis_among(X_AXES)) != (
        count - 2,
        count - 1,
    )
    if count not in (2, 3) or is_turned:
        raise StreamkmError(
            f"A GeoTIFF needs the axes y and x, in that order, and the run has "
            f"{', '.join(grid.axes)}. Write .nc or .zarr."
        )
    transform, (bands, height, width) = _transform(grid), [1, *grid.shape][-3:]
    crs = grid.crs.get("crs_wkt") or grid.crs.get(CRS)
    if not crs and transform and grid.axes[-1].lower().startswith("lon"):
        crs = "EPSG:4326"
    place = {"crs": crs, "transform": transform and rasterio.Affine.from_gdal(*transform)}
    layout = {"compress": "deflate", "zlevel": 1, "interleave": "band", "bigtiff": "if_safer"}
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=16 * CELLS_AT_ONCE),
        rasterio.open(
            path,
            "w",
            "GTiff",
            width,
            height,
            bands,
            dtype="int32",
            nodata=NO_LABEL,
            **place,
            **layout,
        ) as raster,
    ):
        for box, values in _labels(run, replace(grid, shape=[bands, height, width])):
            window = tuple((part.start, part.stop) for part in box[1:])
            raster.write(values, [*range(box[0].start + 1, box[0].stop + 1)], window)


def _labels(run: Run, grid: Grid) -> Iterator[tuple[tuple[slice, ...], Array]]:
    step = int(np.prod(_chunk(grid)))
    for start in range(0, run.count, step):
        raise_if_signalled()
        labels = run.output.read("labels", start, start + step)
        for box in boxes(grid.shape, start, start + len(labels)):
            sizes = [part.stop - part.start for part in box]
            part, labels = np.split(labels, [np.prod(sizes)])
            yield box, part.reshape(sizes)


def _chunk(grid: Grid) -> tuple[int, ...]:
    first = next(boxes(grid.shape, 0, min(CELLS_AT_ONCE, int(np.prod(grid.shape)))))
    return tuple(part.stop for part in first)


def _coordinates(grid: Grid) -> Iterator[tuple[str, Array, dict[str, Any]]]:
    """Of each axis: the input's own, those of its transform, or else the cells' numbers."""
    for axis, length in zip(grid.axes, grid.shape, strict=True):
        values: Array = np.arange(length)
        attributes = {}
        if found := grid.coordinates.get(axis):
            values, attributes = np.array(found["values"], found["type"]), found["attributes"]
        elif (gdal := grid.transform) and axis in ("x", "y") and not (gdal[2] or gdal[4]):
            edge, step = (gdal[0], gdal[1]) if axis == "x" else (gdal[3], gdal[5])
            values, attributes = edge + (values + 0.5) * step, {"axis": axis.upper()}
        yield axis, values, attributes


def _transform(grid: Grid) -> list[float] | None:
    if grid.transform or not all(axis in grid.coordinates for axis in grid.axes[-2:]):
        return grid.transform
    spans = []
    for axis in grid.axes[-2:]:
        found = grid.coordinates[axis]
        scale, offset = (
            found["attributes"].get(*key) for key in (("scale_factor", 1), ("add_offset", 0))
        )
        values = np.array(found["values"], float) * scale + offset
        step = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else 1.0
        if not np.allclose(values, values[0] + step * np.arange(len(values)), 0, abs(step) / 20):
            raise StreamkmError(
                f"A GeoTIFF needs even steps, and {axis} has none. Write .nc or .zarr."
            )
        spans.append((values[0] - step / 2, step))
    (top, height), (left, width) = spans
    return [left, width, 0, top, 0, height]


def _declared(grid: Grid) -> dict[str, str]:
    return {"long_name": "cluster"} | (
        {"grid_mapping": CRS, "coordinates": CRS} if grid.crs else {}
    )


def _mapping(grid: Grid) -> dict[str, Any]:
    """GDAL reads the reference system and the transform under names of its own."""
    own = {CRS: grid.crs["crs_wkt"]} if "crs_wkt" in grid.crs else {}
    own |= {"GeoTransform": " ".join(map(repr, grid.transform))} if grid.transform else {}
    # That of the input may date from before it was cropped.
    return {name: value for name, value in grid.crs.items() if name != "GeoTransform"} | own
