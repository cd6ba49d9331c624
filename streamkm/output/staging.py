"""An output while it is being written: the folder NAME.partial, and its final rename."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from streamkm.core.errors import StreamkmError, file_errors
from streamkm.output.input_watch import InputChanged
from streamkm.output.job_fingerprint import JobFingerprint, differences, is_same
from streamkm.output.lock import PREFIX, OutputLock
from streamkm.output.target import MEMO, PASSES, SPOOL, Inspect, OutputTarget
from streamkm.runtime.context import Runtime
from streamkm.storage.container.array_spec import ArraySpec
from streamkm.storage.container.reader import Container, is_container, open_container
from streamkm.storage.container.schema import ContainerAttributes
from streamkm.storage.container.writer import ContainerWriter
from streamkm.storage.files.atomic_writes import remove, sync_folder, write_atomically
from streamkm.storage.files.paths import PARTIAL_SUFFIX, check_suffix
from streamkm.storage.files.visibility import visible

FINGERPRINT_FILE = "recipe.json"
REPLACING = "replacing"  # Marks work that `--force` began, so that it resumes without that flag.
MARK = ".streamkm"  # Created first and removed last, so that we always know our own folder.


class StagingFolder(OutputTarget):
    """The first rank holds the lock, and makes every change to the folder."""

    output: Path
    folder: Path

    def __init__(self, output: Path, runtime: Runtime, force: bool, disposable: bool) -> None:
        super().__init__(runtime)
        check_suffix(output)
        self.output, self._comm = output, runtime.comm
        self._force, self._disposable = force, disposable
        self.folder = output.with_name(output.name + PARTIAL_SUFFIX)
        self._building = self.folder / "output" / output.name
        self._lock: OutputLock | None = None
        self._worth_keeping = self._chunks_in_doubt = False

    def open(self) -> None:
        self._comm.on_root(self._lock_folder)
        visible(self.folder, self._comm)

    def subfolder(self, name: str) -> Path:
        with file_errors(self.folder / name, "create"):
            self._comm.on_root(lambda: (self.folder / name).mkdir(exist_ok=True))
        return visible(self.folder / name, self._comm)

    def begin(self, fingerprint: Callable[[], JobFingerprint]) -> Container | None:
        wanted = self._comm.broadcast(own := fingerprint())
        if own != wanted:
            raise StreamkmError(f"The ranks were given different work: {differences(wanted, own)}.")
        fits = self._comm.on_root(lambda: self._begin(wanted))
        return open_container(visible(self.output, self._comm)) if fits else None

    def writer(
        self,
        arrays: Mapping[str, ArraySpec],
        inspect: Inspect | None = None,
        owned: range | None = None,
    ) -> ContainerWriter:
        self._comm.on_root(self._check_lock)
        self.subfolder(self._building.parent.name)
        return ContainerWriter(self._building, arrays, self._comm, inspect)

    def commit(self) -> Container:
        self._comm.on_root(self._commit)
        return open_container(visible(self.output, self._comm))

    def before_saving(self) -> None:
        self._check_lock()
        self.check_input()
        self._worth_keeping = True

    def check_input(self) -> None:
        try:
            super().check_input()
        except InputChanged:
            self._chunks_in_doubt = self._comm.size > 1  # Other ranks save without this check.
            raise

    def close(self) -> None:
        super().close()
        if self._lock:
            if self._lock.is_held:
                for name in [SPOOL, *["input", "output", PASSES] * self._chunks_in_doubt]:
                    remove(self.folder / name)
            tidy = self._lock.is_held and not self._worth_keeping
            if tidy:
                self._clear()
            self._lock.release()
            if tidy:
                with suppress(OSError):  # The next job may be here already.
                    (self.folder / MARK).unlink()
                    self.folder.rmdir()

    def _check_lock(self) -> None:
        if self._lock:
            self._lock.check()

    def _lock_folder(self) -> None:
        if os.path.lexists(self.output) and not is_container(self.output):
            raise StreamkmError(
                f"{self.output} exists, and streamkm did not write it. Choose another output."
            )
        with file_errors(self.folder, "create"):
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(self.folder.iterdir()) and not (self.folder / MARK).exists():
                raise StreamkmError(f"{self.folder} is in the way. Move it, or rename the output.")
            (self.folder / MARK).touch()
        self._lock = OutputLock(self.folder, self.output)
        self._worth_keeping = any((self.folder / n).exists() for n in (FINGERPRINT_FILE, MEMO))
        remove(self.folder / SPOOL)

    def _begin(self, fingerprint: JobFingerprint) -> bool:
        """Whether the finished output is the job's, or one that the job continues."""
        unfinished = None if self._force else read_fingerprint(self.folder)
        resumes = unfinished is not None and not differences(unfinished, fingerprint)
        replaces = self._force or (resumes and (self.folder / REPLACING).exists())
        finished = None
        if self.output.exists() and not replaces:
            finished = (
                ContainerAttributes.parse(open_container(self.output).attributes).recipe or {}
            )
            # Version 0.1.0 left no mark, and its fingerprints have no "content".
            unmarked = resumes and "content" not in (unfinished or ())
            if differences(finished, fingerprint) and (self._disposable or unmarked):
                finished, replaces = None, True
            else:
                self._refuse_if_other(self.output, finished, fingerprint)
        if finished and is_same(finished, fingerprint):
            self._worth_keeping = unfinished is not None and not is_same(unfinished, fingerprint)
            return True

        if unfinished is not None and not self._disposable:
            self._refuse_if_other(self.folder, unfinished, fingerprint)
        if not (unfinished and resumes):
            self._clear(keep=(SPOOL, MEMO))
            self._worth_keeping = False
        elif not is_same(unfinished, fingerprint):  # Checkpoints stay valid, but not saved labels.
            remove(self._building.parent)
        if replaces and self.output.exists():
            with file_errors(self.folder, "write in"):
                (self.folder / REPLACING).touch()
        with write_atomically(self.folder / FINGERPRINT_FILE) as file:
            file.write(json.dumps(fingerprint).encode())
        return finished is not None

    def _refuse_if_other(self, path: Path, old: JobFingerprint, new: JobFingerprint) -> None:
        if found := differences(old, new):
            raise StreamkmError(
                f"{path} holds other work: {'; '.join(found)}. "
                "Pass `--force` to replace it, or choose another output."
            )

    def _commit(self) -> None:
        self.before_saving()
        with file_errors(self.output, "write"):
            if self.output.is_dir():  # A folder cannot be renamed onto another.
                remove(self.folder / "replaced")
                self.output.rename(self.folder / "replaced")
            self._building.replace(self.output)
            sync_folder(self.output.parent)
            remove(self.folder / REPLACING)
        self._worth_keeping = False

    def _clear(self, keep: Sequence[str] = ()) -> None:
        remove(self.folder / FINGERPRINT_FILE)  # First: without it, nothing else here is trusted.
        for path in self.folder.iterdir():
            if not path.name.startswith(PREFIX) and path.name not in (MARK, *keep):
                remove(path)


def check_no_overlap(output: Path, inputs: Sequence[Path]) -> None:
    """Refuse an output that is an input, holds one, or lies in one."""
    target = output.resolve()
    for path in inputs:
        source = path.resolve()
        if target.is_relative_to(source) or source.is_relative_to(target):
            relation = "is" if source == target else "overlaps"
            raise StreamkmError(
                f"The output {output} {relation} the input {path}. Choose another output."
            )


def read_fingerprint(folder: Path) -> JobFingerprint | None:
    """That of the unfinished work in a NAME.partial folder."""
    with file_errors(folder / FINGERPRINT_FILE, "read"), suppress(FileNotFoundError, ValueError):
        return json.loads((folder / FINGERPRINT_FILE).read_bytes())
    return None
