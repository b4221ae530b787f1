"""Where frames come from: cameras, streams, videos, folders and the simulated belt."""

from lastream.sources.opening import open_source
from lastream.sources.source import Source, SourceEvent, SourceSettings, safe_name

__all__ = ["Source", "SourceEvent", "SourceSettings", "open_source", "safe_name"]
