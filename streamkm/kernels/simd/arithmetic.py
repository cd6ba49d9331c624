"""Operators and functions that work lane by lane."""

import operator
from collections.abc import Iterable
from typing import Any

from numba import types
from numba.extending import lower_builtin, type_callable

from streamkm.kernels.simd.vector_type import (
    Emit,
    IrBuilder,
    Vector,
    is_float,
    lowering,
    operation,
    suffix,
    vector_among,
)


@operation
def where(_: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    def emit(code: IrBuilder, mask: Any, *choices: Any) -> Any:
        return code.ir.select(mask, *code.operands(choices, code.result, 1))

    return vector_among(then, otherwise)(mask, then, otherwise), lowering(emit)


@operation
def sqrt(_: Any, vector: Any) -> Any:
    def emit(code: IrBuilder, value: Any) -> Any:
        return code.call(f"llvm.sqrt.{suffix(vector)}", value.type, value)

    return vector(vector), lowering(emit)


@operation
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, rounded once or twice as suits the processor: for bounds, never for results."""

    def emit(code: IrBuilder, *values: Any) -> Any:
        name = f"llvm.fmuladd.{suffix(code.result)}"
        return code.call(name, code.type_of(code.result), *code.operands(values, code.result))

    return vector_among(a, b, c)(a, b, c), lowering(emit)


def _compare(code: IrBuilder, symbol: str, a: Any, b: Any) -> Any:
    floats = is_float(vector_among(*code.types))
    return (code.ir.fcmp_ordered if floats else code.ir.icmp_signed)(symbol, a, b)


def _define(functions: Iterable[Any], emit: Emit, compares: bool = False) -> None:
    """Teach numba a binary function of two vectors, or of a vector and then a scalar."""

    def typer(a: types.Type, b: types.Type) -> Vector | None:
        fits = isinstance(a, Vector) and isinstance(b, Vector) and a.dtype == b.dtype
        if (fits and not a.lanes % b.lanes) or (
            isinstance(a, Vector) and isinstance(b, types.Number)
        ):
            return Vector(types.boolean, a.lanes) if compares else a
        return None

    lower = lowering(lambda code, *values: emit(code, *code.operands(values, code.types[0])))
    for function in functions:
        type_callable(function)(lambda _: typer)
        lower_builtin(function, Vector, Vector)(lower)
        lower_builtin(function, Vector, types.Number)(lower)


def _define_arithmetic(name: str, on_integers: str, on_floats: str = "") -> None:
    def emit(code: IrBuilder, a: Any, b: Any) -> Any:
        return getattr(code.ir, on_floats if is_float(code.result) else on_integers)(a, b)

    _define([getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")], emit)


_define_arithmetic("add", "add", "fadd")
_define_arithmetic("sub", "sub", "fsub")
_define_arithmetic("mul", "mul", "fmul")
_define_arithmetic("truediv", "sdiv", "fdiv")
_define_arithmetic("and", "and_")
_define_arithmetic("or", "or_")
_define_arithmetic("xor", "xor")
_define_arithmetic("lshift", "shl")
_define_arithmetic("rshift", "ashr")
_define([operator.lt], lambda code, a, b: _compare(code, "<", a, b), compares=True)
_define([operator.le], lambda code, a, b: _compare(code, "<=", a, b), compares=True)
_define([operator.eq], lambda code, a, b: _compare(code, "==", a, b), compares=True)


def minimum(a: Any, b: Any) -> Any:
    """Lane by lane; `b` where either is NaN. Only in kernels."""


def maximum(a: Any, b: Any) -> Any:
    """Lane by lane; `b` where either is NaN. Only in kernels."""


def _least(code: IrBuilder, a: Any, b: Any) -> Any:
    return code.ir.select(_compare(code, "<", a, b), a, b)


def _largest(code: IrBuilder, a: Any, b: Any) -> Any:
    return code.ir.select(_compare(code, ">", a, b), a, b)


_define([minimum], _least)
_define([maximum], _largest)


def _folding(combine: Emit) -> Any:
    """An operation that combines the halves of `deinterleave`, for runs from `first` to `last`."""

    def typer(_: Any, vector: Any, first: Any, last: Any) -> Any:
        runs = [first.literal_value >> step for step in range(first.literal_value.bit_length())]
        runs = [run for run in runs if run >= last.literal_value]

        def emit(code: IrBuilder, value: Any, *_: Any) -> Any:
            for run in runs:
                value = combine(code, *code.deinterleave(value, run))
            return value

        return Vector(vector.dtype, vector.lanes >> len(runs))(vector, first, last), lowering(emit)

    return operation(typer)


fold_sum = _folding(lambda code, a, b: code.ir.fadd(a, b))
fold_min, fold_max = _folding(_least), _folding(_largest)
