"""Results on standard output, from the first rank."""

import json
from collections.abc import Mapping
from typing import Any

import click

from streamkm.core.messages import printable
from streamkm.runtime.launcher import launched


def show(figures: Mapping[str, Any], as_json: bool = False) -> None:
    if launched().rank == 0:
        click.echo(json.dumps(figures) if as_json else "\n".join(_lines(figures)))


def _lines(figures: Mapping[str, Any]) -> list[str]:
    shown = {name: value for name, value in figures.items() if value not in (None, [], {})}
    width = max(map(len, shown))
    return [
        f"{name if number == 0 else '':{width}}  {line}"
        for name, value in shown.items()
        for number, line in enumerate(_table(value) if _is_table(value) else [_text(value)])
    ]


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and isinstance(value[0], dict)


def _table(records: list[dict[str, Any]]) -> list[str]:
    cells = [list(records[0]), *([*map(_text, record.values())] for record in records)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.rjust, row, widths)) for row in cells]


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.8g}"
    if isinstance(value, dict):
        return ", ".join(
            f"{name} {_text(part)}" for name, part in value.items() if part is not None
        )
    if isinstance(value, list | tuple):
        return ", ".join(map(_text, value[:12])) + ", ..." * (len(value) > 12)
    return printable(str(value))
