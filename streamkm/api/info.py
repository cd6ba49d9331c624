"""`info`: what an input, a store or a run holds, and how far an unfinished one has come."""

import os
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from streamkm.api.run import Run, load
from streamkm.core.options import sort_options
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import Resources
from streamkm.output.checkpoints import Checkpoints
from streamkm.output.in_memory import InMemoryTarget
from streamkm.output.lock import holder_of, locks_in
from streamkm.output.staging import read_fingerprint
from streamkm.output.target import MEMO, PASSES
from streamkm.runtime.context import Runtime, start_runtime
from streamkm.runtime.progress import Progress
from streamkm.storage.container.journal import chunks_saved
from streamkm.storage.container.reader import Container, is_container, open_container
from streamkm.storage.container.schema import StoreAttributes
from streamkm.storage.container.store_table import SPARSE_ARRAYS, shape_of
from streamkm.storage.files.paths import PARTIAL_SUFFIX, is_staging_folder
from streamkm.storage.open_input import open_input
from streamkm.storage.table import Table

Description = dict[str, Any]


def info(
    data: Any, *, comm: Any = None, progress: Progress | None = None, **options: Any
) -> Description:
    """A description as JSON, whose "kind" is input, store, run or unfinished.

    `data` is a run, or anything that `cluster` takes. The options are those for reading input.
    """
    read_options, resources = sort_options(options, ReadOptions, Resources)
    if isinstance(data, list | tuple) and len(data) == 1 and _is_path(data[0]):
        data = data[0]
    with start_runtime(resources, comm, progress) as runtime:
        if isinstance(data, Run):
            return _describe_run(data)
        found = _is_path(data) and runtime.comm.on_root(
            lambda: _describe_ours(Path(data), read_options)
        )
        return found or _describe_input(data, read_options, runtime)


def _is_path(data: Any) -> bool:
    return isinstance(data, str | os.PathLike)


def _describe_ours(path: Path, read_options: ReadOptions) -> Description | None:
    folder = path if is_staging_folder(path) else Path(f"{path}{PARTIAL_SUFFIX}")
    unfinished = (
        _describe_unfinished(folder) if is_staging_folder(folder) and folder.is_dir() else None
    )
    if unfinished and (path == folder or not path.exists()):
        return {"kind": "unfinished", **unfinished}
    if read_options.given() or not is_container(path):
        return None
    container = open_container(path)
    found = _describe_run(load(path)) if container.is_run else _describe_store(container)
    return found | ({"unfinished": unfinished} if unfinished else {})


def _describe_input(data: Any, read_options: ReadOptions, runtime: Runtime) -> Description:
    with closing(InMemoryTarget(runtime)) as target, runtime.comm.sharing_errors():
        table = open_input(data, read_options, runtime, target.spool)
        return _describe_table(table)


def _describe_table(table: Table) -> Description:
    return {
        "kind": "input",
        "name": table.name,
        **_describe_rows(
            table.shape, table.dtype, table.row_bytes * table.shape[0], table.is_sparse
        ),
        "has_ids": bool(table.id_width),
        "column_names": list(table.column_names or ()),
        **table.facts,
    }


def _describe_rows(shape: tuple[int, ...], dtype: np.dtype, size: int, sparse: bool) -> Description:
    count, width = map(int, shape)
    found = {"rows": count, "columns": width, "type": dtype.name, "bytes": int(size)}
    return found | ({"sparse": True} if sparse else {})


def _describe_store(store: Container) -> Description:
    found = StoreAttributes.parse(store.attributes)
    arrays = [*map(store.array, SPARSE_ARRAYS if found.columns else ["rows"])]
    size = sum(array.shape[0] * array.row_bytes for array in arrays)
    return {
        "kind": "store",
        "name": str(store.path),
        **_describe_rows(shape_of(store), arrays[0].dtype, size, bool(found.columns)),
        "has_ids": "ids" in store.names,
        "column_names": found.column_names or [],
        "missing_cells": found.missing_cells,
        "incomplete_rows": found.survey and found.survey["incomplete"],
        "source": [os.path.normpath(store.path.parent / path) for path in found.source or ()],
        "read_as": found.facts,
    }


def _describe_run(run: Run) -> Description:
    figures, found = run.summary(), run.attributes
    low, middle, high = np.quantile(run.sizes, [0, 0.5, 1], method="lower").tolist()
    empty = int((run.sizes == 0).sum())
    return {
        "kind": "run",
        "name": figures.pop("output"),
        "job": found.job,
        **{
            name: value
            for name, value in figures.items()
            if name not in ("resumed_from", "timings")
        },
        "sizes": {"smallest": low, "median": middle, "largest": high, "empty": empty},
        "settings": run.settings,
        "arrays": sorted(run.output.names),
        "column_names": found.column_names or [],
        "source": [os.path.relpath(path) for path in run.sources()],
        "read_as": found.facts,
    }


def _describe_unfinished(folder: Path) -> Description:
    """A job may be changing the folder meanwhile, so any file can vanish."""
    fingerprint, checkpoint = read_fingerprint(folder) or {}, Checkpoints(folder).load()
    holder = next(filter(None, map(holder_of, locks_in(folder))), None)
    chunks = next(filter(None, map(chunks_saved, folder.glob("*/*.notes"))), None)
    if chunks:
        stage = "writing"
    elif checkpoint:
        stage = "iterating" if checkpoint.started else "initializing"
    elif any(any((folder / name).glob("*.*")) for name in (MEMO, PASSES)):
        stage = "in the first passes"
    else:
        stage = "nothing saved yet"
    state = checkpoint.state if checkpoint else None
    return {
        "name": str(folder.with_suffix("")),
        "job": fingerprint.get("job"),
        "running": holder is not None,
        "held_by": holder,
        "stage": stage,
        "centers_chosen": state and len(state.centers),
        "iteration": state.iteration if state and state.history else None,
        "loss": state.history[-1] if state and state.history else None,
        "chunks_saved": chunks and chunks[0],
        "chunks": chunks and chunks[1],
        "settings": {
            name: value
            for name, value in fingerprint.items()
            if name not in ("job", "input", "content", "run")
        },
        "advice": None if holder else "Run the same command again, without --force, to resume.",
    }
