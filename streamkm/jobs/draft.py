"""An output while it is being made: the folder NAME.partial, and the rename that completes it."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from streamkm.base.errors import StreamkmError, naming
from streamkm.base.runtime import Runtime
from streamkm.jobs.claim import PREFIX, Claim
from streamkm.jobs.recipe import Recipe, differences, is_same
from streamkm.jobs.watching import InputChanged
from streamkm.jobs.workplace import SPOOL, Inspect, Workplace
from streamkm.storage.containers import (
    ArraySpec,
    Container,
    Writer,
    check_suffix,
    is_ours,
    open_container,
)
from streamkm.storage.durable import remove, sync_folder, write_atomically
from streamkm.storage.schema import Attributes
from streamkm.storage.suffixes import PARTIAL_SUFFIX

RECIPE = "recipe.json"
REPLACING = "replacing"  # Marks work that `--force` began, so that it resumes without that flag.
MARK = ".streamkm"  # First in and last out, so that a folder of ours is always known for one.


class Draft(Workplace):
    """The first rank holds the claim, and makes every change to the folder."""

    output: Path
    folder: Path

    def __init__(self, output: Path, runtime: Runtime, force: bool, disposable: bool) -> None:
        super().__init__(runtime)
        check_suffix(output)
        self.output, self._comm = output, runtime.comm
        self._force, self._disposable = force, disposable
        self.folder = output.with_name(output.name + PARTIAL_SUFFIX)
        self._building = self.folder / "output" / output.name
        self._claim: Claim | None = None
        self._worth_keeping = self._chunks_in_doubt = False

    def open(self) -> None:
        self._comm.once(self._claim_folder)

    def subfolder(self, name: str) -> Path:
        with naming(self.folder / name, "create"):
            self._comm.once(lambda: (self.folder / name).mkdir(exist_ok=True))
        return self.folder / name

    def begin(self, recipe: Callable[[], Recipe]) -> Container | None:
        wanted = self._comm.broadcast(own := recipe())
        if own != wanted:
            raise StreamkmError(f"The ranks were given different work: {differences(wanted, own)}.")
        fits = self._comm.once(lambda: self._begin(wanted))
        return open_container(self.output) if fits else None

    def writer(self, arrays: Mapping[str, ArraySpec], inspect: Inspect | None = None) -> Writer:
        self._comm.once(self._check_claim)
        self.subfolder(self._building.parent.name)
        return Writer(self._building, arrays, self._comm, inspect)

    def commit(self) -> Container:
        self._comm.once(self._commit)
        return open_container(self.output)

    def before_saving(self) -> None:
        self._check_claim()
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
        if self._claim:
            if self._claim.is_held:
                for name in [SPOOL, *["input", "output"] * self._chunks_in_doubt]:
                    remove(self.folder / name)
            tidy = self._claim.is_held and not self._worth_keeping
            if tidy:
                self._clear()
            self._claim.release()
            if tidy:
                with suppress(OSError):  # The next job may be here already.
                    (self.folder / MARK).unlink()
                    self.folder.rmdir()

    def _check_claim(self) -> None:
        if self._claim:
            self._claim.check()

    def _claim_folder(self) -> None:
        if os.path.lexists(self.output) and not is_ours(self.output):
            raise StreamkmError(
                f"{self.output} exists, and streamkm did not write it. Choose another output."
            )
        with naming(self.folder, "create"):
            self.folder.mkdir(parents=True, exist_ok=True)
            if any(self.folder.iterdir()) and not (self.folder / MARK).exists():
                raise StreamkmError(f"{self.folder} is in the way. Move it, or rename the output.")
            (self.folder / MARK).touch()
        self._claim = Claim(self.folder, self.output)
        self._worth_keeping = (self.folder / RECIPE).exists()
        remove(self.folder / SPOOL)

    def _begin(self, recipe: Recipe) -> bool:
        """Whether the finished output is the job's, or one that the job continues."""
        unfinished = None if self._force else read_recipe(self.folder)
        resumes = unfinished is not None and not differences(unfinished, recipe)
        replaces = self._force or (resumes and (self.folder / REPLACING).exists())
        finished = None
        if self.output.exists() and not replaces:
            finished = Attributes.parse(open_container(self.output).attributes).recipe or {}
            # Version 0.1.0 left no mark, and its recipes have no "content".
            unmarked = resumes and "content" not in (unfinished or ())
            if differences(finished, recipe) and (self._disposable or unmarked):
                finished, replaces = None, True
            else:
                self._refuse_if_other(self.output, finished, recipe)
        if finished and is_same(finished, recipe):
            self._worth_keeping = unfinished is not None and not is_same(unfinished, recipe)
            return True

        if unfinished is not None and not self._disposable:
            self._refuse_if_other(self.folder, unfinished, recipe)
        if not (unfinished and resumes):
            self._clear(keep=SPOOL)
            self._worth_keeping = False
        elif not is_same(unfinished, recipe):  # The checkpoints hold, but the run ends elsewhere.
            remove(self._building.parent)
        if replaces and self.output.exists():
            with naming(self.folder, "write in"):
                (self.folder / REPLACING).touch()
        with write_atomically(self.folder / RECIPE) as file:
            file.write(json.dumps(recipe).encode())
        return finished is not None

    def _refuse_if_other(self, path: Path, old: Recipe, new: Recipe) -> None:
        if found := differences(old, new):
            raise StreamkmError(
                f"{path} holds other work: {'; '.join(found)}. "
                "Pass `--force` to replace it, or choose another output."
            )

    def _commit(self) -> None:
        self.before_saving()
        with naming(self.output, "write"):
            if self.output.is_dir():  # A folder cannot be renamed onto another.
                remove(self.folder / "replaced")
                self.output.rename(self.folder / "replaced")
            self._building.replace(self.output)
            sync_folder(self.output.parent)
            remove(self.folder / REPLACING)
        self._worth_keeping = False

    def _clear(self, keep: str = "") -> None:
        remove(self.folder / RECIPE)  # First: without it, nothing else here is trusted.
        for path in self.folder.iterdir():
            if not path.name.startswith(PREFIX) and path.name not in (MARK, keep):
                remove(path)


def check_apart(output: Path, inputs: Sequence[Path]) -> None:
    """Refuse an output that is an input, holds one, or lies in one."""
    target = output.resolve()
    for path in inputs:
        source = path.resolve()
        if target.is_relative_to(source) or source.is_relative_to(target):
            relation = "is" if source == target else "overlaps"
            raise StreamkmError(
                f"The output {output} {relation} the input {path}. Choose another output."
            )


def read_recipe(folder: Path) -> Recipe | None:
    """That of the unfinished work in a NAME.partial folder."""
    with naming(folder / RECIPE, "read"), suppress(FileNotFoundError, ValueError):
        return json.loads((folder / RECIPE).read_bytes())
    return None
