"""The steps of the set-up. Each calls the code that the commands use. Their work is kept here, not in the page."""

import math
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import Annotated, Any, Literal

from pydantic import Field

from lastream.calibration.board import Heights, Pattern, calibrate_from_board
from lastream.calibration.model import Calibration, CalibrationResult, CameraModel
from lastream.config import Config
from lastream.config.sections import TAUGHT
from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.station.stills import Snapshot, Still
from lastream.teaching.example import TOO_ROUGH, BoxedPart, is_rough, with_example
from lastream.teaching.job_file import origin_of, stray_lines
from lastream.teaching.master import Master, calibrate_from_master, circle_finder, find_master, starting_model
from lastream.teaching.products import Lessons, learn_job
from lastream.teaching.samples import MOST_VIEWS, Sample, Samples, gather_stills
from lastream.teaching.trial import try_bad_parts, try_good_parts
from lastream.teaching.triggered import with_layout
from lastream.values.errors import InputError
from lastream.values.frame import Frame
from lastream.values.part import Part
from lastream.web.setup.draft import Draft
from lastream.web.setup.feed import Feed
from lastream.web.setup.limits import limits_of
from lastream.web.setup.preview import Preview, card_of

Millimetres = Annotated[float, Field(ge=0.001, le=100_000)]
Height = Annotated[float, Field(ge=0, le=100_000)]
Side = Annotated[int, Field(ge=3, le=100)]
Stop = Annotated[int, Field(ge=0)]
Pile = Literal["size", "good", "bad"]

LIVE_PARTS, LIVE_BAD_PARTS, LIVE_TRIED = 100, 20, 50
MASTER_FRAMES, MASTER_STRIDE = 300, 5
MOST_PILED_BYTES = 1e9
SHOWN_REJECTS = 24
CLICK_REACH = 1.2  # in radii


class Steps:
    """One step runs at a time. Any thread may read, and set `cancelled` to end a long one with what it has."""

    def __init__(self, feed: Feed, draft: Draft) -> None:
        self.feed, self.draft, self.cancelled = feed, draft, threading.Event()
        self.is_stills = bool(feed.stills)
        self.showing: Result | None = None  # while a stream runs through a step
        self.progress = ""
        self.said: dict[str, list[str]] = {}  # what each step last had to say
        self.piles: dict[Pile, list[Snapshot]] = {"size": [], "good": [], "bad": []}  # pictures taken or uploaded
        self.samples: list[Sample] = []
        self.struck: set[Sample] = set()
        self.lessons: Lessons = {}
        self.is_stale = False  # parts were struck out or shown since the lessons were learned
        self.trial: dict[str, Any] | None = None
        self._pointed: Config | None = None  # as it was when the user pointed at the part
        self._taught_with = draft.config
        self._board: CameraModel | None = None
        self._several = False

    @property
    def is_triggered(self) -> bool:
        return self.draft.config.counting.mode == "triggered"

    @property
    def takes_snapshots(self) -> bool:
        """Good parts must be shown one picture at a time."""
        return self.is_triggered and self.feed.is_live and not self.feed.waits_for_input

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
        keys: dict[str, object] = {"mode": "triggered" if triggered else None}
        keys |= {"line": None} if triggered else {}
        keys |= (
            {"expect_parts": expect_parts} if triggered and expect_parts else {"expect_parts": None, "carrier": None}
        )
        self.draft.set({("counting", key): value for key, value in keys.items()})

    def stills(self, separate: bool) -> None:
        self.is_stills = separate and bool(self.feed.stills)

    def click(self, stop: Stop, x: float, y: float) -> None:
        frame = self.feed.frame(stop)
        parts = Preview().inspect(frame, self._plain_config()).in_view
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
        self.is_stale |= pile == "bad" and bool(self.samples)

    def clear(self, pile: Pile) -> None:
        self.piles[pile] = []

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
        if not (self.piles["size"] or self.is_stills or self.is_triggered):
            frames = islice(self.feed.frames(self.cancelled), 0, MASTER_FRAMES, MASTER_STRIDE)
        first, master = next(frames, None) or self.feed.frame(stop), Master(outer_mm, inner_mm, height_mm, camera_mm)
        start = starting_model(master, (first.image.shape[1], first.image.shape[0]), self._board)
        images, detect = (frame.image for frame in chain([first], frames)), circle_finder(self.draft.config, start)
        views = find_master(images, detect, Calibration.from_model(start), bool(inner_mm))
        self._calibrate(calibrate_from_master(views, master, start, self._board is not None))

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

    @property
    def _only_counts(self) -> bool:
        example = self._pointed.part_model if self._pointed else None
        return bool(example and is_rough(example) and not (self.is_stills or self.is_triggered))

    def run_good(self, several: bool = False) -> None:
        config, self._several = self._plain_config(), several
        if self._pointed and not several:
            config = config.model_copy(update={"part_model": self._pointed.part_model})
        if stills := self._good_stills():
            config = with_layout(config, stills, several)
            samples, errors = gather_stills(stills, config, MOST_VIEWS, several)
            if errors and not samples:
                raise errors[0]
        else:
            seen = Samples(config, LIVE_PARTS if self.feed.is_live else MOST_VIEWS, not self._only_counts)
            pipeline = Pipeline(seen.job)
            for part in self._stream(pipeline, lambda: seen.enough):
                seen.write(part)
            samples = seen.samples
            models = {"part_model": None if several else pipeline.part_model, "scene": pipeline.scene_model}
            config = config.model_copy(update=models)
        self.samples, self.struck, self._taught_with, self.is_stale = samples, set(), config, True
        self.learn()

    def run_bad(self) -> None:
        """Bad parts that ride the belt join the gallery, struck out."""
        seen = Samples(self._taught_with, LIVE_BAD_PARTS)
        for part in self._stream(Pipeline(seen.job), lambda: seen.enough):
            seen.write(part)
        self.samples, self.struck, self.is_stale = self.samples + seen.samples, self.struck | {*seen.samples}, True
        self.learn()

    def strike(self, number: Stop) -> None:
        self.struck ^= set(self.samples[number : number + 1])
        self.is_stale = True

    def learn(self) -> None:
        self.progress, config = "Learning", self._taught_with
        good = [sample for sample in self.samples if sample not in self.struck]
        bad = [sample for sample in self.samples if sample in self.struck]
        lessons = {} if self._only_counts else learn_job(good, config, self._several, bad)
        if lessons and self.piles["bad"]:
            lessons = try_bad_parts(lessons, config, self.piles["bad"])
        if lessons and self._good_stills():
            lessons = try_good_parts(lessons, config)
        self.draft.point_at_part(config)
        if lessons:
            self.draft.teach(lessons, origin_of(self.feed.name))
        self.lessons, self.is_stale, self.trial = lessons, False, None
        self.said["teach"] = [] if lessons else [f"This job counts parts and judges none. {TOO_ROUGH}"]
        for name, lesson in lessons.items():
            lines = [*lesson.proof.lines, *(f"Warning: {each}" for each in lesson.warnings), *stray_lines(lesson)]
            self.said["teach"] += [
                f"{f'{name}: ' * bool(name)}{line}" for line in (f"{lesson.used:,} parts used.", *lines)
            ]

    def limit(self, number: Stop, keys: dict[Literal["min", "max", "nominal", "tolerance"], float]) -> None:
        for limit in limits_of(self.draft.config, self.lessons)[number : number + 1]:
            self.draft.set_limits(limit.path, keys.get("max") if limit.unit == "score" else keys)
        self.trial = None

    def try_out(self, stop: Stop) -> None:
        pipeline, rejects = Pipeline(self.draft.config), list[dict[str, Any]]()
        if self.takes_snapshots:
            parts = iter(pipeline.step(self.feed.frame(stop)).parts)
        else:
            parts = self._stream(pipeline, lambda: self.feed.is_live and pipeline.totals.counted >= LIVE_TRIED)
        totals = pipeline.totals
        for part in parts:
            totals = totals.plus([part])
            if part.crossed and part.reasons and len(rejects) < SHOWN_REJECTS:
                picture = card_of(part.crop if part.marked is None else part.marked)
                rejects.append({"verdict": part.verdict, "detail": part.detail, "picture": picture})
        triggers = pipeline.triggers
        lines = [f"{totals.counted:,} parts counted. {totals.verdicts_text()}", totals.reasons_text()]
        lines += [f"Pictures: {triggers.verdicts_text()}. {triggers.reasons_text()}"] * self.is_triggered
        self.trial = {"lines": [*filter(None, lines), *self.said.pop("stream", ())], "rejects": rejects}

    def plc(self, host: str | None, allow_commands: bool = False) -> None:
        keys = {"host": host, "allow_commands": allow_commands or None}
        self.draft.set(
            {("outputs", "modbus", key): own for key, own in keys.items()} if host else {("outputs", "modbus"): None}
        )

    def _plain_config(self) -> Config:
        """Less what teaching replaces."""
        return self.draft.config.model_copy(update=dict.fromkeys(TAUGHT))

    def _point(self, frame: Frame, *box: float) -> None:
        boxed = BoxedPart(frame.index, *box).checked()
        config, is_found = with_example(self._plain_config(), boxed, frame.image)
        self.draft.point_at_part(config)
        self._pointed = config
        found = "Its outline was found." if is_found else "No outline fills the box, so the box stands for the part."
        self.said["part"] = [f"The part is about {box[2]:.0f} by {box[3]:.0f} px. {found}"]

    def _calibrate(self, outcome: CalibrationResult) -> None:
        self.draft.calibrate(outcome)
        self.said["size"] = [*outcome.summary(), *(f"Warning: {warning}" for warning in outcome.warnings)]
        self.said["size"] += ["Warning: teach again, so that the limits are in millimetres."] * bool(self.samples)
        self.piles["size"], self.samples, self.struck, self.lessons = [], [], set(), {}

    def _good_stills(self) -> Sequence[Still]:
        """None for a belt."""
        if self.piles["good"]:
            return self.piles["good"]
        if self.takes_snapshots:
            raise InputError("Put a good part in the nest and take a picture, for 20 parts or more.")
        if self.is_triggered and not self.feed.stills:
            with closing(self._frames()) as frames:
                first = islice(frames, LIVE_PARTS)
                return [Snapshot(f"trigger {frame.index}", frame) for frame in first]
        return self.feed.stills if self.is_stills or self.is_triggered else ()

    def _frames(self) -> Generator[Frame, None, None]:
        for count, frame in enumerate(self.feed.frames(self.cancelled), 1):
            self.progress = f"Picture {count:,}" + (f" of {self.feed.frame_count:,}" if self.feed.frame_count else "")
            yield frame

    def _stream(self, pipeline: Pipeline, is_enough: Callable[[], bool]) -> Iterator[Part]:
        self.said["stream"], counted = [], 0
        judge = pipeline.inspect if self.is_stills and not self.is_triggered else pipeline.step
        try:
            for frame in self._frames():
                self.showing = result = judge(frame)
                counted += sum(part.crossed for part in result.parts)
                self.progress += f", {counted:,} parts"
                self.said["stream"] += [f"Warning: {notice.message}" for notice in result.notices]
                yield from result.parts
                if is_enough():
                    break
            yield from pipeline.finish()
        finally:
            self.showing = None
