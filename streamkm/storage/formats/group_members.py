"""Which of a group's arrays are the rows."""

from functools import partial

from streamkm.core.errors import StreamkmError
from streamkm.core.read_options import ReadOptions, listed_items
from streamkm.storage.arrays.array_table import ArrayTable, check_numbers
from streamkm.storage.arrays.cubes import BAND_AXES, transposes
from streamkm.storage.arrays.fingerprints import fingerprint_files
from streamkm.storage.arrays.row_sorting import RowSorter
from streamkm.storage.arrays.stored_array import NUMBER_KINDS
from streamkm.storage.formats import single_cell
from streamkm.storage.formats.array_group import ArrayGroup, ArrayInfo, Members
from streamkm.storage.formats.coordinates import auxiliary, grid_of
from streamkm.storage.formats.sparse_members import open_sparse
from streamkm.storage.formats.unread import unread
from streamkm.storage.table import Table
from streamkm.storage.table_views import SideBySide, with_chosen_columns

MOST_LISTED = 12


def open_members(
    group: ArrayGroup, options: ReadOptions, mapped: bool, segment_bytes: int, sorter: RowSorter
) -> Table:
    """One array, or several as the bands of a raster."""
    members = group.members()
    if "PYTABLES_FORMAT_VERSION" in group.attributes and options.dataset is None:
        parents = {name.rpartition("/")[0] for name in members}
        if any("pandas_type" in group.attributes_at(parent) for parent in parents):
            raise unread(group.path, "pandas")
    names = _chosen(group, members, options)
    if len(names) == 1 and members[names[0]] is None:
        is_turned = transposes(title := _title(group, name := names[0]), options)
        sparse = open_sparse(group, members, name, title, mapped, sorter, is_turned)
        if not is_turned:
            single_cell.add_names(sparse, group, members, name)
        return sparse.select(options, segment_bytes)
    tables = [_open(group, members, name, mapped) for name in names]
    if len(tables) == 1:
        return tables[0].select(options, segment_bytes)
    bands = SideBySide(
        str(group.path), [_as_band(t, options, segment_bytes // len(names)) for t in tables], names
    )
    bands.facts = {"format": group.format, "dataset": ", ".join(names)}
    return with_chosen_columns(bands, options)


def _as_band(table: ArrayTable, options: ReadOptions, segment_bytes: int) -> Table:
    """Among bands, each cell of an array is one row, unless it has bands of its own."""
    features = options.features
    if features is None and table.all_axes.axis_among(BAND_AXES) is None:
        features = options.fallback("features") or ()
    return table.select(ReadOptions(features=features, id_column=options.id_column), segment_bytes)


def _chosen(group: ArrayGroup, members: Members, options: ReadOptions) -> list[str]:
    """What --dataset names, or else the only array that can be meant."""
    candidates, wanted = _candidates(members), options.dataset
    if not candidates:
        raise StreamkmError(f"{group.path} holds no array.")
    if wanted is None:
        main = single_cell.main_matrix(group, members)
        if main is None and (len(candidates) == 1 or group.is_object):
            return candidates
        if main is not None and main in members:
            return [main]
        wanted = options.fallback("dataset")
    names = [wanted] if wanted in members else [str(item) for item in listed_items(wanted or ())]
    names = [name.strip("/") for name in names]
    if names and all(name in members for name in names):
        return names
    listed = [_describe(name, members[name]) for name in candidates[:MOST_LISTED]]
    more = f" and {len(candidates) - MOST_LISTED} more" if candidates[MOST_LISTED:] else ""
    problem = "holds several arrays" if options.dataset is None else f"has no array {wanted!r}"
    if options.dataset is None and main is not None:
        problem = f"has no {main}"
    shapes = [member.shape for name in candidates if (member := members[name]) and member.axes]
    bands = " To use several as bands, list them with commas." * (len(set(shapes)) < len(shapes))
    raise StreamkmError(
        f"{group.path} {problem}. Choose with --dataset: {', '.join(listed)}{more}.{bands}"
    )


def _candidates(members: Members) -> list[str]:
    """What cannot be read is a candidate too, so that nothing lesser takes its place."""
    lesser = auxiliary(members)
    sparse = {name for name, member in members.items() if member is None}
    lesser = {*lesser, *(name for name in members if name and name.rpartition("/")[0] in sparse)}
    own = {name: member for name, member in members.items() if name not in lesser}
    matrices = [
        name
        for name, member in own.items()
        if member is None
        or member.dtype.names
        or (len(member.shape) >= 2 and member.dtype.kind not in "SUT")
    ]
    dense = [name for name, m in own.items() if m and m.shape and m.dtype.kind in NUMBER_KINDS]
    return matrices or dense or [*members]


def _describe(name: str, member: ArrayInfo | None) -> str:
    return f"{name} ({' × '.join(map(str, member.shape)) if member else 'sparse'})"


def _title(group: ArrayGroup, name: str) -> str:
    return f"{name} in {group.path}" if name else str(group.path)


def _open(group: ArrayGroup, members: Members, name: str, mapped: bool) -> ArrayTable:
    title = _title(group, name)
    if (member := members[name]) is None:
        raise StreamkmError(f"{title} is a sparse matrix, so it cannot be one of several bands.")
    check_numbers(title, member.shape, member.dtype)
    dataset, files = {"dataset": name} if name else {}, partial(group.files, name)
    is_reversed = "MATLAB_class" in member.attributes or single_cell.is_transposed(
        group, members, name
    )
    is_reversed |= member.is_reversed
    table = ArrayTable(
        group.open(name, mapped),
        title,
        None if group.is_object else lambda: dataset | fingerprint_files(files()),
        {"format": group.format, **dataset},
        member.attributes,
        files,
        grid=None if is_reversed else grid_of(group, members, member),
        is_reversed=is_reversed,
    )
    single_cell.add_names(table, group, members, name)
    return table
