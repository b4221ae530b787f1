"""What `--record` saves: the exact frames, and a video of the overlay. A full queue loses frames and counts them."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

from lastream.config.sections import RecordSettings
from lastream.outputs.clock import CLOCK_SET
from lastream.outputs.display import Display
from lastream.outputs.output import Event, FrameReport, LateLossError, Message, Output, PartReport, TriggerReport
from lastream.outputs.quota_ledger import NO_QUOTA, Kind, Storage
from lastream.outputs.segments import RAW_FOLDER, RAW_SUFFIX, pack
from lastream.outputs.table import Segments
from lastream.sources.opencv import configure_opencv
from lastream.system.files import require_free_space
from lastream.values.errors import OutputError

OVERLAY_FOLDER = "overlay"
JPEG_QUALITY = 80
# Drawing and coding an overlay outlasts the gap between the frames of a faster camera, and delays the next result.
MOST_OVERLAY_FPS, THINNED_OVERLAY_FPS = 65, 30
BUFFERED_BYTES = 2_000_000  # more than FFmpeg holds back before it writes
HEADER_BYTES, FRAME_BYTES = 6000, 26  # what an AVI adds to its JPEGs
QUEUE_SHARE = 0.25  # of record.queue_mb
MOST_HELD_BYTES = 1e9  # of the frames before a reject that may yet come
# Events that say nothing about what is in the picture.
NO_TROUBLE = ("notice", "setting ignored", "output behind", "output failed", "quota", CLOCK_SET, "parts look oval")


class _Recorder(Output[FrameReport]):
    """Takes every frame or, with `record.around_s`, holds the latest until a reject or a fault asks for them."""

    unit = "frames"

    def __init__(self, settings: RecordSettings, queue_share: float) -> None:
        self._settings = settings
        self.capacity = self._queue_bytes = queue_share * settings.queue_mb * 1e6
        self._held: deque[FrameReport] = deque()
        self._until_s, self._is_troubled = -math.inf, False

    def pick(self, message: Message) -> FrameReport | None:
        return message if isinstance(message, FrameReport) else None

    def pick_all(self, message: Message) -> Sequence[FrameReport]:
        if not (around_s := self._settings.around_s):
            return super().pick_all(message)
        if _is_trouble(message):
            held, self._held, self._is_troubled = self._held, deque(), True
            # They are in memory already, so they need no room in the queue.
            self.capacity = max(self.capacity, self._queue_bytes + sum(map(self.size, held)))
            return held
        if not (report := self.pick(message)):
            return ()
        now_s = report.result.frame.time_s
        if self._is_troubled:  # from the next frame, which after a camera's fault may be much later
            self._until_s, self._is_troubled = now_s + around_s, False
        if now_s <= self._until_s:
            return (report,)
        held = self._held
        held.append(report)
        while held and (
            held[0].result.frame.time_s < now_s - around_s or len(held) * self.size(report) > MOST_HELD_BYTES
        ):
            held.popleft()
        return ()

    def size(self, item: FrameReport) -> int:
        return item.result.frame.image.nbytes


def _is_trouble(message: Message) -> bool:
    if isinstance(message, PartReport):
        return message.part.crossed and bool(message.part.reasons)
    if isinstance(message, TriggerReport):
        return bool(message.trigger.reasons)
    return isinstance(message, Event) and not message.is_good_news and message.kind not in NO_TROUBLE


class RawFrames(_Recorder):
    name = "raw frames"

    def __init__(self, run_folder: Path, settings: RecordSettings, storage: Storage = NO_QUOTA) -> None:
        super().__init__(settings, 1.0)
        self._folder = run_folder / RAW_FOLDER
        self._folder.mkdir()
        limit_bytes = min(settings.segment_mb * 1e6, storage.segment_bytes(Kind.VIDEO))
        self._segments = Segments(storage, Kind.VIDEO, limit_bytes)

    def write(self, item: FrameReport) -> None:
        require_free_space(self._folder, self._settings.min_free_mb)
        frame = item.result.frame
        record = pack(frame)
        self._segments.append(lambda: self._folder / f"{frame.index:010}{RAW_SUFFIX}", *record)
        if file := self._segments.file:  # growing the system's page cache costs more than the copy itself
            file.drop_from_cache()

    def close(self) -> None:
        self._segments.close()


class OverlayVideo(_Recorder):
    """Motion JPEG in AVI, which stays playable after a kill."""

    name = "overlay video"

    def __init__(
        self, run_folder: Path, settings: RecordSettings, fps: float, title: str, storage: Storage = NO_QUOTA
    ) -> None:
        super().__init__(settings, QUEUE_SHARE)
        every = settings.overlay_every or (1 if fps <= MOST_OVERLAY_FPS else round(fps / THINNED_OVERLAY_FPS))
        self._fps, self._storage, self._turns = fps / every, storage, cycle(range(every))
        self._limit_bytes = min(settings.segment_mb * 1e6, storage.segment_bytes(Kind.VIDEO))
        self._display = Display(title)
        configure_opencv()
        self._folder = run_folder.absolute() / OVERLAY_FOLDER  # FFmpeg would take a relative "a:b/" for a protocol
        self._folder.mkdir()
        self._segment: _VideoSegment | None = None

    def pick(self, message: Message) -> FrameReport | None:
        return message if isinstance(message, FrameReport) and next(self._turns) == 0 else None

    def write(self, item: FrameReport) -> None:
        require_free_space(self._folder, self._settings.min_free_mb)
        picture = self._display.draw(item)
        item.stamp.mark_drawn()
        _, jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        if self._segment and not self._segment.takes(picture.shape, self._limit_bytes - jpeg.size):
            self.close()
        self._segment = self._segment or self._begin(item.result.frame.index, picture.shape, jpeg.size)
        self._segment.add(jpeg)

    def close(self) -> None:
        segment, self._segment = self._segment, None
        self._storage.close_file(segment)

    def _begin(self, frame: int, shape: tuple[int, ...], first_bytes: int) -> "_VideoSegment":
        path = self._folder / f"{frame:010}.avi"
        self._storage.claim(path, Kind.VIDEO, max(self._limit_bytes, HEADER_BYTES + first_bytes), b"RIFF")
        try:
            segment = _VideoSegment(path, shape, self._fps)
        except OutputError:
            self._storage.release(path)
            raise
        self._storage.opened(path)
        return segment


class _VideoSegment:
    """FFmpeg only packs the JPEGs, as its own encoder takes twice as long. A failure shows only in the file's size."""

    def __init__(self, path: Path, shape: tuple[int, ...], fps: float) -> None:
        self.path, self._shape = path, shape
        self._ends = [0]  # the total size of the JPEGs after each frame
        codec, packing_only = cv2.VideoWriter.fourcc(*"MJPG"), [cv2.VIDEOWRITER_PROP_RAW_VIDEO, 1]
        self._writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, fps, (shape[1], shape[0]), packing_only)
        if not self._writer.isOpened():
            raise OutputError(f"OpenCV could not create {path}")
        self._writer.set(cv2.VIDEOWRITER_PROP_KEY_FLAG, 1)

    def add(self, jpeg: np.ndarray) -> None:
        self._writer.write(jpeg.reshape(1, -1))
        self._ends.append(self._ends[-1] + jpeg.size)

    def takes(self, shape: tuple[int, ...], most_bytes: float) -> bool:
        size, packing = self._ends[-1], HEADER_BYTES + FRAME_BYTES * len(self._ends)
        return shape == self._shape and size + packing <= most_bytes and size < self._size_on_disk() + BUFFERED_BYTES

    def close(self) -> None:
        self._writer.release()
        if lost := len(self._ends) - bisect_right(self._ends, self._size_on_disk()):
            raise LateLossError(f"the end of {self.path.name} did not reach the disk, which may be full", lost)

    def _size_on_disk(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0
