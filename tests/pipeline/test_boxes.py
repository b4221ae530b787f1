"""Another detector's boxes go in, and supervision's detections and a notebook's picture come out."""

import sys
from functools import cache

import cv2
import numpy as np
import pytest

import lastream
from lastream.simulation.belt import Belt, BeltSettings
from lastream.simulation.part import signed_distance_px
from tests.manual import run_examples
from tests.peers import needs
from tests.scenes import canvas, disc, expose, paint, polygon

RECIPE = {"part": {"outer_diameter_px": {"min": 48.5, "max": 51.5}}}
LEFT_DISC, RIGHT_DISC, TRIANGLE = [35, 35, 85, 85], [135, 35, 185, 85], [227, 134, 270, 186]


def true_box(placed):
    offsets = np.arange(-40, 41, dtype=np.float32)
    rows, columns = np.nonzero(signed_distance_px(placed.part, offsets[None, :], offsets[:, None], 8.0) > 0)
    return offsets[[columns.min(), rows.min(), columns.max(), rows.max()]] + [placed.x, placed.y] * 2


@cache
def mixed_belt():
    """Washers among bolts and plates: the parts, the frames, and each frame's boxes."""
    sizes = {"width_px": 400, "height_px": 240, "min_diameter_px": 50, "max_diameter_px": 50}
    loading = {"parts_in_view": 6, "start_fill": 0, "end_empty": True, "bad_share": 0.5, "faults": ("bolt", "plate")}
    belt = Belt(BeltSettings(frames=130, speed_px_per_frame=12, **sizes, **loading))
    assert {part.fault for part in belt.parts} == {"", "bolt", "plate"}
    boxes = [np.reshape([true_box(placed) for placed in belt.placed(index)], (-1, 4)) for index in range(130)]
    return belt.parts, [belt.render(index) for index in range(130)], boxes


def follow(job, frames, boxes):
    pipeline = lastream.Pipeline(job)
    results = [pipeline.step(frame, boxes=own) for frame, own in zip(frames, boxes, strict=True)]
    return [part for result in results for part in result.parts] + pipeline.finish(), results


@cache
def still():
    image = canvas()
    paint(image, 60, 60, disc(25))
    paint(image, 160, 60, disc(25))
    paint(image, 240, 160, polygon(30, 3, 0))
    return expose(image)


def test_a_belt_is_counted_from_its_true_boxes_whatever_the_shape_of_its_parts():
    truth, frames, boxes = mixed_belt()
    parts, results = follow(None, frames, boxes)
    assert [part.crossed for part in parts] == [True] * len(truth)
    assert not any(result.alarms for result in results)
    washers = [part for part in parts if part.inner_diameter_px]
    assert [part.outer_diameter_px for part in washers] == pytest.approx([50] * len(washers), abs=0.3)
    assert len(washers) == sum(not part.fault for part in truth)


@pytest.mark.parametrize("job", [None, RECIPE])
def test_boxes_that_shake_drop_out_and_come_twice_give_one_record_for_each_part(job):
    truth, frames, boxes = mixed_belt()
    rng = np.random.default_rng(0)
    kept = [own[rng.random(len(own)) > 0.15] for own in boxes]
    shaken = [own + rng.normal(0, 1.5, own.shape) for own in kept]
    parts, _ = follow(job, frames, [np.vstack([own, own[:1] + 0.5]) for own in shaken])
    assert [part.crossed for part in parts] == [True] * len(truth)
    if job:
        assert sum(part.verdict == "PASS" for part in parts) == sum(not part.fault for part in truth)
        assert {part.reasons for part in parts} == {(), ("not_round",)}


def test_long_boxes_side_by_side_are_counted_in_pictures_that_show_nothing():
    boxes = [[(10 * step - 160, top, 10 * step, top + 12) for top in (100, 114, 128)] for step in range(56)]
    parts, _ = follow(None, [expose(canvas(size=(240, 400)))] * 56, boxes)
    assert [(part.crossed, round(part.outer_diameter_px)) for part in parts] == [(True, 160)] * 3


def test_a_job_that_counts_leaves_out_what_has_no_box():
    parts = lastream.Pipeline().inspect(still(), boxes=[[32, 37, 88, 89], TRIANGLE]).parts
    assert [part.outer_diameter_px for part in parts] == pytest.approx([50, 52], abs=0.2)
    assert (parts[0].x_px, parts[0].y_px) == pytest.approx((60, 60), abs=0.2)
    assert lastream.Pipeline().inspect(still(), boxes=[]).parts == []


def test_a_job_that_judges_keeps_the_bad_part_that_the_other_detector_missed():
    parts = lastream.Pipeline(RECIPE).inspect(still(), boxes=[LEFT_DISC, RIGHT_DISC]).parts
    assert [part.verdict for part in parts] == ["PASS", "PASS", "FAIL"]


def test_a_box_on_the_bare_belt_never_passes():
    result = lastream.Pipeline(RECIPE).inspect(expose(canvas()), boxes=LEFT_DISC)
    assert [(part.verdict, part.reasons) for part in result.parts] == [("FAIL", ("not_round",))]


def test_a_box_gets_the_traced_outline_of_a_part_that_is_not_round():
    *_, triangle = lastream.Pipeline(RECIPE).inspect(still(), boxes=[TRIANGLE]).in_view
    assert cv2.contourArea(triangle.outline) == pytest.approx(0.75 * 3**0.5 * 30**2, rel=0.25)


def test_boxes_are_in_the_whole_images_pixels_and_the_region_still_applies():
    job = {"counting": {"region": {"x_px": 110, "y_px": 0, "width_px": 200, "height_px": 110}}}
    parts = lastream.Pipeline(job).inspect(still(), boxes=[LEFT_DISC, RIGHT_DISC, TRIANGLE, [900, 0, 950, 50]]).parts
    assert [(round(part.x_px), round(part.y_px)) for part in parts] == [(160, 60)]


@pytest.mark.parametrize(
    ("boxes", "cause"),
    [
        ([[10, 10, 50, 50, 0.9, 0]], r"shape is \(1, 6\)"),
        ([[100, 100, 50, 50]], "x, y, width, height"),
        ([[0.1, 0.1, 0.5, 0.5]], "between 0 and 1"),
        ([[10, 10, np.nan, 50]], "nan"),
        ("boxes", "not this str"),
        (np.ones((10_001, 4)), "10,000 boxes"),
    ],
)
def test_malformed_boxes_are_named_and_use_up_no_frame_number(boxes, cause):
    pipeline = lastream.Pipeline()
    with pytest.raises(lastream.LastreamError, match=cause):
        pipeline.step(still(), boxes=boxes)
    assert pipeline.step(still(), boxes=[LEFT_DISC]).frame.index == 0


@needs(modules=["supervision"])
def test_supervision_draws_our_parts_with_their_ids_and_verdicts():
    import supervision as sv

    result = lastream.Pipeline(RECIPE).inspect(still())
    detections = result.to_supervision(masks=True)
    assert detections.tracker_id.tolist() == [part.id for part in result.parts]
    assert detections["class_name"].tolist() == ["PASS", "PASS", "FAIL"]
    assert np.sort(detections.xyxy[:2], axis=0) == pytest.approx(np.array([LEFT_DISC, RIGHT_DISC]), abs=0.3)
    assert detections.area[0] == pytest.approx(np.pi * 25**2, rel=0.06)
    for annotator in (sv.BoxAnnotator(), sv.LabelAnnotator(), sv.MaskAnnotator()):
        blank = np.zeros((240, 320, 3), np.uint8)
        drawn = annotator.annotate(blank, detections)
        assert drawn[20:90, 30:90].any() and not drawn[120:, :200].any()


@needs(modules=["supervision"])
def test_supervisions_line_zone_counts_our_tracks():
    import supervision as sv

    truth, frames, boxes = mixed_belt()
    zone = sv.LineZone(sv.Point(200, 0), sv.Point(200, 240))
    _, results = follow(None, frames, boxes)
    assert len(results[0].to_supervision(masks=True)) == 0
    for result in results:
        zone.trigger(result.to_supervision())
    assert zone.in_count + zone.out_count == len(truth)


@needs(modules=["supervision"])
def test_the_manuals_example(tmp_path, monkeypatch):
    truth, frames, boxes = mixed_belt()
    monkeypatch.chdir(tmp_path)
    video = cv2.VideoWriter("belt.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 30, (400, 240))
    for frame in frames:
        video.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
    video.release()
    waiting = iter(boxes)
    names = run_examples(
        "python.md", "Another detector's boxes", lastream=lastream, my_detector=lambda _: next(waiting)
    )
    assert names["pipeline"].totals.counted == len(truth)


def test_without_supervision_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "supervision", None)
    with pytest.raises(lastream.LastreamError, match="--extra supervision"):
        lastream.Pipeline().inspect(still()).to_supervision()


@pytest.mark.parametrize(("scale", "shape"), [(1, (240, 320, 3)), (5, (975, 1300, 3))])
@needs(modules=["IPython"])
def test_a_notebook_shows_the_overlay(scale, shape):
    from IPython.core import formatters

    result = lastream.Pipeline().inspect(cv2.resize(still(), None, fx=scale, fy=scale))
    shown, _ = formatters.DisplayFormatter().format(result)
    picture = cv2.imdecode(np.frombuffer(shown["image/png"], np.uint8), cv2.IMREAD_COLOR)
    assert picture.shape == shape
    assert (picture == cv2.resize(result.draw(), shape[1::-1], interpolation=cv2.INTER_AREA)).all()
