"""Thousands of shards have the same columns, and need only one list of them."""

from collections.abc import Hashable
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


@lru_cache(maxsize=32)
def _first_seen(value: Hashable) -> Hashable:
    return value


def interned(value: T) -> T:
    """An equal value that was seen lately, or else this one."""
    return _first_seen(value)  # type: ignore[return-value]
