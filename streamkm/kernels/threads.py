"""How threads meet with no trip through Python: by numbered tasks, and by locks.

A thread waits only for tasks that others have already begun. So the work ends however few threads
come, and however late.
"""

from typing import Any

from llvmlite import ir
from numba import types

from streamkm.core.arrays import Array
from streamkm.kernels.compiler import inline
from streamkm.kernels.simd.vector_type import I32, IrBuilder, lowering, operation

BEGUN, FINISHED, COUNTERS = 0, 8, 16  # In an int64 array; each has its own cache line.


@inline
def begin_task(counters: Array) -> int:
    return _add(counters, BEGUN, 1)


@inline
def finish_task(counters: Array) -> None:
    _add(counters, FINISHED, 1)


@inline
def wait_for_tasks(counters: Array, count: int) -> None:
    while _read(counters, FINISHED) < count:
        _yield_core()


@inline
def lock(locks: Array, index: int) -> None:
    while _exchange(locks, index, 1):
        _yield_core()


@inline
def unlock(locks: Array, index: int) -> None:
    _exchange(locks, index, 0)


def _atomic(name: str) -> Any:
    """An operation on an entry of an array, which gives its old value."""

    def typer(_: Any, array: Any, index: Any, value: Any) -> Any:
        def emit(code: IrBuilder, array: Any, index: Any, value: Any) -> Any:
            return code.ir.atomic_rmw(
                name, code.pointer(array, index, value.type), value, "acq_rel"
            )

        return types.int64(array, types.intp, types.int64), lowering(emit)

    return operation(typer)


_add, _exchange = _atomic("add"), _atomic("xchg")


@operation
def _read(_: Any, array: Any, index: Any) -> Any:
    def emit(code: IrBuilder, array: Any, index: Any) -> Any:
        return code.ir.load_atomic(code.pointer(array, index, ir.IntType(64)), "acquire", 8)

    return types.int64(array, types.intp), lowering(emit)


@operation
def _yield_core(_: Any) -> Any:
    def emit(code: IrBuilder) -> None:
        code.call("sched_yield", I32)

    return types.void(), lowering(emit)
