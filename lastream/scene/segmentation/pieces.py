"""What erasing a pattern leaves behind: slivers of its marks, and objects of their tone cut into pieces."""

import cv2
import numpy as np

from lastream.imaging.sampling import quick_median
from lastream.scene.segmentation.blobs import FAINT, Blob, Foreground, fill
from lastream.scene.segmentation.grid import square
from lastream.scene.segmentation.pattern import BeltPattern


def mend(blobs: list[Blob], scene: Foreground, pattern: BeltPattern, erased: np.ndarray) -> list[Blob]:
    """The objects that the blobs stand for. `erased` masks the cells of this pattern's marks."""
    if not blobs:
        return blobs
    reach = pattern.half_width_cells + 1
    near = cv2.dilate(erased, square(3))
    whole: list[Blob] = []
    pieces: list[Blob] = []
    for blob in blobs:
        # A camera's sharpening leaves a faint halo beside each mark, and the ribs between them glint.
        if not (
            _is_thin(blob, scene) and quick_median(blob.along(scene.difference.contrast)) < FAINT * scene.threshold
        ):
            (pieces if blob.is_dark != pattern.light and blob.along(near).any() else whole).append(blob)
    joined = _join_across(pieces, erased, reach, scene)
    return whole + [blob for blob in joined if blob.radius_cells > reach or not _is_thin(blob, scene)]


def _is_thin(blob: Blob, scene: Foreground) -> bool:
    """It is nowhere three cells wide."""
    inside = blob.inside(scene)[1].view(np.uint8)
    return not cv2.erode(inside, square(3), borderType=cv2.BORDER_CONSTANT, borderValue=0).any()


def _join_across(pieces: list[Blob], erased: np.ndarray, reach: int, scene: Foreground) -> list[Blob]:
    """Pieces are one object if only an erased mark lies between them."""
    if len(pieces) < 2:
        return pieces
    mask = fill([piece.border for piece in pieces], erased.shape)
    labels = cv2.connectedComponents(mask | cv2.dilate(mask, square(2 * reach + 1)) & erased)[1]
    groups: dict[int, list[Blob]] = {}
    for piece in pieces:
        groups.setdefault(piece.along(labels)[0], []).append(piece)
    return [group[0] if len(group) == 1 else Blob.round(group, scene) for group in groups.values()]
