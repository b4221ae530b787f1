"""SIMD vectors for kernels: a fixed number of lanes, with the operators of NumPy's arrays but no memory of their own.

LLVM does not vectorise sums of floats, or loops that fetch from scattered places, and these are most of the work. It
maps the vectors here onto whatever registers the processor has, so results are the same on every processor.

One operand of an operator may be a number, which is cast to the vector's type. Integers wrap round on overflow. Lane
counts must be constants. Arrays are indexed as if they were flat, and need room for a whole vector. A view that Numba
does not know to be contiguous is refused when the kernel compiles.

The functions with `@_intrinsic` can be called only in compiled code. Their bodies run when a kernel compiles,
on the types of the arguments, and return a signature and a function that writes the instructions. A kernel leaves out
their first parameter, which is Numba's typing context.
"""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

LANES = 16  # of 32 bits, which fill the widest registers
LINE_BYTES = 64  # of a cache line
Vector = Any
_Type = Any  # one of Numba's
_Value = Any  # one of LLVM's
_INDEX = ir.IntType(32)


def scratch(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """Return zeros that start at a cache line. A vector that straddles two lines takes twice as long to store."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + LINE_BYTES, np.uint8)
    start = -memory.ctypes.data % LINE_BYTES
    return memory[start : start + size].view(dtype).reshape(shape)


class VectorType(types.Type):
    def __init__(self, dtype: _Type, lanes: int) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: object, kind: VectorType) -> None:
        lane_type = manager.lookup(kind.dtype).get_value_type()  # type: ignore[attr-defined]
        super().__init__(manager, kind, ir.VectorType(lane_type, kind.lanes))


class _CallWriter:
    """Writes LLVM's instructions for one call."""

    def __init__(self, context: _Type, builder: ir.IRBuilder, signature: _Type, values: Sequence[_Value]) -> None:
        self.context = context
        self.builder = builder
        self.values = values  # the arguments, as LLVM's values
        self.kinds = signature.args  # their Numba types
        self.result = signature.return_type

    def llvm(self, kind: _Type) -> ir.Type:
        return self.context.get_value_type(kind)

    def vector(self, n: int, kind: VectorType) -> _Value:
        """Return argument n as a vector. A number is repeated in every lane."""
        if isinstance(self.kinds[n], VectorType):
            return self.values[n]
        number = self.context.cast(self.builder, self.values[n], self.kinds[n], kind.dtype)
        return self.shuffle(self.pack([number]), [0] * kind.lanes)

    def pack(self, numbers: Sequence[_Value]) -> _Value:
        """Return a vector with these numbers in its lanes."""
        vector = ir.VectorType(numbers[0].type, len(numbers))(ir.Undefined)
        for n, number in enumerate(numbers):
            vector = self.builder.insert_element(vector, number, _INDEX(n))
        return vector

    def shuffle(self, vector: _Value, lanes: Sequence[int]) -> _Value:
        """Return a vector of the chosen lanes, in that order."""
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(list(lanes)))

    def pointers(self, indices: Iterable[_Value], index_kind: _Type, wanted: _Type) -> list[_Value]:
        """Return pointers to values of the `wanted` type, at these flat indices of the array in argument 0."""
        context, builder = self.context, self.builder
        array_kind = self.kinds[0]
        if array_kind.layout != "C":
            raise TypeError(f"vectors need an array whose rows follow each other with no gaps, not {array_kind}")
        array = context.make_array(array_kind)(context, builder, self.values[0])
        wide_indices = [context.cast(builder, index, index_kind, types.intp) for index in indices]
        if context.enable_boundscheck:
            elements_each = _bit_width(wanted) // _bit_width(array_kind.dtype)
            last_start = builder.sub(array.nitems, array.nitems.type(elements_each))
            is_outside = builder.icmp_signed("<", last_start, last_start.type(0))
            for index in wide_indices:
                is_outside = builder.or_(is_outside, builder.icmp_unsigned(">", index, last_start))
            with cgutils.if_unlikely(builder, is_outside):
                context.call_conv.return_user_exc(builder, IndexError, ("a vector is out of bounds",))
        data = array.data
        pointer_type = self.llvm(wanted).as_pointer()
        return [builder.bitcast(builder.gep(data, [index]), pointer_type) for index in wide_indices]

    def pointer(self, wanted: _Type) -> _Value:
        """Return the pointer into the array in argument 0 for the index in argument 1."""
        return self.pointers(self.values[1:2], self.kinds[1], wanted)[0]

    def apply(self, function: Callable[..., Any], dtype: _Type, a: _Value, b: _Value) -> _Value:
        """Apply a binary operator, `min` or `max` to two vectors whose lanes are of this dtype."""
        if function in (min, max):
            takes_a = self.compare("<" if function is min else ">", dtype, a, b)
            return self.builder.select(takes_a, a, b)
        if function in _COMPARISONS:
            return self.compare(_COMPARISONS[function], dtype, a, b)
        instruction = _INSTRUCTIONS[function]
        if isinstance(dtype, types.Float):
            instruction = f"f{instruction}"
        elif instruction == "lshr" and _is_signed(dtype):
            instruction = "ashr"
        return getattr(self.builder, instruction)(a, b)

    def compare(self, sign: str, dtype: _Type, a: _Value, b: _Value) -> _Value:
        if isinstance(dtype, types.Float):
            return self.builder.fcmp_ordered(sign, a, b)
        if _is_signed(dtype):
            return self.builder.icmp_signed(sign, a, b)
        return self.builder.icmp_unsigned(sign, a, b)

    def reduce(self, function: Callable[..., Any]) -> _Value:
        """Combine the lanes of argument 0 by halving it, so that the order is the same on every processor."""
        vector = self.values[0]
        half = self.kinds[0].lanes // 2
        while half:
            lower = self.shuffle(vector, range(half))
            upper = self.shuffle(vector, range(half, 2 * half))
            vector = self.apply(function, self.result, lower, upper)
            half //= 2
        return self.builder.extract_element(vector, _INDEX(0))

    def call(self, name: str) -> _Value:
        """Apply one of LLVM's floating-point functions, such as `sqrt`, to argument 0."""
        vector = self.values[0]
        full_name = f"llvm.{name}.v{self.result.lanes}f{self.result.dtype.bitwidth}"
        signature = ir.FunctionType(vector.type, [vector.type])
        function = cgutils.get_or_insert_function(self.builder.module, signature, full_name)
        return self.builder.call(function, [vector])


def _bit_width(kind: _Type) -> int:
    if isinstance(kind, VectorType):
        return kind.lanes * _bit_width(kind.dtype)
    return getattr(kind, "bitwidth", 8)  # a boolean is stored as a byte


def _is_signed(dtype: _Type) -> bool:
    return getattr(dtype, "signed", False)


def _lowering(write: Callable[[_CallWriter], _Value]) -> Callable[..., _Value]:
    """Wrap a function that writes instructions in the form in which Numba calls it."""
    return lambda *call: write(_CallWriter(*call))


def _common_vector_type(*kinds: _Type) -> VectorType | None:
    """Return the vectors' type if the operands are numbers and vectors of just one type, or else None."""
    others = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    if len(others) != 1:
        return None
    (kind,) = others
    return kind if isinstance(kind, VectorType) else None


_COMPARISONS: dict[Callable[..., Any], str] = {
    operator.lt: "<",
    operator.le: "<=",
    operator.gt: ">",
    operator.ge: ">=",
    operator.eq: "==",
    operator.ne: "!=",
}
# For each operator and its in-place form, the method of LLVM's builder. That for floats has an "f" in front.
_INSTRUCTIONS: dict[Callable[..., Any], str] = {
    function: instruction
    for instruction, functions in {
        "add": (operator.add, operator.iadd),
        "sub": (operator.sub, operator.isub),
        "mul": (operator.mul, operator.imul),
        "div": (operator.truediv, operator.itruediv),
        "shl": (operator.lshift, operator.ilshift),
        "lshr": (operator.rshift, operator.irshift),
        "and_": (operator.and_, operator.iand),
        "or_": (operator.or_, operator.ior),
        "xor": (operator.xor, operator.ixor),
    }.items()
    for function in functions
}


def _define_binary(function: Callable[..., Any]) -> None:
    """Teach Numba an operator for two vectors, or for a vector and a number. A comparison gives a boolean vector."""

    def typer(a: _Type, b: _Type) -> VectorType | None:
        kind = _common_vector_type(a, b)
        return VectorType(types.boolean, kind.lanes) if kind and function in _COMPARISONS else kind

    def write(code: _CallWriter) -> _Value:
        kind: _Type = _common_vector_type(*code.kinds)
        return code.apply(function, kind.dtype, code.vector(0, kind), code.vector(1, kind))

    type_callable(function)(lambda _: typer)
    for kinds in ((VectorType, types.Any), (types.Number, VectorType), (types.Boolean, VectorType)):
        lower_builtin(function, *kinds)(_lowering(write))


def _define_unary(function: Callable[..., Any], write: Callable[[_CallWriter], _Value]) -> None:
    type_callable(function)(lambda _: lambda vector: _common_vector_type(vector))
    lower_builtin(function, VectorType)(_lowering(write))


def _negative(code: _CallWriter) -> _Value:
    vector = code.values[0]
    zeros = vector.type(None)
    return code.apply(operator.sub, code.result.dtype, zeros, vector)


def _absolute(code: _CallWriter) -> _Value:
    dtype = code.result.dtype
    vector = code.values[0]
    if isinstance(dtype, types.Float):
        return code.call("fabs")
    return code.apply(max, dtype, vector, _negative(code)) if dtype.signed else vector


for _function in _INSTRUCTIONS | _COMPARISONS:
    _define_binary(_function)
_define_binary(min)
_define_binary(max)
_define_unary(operator.neg, _negative)
_define_unary(operator.invert, lambda code: code.builder.not_(code.values[0]))
_define_unary(abs, _absolute)
type_callable(len)(lambda _: lambda vector: _common_vector_type(vector) and types.intp)
lower_builtin(len, VectorType)(_lowering(lambda code: code.llvm(types.intp)(code.kinds[0].lanes)))

_intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic(prefer_literal=True)


@_intrinsic
def load(_: object, array: _Type, start: _Type, lanes: _Type) -> _Type:
    """Load `lanes` consecutive elements, from flat index `start`. Booleans are loaded as uint8."""
    kind = VectorType(types.uint8 if array.dtype == types.boolean else array.dtype, lanes.literal_value)
    return kind(array, start, lanes), _lowering(lambda code: code.builder.load(code.pointer(kind), align=1))


@_intrinsic
def load_each(_: object, array: _Type, start: _Type, lanes: _Type) -> _Type:
    """Like `load`, but one lane at a time. That is quicker for a vector that will be the indices of a `gather`."""
    kind = VectorType(array.dtype, lanes.literal_value)

    def write(code: _CallWriter) -> _Value:
        first = code.builder.bitcast(code.pointer(kind), code.llvm(kind.dtype).as_pointer())
        return code.pack([code.builder.load(code.builder.gep(first, [_INDEX(n)])) for n in range(kind.lanes)])

    return kind(array, start, lanes), _lowering(write)


@_intrinsic
def load_rows(_: object, array: _Type, start: _Type, pitch: _Type, side: _Type) -> _Type:
    """Load a square of `side` by `side` elements, row by row. The rows start `pitch` elements apart."""
    count = side.literal_value
    row_kind = VectorType(array.dtype, count)
    square_kind = VectorType(array.dtype, count * count)

    def write(code: _CallWriter) -> _Value:
        builder = code.builder
        first, step = code.values[1:3]
        row_starts = [builder.add(first, builder.mul(step, step.type(n))) for n in range(count)]
        rows = [builder.load(pointer, align=1) for pointer in code.pointers(row_starts, start, row_kind)]
        return code.pack([builder.extract_element(row, _INDEX(n)) for row in rows for n in range(count)])

    return square_kind(array, start, pitch, side), _lowering(write)


@_intrinsic
def store(_: object, array: _Type, start: _Type, vector: _Type) -> _Type:
    """Store a vector at flat index `start`. The array must have the vector's dtype."""

    def write(code: _CallWriter) -> None:
        code.builder.store(code.values[2], code.pointer(vector), align=1)

    return (types.none(array, start, vector), _lowering(write)) if vector.dtype == array.dtype else None


@_intrinsic
def gather(_: object, array: _Type, starts: _Type, dtype: _Type) -> _Type:
    """Load a value of `dtype` at each flat index in `starts`. A dtype wider than the array's spans several elements."""
    kind = VectorType(dtype.instance_type, starts.lanes)

    def write(code: _CallWriter) -> _Value:
        indices = (code.builder.extract_element(code.values[1], _INDEX(n)) for n in range(kind.lanes))
        pointers = code.pointers(indices, starts.dtype, kind.dtype)
        return code.pack([code.builder.load(pointer, align=1) for pointer in pointers])

    return kind(array, starts, dtype), _lowering(write)


@_intrinsic
def full(_: object, number: _Type, dtype: _Type, lanes: _Type) -> _Type:
    """Return a vector with the same number in every lane."""
    kind = VectorType(dtype.instance_type, lanes.literal_value)
    return kind(number, dtype, lanes), _lowering(lambda code: code.vector(0, kind))


@_intrinsic
def lane(_: object, vector: _Type, index: _Type) -> _Type:
    """Return the number in one lane."""
    return vector.dtype(vector, types.int32), _lowering(lambda code: code.builder.extract_element(*code.values))


@_intrinsic
def prefetch(_: object, array: _Type, index: _Type) -> _Type:
    """Ask the processor to bring an element into its cache. The index may be out of bounds."""

    def write(code: _CallWriter) -> None:
        data = code.context.make_array(array)(code.context, code.builder, code.values[0]).data
        place = code.builder.bitcast(code.builder.gep(data, [code.values[1]]), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [place.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(code.builder.module, signature, "llvm.prefetch.p0")
        code.builder.call(
            function, [place, _INDEX(0), _INDEX(3), _INDEX(1)]
        )  # to read, into every cache level, as data

    return types.none(array, types.intp), _lowering(write)


@_intrinsic
def ramp(_: object, dtype: _Type, lanes: _Type) -> _Type:
    """Return the vector 0, 1, 2 and so on."""
    kind = VectorType(dtype.instance_type, lanes.literal_value)
    return kind(dtype, lanes), _lowering(lambda code: code.llvm(kind)(list(range(kind.lanes))))


@_intrinsic
def convert(_: object, vector: _Type, dtype: _Type) -> _Type:
    """Convert each lane to another dtype, as `astype` does. Floats must be in the range of the new dtype."""
    name = _conversion_instruction(vector.dtype, dtype.instance_type)
    kind = VectorType(dtype.instance_type, vector.lanes)
    return kind(vector, dtype), _lowering(lambda code: getattr(code.builder, name)(code.values[0], code.llvm(kind)))


def _conversion_instruction(old: _Type, new: _Type) -> str:
    is_wider = old == types.boolean or _bit_width(new) > _bit_width(old)
    if isinstance(old, types.Float):
        if isinstance(new, types.Integer):
            return "fptosi"
        return "fpext" if is_wider else "fptrunc"
    if isinstance(new, types.Float):
        return "sitofp" if _is_signed(old) else "uitofp"
    if is_wider:
        return "sext" if _is_signed(old) else "zext"
    return "trunc"


@_intrinsic
def view(_: object, vector: _Type, dtype: _Type) -> _Type:
    """Reinterpret a vector's bits as lanes of another dtype."""
    kind = VectorType(dtype.instance_type, _bit_width(vector) // _bit_width(dtype.instance_type))
    return kind(vector, dtype), _lowering(lambda code: code.builder.bitcast(code.values[0], code.llvm(kind)))


@_intrinsic
def pick(_: object, vector: _Type, first: _Type, stride: _Type) -> _Type:
    """Take every `stride`-th lane from lane `first`, wrapping round the end. A stride of 1 rotates the vector."""
    lanes = [(first.literal_value + n) % vector.lanes for n in range(0, vector.lanes, stride.literal_value)]
    kind = VectorType(vector.dtype, len(lanes))
    return kind(vector, first, stride), _lowering(lambda code: code.shuffle(code.values[0], lanes))


@_intrinsic
def pick_pairs(_: object, vector: _Type, first: _Type, stride: _Type) -> _Type:
    """Like `pick`, but take each lane together with the next."""
    starts = range(first.literal_value, vector.lanes, stride.literal_value)
    lanes = [(start + n) % vector.lanes for start in starts for n in range(2)]
    kind = VectorType(vector.dtype, len(lanes))
    return kind(vector, first, stride), _lowering(lambda code: code.shuffle(code.values[0], lanes))


@_intrinsic
def where(_: object, mask: _Type, chosen: _Type, other: _Type) -> _Type:
    """Take `chosen` in the lanes where the mask is true, and `other` elsewhere. Two numbers give a float32 vector."""
    kind = _common_vector_type(chosen, other) or VectorType(types.float32, mask.lanes)
    write = _lowering(lambda code: code.builder.select(code.values[0], code.vector(1, kind), code.vector(2, kind)))
    return kind(mask, chosen, other), write


@_intrinsic
def sqrt(_: object, vector: _Type) -> _Type:
    return vector(vector), _lowering(lambda code: code.call("sqrt"))


@_intrinsic
def total(_: object, vector: _Type) -> _Type:
    """Return the sum of the lanes."""
    return vector.dtype(vector), _lowering(lambda code: code.reduce(operator.add))


@_intrinsic
def greatest(_: object, vector: _Type) -> _Type:
    """Return the maximum of the lanes."""
    return vector.dtype(vector), _lowering(lambda code: code.reduce(max))


@_intrinsic
def bits(_: object, mask: _Type) -> _Type:
    """Return a boolean vector as a uint64, in which bit i is set if lane i is true."""

    def write(code: _CallWriter) -> _Value:
        return code.builder.zext(code.builder.bitcast(code.values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.uint64(mask), _lowering(write)


@_intrinsic
def first_bit(_: object, word: _Type) -> _Type:
    """Return the index of the lowest set bit of a uint64, or 64 if none is set."""
    return types.int64(types.uint64), _lowering(lambda code: code.builder.cttz(code.values[0], cgutils.false_bit))


@_intrinsic
def count_bits(_: object, word: _Type) -> _Type:
    """Return the number of set bits in a uint64."""
    return types.int64(types.uint64), _lowering(lambda code: code.builder.ctpop(code.values[0]))
