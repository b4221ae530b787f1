"""The steps of the set-up. Each calls the code that the commands use. Their work is kept here, not in the page.

The page calls a step by its name, with its arguments as JSON. The server validates those by their annotations.
"""

import math
from collections.abc import Collection, Iterator
from itertools import chain, islice
from typing import Annotated, Literal

from pydantic import Field

from lastream.calibration.board import LEAST_SIDE, MAX_SIDE, Heights, Pattern, calibrate_from_board
from lastream.calibration.model import CameraModel
from lastream.calibration.result import CalibrationResult
from lastream.config.version import KeyPath
from lastream.station.stills import Snapshot
from lastream.teaching.defaults import LIVE_FRAMES, MAX_MM, MIN_MM
from lastream.teaching.example import BoxedPart, is_rough, with_example
from lastream.teaching.master import Master, calibrate_from_images
from lastream.values.errors import InputError, SourceError
from lastream.values.frame import Frame
from lastream.values.part import PartInView
from lastream.web.setup.draft import Draft
from lastream.web.setup.feed import Feed
from lastream.web.setup.limits import limit_charts
from lastream.web.setup.player import Player
from lastream.web.setup.preview import Preview
from lastream.web.setup.teaching import TeachingState
from lastream.web.setup.trial import JobTrial, doubts_about, try_job

Millimetres = Annotated[float, Field(ge=MIN_MM, le=MAX_MM)]
Height = Annotated[float, Field(ge=0, le=MAX_MM)]
BoardSide = Annotated[int, Field(ge=LEAST_SIDE, le=MAX_SIDE)]
Index = Annotated[int, Field(ge=0)]
Pile = Literal["size", "good", "bad"]  # a set of pictures that the user takes or uploads: for calibrating or teaching

MASTER_STRIDE = 5  # a belt's masters are measured in one frame of this many
MAX_PILE_BYTES = 1e9  # of all the piles together
CLICK_REACH_RADII = 1.2
SNAP_RATIO = 20  # a dragged line is made upright, or level, if it runs this many times as far that way as across
ROUGH_WARNING = (
    "Its rim is too oval or ragged to gauge. In step 5, choose to judge its outline and look, or only to count."
)


class Steps:
    """What the user can do in the set-up. One step runs at a time, and any thread may read.

    `stop` is always the position of the page's slider, which picks a frame of the feed.
    """

    def __init__(self, feed: Feed, draft: Draft, is_stills: bool = True) -> None:
        """`is_stills` says whether a folder is at first taken for separate pictures, or for a belt's frames."""
        self.feed = feed
        self.draft = draft
        self.player = Player(feed, draft, is_stills)
        self.piles: dict[Pile, list[Snapshot]] = {"size": [], "good": [], "bad": []}
        self.teaching = TeachingState(draft, self.player, self.piles["good"], self.piles["bad"])
        self.messages: dict[str, list[str]] = {}  # the last report of the page's steps "part" and "size"
        self.master_sizes: dict[str, float | None] = {}  # as they were typed for the calibration in force
        self._trial: JobTrial | None = None
        self._doubts: list[str] = []
        self._doubted_text = ""  # the job's text when those were raised
        self._board: CameraModel | None = None  # a board's calibration, for the masters to build on

    @property
    def trial(self) -> JobTrial | None:
        """The last trial of the job, or None if the job has changed since."""
        is_current = self._trial and self._trial.is_of(self.draft.job, self.player) and not self.teaching.must_learn
        return self._trial if is_current else None

    @property
    def doubts(self) -> list[str]:
        """Why the last attempt did not save the job. It is empty if the job has changed since."""
        is_current = self._doubted_text == self.draft.text and not self.teaching.must_learn
        return self._doubts if is_current else []

    def exposure(self, exposure_ms: float | None, gain_db: float | None) -> None:
        """Set the camera's exposure and gain. None leaves it to the camera."""
        self.draft.set({("source", "exposure_ms"): exposure_ms, ("source", "gain_db"): gain_db})
        self.feed.change_exposure(self.draft.config.source)

    def region(self, box: tuple[int, int, int, int] | None) -> None:
        """Set the region to look at, as x, y, width and height. None uses the whole picture."""
        keys = dict(zip(("x_px", "y_px", "width_px", "height_px"), box, strict=True)) if box else None
        self.draft.set({("counting", "region"): keys})

    def line(self, ends: tuple[tuple[int, int], tuple[int, int]] | None) -> None:
        """Set the counting line through two points, or remove it."""
        self.draft.set({("counting", "line"): _line_keys(*ends) if ends else None})

    def mode(self, triggered: bool, expect_parts: int | None = None) -> None:
        """Choose between a belt and triggered pictures. Without `expect_parts`, teaching finds that number."""
        keys: dict[str, object] = {"mode": "triggered", "line": None} if triggered else {"mode": None}
        given_layout = {}
        if triggered and expect_parts:
            given_layout = self.teaching.given_layout | {"expect_parts": expect_parts}
            keys |= given_layout
        else:
            keys |= {"expect_parts": None, "carrier": None}
        self.draft.set({("counting", key): value for key, value in keys.items()})
        self.teaching.given_layout = given_layout

    def stills(self, separate: bool) -> None:
        """Say whether a folder holds separate pictures, or the frames of a belt."""
        self.player.is_stills = separate and bool(self.feed.stills)

    def click(self, stop: Index, x: float, y: float) -> None:
        """Take the outlined part at this point as the example of the part."""

        def distance_radii(part: PartInView) -> float:
            return math.dist((x, y), (part.x, part.y)) / part.radius

        frame = self.feed.frame(stop)
        parts = Preview().inspect(frame, self.teaching.untaught_config()).in_view
        nearest = min(parts, key=distance_radii, default=None)
        if nearest is None or distance_radii(nearest) >= CLICK_REACH_RADII:
            raise InputError("No part is outlined there. Drag a box round one instead.")
        corner = nearest.polygon.min(axis=0)
        size = nearest.polygon.max(axis=0) - corner
        self._set_example(frame, *corner.tolist(), *size.tolist())

    def box(self, stop: Index, box: tuple[float, float, float, float]) -> None:
        """Take what lies in this box, given as x, y, width and height, as the example of the part."""
        self._set_example(self.feed.frame(stop), *box)

    def take(self, pile: Pile, stop: Index) -> None:
        """Add the picture that the page shows to a pile."""
        self.add(pile, Snapshot(f"picture {len(self.piles[pile]) + 1}", self.feed.frame(stop)))

    def add(self, pile: Pile, picture: Snapshot) -> None:
        pictures = chain.from_iterable(self.piles.values())
        if sum(each.frame.image.nbytes for each in pictures) > MAX_PILE_BYTES:
            raise InputError("There is no room for more pictures. Clear some.")
        self.piles[pile].append(picture)

    def clear(self, pile: Pile) -> None:
        self.piles[pile].clear()

    def master(
        self,
        stop: Index,
        outer_mm: Millimetres,
        inner_mm: Millimetres | None = None,
        height_mm: Height | None = None,
        camera_mm: Millimetres | None = None,
    ) -> None:
        """Calibrate from master parts of this size, on top of the board's calibration if there is one."""
        if inner_mm and inner_mm >= outer_mm:
            raise InputError(f"The bore, {inner_mm:g} mm, must be less than the outer diameter, {outer_mm:g} mm.")
        images = (frame.image for frame in self._master_frames(stop))
        master = Master(outer_mm, inner_mm, height_mm, camera_mm)
        self._set_calibration(calibrate_from_images(images, master, self.draft.config, self._board))
        self.master_sizes = {"outer_mm": outer_mm, "inner_mm": inner_mm, "height_mm": height_mm, "camera_mm": camera_mm}

    def board(
        self,
        kind: Literal["chessboard", "dots"],
        columns: BoardSide,
        rows: BoardSide,
        pitch_mm: Millimetres,
        height_mm: Height | None = None,
        camera_mm: Millimetres | None = None,
    ) -> None:
        """Calibrate from the pictures of a board in the pile. In the first, it lies on the belt."""
        if not self.piles["size"]:
            raise InputError("Take a picture of the board lying on the belt, and then some of it leaning.")
        pictures = ((each.name, each.frame.image) for each in self.piles["size"])
        heights = Heights(height_mm or 0, 0, camera_mm)
        calibration = calibrate_from_board(pictures, Pattern(kind, columns, rows, pitch_mm), heights)
        self._set_calibration(calibration)
        self._board = calibration.model
        self.master_sizes = {"height_mm": height_mm, "camera_mm": camera_mm}

    def purpose(self, judges: bool, several: bool = False) -> None:
        """Choose whether the job judges or only counts, and whether it has several sizes of part."""
        self.teaching.set_purpose(judges, several and judges)

    def run_good(self) -> None:
        self.teaching.show_good()

    def run_bad(self) -> None:
        self.teaching.show_bad()

    def strike(self, number: Index, struck: bool = True) -> None:
        """Strike a part out of the gallery as bad, or take it back."""
        chosen = set(self.teaching.samples[number : number + 1])
        if struck:
            self.teaching.struck = self.teaching.struck | chosen
        else:
            self.teaching.struck = self.teaching.struck - chosen

    def learn(self) -> None:
        self.teaching.learn()

    def use_taught(self, path: KeyPath | None = None) -> None:
        """Replace the user's own limit at `path` with the taught one. With no path, replace them all."""
        self.teaching.learn(dropped=[path] if path else self.draft.user_keys)

    def limit(self, path: KeyPath, keys: dict[Literal["min", "max", "nominal", "tolerance"], float]) -> None:
        """Set the limit at `path` in the job."""
        if not keys or path not in [limit.path for limit in limit_charts(self.draft.config, {}, {})]:
            raise InputError("The job no longer has that limit.")
        is_plain_number = path[-1] == "max_score" and "max" in keys
        self.draft.set({path: keys["max"] if is_plain_number else keys})

    def try_out(self) -> None:
        """Run the job on the feed, as it would be saved."""
        self._learn_if_needed()
        self._trial = try_job(self.draft.job, self.player, self.teaching, is_brief=False)

    def save(self, name: str, despite: Collection[str], who: str) -> bool:
        """Try the job and save it, unless there is a doubt that is not in `despite`. Return whether it was saved."""
        self._doubts = []
        path = self.draft.path_for(name)
        self._learn_if_needed()
        try:
            self._trial = self.trial or try_job(self.draft.job, self.player, self.teaching, is_brief=True)
            doubts = doubts_about(self.draft.job, self._trial, self.teaching)
        except SourceError as error:  # the user must be able to save although the camera is lost
            doubts = [f"It could not be tried. {error}"]
        if self.player.cancelled.is_set():
            self._trial = None
            raise InputError("It was stopped, so the job is not saved.")
        if warning := self.draft.overwrite_warning(path):
            doubts.append(warning)
        if not set(doubts) <= set(despite):
            self._doubts = doubts
            self._doubted_text = self.draft.text
            return False
        self.draft.save(path, who)
        return True

    def plc(self, host: str | None, allow_commands: bool = False) -> None:
        """Serve Modbus on this address of the station. With no address, serve none."""
        modbus = ("outputs", "modbus")
        if host:
            self.draft.set({(*modbus, "host"): host, (*modbus, "allow_commands"): allow_commands or None})
        else:
            self.draft.set({modbus: None})

    def _master_frames(self, stop: int) -> Iterator[Frame]:
        """Return the pictures in the pile or, if it is empty, frames of the belt or the one picture that is shown."""
        if self.piles["size"]:
            return iter([picture.frame for picture in self.piles["size"]])
        shown = self.feed.frame(stop)
        if self.player.is_stills or self.player.is_triggered:
            return iter([shown])
        frames = islice(self.player.frames(), 0, LIVE_FRAMES, MASTER_STRIDE)
        return chain([next(frames, shown)], frames)

    def _learn_if_needed(self) -> None:
        if self.teaching.must_learn:
            self.teaching.learn()

    def _set_example(self, frame: Frame, *box: float) -> None:
        boxed = BoxedPart(frame.index, *box).checked()
        config, is_found = with_example(self.teaching.untaught_config(), boxed, frame.image)
        assert config.part_model
        self.draft.set_models(config.model_copy(update={"counting": self.draft.config.counting}))
        self.teaching.example = config.part_model
        found = "Its outline was found." if is_found else "No outline fills the box, so the box stands for the part."
        self.messages["part"] = [f"The part is about {boxed.width:.0f} by {boxed.height:.0f} px. {found}"]
        if is_rough(config.part_model):
            self.messages["part"].append(ROUGH_WARNING)

    def _set_calibration(self, calibration: CalibrationResult) -> None:
        self.draft.calibrate(calibration)
        # The summary is in two columns for a terminal, which the page would run together.
        summary = [": ".join(line.split(maxsplit=1)) for line in calibration.summary()]
        self.messages["size"] = [*summary, *(f"Warning: {warning}" for warning in calibration.warnings)]
        self.piles["size"].clear()


def _line_keys(start: tuple[int, int], end: tuple[int, int]) -> dict[str, object]:
    """Return the keys of `counting.line` for a dragged line. One that is nearly upright or level is made so."""
    width, height = abs(end[0] - start[0]), abs(end[1] - start[1])
    if height > SNAP_RATIO * width:
        return {"x_px": start[0]}
    if width > SNAP_RATIO * height:
        return {"y_px": start[1]}
    return {"through_px": [list(start), list(end)]}
