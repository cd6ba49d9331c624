"""What the jobs that write a store or a run have in common."""

import json
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

from streamkm.base.progress import Progress
from streamkm.base.reading import Reading
from streamkm.base.runtime import Runtime, running
from streamkm.base.scratch import ScratchSpace
from streamkm.base.settings import Resources, Saving
from streamkm.base.sizes import MIB
from streamkm.base.table import Table
from streamkm.jobs.agreement import check_same, check_same_paths, sample_of
from streamkm.jobs.draft import Draft, check_apart
from streamkm.jobs.in_memory import InMemory
from streamkm.jobs.pacing import Pacer, pacing
from streamkm.jobs.recipe import Recipe
from streamkm.jobs.workplace import Filling, Workplace
from streamkm.kernels.compiler import announcing
from streamkm.storage.columns import notices
from streamkm.storage.opening import input_paths, named_paths, open_input

AnyPath: TypeAlias = str | os.PathLike[str]
WHOLLY_COMPARED, SAMPLED = 256 * MIB, 4 * MIB  # Of larger input, only a sample is compared.


@dataclass(frozen=True)
class Job:
    runtime: Runtime
    workplace: Workplace
    saving: Saving

    def open(self, data: Any, reading: Reading | None = None) -> Table:
        comm, watch, paths = self.runtime.comm, self.workplace.watch, named_paths(data)
        check_same_paths(comm, data)
        if comm.rank == 0:  # Text is read once even as it is opened.
            watch.add(path.absolute() for path in paths if path.is_file())
        table = open_input(data, reading or Reading(), self.runtime, self.workplace.spool)
        if comm.rank == 0:
            watch.add(table.files())
        self.check_same("values", lambda: sample_of(table, in_files=bool(paths)))
        return table

    def check_same(self, what: str, describe: Callable[[], Any]) -> None:
        check_same(self.runtime.comm, what, describe)

    def identify(self, table: Table, weights: Table | None = None) -> Recipe:
        """The part of a recipe that stands for the input."""

        def content() -> Recipe:
            names = zlib.crc32(json.dumps(table.column_names).encode())
            found = {"bytes or ids": _content(table), "column names": names}
            return found | {"weights": weights and _content(weights)}

        first = self.runtime.comm.once(content)
        self.workplace.watch.content_is_same = lambda: content() == first
        return {"input": table.identity(), "content": first}

    def open_rows(self, data: Any, reading: Reading) -> Table:
        """The main input, with a word on what is left out of it."""
        table = self.open(data, reading)
        for notice in notices(table.facts):
            self.runtime.progress.say(notice)
        return table

    @contextmanager
    def saving_with(self, save: Callable[[], None]) -> Iterator[Pacer]:
        def guarded_save() -> None:
            self.workplace.before_saving()
            save()

        with pacing(self.saving.checkpoint_every, guarded_save) as pacer:
            yield pacer

    @contextmanager
    def filling(self, writer: Filling) -> Iterator[Pacer]:
        """Within this block, this rank puts its rows. After it, those of all ranks are there."""
        with self.saving_with(writer.save) as pacer:
            yield pacer
            self.runtime.comm.once(self.workplace.check_input)
            writer.complete()

    def share_of(self, ranges: Sequence[range]) -> list[range]:
        """This rank's even part of some ranges of rows."""
        share, passed, parts = self.runtime.comm.share(sum(map(len, ranges))), 0, []
        for rows in ranges:
            parts.append(rows[max(share.start - passed, 0) : max(share.stop - passed, 0)])
            passed += len(rows)
        return [rows for rows in parts if rows]

    def provenance(
        self, data: Any, reading: Reading, table: Table, recipe: Callable[[], Recipe]
    ) -> dict[str, Any]:
        """The fields of `Attributes`, which say what an output was made from."""
        names = list(table.column_names) if table.column_names else None
        found: dict[str, Any] = {"column_names": names, "reading": reading.given()}
        if self.workplace.output:
            found |= {"recipe": recipe(), "source": self.paths_of(data)}
        return found

    def paths_of(self, data: Any) -> list[str]:
        """From the output's folder, so that they still hold when the two have moved together."""
        folder = (self.workplace.output or Path()).parent.resolve()
        return [os.path.relpath(path.resolve(), folder) for path in input_paths(data)]


def _content(table: Table) -> Any:
    size = sum(file.stat().st_size for file in table.files())
    return table.content(1 if size <= WHOLLY_COMPARED else SAMPLED / size)


@contextmanager
def working(
    output: AnyPath | None,
    inputs: Sequence[Any],
    resources: Resources,
    saving: Saving,
    comm: Any,
    progress: Progress | None,
    disposable: bool = False,
) -> Iterator[Job]:
    """A `disposable` output is resumed if it fits the job, and replaced if it does not."""
    with running(resources, comm, progress) as runtime, announcing(runtime.progress.say):
        workplace: Draft | InMemory
        check_same(runtime.comm, "outputs", lambda: output and Path(output).name)
        if output is None:
            workplace = InMemory(runtime)
        else:
            check_apart(Path(output), [path for data in inputs for path in input_paths(data)])
            workplace = Draft(Path(output), runtime, saving.force, disposable)
        with closing(workplace):
            if isinstance(workplace, Draft):
                workplace.open()
            # Leaving this block stops all ranks, so that none writes while the folder is cleared.
            with runtime.comm.together():
                scratch = ScratchSpace(runtime.memory, runtime.scratch_folder or workplace.folder)
                try:
                    yield Job(replace(runtime, scratch=scratch), workplace, saving)
                except Exception:
                    workplace.check_input()  # A changed input is the cause of any other failure.
                    raise
