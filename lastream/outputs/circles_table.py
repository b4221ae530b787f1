"""circles.csv. When it falls behind it queues 200,000 rows, then counts the frames whose rows it loses."""

from typing import NamedTuple

from lastream.geometry import Circle
from lastream.outputs.table import Table, boolean, decimal
from lastream.runtime.messages import FrameReport, Message


class FrameCircles(NamedTuple):
    frame: int
    circles: list[Circle]
    track_ids: list[int | None]


class CirclesTable(Table[FrameCircles]):
    name = "circles.csv"
    unit = "frames"
    batch = 8
    capacity = 200_000
    columns = ("frame", "track_id", "x_px", "y_px", "radius_px", "score", "warm")

    def pick(self, message: Message) -> FrameCircles | None:
        if not isinstance(message, FrameReport) or not message.result.circles:
            return None
        return FrameCircles(message.result.frame.index, message.result.circles, message.result.track_ids)

    def size(self, item: FrameCircles) -> int:
        return len(item.circles)

    def write(self, item: FrameCircles) -> None:
        self.append(
            (item.frame, track_id, *map(decimal, (c.x, c.y, c.radius, c.score)), boolean(c.warm))
            for c, track_id in zip(item.circles, item.track_ids, strict=True)
        )
