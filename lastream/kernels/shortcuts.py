"""Speed-ups that use private parts of Numba. No other file uses those, and no speed-up changes a result.

Each one first tests the private parts that it needs, and falls back on Numba's public interface if they have changed.
That is why they import late and catch every exception.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from types import BuiltinFunctionType, CodeType
from typing import Any

import llvmlite.binding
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
    return options | _compiler_options()["step"]


def quick_compiler_options() -> dict[str, type]:
    """Return the option that compiles a kernel sooner. It sets up the compiler, so do not ask for it just to load."""
    return _compiler_options()["kernel"]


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
                compiled = function_cache._load_overload(*arguments, **keywords)
                # Numba keeps the intermediate code too, to link it into callers, but no caller sees this dispatcher.
                compiled.library._shared_module = None
                return compiled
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
def _compiler_options() -> dict[str, dict[str, type]]:
    """Return the options that choose our compilers for a "kernel" and a "step", unless they fail a small trial."""
    with suppress(Exception):
        kernel_compiler = _define_kernel_compiler()
        step_compiler = _define_step_compiler(kernel_compiler)
        as_step = numba.njit(pipeline_class=step_compiler, **_options_without_wrapper())
        doubled = as_step(lambda x: 2 * x)
        odd = as_step(lambda x: doubled(x) + 1)
        trial_kernel = numba.njit(pipeline_class=kernel_compiler, **kernel_options())(lambda x: odd(x))
        if trial_kernel(20) == 41:
            return {"kernel": {"pipeline_class": kernel_compiler}, "step": {"pipeline_class": step_compiler}}
    return {"kernel": {}, "step": {}}


def _define_kernel_compiler() -> type:
    """Define a compiler that makes the same code as Numba's own, but skips work that is repeated or has no effect."""
    from numba.core.compiler import Compiler
    from numba.core.typed_passes import NopythonRewrites
    from numba.core.untyped_passes import InlineClosureLikes

    # What `min` and its like compile to depends on whether their caller is inlined, so there is a table for each case.
    resolved_calls: dict[bool, dict[object, Any]] = defaultdict(dict)

    class KernelCompiler(Compiler):
        def define_pipelines(self) -> list[Any]:
            needless = {NopythonRewrites}  # it fuses expressions that allocate arrays
            if not any(isinstance(constant, CodeType) for constant in self.state.func_id.code.co_consts):
                needless.add(InlineClosureLikes)  # there is no inner function to inline
            (pipeline,) = super().define_pipelines()
            pipeline.passes = [(stage, text) for stage, text in pipeline.passes if stage not in needless]
            return [pipeline]

        def compile_extra(self, function: Callable[..., Any]) -> Any:  # noqa: ANN401
            with _resolving_calls_once(resolved_calls[self.state.flags.forceinline]):
                return super().compile_extra(function)

    return KernelCompiler


@contextmanager
def _resolving_calls_once(resolved: dict[object, Any]) -> Iterator[None]:
    """Within this block, Numba keeps in `resolved` what each operator or built-in function does with given types.

    Otherwise it tries all forms of `+` again for each `+` in the source, several times over. Enter this only while
    compiling: Numba then holds its compiler lock, so that no other thread sees the changed method.
    """
    function_type: Any = numba.types.BaseFunction
    outer_method = function_type.get_call_type  # an outer block's, if this is a step that its caller needs
    resolve = inspect.unwrap(outer_method)

    @wraps(resolve)
    def resolve_once(function: Any, context: object, arguments: Any, keywords: Any) -> object:  # noqa: ANN401
        call = (function, tuple(arguments), tuple(dict(keywords).items()))
        if call not in resolved:
            signature = resolve(function, context, arguments, keywords)
            resolved[call] = (signature, function._impl_keys[signature.args])
        signature, implementation = resolved[call]
        function._impl_keys[signature.args] = implementation  # Numba reads this when it generates the code
        return signature

    function_type.get_call_type = resolve_once
    try:
        yield
    finally:
        function_type.get_call_type = outer_method


def _define_step_compiler(kernel_compiler: type) -> type:
    """Define a compiler that stops at LLVM's intermediate code, which the kernel then links in.

    Numba's own would make machine code for each step, and again in every step that calls it.
    """
    step_library = _define_step_library()

    class StepCompiler(kernel_compiler):
        def compile_extra(self, function: Callable[..., Any]) -> Any:  # noqa: ANN401
            context = self.state.targetctx
            self.state.flags.no_compile = True
            self.state.library = step_library(context.codegen(), function.__qualname__)
            result = super().compile_extra(function)
            # Numba looks a function up by its entry point. A step has none, so any unique built-in method stands in.
            key = object().__sizeof__
            context.insert_user_function(key, result.fndesc, [result.library])
            return result._replace(entry_point=key)

    return StepCompiler


def _define_step_library() -> type:
    """Define the holder of a step's intermediate code. It is linked with what it calls only when a kernel needs it."""
    from numba.core.codegen import JITCodeLibrary

    if not hasattr(JITCodeLibrary, "_get_module_for_linking"):
        raise NotImplementedError("a step's callees would be left out, and the trial would crash")

    class StepLibrary(JITCodeLibrary):
        def finalize(self) -> None:
            self._finalized = True

        def _get_module_for_linking(self) -> object:
            return _linked_module(self)

    return StepLibrary


def _linked_module(step_library: Any) -> object:  # noqa: ANN401
    """Return a step's intermediate code together with that of all that it calls, directly or not."""
    steps = [step_library]
    numba_helpers: list[Any] = []
    for caller in steps:  # the list grows as callees are found
        for library in caller._linking_libraries:
            found = steps if type(library) is type(step_library) else numba_helpers
            if library not in found:
                found.append(library)
    module = step_library._final_module.clone()
    for library in steps[1:]:
        module.link_in(library._final_module, preserve=True)
    for library in numba_helpers:  # last, as LLVM takes from these only what the module calls so far
        module.link_in(library._get_module_for_linking(), preserve=True)
    for function in module.functions:
        if not function.is_declaration and function.linkage == llvmlite.binding.Linkage.external:
            function.linkage = "linkonce_odr"  # the kernel's other steps may bring the same function
    return module
