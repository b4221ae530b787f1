"""`report --grr`, from run folders to the figures."""

import math

import numpy as np
import pytest

from tests.offline.reports.folders import make_run, needs_report, sized, write_table
from tests.runs import table

pytestmark = needs_report

# The example of AIAG's Measurement Systems Analysis, 4th edition, as given in tests/conftest.py of
# https://github.com/cjbrant/mfgQC (MIT licence, commit 815d5db). Its tests/test_gage_rr.py has the expected figures.
# For each appraiser, three trials of ten parts. They are deviations, so 20 mm is added.
AIAG = 20 + np.array(
    [
        [
            [0.29, -0.56, 1.34, 0.47, -0.80, 0.02, 0.59, -0.31, 2.26, -1.36],
            [0.41, -0.68, 1.17, 0.50, -0.92, -0.11, 0.75, -0.20, 1.99, -1.25],
            [0.64, -0.58, 1.27, 0.64, -0.84, -0.21, 0.66, -0.17, 2.01, -1.31],
        ],
        [
            [0.08, -0.47, 1.19, 0.01, -0.56, -0.20, 0.47, -0.63, 1.80, -1.68],
            [0.25, -1.22, 0.94, 1.03, -1.20, 0.22, 0.55, 0.08, 2.12, -1.62],
            [0.07, -0.68, 1.34, 0.20, -1.28, 0.06, 0.83, -0.34, 2.19, -1.50],
        ],
        [
            [0.04, -1.38, 0.88, 0.14, -1.46, -0.29, 0.02, -0.46, 1.77, -1.49],
            [-0.11, -1.13, 1.09, 0.20, -1.07, -0.67, 0.01, -0.56, 1.45, -1.77],
            [-0.15, -0.96, 0.67, 0.11, -1.45, -0.49, 0.21, -0.49, 1.87, -2.16],
        ],
    ]
)
NAMES = ("Anna", "Bo", "Cé")
JOB = {"part": {"outer_diameter_mm": {"min": 16, "max": 24}}}
HEADLINE = "GRR 0.302372, 27.86 % of the total variation, 22.68 % of the tolerance, 4 distinct categories"


@pytest.fixture
def study(tmp_path):
    def make(passes=AIAG, config=JOB):
        for number, (name, own) in enumerate(zip(NAMES, passes, strict=False)):
            make_run(tmp_path / "study" / name, sized(np.ravel(own)), start_s=100 * number, config=config)
        return "study"

    return make


@pytest.fixture
def refusal(cli, tmp_path):
    def run(*arguments):
        status, out, error = cli("report", *arguments)
        assert (status, out, (tmp_path / "report.html").exists()) == (1, "", False)
        return error

    return run


@pytest.fixture
def sheet(cli, study, tmp_path):
    assert cli("report", study(), "--grr", "--parts", "10", "--new-sheet", "sheet.csv").status == 0
    return tmp_path / "sheet.csv"


def test_aiags_worked_example_gives_its_published_figures(report, study):
    text = report(study(), "--grr", "--parts", "10")
    assert "10 parts, 3 appraisers (Anna, Bo, Cé), 3 trials" in report.out
    assert HEADLINE in report.out
    assert not report.err
    assert "outer_diameter_mm 0.302372 27.86 % 22.68 % 4 " in text
    assert all(f" % {sigma} " in text for sigma in ("0.199933", "0.226838", "1.04233", "1.08530"))
    assert "Parts 9 88.3619 9.81799 492.291 < 0.001 Appraisers 2 3.16726 " in text
    assert "Interaction 18 0.358982 0.0199435 0.434 0.974 Repeatability 60 2.75893 " in text
    assert "Parts 9 88.3619 9.81799 245.614 " in text and "Repeatability 78 3.11792 " in text


def test_lots_are_appraisers_who_may_take_turns(report, tmp_path):
    parts = [part for trial in range(3) for who in range(3) for part in sized(AIAG[who, trial], lot=f"'={who}")]
    parts[15:15] = [{"crossed": "false"}, {"shift_check": "true", "verdict": "FAIL"}, {"piece_of": 3}]
    report(make_run(tmp_path / "run", parts, config=JOB), "--grr", "--parts", "10")
    assert HEADLINE in report.out
    assert "(=0, =1, =2)" in report.out


def test_one_appraiser_has_only_repeatability(report, study):
    text = report(study(AIAG[:1], config={}), "--grr", "--parts", "10")
    assert f"GRR {math.sqrt(AIAG[0].var(axis=0, ddof=1).mean()):.6f}, " in report.out
    assert "tolerance" not in report.out
    assert "(AV)" not in text


def test_an_interaction_is_kept_and_a_negative_component_is_zero():
    from lastream.offline.reports.grr.anova import crossed_anova

    # The cells' means are 1, 9 and -1, 11. The mean squares are 200 for parts, 0, 8 for the interaction, and 0.5.
    found = crossed_anova(np.array([[[0.5, 8.5], [1.5, 9.5]], [[-1.5, 10.5], [-0.5, 11.5]]]))
    assert not found.pooled_table
    assert (found.repeatability, found.appraisers, found.interaction, found.parts) == (0.5, 0, 3.75, 48)


def changed(appraiser, change):
    """Return AIAG's readings, with `change` applied to the sequence of one appraiser's passes."""
    return [change(own.ravel()) if number == appraiser else own for number, own in enumerate(AIAG)]


@pytest.mark.parametrize(
    ("passes", "parts", "cause"),
    [
        (changed(1, lambda own: np.delete(own, 12)), 10, "Bo made 29 passes"),
        (changed(0, lambda own: np.delete(own, 12)), 10, "part 3 was missed in round 2"),
        (changed(0, lambda own: np.insert(own, 12, 25.0)), 10, "part_id 13 of Anna is one too many"),
        (changed(2, lambda own: own[:20]), 10, "Anna made 3, Bo made 3, Cé made 2"),
        (changed(1, lambda own: np.append(np.delete(own, 21), own[21])), 10, "slipped in round 3 of Bo"),
        (changed(0, lambda own: own[[*range(8), 9, 8, *range(10, 30)]]), 10, "9 of Anna should be part 9, but"),
        (changed(2, lambda own: own[::-1]), 10, "slipped in round 1 of Cé"),
        (np.random.default_rng(0).permuted(AIAG, axis=2), 10, "in different orders"),
        (AIAG.transpose(0, 2, 1), 10, "several times in a row"),
        (AIAG, 5, "repeat after every 10 passes, not 5"),
        (AIAG, 15, "repeat after every 10 passes, not 15"),
        (AIAG, 30, "repeat after every 10 passes, not 30"),
        (AIAG[:, :1], 10, "at least 2"),
        (AIAG[:, [0, 0]], 10, "every repeat gave the same value"),
        (changed(1, lambda own: [*own[:4], "", *own[5:]]), 10, "lack it, first part_id 5 of Bo"),
    ],
)
def test_a_wrong_order_or_number_of_passes_is_named(refusal, study, passes, parts, cause):
    assert cause in refusal(study(passes), "--grr", "--parts", parts)


def test_one_outlier_is_pointed_out_but_stays_in_the_figures(report, study):
    text = report(study(changed(0, lambda own: own + 3 * (np.arange(30) == 3))), "--grr", "--parts", "10")
    assert "part_id 4 of Anna should be part 4" in report.err
    assert "Stray passes, 1 in all" in text
    assert "No size has a GRR under 30 %" in text


def test_two_versions_of_a_job_or_two_products_are_not_one_study(refusal, study, tmp_path):
    make_run(tmp_path / "other", sized(AIAG[0].ravel()))
    assert "different jobs" in refusal(study(), "other", "--grr", "--parts", "10")
    products = {name: {"outer_diameter_mm": {"nominal": size, "tolerance": 1}} for name, size in (("a", 9), ("b", 20))}
    make_run(tmp_path / "mixed", [{"class": "a"}, {"class": "b"}] * 2, config={"part": {"products": products}})
    assert "different products" in refusal("mixed", "--grr", "--parts", "2")


def test_a_sheet_labels_passes_in_any_order_and_leaves_some_out(cli, report, tmp_path):
    order = np.random.default_rng(1).permutation(90)
    run = make_run(tmp_path / "run", sized([25, *AIAG.ravel()[order]]), config=JOB)
    assert cli("report", run, "--grr", "--new-sheet", "sheet.csv").status == 0
    rows = table(tmp_path / "sheet.csv")
    for row, place in zip(rows[1:], order, strict=True):
        row.update(part=f"P{place % 10}", appraiser=NAMES[place // 30])
    write_table(tmp_path / "sheet.csv", rows[0], [row.values() for row in rows])
    report(run, "--grr", "--sheet", "sheet.csv")
    assert HEADLINE in report.out
    assert "leaves out 1 of 91 passes; the first is part_id 1 of run" in report.err
    assert "exists" in cli("report", run, "--grr", "--new-sheet", "sheet.csv").err


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.upper().replace("PART_ID", "Part ID").replace(",", "\t"),
        lambda text: "Gauge study of March\n\n" + text.replace(",", " , ") + ",,,\n",
        lambda text: text.replace(",Bo,", ",BO,", 4),
        lambda text: text.replace("appraiser", "remark"),
        lambda text: text.replace(",Bo,", ".0,Bo,"),
    ],
)
def test_a_sheet_as_users_save_it_gives_the_same_figures(report, sheet, save):
    sheet.write_bytes(save(sheet.read_text("utf-8-sig")).encode())
    report("study", "--grr", "--sheet", sheet)
    assert HEADLINE in report.out


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("Bo,4,Bo,4,", "Bo,4,Bo,5,", "Bo has 2 of part 4, Bo has 4 of part 5"),
        ("Bo,4,Bo,4,", "Bo,4,,4,", "Line 35 of sheet.csv has a part but no appraiser"),
        ("Bo,4,", "Bo,44,", "run 'Bo' and part_id '44', but no such part"),
        ("Bo,4,", "Bo,3,", "same pass as line 34"),
        ("Bo,4,Bo,4,", "Bo,4,Bo,4,x,y,", "more cells than the header"),
        ("run,", "folder,", "fits 3 passes. Tell them apart in a column 'run'"),
        (",part,", ",piece,", "needs a header"),
        (",time,", ",Part,", "two columns named 'part'"),
        ("é", "\udce9", "UTF-8"),
    ],
)
def test_a_wrong_sheet_is_refused(refusal, sheet, old, new, cause):
    sheet.write_bytes(sheet.read_text("utf-8-sig").replace(old, new).encode(errors="surrogateescape"))
    assert cause in refusal("study", "--grr", "--sheet", "sheet.csv")


@pytest.mark.parametrize(("part", "cause"), [("", "'part' of sheet.csv is empty"), ("A", "has 1 part and 30 trials")])
def test_a_sheet_with_too_few_parts_is_refused(refusal, sheet, part, cause):
    rows = [row | {"part": part} for row in table(sheet)]
    write_table(sheet, rows[0], [row.values() for row in rows])
    assert cause in refusal("study", "--grr", "--sheet", "sheet.csv")


def test_a_sheet_that_the_sizes_contradict_is_pointed_out(report, sheet):
    text = sheet.read_text("utf-8-sig").replace("Bo,9,Bo,9,", "Bo,9,Bo,10,").replace("Bo,10,Bo,10,", "Bo,10,Bo,9,")
    sheet.write_text(text, "utf-8")
    assert "The sizes contradict sheet.csv" in report("study", "--grr", "--sheet", "sheet.csv")
    assert "part_id 10 of Bo should be part 9, but measures like part 10" in report.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--grr"], "Give --parts N"),
        (["--parts", "10"], "Add --grr"),
        (["--grr", "--parts", "10", "--master", "20"], "Give one of them"),
        (["--grr", "--parts", "10", "--sheet", "a.csv"], "Leave out --parts"),
        (["--grr", "--sheet", "a.csv"], "Cannot read a.csv"),
        (["--grr", "--parts", "10", "--from", "2026-04-01"], "No part was counted"),
    ],
)
def test_bad_arguments_are_explained(refusal, study, arguments, cause):
    assert cause in refusal(study(), *arguments)
