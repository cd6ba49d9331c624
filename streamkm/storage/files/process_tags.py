"""Names that say which process made a file, so that what a killed process left can be removed."""

import os
import secrets
import socket
from contextlib import suppress
from pathlib import Path

import psutil


def owner_tag() -> str:
    """The end of a name: @host@pid@start time@a random token."""
    started = int(psutil.Process().create_time())
    return f"@{_host()}@{os.getpid()}@{started}@{secrets.token_hex(4)}"


def describe_owner(path: Path) -> str:
    host, pid = path.name.split("@")[-4:-2]
    return f"process {pid} on {host.partition('+')[0]}"


def owner_is_alive(path: Path) -> bool | None:
    """None if the owner is on another host."""
    host, pid, started = path.name.split("@")[-4:-1]
    if host != _host():
        return None
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(int(pid))
        is_same = abs(process.create_time() - int(started)) < 3
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    return False


def abandoned(folder: Path, prefix: str) -> list[Path]:
    """What dead processes of this host have left in a folder, under this prefix."""
    found = folder.glob(f"{prefix}@*@[0-9]*@[0-9]*@*")
    return [path for path in found if owner_is_alive(path) is False]


def _host() -> str:
    """Machines and containers may share a name, but not their kernel and their process numbers."""
    boot, namespace = Path("/proc/sys/kernel/random/boot_id"), Path("/proc/self/ns/pid")
    with suppress(OSError):
        return f"{socket.gethostname()}+{boot.read_text()[:8]}+{namespace.stat().st_ino}"
    return socket.gethostname()
