"""A small language for the loops that Numba cannot vectorise by itself.

A `staged` function runs once, while the kernel that calls it is compiled, and what it does to its `Value`s
becomes LLVM's vector instructions. So a Python loop is unrolled and a Python list lives in registers, while
`Code.range` and `Code.when` happen at run time. Nothing is reordered: a sum is taken as it is written.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

I8, I16, I32, I64 = map(ir.IntType, (8, 16, 32, 64))
F16, F32 = ir.HalfType(), ir.FloatType()


def _bits(element: ir.Type) -> int:
    return int(element.width if isinstance(element, ir.IntType) else {F16: 16, F32: 32}[element])


def _shaped(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes) if lanes > 1 else element


class Value:
    """A number or a vector. Integers are signed. A plain number beside a vector is repeated in each lane."""

    def __init__(self, builder: ir.IRBuilder, raw: Any) -> None:
        self.builder, self.raw = builder, raw
        self.lanes: int = getattr(raw.type, "count", 1)
        self.element: ir.Type = getattr(raw.type, "element", raw.type)
        self._is_float = not isinstance(self.element, ir.IntType)

    def __add__(self, other: "Operand") -> "Value":
        return self._apply("fadd" if self._is_float else "add", other)

    def __sub__(self, other: "Operand") -> "Value":
        return self._apply("fsub" if self._is_float else "sub", other)

    def __mul__(self, other: "Operand") -> "Value":
        return self._apply("fmul" if self._is_float else "mul", other)

    def __truediv__(self, other: "Operand") -> "Value":
        return self._apply("fdiv", other)

    def __floordiv__(self, other: "Operand") -> "Value":
        """Neither operand may be negative."""
        return self._apply("udiv", other)

    def __and__(self, other: "Operand") -> "Value":
        return self._apply("and_", other)

    def __or__(self, other: "Operand") -> "Value":
        return self._apply("or_", other)

    def __xor__(self, other: "Operand") -> "Value":
        return self._apply("xor", other)

    def __lshift__(self, other: "Operand") -> "Value":
        return self._apply("shl", other)

    def __rshift__(self, other: "Operand") -> "Value":
        """Shifts zeros in."""
        return self._apply("lshr", other)

    def __lt__(self, other: "Operand") -> "Value":
        return self._apply("fcmp_ordered" if self._is_float else "icmp_signed", other, "<")

    def __gt__(self, other: "Operand") -> "Value":
        return self._apply("fcmp_ordered" if self._is_float else "icmp_signed", other, ">")

    def equals(self, other: "Operand") -> "Value":
        return self._apply("fcmp_ordered" if self._is_float else "icmp_signed", other, "==")

    def where(self, condition: "Value", otherwise: "Operand") -> "Value":
        return Value(self.builder, self.builder.select(condition.raw, self.raw, self.like(otherwise).raw))

    def at_least(self, floor: "Operand") -> "Value":
        """NaN propagates, here and in `at_most`."""
        return self.like(floor).where(self < floor, self)

    def at_most(self, ceiling: "Operand") -> "Value":
        return self.like(ceiling).where(self > ceiling, self)

    def plus_product(self, first: "Value", second: "Operand") -> "Value":
        return self.call("llvm.fmuladd", self.like(first), self.like(second), self)

    def like(self, other: "Operand") -> "Value":
        """`other`, broadcast to this value's lanes."""
        if not isinstance(other, Value):
            other = Value(self.builder, ir.Constant(self.element, other))
        return other if other.lanes == self.lanes else other.repeated(self.lanes)

    def repeated(self, lanes: int) -> "Value":
        alone = self.builder.insert_element(ir.VectorType(self.element, 1)(None), self.raw, I32(0))
        return Value(self.builder, alone).take([0] * lanes)

    def take(self, lanes: Sequence[int], beside: "Value | None" = None) -> "Value":
        """Shuffles lanes. Indices past this value's last lane select from `beside`."""
        order = ir.VectorType(I32, len(lanes))(list(lanes))
        return Value(self.builder, self.builder.shuffle_vector(self.raw, (beside or self).raw, order))

    def split(self, count: int) -> list["Value"]:
        size = self.lanes // count
        return [self.take(range(start, start + size)) for start in range(0, self.lanes, size)]

    def lane(self, index: int) -> "Value":
        if self.lanes == 1:
            return self
        return Value(self.builder, self.builder.extract_element(self.raw, I32(index)))

    def fold(self, combine: Callable[["Value", "Value"], "Value"]) -> "Value":
        """Combines the lanes into one number."""
        if self.lanes <= 2:
            return combine(self.lane(0), self.lane(1)) if self.lanes == 2 else self
        return combine(*self.split(2)).fold(combine)

    def to(self, element: ir.Type) -> "Value":
        """Converts the numbers to another type."""
        widens, to_integer = _bits(element) > _bits(self.element), isinstance(element, ir.IntType)
        if self._is_float:
            conversion = "fptosi" if to_integer else "fpext" if widens else "fptrunc"
        else:
            conversion = "sitofp" if not to_integer else "sext" if widens else "trunc"
        return Value(self.builder, getattr(self.builder, conversion)(self.raw, _shaped(element, self.lanes)))

    def view(self, element: ir.Type) -> "Value":
        """Reinterprets the bits as another type."""
        lanes = self.lanes * _bits(self.element) // _bits(element)
        return Value(self.builder, self.builder.bitcast(self.raw, _shaped(element, lanes)))

    def call(self, name: str, *arguments: "Value") -> "Value":
        """Calls an LLVM intrinsic whose result has this value's type."""
        if not name.startswith("llvm.x86"):  # the others are named for their types
            name += f".{f'v{self.lanes}' * (self.lanes > 1)}{self.element.intrinsic_name}"
        signature = ir.FunctionType(self.raw.type, [each.raw.type for each in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return Value(self.builder, self.builder.call(function, [each.raw for each in arguments]))

    def _apply(self, instruction: str, other: "Operand", *comparison: str) -> "Value":
        emit = getattr(self.builder, instruction)
        return Value(self.builder, emit(*comparison, self.raw, self.like(other).raw))


Operand = Value | float


def join(vectors: list[Value]) -> Value:
    """Concatenates vectors, whose count must be a power of two."""
    if len(vectors) == 1:
        return vectors[0]
    front, back = join(vectors[: len(vectors) // 2]), join(vectors[len(vectors) // 2 :])
    return front.take(range(2 * front.lanes), back)


class Pointer:
    """A pointer into a contiguous array. Offsets count elements."""

    def __init__(self, builder: ir.IRBuilder, raw: Any, element: ir.Type, is_unsigned: bool = False) -> None:
        self._builder, self._raw, self.element, self.is_unsigned = builder, raw, element, is_unsigned

    def __add__(self, offset: Value | int) -> "Pointer":
        index = offset.raw if isinstance(offset, Value) else I64(offset)
        moved = self._builder.gep(self._to(self.element), [index])
        return Pointer(self._builder, moved, self.element, self.is_unsigned)

    def view(self, element: ir.Type, is_unsigned: bool = False) -> "Pointer":
        return Pointer(self._builder, self._raw, element, is_unsigned)

    def at(self, address: Value) -> "Pointer":
        """A pointer to `address`, with this pointer's element type."""
        return Pointer(
            self._builder,
            self._builder.inttoptr(address.raw, I8.as_pointer()),
            self.element,
            self.is_unsigned,
        )

    def load(self, lanes: int = 1) -> Value:
        return Value(self._builder, self._builder.load(self._to(_shaped(self.element, lanes)), align=1))

    def store(self, value: Value) -> None:
        self._builder.store(value.raw, self._to(value.raw.type), align=1)

    def increment(self) -> Value:
        """Adds 1 atomically, and returns the old value."""
        place = self._to(self.element)
        return Value(self._builder, self._builder.atomic_rmw("add", place, self.element(1), "monotonic"))

    def prefetch(self) -> None:
        """Prefetches into the L2 cache. An invalid address is harmless."""
        signature = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I32, I32, I32])
        function = cgutils.get_or_insert_function(self._builder.module, signature, "llvm.prefetch.p0")
        for_reading, locality, of_data = I32(0), I32(2), I32(1)
        self._builder.call(function, [self._to(I8), for_reading, locality, of_data])

    def _to(self, target: ir.Type) -> Any:
        return self._builder.bitcast(self._raw, target.as_pointer())


class Variable:
    """A value that a run-time loop changes. LLVM keeps it in registers."""

    def __init__(self, first: Value) -> None:
        self._builder = first.builder
        self._place = cgutils.alloca_once(first.builder, first.raw.type)
        self.value = first

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._place))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.raw, self._place)


class Code:
    """Emits constants and control flow into the function being compiled."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self._builder = builder

    def full(self, element: ir.Type, lanes: int, number: float = 0) -> Value:
        return self.vector(element, [number] * lanes)

    def vector(self, element: ir.Type, numbers: Sequence[float]) -> Value:
        return Value(
            self._builder, _shaped(element, len(numbers))(list(numbers) if numbers[1:] else numbers[0])
        )

    def range(self, start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
        first, last = (self.full(I64, 1).like(each).raw for each in (start, stop))
        with cgutils.for_range_slice(self._builder, first, last, I64(step)) as (index, _):
            yield Value(self._builder, index)

    def strips(self, size: Value, *widths: int) -> Iterator[tuple[Value, int]]:
        """Covers `size` lanes with vectors as wide as will fit. Yields where one starts, and its width."""
        done = size * 0
        for width in sorted({*widths, 1}, reverse=True):
            for start in self.range(done, done := size // width * width, width):
                yield start, width

    def when(self, condition: Value) -> AbstractContextManager[object]:
        return self._builder.if_then(condition.raw)  # type: ignore[no-any-return]

    def cases(self, value: Value, choices: Sequence[int]) -> Iterator[int]:
        """Writes the loop's body once for each choice. Only the one that equals `value` runs."""
        for choice in choices:
            with self.when(value.equals(choice)):
                yield choice


def staged(write: Callable[..., Value | None]) -> Callable[..., Any]:
    """Makes `write` callable from a kernel, which omits `code`.

    Arrays arrive as `Pointer`s. `write` may return an int64.
    """
    signature = inspect.signature(write)
    result = types.void if signature.return_annotation is None else types.int64

    def generate(context: Any, builder: ir.IRBuilder, typed: Any, arguments: list[Any]) -> Any:
        def wrapped(kind: Any, raw: Any) -> Pointer | Value:
            if not isinstance(kind, types.Array):
                return Value(builder, raw)
            data = context.make_array(kind)(context, builder, raw).data
            is_unsigned = kind.dtype in types.unsigned_domain
            return Pointer(builder, data, context.get_data_type(kind.dtype), is_unsigned)

        returned = write(Code(builder), *map(wrapped, typed.args, arguments))
        return returned.raw if returned else context.get_dummy_value()

    def infer(context: Any, *kinds: Any) -> Any:
        return result(*map(types.unliteral, kinds)), generate

    infer.__name__, infer.__signature__ = write.__name__, signature  # type: ignore[attr-defined]
    return intrinsic(infer)
