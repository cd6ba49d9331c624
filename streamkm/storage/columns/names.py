"""What a column's name says about it."""

import re
from collections.abc import Sequence

_ID = re.compile(
    r"(?i:id|idx|index|row[_. ]?(id|names?|number)|unnamed: \d+|__index_level_\d+__"
    r"|.*[_. -]id|id[_. -]\D*)|.*[a-z](ID|Id)"
)
_NUMBERED = "account|card|case|client|customer|employee|invoice|item|member|order|patient|phone"
_NUMBERED += "|policy|product|record|serial|stock|store|student|ticket|transaction|user"
# These match the last words of a name.
_KEY = rf"(?<=\w )key|pk|[ug]uid|sku|ean|upc|isbn|ssn|({_NUMBERED}) ?(id|key|no|nr|num|number|code)"
_POSTAL = r"(zip|post|postal|pin) ?code|zip ?[59]?|postal|plz|fips"
_TIME = r"time ?stamp|date|date ?time|unix ?time"
_PERHAPS_TIME = r"time|ts|epoch|at|on|created|updated|modified|utc"  # Or a duration, or a count.
_UNIT = r"( (utc|unix|epoch|[mun]?s|millis|seconds))?"
_VECTORS = r"emb|embeds?|embeddings?|vec|vectors?|features"
LEAST_MOMENT = 10**7  # As a date without dashes, or as seconds since 1970.

ID, KEY = "id", "key"


def is_id_name(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def is_vector_name(name: str) -> bool:
    return _ends_in(_VECTORS, name)


def may_be_bookkeeping(name: str) -> bool:
    return bool(bookkeeping_kind(name, LEAST_MOMENT))


def bookkeeping_kind(name: str, largest: float) -> str | None:
    """What a column of whole numbers up to `largest` holds, if that is not data."""
    is_moment = largest >= LEAST_MOMENT
    if is_id_name(name):
        return ID
    if _ends_in(_KEY, name) or (name.lower() == "key" and largest > 100):  # Music has 12 keys.
        return KEY
    if _ends_in(_POSTAL, name):
        return "postal code"
    times = f"({_TIME}|{_PERHAPS_TIME}){_UNIT}" if is_moment else f"({_TIME}){_UNIT}"
    return "time" if name.lower() == "time" or _ends_in(times, name) else None


def _ends_in(pattern: str, name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name[-64:]).lower().strip()
    return bool(re.search(rf"\b(?:{pattern})$", words))


def distinct(names: Sequence[str]) -> list[str]:
    """With x0, x1 and so on for empty names, and a column's number after a repeated one."""
    found: dict[str, None] = {}
    for at, name in enumerate(names):
        name = name or f"x{at}"
        while name in found:
            name += f"_{at}"
        found[name] = None
    return list(found)
