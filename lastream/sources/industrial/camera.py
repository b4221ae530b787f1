"""An industrial camera as a source, whichever SDK drives it."""

import time
from collections.abc import Callable

from lastream.sources.industrial import features, gentl, pylon
from lastream.sources.industrial.device import (
    SUPPORTED_FORMATS,
    Device,
    Discovery,
    FoundCamera,
    Grab,
    NodeMap,
    PixelFormat,
    pixel_format,
)
from lastream.sources.industrial.features import RATE_FEATURES, read_back
from lastream.sources.opencv import MAX_INCOMPLETE_FRAMES
from lastream.sources.source import Shutter, Source, SourceSettings
from lastream.values.errors import SourceError
from lastream.values.frame import Frame

SDKS: dict[str, Callable[[], Discovery]] = {"genicam": gentl.discover, "pylon": pylon.discover}  # named as their extras
GRAB_WAIT_S = 0.1  # a read can be cancelled between two grabs
PRESENCE_CHECK_S = 0.4  # a silent camera is asked this often whether it is still there
RATE_TOLERANCE = 0.02  # a rate that falls short of the wanted one by a larger share is reported
TEST_ATTEMPTS = 3  # software triggers that are sent to get one whole test picture
NO_STREAM = "it answers, but sends no picture. Check the firewall, and the packet size against the network's MTU"
MAX_STRAY_PICTURES = 256  # more than can wait in a driver's buffers, or follow in a burst
NEVER_QUIET = (
    "it keeps sending pictures without a trigger. Set source.trigger, and check TriggerMode in source.features"
)
BURSTS = (
    "it gives several pictures for one trigger, and triggered mode needs one. "
    f"Set its frames per trigger, such as {' or '.join(features.BURST_COUNTS.values())}, to 1 in source.features"
)

SHORT_IDS = 1 << 16  # GigE Vision counts from 1 to 65535, and then from 1 again
MAX_ID_GAP = SHORT_IDS // 2  # a longer step between two frame IDs means that the counter was reset
CLOCK_SLACK_S = 1.0  # if the camera's clock gains more than this on ours between two frames, it was set


class IndustrialSource(Source):
    """A GenICam camera. Its name holds the serial even if the user gave none, so it never reopens another camera."""

    live = True
    noisy = True
    reuses_buffer = False  # decoding copies

    def __init__(self, spec: str, settings: SourceSettings) -> None:
        scheme, _, serial = spec.partition(":")
        scheme = scheme.strip().lower()
        serial = serial.strip()
        super().__init__(f"{scheme}:{serial}", settings)
        self._numbering = FrameNumbering()
        self._started = False
        self._closed = False
        self._trigger_due_s: float | None = None  # the time of the next software trigger, while we send them at `fps`
        self._shutter: Shutter | None = None
        try:
            self._device = self._open(scheme, serial)
            try:
                self._format = self._set_up()
            except BaseException:
                self.close()
                raise
        except SourceError as error:
            raise SourceError(f"Cannot open {self.name.rstrip(':')}: {str(error).rstrip('.')}.") from None

    def read(self) -> Frame | None:
        try:
            if not self._started:  # started on opening, it would queue up old frames until the first read
                self._device.start()
                if self.triggered:
                    self._test_stream()
                self._started = True
                self.last_answer_s = time.perf_counter()
            return self._next_whole_frame()
        except SourceError as error:
            raise SourceError(f"{self.name} is lost: {error}.") from None

    def reopen(self) -> "IndustrialSource":
        return IndustrialSource(self.name, self.settings)

    def arm(self, shutter: Shutter) -> None:
        self._shutter = shutter
        if self._trigger_due_s is not None:
            self.triggered = self.on_request = True
            self._trigger_due_s = None

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._device.close()

    def _open(self, scheme: str, serial: str) -> Device:
        discovery = SDKS[scheme]()
        serials = sorted({camera.serial for camera in discovery.cameras})
        if not serials or (serial and serial not in serials):
            cause = f"no camera has that serial. There are {', '.join(serials)}." if serials else "no camera was found."
            raise SourceError(" ".join([cause, *discovery.problems]))
        chosen = serial or serials[0]
        self.name = f"{scheme}:{chosen}"
        if not serial and len(serials) > 1:
            others = ", ".join(serials[1:])
            self.tell("notice", f"Using {self.name}. To choose another camera, give its serial: {others}.")
        return _open_any([camera for camera in discovery.cameras if camera.serial == chosen])

    def _set_up(self) -> PixelFormat:
        """Apply the settings, read them back, and return the pixel format that the camera then has."""
        settings = self.settings
        if settings.pixel_format:
            self._supported_format(settings.pixel_format)  # raises before anything is written to the camera
        self._apply(self._device, features.plan(self._device, settings))
        if self._device.stream:
            self._apply(self._device.stream, features.plan_stream(settings))
        elif settings.stream_features:
            self.tell("setting ignored", f"{self.name} ignored stream_features: its driver has none.")
        self._apply(self._device, features.plan_rate(self._device, settings))
        self.read_back = read_back(self._device)
        self._read_rate_and_trigger()
        for group in settings.features:
            self.read_back |= {name: self._device.get(name) for name in group if self._device.readable(name)}
        decoder = self._supported_format(str(self.read_back["pixel_format"]))
        self.white_level = (1 << decoder.bits) - 1
        return decoder

    def _apply(self, nodes: NodeMap, groups: list[features.Group]) -> None:
        for complaint in features.apply(nodes, groups):
            self.tell("setting ignored", f"{self.name} {complaint}")

    def _apply_exposure(self) -> None:
        self._apply(self._device, features.plan_exposure(self.settings))

    def _test_stream(self) -> None:
        """Take a test picture by software trigger, if the camera can. Raises SourceError if none gets through.

        A triggered camera may be silent for hours, so a blocked stream would otherwise go unnoticed.
        """
        trigger_source = str(self.read_back["trigger"])
        must_switch = trigger_source != "Software"
        feature = self._device.describe("TriggerSource")
        can_test = feature and "Software" in feature.choices and (feature.writable or not must_switch)
        if not can_test:
            if self._shutter:
                self._discard_pictures(self._picture_wait_s)
            return
        if must_switch:
            self._device.set("TriggerSource", "Software")
        try:
            self._discard_pictures(self._picture_wait_s)  # left from an earlier connection, or a pulse on the input
            unanswered = self._take_test_picture()
            extra_pictures = self._discard_pictures(self._picture_wait_s)
            if extra_pictures > unanswered and self._shutter:
                raise SourceError(BURSTS)
        finally:
            if must_switch:
                self._device.set("TriggerSource", trigger_source)

    def _take_test_picture(self) -> int:
        """Trigger until a whole picture comes. Return the number of triggers whose pictures may still come."""
        unanswered = 0
        for _ in range(TEST_ATTEMPTS):
            self._device.execute("TriggerSoftware")
            grab = self._device.grab(self._picture_wait_s + 4 * GRAB_WAIT_S)
            if grab is None:
                unanswered += 1
            elif grab.data is not None:
                return unanswered
        raise SourceError(NO_STREAM)

    @property
    def _picture_wait_s(self) -> float:
        """After this long without a picture, none is on its way."""
        exposure_ms = self.settings.exposure_ms or float(self.read_back.get("exposure_ms", 0))
        return exposure_ms / 1e3 + GRAB_WAIT_S

    def _discard_pictures(self, first_wait_s: float) -> int:
        """Throw pictures away until the camera is quiet, and return how many there were."""
        for count in range(MAX_STRAY_PICTURES):
            wait_s = self._picture_wait_s if count else first_wait_s
            if self.is_cancelled or not self._device.grab(wait_s):
                return count
        raise SourceError(NEVER_QUIET)

    def _trigger_on_request(self, shutter: Shutter) -> bool:
        """Wait briefly for a request, trigger the camera if one comes, and return whether it did.

        Pictures that wait in the buffers are thrown away first, as they would be taken for this trigger's.
        """
        is_requested = shutter.wait(GRAB_WAIT_S)
        if self._discard_pictures(0):
            self.tell("notice", f"{self.name} sent a picture that no trigger had asked for. It was thrown away.")
        if is_requested:
            self._device.trigger()
        return is_requested

    def _supported_format(self, name: str) -> PixelFormat:
        """Return the format with this name. Raises SourceError, with the usable formats, if it is unsupported."""
        if decoder := pixel_format(name):
            return decoder
        feature = self._device.describe("PixelFormat")
        usable = ", ".join(filter(pixel_format, feature.choices if feature else ()))
        remedy = f"Set source.pixel_format to one of {usable}" if usable else f"It must be {SUPPORTED_FORMATS}"
        raise SourceError(f"the pixel format {name} is not supported. {remedy}")

    def _read_rate_and_trigger(self) -> None:
        """Set `fps` and the kind of triggering from `read_back`, and report what the user may not expect."""
        wanted_fps = self.settings.fps
        trigger = str(self.read_back["trigger"])
        exposure_limit_fps = 1000 / (float(self.read_back.get("exposure_ms", 0)) or 1)
        self.fps = float(self.read_back.get("fps", 0)) or min(wanted_fps or self.fps, exposure_limit_fps)
        if trigger == "Software":  # no other program can send it while we hold the camera, so we must
            self.fps = min(self.fps, wanted_fps or self.fps)
            self._trigger_due_s = 0.0
        elif trigger != "off":
            self.triggered = True
            sets_trigger_mode = any("TriggerMode" in group for group in self.settings.features)
            if self.settings.trigger is None and not sets_trigger_mode:
                self.tell("notice", f"{self.name} waits for a trigger on {trigger}. `trigger: off` lets it run freely.")
        elif wanted_fps:
            accepted_fps = min(wanted_fps, self._device.number(*RATE_FEATURES) or 0)
            if self.fps < (1 - RATE_TOLERANCE) * accepted_fps:
                shortfall = f"adjusted fps: {wanted_fps:g}; it reaches {self.fps:g}"
                self.tell("setting ignored", f"{self.name} {shortfall}. Its exposure, region or link allows no more.")

    def _next_whole_frame(self) -> Frame | None:
        numbering = self._numbering
        for _ in range(MAX_INCOMPLETE_FRAMES):
            grab = self._wait_for_buffer()
            if grab is None:
                return None
            arrived_ns = time.perf_counter_ns()  # before decoding, which is part of the latency
            image = self._format.decode(grab)
            if image is not None:
                numbering.tick(grab.frame_id, grab.stamp_s, arrived_ns / 1e9)
                return Frame(image, numbering.index, numbering.time_s, arrived_ns, white_level=self.white_level)
            numbering.incomplete += 1
            if self._shutter and self.triggered and not self.is_cancelled:
                self._shutter.miss("its picture came incomplete")
        raise SourceError("it sends only incomplete frames. Check the cable and the packet size, or lower the rate")

    def _wait_for_buffer(self) -> Grab | None:
        """Wait for the next buffer, and send any triggers that are due. Return None if the read is cancelled.

        A station's watchdog gives up on a silent camera sooner. The timeout here is for commands that have no watchdog.
        """
        waiting_since_s = presence_checked_s = time.perf_counter()
        timeout_s = 2 * max(self.settings.open_timeout_s, self.settings.stall_timeout_s, 3 / self.fps)
        expects_frame = not self.triggered
        while not self.is_cancelled:
            self.apply_exposure_change()
            if self._shutter and self.on_request and not expects_frame:
                expects_frame = self._trigger_on_request(self._shutter)
                if expects_frame:
                    waiting_since_s = presence_checked_s = self.last_answer_s = time.perf_counter()
                    timeout_s = max(self.settings.stall_timeout_s, 3 / self.fps)
            else:
                wait_s = self._send_due_trigger()
                if grab := self._device.grab(wait_s):
                    return grab
            now_s = time.perf_counter()
            if now_s - presence_checked_s > PRESENCE_CHECK_S:
                self._device.check_present()
                self.last_answer_s = presence_checked_s = now_s
            if expects_frame and now_s - waiting_since_s > timeout_s:
                raise SourceError(f"it has given no frame for {timeout_s:g} s")
        return None

    def _send_due_trigger(self) -> float:
        """Send a software trigger if one is due. Returns how long to wait for a frame."""
        if self._trigger_due_s is None:
            return GRAB_WAIT_S
        now_s = time.perf_counter()
        period_s = 1 / self.fps
        if now_s >= self._trigger_due_s:
            self._device.trigger()
            is_late = now_s - self._trigger_due_s > period_s
            self._trigger_due_s = (now_s if is_late else self._trigger_due_s) + period_s
        return min(GRAB_WAIT_S, self._trigger_due_s - now_s)


class FrameNumbering:
    """Frame indices and times from a camera's frame IDs and timestamps.

    Without IDs, only incomplete frames count as lost. Without timestamps, the time of arrival is used.
    """

    def __init__(self) -> None:
        self.index = -1
        self.time_s = 0.0
        self.incomplete = 0  # since the last whole frame; their own IDs cannot be trusted
        self._id: int | None = None
        self._stamp_s: float | None = None
        self._arrived_s: float | None = None

    def tick(self, frame_id: int | None, stamp_s: float | None, arrived_s: float) -> None:
        """Move on to this whole frame."""
        self.index += max(self._step_to(frame_id), 1 + self.incomplete)
        if self._arrived_s is not None:
            waited_s = arrived_s - self._arrived_s
            stamped_s = stamp_s - self._stamp_s if stamp_s and self._stamp_s else 0.0
            self.time_s += stamped_s if 0 < stamped_s < waited_s + CLOCK_SLACK_S else waited_s
        self._id = frame_id
        self._stamp_s = stamp_s
        self._arrived_s = arrived_s
        self.incomplete = 0

    def _step_to(self, frame_id: int | None) -> int:
        """Return how many frames this ID is after the last, or 1 if that cannot be told."""
        if frame_id is None or self._id is None:
            return 1
        step = frame_id - self._id
        if step < 0 and self._id < SHORT_IDS:  # a 16-bit counter has wrapped round, mostly without passing through 0
            step += SHORT_IDS - 1 if frame_id > 0 else SHORT_IDS
        return step if 0 < step <= MAX_ID_GAP else 1


def _open_any(candidates: list[FoundCamera]) -> Device:
    """Open the camera through the first GenTL producer that can. A vendor's producer may refuse other makes."""
    for candidate in candidates:
        try:
            return candidate.open()
        except SourceError as error:
            reason = error
    raise SourceError(f"{reason}. Is another program using it?")
