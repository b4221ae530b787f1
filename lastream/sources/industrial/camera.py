"""An industrial camera as a source, whichever SDK drives it."""

import time
from collections.abc import Callable

from lastream.sources.industrial import features, gentl, pylon
from lastream.sources.industrial.device import (
    SUPPORTED,
    Device,
    Discovery,
    FoundCamera,
    Grab,
    NodeMap,
    PixelFormat,
    pixel_format,
)
from lastream.sources.industrial.features import RATE, read_back
from lastream.sources.opencv import MOST_INCOMPLETE_FRAMES
from lastream.sources.source import Shutter, Source, SourceSettings
from lastream.values.errors import SourceError
from lastream.values.frame import Frame

SDKS: dict[str, Callable[[], Discovery]] = {"genicam": gentl.discover, "pylon": pylon.discover}  # named as their extras
WAIT_S = 0.1  # for one grab; between grabs a read can be cancelled
PRESENCE_S = 0.4  # a silent camera is asked this often whether it is still there
RATE_TOLERANCE = 0.02
TEST_PICTURES = 3
NO_STREAM = "it answers, but sends no picture. Check the firewall, and the packet size against the network's MTU"
MOST_STRAY_PICTURES = 256  # more than wait in any buffers, or follow in a burst
NO_QUIET = "it keeps sending pictures without a trigger. Set source.trigger, and check TriggerMode in source.features"
BURSTS = (
    "it gives several pictures for one trigger, and triggered mode needs one. "
    f"Set its frames per trigger, such as {' or '.join(features.BURST_COUNTS.values())}, to 1 in source.features"
)

SHORT_IDS = 1 << 16  # GigE Vision counts from 1 to 65535, and then from 1 again
LONGEST_GAP = SHORT_IDS // 2  # a longer step means that the counter was reset
CLOCK_SLACK_S = 1.0  # if the camera's clock gains more than this on ours between two frames, it was set


class IndustrialSource(Source):
    """A GenICam camera. Its name holds the serial even if the user gave none, so it never reopens another camera."""

    live = True
    noisy = True
    reuses_buffer = False  # decoding copies

    def __init__(self, spec: str, settings: SourceSettings) -> None:
        scheme, _, serial = (word.strip() for word in spec.partition(":"))
        scheme = scheme.lower()
        super().__init__(f"{scheme}:{serial}", settings)
        self._numbering = FrameNumbering()
        self._started = self._closed = False
        self._trigger_due_s: float | None = None  # set if the camera waits for our own trigger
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
            if not self._started:  # not on opening, or old frames would queue up until the first read
                self._device.start()
                if self.triggered:
                    self._test_stream()
                self._started = True
                self.answered_s = time.perf_counter()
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
            there = f"no camera has that serial. There are {', '.join(serials)}." if serials else "no camera was found."
            raise SourceError(" ".join([there, *discovery.problems]))
        chosen = serial or serials[0]
        self.name = f"{scheme}:{chosen}"
        if not serial and len(serials) > 1:
            others = ", ".join(serials[1:])
            self.tell("notice", f"Using {self.name}. To choose another camera, give its serial: {others}.")
        return _open_any([camera for camera in discovery.cameras if camera.serial == chosen])

    def _set_up(self) -> PixelFormat:
        settings = self.settings
        if settings.pixel_format:
            self._decoder(settings.pixel_format)
        self._apply(self._device, features.plan(self._device, settings))
        if self._device.stream:
            self._apply(self._device.stream, features.plan_stream(settings))
        elif settings.stream_features:
            self.tell("setting ignored", f"{self.name} ignored stream_features: its driver has none.")
        self._apply(self._device, features.plan_rate(self._device, settings))
        self.read_back = read_back(self._device)
        self._adopt_timing()
        self.read_back |= {
            name: self._device.get(name) for group in settings.features for name in group if self._device.readable(name)
        }
        decoder = self._decoder(str(self.read_back["pixel_format"]))
        self.white_level = (1 << decoder.bits) - 1
        return decoder

    def _apply(self, nodes: NodeMap, groups: list[features.Group]) -> None:
        for complaint in features.apply(nodes, groups):
            self.tell("setting ignored", f"{self.name} {complaint}")

    def _apply_exposure(self) -> None:
        self._apply(self._device, features.plan_exposure(self.settings))

    def _test_stream(self) -> None:
        """Silence is no fault in a triggered camera, so it must first show that its pictures get through."""
        device, line = self._device, str(self.read_back["trigger"])
        sources = device.describe("TriggerSource")
        if not (sources and "Software" in sources.choices and (sources.writable or line == "Software")):
            if self._shutter:
                self._drain(self._quiet_s)
            return
        if line != "Software":
            device.set("TriggerSource", "Software")
        try:
            self._drain(self._quiet_s)  # of an earlier session, or of a pulse on the input
            unanswered = self._take_test_picture()
            if self._drain(self._quiet_s) > unanswered and self._shutter:
                raise SourceError(BURSTS)
        finally:
            if line != "Software":
                device.set("TriggerSource", line)

    def _take_test_picture(self) -> int:
        """Trigger until a whole picture comes. Gives the number of triggers whose pictures may yet come."""
        unanswered = 0
        for _ in range(TEST_PICTURES):
            self._device.execute("TriggerSoftware")
            grab = self._device.grab(self._quiet_s + 4 * WAIT_S)
            if grab is None:
                unanswered += 1
            elif grab.data is not None:
                return unanswered
        raise SourceError(NO_STREAM)

    @property
    def _quiet_s(self) -> float:
        """After this long without a picture, none is on its way."""
        exposure_ms = self.settings.exposure_ms or float(self.read_back.get("exposure_ms", 0))
        return exposure_ms / 1e3 + WAIT_S

    def _drain(self, first_wait_s: float) -> int:
        """Throw pictures away until the camera is quiet, and give their number."""
        for count in range(MOST_STRAY_PICTURES):
            if self.unwanted or not self._device.grab(self._quiet_s if count else first_wait_s):
                return count
        raise SourceError(NO_QUIET)

    def _trigger_on_request(self, shutter: Shutter) -> bool:
        """Gives whether a trigger was sent. It drops waiting pictures, which would be taken for the trigger's."""
        is_requested = shutter.wait(WAIT_S)
        if self._drain(0):
            self.tell("notice", f"{self.name} sent a picture that no trigger had asked for. It was thrown away.")
        if is_requested:
            self._device.trigger()
        return is_requested

    def _decoder(self, name: str) -> PixelFormat:
        if decoder := pixel_format(name):
            return decoder
        feature = self._device.describe("PixelFormat")
        usable = ", ".join(filter(pixel_format, feature.choices if feature else ()))
        remedy = f"Set source.pixel_format to one of {usable}" if usable else f"It must be {SUPPORTED}"
        raise SourceError(f"the pixel format {name} is not supported. {remedy}")

    def _adopt_timing(self) -> None:
        wanted, trigger = self.settings.fps, str(self.read_back["trigger"])
        exposure_fps = 1000 / (float(self.read_back.get("exposure_ms", 0)) or 1)
        self.fps = float(self.read_back.get("fps", 0)) or min(wanted or self.fps, exposure_fps)
        if trigger == "Software":  # nobody else can send it while we hold the camera
            self.fps = min(self.fps, wanted or self.fps)
            self._trigger_due_s = 0.0
        elif trigger != "off":
            self.triggered = True
            if self.settings.trigger is None and not any("TriggerMode" in group for group in self.settings.features):
                self.tell("notice", f"{self.name} waits for a trigger on {trigger}. `trigger: off` lets it run freely.")
        elif wanted and self.fps < (1 - RATE_TOLERANCE) * min(wanted, self._device.number(*RATE) or 0):
            cause = "Its exposure, region or link allows no more."
            self.tell("setting ignored", f"{self.name} adjusted fps: {wanted:g}; it reaches {self.fps:g}. {cause}")

    def _next_whole_frame(self) -> Frame | None:
        numbering = self._numbering
        for _ in range(MOST_INCOMPLETE_FRAMES):
            if (grab := self._wait_for_buffer()) is None:
                return None
            arrived_ns = time.perf_counter_ns()  # before decoding, which is part of the latency
            if (image := self._format.decode(grab)) is not None:
                numbering.tick(grab.frame_id, grab.stamp_s, arrived_ns / 1e9)
                return Frame(image, numbering.index, numbering.time_s, arrived_ns, white_level=self.white_level)
            numbering.incomplete += 1
            if self._shutter and self.triggered and not self.unwanted:
                self._shutter.miss("its picture came incomplete")
        raise SourceError("it sends only incomplete frames. Check the cable and the packet size, or lower the rate")

    def _wait_for_buffer(self) -> Grab | None:
        """A watchdog gives up on silence sooner. The limit here is for commands that read without one."""
        since_s = asked_s = time.perf_counter()
        patience_s = 2 * max(self.settings.open_timeout_s, self.settings.stall_timeout_s, 3 / self.fps)
        is_awaited = not self.triggered
        while not self.unwanted:
            self.follow_settings()
            if self._shutter and self.on_request and not is_awaited:
                if is_awaited := self._trigger_on_request(self._shutter):
                    since_s = asked_s = self.answered_s = time.perf_counter()
                    patience_s = max(self.settings.stall_timeout_s, 3 / self.fps)
            elif grab := self._device.grab(self._send_trigger()):
                return grab
            now = time.perf_counter()
            if now - asked_s > PRESENCE_S:
                self._device.check_present()
                self.answered_s = asked_s = now
            if now - since_s > patience_s and is_awaited:
                raise SourceError(f"it has given no frame for {patience_s:g} s")
        return None

    def _send_trigger(self) -> float:
        """Send a software trigger if one is due. Returns how long to wait for a frame."""
        if self._trigger_due_s is None:
            return WAIT_S
        now, period_s = time.perf_counter(), 1 / self.fps
        if now >= self._trigger_due_s:
            self._device.trigger()
            late = now - self._trigger_due_s > period_s
            self._trigger_due_s = (now if late else self._trigger_due_s) + period_s
        return min(WAIT_S, self._trigger_due_s - now)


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
        self._id, self._stamp_s, self._arrived_s = frame_id, stamp_s, arrived_s
        self.incomplete = 0

    def _step_to(self, frame_id: int | None) -> int:
        if frame_id is None or self._id is None:
            return 1
        step = frame_id - self._id
        if step < 0 and self._id < SHORT_IDS:
            step += SHORT_IDS - (frame_id > 0)
        return step if 0 < step <= LONGEST_GAP else 1


def _open_any(candidates: list[FoundCamera]) -> Device:
    """Several producers may see one camera, and a vendor's own may refuse another vendor's."""
    for candidate in candidates:
        try:
            return candidate.open()
        except SourceError as error:
            reason = error
    raise SourceError(f"{reason}. Is another program using it?")
