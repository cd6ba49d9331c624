"""A job's fingerprint: the input's identity and the settings, as JSON. It decides the output."""

import hashlib
import json
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from streamkm.core.arrays import Array
from streamkm.core.options import flag
from streamkm.core.settings import Settings

LATER_SETTINGS = ("effort", "probes", "balanced", "min_size", "max_size")
JobFingerprint: TypeAlias = dict[str, Any]


def as_fingerprint(**parts: Any) -> JobFingerprint:
    """In the form that it has when it is read back."""
    return json.loads(json.dumps(parts))


def digest(*arrays: Array) -> dict[str, Any]:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return {"values": hashed.hexdigest()}


def short_digest(value: Any) -> str:
    """Of an array, or of JSON."""
    is_array = isinstance(value, np.ndarray)
    content = np.ascontiguousarray(value).data if is_array else json.dumps(value).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def is_same(old: JobFingerprint, new: JobFingerprint) -> bool:
    return _completed(old, new) == new


def _completed(old: JobFingerprint, new: JobFingerprint) -> JobFingerprint:
    """Version 0.1.0 had fewer settings, and did not record the "content" of the input."""
    defaults = {name: getattr(Settings, name) for name in LATER_SETTINGS if name in new}
    return {"content": new["content"], **defaults, **old}


def differences(old: JobFingerprint, new: JobFingerprint) -> list[str]:
    """For people: what stands in the way of going on from `old` to `new`."""
    if old.get("job") != new["job"]:
        return [f"it comes from `{old.get('job')}`"]
    old = _completed(old, new)
    if old.get("input") != new["input"]:  # Then its content need not be mentioned too.
        old["content"] = new["content"]
    return list(_differences(old, new))


def _differences(old: JobFingerprint, new: JobFingerprint) -> Iterator[str]:
    for name, now in new.items():
        was = old.get(name)
        if was == now or (name == "max_iter" and now > was) or (name == "tol" and now < was):
            continue
        if isinstance(was, dict) and isinstance(now, dict):
            parts = [part for part in {**was, **now} if was.get(part) != now.get(part)]
            yield f"the {'input' if name == 'content' else name} has changed ({', '.join(parts)})"
        else:
            yield f"{'k' if name == 'k' else flag(name)} was {_shown(was)}, and is {_shown(now)}"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return "given as data" if isinstance(value, dict) else "unset" if value is None else str(value)
