"""A vector type for numba: any number of lanes, which LLVM spreads over the registers.

Operators work lane by lane, with a scalar standing for all lanes. Nothing is fused or reordered
except by `multiply_add`, so the rest rounds as NumPy does. The code is the same for every
processor; LLVM picks the instructions.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

I32 = ir.IntType(32)
Emit = Callable[..., Any]


class Vector(types.Type):
    def __init__(self, dtype: types.Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        scalar = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(scalar, vector.lanes))


class _Code:
    """The builder of one operation, with the steps that operations share."""

    def __init__(self, context: Any, builder: ir.IRBuilder, signature: Any) -> None:
        self.context, self.ir, self.types = context, builder, signature.args
        self.result = signature.return_type

    def type_of(self, kind: types.Type) -> ir.Type:
        return self.context.get_value_type(kind)

    def pick(self, first: Any, lanes: Iterable[int], second: Any = None) -> Any:
        mask = list(lanes)
        other = first if second is None else second
        return self.ir.shuffle_vector(first, other, ir.VectorType(I32, len(mask))(mask))

    def join(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        left, right = self.join(parts[: len(parts) // 2]), self.join(parts[len(parts) // 2 :])
        return self.pick(left, range(2 * left.type.count), right)

    def operands(self, values: Any, vector: Vector, first: int = 0) -> list[Any]:
        """The arguments from `first` on, with scalars widened to `vector`."""
        return [
            value if isinstance(kind, Vector) else self.splat(value, kind, vector)
            for value, kind in zip(values, self.types[first:], strict=False)
        ]

    def splat(self, value: Any, kind: types.Type, vector: Vector) -> Any:
        scalar = self.context.cast(self.ir, value, kind, vector.dtype)
        one = self.ir.insert_element(self.type_of(vector)(None), scalar, I32(0))
        return self.pick(one, [0] * vector.lanes)

    def pointer(self, array: Any, index: Any, to: ir.Type) -> Any:
        """Into the first argument, as if it were flat."""
        data = self.context.make_array(self.types[0])(self.context, self.ir, array).data
        return self.ir.bitcast(self.ir.gep(data, [index]), to.as_pointer())

    def call(self, name: str, result: ir.Type, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, kind, name), values)


def _lowering(emit: Emit) -> Emit:
    return lambda context, builder, signature, args: emit(_Code(context, builder, signature), *args)


def _operation(typer: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(typer)


def _suffix(vector: Vector) -> str:
    return f"v{vector.lanes}{'f' if _is_float(vector) else 'i'}{vector.dtype.bitwidth}"


def _is_float(vector: Vector) -> bool:
    return isinstance(vector.dtype, types.Float)


def _vector_among(*kinds: types.Type) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


# Memory. Arrays are contiguous, and indexed as if flat.


@_operation
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def emit(code: _Code, array: Any, index: Any, _: Any) -> Any:
        return code.ir.load(code.pointer(array, index, code.type_of(code.result)), align=1)

    return Vector(array.dtype, lanes.literal_value)(array, types.intp, lanes), _lowering(emit)


@_operation
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def emit(code: _Code, array: Any, index: Any, vector: Any) -> None:
        code.ir.store(vector, code.pointer(array, index, vector.type), align=1)

    return types.void(array, types.intp, vector), _lowering(emit)


@_operation
def load_at(_: Any, address: Any, dtype: Any, lanes: Any, count: Any) -> Any:
    """From a raw address. Lanes past `count` are zero, and their memory is not touched."""

    def emit(code: _Code, address: Any, _: Any, __: Any, count: Any) -> Any:
        kind, lanes = code.type_of(code.result), code.result.lanes
        pointer = code.ir.inttoptr(address, kind.as_pointer())
        result = cgutils.alloca_once(code.ir, kind)
        with code.ir.if_else(code.ir.icmp_signed(">=", count, count.type(lanes)), True) as branches:
            with branches[0]:
                code.ir.store(code.ir.load(pointer, align=1), result)
            with branches[1]:
                limit = code.splat(count, types.intp, Vector(types.int32, lanes))
                wanted = code.ir.icmp_signed("<", limit.type(list(range(lanes))), limit)
                name = f"llvm.masked.load.{_suffix(code.result)}.p0"
                code.ir.store(code.call(name, kind, pointer, I32(1), wanted, kind(None)), result)
        return code.ir.load(result)

    vector = Vector(dtype.instance_type, lanes.literal_value)
    return vector(types.intp, dtype, lanes, types.intp), _lowering(emit)


@_operation
def prefetch(_: Any, address: Any) -> Any:
    def emit(code: _Code, address: Any) -> None:
        pointer = code.ir.inttoptr(address, ir.IntType(8).as_pointer())
        code.call("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(types.intp), _lowering(emit)


@_operation
def spread(_: Any, array: Any, indices: Any, offset: Any, run: Any, times: Any) -> Any:
    """For each index, the `run` values at `index + offset`, repeated `times` times."""
    length, repeats = run.literal_value, times.literal_value

    def emit(code: _Code, array: Any, indices: Any, offset: Any, _: Any, __: Any) -> Any:
        # A run is loaded as one wide integer, which makes the repeat a single broadcast.
        word = ir.IntType(code.result.dtype.bitwidth * length)
        parts = []
        for lane in range(indices.type.count):
            index = code.ir.zext(code.ir.extract_element(indices, I32(lane)), offset.type)
            value = code.ir.load(code.pointer(array, code.ir.add(index, offset), word), align=1)
            one = code.ir.insert_element(ir.VectorType(word, 1)(None), value, I32(0))
            parts.append(code.pick(one, [0] * repeats))
        return code.ir.bitcast(code.join(parts), code.type_of(code.result))

    vector = Vector(array.dtype, indices.lanes * length * repeats)
    return vector(array, indices, types.intp, run, times), _lowering(emit)


@_operation
def scatter(_: Any, array: Any, indices: Any, offset: Any, vector: Any) -> Any:
    def emit(code: _Code, array: Any, indices: Any, offset: Any, vector: Any) -> None:
        for lane in map(I32, range(indices.type.count)):
            index = code.ir.zext(code.ir.extract_element(indices, lane), offset.type)
            value = code.ir.extract_element(vector, lane)
            code.ir.store(value, code.pointer(array, code.ir.add(index, offset), value.type))

    return types.void(array, indices, types.intp, vector), _lowering(emit)


# Moving lanes about.


@_operation
def splat(_: Any, scalar: Any, lanes: Any) -> Any:
    def emit(code: _Code, scalar: Any, _: Any) -> Any:
        return code.splat(scalar, code.types[0], code.result)

    return Vector(types.unliteral(scalar), lanes.literal_value)(scalar, lanes), _lowering(emit)


@_operation
def counting(_: Any, lanes: Any) -> Any:
    """0, 1, 2, ..."""

    def emit(code: _Code, _: Any) -> Any:
        return code.type_of(code.result)(list(range(code.result.lanes)))

    return Vector(types.int32, lanes.literal_value)(lanes), _lowering(emit)


@_operation
def lane(_: Any, vector: Any, index: Any) -> Any:
    def emit(code: _Code, vector: Any, index: Any) -> Any:
        return code.ir.extract_element(vector, index)

    return vector.dtype(vector, types.intp), _lowering(emit)


@_operation
def tile(_: Any, vector: Any, times: Any) -> Any:
    """The whole vector, `times` times over."""

    def emit(code: _Code, vector: Any, _: Any) -> Any:
        return code.join([vector] * times.literal_value)

    return Vector(vector.dtype, vector.lanes * times.literal_value)(vector, times), _lowering(emit)


@_operation
def deal(_: Any, vector: Any, run: Any) -> Any:
    """Two vectors of half the length, which take `run` lanes each in turn."""
    half = Vector(vector.dtype, vector.lanes // 2)

    def emit(code: _Code, value: Any, _: Any) -> Any:
        hands = [
            code.pick(value, (i for i in range(vector.lanes) if i // run.literal_value % 2 == side))
            for side in (0, 1)
        ]
        return code.context.make_tuple(code.ir, code.result, hands)

    return types.UniTuple(half, 2)(vector, run), _lowering(emit)


# Types.


@_operation
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """The same values in another type: from float to float, or from integer to either."""
    target = Vector(dtype.instance_type, vector.lanes)
    wider = target.dtype.bitwidth > vector.dtype.bitwidth
    if _is_float(vector):
        step = "fpext" if wider else "fptrunc"
    elif _is_float(target):
        step = "sitofp" if vector.dtype.signed else "uitofp"
    else:
        step = ("sext" if vector.dtype.signed else "zext") if wider else "trunc"

    def emit(code: _Code, vector: Any, _: Any) -> Any:
        return getattr(code.ir, step)(vector, code.type_of(target))

    return target(vector, dtype), _lowering(emit)


@_operation
def view(_: Any, value: Any, dtype: Any) -> Any:
    """The same bits in another type of the same size; for a scalar too."""
    target = dtype.instance_type
    if isinstance(value, Vector):
        target = Vector(target, value.lanes)

    def emit(code: _Code, value: Any, _: Any) -> Any:
        return code.ir.bitcast(value, code.type_of(target))

    return target(value, dtype), _lowering(emit)


@_operation
def as_bits(_: Any, mask: Any) -> Any:
    """The result of a comparison as an integer, with the first lane in the lowest bit."""

    def emit(code: _Code, mask: Any) -> Any:
        return code.ir.zext(code.ir.bitcast(mask, ir.IntType(mask.type.count)), ir.IntType(64))

    return types.int64(mask), _lowering(emit)


# Arithmetic.


@_operation
def where(_: Any, mask: Any, then: Any, otherwise: Any) -> Any:
    def emit(code: _Code, mask: Any, *choices: Any) -> Any:
        return code.ir.select(mask, *code.operands(choices, code.result, 1))

    return _vector_among(then, otherwise)(mask, then, otherwise), _lowering(emit)


@_operation
def sqrt(_: Any, vector: Any) -> Any:
    def emit(code: _Code, value: Any) -> Any:
        return code.call(f"llvm.sqrt.{_suffix(vector)}", value.type, value)

    return vector(vector), _lowering(emit)


@_operation
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a × b + c, rounded once or twice as suits the processor: for bounds, never for results."""

    def emit(code: _Code, *values: Any) -> Any:
        name = f"llvm.fmuladd.{_suffix(code.result)}"
        return code.call(name, code.type_of(code.result), *code.operands(values, code.result))

    return _vector_among(a, b, c)(a, b, c), _lowering(emit)


@_operation
def pair_products(_: Any, a: Any, b: Any) -> Any:
    """a[2i] × b[2i] + a[2i + 1] × b[2i + 1], from int16 to int32: one instruction on x86."""

    def emit(code: _Code, a: Any, b: Any) -> Any:
        lanes = a.type.count
        wide = ir.VectorType(I32, lanes)
        products = code.ir.mul(code.ir.sext(a, wide), code.ir.sext(b, wide))
        return code.ir.add(*(code.pick(products, range(side, lanes, 2)) for side in (0, 1)))

    return Vector(types.int32, a.lanes // 2)(a, b), _lowering(emit)


def _compare(code: _Code, symbol: str, a: Any, b: Any) -> Any:
    is_float = _is_float(_vector_among(*code.types))
    return (code.ir.fcmp_ordered if is_float else code.ir.icmp_signed)(symbol, a, b)


def _define(functions: Iterable[Any], emit: Emit, compares: bool = False) -> None:
    """Teach numba a binary function of two vectors, or of a vector and then a scalar."""

    def typer(a: types.Type, b: types.Type) -> Vector | None:
        if isinstance(a, Vector) and (a == b or isinstance(b, types.Number)):
            return Vector(types.boolean, a.lanes) if compares else a
        return None

    lower = _lowering(lambda code, *values: emit(code, *code.operands(values, code.types[0])))
    for function in functions:
        type_callable(function)(lambda _: typer)
        lower_builtin(function, Vector, Vector)(lower)
        lower_builtin(function, Vector, types.Number)(lower)


def _define_arithmetic(name: str, on_integers: str, on_floats: str = "") -> None:
    def emit(code: _Code, a: Any, b: Any) -> Any:
        return getattr(code.ir, on_floats if _is_float(code.result) else on_integers)(a, b)

    _define([getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")], emit)


_define_arithmetic("add", "add", "fadd")
_define_arithmetic("sub", "sub", "fsub")
_define_arithmetic("mul", "mul", "fmul")
_define_arithmetic("and", "and_")
_define_arithmetic("or", "or_")
_define_arithmetic("lshift", "shl")
_define_arithmetic("rshift", "ashr")
_define([operator.lt], lambda code, a, b: _compare(code, "<", a, b), compares=True)
_define([operator.le], lambda code, a, b: _compare(code, "<=", a, b), compares=True)
_define([operator.eq], lambda code, a, b: _compare(code, "==", a, b), compares=True)


def minimum(a: Any, b: Any) -> Any:
    """Lane by lane; `b` where either is NaN. Only in kernels."""


def maximum(a: Any, b: Any) -> Any:
    """Lane by lane; `b` where either is NaN. Only in kernels."""


_define([minimum], lambda code, a, b: code.ir.select(_compare(code, "<", a, b), a, b))
_define([maximum], lambda code, a, b: code.ir.select(_compare(code, ">", a, b), a, b))
