"""Gets the machine code of one function for one set of argument types, from the cache or from Numba."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numba

from lastream.kernels import cache, shortcuts
from lastream.kernels.arguments import type_of
from lastream.kernels.cache_key import cache_key

_listeners: ContextVar[tuple[Callable[[], None], ...]] = ContextVar("listeners", default=())
_setting_cache_dir = threading.Lock()


@contextmanager
def notifying(on_compile: Callable[[], None] | None) -> Iterator[None]:
    """Within this block, call `on_compile` once, before the first compilation on this thread."""
    pending = [on_compile] if on_compile else []

    def notify() -> None:
        while pending:
            pending.pop()()

    token = _listeners.set((*_listeners.get(), notify))
    try:
        yield
    finally:
        _listeners.reset(token)


def first_call(
    function: Callable[..., Any], options: dict[str, Any], arguments: tuple[object, ...]
) -> tuple[Callable[..., Any], object]:
    """Load or compile the function by calling it. Return the callable for later calls, and this call's result.

    That callable may not check its arguments, so the caller must make sure that they have the same types.
    """
    options = options | shortcuts.kernel_options()
    entry = cache.entry(cache_key(function, options, type_of(arguments)))
    if entry and entry.is_intact() and (dispatcher := _caching_dispatcher(function, options, entry.folder)):
        entry.note_use()
        shortcuts.load_without_the_compiler(dispatcher)
        result = _call_despite_cache_error(dispatcher, arguments)
    else:
        _notify_listeners()
        dispatcher, result = _compile(function, options | shortcuts.quick_compiler_options(), arguments, entry)
    return shortcuts.entry_point(dispatcher), result


def _compile(
    function: Callable[..., Any], options: dict[str, Any], arguments: tuple[object, ...], entry: cache.Entry | None
) -> tuple[Callable[..., Any], object]:
    """Compile the function by calling it, and cache it if possible. Return Numba's dispatcher and the call's result."""
    dispatcher = _caching_dispatcher(function, options, entry.folder) if entry else None
    if entry is None or dispatcher is None:
        dispatcher = numba.njit(**options)(function)
        return dispatcher, dispatcher(*arguments)
    entry.clear()
    cache.remove_unused()
    result = _call_despite_cache_error(dispatcher, arguments)
    entry.write_checksum()
    return dispatcher, result


def _call_despite_cache_error(dispatcher: Callable[..., Any], arguments: tuple[object, ...]) -> object:
    try:
        return dispatcher(*arguments)
    except OSError:  # Numba could not save the code, as on a full disk, but it still has the code in memory
        return dispatcher(*arguments)


def _notify_listeners() -> None:
    for listener in _listeners.get():
        listener()


def _caching_dispatcher(function: Callable[..., Any], options: dict[str, Any], folder: Path) -> Any:  # noqa: ANN401
    """Return a Numba dispatcher that caches in this folder, or None unless Numba confirms that it uses the folder.

    In any other folder, Numba could find stale or damaged code.
    """
    with _setting_cache_dir, suppress(AttributeError, RuntimeError, TypeError):
        original_cache_dir = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(folder)  # read once, as the function is decorated
        try:
            dispatcher = numba.njit(cache=True, **options)(function)
        finally:
            numba.config.CACHE_DIR = original_cache_dir
        if Path(dispatcher.stats.cache_path).is_relative_to(folder):
            return dispatcher
    return None
