"""A triggered station that is shown one picture at a time, for tests of lots and of the start-of-shift check."""

from contextlib import contextmanager
from functools import cache
from time import perf_counter

from lastream.config.job import Job
from lastream.outputs.controls import CheckState
from lastream.station.run import Run, RunOptions
from lastream.values.frame import Frame
from tests.nests import TRIGGERED, nest, sized
from tests.runs import line_count, table, wait_until
from tests.station.test_triggers import Camera

# What a nest holds: the radii of its parts, in pixels.
GOOD = (40,)
BAD = (36,)
EMPTY = ()
JOB = TRIGGERED | {"part": sized(40), "shift_check": {"parts": 2}, "record": {"min_free_mb": 0, "overlay": False}}
REQUIRED = JOB | {"shift_check": {"parts": 2, "required": True}}

picture_of = cache(nest)


class Bench:
    """A run in triggered mode, with a camera that gives only the pictures that a test shows it."""

    def __init__(self, job, out, **options):
        self.camera = Camera()
        self.run = Run(self.camera, Job.of(job), RunOptions(out=out, **options))
        self.folder = out
        self.controls = self.run.controls
        self.health = self.run.station.health
        self._shown = 0

    @property
    def state(self):
        return self.controls.check().state

    def show(self, *nests):
        """Show the camera a picture of each nest, and wait until their rows are in triggers.csv."""
        for radii in nests:
            self.camera.frames.put(Frame(picture_of(*radii), self._shown, perf_counter()))
            self._shown += 1
        wait_until(lambda: line_count(self.folder / "triggers.csv") > self._shown)

    def check(self, *nests):
        """Begin a start-of-shift check, and show it these nests."""
        assert self.controls.begin_check() is None and self.state is CheckState.RUNNING
        self.show(*nests)

    def begin_lot(self, lot):
        self.controls.begin_lot(lot)
        wait_until(lambda: self.controls.lot == lot)

    def reload(self, path, job):
        before = self.controls.job_id
        path.write_text(str(job))
        self.run.reload()
        wait_until(lambda: self.controls.job_id != before)

    def events(self, *kinds):
        """Return the kind and message of each logged event whose kind starts with one of `kinds`."""
        rows = table(self.folder / "events.csv")
        return [(row["kind"], row["message"]) for row in rows if row["kind"].startswith(kinds)]


@contextmanager
def bench(job, out, **options):
    """Yield a running `Bench`. After the block its run is finished, and its `summary` is set."""
    opened = Bench(job, out, **options)
    station = opened.run.station
    station.start()
    try:
        wait_until(lambda: station.health.running)
        yield opened
    finally:
        opened.summary = station.finish()
        opened.run.save_totals(opened.summary)
    opened.run.raise_failure(opened.summary)
