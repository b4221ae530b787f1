"""Libraries that only some users need, each behind an extra of the package."""

from importlib import import_module
from types import ModuleType

from lastream.errors import LastreamError


def require(module: str, extra: str) -> ModuleType:
    """The imported module. Raises LastreamError with the command that installs the extra."""
    try:
        return import_module(module)
    except ImportError as error:
        commands = f'`uv sync --inexact --extra {extra}` or `pip install ".[{extra}]"`'
        raise LastreamError(f"The extra '{extra}' is needed ({error}). In lastream's folder, run {commands}.") from None
