"""The steps of the set-up. Each calls the code that the commands use. Their work is kept here, not in the page."""

import math
from collections.abc import Collection
from itertools import chain, islice
from typing import Annotated, Literal

from pydantic import Field

from lastream.calibration.board import LEAST_SIDE, MAX_SIDE, Heights, Pattern, calibrate_from_board
from lastream.calibration.model import CameraModel
from lastream.calibration.result import CalibrationResult
from lastream.config.revision import KeyPath
from lastream.station.stills import Snapshot
from lastream.teaching.defaults import LEAST_MM, LIVE_FRAMES, MAX_MM
from lastream.teaching.example import BoxedPart, is_rough, with_example
from lastream.teaching.master import Master, calibrate_from_images
from lastream.values.errors import InputError, SourceError
from lastream.values.frame import Frame
from lastream.web.setup.draft import Draft
from lastream.web.setup.feed import Feed
from lastream.web.setup.limits import limits_of
from lastream.web.setup.player import Player
from lastream.web.setup.preview import Preview
from lastream.web.setup.teaching import Teaching
from lastream.web.setup.trial import Trial, doubts_of, try_job

Millimetres = Annotated[float, Field(ge=LEAST_MM, le=MAX_MM)]
Height = Annotated[float, Field(ge=0, le=MAX_MM)]
Side = Annotated[int, Field(ge=LEAST_SIDE, le=MAX_SIDE)]
Stop = Annotated[int, Field(ge=0)]
Pile = Literal["size", "good", "bad"]

MASTER_STRIDE = 5
MOST_PILED_BYTES = 1e9
CLICK_REACH = 1.2  # in radii
ROUGH = "Its rim is too oval or ragged to gauge. In step 5, choose to judge its outline and look, or only to count."


class Steps:
    """One step runs at a time. Any thread may read."""

    def __init__(self, feed: Feed, draft: Draft, is_stills: bool = True) -> None:
        """Without `is_stills`, a folder is first taken for the frames of a belt."""
        self.feed, self.draft = feed, draft
        self.player = Player(feed, draft, is_stills)
        self.piles: dict[Pile, list[Snapshot]] = {"size": [], "good": [], "bad": []}  # pictures taken or uploaded
        self.teaching = Teaching(draft, self.player, self.piles["good"], self.piles["bad"])
        self.said: dict[str, list[str]] = {}  # what the steps "part" and "size" last had to say
        self.master_sizes: dict[str, float | None] = {}  # as they were typed for the calibration in force
        self._trial: Trial | None = None
        self._doubts: tuple[str, list[str]] = ("", [])  # with the job's text, of which they hold
        self._board: CameraModel | None = None

    @property
    def trial(self) -> Trial | None:
        """None once the job has changed."""
        is_current = self._trial and self._trial.is_of(self.draft.job, self.player) and not self.teaching.must_learn
        return self._trial if is_current else None

    @property
    def doubts(self) -> list[str]:
        """Why the job was not saved."""
        text, doubts = self._doubts
        return doubts if text == self.draft.text and not self.teaching.must_learn else []

    def exposure(self, exposure_ms: float | None, gain_db: float | None) -> None:
        self.draft.set({("source", "exposure_ms"): exposure_ms, ("source", "gain_db"): gain_db})
        self.feed.change_exposure(self.draft.config.source)

    def region(self, box: tuple[int, int, int, int] | None) -> None:
        keys = box and dict(zip(("x_px", "y_px", "width_px", "height_px"), box, strict=True))
        self.draft.set({("counting", "region"): keys})

    def line(self, ends: tuple[tuple[int, int], tuple[int, int]] | None) -> None:
        """One that is nearly upright or level is made so."""
        keys: dict[str, object] | None = None
        if ends:
            (x, y), (dx, dy) = ends[0], (abs(a - b) for a, b in zip(*ends, strict=True))
            keys = {"x_px": x} if 20 * dx < dy else {"y_px": y} if 20 * dy < dx else {"through_px": [*map(list, ends)]}
        self.draft.set({("counting", "line"): keys})

    def mode(self, triggered: bool, expect_parts: int | None = None) -> None:
        """Without a number, teaching finds it."""
        keys: dict[str, object] = {"mode": "triggered", "line": None} if triggered else {"mode": None}
        given = self.teaching.given_layout | {"expect_parts": expect_parts} if triggered and expect_parts else {}
        keys |= given or {"expect_parts": None, "carrier": None}
        self.draft.set({("counting", key): value for key, value in keys.items()})
        self.teaching.given_layout = given

    def stills(self, separate: bool) -> None:
        self.player.is_stills = separate and bool(self.feed.stills)

    def click(self, stop: Stop, x: float, y: float) -> None:
        frame = self.feed.frame(stop)
        parts = Preview().inspect(frame, self.teaching.plain_config()).in_view
        if not (near := [part for part in parts if math.dist((x, y), (part.x, part.y)) < CLICK_REACH * part.radius]):
            raise InputError("No part is outlined there. Drag a box round one instead.")
        outline = min(near, key=lambda part: math.dist((x, y), (part.x, part.y)) / part.radius).polygon
        self._point(frame, *outline.min(axis=0).tolist(), *(outline.max(axis=0) - outline.min(axis=0)).tolist())

    def box(self, stop: Stop, box: tuple[float, float, float, float]) -> None:
        self._point(self.feed.frame(stop), *box)

    def take(self, pile: Pile, stop: Stop) -> None:
        self.add(pile, Snapshot(f"picture {len(self.piles[pile]) + 1}", self.feed.frame(stop)))

    def add(self, pile: Pile, picture: Snapshot) -> None:
        if sum(each.frame.image.nbytes for own in self.piles.values() for each in own) > MOST_PILED_BYTES:
            raise InputError("There is no room for more pictures. Clear some.")
        self.piles[pile].append(picture)

    def clear(self, pile: Pile) -> None:
        self.piles[pile].clear()

    def master(
        self,
        stop: Stop,
        outer_mm: Millimetres,
        inner_mm: Millimetres | None = None,
        height_mm: Height | None = None,
        camera_mm: Millimetres | None = None,
    ) -> None:
        if inner_mm and inner_mm >= outer_mm:
            raise InputError(f"The bore, {inner_mm:g} mm, must be less than the outer diameter, {outer_mm:g} mm.")
        frames = iter([each.frame for each in self.piles["size"]] or [self.feed.frame(stop)])
        if not (self.piles["size"] or self.player.is_stills or self.player.is_triggered):
            frames = islice(self.player.frames(), 0, LIVE_FRAMES, MASTER_STRIDE)
        first = next(frames, None) or self.feed.frame(stop)
        images = (frame.image for frame in chain([first], frames))
        master = Master(outer_mm, inner_mm, height_mm, camera_mm)
        self._calibrate(calibrate_from_images(images, master, self.draft.config, self._board))
        self.master_sizes = {"outer_mm": outer_mm, "inner_mm": inner_mm, "height_mm": height_mm, "camera_mm": camera_mm}

    def board(
        self,
        kind: Literal["chessboard", "dots"],
        columns: Side,
        rows: Side,
        pitch_mm: Millimetres,
        height_mm: Height | None = None,
        camera_mm: Millimetres | None = None,
    ) -> None:
        if not self.piles["size"]:
            raise InputError("Take a picture of the board lying on the belt, and then some of it leaning.")
        pictures, heights = (
            ((each.name, each.frame.image) for each in self.piles["size"]),
            Heights(height_mm or 0, 0, camera_mm),
        )
        outcome = calibrate_from_board(pictures, Pattern(kind, columns, rows, pitch_mm), heights)
        self._calibrate(outcome)
        self._board = outcome.model
        self.master_sizes = {"height_mm": height_mm, "camera_mm": camera_mm}

    def purpose(self, judges: bool, several: bool = False) -> None:
        self.teaching.choose(judges, several and judges)

    def run_good(self) -> None:
        self.teaching.show_good()

    def run_bad(self) -> None:
        self.teaching.show_bad()

    def strike(self, number: Stop, struck: bool = True) -> None:
        chosen = set(self.teaching.samples[number : number + 1])
        self.teaching.struck = self.teaching.struck | chosen if struck else self.teaching.struck - chosen

    def learn(self) -> None:
        self.teaching.learn()

    def use_taught(self, path: KeyPath | None = None) -> None:
        """In place of that limit of the user's own, or of all."""
        self.teaching.learn(dropped=[path] if path else self.draft.own_keys)

    def limit(self, path: KeyPath, keys: dict[Literal["min", "max", "nominal", "tolerance"], float]) -> None:
        if not keys or path not in [limit.path for limit in limits_of(self.draft.config, {}, {})]:
            raise InputError("The job no longer has that limit.")
        self.draft.set({path: keys.get("max", keys) if path[-1] == "max_score" else keys})

    def try_out(self) -> None:
        self._learn_what_is_shown()
        self._trial = try_job(self.draft.job, self.player, self.teaching, is_brief=False)

    def save(self, name: str, despite: Collection[str], who: str) -> bool:
        """Gives whether it was saved, which it is only if the user has accepted each doubt."""
        self._doubts = "", []
        path = self.draft.path_for(name)
        self._learn_what_is_shown()
        try:
            self._trial = self.trial or try_job(self.draft.job, self.player, self.teaching, is_brief=True)
            doubts = doubts_of(self.draft.job, self._trial, self.teaching)
        except SourceError as error:  # the work must not be lost with the camera
            doubts = [f"It could not be tried. {error}"]
        if self.player.cancelled.is_set():
            self._trial = None
            raise InputError("It was stopped, so the job is not saved.")
        doubts += filter(None, [self.draft.loss_by_saving(path)])
        if not set(doubts) <= set(despite):
            self._doubts = self.draft.text, doubts
            return False
        self.draft.save(path, who)
        return True

    def plc(self, host: str | None, allow_commands: bool = False) -> None:
        keys = {"host": host, "allow_commands": allow_commands or None}
        self.draft.set(
            {("outputs", "modbus", key): own for key, own in keys.items()} if host else {("outputs", "modbus"): None}
        )

    def _learn_what_is_shown(self) -> None:
        if self.teaching.must_learn:
            self.teaching.learn()

    def _point(self, frame: Frame, *box: float) -> None:
        boxed = BoxedPart(frame.index, *box).checked()
        config, is_found = with_example(self.teaching.plain_config(), boxed, frame.image)
        assert config.part_model
        self.draft.take_models(config.model_copy(update={"counting": self.draft.config.counting}))
        self.teaching.example = config.part_model
        found = "Its outline was found." if is_found else "No outline fills the box, so the box stands for the part."
        self.said["part"] = [f"The part is about {box[2]:.0f} by {box[3]:.0f} px. {found}"]
        self.said["part"] += [ROUGH] if is_rough(config.part_model) else []

    def _calibrate(self, outcome: CalibrationResult) -> None:
        self.draft.calibrate(outcome)
        self.said["size"] = outcome.report()
        self.piles["size"].clear()
