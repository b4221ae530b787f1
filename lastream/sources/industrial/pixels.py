"""From a camera's buffer to a grey or BGR image, by the format's name in GenICam's naming convention."""

import re
from dataclasses import dataclass

import cv2
import numpy as np

from lastream.sources.industrial.device import Grab

# "Packed" after RGB is GigE Vision's old word for interleaved. After Mono or Bayer it means packed bits.
FORMAT = re.compile(r"(MONO|BAYER(?:RG|GR|GB|BG))(8|10|12|14|16)|(RGBA?|BGRA?)(8|10|12|14|16)(?:PACKED)?")
SUPPORTED = "Mono, Bayer, RGB or BGR of 8, 10, 12, 14 or 16 bits, without bit packing"
# Samples in a pixel, and the conversion. OpenCV's two-letter Bayer names mean other patterns than GenICam's.
LAYOUTS = {
    "MONO": (1, None),
    "BAYERRG": (1, cv2.COLOR_BayerRGGB2BGR),
    "BAYERGR": (1, cv2.COLOR_BayerGRBG2BGR),
    "BAYERGB": (1, cv2.COLOR_BayerGBRG2BGR),
    "BAYERBG": (1, cv2.COLOR_BayerBGGR2BGR),
    "RGB": (3, cv2.COLOR_RGB2BGR),
    "BGR": (3, None),
    "RGBA": (4, cv2.COLOR_RGBA2BGR),
    "BGRA": (4, cv2.COLOR_BGRA2BGR),
}


@dataclass(frozen=True, slots=True)
class PixelFormat:
    bits: int
    samples: int
    conversion: int | None

    def decode(self, grab: Grab) -> np.ndarray | None:
        """An image with memory of its own and the camera's own levels; None if the buffer is incomplete."""
        sample = np.dtype("u1" if self.bits == 8 else "<u2")
        pixel_bytes = self.samples * sample.itemsize
        row_bytes = grab.width_px * pixel_bytes + grab.padding_bytes
        needed = grab.height_px * row_bytes - grab.padding_bytes
        if grab.data is None or not (grab.width_px and grab.height_px) or len(grab.data) < needed:
            return None
        shape, strides = (grab.height_px, grab.width_px, self.samples), (row_bytes, pixel_bytes, sample.itemsize)
        raw: np.ndarray = np.ndarray(shape, sample, grab.data, strides=strides)
        raw = raw[..., 0] if self.samples == 1 else raw
        return raw.copy() if self.conversion is None else cv2.cvtColor(np.ascontiguousarray(raw), self.conversion)


def pixel_format(name: str) -> PixelFormat | None:
    """None if it is not supported."""
    match = FORMAT.fullmatch(name.upper())
    return PixelFormat(int(match[2] or match[4]), *LAYOUTS[match[1] or match[3]]) if match else None
