"""Blocks whose pages are locked where they are, so that a GPU can read them with no copy.

It calls the driver itself: after a refusal, PyTorch's own call would fail the next kernel.
"""

import ctypes
import weakref
from functools import cache

import torch

from streamkm.core.arrays import Array
from streamkm.engines.cuda.gpu import Gpu
from streamkm.engines.interface import Block

READ_ONLY = 8


class LockedBlocks:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._is_refused = gpu, False
        self._bytes: dict[int, torch.Tensor] = {}
        self._own: list[Array] = []
        weakref.finalize(self, _unlock, gpu, self._own)

    def add(self, block: Block) -> None:
        values = block.stored
        if self._is_refused or not values.flags.c_contiguous:
            return
        content = (ctypes.c_char * values.nbytes).from_address(values.ctypes.data)
        tensor = torch.frombuffer(content, dtype=torch.uint8)
        with self._gpu.stream() as stream:
            stream.synchronize()  # This gives the thread the GPU's context.
            if not tensor.is_pinned():
                flags = 0 if values.flags.writeable else READ_ONLY
                if _driver().cuMemHostRegister_v2(content, ctypes.c_size_t(values.nbytes), flags):
                    self._is_refused = True
                    return
                self._own.append(values)
        self._bytes[block.number] = tensor

    def of(self, numbers: range) -> list[torch.Tensor]:
        """These blocks' bytes, or none if any is not locked."""
        found = [self._bytes[number] for number in numbers if number in self._bytes]
        return found if len(found) == len(numbers) else []


def _unlock(gpu: Gpu, blocks: list[Array]) -> None:
    with gpu.stream() as stream:
        stream.synchronize()
        for values in blocks:
            _driver().cuMemHostUnregister(ctypes.c_void_p(values.ctypes.data))


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")
