"""What the jobs that write a store or a run have in common."""

import json
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from streamkm.core.byte_sizes import MIB
from streamkm.core.read_options import ReadOptions
from streamkm.core.settings import OutputOptions, Resources
from streamkm.jobs.rank_agreement import check_same, check_same_paths, sample_of
from streamkm.kernels.compiler import announcing
from streamkm.output.checkpoint_timer import (
    LEAST_SECONDS,
    LEAST_SECONDS_IN_A_PASS,
    CheckpointTimer,
    timed_checkpoints,
)
from streamkm.output.in_memory import InMemoryTarget
from streamkm.output.job_fingerprint import JobFingerprint
from streamkm.output.saved_memo import SavedMemo
from streamkm.output.saved_passes import SavedPasses
from streamkm.output.staging import StagingFolder, check_no_overlap
from streamkm.output.target import MEMO, PASSES, ArrayWriter, OutputArrays, OutputTarget
from streamkm.runtime.context import Runtime, start_runtime
from streamkm.runtime.passes import UNSAVED, Memo, Pass, Passes
from streamkm.runtime.progress import Progress
from streamkm.runtime.scratch import ScratchSpace
from streamkm.storage.columns.roles import notices
from streamkm.storage.open_input import input_paths, named_paths, open_input, open_local
from streamkm.storage.table import Table

AnyPath: TypeAlias = str | os.PathLike[str]
WHOLLY_COMPARED, SAMPLED = 256 * MIB, 4 * MIB  # Of larger input, only a sample is compared.


@dataclass
class Job:
    runtime: Runtime
    target: OutputTarget
    output_options: OutputOptions
    passes: Passes = field(default_factory=Passes)

    def open(
        self, data: Any, read_options: ReadOptions | None = None, local: bool = False
    ) -> Table:
        if local:
            return open_local(data, read_options or ReadOptions(), self.runtime)
        comm, watch, paths = self.runtime.comm, self.target.watch, named_paths(data)
        check_same_paths(comm, data)
        if comm.rank == 0:  # Watch from before the opening, which already reads all of a text.
            watch.add(path.absolute() for path in paths if path.is_file())
        with self._remembering() as memo:
            runtime = replace(self.runtime, memo=memo)
            table = open_input(data, read_options or ReadOptions(), runtime, self.target.spool)
        if comm.rank == 0:
            watch.add(table.files())
        self.check_same("values", lambda: sample_of(table, in_files=bool(paths)))
        return table

    def check_same(self, what: str, describe: Callable[[], Any]) -> None:
        check_same(self.runtime.comm, what, describe)

    def identify(self, table: Table, weights: Table | None = None) -> JobFingerprint:
        """The part of a fingerprint that stands for the input."""

        def content() -> JobFingerprint:
            names = zlib.crc32(json.dumps(table.column_names).encode())
            found = {"bytes or ids": _content(table), "column names": names}
            return found | {"weights": weights and _content(weights)}

        first = self.runtime.comm.on_root(content)
        self.target.watch.content_is_same = lambda: content() == first
        return {"input": self.identity_of(table), "content": first}

    def identity_of(self, table: Table) -> dict[str, Any]:
        """This may read all the rows, so only one rank does it."""
        return (
            table.identity()
            if table.owned is not None
            else self.runtime.comm.on_root(table.identity)
        )

    def open_rows(self, data: Any, read_options: ReadOptions, local: bool = False) -> Table:
        """The main input, with a word on what is used and what is left out."""
        table = self.open(data, read_options, local)
        for notice in notices(table.facts):
            self.runtime.progress.say(notice)
        return table

    def begin(self, fingerprint: Callable[[], JobFingerprint]) -> OutputArrays | None:
        """Take up earlier work that fits the fingerprint. Return an output that it continues."""
        earlier = self.target.begin(fingerprint)
        if self.target.folder:
            job = fingerprint() | {"max_iter": None, "tol": None}
            folder = partial(self.target.subfolder, PASSES)
            in_a_pass = partial(self.checkpointing, least=LEAST_SECONDS_IN_A_PASS)
            self.passes = SavedPasses(folder, job, self.runtime.comm, in_a_pass)
        return earlier

    @contextmanager
    def checkpointing(
        self, save: Callable[[], None], least: float = LEAST_SECONDS
    ) -> Iterator[CheckpointTimer]:
        def guarded_save() -> None:
            self.target.before_saving()
            save()

        with timed_checkpoints(self.output_options.checkpoint_every, guarded_save, least) as timer:
            yield timer

    @contextmanager
    def writing_rows(
        self, writer: ArrayWriter, inspection: Pass = UNSAVED
    ) -> Iterator[CheckpointTimer]:
        """Within this block, this rank puts its rows. After it, those of all ranks are there."""
        writer.inspection = inspection
        with self.checkpointing(writer.save) as timer:
            yield timer
            self.runtime.comm.on_root(self.target.check_input)
            writer.complete()

    def share_of(self, table: Table, ranges: Sequence[range]) -> list[range]:
        """This rank's part of some ranges of rows: an even one, if it can read any."""
        if (own := table.owned) is not None:
            overlaps = (range(max(r.start, own.start), min(r.stop, own.stop)) for r in ranges)
            return [rows for rows in overlaps if rows]
        share, passed, parts = self.runtime.comm.share(sum(map(len, ranges))), 0, []
        for rows in ranges:
            parts.append(rows[max(share.start - passed, 0) : max(share.stop - passed, 0)])
            passed += len(rows)
        return [rows for rows in parts if rows]

    def provenance(
        self,
        data: Any,
        read_options: ReadOptions,
        table: Table,
        fingerprint: Callable[[], JobFingerprint],
    ) -> dict[str, Any]:
        """The fields of `ContainerAttributes`, which say what an output was made from."""
        names = list(table.column_names) if table.column_names else None
        found: dict[str, Any] = {"column_names": names, "reading": read_options.given()}
        found |= {"facts": dict(table.facts), "first_index": table.first_index}
        found |= {"grid": table.grid and vars(table.grid), "id_type": table.id_type}
        if self.target.output:
            found |= {
                "recipe": fingerprint(),
                "source": self.paths_of(data) if table.owned is None else [],
            }
        return found

    def paths_of(self, data: Any) -> list[str]:
        """From the output's folder, so that they still hold when the two have moved together."""
        folder = (self.target.output or Path()).parent.resolve()
        return [os.path.relpath(path.resolve(), folder) for path in input_paths(data)]

    @contextmanager
    def _remembering(self) -> Iterator[Memo]:
        if not self.target.folder:
            yield Memo()
            return
        memo = SavedMemo(self.target.folder / MEMO, self.runtime.comm)
        with self.checkpointing(memo.save, LEAST_SECONDS_IN_A_PASS) as memo.timer:
            yield memo
            if memo.is_kept:
                memo.timer.now()


def _content(table: Table) -> Any:
    size = sum(file.stat().st_size for file in table.files())
    return table.content(1 if size <= WHOLLY_COMPARED else SAMPLED / size)


@contextmanager
def start_job(
    output: AnyPath | None,
    inputs: Sequence[Any],
    resources: Resources,
    output_options: OutputOptions,
    comm: Any,
    progress: Progress | None,
    disposable: bool = False,
) -> Iterator[Job]:
    """A `disposable` output is resumed if it fits the job, and replaced if it does not."""
    with start_runtime(resources, comm, progress) as runtime, announcing(runtime.progress):
        target: StagingFolder | InMemoryTarget
        check_same(runtime.comm, "outputs", lambda: output and Path(output).name)
        if output is None:
            target = InMemoryTarget(runtime)
        else:
            check_no_overlap(Path(output), [path for data in inputs for path in input_paths(data)])
            target = StagingFolder(Path(output), runtime, output_options.force, disposable)
        with closing(target):
            if isinstance(target, StagingFolder):
                target.open()
            # Leaving this block stops all ranks, so that none writes while the folder is cleared.
            with runtime.comm.sharing_errors():
                scratch = ScratchSpace(runtime.memory, runtime.scratch_folder or target.folder)
                try:
                    yield Job(replace(runtime, scratch=scratch), target, output_options)
                except Exception:
                    target.check_input()  # A changed input is the cause of any other failure.
                    raise


@contextmanager
def start_unsaved_job(
    resources: Resources, folder: Path, comm: Any, progress: Progress | None
) -> Iterator[Job]:
    """One that only reads. What exceeds its budget goes to `folder`, unless the user has chosen."""
    resources = replace(resources, scratch=resources.scratch or folder)
    with start_job(None, [], resources, OutputOptions(), comm, progress) as job:
        yield job
