"""A rank's GPU: its memory limit, and a CUDA stream for each thread."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from streamkm.core.arrays import Array
from streamkm.core.byte_sizes import parse_size
from streamkm.core.errors import StreamkmError
from streamkm.runtime.comm import Comm


class Gpu:
    def __init__(self, memory: int | str | None, comm: Comm) -> None:
        if not torch.cuda.is_available():
            raise StreamkmError(
                "`--device cuda` needs an NVIDIA GPU, its driver and a CUDA build of PyTorch, and "
                f"PyTorch {torch.__version__} finds no GPU. See nvidia-smi, or use `--device cpu`."
            )
        count = torch.cuda.device_count()
        self.device = torch.device("cuda", comm.node_rank % count)
        sharers = len(range(self.device.index, comm.node_size, count))
        self._in_use = torch.cuda.memory_allocated(self.device)  # By the program that called us.
        cached = torch.cuda.memory_reserved(self.device) - self._in_use
        free = (torch.cuda.mem_get_info(self.device)[0] + cached) * 9 // 10
        self.limit = min(free if memory is None else parse_size(memory), free) // sharers
        self._thread = threading.local()

    @property
    def free(self) -> int:
        return self.limit - (torch.cuda.memory_allocated(self.device) - self._in_use)

    @contextmanager
    def stream(self) -> Iterator[torch.cuda.Stream]:
        """Work in this block overlaps that of other threads, and is complete at its end."""
        if not hasattr(self._thread, "stream"):
            self._thread.stream = torch.cuda.Stream(self.device)
            self._thread.pinned = torch.empty(0)
        with torch.cuda.device(self.device), torch.cuda.stream(self._thread.stream):
            try:
                yield self._thread.stream
            except torch.OutOfMemoryError as error:
                raise StreamkmError("The GPU is out of memory. Lower --device-memory.") from error
            finally:
                self._thread.stream.synchronize()

    def empty(self, *shape: int, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def upload(self, values: Array) -> torch.Tensor:
        """Through this thread's pinned buffer, which the GPU reads at the speed of the bus."""
        self._thread.stream.synchronize()  # The last upload may still be reading the buffer.
        if self._thread.pinned.nbytes < values.nbytes + 8:
            self._thread.pinned = self.pinned(values.nbytes + 8, torch.uint8)
        staged = (
            self._thread.pinned[: values.nbytes].view(torch_type(values.dtype)).view(values.shape)
        )
        np.copyto(staged.numpy(), values)
        return staged.to(self.device, non_blocking=True)

    def pinned(self, size: int, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(size, dtype=dtype, pin_memory=True)


def torch_type(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)
