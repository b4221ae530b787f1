import cv2

from lastream.config import parse_config
from lastream.config.job import Job
from lastream.outputs.health import Fault
from lastream.sources import open_source
from lastream.station.run import Run, RunOptions
from tests.runs import ROOT, sim, table
from tests.scene.monitoring.plant import Plant


def test_the_scenes_events_are_logged_and_a_replay_needs_no_picture(cli, tmp_path):
    plant = Plant()
    (tmp_path / "frames").mkdir()
    for index in range(60):
        image = plant.picture(index, (21 - 8j) * (index >= 25), gain=0.7 if index > 35 else 1)
        cv2.imwrite(str(tmp_path / f"frames/{index:03}.png"), image)
    cv2.imwrite(str(tmp_path / "mark.png"), plant.mark())
    (tmp_path / "job.yaml").write_text(
        "belt: {find: true}\nfiducial: {picture: mark.png}\nlighting: {watch: true, learn_frames: 12, hold_frames: 6}\n"
        "record: {min_free_mb: 0}"
    )
    status, _, err = cli("run", "frames", "--record", "--config", "job.yaml", "--out", "run")
    assert (status, "x +21.0, y -8.0" in err) == (0, True)
    (tmp_path / "mark.png").unlink()
    assert "same circles and parts" in cli("replay", "run", "--fast", "--out", "again")[1]
    for folder in ("run", "again"):
        kinds = [row["kind"] for row in table(tmp_path / folder / "events.csv")]
        assert kinds == ["belt found", "camera moved", "lighting drifted"]


def test_alarms_are_faults_of_the_station(tmp_path):
    lighting = {"watch": True, "learn_frames": 1, "hold_frames": 0}
    config = parse_config({"fiducial": Plant().fiducial(lost_frames=5), "lighting": lighting}, "test")
    source = open_source(sim(frames=30, paced=False, drift_gain=0.5, drift_frames=20))
    station = Run(source, Job(config), RunOptions(out=tmp_path)).station
    station.start()
    assert station.done.wait(60)
    station.finish()
    assert set(station.health.faults()) == {Fault.FIDUCIAL, Fault.LIGHTING}


def test_the_slanted_belts_example_records_only_what_rides_it(cli, tmp_path):
    clip = ROOT / "config/examples/slanted-belt.mp4"
    config = ROOT / "config/slanted-belt.yaml"
    assert cli("run", clip, "--config", config, "--out", "run").status == 0
    assert {row["crossed"] for row in table(tmp_path / "run/parts.csv")} == {"true"}
