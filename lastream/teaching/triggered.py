"""Teaching from pictures: gathering triggered ones, and learning what one picture holds."""

import math
from collections import Counter
from collections.abc import Sequence

from lastream.config import Config
from lastream.config.job import Job
from lastream.outputs.output import FrameReport, Message, Output
from lastream.pipeline import Pipeline
from lastream.pipeline.result import Result
from lastream.station.stills import Snapshot, Still, inspect_still
from lastream.teaching.fixtures import learn_fixtures
from lastream.teaching.samples import (
    MOST_VIEW_BYTES,
    MOST_VIEWS,
    Sample,
    Samples,
    diameter_of,
    size_groups,
    spread_sample,
    with_size_limits,
)
from lastream.values.errors import LastreamError

AGREEMENT = 0.8  # share of the pictures that must hold the same number of parts, for `expect_parts` to be set
LEAST_PICTURES = 10


class TriggeredPictures(Output[Result]):
    """Keeps a source's triggered pictures until they hold enough parts."""

    name = "taught pictures"
    unit = "pictures"
    capacity = math.inf

    def __init__(self, config: Config, wanted: int) -> None:
        self.job, self._wanted = Job(config), wanted
        self.stills: list[Snapshot] = []
        self._parts = self._bytes = 0
        self.enough = False

    def pick(self, message: Message) -> Result | None:
        return message.result if isinstance(message, FrameReport) and not self.enough else None

    def write(self, item: Result) -> None:
        if not self.enough:
            self.stills.append(Snapshot(f"trigger {item.frame.index}", item.frame))
            self._parts, self._bytes = self._parts + len(item.parts), self._bytes + item.frame.image.nbytes
            has_parts = self._parts >= self._wanted and len(self.stills) >= min(LEAST_PICTURES, self._wanted)
            self.enough = has_parts or self._bytes > MOST_VIEW_BYTES


def with_layout(config: Config, stills: Sequence[Still], by_size: bool = False) -> Config:
    """With the scene and, in triggered mode, `expect_parts` as the good pictures show them, unless the job gives it.

    A pack that lies differently in each picture is no fixed scene, and sets `carrier`.
    """
    counting = config.counting
    pictures = [each for each in _objects(config, spread_sample(stills), all_objects=False) if each]
    if counting.carrier or not (rounds := [sample for picture in pictures for sample in picture]):
        return config
    kinds = size_groups(rounds, by_size)
    scene = learn_fixtures(with_size_limits(config, kinds), stills, [diameter_of(kind) for kind in kinds])
    config = config.model_copy(update={"scene": scene})
    parts = {sample for kind in kinds for sample in kind}
    ((count, agreeing),) = Counter(len(parts.intersection(picture)) for picture in pictures).most_common(1)
    is_regular = count and (counting.expect_parts or agreeing >= AGREEMENT * len(pictures))
    if not (counting.mode == "triggered" and is_regular):
        return config
    keys = {"expect_parts": counting.expect_parts or count}
    if "carrier" not in counting.model_fields_set:
        # Without a carrier, a search for all objects in the learned scene finds only round parts. Extra round ones
        # are allowed as further parts, unless the user has pointed at the part.
        unfiltered = with_size_limits(config, kinds).model_copy(update={"part_model": None})
        found = _objects(unfiltered, spread_sample(stills), all_objects=True)
        most = count if config.part_model else math.inf
        is_plain = [count <= len(picture) <= most and all(each.is_round for each in picture) for picture in found]
        if 2 * sum(is_plain) < len(found):
            keys["carrier"], scene = True, None
    return config.model_copy(update={"counting": counting.model_copy(update=keys), "scene": scene})


def _objects(config: Config, stills: Sequence[Still], all_objects: bool) -> list[list[Sample]]:
    """The objects in each picture. A picture that cannot be read is skipped."""
    seen, pictures = Samples(config, MOST_VIEWS * len(stills), all_objects), []
    pipeline = Pipeline(seen.job)
    for still in stills:
        try:
            parts, before = inspect_still(still, pipeline).parts, len(seen.samples)
        except LastreamError:  # it is reported when all are read
            continue
        for part in parts:
            seen.add(part, "")
        pictures.append(seen.samples[before:])
    return pictures
