"""Flags, made from the same fields that define Python's keywords."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from streamkm.core.options import OptionGroup, flag
from streamkm.runtime.progress import Progress

Command = Callable[..., Any]
PATH = click.Path(path_type=Path, readable=False)
LONGEST_RANGE = 10_000
COMMON = "Common options"


class GroupedFlag(click.Option):
    def __init__(self, *names: Any, heading: str, **details: Any) -> None:
        super().__init__(*names, **details)
        self.heading = heading


class GroupedHelp(click.Command):
    """Lists the common flags first, and the others under the headings of their groups."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {COMMON: []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                groups.setdefault(getattr(parameter, "heading", COMMON), []).append(record)
        for heading, records in groups.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def flags_of(*groups: type[OptionGroup]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        specs = [(spec, group) for group in groups for spec in fields(group)]
        for spec, group in reversed(specs):
            kind = spec.metadata["kind"]
            form: dict[str, Any] = {"type": click.Choice(kind) if isinstance(kind, tuple) else kind}
            command = click.option(
                flag(spec.name),
                cls=GroupedFlag,
                heading=COMMON if spec.metadata.get("common") else group.heading,
                default=spec.default,
                help=spec.metadata["help"],
                metavar=spec.metadata.get("metavar"),
                show_default=True,
                **({"is_flag": True} if kind is bool else form),
            )(command)
        return command

    return decorate


def whole_numbers(_context: click.Context, _flag: click.Parameter, text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,18})(?:\s*-\s*([0-9]{1,18}))?\s*", part)
        if not (found and (span := range(int(found[1]), int(found[2] or found[1]) + 1))):
            raise click.BadParameter(
                f"{text!r} is not a number, a range like 2-8, or a list like 8,16,32."
            )
        if len(span) > LONGEST_RANGE:
            raise click.BadParameter(
                f"A range may hold {LONGEST_RANGE:,} numbers; {part} has more."
            )
        numbers += span
    return numbers


def showing(quiet: bool) -> AbstractContextManager[Progress]:
    from streamkm.cli import progress_bar  # Late, to keep `--help` quick.

    return progress_bar.showing(quiet)


def output(text: str) -> Callable[[Command], Command]:
    return click.option("-o", "--output", required=True, type=PATH, help=text)


inputs = click.argument("inputs", nargs=-1, required=True, type=PATH, metavar="INPUT...")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress.")
