"""What a report says of runs whose contents are known."""

import shutil

import pytest

import lastream
from tests.offline.reports.folders import RECIPE, add_reloaded_recipes, at, make_run, needs_report, sized
from tests.runs import sim

pytestmark = needs_report

# Eight subgroups, each with s = 0.0158114 about 19.99 or 20.03 in turn. The mean is 20.01, 0.09 from the nearer limit.
# Within: 0.0158114 / 0.9400 = 0.016821. Overall: sqrt((8 * 0.001 + 40 * 0.0004) / 39) = 0.024807.
DRIFTING = [round(centre + step / 100, 2) for centre in (19.99, 20.03) * 4 for step in (-2, -1, 0, 1, 2)]
INDICES = "40 19.9000 20.1000 0 20.0100 0.0248 0.0168 1.98 1.78 1.34 1.20"


def test_cpk_is_within_subgroups_and_ppk_overall(report, tmp_path):
    strays = [{"outer_diameter_mm": 25, "crossed": "false"}, {"outer_diameter_mm": ""}]
    text = report(make_run(tmp_path / "a", sized(DRIFTING) + strays))
    assert INDICES in text
    assert "Provisional" in text
    assert "without this measurement: 1." in text


def test_a_master_gives_cg_and_cgk_and_no_process_index(report, tmp_path):
    # s = 0.002 * sqrt(50 / 49) = 0.0020203. Cg = 0.04 / 0.012122 = 3.2998, and Cgk = 0.015 / 0.0060609 = 2.4749.
    run = make_run(tmp_path / "a", sized([20.006, 20.010] * 25))
    text = report(run, "--master", "20.003")
    assert "0.00202 20.0030 0.00500 3.29 2.47" in text
    assert "Cpk" not in text


def test_an_oval_part_beyond_a_two_point_limit_is_outside(report, tmp_path):
    ranges = [(20.0, 19.95, 20.05), (20.0, 19.85, 20.05), (20.0, 19.95, 20.15), (20.2, 20.15, 20.25), (20.0, "", "")]
    columns = ("outer_diameter_mm", "outer_diameter_least_mm", "outer_diameter_greatest_mm")
    text = report(make_run(tmp_path / "a", [dict(zip(columns, each, strict=True)) for each in ranges]))
    assert "Outside Cpk Ppk outer_diameter_mm 5 3 " in text
    assert "5 19.9000 20.1000 3 20.0400" in text
    assert "Outside only by their least or greatest two-point size: 2." in text


def test_totals_add_up(report, tmp_path):
    parts = [{"class": "washer"}] * 5 + [{"class": "'=nut", "verdict": "FAIL", "reasons": "burr roundness"}] * 2
    parts += [{"verdict": "UNKNOWN", "reasons": "hidden"}, {"class": "washer", "piece_of": 1}]
    parts += [{"class": "washer", "verdict": "FAIL", "reasons": "gap", "crossed": "false"}]
    plain = make_run(tmp_path / "b", [{"verdict": "", "recipe": ""}] * 3, start_s=100, config={})
    text = report(make_run(tmp_path / "a", parts), plain)
    assert "Parts counted 12 " in text
    assert " 9 3 66.67 % " in text and " 3 n/a n/a " in text  # a job that only counts lowers no other's yield
    assert "PASS 6 FAIL 2 UNKNOWN 1 Counted 9 Never crossed the line 1 All records 10" in text
    assert "No verdict (no recipe) 3 Counted 3 " in text
    assert "washer 5 =nut 2 No class 1 Pieces of other parts 1 Counted 9" in text
    assert "burr 2 0 2 66.67 % 2 hidden 0 1 1 33.33 % 1 roundness 0 0 0 0.00 % 2 All 2 1 3" in text


def test_one_reject_never_rounds_to_a_full_yield():
    from lastream.offline.reports.page import percent

    assert [percent(n, 10**6) for n in (10**6, 10**6 - 1, 1, 0)] == ["100.00 %", "99.9999 %", "0.0001 %", "0.00 %"]


def test_recipes_are_kept_apart_and_the_same_one_is_pooled(report, tmp_path):
    other = {"outer_diameter_mm": {"max": 31}}
    parts = sized(DRIFTING[:20]) + sized([30, 30.1] * 3, recipe=2) + sized(DRIFTING[20:30], recipe=3)
    run = make_run(tmp_path / "a", parts)
    add_reloaded_recipes(run, other, RECIPE)
    text = report(run, make_run(tmp_path / "b", sized(DRIFTING[30:]), start_s=100))
    assert INDICES in text.partition("6 none 31.0000")[0]
    assert "6 none 31.0000 0 30.0500" in text
    assert "No Pp, Ppk: needs 30 parts, has 6." in text


@pytest.mark.parametrize(
    ("cells", "fields"),
    [
        ({"outer_diameter_px": 80}, {"config": {"part": {"outer_diameter_px": {"min": 79, "max": 81}}}}),
        ({}, {"config": {"part": RECIPE, "calibration": {"mm_per_px": 0.3}}}),
        ({}, {"source": "1"}),
    ],
)
def test_units_calibrations_and_stations_are_not_pooled(report, tmp_path, cells, fields):
    make_run(tmp_path / "line/a", sized(DRIFTING))
    make_run(tmp_path / "line/b", sized([20.05] * 10, **cells), start_s=100, **fields)
    assert INDICES in report("line")


def test_sizes_are_split_by_class_only_if_the_job_has_no_limits(report, tmp_path):
    parts = sized(DRIFTING[:39], **{"class": "washer"}) + sized(DRIFTING[39:], **{"class": "unknown"})
    assert INDICES in report(make_run(tmp_path / "a", parts))
    text = report(make_run(tmp_path / "b", parts, config={}))
    assert "(washer)" in text
    assert "39 none none 0 " in text


def test_consecutive_shifts_share_no_part(report, tmp_path):
    run = make_run(tmp_path / "a", [{}] * 100, frames=[(n, n % 2, n + 1) for n in range(100)])
    assert "Counted 60 " in report(run, "--to", "2026-03-02 06:01")
    text = report(run, "--from", "2026-03-02T07:01", "--zone", "Europe/Berlin")
    assert "Counted 40 " in text
    assert "2026-03-02 07:01:00 CET to 2026-03-02 07:01:40 CET. Times are in Europe/Berlin (UTC+01:00)" in text
    assert "40 20 33.33 % 80.00 ms 96.00 ms 100.00 ms 100.00 ms 100.00 ms" in text
    assert "no parts in this range" in report(run, "--from", "2026-04-01")


def test_no_run_counts_twice(report, tmp_path):
    run = make_run(tmp_path / "line/a", [{}] * 7)
    shutil.copytree(run, tmp_path / "line/copy")
    replay = make_run(tmp_path / "line/again", [{}] * 6, start_s=500, source="replay of elsewhere/a", live=False)
    text = report(run, "line", "line/../line/a", replay)
    assert "Counted 7 " in text
    assert text.count("is left out") == 2
    assert "Counted 6 " in report(replay)


def test_blind_time_is_faults_and_the_time_between_runs(report, tmp_path):
    events = [(12, "stalled", "", ""), (20, "recovered", 10, ""), (97, "dark", "", "")]
    make_run(tmp_path / "line/a", [], events=events, blind_s=15)
    killed = {
        "length_s": None,
        "frames": [(0, 0, 1), (8, 0, 1)],
        "events": [(10, "lost", "", ""), (11, "waiting", "", "")],
    }
    make_run(tmp_path / "line/b", [{}], start_s=130, **killed)
    text = report("line")
    assert "Blind time, at least 48.0 s" in text
    assert "Camera faults: 18.0 s. No run: 30.0 s." in text
    assert "camera lost, not ended at the run's last record 3.0 s" in text
    assert "Camera faults: 13.0 s. No run: 39.0 s." in report("line", "--from", at(15), "--to", at(150))
    assert "Camera faults: 0.0 s. No run: 20.0 s." in report("line", "--from", at(105), "--to", at(125))


def test_a_run_with_only_a_python_check_has_its_yield_reasons_and_pictures(report, tmp_path):
    def is_odd(view):
        return None if view.part.id % 2 else "Tâche_A"

    summary = lastream.run(sim(paced=False, frames=120, end_empty=True), checks=[is_odd], out=tmp_path / "run")
    passed = summary.verdicts["PASS"]
    failed = summary.reasons["Tâche_A"]
    counted = summary.counted
    text = report(summary.folder)
    assert f"PASS {passed} FAIL {failed} UNKNOWN 0 Counted {counted}" in text
    assert f"Tâche_A {failed} 0 {failed} 100.00 % {failed}" in text
    assert "Tâche_A FAIL, #2 in run" in text and "Picture deleted" not in text
    assert f"UTC {counted} {passed} A part's time" in text  # the run's own line
