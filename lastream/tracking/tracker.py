"""Follows objects with a place and a size from frame to frame. It knows nothing of counting.

predict -> find the belt's motion -> assign detections to tracks -> correct, and change states
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from lastream.detection.detections import PREDICTION, group_circles
from lastream.detection.hints import Hints, Sightings
from lastream.detection.rim import RIM
from lastream.kernels.jit import kernel
from lastream.kernels.records import grown
from lastream.tracking.assignment import assign, settle_disputes
from lastream.tracking.lifecycle import correct, note_firmness, predict
from lastream.tracking.linear_assignment import cheapest_pairs
from lastream.tracking.motion import LONGEST_REPEAT, PROOF_FRAMES, PROPOSALS, find_motion
from lastream.tracking.pictures import RepeatFinder, is_copy, step_of_texture
from lastream.tracking.track import CONFIRMED, FIT, SCENE, STANDING, TENTATIVE, TRACK, UNUSED, Work, make_work
from lastream.values.errors import InputError
from lastream.values.frame import Frame
from lastream.values.geometry import Bounds

TEXTURE_FRAMES = 30  # a belt that showed no texture is looked at again after these
JUMP_STEPS = 3  # after a picture that stood, a longer step shows that the belt did not

FOLLOWER_BASE = 1 << 40  # keeps the keys and rows of a tracker that has a leader apart from those of the leader

MOTION, ASSIGN, CORRECT = range(3)  # the stages of an update
Regroup = Callable[[np.ndarray], np.ndarray]


class Tracker:
    """For each frame call `predict`, and then `update` with what was found.

    `tracks` is an array of TRACK, and `scene` the one SCENE. A tracker with a `leader` takes the belt's motion from
    that whenever it shows one. It begins a frame with `follow_leader`, and is updated after the leader.
    """

    def __init__(self, view: Bounds, leader: "Tracker | None" = None) -> None:
        self.scenes, self.fits = (
            np.zeros(1, SCENE),
            np.zeros(PROPOSALS**2 + 2, FIT),
        )  # with the expected one, and room to swap two
        self.scene = self.scenes[0]
        self.scene["anchor"], self.scene["repeated_frame"] = view.centre, np.iinfo(np.int32).min
        self.set_view(view)
        self._leader = leader
        self._leaders_scenes = np.zeros(1, SCENE)  # as they were when this frame began
        self.scene["base"] = self.scene["keys"] = FOLLOWER_BASE if leader else 0
        self.first_index = 0
        self.tracks = np.zeros(0, TRACK)
        self._grow(32)
        self.index: int | None = None  # of the frame
        self.newcomers = 0  # confirmed tracks that have no part_id
        self.was_frozen = False  # this frame ended a time in which the picture stood and the belt did not
        self._repeats, self._looks_repeated, self._still_frames = RepeatFinder(), False, 0
        self._images: tuple[np.ndarray | None, np.ndarray | None] = (None, None)
        self._texture_due = 0

    def set_view(self, view: Bounds) -> None:
        self.view = view
        for name, value in zip(
            ("middle", "half_width", "half_height", "diagonal"), (*view, view.diagonal), strict=True
        ):
            self.scene[name] = value

    @property
    def belt_step(self) -> complex:
        """In this frame: as expected after `predict`, and as found after `update`."""
        return complex(self.scene["belt_step"])

    @property
    def used(self) -> np.ndarray:
        """The rows of `tracks` beyond which none is in use."""
        return self.tracks[: self.scene["rows"]]

    def predict(self, index: int, image: np.ndarray | None = None, keep_image: bool = False) -> np.ndarray:
        """Begin a frame. Gives an array of PREDICTION for the live tracks, which is valid until the next frame.

        `index` jumps over lost frames. The image shows whether the picture is repeated. If it may be kept until the
        next frame, its texture also tells the speed of a belt whose parts do not.
        """
        if self.index is not None and index <= self.index:
            raise InputError(f"frame {index} came after frame {self.index}: frame indices must increase")
        if self.index is None:
            self.first_index = int(index)
        self._gap, self.index = 0 if self.index is None else int(index - self.index), int(index)
        self._looks_repeated = image is not None and self._repeats.looks_repeated(image)
        self._images = (self._images[1], image if keep_image else None)
        return self._predict()

    def follow_leader(self) -> np.ndarray:
        """Begin the frame that the leader has begun, as `predict` does. Frames with no tracks may be left out."""
        leader = self._leader
        assert leader
        _note_leader(self.scenes, leader.scenes, self._leaders_scenes)
        self.index, self._gap = leader.index, leader._gap
        self._images, self._looks_repeated = leader._images, leader._looks_repeated
        return self._predict()

    def move(self, step: complex, view: Bounds, unseen_frames: int) -> None:
        """The camera has moved the picture. The tracks move too, unless they were seen to jump in `unseen_frames`."""
        self.set_view(view)
        for name in () if unseen_frames else ("origin", "centre", "seen_at", "came_from"):
            self.used[name] += step
        if self._leader and unseen_frames:  # since then the machinery has not fitted the model of the scene
            tracks = self.used
            is_late = tracks["born_frame"] > (self._leader.index or 0) - unseen_frames
            tracks["state"][is_late & ~tracks["recorded"]] = UNUSED

    def _predict(self) -> np.ndarray:
        count, self._rows = predict(
            self.scenes, self.tracks, self._predictions, self.index or 0, self._gap, self._looks_repeated
        )
        return self._predictions[:count]

    def _take_leaders_motion(self, leader: "Tracker") -> None:
        """Begin the frame again from the leader's scene, and take the motion that the leader has found since."""
        _take_scene(self.scenes, self._leaders_scenes)
        self._predict()
        _take_motion(self.scenes, self.fits, leader.scenes, leader.fits)

    def is_repeat(self, searched: Frame, frame: Frame) -> bool:
        """After `predict`: whether the frame is a copy of one just before. A belt that goes on standing is none."""
        return self._looks_repeated and self._still_frames < LONGEST_REPEAT and is_copy(searched, frame)

    def update(self, found: np.ndarray, regroup: Regroup | None = None) -> np.ndarray:
        """End the frame with an array of DETECTION. Gives the row of each one's track, until the next update.

        `regroup` may make pairs of its own, and change the detections, once the belt's motion is known.
        """
        if (needed := self._rows + 2 * len(found)) >= len(self.tracks):
            self._grow(2 * needed)
        if self._leader and self._leader.fits[0]["proven"]:
            self._take_leaders_motion(self._leader)
        self.was_frozen, self.found = False, found
        is_plain = not (regroup or self._looks_repeated or self._still_frames)
        stage, count = self._advance(found, MOTION, CORRECT if is_plain else MOTION)
        if stage == MOTION:
            if count > 1:
                self._ask_texture(found)
            if self._looks_repeated or self._still_frames:
                self._watch_standstill(found)
            self.found = regroup(found) if regroup else found
            stage, count = self._advance(found, ASSIGN, CORRECT if self.found is found else ASSIGN)
        if stage == ASSIGN:
            if count:
                settle_disputes(self.work, count)
            stage, count = self._advance(self.found, CORRECT, CORRECT)
        self.newcomers = count
        return self._owners[: len(found)]

    def _advance(self, found: np.ndarray, first: int, last: int) -> tuple[int, int]:
        return _advance(self.work, found, self._owners, first, last, self._looks_repeated)

    def _ask_texture(self, found: np.ndarray) -> None:
        """Several motions fit the parts, as they are alike and evenly spaced."""
        (before, after), scene = self._images, self.scene
        if before is None or after is None or scene["frame"] < self._texture_due:
            return
        best = step_of_texture(before, after, found, self.fits["step"][: scene["fits"]].tolist())
        if best is None:
            self._texture_due = scene["frame"] + TEXTURE_FRAMES
            return
        if best and scene["rival_frames"] > 1 and scene["clear_frames"] < PROOF_FRAMES:
            self._doubt_parts()
        self.fits[0] = self.fits[best]
        scene["clear_frames"], scene["ambiguous"] = PROOF_FRAMES, False

    def _watch_standstill(self, found: np.ndarray) -> None:
        """A frozen picture looks like a belt that stands, until it goes on with the parts somewhere else."""
        scene, fit, tracks = self.scene, self.fits[0], self.used
        if self._looks_repeated and not (fit["fresh"] and abs(fit["step"]) > 1):
            self._still_frames += self._gap
            return
        if self._looks_repeated:
            self._repeats.was_no_repeat()
        stood, self._still_frames = self._still_frames, 0
        if stood <= LONGEST_REPEAT:
            return
        parts = tracks[(tracks["state"] == CONFIRMED) & (tracks["mode"] != STANDING) & (tracks["misses"] == 0)]
        if not len(parts) or not (usual_px := np.abs(parts["flow"] * scene["cruise"]).mean()):
            return
        has_jumped = fit["pairs"] and abs(fit["step"]) > JUMP_STEPS * usual_px + parts["radius"].mean()
        if has_jumped or fit["vanished"] + fit["appeared"] > max(fit["pairs"], 1):
            self.was_frozen, scene["pace"] = True, scene["cruise"]
            self._doubt_parts()
            predict(self.scenes, self.tracks, self._predictions, int(scene["frame"]), self._gap + stood, False)
            self._advance(found, MOTION, MOTION)

    def _doubt_parts(self) -> None:
        self.tracks["in_doubt"] |= self.tracks["state"] >= TENTATIVE

    def _grow(self, rows: int) -> None:
        self.tracks = grown(self.tracks, rows)
        self.work = make_work(self.scenes, self.tracks, self.fits)
        self._predictions = np.zeros(rows, PREDICTION)
        self._owners = np.zeros(rows, np.int64)


@kernel
def _note_leader(scenes: np.ndarray, leaders: np.ndarray, noted: np.ndarray) -> None:
    """Keep the leader's scene as the frame begins. A follower with no tracks starts from it."""
    noted[0] = leaders[0]
    if scenes[0].rows == 0 and leaders[0].heading != 0:
        _take_scene(scenes, leaders)


@kernel
def _take_scene(scenes: np.ndarray, leaders: np.ndarray) -> None:
    """All but what numbers the follower's own tracks."""
    scene = scenes[0]
    own = scene.rows, scene.base, scene.keys
    scenes[0] = leaders[0]
    scene.rows, scene.base, scene.keys = own


@kernel
def _take_motion(scenes: np.ndarray, fits: np.ndarray, leaders: np.ndarray, leaders_fits: np.ndarray) -> None:
    scene, leader = scenes[0], leaders[0]
    fits[0] = leaders_fits[0]
    scene.is_led = True
    scene.steps, scene.firm, scene.ambiguous = leader.steps, leader.firm, leader.ambiguous


@kernel
def _advance(
    work: Work, found: np.ndarray, owners: np.ndarray, first: int, last: int, looks_repeated: bool
) -> tuple[int, int]:
    """Run the stages from `first` to `last`, or until one leaves a choice open. Gives that stage and its result."""
    scene = work.scenes[0]
    if first == MOTION:
        count = find_motion(work, found, looks_repeated)
        if count > 1 or last == MOTION:
            return MOTION, count
    if first <= ASSIGN:
        if scene.steps and not scene.is_led:
            note_firmness(scene, work.fits[0])
        count = assign(work, found)
        if count > 0 or last == ASSIGN:
            return ASSIGN, count
    count = correct(work, found)
    for number in range(found.size):
        owners[number] = work.notes[number].owner
    return CORRECT, count


@cache
def exercise_tracker() -> None:
    tracker, hints = Tracker(Bounds.of(0, 0, 64, 64)), Hints()
    hints.place(tracker.predict(0), 0j)
    sightings = Sightings()
    sightings.read(np.zeros(0, RIM))
    hints.keep(np.zeros(0, RIM), sightings.numbers, tracker.update(sightings.rows))
    follower = Tracker(tracker.view, tracker)
    follower.follow_leader()
    follower._take_leaders_motion(tracker)
    group_circles([])
    cheapest_pairs(np.zeros((1, 1)))
