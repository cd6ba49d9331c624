import numpy as np
import pytest

from streamkm.storage import checksums


@pytest.mark.parametrize("exposed", [True, False])
def test_the_standard_check_value(exposed, monkeypatch):
    if not exposed:
        monkeypatch.setattr(checksums, "_without_gil", lambda: None)
    digits = np.frombuffer(b"123456789", np.uint8)
    assert checksums.crc32c(np.asfortranarray(digits.reshape(3, 3))) == 0xE3069283
    assert checksums.crc32c(digits[4:], checksums.crc32c(digits[:4])) == 0xE3069283
