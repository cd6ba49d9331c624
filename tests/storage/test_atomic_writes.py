import pytest

from streamkm.core.errors import StreamkmError
from streamkm.storage.files.atomic_writes import write_atomically


def test_a_file_is_replaced_only_by_a_whole_one(tmp_path):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [(entry, entry.read_bytes()) for entry in tmp_path.iterdir()] == [(path, b"old")]
    with write_atomically(path) as file:
        file.write(b"new")
        assert path.read_bytes() == b"old"
    assert [(entry, entry.read_bytes()) for entry in tmp_path.iterdir()] == [(path, b"new")]


def test_a_failure_names_the_file(tmp_path):
    path = tmp_path / "absent" / "state"
    with pytest.raises(StreamkmError, match=f"Cannot write {path}"), write_atomically(path):
        pass
