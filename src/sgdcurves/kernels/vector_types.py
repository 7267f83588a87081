"""numba types whose operators emit generic LLVM vector instructions.

LLVM maps them to whatever the processor has, so no instruction set is required. numba's own
vectoriser cannot be relied on for this: it gives up at `exp`, and at loops as short as eight.

`Lanes` holds eight float64, `Bits` eight uint64 and a mask eight truth values. `Singles` and
`Words` are the same 512 bits as sixteen float32 or uint32. A scalar operand is spread to all
lanes. These types exist only inside compiled code.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

WIDTH = 8

Lanes: TypeAlias = Any
Bits: TypeAlias = Any
Singles: TypeAlias = Any
Words: TypeAlias = Any


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, width: int = WIDTH) -> None:
        self.element, self.width = element, width
        super().__init__(name=f"Vector({element}, {width})")


LANES, BITS, MASK = Vector(types.float64), Vector(types.uint64), Vector(types.boolean)
SINGLES, WORDS = Vector(types.float32, 2 * WIDTH), Vector(types.uint32, 2 * WIDTH)
WIDE_MASK = Vector(types.boolean, 2 * WIDTH)
INDEX = ir.IntType(32)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    """Emit the vector that takes its lanes, in this order, from `first` followed by `second`."""
    indices = ir.Constant(ir.VectorType(INDEX, len(order)), order)
    return builder.shuffle_vector(first, second, indices)


def widen(context: Any, builder: Any, value: Any, source: Any, vector: Vector) -> Any:
    """Emit `value` as a `vector`, spreading it if it is a scalar."""
    if source == vector:
        return value
    scalar = context.cast(builder, value, source, vector.element)
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(empty, scalar, INDEX(0))
    return shuffle(builder, first, empty, [0] * vector.width)


def _define(
    operations: list[Any], operand: Vector, result: Vector, emit: Callable[..., Any]
) -> None:
    def typer(left: Any, right: Any) -> Vector | None:
        fits = all(side == operand or isinstance(side, types.Number) for side in (left, right))
        return result if fits and operand in (left, right) else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(widen(context, builder, *pair, operand) for pair in pairs))

    for operation in operations:
        type_callable(operation)(lambda _: typer)
        for sides in (operand, operand), (operand, types.Number), (types.Number, operand):
            lower_builtin(operation, *sides)(lower)


def _power(builder: Any, base: Any, exponent: Any) -> Any:
    kind = ir.FunctionType(base.type, [base.type, base.type])
    name = f"llvm.pow.v{base.type.count}f{64 * WIDTH // base.type.count}"
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    # These flags let x**0.5 become a plain square root.
    return builder.call(function, [base, exponent], fastmath=("nsz", "ninf"))


def _define_operators() -> None:
    def emitter(instruction: str, *before: str, **options: Any) -> Callable[..., Any]:
        return lambda builder, a, b: getattr(builder, instruction)(*before, a, b, **options)

    def with_in_place(name: str) -> list[Any]:
        return [getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")]

    real = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
    logical = {"and": "and_", "or": "or_"}
    integer = logical | {
        "add": "add",
        "sub": "sub",
        "xor": "xor",
        "lshift": "shl",
        "rshift": "lshr",
    }
    for vector in LANES, SINGLES:
        for name, code in real.items():
            _define(with_in_place(name), vector, vector, emitter(code, flags=["contract"]))
        _define([operator.pow], vector, vector, _power)
    for vector, codes in (BITS, integer), (WORDS, integer), (MASK, logical), (WIDE_MASK, logical):
        for name, code in codes.items():
            _define(with_in_place(name), vector, vector, emitter(code))
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
        for vector, mask in (LANES, MASK), (SINGLES, WIDE_MASK):
            _define([getattr(operator, name)], vector, mask, emitter("fcmp_ordered", sign))


_define_operators()


@type_callable(operator.neg)
def _type_negation(context: Any) -> Any:
    return lambda value: LANES if value == LANES else None


@lower_builtin(operator.neg, LANES)
def _lower_negation(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.fneg(values[0])
