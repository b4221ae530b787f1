"""Numba decorators: `kernel` for what Python calls, and `step` and `inline` for what kernels call.

This file and `compiling.py` need only Numba's public interface. The speed-ups that use its private parts are in
`shortcuts.py`.
"""

from collections.abc import Callable
from functools import cached_property, partial, update_wrapper, wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numba
from numba.extending import overload, typeof_impl

from lastream.kernels import compiling, guard, shortcuts
from lastream.kernels.arguments import ArgumentType, call_with_plain_arrays, type_of

# Kernels cast numbers for two reasons: to keep arithmetic in narrow types, and because Numba compiles a function again
# for each literal argument. In compiled code the results are plain numbers, so that is what the type checker is told.
if TYPE_CHECKING:
    boolean = bool
    float32 = float
    int16 = int
    int32 = int
    int64 = int
    uint8 = int
    uint16 = int
    uint32 = int
    uint64 = int
else:
    from numpy import bool_ as boolean  # noqa: F401
    from numpy import float32, int16, int32, int64, uint8, uint16, uint32, uint64  # noqa: F401

Function = TypeVar("Function", bound=Callable[..., Any])
Record = Any  # one element of a structured array; kernels get it by reference and read its fields as attributes

# There is no fast-math: with it, the last digits of a result would depend on the processor, and on whether a kernel
# came from the cache, so a replay would not be exact.
_OPTIONS = {"nogil": True, "error_model": "numpy"}
_RECENT_CALLS = 8  # how many sets of argument types a kernel keeps for its fast path; most only ever see one
_kernels: list["_Kernel"] = []


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: cached on disk, serial, with the GIL released.

    It takes numbers, arrays and tuples of them, by position, and allocates nothing. Every call's types are checked.
    New types compile it again, and an array that is strided or byte-swapped is passed as a plain copy. Both are
    slow, so the caller should keep to one set of types. Other kernels may call it too.
    """
    compiled = _Kernel(function)
    _kernels.append(compiled)
    recent = compiled.recent

    @wraps(function)
    def call(*arguments: object) -> object:
        for matches, pattern, run in recent:
            if matches(id(arguments), pattern):
                return run(*arguments)
        return call_with_plain_arrays(compiled.run, arguments)

    # When another kernel calls this one, Numba compiles the function itself in place of the wrapper.
    overload(call, jit_options=_OPTIONS | shortcuts.kernel_options(), strict=False)(lambda *_: function)
    return cast(Function, call)


def step(function: Function) -> Function:
    """Let kernels call a function. It is compiled and cached as part of them; from Python it runs as Python."""
    return cast(Function, _Step.of(function, is_inline=False))


def inline(function: Function) -> Function:
    """Like `step`, but the function is always inlined into its caller. Use it for those in inner loops."""
    return cast(Function, _Step.of(function, is_inline=True))


def signature_count() -> int:
    """Return how many specialisations of all kernels are loaded. A rise in mid-stream means a stall to load one."""
    return sum(len(compiled.specialisations) for compiled in _kernels)


def load(exercise: Callable[[], None], on_compile: Callable[[], None] | None = None) -> None:
    """Load kernels by calling `exercise`, which runs each once. `on_compile` is called if one is not in the cache."""
    with compiling.notifying(on_compile):
        exercise()


class _Kernel:
    """A function's machine code, for each set of argument types that it has been given."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self.specialisations: dict[ArgumentType, Callable[..., Any]] = {}
        self.recent: list[tuple[guard.Check, guard.Pattern, Callable[..., Any]]] = []

    def run(self, arguments: tuple[object, ...]) -> object:
        """Call the function by the slow path, which works out the types in Python, and note them for the fast path."""
        types = type_of(arguments)
        run = self.specialisations.get(types)
        if run is not None:
            result = run(*arguments)
        else:
            run, result = compiling.first_call(self._function, _OPTIONS, arguments)
            self.specialisations[types] = run
        matches = guard.compiled_check()
        pattern = guard.pattern_of(arguments)
        if matches and pattern is not None:
            self.recent[:] = [(matches, pattern, run), *self.recent[: _RECENT_CALLS - 1]]
        return result


class _Step(partial):
    """A function that kernels call. From Python it runs uncompiled, through `partial`; Numba sees `dispatcher`."""

    is_inline: bool

    @classmethod
    def of(cls, function: Callable[..., Any], is_inline: bool) -> "_Step":
        wrapped = cls(function)
        wrapped.is_inline = is_inline
        update_wrapper(wrapped, function)
        return wrapped

    @cached_property
    def dispatcher(self) -> Callable[..., Any]:
        """Numba's version of the function. It is made on first use, as a start from the cache needs none."""
        return numba.njit(**_OPTIONS, **shortcuts.step_options(self.is_inline))(self.func)


@typeof_impl.register(_Step)
def _type_of_step(wrapped: _Step, context: object) -> object:
    return typeof_impl(wrapped.dispatcher, context)
