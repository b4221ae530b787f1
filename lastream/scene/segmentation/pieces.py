"""Cleans up after the belt's pattern is erased: drops slivers of its marks, and rejoins objects that it cut apart."""

import cv2
import numpy as np

from lastream.imaging.sampling import quick_median
from lastream.scene.segmentation.blobs import FAINT_THRESHOLDS, Blob, CellFrame, mask_of
from lastream.scene.segmentation.grid import square
from lastream.scene.segmentation.pattern import BeltPattern


def mend(blobs: list[Blob], frame: CellFrame, pattern: BeltPattern, erased: np.ndarray) -> list[Blob]:
    """Return the objects that the blobs stand for. `erased` masks the cells of this pattern's marks."""
    if not blobs:
        return blobs
    reach = pattern.half_width_cells + 1
    near = cv2.dilate(erased, square(3))
    whole: list[Blob] = []
    pieces: list[Blob] = []
    for blob in blobs:
        # A camera's sharpening leaves a faint halo beside each mark, and the ribs between them glint.
        if _is_thin(blob, frame) and _is_faint_along_border(blob, frame):
            continue
        has_tone_of_marks = blob.is_dark != pattern.light
        if has_tone_of_marks and blob.along(near).any():
            pieces.append(blob)
        else:
            whole.append(blob)
    joined = _join_across(pieces, erased, reach, frame)
    return whole + [blob for blob in joined if blob.radius_cells > reach or not _is_thin(blob, frame)]


def _is_faint_along_border(blob: Blob, frame: CellFrame) -> bool:
    return quick_median(blob.along(frame.difference.contrast)) < FAINT_THRESHOLDS * frame.threshold


def _is_thin(blob: Blob, frame: CellFrame) -> bool:
    """Return whether the blob is nowhere three cells wide."""
    inside = blob.foreground(frame).view(np.uint8)
    return not cv2.erode(inside, square(3), borderType=cv2.BORDER_CONSTANT, borderValue=0).any()


def _join_across(pieces: list[Blob], erased: np.ndarray, reach: int, frame: CellFrame) -> list[Blob]:
    """Join the pieces that have only an erased mark between them."""
    if len(pieces) < 2:
        return pieces
    mask = mask_of(pieces, erased.shape)
    labels = cv2.connectedComponents(mask | cv2.dilate(mask, square(2 * reach + 1)) & erased)[1]
    groups: dict[int, list[Blob]] = {}
    for piece in pieces:
        groups.setdefault(piece.along(labels)[0], []).append(piece)
    return [group[0] if len(group) == 1 else Blob.hull_of(group, frame) for group in groups.values()]
