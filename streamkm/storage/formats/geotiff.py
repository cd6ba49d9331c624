"""GeoTIFF and JPEG 2000, through rasterio."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.core.arrays import Array, row_type
from streamkm.core.byte_sizes import MIB
from streamkm.core.errors import import_extra
from streamkm.storage.arrays.array_table import ArrayTable, check_numbers
from streamkm.storage.arrays.chunked import DecodedArray, library_errors
from streamkm.storage.arrays.fingerprints import fingerprint_files
from streamkm.storage.arrays.stored_array import Box
from streamkm.storage.columns.roles import SET_ASIDE
from streamkm.storage.grid import Grid

CACHE_BYTES = 16 * MIB  # GDAL's own default is a twentieth of the machine's memory.

rasterio = import_extra("rasterio", "rasterio")
warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)


def open_raster(path: Path) -> ArrayTable:
    with _opened(path) as raster:
        stored, files = _Bands(path, raster), [Path(file).absolute() for file in raster.files]
        crs = {"crs_wkt": raster.crs.to_wkt()} if raster.crs else {}
        transform = None if raster.transform.is_identity else [*raster.transform.to_gdal()]
        grid = Grid([*stored.shape], ["band", "y", "x"], {}, crs, transform)
        attributes = (
            {} if raster.nodata is None or stored.is_unpacked else {"nodata": raster.nodata}
        )
    fingerprint, facts = partial(fingerprint_files, files), {"format": "GeoTIFF"}
    facts |= {SET_ASIDE: "the alpha band"} if stored.has_alpha else {}
    return ArrayTable(stored, str(path), fingerprint, facts, attributes, files.copy, grid=grid)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """Only by these drivers, since others may follow a file's links to the network."""
    with library_errors(path), rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES):
        driver = "JP2OpenJPEG" if path.suffix.lower() == ".jp2" else "GTiff"
        with rasterio.open(path, driver=driver) as raster:
            yield raster


def _is_transparency(raster: Any, band: int) -> bool:
    """GDAL calls any fourth band of bytes alpha, though it is often infrared."""
    middle = raster.height // 2
    line = raster.read(band, window=((middle, middle + 1), (0, raster.width)))
    return np.isin(line, (0, 255, 65535)).mean() > 0.9


class _Bands(DecodedArray):
    """An alpha band or a mask marks missing cells, and each band has its own scale."""

    def __init__(self, path: Path, raster: Any) -> None:
        kinds = [kind.name for kind in raster.colorinterp]
        self._is_masked = "per_dataset" in (flag.name for flag in raster.mask_flag_enums[0])
        if self._is_masked and "alpha" in kinds:
            self._is_masked = _is_transparency(raster, kinds.index("alpha") + 1)
        self.has_alpha = self._is_masked and "alpha" in kinds
        used = [at for at, kind in enumerate(kinds) if kind != "alpha" or not self._is_masked]
        self._path, self._numbers = path.absolute(), [at + 1 for at in used]
        self._scales, self._offsets = np.array([raster.scales, raster.offsets])[:, used, None, None]
        is_scaled = (self._scales != 1).any() or self._offsets.any()
        self.is_unpacked = is_scaled or self._is_masked
        self._has_nodata = self.is_unpacked and raster.nodata is not None
        shape, dtype = (len(used), raster.height, raster.width), np.dtype(raster.dtypes[0])
        check_numbers(str(path), shape, dtype)
        if self.is_unpacked:
            dtype = np.promote_types(row_type(dtype), "float64" if is_scaled else "float32")
        super().__init__(shape, dtype, (len(used), *raster.block_shapes[0]))

    def box(self, box: Box) -> Array:
        bands, window = box[0], tuple((part.start, part.stop) for part in box[1:])
        with _opened(self._path) as raster:
            values = raster.read(
                self._numbers[bands], window=window, masked=self._is_masked or self._has_nodata
            )
        if not self.is_unpacked:
            return values
        unpacked = np.ma.filled(values.astype(self.dtype), np.nan)
        unpacked *= self._scales[bands]
        unpacked += self._offsets[bands]
        return unpacked
