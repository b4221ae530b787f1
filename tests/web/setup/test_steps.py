"""The set-up's steps and guards, through its server."""

import tracemalloc

import cv2
import numpy as np
import pytest

import lastream
from lastream.config import load_config
from lastream.config.history import History
from lastream.config.links.web import WEB_SECRET
from lastream.simulation.belt import BeltSettings
from lastream.simulation.boards import Pose, PrintedBoard
from lastream.sources.simulated import SimulatedSource
from lastream.values.errors import ConfigError, SourceError
from tests.nests import nest, saved
from tests.peers import listening_addresses, needs
from tests.runs import sim, wait_until

pytestmark = needs(modules=["tornado", "prometheus_client"])

REGION = {"box": [0, 0, 200, 200]}
USERS_JOB = """\ufeff# Line 4, by the window\r
counting:   # where\r
  region: {x_px: 0, y_px: 0, width_px: 300, height_px: 200}  # clear of the rail\r
\r
# From the drawing\r
part:\r
  outer_diameter_px: {nominal: 80, tolerance: 2}  # rev. C\r
storage: {quota_gb: 5}\r
"""


def png(image):
    return cv2.imencode(".png", image)[1].tobytes()


def stained(seed):
    return cv2.circle(nest(40, seed=seed), (130, 100), 5, 90, -1)


@pytest.mark.parametrize(
    "headers",
    [{}, {"X-Lastream": "-", "Origin": "http://example.test"}, {"X-Lastream": "-", "Host": "example.test"}],
    ids=["a form", "a script", "a rebound name"],
)
def test_a_request_from_another_site_changes_and_reads_nothing(open_setup, headers):
    setup = open_setup(sim())
    for path, body in (
        ("/api/region", REGION),
        ("/api/save", {"name": "a"}),
        ("/api/picture", None),
        ("/api/state", None),
    ):
        assert setup.request(path, body, headers)[0] == 403
    assert setup.draft.text == ""
    assert not list(setup.draft.path.parent.iterdir())


def test_it_binds_loopback_and_any_other_address_needs_a_secret(open_setup, monkeypatch):
    setup = open_setup(sim())
    assert listening_addresses(setup.port) == ["127.0.0.1"]
    for secret, words in (("", "Set LASTREAM_WEB_SECRET first"), ("short", "at least 12")):
        monkeypatch.setenv(WEB_SECRET, secret)
        with pytest.raises(ConfigError, match=words):
            open_setup(sim(), "0.0.0.0")
    monkeypatch.setenv(WEB_SECRET, "twelve letters")
    setup = open_setup(sim())
    assert setup.request("/api/region", REGION)[0] == 401
    assert setup.request("/api/picture")[0] == 401
    assert setup.request("/api/region", REGION, {"X-Lastream": "twelve%20letters"})[0] == 200


@pytest.mark.parametrize(("name", "file"), [("../x", "x.yaml"), ("/etc/x.YML", "etc-x.yaml"), ("a\0\nb", "a-b.yaml")])
def test_it_writes_only_in_the_jobs_folder(open_setup, tmp_path, name, file):
    setup = open_setup(sim(frames=40, paced=False, start_fill=1))
    assert setup.save(name) == ""
    assert "1 to 60" in setup.save("..")
    history = History(tmp_path / "jobs" / file)
    written = [path for path in tmp_path.rglob("*") if path.is_file() and history.folder not in path.parents]
    assert written == [history.job_file]
    assert load_config(history.job_file).part is None
    (entry,) = history.entries()
    assert (entry.job_id, entry.how) == (setup.state()["job"]["id"], "set-up")
    assert "127.0.0.1" in entry.who


def test_bad_requests_say_why_and_change_nothing(open_setup):
    setup = open_setup(sim(frames=3, paced=False))
    assert "width_px" in setup.do("region", box=[0, 0, 3, 99])
    assert "outer mm" in setup.do("master", stop=0, outer_mm=-1)
    assert "Drag a box" in setup.do("click", stop=0, x=-500, y=0)
    assert "The box must be" in setup.do("box", stop=0, box=[0, 0, 2, 2])
    assert setup.request("/api/_point", {})[0] == 404
    assert setup.request("/api/line", b"[")[0] == 400
    assert b"Cannot use a.png" in setup.request("/api/upload?pile=bad&name=a.png", b"text")[1]
    assert setup.draft.text == ""


def test_an_opened_job_keeps_its_comments_and_keys_and_learns_from_bad_parts(open_setup, tmp_path):
    job = tmp_path / "jobs/job.yaml"
    job.write_bytes(USERS_JOB.encode())
    setup = open_setup(saved(tmp_path / "parts", [*(nest(40, x=90 + n, seed=n) for n in range(12)), nest(40.9)]))
    assert setup.do("region", **REGION) == ""
    assert setup.do("run_good") == ""
    assert setup.do("strike", number=12) == ""
    assert setup.request("/api/upload?pile=bad&name=stain.png", png(stained(0)))[0] == 200
    assert setup.state()["must_learn"]
    assert setup.do("learn") == ""
    assert "2 of 2 bad parts and strays were rejected." in setup.state()["messages"]["teach"]
    assert job.read_bytes() == USERS_JOB.encode()
    assert setup.do("plc", host="localhost") == ""
    assert setup.save() == ""
    text = job.read_text()
    config = load_config(job)
    assert all(
        comment in text for comment in ("# Line 4", "# where", "# clear of the rail", "# From the drawing", "# rev. C")
    )
    assert config.storage.quota_gb == 5
    assert config.counting.region.width_px == 200
    assert config.part.outer_diameter_px.max == 82
    verdicts = [lastream.Pipeline(job).inspect(image).parts[0].verdict for image in (nest(40, seed=30), stained(31))]
    assert verdicts == ["PASS", "FAIL"]
    assert config.outputs.modbus.host == "127.0.0.1"
    assert "The PLC connects here" in text


def test_a_triggered_job_with_two_products(open_setup, tmp_path):
    setup = open_setup(saved(tmp_path / "parts", [nest(40, 30, x=90 + n, seed=n) for n in range(8)]))
    assert setup.do("mode", triggered=True) == ""
    assert "tick 'several sizes'" in setup.do("run_good")
    assert setup.do("purpose", judges=True, several=True) == ""
    assert setup.do("run_good") == ""
    assert setup.do("try_out") == ""
    assert setup.save("1 pair") == ""
    assert "Pictures: 8 PASS" in setup.state()["trial"]["lines"][-1]
    config = load_config(tmp_path / "jobs/1-pair.yaml")
    assert config.counting.expect_parts == 2
    assert list(config.part.products) == ["60.0 px", "80.0 px"]


@pytest.mark.parametrize(("secret", "size", "status"), [("-", 50_000_000, 401), ("twelve%20letters", 178_000_000, 413)])
def test_an_upload_is_refused_by_its_headers_and_none_of_it_is_kept(open_setup, monkeypatch, secret, size, status):
    monkeypatch.setenv(WEB_SECRET, "twelve letters")
    setup = open_setup(sim(frames=1, paced=False))
    piece = bytes(1_000_000)
    headers = {"X-Lastream": secret, "Content-Length": str(size)}
    words = b"The secret is wrong." if status == 401 else b"A picture may have up to 100 MB."
    assert setup.request("/api/upload?pile=bad", b"", headers) == (status, words)  # before any of it was sent
    tracemalloc.start()
    try:
        answer = setup.request("/api/upload?pile=bad", (piece for _ in range(size // len(piece))), headers)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert answer == (status, words)
    assert peak_bytes < 5_000_000


def test_an_upload_of_no_declared_size_is_refused_at_the_limit(open_setup, monkeypatch):
    monkeypatch.setattr("lastream.web.setup.server.MAX_UPLOAD_BYTES", 3_000_000)
    setup = open_setup(sim(frames=1, paced=False))
    picture = png(np.random.default_rng(0).integers(0, 255, (1000, 1000), np.uint8))
    assert setup.request("/api/upload?pile=bad", iter([picture] * 4))[0] == 413
    assert setup.request("/api/upload?pile=bad", iter([picture]))[0] == 200
    assert setup.state()["piles"]["bad"] == 1


def test_masters_of_two_sizes_are_refused_in_the_pages_terms(open_setup, tmp_path):
    setup = open_setup(saved(tmp_path / "masters", [nest(40, 30)]))
    problem = setup.do("master", stop=0, outer_mm=20)
    assert "draw a region round it in step 2" in problem
    assert "measure a board first" in problem
    assert "--" not in problem


def test_a_board_calibrates(open_setup, tmp_path):
    camera = BeltSettings(width_px=640, height_px=400)
    board = PrintedBoard("chessboard", 11, 7, pitch_mm=11)
    setup = open_setup(saved(tmp_path / "board", [board.render(camera, Pose(), 0)]))
    pattern = {"kind": "chessboard", "columns": 11, "rows": 7, "pitch_mm": 11}
    assert "Take a picture" in setup.do("board", **pattern)
    assert setup.do("take", pile="size", stop=0) == ""
    assert setup.do("board", **pattern) == ""
    assert setup.state()["messages"]["size"][0].startswith("Board: ")
    assert "No part was counted" in setup.save()
    assert setup.save(anyway=True) == ""
    assert lastream.Pipeline(tmp_path / "jobs/job.yaml")._job.calibration.mm_per_px(320, 200) == pytest.approx(
        0.25, rel=1e-3
    )


def test_a_lost_camera_says_what_to_do_and_comes_back(open_setup, monkeypatch):
    def unplugged(source):
        raise SourceError("The cable is out.")

    setup = open_setup(sim())
    assert setup.do("line", ends=[[9, 9], [99, 120]]) == ""
    assert setup.do("exposure", exposure_ms=2, gain_db=None) == ""
    with monkeypatch.context() as patch:
        patch.setattr(SimulatedSource, "read", unplugged)
        wait_until(lambda: "Check its cable" in setup.view().get("problem", ""))
        assert "The cable is out." in setup.do("run_good")
    wait_until(lambda: setup.view()["outlines"])
    assert setup.state()["counting"]["line"]["through_px"] == [[9, 9], [99, 120]]
