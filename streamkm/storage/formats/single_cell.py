"""AnnData, loom and 10x: which matrix is the data, which way round it lies, and its names."""

from streamkm.storage.arrays.array_table import ArrayTable
from streamkm.storage.arrays.text_ids import as_ids, encoded
from streamkm.storage.columns.roles import IDS
from streamkm.storage.formats.array_group import ArrayGroup, Members
from streamkm.storage.formats.coordinates import plain

LOOM_CELLS, LOOM_GENES = ("CellID", "obs_names"), ("Gene", "var_names")


def main_matrix(group: ArrayGroup, members: Members) -> str | None:
    """Its name, whether or not it is there; None for other files."""
    return "X" if _is_anndata(group, members) else "matrix" if _is_loom(group, members) else None


def is_transposed(group: ArrayGroup, members: Members, name: str) -> bool:
    """loom has a column for each cell."""
    return _is_loom(group, members) and name.partition("/")[0] in ("matrix", "layers")


def add_names(table: ArrayTable, group: ArrayGroup, members: Members, name: str) -> None:
    top, cells, genes = name.partition("/")[0], [], []
    if _is_loom(group, members) and top in ("matrix", "layers", "col_attrs"):
        cells = [f"col_attrs/{key}" for key in LOOM_CELLS]
        genes = [f"row_attrs/{key}" for key in LOOM_GENES if top != "col_attrs"]
    elif _is_anndata(group, members) and top in ("X", "layers", "obsm", "raw"):
        cells = _index_of(group, "obs")
        genes = [] if top == "obsm" else _index_of(group, "raw/var" if top == "raw" else "var")
    elif f"{name}/barcodes" in members:  # 10x Genomics.
        cells, genes = [f"{name}/barcodes"], [f"{name}/features/name", f"{name}/gene_names"]

    def find(names: list[str], axis: int) -> str | None:
        shape = (*table.all_axes.shape, 1)[axis : axis + 1]
        return next((one for one in names if (m := members.get(one)) and m.shape == shape), None)

    if (found := find(cells, 0)) and (ids := as_ids(group.open(found, mapped=False))):
        table.name_rows(ids)
        table.facts = {**table.facts, IDS: repr(found)}
    if found := find(genes, 1):
        names = encoded(group.open(found, mapped=False).read(0, table.all_axes.shape[1]))
        table.column_names = [gene.decode(errors="replace") for gene in names.tolist()]


def _index_of(group: ArrayGroup, frame: str) -> list[str]:
    index = f"{frame}/{plain(group.attributes_at(frame).get('_index', '_index'))}"
    return [index, f"{index}/values"]


def _is_anndata(group: ArrayGroup, members: Members) -> bool:
    tops = {name.partition("/")[0] for name in members}
    return plain(group.attributes.get("encoding-type")) == "anndata" or {"X", "obs", "var"} <= tops


def _is_loom(group: ArrayGroup, members: Members) -> bool:
    is_marked = "attrs/LOOM_SPEC_VERSION" in members or "LOOM_SPEC_VERSION" in group.attributes
    return "matrix" in members and (is_marked or group.path.suffix.lower() == ".loom")
