"""Video files, and telling whether one is truncated or damaged."""

import time
from pathlib import Path
from typing import BinaryIO, Literal

import cv2
import numpy as np

from lastream.errors import SourceError
from lastream.frame import Frame
from lastream.sources.opencv import FrameClock, GreyFilter, configure_opencv, fourcc_text
from lastream.sources.source import Source, SourceSettings

MATROSKA = b"\x1a\x45\xdf\xa3"  # the first bytes of such a file
GREY_FORMATS = {"Y800", "Y1\x00\x10"}  # FFmpeg's tags for 8 and 16 bit grey
TEXT_CODECS = {"ansi", "bint"}  # FFmpeg draws a text file as a film of a terminal
MOST_DAMAGED_FRAMES = 300  # in a row; OpenCV fails alike on a damaged frame and at the end
LEAST_SHARE_READ = 0.9  # of the header's frame count, which may be an estimate


class VideoSource(Source):
    """Every readable frame, in order. What could not be read is reported."""

    def __init__(self, path: Path, settings: SourceSettings) -> None:
        super().__init__(str(path), settings)
        self._cut_short = _check_file(path)
        configure_opencv()
        # Absolute, or FFmpeg takes a name such as 12:30.mkv for a protocol.
        self._capture = capture = cv2.VideoCapture(_text_path(path.absolute()), cv2.CAP_FFMPEG)
        rate, count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.fps = rate if 0 < rate <= 10_000 else settings.fps or self.fps
        self.frame_count = int(count) if 0 < count < 2**31 else None
        if fourcc_text(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT)) in GREY_FORMATS:
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        self._to_grey = GreyFilter()
        self._clock = FrameClock()  # only to find gaps: a file's frames are numbered as they come
        self._counts_exactly = path.suffix.lower() == ".avi"
        self._index, self._time_s, self._start_s, self._ended = -1, 0.0, 0.0, False
        is_text = fourcc_text(capture.get(cv2.CAP_PROP_FOURCC)) in TEXT_CODECS
        self._first = None if is_text else self._next_readable()
        if self._first is None:
            self.close()
            raise SourceError(f"Cannot read the video {path}: {_why_unreadable(path, self._cut_short)}.")

    def read(self) -> Frame | None:
        first, self._first = self._first, None
        if self._ended:
            return None
        frame = first or self._next_readable()
        if frame is None:
            self._ended = True
            self._report_missing()
        return frame

    def close(self) -> None:
        self._capture.release()

    def _next_readable(self) -> Frame | None:
        for damaged in range(MOST_DAMAGED_FRAMES):
            was_read, image = self._capture.read()
            if was_read:
                if damaged:
                    where = f"from frame {self._index + 1}"
                    self.tell("skipped", f"The video {self.name} is damaged: {damaged} frame(s) left out {where}.")
                return self._frame(image, damaged)
        return None

    def _frame(self, image: np.ndarray, damaged: int) -> Frame:
        stamp_s = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3
        if self._index < 0:
            self._start_s = stamp_s
        self._clock.tick(stamp_s)
        self._index += 1 + damaged
        self._time_s = stamp_s - self._start_s
        return Frame(self._to_grey(image), self._index, self._time_s, time.perf_counter_ns())

    def _report_missing(self) -> None:
        read, expected = self._index + 1, self.frame_count or 0
        # At a variable rate the count is far out, but the last frame's time still reaches the stated length.
        ends_early = max(read, self._time_s * self.fps + 1) < LEAST_SHARE_READ * expected - self.fps
        has_gaps = self._clock.index > self._index  # FFmpeg skips damage silently
        if self._cut_short:
            of = f" of about {expected}" if expected > read else ""
            self.tell("truncated", f"The video {self.name} is truncated: it ends after {read}{of} frames.")
        elif read < expected and (self._counts_exactly or has_gaps or ends_early):
            found = f"{read} frames could be read, and its header suggests {expected}"
            self.tell("gaps", f"The video {self.name} may be damaged, or was recorded with gaps: {found}.")


def _text_path(path: Path) -> str:
    """OpenCV takes a path only as UTF-8."""
    try:
        return str(path).encode().decode()
    except UnicodeError:
        raise SourceError(f"Cannot read the video {str(path)!a}: its name is not UTF-8. Rename it.") from None


def _check_file(path: Path) -> bool:
    """Whether the file is cut short. Raises the system's reason if it cannot be read at all."""
    try:
        return _is_cut_short(path)
    except OSError as error:
        raise SourceError(f"Cannot read the video {path}: {error.strerror}.") from None


def _why_unreadable(path: Path, cut_short: bool) -> str:
    if path.stat().st_size == 0:
        return "the file is empty"
    if cut_short:
        return "it is truncated, and no frame can be read from what is left"
    return "it is not a video, was never finished by its recorder, or uses a codec that OpenCV lacks"


def _is_cut_short(path: Path) -> bool:
    """True for an AVI, MP4, MOV, Matroska or WebM file that is shorter than its container says.

    The frame count cannot tell this, since it is often an estimate.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        head = file.read(12)
        if head.startswith(b"RIFF"):
            return _riff_end(file, size) > size
        if head[4:8] == b"ftyp":
            return _mp4_end(file, size) > size
        return head.startswith(MATROSKA) and _matroska_end(file) > size


def _number(file: BinaryIO, offset: int, length: int, order: Literal["big", "little"] = "big") -> int:
    file.seek(offset)
    return int.from_bytes(file.read(length), order)


def _riff_end(file: BinaryIO, size: int) -> int:
    end = 0
    while end < size and _number(file, end, 4) == int.from_bytes(b"RIFF"):
        end += 8 + _number(file, end + 4, 4, "little")
    return end


def _mp4_end(file: BinaryIO, size: int) -> int:
    end = 0
    while end + 8 <= size:
        length = _number(file, end, 4)
        if not file.read(4).isalnum():  # not a box: some phones append data of their own
            break
        length = _number(file, end + 8, 8) if length == 1 else length
        if length < 8:  # the last box may run to the end of the file
            break
        end += length
    return end


def _matroska_end(file: BinaryIO) -> int:
    """The end of the second element, the segment; 0 where it was streamed and has no length."""
    end = 0
    for _ in range(2):
        width = 9 - _number(file, end + 4, 1).bit_length()
        unknown = (1 << 7 * width) - 1
        length = _number(file, end + 4, width) & unknown
        if length == unknown:
            return 0
        end += 4 + width + length
    return end
