"""Draws the pictures of describing and sorting in docs/analysis.md: python -m tools.figures.identify"""

from itertools import combinations
from pathlib import Path

import cv2

from lastream.config import load_config
from lastream.outputs.display import draw_still
from lastream.pipeline import Pipeline
from lastream.simulation.belt import Belt

ROOT = Path(__file__).parents[2]
VIEW = {"width_px": 800, "height_px": 420, "parts_in_view": 8, "end_empty": False}


def draw(example: str, name: str) -> None:
    """Draw the first frame that has all four kinds of part, each with room for its labels."""
    config = load_config(ROOT / "config" / example)
    belt = Belt(config.simulator.model_copy(update=VIEW | {"frames": None}))

    def is_clear(index: int) -> bool:
        placed = belt.placed(index)
        has_all_kinds = len({each.part.fault for each in placed}) == 4
        are_apart = all(abs(a.x - b.x) > 115 or abs(a.y - b.y) > 150 for a, b in combinations(placed, 2))
        return has_all_kinds and are_apart and all(60 < each.x < 740 and 85 < each.y < 345 for each in placed)

    image = belt.render(next(filter(is_clear, range(100, 10**6))))
    overlay = draw_still(Pipeline(config).inspect(image), example)
    cv2.imwrite(str(ROOT / "docs/analysis" / name), overlay, [cv2.IMWRITE_JPEG_QUALITY, 75])


if __name__ == "__main__":
    draw("describe-belt.yaml", "describe.jpg")
    draw("sort-mixed-belt.yaml", "sort.jpg")
