"""The report in Chromium."""

import base64
import math
import statistics
from collections import Counter

import cv2
import numpy as np
import pytest

from tests.browser import browser, needs_browser, page  # noqa: F401
from tests.nests import TRIGGERED, nest, saved
from tests.nests import sized as nest_sized
from tests.offline.reports.folders import make_run, needs_report, sized
from tests.runs import sim, table

pytestmark = [pytest.mark.slow, needs_browser, needs_report]

BELT = {"min_diameter_px": 44, "max_diameter_px": 44, "bad_share": 0.3, "parts_in_view": 8, "frames": 500}
JOB = "calibration: {mm_per_px: 0.5}\npart: {outer_diameter_mm: {min: 21.7, max: 22.3}, rim_defect_mm: {max: 0.5}}"
MARKUP = "<b>x</b> $x^$"


@pytest.fixture
def show(cli, page, tmp_path):  # noqa: F811
    def load(*arguments):
        outcome = cli("report", *arguments)
        assert outcome.status == 0, outcome.err
        page.goto((tmp_path / "report.html").as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    return load


def rows(shown, selector):
    return shown.eval_on_selector_all(f"{selector} tr", "rows => rows.map(r => [...r.cells].map(c => c.innerText))")


def test_the_numbers_match_the_tables_of_a_real_run(cli, show, tmp_path):
    (tmp_path / "job.yaml").write_text(JOB)
    assert cli("run", sim(**BELT, paced="false"), "--config", "job.yaml", "--out", "run").status == 0
    shown = show("run")
    parts = table(tmp_path / "run/parts.csv")
    crossed = [part for part in parts if part["crossed"] == "true"]
    verdicts = Counter(part["verdict"] for part in crossed)
    totals = dict(rows(shown, ".totals"))
    assert verdicts["PASS"] and verdicts["FAIL"]
    assert all(int(totals[name]) == verdicts[name] for name in ("PASS", "FAIL", "UNKNOWN"))
    assert (int(totals["Counted"]), int(totals["All records"])) == (len(crossed), len(parts))
    assert shown.inner_text("#yield") == f"{100 * verdicts['PASS'] / len(crossed):.2f} %"

    gravest = Counter(part["reasons"].split()[0] for part in crossed if part["reasons"])
    assert {row[0]: int(row[3]) for row in rows(shown, ".reasons")[1:-1] if row[3] != "0"} == gravest
    assert shown.locator("figure img").count() == sum(min(count, 6) for count in gravest.values())

    sizes = [float(part["outer_diameter_mm"]) for part in crossed if part["outer_diameter_mm"]]
    figures = dict(zip(*rows(shown, "[data-column=outer_diameter_mm]"), strict=True))
    mean = statistics.fmean(sizes)
    ppk = min(22.3 - mean, mean - 21.7) / 3 / statistics.stdev(sizes)
    assert (figures["n"], figures["Mean"]) == (str(len(sizes)), f"{mean:.4f}")
    assert float(figures["Ppk"]) == math.floor(100 * ppk) / 100

    latencies = sorted(float(frame["latency_ms"]) for frame in table(tmp_path / "run/frames.csv"))
    timing = dict(zip(*rows(shown, "#timing"), strict=True))
    assert (timing["Frames processed"], timing["p99"]) == ("500", f"{latencies[494]:.2f} ms")
    assert rows(shown, ".capability")[1][-1] == figures["Ppk"]
    assert shown.locator(".capability").bounding_box()["y"] < shown.locator(".totals").bounding_box()["y"]
    assert "On the outer rim" in "".join(shown.locator("figcaption").all_inner_texts())
    shown.set_viewport_size({"width": 360, "height": 740})
    assert shown.evaluate("document.documentElement.scrollWidth") == 360
    assert shown.pdf().startswith(b"%PDF")


def test_stills_are_reported_under_their_names(cli, show, tmp_path):
    cv2.imwrite(str(tmp_path / "<b>x.png"), cv2.circle(np.full((120, 120), 40, np.uint8), (60, 60), 30, 200, -1))
    (tmp_path / "job.yaml").write_text(JOB)
    cli("inspect", "<b>x.png", "<b>x.png", "--config", "job.yaml", "--out", "stills")
    shown = show("stills")
    assert shown.inner_text("#rejects") == str(len(table(tmp_path / "stills/parts.csv")))
    assert "in <b>x.png" in shown.locator("figcaption").first.inner_text()


def test_markup_in_a_users_text_is_escaped(show, tmp_path):
    parts = sized([20.2, 20.3], verdict="FAIL", reasons="<i>y</i>", detail=MARKUP, **{"class": MARKUP})
    shown = show(make_run(tmp_path / "<i>run", [*parts, {}], source=MARKUP, events=[(1, "quota", "", MARKUP)]))
    for selector in (".classes", "#events", "#runs", "figure"):
        assert MARKUP in "".join(shown.locator(selector).all_inner_texts())
    assert not shown.locator("i, b:text-is('x')").count()


def test_jobs_lots_and_scores_are_shown_under_escaped_names(show, look_job, tmp_path):
    lots = {MARKUP: 1200, "'=1+1": 3}
    parts = [{"lot": lot, "appearance_score": n / 1000} for lot, count in lots.items() for n in range(count)]
    shown = show(make_run(tmp_path / "run", parts, job_name="<i>cap</i>", config=look_job))
    assert [(row[0][:10], row[1], row[4]) for row in rows(shown, "#overview")[1:]] == [
        ("<i>cap</i>", MARKUP, "1,200"),
        ("<i>cap</i>", "=1+1", "3"),
    ]
    assert shown.locator(".scores img").count() == 3  # one for each lot, and one from lot to lot
    shown.click("#overview a >> nth=1")
    assert shown.inner_text(":target h2").endswith("lot =1+1")
    assert not shown.locator("i, b:text-is('x')").count()
    shown.set_viewport_size({"width": 360, "height": 740})
    assert shown.evaluate("document.documentElement.scrollWidth") == 360


def test_a_gauge_study_of_stills(cli, show, tmp_path):
    """Each appraiser's pictures have noise of their own, and the parts are 1 px apart in diameter."""
    (tmp_path / "job.yaml").write_text("part: {outer_diameter_px: {min: 58, max: 66}}")
    for seed, name in ((0, "<i>anna"), (100, "bo")):
        pictures = [nest(30 + number % 4 / 2, x=100 + number / 7, seed=seed + number) for number in range(8)]
        assert cli("inspect", saved(tmp_path / f"p{seed}", pictures), "--config", "job.yaml", "--out", name).status == 0
    assert cli("report", "<i>anna", "bo", "--grr", "--parts", "4", "--new-sheet", "sheet.csv").status == 0
    by_order = rows(show("<i>anna", "bo", "--grr", "--parts", "4"), "#headline")
    shown = show("<i>anna", "bo", "--grr", "--sheet", "sheet.csv")
    assert rows(shown, "#headline") == by_order
    assert by_order[1][0] == "outer_diameter_px" and 0 < float(by_order[1][1]) < 0.05
    assert rows(shown, ".readings")[0] == ["Part", "● <i>anna", "● bo"]
    shown.set_viewport_size({"width": 360, "height": 740})
    assert shown.evaluate("document.documentElement.scrollWidth") == 360


def test_pictures_are_few_and_small_and_may_be_16_bit_gone_or_damaged(show, tmp_path):
    crops = {"gap": "deep.png", "chip": "gone.png", "stain": "damaged.png", "face": "../outside.png"}
    parts = [{"verdict": "FAIL", "reasons": reason, "crop": crop} for reason, crop in crops.items()]
    run = make_run(tmp_path / "run", parts + [parts[0]] * 2500)
    for path in (run / "deep.png", tmp_path / "outside.png"):
        cv2.imwrite(str(path), np.tile(np.linspace(0, 4095, 800).astype(np.uint16), (400, 1)))
    (run / "damaged.png").write_bytes(b"\x89PNG")
    shown = show(run)
    assert (shown.locator("figure img").count(), shown.locator(".gone").count()) == (6, 3)
    jpeg = base64.b64decode(shown.locator("figure img").first.get_attribute("src").partition(",")[2])
    picture = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_GRAYSCALE)
    assert picture.shape == (100, 200)
    assert picture[50, ::66].tolist() == pytest.approx([0, 85, 170, 255], abs=5)


def test_triggers_are_totalled_beside_their_parts(cli, show, tmp_path):
    (tmp_path / "job.yaml").write_text(
        str(TRIGGERED | {"part": {"products": {"a": nest_sized(30), "b": nest_sized(40)}}})
    )
    folder = saved(tmp_path / "nests", [nest(40), nest(), nest(30), nest(40, 40)])
    assert cli("run", folder, "--config", "job.yaml", "--out", "run").status == 0
    shown = show("run")
    counts = dict(rows(shown, ".triggers"))
    assert [counts[name] for name in ("PASS", "FAIL", "with empty", "with part_count")] == ["2", "2", "1", "1"]
    assert shown.inner_text("#yield") == "50.00 %"  # though every part passed
    assert [row[:2] for row in rows(shown, ".capability")[1::2]] == [
        ["outer_diameter_px (a)", "1"],
        ["outer_diameter_px (b)", "3"],
    ]
