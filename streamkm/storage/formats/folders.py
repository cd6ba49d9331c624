"""Which files of a folder are its shards."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from streamkm.core.errors import StreamkmError, file_errors, import_extra
from streamkm.core.messages import listed
from streamkm.storage.arrays.chunked import library_errors
from streamkm.storage.columns.roles import PASSED_OVER, SET_ASIDE, noting
from streamkm.storage.files.paths import ZARR_SUFFIX, is_staging_folder
from streamkm.storage.formats import ten_x
from streamkm.storage.formats.unread import unread
from streamkm.storage.formats.zarr_folder import is_zarr

# What tools and people leave among shards: notes, checksums, lengths, caches and map overviews.
SIDE_FILE = re.compile(
    r"(readme|licen[cs]e)(\..*)?|cache-\w+\.arrow|"
    r".*\.(md|json|ya?ml|toml|xml|log|lock|crc|md5|sha\d+|len|idx|index|ovr|msk|tfw|prj|py|sh|ipynb)",
    re.IGNORECASE,
)
NUMBERED_JSON = re.compile(r"\d.*\.json$")
# These tables keep a log, which alone says what rows they have.
LOGS = {"_delta_log": "delta", ".hoodie": "hudi", "_versions": "lance"}
PLAIN_DELTA = {"timestampNtz", "vacuumProtocolCheck", "v2Checkpoint"}  # Their files are the rows.
SPLIT = re.compile(r"^(train|test|val|dev)[^/]*/", re.IGNORECASE)  # These are always other rows.
MODALITY = re.compile(r"(?<![a-z])(img|image|te?xt|audio|video|caption)", re.IGNORECASE)


@dataclass
class Listing:
    shards: list[tuple[str, Path]] = field(default_factory=list)  # Each with a short name.
    side_files: list[str] = field(default_factory=list)

    def facts(self, found: dict[str, str]) -> dict[str, str]:
        """With what the folders leave out."""
        folders = (part for label, _ in self.shards for part in Path(label).parent.parts)
        for name in dict.fromkeys(part.partition("=")[0] for part in folders if "=" in part):
            found = noting(found, SET_ASIDE, f"{name!r} (in the folders' names)")
        return noting(found, PASSED_OVER, listed(self.side_files, 3)) if self.side_files else found


def holds_shards(path: Path) -> bool:
    container = path.suffix.lower() == ZARR_SUFFIX or is_staging_folder(path)
    with file_errors(path, "read"):
        return path.is_dir() and not container and not is_zarr(path)


def list_shards(paths: Sequence[Path]) -> Listing:
    """The files given, and those in and below the folders, with 2.npy before 10.npy."""
    listing = Listing()
    for path in paths:
        files = [path]
        if holds_shards(path):
            _check_not_within_table(path)
            files = _walk(path, listing.side_files)
        for file in files:
            is_within = file != path and file.is_relative_to(path)
            listing.shards.append((str(file.relative_to(path)) if is_within else file.name, file))
    return listing


def check_not_parallel(folder: Path, labels: Sequence[str], marks: Sequence[Any]) -> None:
    """Refuse series of files that describe the same rows, as img_emb/ and text_emb/ do.

    A mark is a shard's kind, in which series must agree, or its length, in which they must not.
    """
    series = defaultdict(list)
    for label, mark in zip(labels, marks, strict=True):
        top, slash, _ = label.partition("/")
        series[re.sub(r"=.*|\d+", "*", top) + slash].append(mark)
    named = {
        name: found
        for name, found in series.items()
        if name.endswith("/") or found[1:] or MODALITY.search(name)
        if isinstance(marks[0], str) or not SPLIT.search(name)
    }
    are_kinds, distinct = isinstance(marks[0], str), [*map(tuple, named.values())]
    if (
        len({frozenset(found) for found in distinct}) > 1
        if are_kinds
        else len(set(distinct)) < len(named)
    ):
        raise StreamkmError(
            f"{folder} holds {listed([*named])}, which seem to be different things about the same "
            "rows. Give the one to cluster; or, to join them end to end, give each as a path."
        )


def _walk(folder: Path, side_files: list[str]) -> list[Path]:
    if log := _log_in(folder):
        if log != "delta":
            raise unread(folder, log)
        return _delta_files(folder)
    with file_errors(folder, "list"):
        entries = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "_"))]
    names = {
        ten_x.beside(entry, kinds) for entry in entries for kinds in (ten_x.CELLS, ten_x.GENES)
    }
    entries = [entry for entry in entries if entry not in names]
    others = {entry.suffix for entry in entries if not SIDE_FILE.fullmatch(entry.name)}
    files, is_json = [], others <= {".jsonl", ".ndjson"}
    for entry in sorted(entries, key=_natural):
        if holds_shards(entry):
            files += _walk(entry, side_files)
        elif SIDE_FILE.fullmatch(entry.name) and not (is_json and NUMBERED_JSON.search(entry.name)):
            side_files.append(entry.name)
        else:
            files.append(entry)
    return files


def _natural(path: Path) -> tuple[list[Any], str]:
    parts = re.split("([0-9]+)", str(path))
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], str(path)


def _log_in(folder: Path) -> str | None:
    with file_errors(folder, "list"):
        if any((folder / "metadata").glob("*.metadata.json")):
            return "iceberg"
        return next((kind for name, kind in LOGS.items() if (folder / name).is_dir()), None)


def _check_not_within_table(folder: Path) -> None:
    table = folder.absolute()
    while "=" in table.name or table.name == "data":
        if _log_in(table := table.parent):
            raise StreamkmError(
                f"{folder} is part of the table {table}, and may hold rows that its log has "
                "deleted. Give the table's folder."
            )


def _delta_files(folder: Path) -> list[Path]:
    from urllib.parse import unquote

    with library_errors(f"the Delta table {folder}"):
        table = import_extra("deltalake", "delta").DeltaTable(folder)
        protocol, files = table.protocol(), table.get_add_actions().column("path").to_pylist()
    needs = set(protocol.reader_features or ["columnMapping"] * (protocol.min_reader_version == 2))
    if needs - PLAIN_DELTA:
        raise unread(folder, "delta")
    return sorted((folder / unquote(file) for file in files), key=_natural)
