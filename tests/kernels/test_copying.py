"""A pickled or deep-copied object continues exactly as the original does."""

import copy
import pickle
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from operator import methodcaller

import numpy as np
import pytest

import lastream
from lastream.kernels import jit
from lastream.kernels.copying import Copyable
from lastream.kernels.simd import LINE_BYTES, scratch
from tests.runs import ROOT, belt

each_way_of_copying = pytest.mark.parametrize(
    "clone", [lambda original: pickle.loads(pickle.dumps(original)), copy.deepcopy], ids=["pickle", "deepcopy"]
)


class Holder(Copyable):
    def __init__(self, **attributes):
        vars(self).update(attributes)


@each_way_of_copying
def test_views_stay_views_of_the_copy(clone):
    records = scratch((4,), [("a", np.int64), ("b", np.float64)])
    read_only = records.view(np.uint8)[::-1]
    read_only.flags.writeable = False
    original = Holder(records=records, same=records, inner=Holder(views=(records["b"][1:], records[2], read_only)))
    original.inner.owner = original
    original.empty = records[:0]
    twin = clone(original)
    twin.records["b"] = 1, 2, 3, 4
    column, record, as_bytes = twin.inner.views
    record["a"] = 9
    assert (column.tolist(), record["b"], twin.records["a"][2]) == ([2, 3, 4], 3, 9)
    assert as_bytes[::-1].tobytes() == twin.records.tobytes() and not as_bytes.flags.writeable
    assert twin.records.ctypes.data % LINE_BYTES == 0
    assert twin.same is twin.records and twin.inner.owner is twin and twin.empty.shape == (0,)
    assert not records.view(np.uint8).any()


def test_one_frame_does_not_bring_its_whole_stack():
    assert len(pickle.dumps(Holder(frame=np.zeros((100, 100, 100), np.uint8)[50]))) < 11_000


def test_a_deep_copy_keeps_a_lambda_and_a_shallow_one_shares_arrays():
    original = Holder(check=lambda view: None, values=np.zeros(3))
    assert copy.deepcopy(original).check is original.check
    assert copy.copy(original).values is original.values


@each_way_of_copying
@pytest.mark.parametrize("start", [0, 10])
def test_a_copied_detector_continues_as_the_original(clone, start):
    frames = list(map(belt(start_fill=1).render, range(20)))
    detector = lastream.Detector()
    for frame in frames[:start]:
        detector.detect(frame)
    twin = clone(detector)
    found = [detector.detect(frame) for frame in frames[start:]]
    assert all(found) and [twin.detect(frame) for frame in frames[start:]] == found


def test_a_detector_works_in_a_process_pool():
    first, second = map(belt(start_fill=1).render, range(2))
    detector = lastream.Detector()
    detector.detect(first)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        found = pool.submit(methodcaller("detect", second), detector).result()
    assert found and found == detector.detect(second)


WASHERS = {"min_diameter_px": 80, "max_diameter_px": 80}
STREAMS = {
    "all checks": (ROOT / "config/all-checks.yaml", WASHERS | {"logo": True}),
    "fiducial": (ROOT / "config/bumped-camera.yaml", {"width_px": 1280, "height_px": 720, "fiducial_px": (200, 70)}),
    "mesh belt": (
        ROOT / "config/simulated-inspection.yaml",
        WASHERS | {"width_px": 640, "height_px": 360, "pattern": "mesh"},
    ),
}


@each_way_of_copying
@pytest.mark.parametrize(("job", "options"), STREAMS.values(), ids=STREAMS)
def test_a_copied_pipeline_continues_as_the_original(clone, job, options):
    frames = list(map(belt(**options, speed_px_per_frame=24).render, range(20)))

    def run_remaining_frames(pipeline):
        results = [pipeline.step(frame) for frame in frames[8:]]
        parts = [part for result in results for part in result.parts] + pipeline.finish()
        assert parts
        return [result.circles for result in results], [(part.id, part.reasons, part.values) for part in parts]

    pipeline = lastream.Pipeline(job)
    for frame in frames[:8]:
        pipeline.step(frame, defer=True)
    twin = clone(pipeline)
    expected = run_remaining_frames(pipeline)
    compiled = jit.signature_count()
    assert run_remaining_frames(twin) == expected
    assert jit.signature_count() == compiled
