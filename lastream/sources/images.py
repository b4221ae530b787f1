"""Image files, read as a viewer shows them, and the pictures that a job names."""

import base64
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
from pydantic import ValidationInfo, model_validator

from lastream.imaging.planes import MAX_PIXELS
from lastream.sources.opencv import configure_opencv
from lastream.sources.picture_files import FORMATS, STACK_SUFFIXES, UNSUPPORTED_SUFFIXES, list_images
from lastream.sources.tiff import page_sizes
from lastream.values.errors import SourceError
from lastream.values.frame import mask_as_picture
from lastream.values.settings import Settings, path_in_job

MAX_FILE_BYTES = 1 << 30
MAX_SIDE_PX = 1024  # of a Picture
UNREADABLE = f"it is damaged or truncated, or is not a {FORMATS} image"
ANIMATED = "it is an animation; save its frames as a video, a folder or a TIFF"
TOO_LARGE = "its header is damaged or gives too large a size"
JPEG_START = b"\xff\xd8"
READ_AHEAD_PIXELS = 32_000_000  # of a TIFF
# For each EXIF orientation: whether rows and columns change places, and then the direction of each.
TURNS = {2: (0, 1, -1), 3: (0, -1, -1), 4: (0, -1, 1), 5: (1, 1, 1), 6: (1, 1, -1), 7: (1, -1, -1), 8: (1, -1, 1)}

# With no handler at all, their remarks on odd colour profiles and tags would go to the terminal.
for _library in ("imagecodecs", "PIL"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class Page(NamedTuple):
    """One picture of a TIFF that has several."""

    path: Path
    number: int  # from 1
    pixels: int  # of the file's largest page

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
    """Every picture of a folder or a file, in order. One that is damaged is listed, so that reading it says why.

    A folder's other files are named in a warning.
    """
    files = list_images(path) if os.path.isdir(path) else [path]  # noqa: PTH112 - it never raises
    return [picture for file in files for picture in _pages_of(file)]


def read_image(file: str | os.PathLike[str] | Page) -> np.ndarray:
    """A grey or BGR image of 8 or 16 bits. Raises SourceError with the cause."""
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
    """The one image in the bytes of a file, or of a camera's MJPG frame."""
    if not data:
        raise SourceError("the file is empty")
    if imagecodecs.png_check(data):
        return _as_shown(_decode_png(data))
    if imagecodecs.tiff_check(data):
        first, *others = page_sizes(io.BytesIO(data))
        if others:
            raise SourceError(f"it has {1 + len(others):,} pages, where one picture is wanted")
        if not (pages := _decode_pages(data, first, 1)):
            raise SourceError(UNREADABLE)
        return _as_shown(pages[0])
    with _decoding():
        opened = _open_with_pillow(data)
        image = _pixels_of(opened) if opened else cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if image is None:
        raise SourceError(UNREADABLE)
    return image if data.startswith(JPEG_START) else _as_shown(image)  # a camera's dark frame is no mask


class Picture(Settings):
    """An image that a job names by its path. It is read at once and stored with the run, so a replay needs no file."""

    name: str
    png_base64: str

    @classmethod
    def of(cls, image: np.ndarray, name: str = "picture") -> "Picture":
        if max(image.shape[:2]) > MAX_SIDE_PX:
            size = f"{image.shape[1]}x{image.shape[0]}"
            raise ValueError(f"{name} is {size} px, over the limit of {MAX_SIDE_PX} a side. Crop it to what is sought")
        return cls(name=name, png_base64=base64.b64encode(cv2.imencode(".png", image)[1].data).decode())

    @property
    def image(self) -> np.ndarray:
        return decode_image(base64.b64decode(self.png_base64))

    @model_validator(mode="before")
    @classmethod
    def _read(cls, given: object, info: ValidationInfo) -> object:
        if not isinstance(given, str | Path):
            return given
        return dict(cls.of(*read_configured_image(given, info)))


def read_configured_image(file: str | Path, info: ValidationInfo) -> tuple[np.ndarray, str]:
    """For a validator: the image that a job names, and the file's name. Raises ValueError, which pydantic reports."""
    path = beside_configuration(file, info)
    try:
        return read_image(path), path.name
    except SourceError as error:
        raise ValueError(str(error).rstrip(".")) from None


def beside_configuration(file: str | Path, info: ValidationInfo) -> Path:
    """A path in a configuration is relative to that file's folder, which the loader gives as context."""
    folder = (info.context or {}).get("folder", Path())
    return path_in_job(folder, file)


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except (cv2.error, MemoryError, Image.DecompressionBombError):
        raise SourceError(TOO_LARGE) from None
    except (OSError, EOFError, SyntaxError, ValueError, RuntimeError):
        raise SourceError(UNREADABLE) from None


def _decode_png(data: bytes) -> np.ndarray:
    """Not by OpenCV, whose libpng prints to the terminal, nor by Pillow, which has no colour of 16 bits."""
    with _decoding():
        header = _checked(PngImageFile(io.BytesIO(data)))
        return _bgr(_turned(imagecodecs.png_decode(data), header))


def _open_with_pillow(data: bytes) -> OpenedImage | None:
    """The formats of phones and browsers, or None for another.

    Not by OpenCV, which drops either their orientation or their transparency, and may fill a cut JPEG with grey.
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
    """Of the main picture. A phone's further ones in a JPEG or HEIC are previews, depth maps or the rest of a burst."""
    _checked(opened)
    mode = "RGBA" if opened.has_transparency_data else opened.mode if opened.mode in ("L", "I;16") else "RGB"
    pixels = np.asarray(opened if opened.mode == mode else opened.convert(mode))
    return _turned(pixels.copy() if pixels.ndim == 2 else _bgr(pixels), opened)


def _checked(opened: OpenedImage) -> OpenedImage:
    if opened.width * opened.height > MAX_PIXELS:
        raise SourceError(TOO_LARGE)
    if opened.format != "HEIF" and getattr(opened, "is_animated", False):
        raise SourceError(ANIMATED)
    return opened


def _bgr(image: np.ndarray) -> np.ndarray:
    """From RGB or RGBA. Grey, with or without alpha, is given back."""
    planes = image.shape[2] if image.ndim == 3 else 1
    return image if planes < 3 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR if planes == 3 else cv2.COLOR_RGBA2BGRA)


def _turned(image: np.ndarray, opened: OpenedImage) -> np.ndarray:
    orientation = opened.getexif().get(Tag.Orientation, 1) if "exif" in opened.info else 1
    swap, down, across = TURNS.get(orientation, (0, 1, 1))
    return np.ascontiguousarray(image.swapaxes(0, swap)[::down, ::across])


def _read_page(page: Page) -> np.ndarray:
    """OpenCV goes through all the pages before the first that it is asked for, so it is asked for many at once."""
    count, changed_ns = max(READ_AHEAD_PIXELS // max(page.pixels, 1), 1), page.path.stat().st_mtime_ns
    place = (page.number - 1) % count
    pages = _read_pages(page.path, changed_ns, page.number - place, count)[place:]
    if not (pages := pages or _read_pages.__wrapped__(page.path, changed_ns, page.number, 1)):  # after a damaged one
        raise SourceError(UNREADABLE)
    return pages[0].copy()


@lru_cache(1)
def _read_pages(path: Path, changed_ns: int, first: int, count: int) -> Sequence[np.ndarray]:
    with path.open("rb") as stack, mmap.mmap(stack.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _decode_pages(data, first, count)


def _decode_pages(data: bytes | mmap.mmap, first: int, count: int) -> Sequence[np.ndarray]:
    """Fewer, if the file ends or is damaged."""
    span = first - 1, first - 1 + count
    try:
        return cv2.imdecodemulti(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED, None, span)[1]
    except cv2.error:
        return ()


def _pages_of(path: Path) -> list[ImageFile]:
    if path.suffix.lower() not in STACK_SUFFIXES:
        return [path]
    try:
        with path.open("rb") as file:
            sizes = page_sizes(file)
    except OSError:  # reading it says why
        return [path]
    largest = max(sizes.values())
    return [Page(path, number, largest) for number in sizes] if len(sizes) > 1 else [path]


def _as_shown(image: np.ndarray) -> np.ndarray:
    if image.dtype not in (np.uint8, np.uint16):
        raise SourceError(f"its pixels are {image.dtype}; save it with unsigned 8 or 16 bit pixels")
    if image.ndim == 3 and image.shape[2] in (2, 4):
        image = _on_a_ground(image[..., :-1] if image.shape[2] == 4 else image[..., 0], image[..., -1])
    return mask_as_picture(image)


def _on_a_ground(image: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """What is transparent becomes white, black or grey: whichever the rest stands out from most."""
    most, white = int(alpha.max()), np.iinfo(image.dtype).max
    if alpha.min() == most:
        return np.ascontiguousarray(image)
    solid = image[alpha > most // 2].astype(np.float32)
    solid = solid.reshape(len(solid), -1)[:: len(solid) // 10_000 + 1]
    ground = max((white, 0, white // 2), key=lambda level: np.percentile(np.abs(solid - level).max(axis=1), 5))
    cover = (alpha / np.float32(most)).reshape(*alpha.shape, *[1] * (image.ndim - 2))
    return np.rint(ground + cover * (image - np.float32(ground))).astype(image.dtype)
