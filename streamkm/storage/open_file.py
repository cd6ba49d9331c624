"""Opening one file or folder, by the format that its first bytes or its suffix show."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from streamkm.core.errors import StreamkmError, file_errors
from streamkm.core.read_options import ReadOptions
from streamkm.runtime.comm import SerialComm
from streamkm.runtime.context import Runtime
from streamkm.runtime.progress import Progress
from streamkm.runtime.thread_pool import ThreadPool
from streamkm.storage.arrays.array_table import ArrayTable
from streamkm.storage.arrays.cubes import transposes
from streamkm.storage.arrays.row_sorting import RowSorter
from streamkm.storage.container.manifest import MANIFEST
from streamkm.storage.container.reader import is_container, open_group
from streamkm.storage.container.store_table import open_store
from streamkm.storage.files.byte_ranges import should_map
from streamkm.storage.files.paths import STDIN, check_exists, is_staging_folder, unfinished
from streamkm.storage.formats import flat_binary as flat
from streamkm.storage.formats import ten_x
from streamkm.storage.formats.archives import NpzGroup, SafetensorsGroup
from streamkm.storage.formats.array_group import ArrayGroup
from streamkm.storage.formats.group_members import open_members
from streamkm.storage.formats.unread import UNREAD, unread
from streamkm.storage.formats.zarr_folder import is_zarr
from streamkm.storage.table import Table

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".he5", ".h5ad", ".loom", ".nc", ".nc4")
RASTER_SUFFIXES = (".tif", ".tiff", ".jp2")
SIGNATURES = {
    b"\x93NUMPY": ".npy",
    b"\x89HDF\r\n": ".h5",
    b"MATLAB 7.3": ".h5",
    b"PAR1\x15": ".parquet",
    b"ARROW1": ".arrow",
    **dict.fromkeys((b"CDF\x01", b"CDF\x02", b"CDF\x05"), "netcdf"),
}
SAME_AS = {".pq": ".parquet", ".arrows": ".arrow", ".ipc": ".arrow"}
# Where a cell of text may be a vector: in brackets, or under a name that says so.
VECTOR_CELL = re.compile(rb"[\[({]\s*(?:[\w.]+\(|\[)*[-+]?\.?\d|\A[^\n]*(?i:emb|vec|features)")


@dataclass(frozen=True)
class Opener:
    """Methods are collective. `spool` gives a folder for copies of what can be read only once."""

    runtime: Runtime
    spool: Callable[[], Path]

    @property
    def segment_bytes(self) -> int:
        return 2 * self.runtime.memory.decoded_bytes

    @property
    def sorter(self) -> RowSorter:
        return RowSorter(self.runtime, self.spool)

    def alone(self) -> "Opener":
        """For this rank by itself, on any thread."""
        pool, runtime = ThreadPool(1), self.runtime
        return Opener(
            replace(runtime, comm=SerialComm(lambda: None), pool=pool, progress=Progress()),
            self.spool,
        )

    def file(self, path: Path, options: ReadOptions) -> Table:
        kind = kind_of(path)
        if array := self.array(path, kind, options):
            return array.select(options, self.segment_bytes)
        if kind in UNREAD:
            raise unread(path, kind)
        if kind in (".npz", ".safetensors", ".zarr", *HDF5_SUFFIXES):
            return self._in_group(path, kind, options)
        if kind == ".parquet":
            from streamkm.storage.formats.arrow.parquet import open_parquet

            return open_parquet(path, options, self.runtime)
        if kind == ".arrow":
            from streamkm.storage.formats.arrow.ipc import open_ipc

            return open_ipc(path, options, self.runtime, self.spool)
        return self._text(path, options)

    def array(self, path: Path, kind: str, options: ReadOptions) -> ArrayTable | None:
        """If the file is a single array."""
        mapped = should_map(path, self.runtime.io)
        if options.raw_type is not None or options.raw_width is not None:
            if not path.is_file():
                raise StreamkmError(f"--raw-type needs an ordinary file, and {path} is none.")
            return flat.open_raw(path, mapped, options)
        if kind in RASTER_SUFFIXES:
            from streamkm.storage.formats.geotiff import open_raster

            return open_raster(path)
        readers = {".npy": flat.open_npy} | dict.fromkeys(flat.VECS_TYPES, flat.open_vecs)
        readers |= dict.fromkeys(flat.BIN_TYPES, flat.open_bin)
        return readers[kind](path, mapped) if kind in readers else None

    def _in_group(self, path: Path, kind: str, options: ReadOptions) -> Table:
        dataset, mapped = options.dataset, should_map(path, self.runtime.io)
        if path.is_dir() and is_zarr(path.parent) and is_container(path.parent):
            path, dataset = path.parent, path.name  # Only the container knows its checksums.
        group: ArrayGroup | None
        if kind == ".npz":
            group = NpzGroup(path, self.runtime.comm, self.spool)
        elif kind == ".safetensors":
            group = SafetensorsGroup(path)
        elif not (group := open_group(path)):
            raise StreamkmError(f"{path} is neither a Zarr folder nor an HDF5 file.")
        if MANIFEST in group.attributes:
            return open_store(group, dataset, mapped).select(options, self.segment_bytes)
        return open_members(group, options, mapped, self.segment_bytes, self.sorter)

    def _text(self, path: Path, options: ReadOptions) -> Table:
        from streamkm.storage.formats.text import plain_text, text_table

        given = options, self.runtime, self.spool
        file = plain_text.prepare(path, options.encoding, self.runtime, self.spool)
        head = self.runtime.comm.on_root(file.head)
        if re.match(rb"\[\s*[\[{]|\{\s*\n", head):
            raise unread(file.name, "json")
        if re.match(rb'\{\s*"', head):
            from streamkm.storage.formats.arrow.text_records import open_json_lines

            return open_json_lines(file, *given)
        if head.lower().startswith(b"%%matrixmarket"):
            from streamkm.storage.formats.text.matrix_market import open_matrix_market

            has_cells = bool(ten_x.beside(path, ten_x.CELLS))
            is_turned = transposes(file.name, options) or (has_cells and options.features is None)
            matrix = open_matrix_market(file, self.sorter, is_turned)
            if has_cells and is_turned:
                ten_x.add_names(matrix, path)
            return matrix.select(options, self.segment_bytes)
        file = plain_text.with_single_lines(file, self.runtime, self.spool)
        if VECTOR_CELL.search(head):
            from streamkm.storage.formats.arrow import text_records

            cells = self.runtime.comm.on_root(lambda: text_records.find_vector_cells(file, options))
            if cells and cells.are_wanted:
                return text_records.open_vector_cells(file, cells, *given)
            options = replace(options, separator=cells.separator) if cells else options
        return text_table.open_text(file, options, self.runtime)


def kind_of(path: Path) -> str:
    """The suffix that the file has, or should have by its first bytes. Empty for a pipe."""
    if path == STDIN:
        return ""
    with file_errors(path, "read"):
        check_exists(path)
        target = next(filter(is_staging_folder, path.absolute().parents), None)
        if target and not is_container(path):  # Our own containers say whether they are complete.
            raise unfinished(target.with_suffix(""))
        if path.is_dir():
            return ".zarr"
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            head, suffix = file.read(16), path.suffix.lower()
    if suffix == ".feather" and not head.startswith(b"FEA1"):
        return ".arrow"
    known = (kind for signature, kind in SIGNATURES.items() if head.startswith(signature))
    return next(known, SAME_AS.get(suffix, suffix))
