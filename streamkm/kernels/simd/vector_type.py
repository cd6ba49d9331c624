"""The vector type, and the steps that its operations share in emitting LLVM's code."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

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


class IrBuilder:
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

    def cut(self, value: Any, parts: int) -> list[Any]:
        lanes = value.type.count // parts
        return [self.pick(value, range(i * lanes, (i + 1) * lanes)) for i in range(parts)]

    def deinterleave(self, value: Any, run: int) -> list[Any]:
        lanes = range(value.type.count)
        return [self.pick(value, (i for i in lanes if i // run % 2 == side)) for side in (0, 1)]

    def operands(self, values: Any, vector: Vector, first: int = 0) -> list[Any]:
        """The arguments from `first` on, repeated to the length of `vector`."""
        return [
            self.join([value] * (vector.lanes // kind.lanes))
            if isinstance(kind, Vector)
            else self.splat(value, kind, vector)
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


def lowering(emit: Emit) -> Emit:
    return lambda context, builder, signature, args: emit(
        IrBuilder(context, builder, signature), *args
    )


def operation(typer: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(typer)


def suffix(vector: Vector) -> str:
    return f"v{vector.lanes}{'f' if is_float(vector) else 'i'}{vector.dtype.bitwidth}"


def is_float(vector: Vector) -> bool:
    return isinstance(vector.dtype, types.Float)


def vector_among(*kinds: types.Type) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)
