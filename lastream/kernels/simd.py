"""Vectors for kernels: a fixed number of lanes, with the operators of NumPy's arrays but no memory of their own.

LLVM does not vectorise sums of floats, or loops that fetch from scattered places, and these are most of the work. It
maps the vectors here onto whatever registers the processor has, so results are the same on every processor.

An operator's other side may be a number, which takes the vector's type. Whole numbers wrap round. Lane counts must be
constants. Arrays are indexed as if they were flat, and need room for a whole vector. A view that Numba does not know to
be contiguous is refused when the kernel compiles.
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
    """Zeros that begin at a cache line. A vector that straddles two takes twice as long to store."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % LINE_BYTES :][:size].view(dtype).reshape(shape)


class VectorType(types.Type):
    def __init__(self, dtype: _Type, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"vector({dtype}, {lanes})")


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: object, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes))  # type: ignore[attr-defined]


class _Code:
    """Writes LLVM's instructions for one call."""

    def __init__(self, context: _Type, builder: ir.IRBuilder, signature: _Type, values: Sequence[_Value]) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.kinds, self.result = signature.args, signature.return_type

    def llvm(self, kind: _Type) -> ir.Type:
        return self.context.get_value_type(kind)

    def vector(self, n: int, kind: VectorType) -> _Value:
        """Argument n, spread over the lanes if it is a number."""
        if isinstance(self.kinds[n], VectorType):
            return self.values[n]
        number = self.context.cast(self.builder, self.values[n], self.kinds[n], kind.dtype)
        return self.shuffle(self.pack([number]), [0] * kind.lanes)

    def pack(self, numbers: Sequence[_Value]) -> _Value:
        vector = ir.VectorType(numbers[0].type, len(numbers))(ir.Undefined)
        for n, number in enumerate(numbers):
            vector = self.builder.insert_element(vector, number, _INDEX(n))
        return vector

    def shuffle(self, vector: _Value, lanes: Sequence[int]) -> _Value:
        return self.builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(lanes))(list(lanes)))

    def pointers(self, indices: Iterable[_Value], kind: _Type, wanted: _Type) -> list[_Value]:
        """To values of the wanted type in argument 0, which is an array."""
        context, builder = self.context, self.builder
        if self.kinds[0].layout != "C":
            raise TypeError(f"vectors need an array whose rows follow each other with no gaps, not {self.kinds[0]}")
        array = context.make_array(self.kinds[0])(context, builder, self.values[0])
        wide = [context.cast(builder, index, kind, types.intp) for index in indices]
        if context.enable_boundscheck:
            last = builder.sub(array.nitems, array.nitems.type(_bits(wanted) // _bits(self.kinds[0].dtype)))
            is_outside = builder.icmp_signed("<", last, last.type(0))
            for index in wide:
                is_outside = builder.or_(is_outside, builder.icmp_unsigned(">", index, last))
            with cgutils.if_unlikely(builder, is_outside):
                context.call_conv.return_user_exc(builder, IndexError, ("a vector is out of bounds",))
        data, target = array.data, self.llvm(wanted).as_pointer()
        return [builder.bitcast(builder.gep(data, [index]), target) for index in wide]

    def place(self, wanted: _Type) -> _Value:
        """The pointer for the index in argument 1."""
        return self.pointers(self.values[1:2], self.kinds[1], wanted)[0]

    def apply(self, function: Callable[..., Any], dtype: _Type, a: _Value, b: _Value) -> _Value:
        builder, is_float = self.builder, isinstance(dtype, types.Float)
        is_signed = getattr(dtype, "signed", False)
        if function in (min, max):
            return builder.select(self.apply(operator.lt if function is min else operator.gt, dtype, a, b), a, b)
        if function in _COMPARISONS:
            compare = builder.fcmp_ordered if is_float else builder.icmp_signed if is_signed else builder.icmp_unsigned
            return compare(_COMPARISONS[function], a, b)
        name = _INSTRUCTIONS[function.__name__.removeprefix("i")]
        return getattr(builder, f"f{name}" if is_float else "ashr" if name == "lshr" and is_signed else name)(a, b)

    def reduce(self, function: Callable[..., Any]) -> _Value:
        """In halves, so always in the same order."""
        vector, lanes = self.values[0], self.kinds[0].lanes
        while lanes := lanes // 2:
            halves = self.shuffle(vector, range(lanes)), self.shuffle(vector, range(lanes, 2 * lanes))
            vector = self.apply(function, self.result, *halves)
        return self.builder.extract_element(vector, _INDEX(0))

    def call(self, name: str) -> _Value:
        """One of LLVM's functions of floats."""
        kind, vector = self.result, self.values[0]
        name = f"llvm.{name}.v{kind.lanes}f{kind.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(vector.type, [vector.type]), name
        )
        return self.builder.call(function, [vector])


def _bits(kind: _Type) -> int:
    return kind.lanes * _bits(kind.dtype) if isinstance(kind, VectorType) else getattr(kind, "bitwidth", 8)


def _lowering(write: Callable[[_Code], _Value]) -> Callable[..., _Value]:
    return lambda *call: write(_Code(*call))


def _common(*kinds: _Type) -> VectorType | None:
    """The one type of the vectors among them, if the rest are numbers."""
    vectors = {kind for kind in kinds if not isinstance(kind, types.Number | types.Boolean)}
    return vector if len(vectors) == 1 and isinstance(vector := vectors.pop(), VectorType) else None


_COMPARISONS = {
    getattr(operator, name): sign
    for name, sign in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items()
}
_INSTRUCTIONS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "lshift": "shl", "rshift": "lshr"}
_INSTRUCTIONS |= {"and_": "and_", "and": "and_", "or_": "or_", "or": "or_", "xor": "xor"}


def _define_binary(function: Callable[..., Any]) -> None:
    def typer(a: _Type, b: _Type) -> VectorType | None:
        kind = _common(a, b)
        return VectorType(types.boolean, kind.lanes) if kind and function in _COMPARISONS else kind

    def write(code: _Code) -> _Value:
        kind: _Type = _common(*code.kinds)
        return code.apply(function, kind.dtype, code.vector(0, kind), code.vector(1, kind))

    type_callable(function)(lambda _: typer)
    for kinds in ((VectorType, types.Any), (types.Number, VectorType), (types.Boolean, VectorType)):
        lower_builtin(function, *kinds)(_lowering(write))


def _define_unary(function: Callable[..., Any], write: Callable[[_Code], _Value]) -> None:
    type_callable(function)(lambda _: lambda vector: _common(vector))
    lower_builtin(function, VectorType)(_lowering(write))


def _negative(code: _Code) -> _Value:
    return code.apply(operator.sub, code.result.dtype, code.values[0].type(None), code.values[0])


def _absolute(code: _Code) -> _Value:
    dtype, vector = code.result.dtype, code.values[0]
    if isinstance(dtype, types.Float):
        return code.call("fabs")
    return code.apply(max, dtype, vector, _negative(code)) if dtype.signed else vector


for _name in (*_INSTRUCTIONS, *(f"i{name}" for name in _INSTRUCTIONS)):
    if hasattr(operator, _name):
        _define_binary(getattr(operator, _name))
for _function in (*_COMPARISONS, min, max):
    _define_binary(_function)
_define_unary(operator.neg, _negative)
_define_unary(operator.invert, lambda code: code.builder.not_(code.values[0]))
_define_unary(abs, _absolute)
type_callable(len)(lambda _: lambda vector: _common(vector) and types.intp)
lower_builtin(len, VectorType)(_lowering(lambda code: code.llvm(types.intp)(code.kinds[0].lanes)))

_function_of_kernels: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic(prefer_literal=True)


@_function_of_kernels
def load(_: object, array: _Type, start: _Type, lanes: _Type) -> _Type:
    kind = VectorType(types.uint8 if array.dtype == types.boolean else array.dtype, lanes.literal_value)
    return kind(array, start, lanes), _lowering(lambda code: code.builder.load(code.place(kind), align=1))


@_function_of_kernels
def load_each(_: object, array: _Type, start: _Type, lanes: _Type) -> _Type:
    """As `load`, but lane by lane. That is quicker for the indices of a `gather`."""
    kind = VectorType(array.dtype, lanes.literal_value)

    def write(code: _Code) -> _Value:
        first = code.builder.bitcast(code.place(kind), code.llvm(kind.dtype).as_pointer())
        return code.pack([code.builder.load(code.builder.gep(first, [_INDEX(n)])) for n in range(kind.lanes)])

    return kind(array, start, lanes), _lowering(write)


@_function_of_kernels
def load_rows(_: object, array: _Type, start: _Type, pitch: _Type, side: _Type) -> _Type:
    """A square of elements, row by row."""
    count = side.literal_value
    row, kind = VectorType(array.dtype, count), VectorType(array.dtype, count * count)

    def write(code: _Code) -> _Value:
        builder, (first, step) = code.builder, code.values[1:3]
        places = code.pointers([builder.add(first, builder.mul(step, step.type(n))) for n in range(count)], start, row)
        rows = [builder.load(place, align=1) for place in places]
        return code.pack([builder.extract_element(each, _INDEX(n)) for each in rows for n in range(count)])

    return kind(array, start, pitch, side), _lowering(write)


@_function_of_kernels
def store(_: object, array: _Type, start: _Type, vector: _Type) -> _Type:
    def write(code: _Code) -> None:
        code.builder.store(code.values[2], code.place(vector), align=1)

    return (types.none(array, start, vector), _lowering(write)) if vector.dtype == array.dtype else None


@_function_of_kernels
def gather(_: object, array: _Type, starts: _Type, dtype: _Type) -> _Type:
    """For each lane the value that begins at an index. With a wider type, it packs several elements."""
    kind = VectorType(dtype.instance_type, starts.lanes)

    def write(code: _Code) -> _Value:
        indices = (code.builder.extract_element(code.values[1], _INDEX(n)) for n in range(kind.lanes))
        return code.pack(
            [code.builder.load(place, align=1) for place in code.pointers(indices, starts.dtype, kind.dtype)]
        )

    return kind(array, starts, dtype), _lowering(write)


@_function_of_kernels
def full(_: object, number: _Type, dtype: _Type, lanes: _Type) -> _Type:
    kind = VectorType(dtype.instance_type, lanes.literal_value)
    return kind(number, dtype, lanes), _lowering(lambda code: code.vector(0, kind))


@_function_of_kernels
def lane(_: object, vector: _Type, index: _Type) -> _Type:
    return vector.dtype(vector, types.int32), _lowering(lambda code: code.builder.extract_element(*code.values))


@_function_of_kernels
def prefetch(_: object, array: _Type, index: _Type) -> _Type:
    """Start to bring an element into the cache. It need not exist."""

    def write(code: _Code) -> None:
        data = code.context.make_array(array)(code.context, code.builder, code.values[0]).data
        place = code.builder.bitcast(code.builder.gep(data, [code.values[1]]), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [place.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(code.builder.module, signature, "llvm.prefetch.p0")
        code.builder.call(function, [place, _INDEX(0), _INDEX(3), _INDEX(1)])

    return types.none(array, types.intp), _lowering(write)


@_function_of_kernels
def ramp(_: object, dtype: _Type, lanes: _Type) -> _Type:
    """0, 1, 2..."""
    kind = VectorType(dtype.instance_type, lanes.literal_value)
    return kind(dtype, lanes), _lowering(lambda code: code.llvm(kind)(list(range(kind.lanes))))


@_function_of_kernels
def convert(_: object, vector: _Type, dtype: _Type) -> _Type:
    """As `astype`. Floats must be in the range of the new type."""
    old, new = vector.dtype, dtype.instance_type
    is_wider = old == types.boolean or _bits(new) > _bits(old)
    if isinstance(old, types.Float):
        name = "fptosi" if isinstance(new, types.Integer) else "fpext" if is_wider else "fptrunc"
    elif isinstance(new, types.Float):
        name = "sitofp" if getattr(old, "signed", False) else "uitofp"
    else:
        name = "trunc" if not is_wider else "sext" if getattr(old, "signed", False) else "zext"
    kind = VectorType(new, vector.lanes)
    return kind(vector, dtype), _lowering(lambda code: getattr(code.builder, name)(code.values[0], code.llvm(kind)))


@_function_of_kernels
def view(_: object, vector: _Type, dtype: _Type) -> _Type:
    """The same bits as lanes of another type."""
    kind = VectorType(dtype.instance_type, _bits(vector) // _bits(dtype.instance_type))
    return kind(vector, dtype), _lowering(lambda code: code.builder.bitcast(code.values[0], code.llvm(kind)))


@_function_of_kernels
def pick(_: object, vector: _Type, first: _Type, stride: _Type) -> _Type:
    """Every so many lanes from the first, round the end. With a stride of 1 it is a rotation."""
    lanes = [(first.literal_value + n) % vector.lanes for n in range(0, vector.lanes, stride.literal_value)]
    kind = VectorType(vector.dtype, len(lanes))
    return kind(vector, first, stride), _lowering(lambda code: code.shuffle(code.values[0], lanes))


@_function_of_kernels
def where(_: object, mask: _Type, chosen: _Type, other: _Type) -> _Type:
    kind = _common(chosen, other) or VectorType(types.float32, mask.lanes)
    write = _lowering(lambda code: code.builder.select(code.values[0], code.vector(1, kind), code.vector(2, kind)))
    return kind(mask, chosen, other), write


@_function_of_kernels
def sqrt(_: object, vector: _Type) -> _Type:
    return vector(vector), _lowering(lambda code: code.call("sqrt"))


@_function_of_kernels
def total(_: object, vector: _Type) -> _Type:
    return vector.dtype(vector), _lowering(lambda code: code.reduce(operator.add))


@_function_of_kernels
def greatest(_: object, vector: _Type) -> _Type:
    return vector.dtype(vector), _lowering(lambda code: code.reduce(max))


@_function_of_kernels
def bits(_: object, mask: _Type) -> _Type:
    """Bit i is set where lane i is true."""

    def write(code: _Code) -> _Value:
        return code.builder.zext(code.builder.bitcast(code.values[0], ir.IntType(mask.lanes)), ir.IntType(64))

    return types.uint64(mask), _lowering(write)


@_function_of_kernels
def first_bit(_: object, word: _Type) -> _Type:
    """The place of the lowest bit that is set."""
    return types.int64(types.uint64), _lowering(lambda code: code.builder.cttz(code.values[0], cgutils.false_bit))


@_function_of_kernels
def count_bits(_: object, word: _Type) -> _Type:
    return types.int64(types.uint64), _lowering(lambda code: code.builder.ctpop(code.values[0]))
