"""Follows objects with a place and a size from frame to frame. It knows nothing of counting.

predict -> find the belt's motion -> assign detections to tracks -> correct the tracks, and change their states
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from lastream.detection.detections import PREDICTION, group_circles
from lastream.detection.hints import Hints, Sightings
from lastream.detection.rim import RIM
from lastream.kernels.jit import kernel
from lastream.kernels.records import grown
from lastream.tracking.assignment import assign_clear_pairs, assign_contested_pairs
from lastream.tracking.field import update_belt_is_running
from lastream.tracking.lifecycle import correct, predict
from lastream.tracking.linear_assignment import cheapest_pairs
from lastream.tracking.motion import FRAMES_TO_TRUST_SPEED, LONGEST_REPEAT, MAX_FITS, find_motion
from lastream.tracking.repeats import RepeatFinder, is_copy
from lastream.tracking.texture import choose_step_by_texture
from lastream.tracking.track import (
    CONFIRMED,
    FIT,
    SCENE,
    STANDING,
    TENTATIVE,
    TRACK,
    UNUSED,
    TrackerArrays,
    make_arrays,
)
from lastream.values.errors import InputError
from lastream.values.frame import Frame
from lastream.values.geometry import Bounds

TEXTURE_RETRY_FRAMES = 30  # a belt that showed no texture is looked at again after so many
JUMP_STEPS = 3  # a step of more than so many usual ones, after a still picture, shows that the picture was frozen

FOLLOWER_OFFSET = 1 << 40  # keeps the keys and rows of a tracker that has a leader apart from those of the leader

MOTION, ASSIGN, CORRECT = range(3)  # the stages of an update
Regroup = Callable[[np.ndarray], np.ndarray]


class Tracker:
    """For each frame call `predict`, and then `update` with what was found.

    A tracker with a `leader` takes the belt's motion from the leader whenever the leader's parts show one. It begins a
    frame with `follow_leader` in place of `predict`, and is updated after the leader.

    Attributes:
        tracks: An array of TRACK. A track keeps its row for as long as it is used.
        scene: The one SCENE.
        index: The index of the present frame, or None before the first.
        found: The array of DETECTION that the last update ended with.
        newcomers: The number of confirmed tracks that were seen in this frame and have no part_id yet.
        was_frozen: Whether this frame ended a time in which the picture stood still while the belt went on.
    """

    def __init__(self, view: Bounds, leader: "Tracker | None" = None) -> None:
        self.scenes = np.zeros(1, SCENE)
        self.scene = self.scenes[0]
        self.scene["anchor"] = view.centre
        self.scene["repeated_frame"] = np.iinfo(np.int32).min
        if leader:
            self.scene["row_offset"] = self.scene["last_key"] = FOLLOWER_OFFSET
        self._set_view(view)
        self.fits = np.zeros(MAX_FITS, FIT)
        self.tracks = np.zeros(0, TRACK)
        self._grow(32)
        self.first_index = 0
        self.index: int | None = None
        self.newcomers = 0
        self.was_frozen = False
        self._leader = leader
        self._leaders_scenes = np.zeros(1, SCENE)  # as they were when this frame began
        self._repeat_finder = RepeatFinder()
        self._looks_repeated = False
        self._still_frames = 0  # for which the picture has not changed
        self._images: tuple[np.ndarray | None, np.ndarray | None] = (None, None)  # of the last frame and this one
        self._next_texture_frame = 0

    @property
    def belt_step(self) -> complex:
        """The belt's travel in this frame: as expected after `predict`, and as found after `update`."""
        return complex(self.scene["belt_step"])

    @property
    def used_tracks(self) -> np.ndarray:
        """A view of `tracks` up to the last row that is in use."""
        return self.tracks[: self.scene["used_rows"]]

    def predict(self, index: int, image: np.ndarray | None = None, keep_image: bool = False) -> np.ndarray:
        """Begin a frame. Returns an array of PREDICTION for the live tracks, which is valid until the next frame.

        `index` jumps over lost frames. The image shows whether the picture is repeated. If it may be kept until the
        next frame, its texture also tells the speed of a belt whose parts do not.
        """
        if self.index is None:
            self.first_index = int(index)
            self._frame_gap = 0
        elif index > self.index:
            self._frame_gap = int(index - self.index)
        else:
            raise InputError(f"frame {index} came after frame {self.index}: frame indices must increase")
        self.index = int(index)
        self._looks_repeated = image is not None and self._repeat_finder.looks_repeated(image)
        self._images = (self._images[1], image if keep_image else None)
        return self._predict()

    def follow_leader(self) -> np.ndarray:
        """Begin the frame that the leader has begun, as `predict` does. Frames with no tracks may be left out."""
        leader = self._leader
        assert leader
        _save_leaders_scene(self.scenes, leader.scenes, self._leaders_scenes)
        self.index = leader.index
        self._frame_gap = leader._frame_gap
        self._images = leader._images
        self._looks_repeated = leader._looks_repeated
        return self._predict()

    def is_repeat(self, searched: Frame, frame: Frame) -> bool:
        """After `predict`: whether `frame` only repeats `searched`. After a few repeats the belt is taken to stand."""
        return self._looks_repeated and self._still_frames < LONGEST_REPEAT and is_copy(searched, frame)

    def update(self, found: np.ndarray, regroup: Regroup | None = None) -> np.ndarray:
        """End the frame with an array of DETECTION. Returns the row of each one's track, valid until the next update.

        `regroup` is called once the belt's motion is known. It may make pairs of its own, and add detections.
        """
        rows_needed = self._used_rows + 2 * len(found)
        if rows_needed >= len(self.tracks):
            self._grow(2 * rows_needed)
        if self._leader and self._leader.fits[0]["confirmed_pairs"]:
            self._take_leaders_motion(self._leader)
        self.was_frozen = False
        self.found = found

        # Most frames go through all three stages in this one call. The rest come back for what is done in Python.
        stops_after_motion = regroup or self._looks_repeated or self._still_frames
        stage, count = self._run_stages(found, MOTION, MOTION if stops_after_motion else CORRECT)
        if stage == MOTION:
            if count > 1:
                self._choose_motion_by_texture(found)
            if self._looks_repeated or self._still_frames:
                self._check_for_frozen_picture(found)
            if regroup:
                self.found = regroup(found)
            stage, count = self._run_stages(found, ASSIGN, CORRECT if self.found is found else ASSIGN)
        if stage == ASSIGN:
            if count:
                assign_contested_pairs(self.arrays, count)
            stage, count = self._run_stages(self.found, CORRECT, CORRECT)
        self.newcomers = count
        return self._owners[: len(found)]

    def move(self, step: complex, view: Bounds, unseen_frames: int) -> None:
        """Follow a camera that has moved the picture by `step`.

        If the move went unnoticed for `unseen_frames`, the tracks have already followed their objects.
        """
        self._set_view(view)
        tracks = self.used_tracks
        if not unseen_frames:
            for name in ("origin", "centre", "seen_at", "came_from"):
                tracks[name] += step
        elif self._leader:
            # In those frames the machinery did not fit the scene model, and so began tracks as foreign objects.
            began_since_move = tracks["born_frame"] > (self._leader.index or 0) - unseen_frames
            tracks["state"][began_since_move & ~tracks["recorded"]] = UNUSED

    def _set_view(self, view: Bounds) -> None:
        self.view = view
        self.scene["middle"] = view.centre
        self.scene["half_width"] = view.half_width
        self.scene["half_height"] = view.half_height
        self.scene["diagonal"] = view.diagonal

    def _predict(self) -> np.ndarray:
        count, self._used_rows = predict(
            self.scenes, self.tracks, self._predictions, self.index or 0, self._frame_gap, self._looks_repeated
        )
        return self._predictions[:count]

    def _take_leaders_motion(self, leader: "Tracker") -> None:
        """Begin the frame again from the leader's scene, and take the motion that the leader has found since."""
        _copy_scene(self.scenes, self._leaders_scenes)
        self._predict()
        _copy_motion(self.scenes, self.fits, leader.scenes, leader.fits)

    def _run_stages(self, found: np.ndarray, first: int, last: int) -> tuple[int, int]:
        return _run_stages(self.arrays, found, self._owners, first, last, self._looks_repeated)

    def _choose_motion_by_texture(self, found: np.ndarray) -> None:
        """Let the belt's texture choose among motions that all fit the parts, as when they are evenly spaced."""
        scene = self.scene
        before, after = self._images
        if before is None or after is None or scene["frame"] < self._next_texture_frame:
            return
        steps = self.fits["step"][: scene["fit_count"]].tolist()
        best = choose_step_by_texture(before, after, found, steps)
        if best is None:
            self._next_texture_frame = scene["frame"] + TEXTURE_RETRY_FRAMES
            return
        if best > 0 and scene["ambiguous_frames"] > 1 and scene["clear_frames"] < FRAMES_TO_TRUST_SPEED:
            self._mark_tracks_in_doubt()  # they have been following a wrong motion
        self.fits[0] = self.fits[best]
        scene["clear_frames"] = FRAMES_TO_TRUST_SPEED
        scene["speed_in_doubt"] = False

    def _check_for_frozen_picture(self, found: np.ndarray) -> None:
        """Count the frames of a still picture. If it ends with the parts somewhere else, find the motion again.

        Until then, a frozen picture cannot be told from a belt that stands.
        """
        scene = self.scene
        if self._looks_repeated:
            fit = self.fits[0]
            has_moved = fit["fresh_pairs"] and abs(fit["step"]) > 1
            if not has_moved:
                self._still_frames += self._frame_gap
                return
            self._repeat_finder.count_as_new_picture()
        still_frames = self._still_frames
        self._still_frames = 0
        if still_frames > LONGEST_REPEAT and self._have_parts_jumped():
            self.was_frozen = True
            self._mark_tracks_in_doubt()
            scene["pace"] = scene["running_pace"]
            frame_gap = self._frame_gap + still_frames
            predict(self.scenes, self.tracks, self._predictions, int(scene["frame"]), frame_gap, False)
            self._run_stages(found, MOTION, MOTION)

    def _have_parts_jumped(self) -> bool:
        """Whether the parts that had been moving are much farther on than one frame explains, or mostly replaced."""
        fit = self.fits[0]
        tracks = self.used_tracks
        parts = tracks[(tracks["state"] == CONFIRMED) & (tracks["mode"] != STANDING) & (tracks["misses"] == 0)]
        if not len(parts):
            return False
        usual_step_px = np.abs(parts["flow"] * self.scene["running_pace"]).mean()
        if not usual_step_px:
            return False
        is_far = fit["pairs"] and abs(fit["step"]) > JUMP_STEPS * usual_step_px + parts["radius"].mean()
        return bool(is_far or fit["vanished"] + fit["appeared"] > max(fit["pairs"], 1))

    def _mark_tracks_in_doubt(self) -> None:
        self.tracks["in_doubt"] |= self.tracks["state"] >= TENTATIVE

    def _grow(self, rows: int) -> None:
        self.tracks = grown(self.tracks, rows)
        self.arrays = make_arrays(self.scenes, self.tracks, self.fits)
        self._predictions = np.zeros(rows, PREDICTION)
        self._owners = np.zeros(rows, np.int64)


@kernel
def _save_leaders_scene(scenes: np.ndarray, leaders_scenes: np.ndarray, saved: np.ndarray) -> None:
    """Save the leader's scene as the frame begins. A follower with no tracks also starts from it."""
    saved[0] = leaders_scenes[0]
    if scenes[0].used_rows == 0 and leaders_scenes[0].heading != 0:
        _copy_scene(scenes, leaders_scenes)


@kernel
def _copy_scene(scenes: np.ndarray, leaders_scenes: np.ndarray) -> None:
    """Copy the leader's scene, except for the fields that number the follower's own tracks."""
    scene = scenes[0]
    own = scene.used_rows, scene.row_offset, scene.last_key
    scenes[0] = leaders_scenes[0]
    scene.used_rows, scene.row_offset, scene.last_key = own


@kernel
def _copy_motion(scenes: np.ndarray, fits: np.ndarray, leaders_scenes: np.ndarray, leaders_fits: np.ndarray) -> None:
    scene, leader = scenes[0], leaders_scenes[0]
    fits[0] = leaders_fits[0]
    scene.has_leaders_motion = True
    scene.time_steps = leader.time_steps
    scene.belt_is_running = leader.belt_is_running
    scene.speed_in_doubt = leader.speed_in_doubt


@kernel
def _run_stages(
    arrays: TrackerArrays, found: np.ndarray, owners: np.ndarray, first: int, last: int, looks_repeated: bool
) -> tuple[int, int]:
    """Run the stages from `first` to `last`, or until one leaves a choice open. Returns the last stage run and a count.

    That is of the motions that fit for MOTION, of the contested pairs for ASSIGN, and of the newcomers for CORRECT.
    """
    scene = arrays.scenes[0]
    if first == MOTION:
        fit_count = find_motion(arrays, found, looks_repeated)
        if fit_count > 1 or last == MOTION:
            return MOTION, fit_count
    if first <= ASSIGN:
        if scene.time_steps and not scene.has_leaders_motion:
            update_belt_is_running(scene, arrays.fits[0])
        contested = assign_clear_pairs(arrays, found)
        if contested > 0 or last == ASSIGN:
            return ASSIGN, contested
    newcomers = correct(arrays, found)
    for number in range(found.size):
        owners[number] = arrays.notes[number].owner
    return CORRECT, newcomers


@cache
def exercise_tracker() -> None:
    """Run each kernel once, so that none compiles in mid-stream."""
    tracker = Tracker(Bounds.of(0, 0, 64, 64))
    hints = Hints()
    hints.place(tracker.predict(0), 0j)
    sightings = Sightings()
    sightings.read(np.zeros(0, RIM))
    hints.keep(np.zeros(0, RIM), sightings.numbers, tracker.update(sightings.rows))
    follower = Tracker(tracker.view, tracker)
    follower.follow_leader()
    follower._take_leaders_motion(tracker)
    group_circles([])
    blank = Frame(np.zeros((64, 64), np.uint8), 0, 0.0)
    is_copy(blank, blank)
    cheapest_pairs(np.zeros((1, 1)))
