"""Reads a network camera over RTSP, and finds out why one cannot be opened."""

import socket
from urllib.parse import urlsplit

import cv2
import numpy as np

from lastream.sources.opencv import LiveVideoSource, configure_opencv
from lastream.sources.presentation import Presentation
from lastream.sources.source import SourceSettings, safe_name
from lastream.values.errors import SourceError

DEFAULT_PORTS = {"rtsp": 554, "rtsps": 322}
SETTINGS_RTSP_CANNOT_SET = {"width_px", "height_px", "fps", "pixel_format", "exposure_ms"}
PROBE_TIMEOUT_S = 1.0
MALFORMED = "the address is not rtsp://[USER:PASSWORD@]HOST[:PORT]/PATH. In a password, write / # ? as %2F %23 %3F"
REFUSED = "the user name or password is wrong, or the server has no stream at this path"
CAUSES_BY_STATUS = {
    b"401": "the server asks for a user name and password: rtsp://USER:PASSWORD@HOST/PATH",
    b"403": "the server forbids access",
    b"404": "the server has no stream at this path",
    b"200": "the server answers, but sends no video that OpenCV can decode",
}


class RtspSource(LiveVideoSource):
    has_lag = True

    def __init__(self, address: str, settings: SourceSettings) -> None:
        scheme, _, rest = address.strip().partition(":")
        self._address = f"{scheme.lower()}:{rest}"
        name = safe_name(self._address)
        if _endpoint(self._address) is None:
            raise SourceError(f"Cannot open {name}: {MALFORMED}.")
        super().__init__(name, settings, _connect(self._address, settings))
        if not self._capture.isOpened():
            raise SourceError(f"Cannot open {name}: {_why_unreachable(self._address)}.")
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        self.fps = rate if 0 < rate <= 1000 else self.fps  # a stream without a rate reports its 90 kHz clock
        self.backlog_frames = round(5 * self.fps)  # FFmpeg keeps the frames that it read to learn the format
        self._presentation = Presentation(self._capture, self)
        unused = settings.model_dump(include=SETTINGS_RTSP_CANNOT_SET, exclude_none=True)
        if unused:
            self.tell("setting ignored", f"RTSP cannot set {', '.join(unused)}: use the camera's own set-up page.")

    def reopen(self) -> "RtspSource":
        return RtspSource(self._address, self.settings)

    def _convert(self, data: np.ndarray) -> np.ndarray:
        return self._presentation(data)

    def _loss_message(self) -> str:
        return f"The stream {self.name} ended or broke off."


def _connect(address: str, settings: SourceSettings) -> cv2.VideoCapture:
    configure_opencv()
    options = {
        cv2.CAP_PROP_OPEN_TIMEOUT_MSEC: round(settings.open_timeout_s * 1e3),
        # This is longer than the watchdog waits. It only ends a read that the watchdog has already abandoned.
        cv2.CAP_PROP_READ_TIMEOUT_MSEC: round(max(settings.open_timeout_s, 2 * settings.stall_timeout_s) * 1e3),
        cv2.CAP_PROP_N_THREADS: 1,  # each further decoding thread holds back one frame
    }
    return cv2.VideoCapture(address, cv2.CAP_FFMPEG, [number for option in options.items() for number in option])


def _endpoint(address: str) -> tuple[str, int] | None:
    """Return the address's host and port, or None if it is malformed.

    That includes a password with an unescaped / # or ?, which would make the user's name pass for the host.
    """
    try:
        parts = urlsplit(address)
        port = parts.port or DEFAULT_PORTS[parts.scheme]
    except ValueError:
        return None
    has_cut_password = "@" in parts.path + parts.fragment and "@" not in parts.netloc
    return (parts.hostname, port) if parts.hostname and not has_cut_password else None


def _why_unreachable(address: str) -> str:
    """Find out why a stream did not open, which OpenCV does not say, by asking the server without the credentials."""
    parts = urlsplit(address)
    endpoint = _endpoint(address)
    assert endpoint is not None
    target = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
    try:
        with socket.create_connection(endpoint, PROBE_TIMEOUT_S) as connection:
            if parts.scheme == "rtsps":  # nothing is sent in the clear to a port that expects TLS
                return REFUSED
            connection.sendall(f"DESCRIBE {target} RTSP/1.0\r\nCSeq: 1\r\nAccept: application/sdp\r\n\r\n".encode())
            answer = connection.recv(64)
    except (socket.gaierror, UnicodeError):
        return "the host's name is unknown"
    except TimeoutError:
        return "the server does not answer"
    except OSError as error:
        return f"{error.strerror}. Check the host and port, and that the camera is on"
    if not answer.startswith(b"RTSP/"):
        return "what answers on this port is not an RTSP server"
    status = answer[9:12]
    if status == b"401" and parts.username:
        return REFUSED
    return CAUSES_BY_STATUS.get(status, f"the server answers with status {status.decode(errors='replace')}")
