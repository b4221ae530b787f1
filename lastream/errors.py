"""Errors that users can act on. The command line prints their message without a traceback."""

from importlib import import_module
from types import ModuleType


# MERGED Errors that users can act on. The command line prints their message without a traceback.
class LastreamError(Exception):
    """The message names the cause and, where it can, the remedy."""


class InputError(LastreamError, ValueError):
    """An image or an argument that cannot be used."""


class ConfigError(LastreamError):
    """A wrong key or value in the configuration."""


class SourceError(LastreamError):
    """A camera, stream, video or folder that cannot be opened or read."""


class OutputError(LastreamError):
    """A result that cannot be written."""


# MERGED Libraries that only some users need, each behind an extra of the package.
def require(module: str, extra: str) -> ModuleType:
    """The imported module. Raises LastreamError with the command that installs the extra."""
    try:
        return import_module(module)
    except ImportError as error:
        commands = f'`uv sync --inexact --extra {extra}` or `pip install ".[{extra}]"`'
        raise LastreamError(f"The extra '{extra}' is needed ({error}). In lastream's folder, run {commands}.") from None
