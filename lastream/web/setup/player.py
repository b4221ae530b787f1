"""Runs the feed through a pipeline for a long step, while the page watches and may stop it."""

import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import closing

from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.station.stills import parts_to_prove
from lastream.values.frame import Frame
from lastream.values.part import Part
from lastream.web.setup.draft import Draft
from lastream.web.setup.feed import Feed


class Player:
    """Plays the feed for one step at a time. Any thread may read it, or set `cancelled` to end the step early."""

    def __init__(self, feed: Feed, draft: Draft, is_stills: bool) -> None:
        self.feed = feed
        self._draft = draft
        self.is_stills = is_stills and bool(feed.stills)  # separate pictures, and not the frames of a belt
        self.cancelled = threading.Event()
        self.progress = ""
        self.showing: Result | None = None  # the latest result, while a step plays the feed
        self.warnings: list[str] = []  # from the last playing

    @property
    def is_triggered(self) -> bool:
        return self._draft.job.is_triggered

    @property
    def takes_snapshots(self) -> bool:
        """Whether the user must take each picture on the page: the job is triggered, but the camera runs freely."""
        return self.is_triggered and self.feed.is_live and not self.feed.waits_for_input

    def frames(self) -> Generator[Frame, None, None]:
        """Yield the feed's frames, and keep `progress` up to date."""
        total = f" of {self.feed.frame_count:,}" if self.feed.frame_count else ""
        for count, frame in enumerate(self.feed.frames(self.cancelled), 1):
            self.progress = f"Picture {count:,}{total}"
            yield frame

    def parts(self, pipeline: Pipeline, is_enough: Callable[[], bool]) -> Iterator[Part]:
        """Run the feed through the pipeline and yield each recorded part. `is_enough` is asked after every frame."""
        self.warnings = []
        counted = 0
        judge = pipeline.inspect if self.is_stills and not self.is_triggered else pipeline.step
        try:
            with closing(self.frames()) as frames:
                for frame in frames:
                    result = judge(frame)
                    self.showing = result
                    counted += sum(part.crossed for part in result.parts)
                    self.progress += f", {counted:,} parts"
                    self.warnings += [f"Warning: {notice.message}" for notice in result.notices]
                    yield from parts_to_prove(result) if self.is_stills else result.parts
                    if is_enough():
                        break
            yield from pipeline.finish()
        finally:
            self.showing = None
