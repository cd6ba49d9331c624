"""Formats that are not read, each with the line of Python that converts it."""

from pathlib import Path

from streamkm.core.errors import StreamkmError

_FRAME, _STREAM = "pandas.{}({{0}}).to_parquet('rows.parquet')", "streamkm.convert({}, 'rows.zarr')"
_EXCEL = "a spreadsheet", _FRAME.format("read_excel")
_TORCH = "a PyTorch file", _STREAM.format("torch.load({0}, weights_only=True)")
_PICKLE = "a pickle, which can run code when it is read", _STREAM.format("pandas.read_pickle({0})")
_R = "a file of R's", "pyreadr.read_r({0}).popitem()[1].to_parquet('rows.parquet')"
UNREAD = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _EXCEL),
    **dict.fromkeys((".pt", ".pth"), _TORCH),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), _PICKLE),
    **dict.fromkeys((".rds", ".rdata", ".rda"), _R),
    ".mat": (
        "a MATLAB file older than v7.3",
        "numpy.save('rows.npy', scipy.io.loadmat({0})['NAME'])",
    ),
    ".dta": ("a Stata file", _FRAME.format("read_stata")),
    ".sav": ("an SPSS file", _FRAME.format("read_spss")),
    ".sas7bdat": ("a SAS file", _FRAME.format("read_sas")),
    ".orc": ("an ORC file", _FRAME.format("read_orc")),
    ".feather": ("a Feather file of version 1", _FRAME.format("read_feather")),
    "netcdf": ("a classic netCDF file", "xarray.open_dataset({0}).to_netcdf('rows.nc')"),
    "pandas": ("an HDF5 file of pandas'", _FRAME.format("read_hdf")),
    "json": ("JSON, but not one object a line", _FRAME.format("read_json")),
    "delta": (
        "a Delta table whose files alone are not its rows",
        _STREAM.format("polars.scan_delta({0})"),
    ),
    "iceberg": (
        "an Iceberg table, whose files may hold deleted rows",
        _STREAM.format("catalog.load_table('NAME').scan().to_arrow_batch_reader()"),
    ),
    "hudi": (
        "a Hudi table, whose files may hold deleted rows",
        "spark.read.format('hudi').load({0}).write.parquet('rows')",
    ),
    "lance": ("a Lance table", _STREAM.format("lance.dataset({0}).scanner().to_reader()")),
}


def unread(path: Path | str, kind: str) -> StreamkmError:
    what, line = UNREAD[kind]
    return StreamkmError(f"{path} is {what}. Convert it in Python: {line.format(repr(str(path)))}")
