"""Speed-ups that use private parts of Numba. No other file uses those, and no speed-up changes a result.

Each one first tests the private parts that it needs, and falls back on Numba's public interface if they have changed.
That is why they import late and catch every exception.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import BuiltinFunctionType
from typing import Any

import numba


def kernel_options() -> dict[str, bool]:
    """Return the private options for compiling a kernel.

    Kernels allocate nothing, so reference counting (_nrt) is off: it would cost more than many small steps do.
    """
    return _option_if_supported("_nrt", "nrt", False) | _option_if_supported(
        "no_cfunc_wrapper", "no_cfunc_wrapper", True
    )


def step_options(is_inline: bool) -> dict[str, Any]:
    """Return the private options for compiling a step. Python never calls a compiled step, so it needs no wrapper."""
    options = _options_without_wrapper()
    if is_inline:  # other steps leave it unset, and so inherit it from the step that first calls them
        options |= _option_if_supported("forceinline", "forceinline", True)
    compiler = _step_compiler()
    if compiler is not None:
        options["pipeline_class"] = compiler
    return options


def entry_point(dispatcher: Any) -> Callable[..., Any]:  # noqa: ANN401
    """Return the machine code of a dispatcher's only signature. Calling that skips Numba's slow check of the types."""
    with suppress(Exception):
        (compiled,) = dispatcher.overloads.values()
        if isinstance(compiled.entry_point, BuiltinFunctionType):
            return compiled.entry_point
    return dispatcher


def load_without_the_compiler(dispatcher: Any) -> None:  # noqa: ANN401
    """Make a dispatcher read its cache without setting up the compiler.

    Numba would first import everything that it can compile, SciPy too, which takes a third of the start-up time.
    """
    if "_nrt" not in kernel_options():
        return  # code that counts references needs the runtime that Numba sets up with the compiler
    with suppress(Exception):
        function_cache = dispatcher._cache
        load_with_compiler = function_cache.load_overload

        def load(*arguments: object, **keywords: object) -> object:
            with suppress(Exception):
                return function_cache._load_overload(*arguments, **keywords)
            return load_with_compiler(*arguments, **keywords)

        function_cache.load_overload = load


def _options_without_wrapper() -> dict[str, Any]:
    return kernel_options() | _option_if_supported("no_cpython_wrapper", "no_cpython_wrapper", True)


@cache
def _option_if_supported(name: str, flag: str, value: bool) -> dict[str, bool]:
    """Return {name: value} if Numba accepts that option and sets this compiler flag from it, or else {}."""
    with suppress(Exception):
        from numba.core.compiler import Flags
        from numba.core.registry import cpu_target

        flags = Flags()
        cpu_target.options.parse_as_flags(flags, {name: value})
        if getattr(flags, flag) is value:
            return {name: value}
    return {}


@cache
def _step_compiler() -> type | None:
    """Return the compiler for steps, or None if it fails a small trial. This runs only when a kernel must compile."""
    with suppress(Exception):
        compiler = _define_step_compiler()
        as_step = numba.njit(pipeline_class=compiler, **_options_without_wrapper())
        doubled = as_step(lambda x: 2 * x)
        odd = as_step(lambda x: doubled(x) + 1)
        trial_kernel = numba.njit(**kernel_options())(lambda x: odd(x))
        if trial_kernel(20) == 41:
            return compiler
    return None


def _define_step_compiler() -> type:
    """Define a compiler that stops at LLVM's intermediate code, which the kernel then links in.

    Numba's own would make machine code for each step, and again in every step that calls it.
    """
    from numba.core.codegen import JITCodeLibrary
    from numba.core.compiler import Compiler

    class StepLibrary(JITCodeLibrary):
        def _optimize_functions(self, module: Any) -> None:  # noqa: ANN401
            module.data_layout = self._codegen._data_layout
            for function in module.functions:
                if not function.is_declaration:  # Numba would also set up LLVM's passes for mere declarations
                    passes, builder = self._codegen._function_pass_manager()
                    passes.run(function, builder)

        def _optimize_final_module(self) -> None:
            pass

        def _finalize_final_module(self) -> None:
            self._finalized = True

    class StepCompiler(Compiler):
        def compile_extra(self, function: Callable[..., Any]) -> Any:  # noqa: ANN401
            context = self.state.targetctx
            self.state.flags.no_compile = True
            self.state.library = StepLibrary(context.codegen(), function.__qualname__)
            result = super().compile_extra(function)
            # Numba looks a function up by its entry point. A step has none, so any unique built-in method stands in.
            key = object().__sizeof__
            context.insert_user_function(key, result.fndesc, [result.library])
            return result._replace(entry_point=key)

    return StepCompiler
