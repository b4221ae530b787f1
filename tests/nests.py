"""Pictures of a nest that holds washers, as a triggered camera takes them."""

import time
from contextlib import contextmanager

import cv2

from lastream.config.job import Job
from lastream.station.run import Run, RunOptions
from tests.runs import wait_until
from tests.scenes import canvas, expose, paint, ring

SIZE = (200, 320)
TRIGGERED = {"counting": {"mode": "triggered", "expect_parts": 1}}


def nest(*radii, x=100.0, seed=0):
    """Return a picture of washers of these radii in a row, the first at `x`."""
    image = canvas(size=SIZE)
    for number, radius in enumerate(radii):
        image = paint(image, x + 110 * number, 100, ring(radius, radius / 2), 190)
    return expose(image, seed=seed)


def sized(radius):
    """Return a recipe for washers of this radius."""
    return {"outer_diameter_px": {"nominal": 2 * radius, "tolerance": 1}, "rim_defect_px": {"max": 1.5}}


def saved(folder, images):
    """Write the images to a new folder, and return the folder."""
    folder.mkdir(parents=True)
    for index, image in enumerate(images):
        cv2.imwrite(str(folder / f"{index:04}.png"), image)
    return folder


@contextmanager
def running(source, job, out, **options):
    """Start a run, and yield it once it is ready. After the block it is finished, and has a `summary`."""
    run = Run(source, Job.of(job), RunOptions(out=out, **options))
    run.station.start()
    try:
        wait_until(lambda: run.station.health.ready or run.station.done.is_set())
        yield run
    finally:
        time.sleep(0.05)
        run.summary = run.station.finish()
        run.save_totals(run.summary)
    assert run.station.error is None
