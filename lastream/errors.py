"""Errors that users can act on. The command line prints their message without a traceback."""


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
