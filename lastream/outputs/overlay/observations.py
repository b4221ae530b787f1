"""What the examiners found in a part. It is drawn from the line on, and travels with the part."""

import numpy as np

from lastream.inspection.verdict import JudgedPart
from lastream.outputs.overlay import marks, style
from lastream.outputs.overlay.marks import View
from lastream.tracking import PartInView

GAP = 7  # on the screen, between a part and the first caption below it
CAPTION_WIDTH = 220


def draw_observations(view: View, part: PartInView, judged: JudgedPart) -> None:
    x, y = view.place(part.x, part.y + part.radius)
    y += GAP + marks.TAG_HEIGHT / 2
    for observation in judged.observations:
        colour = style.FAULT if observation.findings else style.INK
        for points in observation.marks:
            placed = np.add(points, (part.x, part.y))
            marks.draw_outline(view, placed, style.PANEL, thickness=4)  # for a white belt
            marks.draw_outline(view, placed, colour)
        if observation.caption:
            caption = style.shortened(observation.caption, marks.LABEL_HEIGHT, CAPTION_WIDTH)
            marks.draw_tag(view, caption, x, y, style.INK, solid=False)
            y += marks.TAG_HEIGHT
