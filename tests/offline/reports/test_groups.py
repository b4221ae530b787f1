"""Jobs, lots and products are reported apart, under their names."""

import re

import numpy as np
import pytest

from tests.offline.reports.folders import add_reloaded_recipes, make_run, needs_report, sized, write_table

pytestmark = needs_report

BURR = {"verdict": "FAIL", "reasons": "burr"}
GAP = {"verdict": "FAIL", "reasons": "gap"}
WIDER = {"outer_diameter_mm": {"min": 19.9, "max": 22}}


def in_lot(lot, *parts):
    return [part | {"lot": lot} for part in parts]


def sections(text):
    """The text under the heading of each job and lot, by its lot."""
    cuts = re.split(r"\([0-9a-f]+\), lot (\S+) ", text)
    return dict(zip(cuts[1::2], cuts[2::2], strict=True))


@pytest.fixture
def two_lots(tmp_path):
    make_run(tmp_path / "line/a", in_lot("007", {}, {}, BURR) + in_lot("'=1+1", GAP), job_name="washer")
    make_run(tmp_path / "line/b", in_lot("'=1+1", *sized([20.05] * 3)), start_s=100, job_name="washer")
    return "line"


def test_each_lot_has_its_own_yield_reasons_and_sizes_across_a_restart(report, two_lots):
    text = report(two_lots)
    first, second = sections(text)["007"], sections(text)["=1+1"]
    assert "PASS 2 FAIL 1" in first and "burr" in first and "gap" not in first and "0 20.0000" in first
    assert "PASS 3 FAIL 1" in second and "gap" in second and "burr" not in second and "0 20.0375" in second
    assert re.search(r"washer \(\w+\) 007 [-\d: ]+ 3 1 66.67 % washer \(\w+\) =1\+1 [-\d: ]+ 4 1 75.00 %", text)
    assert "71.43" not in text + report.out  # the yield of both together
    assert ", lot =1+1: 4 parts, yield 75.00 %" in report.out
    assert "Changes of job" not in text


def test_one_lot_can_be_picked(cli, report, two_lots):
    assert list(sections(report(two_lots, "--lot", "=1+1"))) == ["=1+1"]
    assert report.out.startswith("4 parts in 2 runs, yield 75.00 %")
    status, _, error = cli("report", two_lots, "--lot", "7")
    assert (status, "The latest lots are '007', '=1+1'." in error) == (1, True)


def test_only_the_runs_that_have_the_lot_are_counted(report, two_lots):
    report(two_lots, "--lot", "007")
    assert report.out.startswith("3 parts in 1 run, ")


def test_hundreds_of_lots_each_have_a_row_and_the_latest_a_section(report, tmp_path):
    run = make_run(tmp_path / "a", [{"lot": f"L{number}"} for number in range(200)], job_name="washer")
    text = report(run)
    assert all(f" L{number} " in text for number in range(200))
    assert list(sections(text)) == [f"L{number}" for number in range(188, 200)]
    assert len(report.out.splitlines()) < 20


def test_a_change_of_job_is_listed_with_its_old_and_new_values(report, tmp_path):
    run = make_run(tmp_path / "line/a", [{}, BURR, {"recipe": 2}], job_name="washer")
    add_reloaded_recipes(run, WIDER)
    make_run(tmp_path / "line/b", [{}], start_s=100, job_name="nut", config={})
    make_run(tmp_path / "line/c", [{}], start_s=200, job_name="washer")
    text = report("line")
    assert re.search(r"06:00:02 UTC: from washer \S+ to washer \S+ part.outer_diameter_mm.max was 20.1, is 22 ", text)
    assert re.search(r"06:03:20 UTC: from nut \S+ to washer \S+ Since washer \S+ \S+max was 22, is 20.1 ", text)
    assert " 3 1 66.67 % " in text and " 1 0 100.00 % " in text
    assert "Changes of job" not in report("line", "--to", "2026-03-02T06:00:02")


def test_two_jobs_with_the_same_settings_are_counted_under_their_own_names(report, tmp_path):
    for number, name in enumerate(("nuts", "caps"), 2):
        make_run(tmp_path / "line" / name, [{"verdict": ""}] * number, start_s=100 * number, job_name=name, config={})
    assert re.search(r"from nuts \S+ to caps", report("line"))
    assert re.findall(r"(\w+) \(\w+\): (\d) parts", report.out) == [("nuts", "2"), ("caps", "3")]


def test_each_product_has_its_own_yield_reasons_and_indices(report, tmp_path):
    centres = {"m8": 16, "m10": 20, "m12": 24}
    products = {name: {"outer_diameter_mm": {"nominal": size, "tolerance": 0.3}} for name, size in centres.items()}
    parts = [
        {"class": name, "outer_diameter_mm": size + step * size / 400}
        for step in (-1, 1) * 20
        for name, size in centres.items()
    ]
    parts[0] |= BURR
    parts.append({"class": "unknown", "verdict": "FAIL", "reasons": "class"})
    text = report(make_run(tmp_path / "a", parts, config={"part": {"products": products}}))
    # In a subgroup s is sqrt(1.2) steps, so Cpk = 0.3 * 0.94 / (3 * 1.0954 * step), for steps of 0.05, 0.06 and 0.04.
    assert "121 2 98.35 % m10 40 0 100.00 % 1.71 m12 40 0 100.00 % 1.43 m8 40 1 97.50 % 2.14 unknown 1 1 0.00 %" in text
    assert re.search(r"Rejects \(m8\) [^(]* burr 1 0 1 100.00 % .* Rejects \(unknown\) [^(]* class 1 0 1 100", text)


def test_failed_triggers_lower_the_yield_of_their_own_lot(report, tmp_path):
    run = make_run(tmp_path / "a", in_lot("A", {}) + in_lot("B", {}), job_name="nest")
    rows = [(0, "PASS", "", "A"), (1, "PASS", "", "B"), (2, "FAIL", "empty", "B"), (3, "UNKNOWN", "no_picture", "C")]
    write_table(run / "triggers.csv", ["time_s", "verdict", "reasons", "lot"], rows)
    report(run)
    assert re.findall(r"lot (\w): (\d) .* yield ([\d.]+)", report.out) == [
        ("A", "1", "100.00"),
        ("B", "1", "50.00"),
        ("C", "0", "0.00"),
    ]


def test_start_of_shift_checks_are_shown_apart_and_are_in_no_total(report, tmp_path):
    escaped = {"shift_check": "true", "outer_diameter_mm": 25}
    caught = escaped | GAP
    parts = [caught, escaped, caught, caught, {}, {}, caught, {}]
    run = make_run(tmp_path / "a", [part | {"frame": 10 * number + 5} for number, part in enumerate(parts)])
    starts = [(0, "", 2), (20, "", 2), (40, "A", ""), (60, "", 3), (70, "", 0)]
    write_table(run / "lots.csv", ["frame", "lot", "shift_check_parts"], starts)
    text = report(run)
    assert re.findall(r"06:00:(\d\d) UTC job \w+ ([\d of]+ (?:Failed|Passed|Unfinished))", text) == [
        ("00", "2 1 Failed"),
        ("02", "2 2 Passed"),
        ("06", "1 of 3 1 Unfinished"),
    ]
    assert report.out.startswith("3 parts in 1 run, yield 100.00 %")
    assert "3 19.9000 20.1000 0 20.0000" in text and "gap" not in text
    assert report.err.count("Warning") == 1
    assert "1 of 2 known bad parts were not rejected" in report.err


def test_empty_pictures_do_not_complete_a_check(report, tmp_path):
    run = make_run(tmp_path / "a", [])
    results = [("FAIL", "gap", 1), ("FAIL", "empty", 0), ("UNKNOWN", "no_picture", "")]
    rows = [(frame, frame, *result, "true") for frame, result in enumerate(results)]
    write_table(run / "triggers.csv", ["frame", "time_s", "verdict", "reasons", "parts", "shift_check"], rows)
    write_table(run / "lots.csv", ["frame", "lot", "shift_check_parts"], [(0, "", 3)])
    assert "1 of 3 1 Unfinished" in report(run)


def test_parts_whose_job_was_lost_are_counted_apart(report, tmp_path):
    text = report(make_run(tmp_path / "a", [{}, BURR | {"recipe": 2}], length_s=None))
    assert "does not hold the job of recipe 2" in text
    assert re.search(r"recipe 2 of \S+: 1 part, yield 0.00 %", report.out)
    (tmp_path / "a/recipes.csv").write_text("recipe,frame,part\n2,5,{")
    assert "recipes.csv is not as lastream wrote it" in report("a")
    assert "recipe 1 of a: 1 part, yield 100.00 %" in report.out


def test_recordings_whose_times_overlap_keep_the_order_of_their_runs(report, look_job, tmp_path):
    for name, start_s, score, count in (("a", 0, 0.4, 300), ("b", 10, 0.9, 40)):
        parts = [{"appearance_score": score, "lot": name}] * count
        make_run(tmp_path / "line" / name, parts, start_s=start_s, live=False, source=name, config=look_job)
    assert "rose from 0.40 to 0.90" in report("line")


@pytest.mark.parametrize(("last", "is_noted"), [(0.45, False), (0.8, True)])
def test_a_rise_of_the_appearance_score_over_several_lots_is_noted(report, look_job, tmp_path, last, is_noted):
    scores = np.repeat([0.4, 0.42, last], 40)
    scores[-5::2] = 6
    parts = [{"appearance_score": score, "lot": f"L{number // 40}"} for number, score in enumerate(scores)]
    text = report(make_run(tmp_path / "a", parts, config=look_job))
    assert "3 of 120 parts scored over the limit of 1.2." in text
    assert f"The median was 0.40 for the first 30 parts, and {last:.2f} for the last." in text
    assert ("rose from 0.40 to 0.80, and the limit is 1.2" in report.err) == is_noted
    assert text.count(" of 40 parts scored") == 3


def test_each_lane_has_its_yield_and_one_with_more_rejects_than_chance_is_pointed_out(report, tmp_path):
    grades = {"by": "outer_diameter_mm", "from": {"=A": 19, "010": 20, "<b>": 21}}
    config = {"part": WIDER, "counting": {"lanes": 4, "batch": 20}, "grades": grades}
    good = [{"lane": 1 + n % 2, "grade": "010", "batch": 1 + n // 20, "fills_batch": n == 19} for n in range(30)]
    bad = [BURR | {"lane": 3, "grade": "'=A"}] * 9 + [GAP | {"lane": 1}]
    text = report(make_run(tmp_path / "run", good + bad, config=config))
    assert "1 16 40.00 % 15 1 0 93.75 % 2 15 37.50 % 15 0 0 100.00 % 3 more rejects than the other lanes 9" in text
    assert text.count("more rejects") == 1 and "0.00 % 4 0 0.00 % 0 0 0 n/a" in text
    assert re.search(r"=A 9 .* 010 30 .* <b> 0 .* No grade 1 ", text)
    assert "full batch 20 Parts that went into batches 30 Batches filled 1" in text


def test_a_job_without_lanes_batches_or_grades_has_no_such_tables(report, two_lots):
    assert not re.search("Lane|Grade|Batch", report(two_lots))
