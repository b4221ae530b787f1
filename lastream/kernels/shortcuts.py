"""Speed-ups that use private parts of Numba. No other file does, and none of them changes a result.

Each one first tries its parts. If anything about them is not as expected, it gives the public way instead. That is why
they import late and catch every exception.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from types import BuiltinFunctionType
from typing import Any

import numba


def kernel_options() -> dict[str, bool]:
    """Kernels allocate nothing, so reference counting (_nrt) is off: it would cost more than many small steps do."""
    return _option("_nrt", "nrt", False) | _option("no_cfunc_wrapper", "no_cfunc_wrapper", True)


def step_options(is_inline: bool) -> dict[str, Any]:
    """Python never calls a step's machine code, so it needs none of its own."""
    options = _options_without_wrapper()
    if is_inline:  # other steps leave it unset, and so inherit it from the step that first calls them
        options |= _option("forceinline", "forceinline", True)
    compiler = _step_compiler()
    return options | {"pipeline_class": compiler} if compiler else options


def entry_point(dispatcher: Any) -> Callable[..., Any]:  # noqa: ANN401
    """The machine code of a dispatcher's one signature. To call it skips Numba's slow look at the argument types."""
    with suppress(Exception):
        (compiled,) = dispatcher.overloads.values()
        if isinstance(compiled.entry_point, BuiltinFunctionType):
            return compiled.entry_point
    return dispatcher


def load_without_the_compiler(dispatcher: Any) -> None:  # noqa: ANN401
    """Before it reads its cache, Numba imports all that it can compile, SciPy too, which takes a third of a start."""
    if "_nrt" not in kernel_options():
        return  # code that counts references needs the runtime that Numba sets up on the way
    with suppress(Exception):
        files = dispatcher._cache
        load_in_full = files.load_overload

        def load(*arguments: object, **keywords: object) -> object:
            with suppress(Exception):
                return files._load_overload(*arguments, **keywords)
            return load_in_full(*arguments, **keywords)

        files.load_overload = load


def _options_without_wrapper() -> dict[str, Any]:
    return kernel_options() | _option("no_cpython_wrapper", "no_cpython_wrapper", True)


@cache
def _option(name: str, flag: str, value: bool) -> dict[str, bool]:
    """The option, if Numba still takes it and sets that flag of its compiler by it."""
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
    """The compiler below, if a trial of two steps gives the right answer. Only a start that compiles gets here."""
    with suppress(Exception):
        compiler = _define_step_compiler()
        as_step = numba.njit(pipeline_class=compiler, **_options_without_wrapper())
        doubled = as_step(lambda x: 2 * x)
        odd = as_step(lambda x: doubled(x) + 1)
        if numba.njit(**kernel_options())(lambda x: odd(x))(20) == 41:
            return compiler
    return None


def _define_step_compiler() -> type:
    """It stops at LLVM's code. Numba would make machine code of each step, and again in every step above it."""
    from numba.core.codegen import JITCodeLibrary
    from numba.core.compiler import Compiler

    class StepLibrary(JITCodeLibrary):
        def _optimize_functions(self, module: Any) -> None:  # noqa: ANN401
            module.data_layout = self._codegen._data_layout
            for function in module.functions:
                if not function.is_declaration:  # Numba sets up LLVM's passes for those too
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
            key = object().__sizeof__  # any new built-in method will do, where that of the machine code would stand
            context.insert_user_function(key, result.fndesc, [result.library])
            return result._replace(entry_point=key)

    return StepCompiler
