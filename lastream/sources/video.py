"""Video files, read as a player shows them. What could not be read is reported."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from lastream.sources import mp4
from lastream.sources.opencv import FrameClock, configure_opencv, fourcc_text
from lastream.sources.presentation import Presentation
from lastream.sources.source import Source, SourceSettings
from lastream.values.errors import SourceError
from lastream.values.frame import Frame

GREY_8, GREY_16 = "Y800", "Y1\x00\x10"  # FFmpeg's tags
TEXT_CODECS = {"ansi", "bint"}  # FFmpeg draws a text file as a film of a terminal
MOST_DAMAGED_FRAMES = 300  # in a row; OpenCV fails alike on a damaged frame and at the end
LEAST_SHARE_READ = 0.9  # of the header's frame count, which may be an estimate
MOST_FPS, LONGEST_S = 10_000, 1e10
MEDIA_INFO = """
import sys, pymediainfo
alone = {"File_TestContinuousFileNames": "0"}  # or 1.h264 would be joined to 2.h264
print(pymediainfo.MediaInfo.parse(sys.argv[1], encoding_errors="replace", mediainfo_options=alone).to_json())
"""


class VideoSource(Source):
    """Every readable frame, in order."""

    def __init__(self, path: Path, settings: SourceSettings) -> None:
        super().__init__(str(path), settings)
        self._header = header = _read_header(path, settings.open_timeout_s)
        configure_opencv()
        # Absolute, or FFmpeg takes a name such as 12:30.mkv for a protocol.
        self._capture = capture = cv2.VideoCapture(_text_path(path.absolute()), cv2.CAP_FFMPEG)
        rate, count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.frame_count = int(count) if 0 < count < 2**31 else None
        rates = (rate,) if self.frame_count else (settings.fps, header.fps, rate)  # FFmpeg gives a bare stream 25
        self.fps = next((fps for fps in (*rates, settings.fps) if fps and 0 < fps <= MOST_FPS), self.fps)
        pixels = fourcc_text(capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT))
        if pixels == GREY_16 or (pixels == GREY_8 and not header.is_interlaced):  # or OpenCV shifts one field
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        self._present = Presentation(capture, header.is_interlaced, self, header.is_mirrored)
        self._clock = FrameClock()  # only to find gaps: a file's frames are numbered as they come
        self._index, self._time_s, self._start_s, self._ended = -1, 0.0, 0.0, False
        is_text = fourcc_text(capture.get(cv2.CAP_PROP_FOURCC)) in TEXT_CODECS
        self._first = None if is_text else self._next_readable()
        if self._first is None:
            self.close()
            raise SourceError(f"Cannot read the video {path}: {_why_unreadable(path, header.overruns)}.")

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
        """A bare stream has no stamps, and nor have the last B-frames of an AVI. Those follow at the nominal rate."""
        stamp_s = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3
        stamp_s = stamp_s if abs(stamp_s) < LONGEST_S else 0.0  # some versions of OpenCV pass on FFmpeg's "none"
        if self._index < 0:
            self._start_s = stamp_s
        elif stamp_s - self._start_s > self._time_s:
            self._time_s = stamp_s - self._start_s
        else:
            self._time_s += (1 + damaged) / self.fps
        self._clock.tick(stamp_s)
        self._index += 1 + damaged
        return Frame(self._present(image), self._index, self._time_s, time.perf_counter_ns())

    def _report_missing(self) -> None:
        read, expected, header = self._index + 1, self.frame_count or 0, self._header
        # At a variable rate the count is far out, but the last frame's time still reaches the stated length.
        reached = max(read, round(self._time_s * self.fps) + 1)
        has_gaps = self._clock.index > self._index  # FFmpeg skips damage silently
        # A streamed file, or one with a phone's own data at its end, overruns too, but lacks no frame.
        if header.overruns and (reached < expected or (header.is_avi and read != expected)):
            of = f" of about {expected}" if expected > read else ""
            self.tell("truncated", f"The video {self.name} is truncated: it ends after {read}{of} frames.")
        elif read < expected and (header.is_avi or has_gaps or reached < LEAST_SHARE_READ * expected - self.fps):
            found = f"{read} frames could be read, and its header suggests {expected}"
            self.tell("gaps", f"The video {self.name} may be damaged, or was recorded with gaps: {found}.")


class _Header(NamedTuple):
    """What a file says about itself and OpenCV does not pass on."""

    is_mirrored: bool = False
    overruns: bool = False  # its container goes on past the end of the file
    is_avi: bool = False  # so its count of frames is exact
    is_interlaced: bool = False
    fps: float = 0.0


def _read_header(path: Path, timeout_s: float) -> _Header:
    """By MediaInfo, in a process of its own, as some damaged headers keep it going for ever. Then little is known."""
    try:
        with path.open("rb") as file:
            is_mirrored = mp4.is_mirrored(file)
        command = [sys.executable, "-P", "-c", MEDIA_INFO, _text_path(path.absolute())]
        answer = subprocess.run(command, capture_output=True, timeout=timeout_s, check=True).stdout
    except OSError as error:
        raise SourceError(f"Cannot read the video {path}: {error.strerror}.") from None
    except subprocess.SubprocessError:
        return _Header(is_mirrored)
    tracks = {track["track_type"]: track for track in reversed(json.loads(answer)["tracks"])}
    whole, video = tracks.get("General", {}), tracks.get("Video", {})
    is_interlaced, fps = video.get("scan_type", "Progressive") != "Progressive", float(video.get("frame_rate", 0))
    return _Header(is_mirrored, whole.get("istruncated") == "Yes", whole.get("format") == "AVI", is_interlaced, fps)


def _text_path(path: Path) -> str:
    """OpenCV takes a path only as UTF-8."""
    try:
        return str(path).encode().decode()
    except UnicodeError:
        raise SourceError(f"Cannot read the video {str(path)!a}: its name is not UTF-8. Rename it.") from None


def _why_unreadable(path: Path, cut_short: bool) -> str:
    if path.stat().st_size == 0:
        return "the file is empty"
    if cut_short:
        return "it is truncated, and no frame can be read from what is left"
    return "it is not a video, was never finished by its recorder, or uses a codec that OpenCV lacks"
