"""Teaching from separate pictures: collects a source's triggered ones, and learns what a good picture holds."""

import math
from collections import Counter
from collections.abc import Sequence

from lastream.config import Config
from lastream.config.job import Job
from lastream.outputs.output import FrameReport, Message, Output
from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.station.stills import Snapshot, Still
from lastream.teaching.fixtures import learn_fixtures
from lastream.teaching.samples import (
    MAX_KEPT_BYTES,
    MAX_KEPT_VIEWS,
    Sample,
    SampleCollector,
    inspect_readable,
    median_diameter_px,
    size_groups,
    sizing_stills,
    with_size_limits,
)

MIN_AGREEMENT = 0.8  # the share of the pictures that must hold the same number of parts, for `expect_parts` to be set
MIN_PICTURES = 10  # that are collected, even if fewer would hold enough parts


class TriggeredPictures(Output[Result]):
    """Keeps a source's triggered pictures until they hold enough parts."""

    name = "taught pictures"
    unit = "pictures"
    capacity = math.inf

    def __init__(self, config: Config, wanted: int) -> None:
        self.job = Job(config)
        self._wanted = wanted
        self.stills: list[Snapshot] = []
        self._part_count = 0
        self._kept_bytes = 0
        self.has_enough = False

    def pick(self, message: Message) -> Result | None:
        return message.result if isinstance(message, FrameReport) and not self.has_enough else None

    def write(self, item: Result) -> None:
        if self.has_enough:
            return
        self.stills.append(Snapshot(f"trigger {item.frame.index}", item.frame))
        self._part_count += len(item.parts)
        self._kept_bytes += item.frame.image.nbytes
        has_enough = self._part_count >= self._wanted and len(self.stills) >= min(MIN_PICTURES, self._wanted)
        self.has_enough = has_enough or self._kept_bytes > MAX_KEPT_BYTES


def with_layout(config: Config, stills: Sequence[Still], by_size: bool = False) -> Config:
    """Add to the configuration what the good pictures hold: the scene and, in triggered mode, `expect_parts`.

    A pack that lies differently in each picture is no fixed scene, and sets `carrier` instead. The job's own
    `expect_parts` and `carrier` are kept.
    """
    counting = config.counting
    pictures = [picture for picture in _objects_by_picture(config, stills, all_objects=False) if picture]
    if counting.carrier or not pictures:
        return config
    groups = size_groups([sample for picture in pictures for sample in picture], by_size)
    scene = learn_fixtures(with_size_limits(config, groups), stills, [median_diameter_px(group) for group in groups])
    config = config.model_copy(update={"scene": scene})

    parts = {sample for group in groups for sample in group}
    counts = Counter(len(parts.intersection(picture)) for picture in pictures)
    usual_count, agreeing = counts.most_common(1)[0]
    is_count_known = bool(counting.expect_parts) or agreeing >= MIN_AGREEMENT * len(pictures)
    if not (counting.mode == "triggered" and usual_count and is_count_known):
        return config
    keys = {"expect_parts": counting.expect_parts or usual_count}
    if "carrier" not in counting.model_fields_set and _has_carrier(config, stills, groups, usual_count):
        keys["carrier"] = True
        scene = None
    return config.model_copy(update={"counting": counting.model_copy(update=keys), "scene": scene})


def _has_carrier(config: Config, stills: Sequence[Still], groups: Sequence[Sequence[Sample]], part_count: int) -> bool:
    """Return whether most pictures show something other than their round parts and the learned scene."""
    any_object = with_size_limits(config, groups).model_copy(update={"part_model": None})
    pictures = _objects_by_picture(any_object, stills, all_objects=True)
    # Extra round objects are taken for further parts, unless the user has pointed at the part.
    max_count = part_count if config.part_model else math.inf
    only_parts = sum(
        part_count <= len(picture) <= max_count and all(sample.is_round for sample in picture) for picture in pictures
    )
    return 2 * only_parts < len(pictures)


def _objects_by_picture(config: Config, stills: Sequence[Still], all_objects: bool) -> list[list[Sample]]:
    """Return the objects in each of a few of the stills."""
    few = sizing_stills(stills)
    collected = SampleCollector(config, MAX_KEPT_VIEWS * len(few), all_objects)
    pictures = []
    for result in inspect_readable(few, Pipeline(collected.job)):
        count_before = len(collected.samples)
        for part in result.parts:
            collected.add(part, "")
        pictures.append(collected.samples[count_before:])
    return pictures
