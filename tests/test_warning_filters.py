"""Python's warning filters are shared by all threads, so reading a file must not change them even for a moment."""

import sys
import warnings

import numpy as np
import pytest
from PIL import Image

from lastream.outputs.segments import pack, read_segment
from lastream.sources.images import pictures_in, read_image
from lastream.values.frame import Frame

IMAGE = np.random.default_rng(0).integers(0, 255, (24, 32), np.uint8)


def filters_during(read):
    """Return each list of filters that was in force at any call or return within `read`, and its result."""
    read()  # importing a decoder may add a filter for its own warnings
    seen = {tuple(warnings.filters)}
    sys.setprofile(lambda *_: seen.add(tuple(warnings.filters)))
    try:
        return seen, read()
    finally:
        sys.setprofile(None)


def test_a_segment(tmp_path):
    path = tmp_path / "0.frames"
    path.write_bytes(b"".join(pack(Frame(IMAGE))))
    seen, (frame,) = filters_during(lambda: list(read_segment(path)))
    assert len(seen) == 1 and np.array_equal(frame.image, IMAGE)


@pytest.mark.parametrize(("name", "pages"), [("a.png", 1), ("a.jpg", 1), ("a.tif", 1), ("a.tif", 3)])
def test_an_image(tmp_path, name, pages):
    image = Image.fromarray(IMAGE)
    image.save(tmp_path / name, save_all=pages > 1, append_images=[image] * (pages - 1))
    seen, images = filters_during(lambda: [read_image(picture) for picture in pictures_in(tmp_path / name)])
    assert (len(seen), len(images)) == (1, pages)
