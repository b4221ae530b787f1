"""Numba decorators and their cache: `kernel` for what Python calls, and `step` and `inline` below it."""

import hashlib
import pickle
import tempfile
import zlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numba
import platformdirs
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

# Kernels cast to keep arithmetic narrow, and because Numba compiles a function again for each literal
# argument. In compiled code these are plain numbers, so that is what the type checker is told.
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

_PACKAGE = Path(__file__).parents[1]
# Kernels allocate nothing, so Numba's reference counting (_nrt) is off: its atomic operations would cost more
# than many of the small steps. There is no fast-math: with it, the last digits of a result would depend on the
# processor, and on whether a kernel came from the cache, so a replay would not be exact.
_OPTIONS = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# All that a kernel may use outside its own package.
_SHARED_STEPS = ("kernels/jit.py", "kernels/simd.py", "values/geometry.py", "imaging", "detection")
_kernels: list[Any] = []


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: cached on disk, serial, with the GIL released."""
    folder = cache_folder()
    users_folder = numba.config.CACHE_DIR
    own = f"{folder}/{_sources_digest(*function.__module__.split('.')[1:2])}"
    numba.config.CACHE_DIR = own  # read once, as the function is decorated
    try:
        _kernels.append(numba.njit(cache=folder is not None, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = users_folder
    if folder:
        _kernels[-1]._cache.__class__, _kernels[-1]._cache._cache_file.__class__ = _LeanCache, _CheckedFiles
    return cast(Function, _kernels[-1])


def fixed_kernel(function: Function) -> Function:
    """A kernel that gets the same types in every call, as its caller owns the arrays. No kernel may call it.

    Numba takes longer to work out the types of tuples and records than such a kernel takes to run, so only the first
    call has that done. With bounds checks on, as in some of the tests, each call is held to those types.
    """
    compiled: Any = kernel(function)
    types = entry = None

    @wraps(function)
    def call(*arguments: object) -> object:
        nonlocal types, entry
        if entry is None or numba.config.BOUNDSCHECK:
            given = tuple(map(compiled.typeof_pyval, arguments))
            if given != (types := types or given):
                raise TypeError(f"{function.__name__} is fixed to {types}, but got {given}")
            entry = entry or compiled.compile(types)
        return entry(*arguments)

    return cast(Function, call)


def step(function: Function, **options: bool) -> Function:
    """Let kernels call a function. It is compiled and cached as part of them; to Python it stays what it was."""
    compiled = numba.njit(pipeline_class=_StepCompiler, no_cpython_wrapper=True, **_OPTIONS, **options)(function)
    vars(function).update(_numba_type_=compiled._numba_type_, compiled=compiled)  # the type refers to it only weakly
    return function


def inline(function: Function) -> Function:
    """A step that is always merged into its caller, as one in an inner loop should be."""
    return step(function, forceinline=True)


def signature_count() -> int:
    """How many specialisations are loaded. It must not grow in mid-stream."""
    return sum(len(compiled.signatures) for compiled in _kernels)


@cache
def cache_folder() -> Path | None:
    """A folder named after the kernels' sources, or None where the user's cache cannot be written.

    Numba notices a change only in a kernel's own file, and would run stale code after a change to a step. Each package
    has a subfolder named after its own sources, so that a change there does not recompile the detector.
    """
    folder = platformdirs.user_cache_path("lastream") / f"kernels-{_sources_digest(*_SHARED_STEPS)}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def load(exercise: Callable[[], None], on_compile: Callable[[], None] | None = None) -> None:
    """Load kernels by calling `exercise`, which runs each once. `on_compile` is called if one is not in the cache."""
    pending = [on_compile] if on_compile else []

    class CompileListener(numba.core.event.Listener):
        def on_start(self, event: object) -> None:
            while pending:
                pending.pop()()

        def on_end(self, event: object) -> None:
            pass

    with numba.core.event.install_listener("numba:compile", CompileListener()):
        exercise()


class _StepCompiler(Compiler):
    """Stops at LLVM's code. Numba would make machine code of each step, and again in every step above it."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:  # noqa: ANN401
        context, self.state.flags.no_compile = self.state.targetctx, True
        self.state.library = _StepLibrary(context.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        key = object().__sizeof__  # any new built-in method will do, where that of the machine code would stand
        context.insert_user_function(key, result.fndesc, [result.library])
        return result._replace(entry_point=key)


class _StepLibrary(JITCodeLibrary):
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


class _LeanCache(FunctionCache):
    """Numba would first import all that it can compile, SciPy too, which takes a third of a start."""

    def load_overload(self, signature: object, context: object) -> object:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
        return None


class _CheckedFiles(IndexDataCacheFile):
    """Numba's cache files, with a checksum: damaged machine code loads without an error, and then crashes.

    Numba takes OSError for a missing entry, and compiles it again.
    """

    def _save_data(self, name: str, data: object) -> None:
        pickled = self._dump(data)
        with self._open_for_write(self._data_path(name)) as file:
            file.write(zlib.crc32(pickled).to_bytes(4) + pickled)

    def _load_data(self, name: str) -> Any:  # noqa: ANN401
        stored = Path(self._data_path(name)).read_bytes()
        if len(stored) <= 4 or zlib.crc32(stored[4:]).to_bytes(4) != stored[:4]:
            raise OSError(f"{name} is damaged")
        return pickle.loads(stored[4:])

    def _save_index(self, overloads: object) -> None:
        self._save_data(self._index_name, (self._source_stamp, overloads))

    def _load_index(self) -> dict[object, str]:
        try:
            stamp, overloads = self._load_data(self._index_name)
        except OSError:
            return {}
        return overloads if stamp == self._source_stamp else {}


@cache
def _sources_digest(*names: str) -> str:
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK}".encode())
    for name in names:
        for path in [_PACKAGE / name] if name.endswith(".py") else sorted((_PACKAGE / name).rglob("*.py")):
            source = path.read_bytes()
            if b"lastream.kernels.jit import" in source or name.endswith(".py"):
                digest.update(source)
    return digest.hexdigest()[:16]
