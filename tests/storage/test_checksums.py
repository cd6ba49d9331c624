import numpy as np

from streamkm.storage.arrays import checksums


def test_the_standard_check_value():
    digits = np.frombuffer(b"123456789", np.uint8)
    assert checksums.crc32c(np.asfortranarray(digits.reshape(3, 3))) == 0xE3069283
    assert checksums.crc32c(digits[4:], checksums.crc32c(digits[:4])) == 0xE3069283
