"""Video files, read as a player shows them. What could not be read is reported."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import cv2

from lastream.sources import mp4
from lastream.sources.opencv import FrameClock, configure_opencv, fourcc_text
from lastream.sources.presentation import Presentation
from lastream.sources.source import DEFAULT_FPS, Source, SourceSettings
from lastream.values.errors import SourceError
from lastream.values.frame import Frame

GREY_8, GREY_16 = "Y800", "Y1\x00\x10"  # FFmpeg's FOURCCs for grey pixels
TEXT_CODECS = {"ansi", "bint"}  # FFmpeg opens a plain text file too, and renders it as a video
MAX_DAMAGED_FRAMES = 300  # in a row; OpenCV fails alike on a damaged frame and at the end
MIN_SHARE_READ = 0.9  # of the header's frame count, which may be an estimate
MAX_FPS = 10_000  # a header that gives a higher rate is not believed
MAX_TIMESTAMP_S = 1e10  # some versions of OpenCV pass on FFmpeg's code for "no timestamp" as a huge number
MEDIA_INFO_SCRIPT = """
import sys, pymediainfo
alone = {"File_TestContinuousFileNames": "0"}  # or 1.h264 would be joined to 2.h264
print(pymediainfo.MediaInfo.parse(sys.argv[1], encoding_errors="replace", mediainfo_options=alone).to_json())
"""


class VideoSource(Source):
    """Gives every readable frame of a video file, in order."""

    def __init__(self, path: Path, settings: SourceSettings) -> None:
        super().__init__(str(path), settings)
        self._header = _read_header(path, settings.open_timeout_s)
        configure_opencv()
        # The path is absolute, as FFmpeg would take a name such as 12:30.mkv for a protocol.
        self._capture = cv2.VideoCapture(_utf8_path(path.absolute()), cv2.CAP_FFMPEG)
        count = self._capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.frame_count = int(count) if 0 < count < 2**31 else None
        self.fps = self._nominal_fps()
        self._keep_grey_unconverted()
        self._presentation = Presentation(self._capture, self, self._header.is_interlaced, self._header.is_mirrored)
        self._clock = FrameClock()  # only to find gaps: a file's frames are numbered as they come
        self._index = -1
        self._time_s = 0.0
        self._first_stamp_s = 0.0
        self._has_ended = False
        is_text = fourcc_text(self._capture.get(cv2.CAP_PROP_FOURCC)) in TEXT_CODECS
        self._first_frame = None if is_text else self._next_readable()
        if self._first_frame is None:
            self.close()
            raise SourceError(f"Cannot read the video {path}: {_why_unreadable(path, self._header.is_truncated)}.")

    def read(self) -> Frame | None:
        if self._has_ended:
            return None
        frame = self._first_frame or self._next_readable()
        self._first_frame = None
        if frame is None:
            self._has_ended = True
            self._report_missing_frames()
        return frame

    def close(self) -> None:
        self._capture.release()

    def _nominal_fps(self) -> float:
        """Return the first believable rate. For a stream with no container, FFmpeg's is only its default of 25."""
        ffmpeg_fps = self._capture.get(cv2.CAP_PROP_FPS)
        candidates = [ffmpeg_fps, self.settings.fps]
        if not self.frame_count:
            candidates = [self.settings.fps, self._header.fps, ffmpeg_fps]
        return next((fps for fps in candidates if fps and 0 < fps <= MAX_FPS), DEFAULT_FPS)

    def _keep_grey_unconverted(self) -> None:
        """Turn off OpenCV's conversion to BGR. Interlaced 8-bit grey needs it, or OpenCV shifts one of the fields."""
        pixel_format = fourcc_text(self._capture.get(cv2.CAP_PROP_CODEC_PIXEL_FORMAT))
        if pixel_format == GREY_16 or (pixel_format == GREY_8 and not self._header.is_interlaced):
            self._capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)

    def _next_readable(self) -> Frame | None:
        for skipped in range(MAX_DAMAGED_FRAMES):
            was_read, image = self._capture.read()
            if was_read:
                if skipped:
                    where = f"from frame {self._index + 1}"
                    self.tell("skipped", f"The video {self.name} is damaged: {skipped} frame(s) left out {where}.")
                self._advance(skipped)
                return Frame(self._presentation(image), self._index, self._time_s, time.perf_counter_ns())
        return None

    def _advance(self, skipped: int) -> None:
        """Move the index and the time on to the frame that was just read, after `skipped` damaged ones."""
        stamp_s = self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1e3
        stamp_s = stamp_s if abs(stamp_s) < MAX_TIMESTAMP_S else 0.0
        if self._index < 0:
            self._first_stamp_s = stamp_s
        elif stamp_s - self._first_stamp_s > self._time_s:
            self._time_s = stamp_s - self._first_stamp_s
        else:  # a stream with no container has no timestamps, and nor have the last B-frames of an AVI
            self._time_s += (1 + skipped) / self.fps
        self._clock.tick(stamp_s)
        self._index += 1 + skipped

    def _report_missing_frames(self) -> None:
        """At the end of the file, compare what was read with what the header promised."""
        header = self._header
        read = self._index + 1
        expected = self.frame_count or 0
        # At a variable rate the header's count is far out, but the last frame's time still reaches the stated length.
        reached = max(read, round(self._time_s * self.fps) + 1)
        has_gaps = self._clock.index > self._index  # FFmpeg skips damage silently
        ends_early = reached < MIN_SHARE_READ * expected - self.fps
        # MediaInfo also calls a streamed file truncated, or one with a phone's data at its end. Those lack no frame.
        if header.is_truncated and (reached < expected or (header.is_avi and read != expected)):
            of_expected = f" of about {expected}" if expected > read else ""
            self.tell("truncated", f"The video {self.name} is truncated: it ends after {read}{of_expected} frames.")
        elif read < expected and (header.is_avi or has_gaps or ends_early):
            found = f"{read} frames could be read, and its header suggests {expected}"
            self.tell("gaps", f"The video {self.name} may be damaged, or was recorded with gaps: {found}.")


class _Header(NamedTuple):
    """What a file says about itself and OpenCV does not pass on."""

    is_mirrored: bool = False
    is_truncated: bool = False  # its container claims more bytes than the file has
    is_avi: bool = False  # an AVI's frame count is exact, where other containers' may be an estimate
    is_interlaced: bool = False
    fps: float = 0.0


def _read_header(path: Path, timeout_s: float) -> _Header:
    """Read the header with MediaInfo. If that fails, only the mirroring is known.

    MediaInfo runs in a process of its own with a time limit, as some damaged headers keep it busy for ever.
    """
    try:
        with path.open("rb") as file:
            is_mirrored = mp4.is_mirrored(file)
        command = [sys.executable, "-P", "-c", MEDIA_INFO_SCRIPT, _utf8_path(path.absolute())]
        answer = subprocess.run(command, capture_output=True, timeout=timeout_s, check=True).stdout
    except OSError as error:
        raise SourceError(f"Cannot read the video {path}: {error.strerror}.") from None
    except subprocess.SubprocessError:
        return _Header(is_mirrored)
    first_tracks = {track["track_type"]: track for track in reversed(json.loads(answer)["tracks"])}
    container = first_tracks.get("General", {})
    video = first_tracks.get("Video", {})
    return _Header(
        is_mirrored,
        is_truncated=container.get("istruncated") == "Yes",
        is_avi=container.get("format") == "AVI",
        is_interlaced=video.get("scan_type", "Progressive") != "Progressive",
        fps=float(video.get("frame_rate", 0)),
    )


def _utf8_path(path: Path) -> str:
    """Return the path as text. Raises SourceError if it is not valid UTF-8, which OpenCV needs."""
    try:
        return str(path).encode().decode()
    except UnicodeError:
        raise SourceError(f"Cannot read the video {str(path)!a}: its name is not UTF-8. Rename it.") from None


def _why_unreadable(path: Path, is_truncated: bool) -> str:
    if path.stat().st_size == 0:
        return "the file is empty"
    if is_truncated:
        return "it is truncated, and no frame can be read from what is left"
    return "it is not a video, was never finished by its recorder, or uses a codec that OpenCV lacks"
