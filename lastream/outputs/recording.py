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
from lastream.outputs.quota_ledger import NO_QUOTA, FileKind, Storage
from lastream.outputs.segments import RAW_FOLDER, RAW_SUFFIX, pack
from lastream.outputs.table import SegmentedFile
from lastream.sources.opencv import configure_opencv
from lastream.system.files import require_free_space
from lastream.values.errors import OutputError

OVERLAY_FOLDER = "overlay"
JPEG_QUALITY = 80
# Above MAX_OVERLAY_FPS, drawing and encoding an overlay takes longer than the gap between frames, and delays the next
# result. So the video of a faster camera keeps only about THINNED_OVERLAY_FPS frames a second.
MAX_OVERLAY_FPS = 65
THINNED_OVERLAY_FPS = 30
MAX_BUFFERED_BYTES = 2_000_000  # more than FFmpeg holds back before it writes
AVI_HEADER_BYTES, AVI_FRAME_BYTES = 6000, 26  # what an AVI adds to its JPEGs: once, and for each frame
OVERLAY_QUEUE_SHARE = 0.25  # of record.queue_mb
MAX_HELD_BYTES = 1e9  # of the frames that are held in memory in case a reject follows
# With `record.around_s`, these events start no recording, as they say nothing about what is in the picture.
IGNORED_EVENT_KINDS = (
    "notice",
    "setting ignored",
    "output behind",
    "output failed",
    "quota",
    CLOCK_SET,
    "parts look oval",
)


class _Recorder(Output[FrameReport]):
    """Queues every frame or, with `record.around_s`, only those within that time of a reject or a fault."""

    unit = "frames"

    def __init__(self, settings: RecordSettings, queue_share: float) -> None:
        self._settings = settings
        self.capacity = self._queue_bytes = queue_share * settings.queue_mb * 1e6
        self._held: deque[FrameReport] = deque()
        self._record_until_s = -math.inf  # in the frames' own time
        self._trouble_pending = False  # a reject or a fault has come since the last frame

    def pick(self, message: Message) -> FrameReport | None:
        return message if isinstance(message, FrameReport) else None

    def pick_all(self, message: Message) -> Sequence[FrameReport]:
        around_s = self._settings.around_s
        if not around_s:
            return super().pick_all(message)
        if _is_reject_or_fault(message):
            self._trouble_pending = True
            return self._release_held()
        report = self.pick(message)
        if not report:
            return ()
        now_s = report.result.frame.time_s
        if self._trouble_pending:  # the time counts from this frame, which may come long after a camera's fault
            self._trouble_pending = False
            self._record_until_s = now_s + around_s
        if now_s <= self._record_until_s:
            return (report,)
        self._hold(report, since_s=now_s - around_s)
        return ()

    def size(self, item: FrameReport) -> int:
        return item.result.frame.image.nbytes

    def _hold(self, report: FrameReport, since_s: float) -> None:
        """Keep the frame in memory, and drop the held frames that are older than `since_s` or do not fit."""
        held = self._held
        held.append(report)
        max_frames = MAX_HELD_BYTES / self.size(report)
        while held and (held[0].result.frame.time_s < since_s or len(held) > max_frames):
            held.popleft()

    def _release_held(self) -> Sequence[FrameReport]:
        held, self._held = self._held, deque()
        # These frames are in memory already, so the queue grows to take them.
        self.capacity = max(self.capacity, self._queue_bytes + sum(map(self.size, held)))
        return held


def _is_reject_or_fault(message: Message) -> bool:
    if isinstance(message, PartReport):
        return message.part.crossed and bool(message.part.reasons)
    if isinstance(message, TriggerReport):
        return bool(message.trigger.reasons)
    return isinstance(message, Event) and not message.is_good_news and message.kind not in IGNORED_EVENT_KINDS


class RawFrames(_Recorder):
    """Saves the exact frames for a replay, in the format of segments.py."""

    name = "raw frames"

    def __init__(self, run_folder: Path, settings: RecordSettings, storage: Storage = NO_QUOTA) -> None:
        super().__init__(settings, queue_share=1.0)
        self._folder = run_folder / RAW_FOLDER
        self._folder.mkdir()
        limit_bytes = min(settings.segment_mb * 1e6, storage.segment_bytes(FileKind.VIDEO))
        self._segments = SegmentedFile(storage, FileKind.VIDEO, limit_bytes)

    def write(self, item: FrameReport) -> None:
        require_free_space(self._folder, self._settings.min_free_mb)
        frame = item.result.frame
        record = pack(frame)
        self._segments.append(lambda: self._folder / f"{frame.index:010}{RAW_SUFFIX}", *record)
        if file := self._segments.file:  # letting the system's page cache grow would cost more than the write itself
            file.drop_from_cache()

    def close(self) -> None:
        self._segments.close()


class OverlayVideo(_Recorder):
    """Saves the overlay as Motion JPEG in AVI, a format that stays playable after a kill."""

    name = "overlay video"

    def __init__(
        self, run_folder: Path, settings: RecordSettings, fps: float, title: str, storage: Storage = NO_QUOTA
    ) -> None:
        super().__init__(settings, OVERLAY_QUEUE_SHARE)
        default_every = 1 if fps <= MAX_OVERLAY_FPS else round(fps / THINNED_OVERLAY_FPS)
        every = settings.overlay_every or default_every
        self._fps = fps / every
        self._frame_cycle = cycle(range(every))
        self._storage = storage
        self._limit_bytes = min(settings.segment_mb * 1e6, storage.segment_bytes(FileKind.VIDEO))
        self._display = Display(title)
        configure_opencv()
        self._folder = run_folder.absolute() / OVERLAY_FOLDER  # FFmpeg would take a relative "a:b/" for a protocol
        self._folder.mkdir()
        self._segment: _VideoSegment | None = None

    def pick(self, message: Message) -> FrameReport | None:
        if not isinstance(message, FrameReport):
            return None
        is_kept = next(self._frame_cycle) == 0
        return message if is_kept else None

    def write(self, item: FrameReport) -> None:
        require_free_space(self._folder, self._settings.min_free_mb)
        picture = self._display.draw(item)
        item.stamp.mark_drawn()
        _, jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
        if self._segment and not self._segment.can_take(picture.shape, self._limit_bytes - jpeg.size):
            self.close()
        if not self._segment:
            self._segment = self._open_segment(item.result.frame.index, picture.shape, jpeg.size)
        self._segment.add(jpeg)

    def close(self) -> None:
        segment, self._segment = self._segment, None
        self._storage.close_file(segment)

    def _open_segment(self, frame: int, shape: tuple[int, ...], first_bytes: int) -> "_VideoSegment":
        path = self._folder / f"{frame:010}.avi"
        self._storage.claim(path, FileKind.VIDEO, max(self._limit_bytes, AVI_HEADER_BYTES + first_bytes), b"RIFF")
        try:
            segment = _VideoSegment(path, shape, self._fps)
        except OutputError:
            self._storage.release(path)
            raise
        self._storage.opened(path)
        return segment


class _VideoSegment:
    """One AVI file. FFmpeg only puts our JPEGs into it, because its own encoder takes twice as long.

    OpenCV reports no failed write, so a failure shows only in the file's size.
    """

    def __init__(self, path: Path, shape: tuple[int, ...], fps: float) -> None:
        self.path, self._shape = path, shape
        self._jpeg_totals = [0]  # the total size of the JPEGs after each frame
        codec = cv2.VideoWriter.fourcc(*"MJPG")
        no_encoding = [cv2.VIDEOWRITER_PROP_RAW_VIDEO, 1]
        self._writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, fps, (shape[1], shape[0]), no_encoding)
        if not self._writer.isOpened():
            raise OutputError(f"OpenCV could not create {path}")
        self._writer.set(cv2.VIDEOWRITER_PROP_KEY_FLAG, 1)

    def add(self, jpeg: np.ndarray) -> None:
        self._writer.write(jpeg.reshape(1, -1))
        self._jpeg_totals.append(self._jpeg_totals[-1] + jpeg.size)

    def can_take(self, shape: tuple[int, ...], max_bytes: float) -> bool:
        """Whether a frame of this shape can be added: the file is within `max_bytes`, and its writes reach the disk."""
        jpeg_bytes = self._jpeg_totals[-1]
        avi_bytes = AVI_HEADER_BYTES + AVI_FRAME_BYTES * len(self._jpeg_totals)
        if shape != self._shape or jpeg_bytes + avi_bytes > max_bytes:
            return False
        return jpeg_bytes < self._size_on_disk() + MAX_BUFFERED_BYTES

    def close(self) -> None:
        self._writer.release()
        lost_frames = len(self._jpeg_totals) - bisect_right(self._jpeg_totals, self._size_on_disk())
        if lost_frames:
            raise LateLossError(f"the end of {self.path.name} did not reach the disk, which may be full", lost_frames)

    def _size_on_disk(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0
