"""The two outputs that only `lastream inspect` has: its own form of circles.csv, and an overlay for each still."""

from pathlib import Path

from lastream.outputs.display import draw_still
from lastream.outputs.output import Message, Output, StillReport
from lastream.outputs.run_tables import CirclesTable
from lastream.outputs.table import SOURCE, Row, Table, decimal, text_cell
from lastream.sources.images import ImageFile
from lastream.system.files import create_unique_png, write_png

MAX_STEM_LENGTH = 50  # characters, so that a file's name stays under 255 bytes


class StillCirclesTable(Table[list[Row]]):
    """circles.csv for stills. The circles of each part are in neighbouring rows, the largest first."""

    name = CirclesTable.name
    unit = "pictures"
    columns = (SOURCE, "part_id", "x_px", "y_px", "radius_px", "score")

    def pick(self, message: Message) -> list[Row] | None:
        if not isinstance(message, StillReport):
            return None
        source = text_cell(str(message.picture))
        pairs = zip(message.result.track_ids, message.result.circles, strict=True)
        ordered = sorted(pairs, key=lambda pair: (pair[0] or 0, -pair[1].radius))
        return [(source, part_id, *map(decimal, (c.x, c.y, c.radius, c.score))) for part_id, c in ordered]

    def write(self, item: list[Row]) -> None:
        self.append(item)


class StillOverlays(Output[StillReport]):
    name = "overlay"
    unit = "pictures"
    capacity = 128e6  # bytes

    def __init__(self, run_folder: Path) -> None:
        (run_folder / self.name).mkdir()

    @classmethod
    def claim(cls, run_folder: Path, picture: ImageFile) -> Path:
        """Reserve the file for a picture's overlay. Two pictures with the same name get different files."""
        return create_unique_png(run_folder / cls.name, picture.stem[:MAX_STEM_LENGTH])

    def pick(self, message: Message) -> StillReport | None:
        return message if isinstance(message, StillReport) else None

    def size(self, item: StillReport) -> int:
        return item.result.frame.image.nbytes

    def write(self, item: StillReport) -> None:
        write_png(item.overlay, draw_still(item.result, item.picture.name))
