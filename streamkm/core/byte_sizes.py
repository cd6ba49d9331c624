"""Amounts of memory as people write them."""

import re

from streamkm.core.errors import StreamkmError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
_PREFIXES = "KMGT"


def parse_size(size: int | str) -> int:
    """Bytes, from a number or from text such as 512M, 1.5GB or 2GiB. K is 1024."""
    found = re.fullmatch(r"(\d+(?:\.\d*)?) *(?:([KMGT])I?)?B?", str(size).strip().upper())
    if not found:
        raise StreamkmError(f"Cannot read {size!r} as a size. Write it like 512M or 8G.")
    return int(float(found[1]) * KIB ** (_PREFIXES.index(found[2]) + 1 if found[2] else 0))


def format_size(size: int) -> str:
    """Text that `parse_size` reads as at least `size`."""
    power = min(max(size.bit_length() - 1, 0) // 10, len(_PREFIXES))
    return f"{-(-10 * size // KIB**power) / 10:g}{_PREFIXES[power - 1] if power else 'B'}"
