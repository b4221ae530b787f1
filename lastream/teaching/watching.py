"""Gathers parts or triggered pictures from a stream, through a station, so that a camera is read as in a run."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from lastream.config import Config
from lastream.pipeline import Pipeline
from lastream.sources.simulated import SimulatedSource
from lastream.station.station import Station
from lastream.teaching.defaults import LIVE_PARTS, MAX_PARTS
from lastream.teaching.footage import Footage
from lastream.teaching.frontend import Frontend
from lastream.teaching.samples import SampleCollector
from lastream.teaching.triggered import TriggeredPictures
from lastream.values.errors import InputError
from lastream.values.wording import counted

Gatherer = TypeVar("Gatherer", SampleCollector, TriggeredPictures)


class WatchedStream(NamedTuple, Generic[Gatherer]):
    gatherer: Gatherer
    pipeline: Pipeline
    error: Exception | None  # why the stream was not read to its end


def watch_stream(
    footage: Footage, config: Config, parts: int | None, make_gatherer: Callable[[int], Gatherer], frontend: Frontend
) -> WatchedStream[Gatherer]:
    """Run the stream through a station until it ends, or has shown enough parts.

    `make_gatherer` gets the number of parts that are wanted, and returns the output that keeps what is seen.
    """
    source = footage.open(config)
    is_endless = source.live or isinstance(source, SimulatedSource)
    wanted = parts or (LIVE_PARTS if is_endless else MAX_PARTS)
    gatherer = make_gatherer(wanted)
    pipeline = Pipeline(gatherer.job)
    station = Station(source, pipeline, [gatherer], max_frames=footage.max_frames)
    if station.takes_triggers and not frontend.has_window:
        source.close()
        raise InputError("With no window, nothing can trigger this camera. Teach from a run made with --record.")
    goal = counted(wanted, "good part") if wanted < MAX_PARTS else "good parts"
    frontend.watch(station, source, footage.max_frames, goal, lambda: gatherer.has_enough)
    return WatchedStream(gatherer, pipeline, station.error)
