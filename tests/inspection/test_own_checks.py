"""Measurements from a user's own checks: in parts, tables, messages, grades and reports."""

import json
import pickle
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import lastream
from lastream.config.job import Job
from lastream.inspection.own_check import MOST_MEASUREMENTS
from lastream.outputs.output import PartReport
from lastream.outputs.own_checks import MeasuredPartsTable
from lastream.outputs.run_tables import PartRows
from lastream.outputs.table_reader import read_table
from tests.peers import needs
from tests.runs import manifest, sim, table
from tests.test_python_interface import still

BELT = sim(paced="false", frames=90, end_empty=True, min_diameter_px=48, max_diameter_px=48)


def judged(*checks, job=None):
    (part,) = lastream.Pipeline(job, checks).inspect(still()).parts
    return part


def answering(answer, measures=()):
    def check(view):
        return answer

    check.measures = measures
    return check


def by_id(view):
    return {"tenth": view.part.id / 10} | ({"Spots": view.part.id} if view.part.id > 4 else {})


def test_numbers_of_python_and_numpy_become_plain_values():
    given = {"a": 1.5, "b": np.float32(0.25), "c": np.uint8(200), "d": np.int64(-3), "e": 1e-9}
    part = judged(answering(given))
    assert part.verdict == "PASS"
    assert [(part.values[name], type(part.values[name])) for name in given] == [
        *((1.5, float), (0.25, float), (200, int), (-3, int), (1e-9, float))
    ]


@pytest.mark.parametrize(("reason", "verdict", "reasons"), [(None, "PASS", ()), ("too dark", "FAIL", ("too_dark",))])
def test_measurements_may_come_with_a_reason(reason, verdict, reasons):
    answer = {"level": 7, "reason": reason}
    part = judged(answering(answer))
    assert (part.verdict, part.reasons, part.values["level"]) == (verdict, reasons, 7)
    assert "reason" not in part.values and "reason" in answer


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        ({"x": float("nan")}, "'x', but its value is nan"),
        ({"x": np.float32("inf"), "reason": "dark"}, "its value is inf"),
        ({"x": 10**400}, "too large"),
        ({"is_good": False}, "must be a number, not False"),
        ({"is_good": np.False_}, "must be a number"),
        ({"x": None}, "must be a number, not None"),
        ({"x": np.zeros(3)}, "must be a number"),
        ({"reasons": "dark"}, "already has a column"),
        ({"Reason": "dark"}, 'give "reason" a text'),
        ({"reason": False}, "must return None, a reason as text or a dict"),
        ({"reason": ""}, "must return None, a reason as text or a dict"),
        ({"Verdict": 1}, "already has a column"),
        ({"outer_diameter_px": 1}, "already has a column"),
        ({"area_px": 1}, "already has a column"),
        ({"uid": 1}, "already has a column"),
        ({"LEVEL": 1}, "already has a column"),
        ({"=1+1": 1}, "begin with a letter"),
        ({"a,b": 1}, "begin with a letter"),
        ({"x\n": 1}, "begin with a letter"),
        ({3: 1}, "begin with a letter"),
        ({f"x{number}": 1 for number in range(MOST_MEASUREMENTS)}, "only 200 names"),
    ],
)
def test_a_wrong_measurement_passes_no_part_and_spoils_no_other_value(wrong, told):
    part = judged(answering({"level": 7} | wrong), job={"identify": {"describe": True}})
    assert (part.verdict, part.reasons, part.values["level"]) == ("UNKNOWN", ("check_error",), 7)
    assert told in part.detail
    assert part.values["outer_diameter_px"] > 50 and part.values["area_px"] > 500
    assert all(re.fullmatch(r"\w+", name) for name in part.values)


@pytest.mark.parametrize("check", [answering(("dark", {"level": 1})), answering(0.5), lambda view: exit(0)])
def test_another_answer_or_an_exit_passes_no_part(check):
    assert judged(check).reasons == ("check_error",)


def test_two_checks_cannot_share_a_name():
    part = judged(answering({"level": 1}), answering({"level": 2}))
    assert (part.verdict, part.values["level"]) == ("UNKNOWN", 1)
    assert "has a measurement of that name too" in part.detail


@pytest.mark.parametrize(("measures", "told"), [("level", "a list of names"), (["lot"], "already has a column")])
def test_wrong_declared_names_are_refused_at_once(measures, told):
    with pytest.raises(lastream.LastreamError, match=told):
        lastream.Pipeline(checks=[answering(None, measures)])


def test_each_product_has_the_measurements():
    products = {
        "small": {"outer_diameter_px": {"min": 10, "max": 20}},
        "large": {"outer_diameter_px": {"min": 21, "max": 150}},
    }
    part = judged(answering({"level": 7}), job={"part": {"products": products}})
    assert (part.verdict, part.class_name, part.values["level"]) == ("PASS", "large", 7)


def test_a_pickled_pipeline_goes_on_measuring():
    pipeline = lastream.Pipeline(checks=[by_id])
    pipeline.inspect(still())
    (part,) = pickle.loads(pickle.dumps(pipeline)).inspect(still()).parts
    assert (part.verdict, part.values["tenth"]) == ("PASS", 0.1)


def test_grades_take_a_declared_measurement_unrounded():
    job = {"grades": {"by": "level", "from": {"dull": 0, "bright": 60}}}
    grades = [judged(answering({"level": level}, ["level"]), job=job).grade for level in (59.99999, 60)]
    assert grades == ["dull", "bright"]
    with pytest.raises(lastream.LastreamError, match="in its `measures`"):
        lastream.Pipeline(job, [answering({"level": 1})])


def test_checks_add_to_the_job_id():
    plain = lastream.Pipeline().job_id
    ids = [Job.of(None, checks).id for checks in ([by_id], [by_id], [partial(by_id)], [by_id, answering(None)])]
    assert all(re.fullmatch(rf"{plain}\+[0-9a-f]{{8}}", each) for each in ids)
    assert ids[0] == ids[1] and len(set(ids)) == 3
    assert judged(by_id).job_id == ids[0]


@needs(modules=["paho"])
def test_mqtt_gets_measurements_as_numbers():
    from lastream.outputs.plant.mqtt import part_payload

    part = judged(answering({"spots": 3, "tiny": 1e-9}, ["unused"]))
    payload = json.loads(part_payload(PartReport(part, 0), PartRows(part.columns)))
    assert (payload["spots"], payload["tiny"], payload["unused"]) == (3, 1e-9, None)


@needs(modules=["jinja2", "matplotlib", "pandas"])
def test_a_name_that_comes_after_the_header_is_kept_told_and_reported(cli):
    parts, events = [], []
    lastream.run(BELT, checks=[by_id], on_part=parts.append, on_event=events.append, out="out")
    rows = table("out/parts.csv")
    assert [float(row["tenth"]) for row in rows] == [part.id / 10 for part in parts]
    late = [row["late_measurements"] for row in rows]
    assert late == [f"Spots={part.id}" if part.id > 4 else "" for part in parts] and any(late)
    assert sum('measures = ["Spots"]' in event.message for event in events) == 1
    assert manifest("out")["job_id"] == rows[0]["job_id"]
    assert cli("report", "out", "--out", "report.html").status == 0
    counts = re.findall(r'(?s)data-column="(tenth|spots)".*?<tr><td>(\d+)', Path("report.html").read_text("utf-8"))
    crossed = [part.id for part in parts if part.crossed]
    assert counts == [("tenth", str(len(crossed))), ("spots", str(sum(number > 4 for number in crossed)))]


def test_a_declared_name_has_a_column_however_late_it_comes(tmp_path):
    check = partial(by_id)
    check.measures = ["Spots"]
    lastream.run(BELT, checks=[check], out=tmp_path)
    rows = table(tmp_path / "parts.csv")
    assert [row["Spots"] for row in rows] == [row["part_id"] * (int(row["part_id"]) > 4) for row in rows]
    assert not any(row["late_measurements"] for row in rows)


def test_the_first_error_of_a_check_is_told_once(tmp_path):
    events = []
    summary = lastream.run(BELT, checks=[lambda view: {"x": np.nan}], on_event=events.append, out=tmp_path)
    assert summary.verdicts["UNKNOWN"] == summary.counted > 3
    assert sum("its value is nan" in event.message for event in events) == 1


def test_a_table_with_no_part_can_be_read_before_and_after_its_end(tmp_path):
    parts = MeasuredPartsTable(tmp_path, PartRows(["part_id", "frame"]), False, ["level"])
    assert list(read_table(tmp_path, "parts.csv", "part_id")) == []
    parts.close()
    assert (tmp_path / "parts.csv").read_text() == "part_id,frame,late_measurements,level\n"
