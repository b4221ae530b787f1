import io
import struct

import pytest
from PIL import Image

from lastream.sources.tiff import page_sizes


def stack(mode="L", **options):
    file = io.BytesIO()
    first, *others = (Image.new(mode, (10 * number, 7)) for number in (1, 2, 3))
    first.save(file, "TIFF", save_all=True, append_images=others, **options)
    return file.getvalue()


@pytest.mark.parametrize("data", [stack(), stack("I;16B"), stack(compression="tiff_lzw")], ids=["II", "MM", "lzw"])
def test_each_page_has_its_size(data):
    assert page_sizes(io.BytesIO(data)) == {1: 70, 2: 140, 3: 210}


def big_tiff(next_offset):
    """Only the header, and one directory at offset 16."""
    entries = struct.pack("<HHQQHHQQ", 256, 16, 1, 30, 257, 3, 1, 20)
    return io.BytesIO(b"II" + struct.pack("<HHHQQ", 43, 8, 0, 16, 2) + entries + struct.pack("<Q", next_offset))


@pytest.mark.parametrize(("next_offset", "sizes"), [(0, {1: 600}), (16, {1: 600}), (2**64 - 1, {1: 600, 2: 0})])
def test_a_big_tiff_ends_even_if_it_leads_in_a_circle_or_beyond_the_file(next_offset, sizes):
    assert page_sizes(big_tiff(next_offset)) == sizes


def test_a_cut_before_the_last_directory_always_shows():
    data = stack(compression="tiff_lzw")
    last_directory = data.rindex(struct.pack("<HH", 256, 3))
    assert all(list(page_sizes(io.BytesIO(data[:size])).values())[-1] == 0 for size in range(last_directory))
