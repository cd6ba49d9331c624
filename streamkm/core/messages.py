"""Wording of messages."""

import re
from collections.abc import Sequence

# In a message, --name mentions an option, and `--name` or `--name value` says what to pass.
_OPTION = re.compile(r"`--([a-z-]+)(?: ([^`]+))?`|(?<![^ (])--([a-z-]+)(?=[ ,;:)]|\.(?!\w)|$)")
OPTION_NAMES = {"input"}  # Each group of options adds its own.
_KEYWORDS = {"input": "data"}  # Where the keyword is not the flag's name.


def with_flags(message: str) -> str:
    """A message for the command line."""
    return printable(_OPTION.sub(lambda found: found[0].strip("`"), message))


def with_keywords(message: str) -> str:
    """A message for a caller in Python."""

    def keyword(found: re.Match[str]) -> str:
        name, value = (found[1] or found[3]).replace("-", "_"), found[2]
        if name not in OPTION_NAMES:
            return found[0]
        name = _KEYWORDS.get(name, name)
        if found[3]:
            return f"`{name}`"
        return f"{name}={value is None or (value if value.isdigit() else repr(value))}"

    return printable(_OPTION.sub(keyword, message))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(value: float | None, digits: int = 4) -> str:
    if value is None or value != value:
        return "–"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:,.{digits}g}"


def listed(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def printable(text: str) -> str:
    """Control characters from a file could steer a terminal, break an SVG or reorder a page."""
    if text.isprintable():
        return text
    return "".join(mark if mark.isprintable() else repr(mark)[1:-1] for mark in text)
