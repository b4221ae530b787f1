"""Image files, read as a viewer shows them."""

import io
import logging
import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import cv2
import imagecodecs
import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.ImageFile import ImageFile as OpenedImage
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from lastream.imaging.planes import MAX_PIXELS
from lastream.sources.opencv import configure_opencv
from lastream.sources.picture_files import FORMATS, STACK_SUFFIXES, UNSUPPORTED_SUFFIXES, list_images
from lastream.sources.tiff import page_sizes
from lastream.values.errors import SourceError
from lastream.values.frame import mask_as_picture

MAX_FILE_BYTES = 1 << 30
UNREADABLE = f"it is damaged or truncated, or is not a {FORMATS} image"
ANIMATED = "it is an animation; save its frames as a video, a folder or a TIFF"
TOO_LARGE = "its header is damaged or gives too large a size"
JPEG_START = b"\xff\xd8"
READ_AHEAD_PIXELS = 32_000_000  # the pages of a TIFF are decoded in blocks of about this size
CONTRAST_SAMPLES = 10_000  # up to this many opaque pixels decide the background for a transparent picture
# For each EXIF orientation: whether the image is transposed, and then the order of its rows and of its columns.
EXIF_ORIENTATIONS = {
    1: (False, 1, 1), 2: (False, 1, -1), 3: (False, -1, -1), 4: (False, -1, 1),
    5: (True, 1, 1), 6: (True, 1, -1), 7: (True, -1, -1), 8: (True, -1, 1),
}  # fmt: skip

# Without a handler, these libraries' warnings on odd colour profiles and tags would go to the terminal.
for _library in ("imagecodecs", "PIL"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class Page(NamedTuple):
    """One picture of a TIFF that has several."""

    path: Path
    number: int  # from 1
    largest_page_pixels: int  # among all the pages of its file

    @property
    def name(self) -> str:
        return f"{self.path.name}, page {self.number}"

    @property
    def stem(self) -> str:
        return f"{self.path.stem}-page-{self.number}"

    def __str__(self) -> str:
        return f"{self.path}, page {self.number}"


ImageFile = Path | Page


def pictures_in(path: Path) -> list[ImageFile]:
    """List every picture of a folder or a file, in order. A folder's other files are named in a warning.

    A damaged picture is listed too, so that reading it reports the damage.
    """
    files = list_images(path) if os.path.isdir(path) else [path]  # noqa: PTH112 - it never raises
    return [picture for file in files for picture in _pictures_in_file(file)]


def read_image(file: str | os.PathLike[str] | Page) -> np.ndarray:
    """Read a file or a TIFF's page as a grey or BGR image of 8 or 16 bits. Raises SourceError with the cause."""
    configure_opencv()
    try:
        # Read here, not by imread: it gives no cause, and on Windows it fails on accents.
        if isinstance(file, Page):
            return _as_shown(_read_page(file))
        if Path(file).stat().st_size > MAX_FILE_BYTES:
            raise SourceError("it is larger than the limit of 1 GiB")
        if Path(file).suffix.lower() in UNSUPPORTED_SUFFIXES:  # many raw files would pass for a TIFF of their thumbnail
            raise SourceError("its format is not supported; export it as PNG, TIFF or JPEG")
        return decode_image(Path(file).read_bytes())
    except (OSError, SourceError) as error:
        raise SourceError(f"Cannot read the image {file}: {getattr(error, 'strerror', error)}.") from None


def decode_image(data: bytes) -> np.ndarray:
    """Decode the bytes of an image file, or of a camera's MJPG frame. Raises SourceError with the cause."""
    if not data:
        raise SourceError("the file is empty")
    if imagecodecs.png_check(data):
        return _as_shown(_decode_png(data))
    if imagecodecs.tiff_check(data):
        return _as_shown(_decode_single_page_tiff(data))
    with _translating_errors():
        opened = _open_with_pillow(data)
        image = _pixels_of(opened) if opened else cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise SourceError(UNREADABLE)
    if data.startswith(JPEG_START):  # a camera's dark frame has only levels 0 and 1 too, but is not a mask
        return image
    return _as_shown(image)


@contextmanager
def _translating_errors() -> Iterator[None]:
    """Turn the many exceptions of the decoders into a SourceError with a plain cause."""
    try:
        yield
    except (cv2.error, MemoryError, Image.DecompressionBombError):
        raise SourceError(TOO_LARGE) from None
    except (OSError, EOFError, SyntaxError, ValueError, RuntimeError):
        raise SourceError(UNREADABLE) from None


def _decode_png(data: bytes) -> np.ndarray:
    """Decode a PNG with imagecodecs. OpenCV's libpng prints to the terminal, and Pillow has no 16-bit colour."""
    with _translating_errors():
        header = PngImageFile(io.BytesIO(data))
        _check_header(header)
        return _to_bgr(_upright(imagecodecs.png_decode(data), header))


def _decode_single_page_tiff(data: bytes) -> np.ndarray:
    page_numbers = list(page_sizes(io.BytesIO(data)))
    if len(page_numbers) > 1:
        raise SourceError(f"it has {len(page_numbers):,} pages, where one picture is wanted")
    pages = _decode_pages(data, page_numbers[0], 1)
    if not pages:
        raise SourceError(UNREADABLE)
    return pages[0]


def _open_with_pillow(data: bytes) -> OpenedImage | None:
    """Open a JPEG, WebP, GIF, AVIF or HEIC with Pillow. Return None for any other format.

    OpenCV would drop either their orientation or their transparency, and may fill a truncated JPEG with grey.
    JPEG and HEIC go to their own classes, as `Image.open` refuses a phone's 200 megapixels.
    """
    file = io.BytesIO(data)
    if data.startswith(JPEG_START):
        return JpegImageFile(file)
    if data.startswith((b"RIFF", b"GIF8")):
        return Image.open(file, formats=("WEBP", "GIF"))
    if data[4:8] != b"ftyp":
        return None
    brands = data[8 : int.from_bytes(data[:4])]
    if b"avif" in brands or b"avis" in brands:
        return Image.open(file, formats=("AVIF",))
    from pillow_heif import HeifImageFile  # its codecs take time and memory that a camera's run need not spend

    return HeifImageFile(file)  # it turns the picture itself, and resets the EXIF tag


def _pixels_of(opened: OpenedImage) -> np.ndarray:
    """Decode the main picture. Any others in a phone's JPEG or HEIC are previews, depth maps or the rest of a burst."""
    _check_header(opened)
    if opened.has_transparency_data:
        mode = "RGBA"
    elif opened.mode in ("L", "I;16"):
        mode = opened.mode
    else:
        mode = "RGB"
    pixels = np.asarray(opened if opened.mode == mode else opened.convert(mode))
    writable = pixels.copy() if pixels.ndim == 2 else _to_bgr(pixels)
    return _upright(writable, opened)


def _check_header(opened: OpenedImage) -> None:
    if opened.width * opened.height > MAX_PIXELS:
        raise SourceError(TOO_LARGE)
    if opened.format != "HEIF" and getattr(opened, "is_animated", False):
        raise SourceError(ANIMATED)


def _to_bgr(image: np.ndarray) -> np.ndarray:
    """Convert RGB to BGR, and RGBA to BGRA. Grey, with or without alpha, is returned as it is."""
    channels = image.shape[2] if image.ndim == 3 else 1
    if channels < 3:
        return image
    return cv2.cvtColor(image, cv2.COLOR_RGB2BGR if channels == 3 else cv2.COLOR_RGBA2BGRA)


def _upright(image: np.ndarray, opened: OpenedImage) -> np.ndarray:
    """Turn and mirror the image as its EXIF orientation says."""
    orientation = opened.getexif().get(Tag.Orientation, 1) if "exif" in opened.info else 1
    transposed, row_step, column_step = EXIF_ORIENTATIONS.get(orientation, EXIF_ORIENTATIONS[1])
    if transposed:
        image = image.swapaxes(0, 1)
    return np.ascontiguousarray(image[::row_step, ::column_step])


def _read_page(page: Page) -> np.ndarray:
    """Read one page from a cached block of pages. For each call, OpenCV walks through the file from its first page."""
    block_pages = max(READ_AHEAD_PIXELS // max(page.largest_page_pixels, 1), 1)
    modified_ns = page.path.stat().st_mtime_ns
    index_in_block = (page.number - 1) % block_pages
    pages = _cached_pages(page.path, modified_ns, page.number - index_in_block, block_pages)[index_in_block:]
    if not pages:  # the block ends at a damaged page, but a later page may still be readable
        pages = _read_pages(page.path, page.number, 1)
    if not pages:
        raise SourceError(UNREADABLE)
    return pages[0].copy()


@lru_cache(1)
def _cached_pages(path: Path, modified_ns: int, first: int, count: int) -> Sequence[np.ndarray]:
    """Keep the last block that was read. `modified_ns` is in the cache's key, so that a changed file is read again."""
    return _read_pages(path, first, count)


def _read_pages(path: Path, first: int, count: int) -> Sequence[np.ndarray]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _decode_pages(data, first, count)


def _decode_pages(data: bytes | mmap.mmap, first: int, count: int) -> Sequence[np.ndarray]:
    """Decode `count` pages of a TIFF from page number `first` on, or fewer if the file ends or is damaged."""
    span = first - 1, first - 1 + count
    try:
        return cv2.imdecodemulti(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED, None, span)[1]
    except cv2.error:
        return ()


def _pictures_in_file(path: Path) -> list[ImageFile]:
    if path.suffix.lower() not in STACK_SUFFIXES:
        return [path]
    try:
        with path.open("rb") as file:
            sizes = page_sizes(file)
    except OSError:  # `read_image` reports the cause
        return [path]
    largest = max(sizes.values())
    return [Page(path, number, largest) for number in sizes] if len(sizes) > 1 else [path]


def _as_shown(image: np.ndarray) -> np.ndarray:
    """Return the image without an alpha channel, and a mask of 0s and 1s as black and white."""
    if image.dtype not in (np.uint8, np.uint16):
        raise SourceError(f"its pixels are {image.dtype}; save it with unsigned 8 or 16 bit pixels")
    if image.ndim == 3 and image.shape[2] in (2, 4):
        without_alpha = image[..., :3] if image.shape[2] == 4 else image[..., 0]
        image = _flatten_alpha(without_alpha, image[..., -1])
    return mask_as_picture(image)


def _flatten_alpha(image: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Blend the image onto a white, black or grey background: whichever its opaque pixels stand out from most."""
    max_alpha = int(alpha.max())
    if alpha.min() == max_alpha:
        return np.ascontiguousarray(image)
    opaque = image[alpha > max_alpha // 2].astype(np.float32)
    step = len(opaque) // CONTRAST_SAMPLES + 1
    samples = opaque.reshape(len(opaque), -1)[::step]

    def low_contrast(level: int) -> float:
        return float(np.percentile(np.abs(samples - level).max(axis=1), 5))

    white = np.iinfo(image.dtype).max
    background = max((white, 0, white // 2), key=low_contrast)
    opacity = alpha / np.float32(max_alpha)
    if image.ndim == 3:
        opacity = opacity[..., None]
    return np.rint(background + opacity * (image - np.float32(background))).astype(image.dtype)
