"""Errors that users can act on. The command line prints their message without a traceback."""

from importlib import import_module
from types import ModuleType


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


def require(module: str, extra: str) -> ModuleType:
    """Import and return an optional library.

    If it is missing, raise LastreamError with the command that installs its extra.
    """
    try:
        return import_module(module)
    except ImportError as error:
        commands = f'`uv sync --inexact --extra {extra}` or `pip install ".[{extra}]"`'
        raise LastreamError(f"The extra '{extra}' is needed ({error}). In lastream's folder, run {commands}.") from None
