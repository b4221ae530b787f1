"""Every public function gives the same result for an image however it lies in memory."""

from dataclasses import fields, is_dataclass

import cv2
import numpy as np
import pytest

import lastream
from lastream.kernels import jit

pytestmark = pytest.mark.slow

JOB = {"part": {"outer_diameter_px": {"min": 50, "max": 70}, "rim_defect_px": {"max": 2}, "surface": {}}}


def picture(frame=0):
    """A marked disc and a bracket, on a belt with two edges."""
    image = np.full((160, 240, 3), 60, np.uint8)
    image[:14] = image[-14:] = 170
    cv2.circle(image, (80 + 12 * frame, 60), 30, (150, 190, 220), -1, cv2.LINE_AA)
    cv2.rectangle(image, (70 + 12 * frame, 50), (78 + 12 * frame, 72), (40, 50, 90), -1)
    image[105:135, 30:42] = image[123:135, 30:75] = 200
    noise = np.random.default_rng(frame).integers(0, 4, image.shape, np.uint8)
    return image + noise


def read_only(image):
    return np.frombuffer(image.tobytes(), image.dtype).reshape(image.shape)


def byte_swapped(image):
    return image.astype(image.dtype.newbyteorder())


FORMS = {
    "turned": lambda image: np.rot90(np.rot90(image, -1).copy()),
    "transposed": np.asfortranarray,
    "strided": lambda image: np.repeat(image, 2, axis=1)[:, ::2],
    "reversed": lambda image: image[..., ::-1].copy()[..., ::-1],
    "read-only": read_only,
    "byte-swapped": byte_swapped,
    "byte-swapped and read-only": lambda image: read_only(byte_swapped(image)),
    "at an odd address": lambda image: np.ndarray(image.shape, image.dtype, b"x" + image.tobytes(), offset=1),
}
DEPTHS = {
    "grey": lambda image: image[..., 1].copy(),
    "deep colour": lambda image: 16 * image.astype(np.uint16),
}


def stream(step, images):
    return [step(image) for image in images]


def circles_and_parts(results):
    return [(result.circles, result.parts) for result in results]


def disc_crop(image):
    return image[20:100, 40:120]


def bracket_crop(image):
    return image[95:142, 20:85]


DISC = lastream.Circle(80.0, 60.0, 30.0, 1.0)
CALLS = {
    "detect": lambda images: lastream.detect(images[0]),
    "Detector": lambda images: stream(lastream.Detector().detect, images),
    "approximate": lambda images: lastream.approximate(images[0], 1),
    "step": lambda images: circles_and_parts(stream(lastream.Pipeline(JOB).step, images)),
    "Frame": lambda images: circles_and_parts(
        stream(lastream.Pipeline(JOB).step, map(lastream.Frame, images, range(9)))
    ),
    "inspect": lambda images: circles_and_parts([lastream.Pipeline(JOB).inspect(images[0])]),
    "describe": lambda images: lastream.describe(images[0][16:-16]),
    "find_lines": lambda images: lastream.find_lines(images[0]),
    "find_belt": lambda images: lastream.find_belt(images[0]),
    "lighting_drift": lambda images: lastream.lighting_drift(images[1], images[0]),
    "FaceCheck": lambda images: lastream.FaceCheck(disc_crop(images[0])).check(images[0], DISC),
    "SurfaceCheck": lambda images: lastream.SurfaceCheck().check(images[0], DISC),
    "TaughtOutline": lambda images: lastream.TaughtOutline(bracket_crop(images[0])).find(images[1]),
    "TaughtLandmarks": lambda images: lastream.TaughtLandmarks(bracket_crop(images[0])).find(images[1]),
}


def comparable(result):
    """Convert a result to nested lists of strings, which `==` can compare."""
    if is_dataclass(result):
        return [comparable(getattr(result, field.name)) for field in fields(result)]
    if isinstance(result, list | tuple):
        return [comparable(each) for each in result]
    return repr(result.tolist() if isinstance(result, np.ndarray) else result)


@pytest.mark.parametrize("depth", DEPTHS.values(), ids=DEPTHS)
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_image_in_any_form_gives_the_result_of_a_plain_copy_and_compiles_nothing(call, depth):
    images = [depth(picture(frame)) for frame in range(7)]
    expected = call(images)
    assert expected
    compiled = jit.signature_count()
    for name, form in FORMS.items():
        given = [form(image) for image in images]
        assert np.array_equal(given, images)
        assert comparable(call(given)) == comparable(expected), name
    assert jit.signature_count() == compiled


def test_a_frame_is_converted_to_native_byte_order():
    """OpenCV 4 ignores an array's byte order."""
    image = DEPTHS["deep colour"](picture())
    assert lastream.Frame(byte_swapped(image)).image.tobytes() == image.tobytes()
