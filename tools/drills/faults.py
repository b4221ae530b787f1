"""Kill a station, fill its disk, stall its writes and take its camera away. Exits 1 if any check fails.

    uv run --extra modbus --extra mqtt python -m tools.drills.faults [--kills 50] [--seed 0]

Needs Linux with user namespaces, and Debian's mosquitto, mosquitto-clients, strace and iproute2. It runs in mount and
network namespaces of its own, so the disk that it fills and the ports that it uses are private.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from itertools import product
from pathlib import Path

from lastream.outputs.health import Fault
from lastream.outputs.run_folder import read_manifest
from lastream.outputs.table_reader import read_table
from tools.drills.audit import against_truth, damaged_files, parts_of, unrecorded, used_mb
from tools.drills.rig import QUOTA_MB, Rig, wait_for
from tools.drills.source_checks import Checks

PROGRAMS = ("unshare", "ip", "mosquitto", "mosquitto_sub", "strace")
FIRST_START_S = 180.0  # it may compile
MAX_RUN_S = 4.0  # before a kill
DURING_START_SHARE = 0.2  # the share of the kills that come just after the run's folder appears
HOLD_S = 4.0  # how long each fault lasts once the station has reported it
STALL_S = 2.0  # of each stalled write
TRIGGER_S = 0.13  # between triggers
SHORT_CAMERA_FAULTS = ("frozen", "dark", "frozen", "stalled") * 10  # each ends before the camera would be reopened

# Takes the station's process, and causes a fault for the length of a `with` block.
Trouble = Callable[[subprocess.Popen], AbstractContextManager[None]]


def seconds(time_s: float | None) -> str:
    return "NEVER" if time_s is None else f"{time_s:.2f} s"


def start_until_ready(rig: Rig, triggered: bool = False) -> subprocess.Popen:
    wait_for(lambda: rig.plc.latest is None)
    station = rig.start(triggered)
    wait_for(lambda: rig.plc_shows(True) or station.poll() is not None, FIRST_START_S)
    if station.poll() is not None or rig.plc.latest is None:
        sys.exit(f"The station did not start:\n{(rig.folder / 'station.log').read_text()[-2000:]}")
    return station


def drill_kills(rig: Rig, checks: Checks, count: int, rng: random.Random) -> None:
    """Kill the station at random moments, and check its files and that the plant notices."""
    damaged: list[str] = []
    user_files: list[Path] = []  # put among the videos, where the quota must not delete them
    peak_mb = 0.0
    noticed = 0
    for _ in range(count):
        if rng.random() < DURING_START_SHARE:
            station = rig.start()
            wait_for(rig.runs[-1].exists, FIRST_START_S)
            time.sleep(rng.uniform(0, 0.05))
        else:
            station = start_until_ready(rig)
            time.sleep(rng.uniform(0, MAX_RUN_S))
        station.kill()
        station.wait()
        if wait_for(lambda: rig.plc.latest is None and not rig.mqtt_status().get("ready"), 2.0) is not None:
            noticed += 1
        damaged += damaged_files(rig.runs[-1])
        peak_mb = max(peak_mb, used_mb(rig.disk))
        if (rig.runs[-1] / "overlay").exists():
            user_files.append(rig.runs[-1] / "overlay/0000009999.avi")
            user_files[-1].write_text("a user's file")
    checks.expect(
        not damaged, f"after {count} kills every table, crop and finished segment is readable {damaged or ''}"
    )
    checks.expect(noticed == count, f"ready was gone from Modbus and MQTT after {noticed} of them")
    checks.expect(peak_mb <= QUOTA_MB, f"the runs took at most {peak_mb:.1f} MB of a quota of {QUOTA_MB}")
    checks.expect(
        all(map(Path.exists, user_files)), f"{len(user_files)} files that a user put among the videos are still there"
    )


def keep_running(rig: Rig, triggered: bool, duration_s: float) -> None:
    """Let the station run for a while, and trigger it if it is in triggered mode."""
    end_s = time.monotonic() + duration_s
    while time.monotonic() < end_s:
        if triggered:
            rig.plc.trigger()
        time.sleep(TRIGGER_S)


def drill_kills_with_disk_faults(rig: Rig, checks: Checks, count: int, rng: random.Random) -> None:
    """Kill the station with a sound, a full and a stalled disk, on a belt and in triggered mode."""
    troubles: dict[str, Trouble] = {
        "a sound disk": lambda _: nullcontext(),
        "a full disk": lambda _: rig.full_disk(),
        "stalled writes": lambda station: rig.stalled_writes(station, STALL_S),
    }
    for triggered, (title, trouble) in product((False, True), troubles.items()):
        first_run = len(rig.runs)
        first_result = len(rig.plc.taken)
        results_in_trouble = []
        for _ in range(count):
            station = start_until_ready(rig, triggered)
            keep_running(rig, triggered, 1.5)
            with trouble(station):
                taken = len(rig.plc.taken)
                keep_running(rig, triggered, rng.uniform(2, 2 * MAX_RUN_S))
                station.kill()
                results_in_trouble += rig.plc.taken[taken:]
            station.wait()
        runs = rig.runs[first_run:]
        is_stalled = title == "stalled writes"
        if is_stalled:
            rig.stalled_runs += runs
        problems = unrecorded(rig, runs, only_accepted=is_stalled)
        problems += [path for run in runs for path in damaged_files(run)]
        accepted = sum(got.accept for got in rig.plc.taken[first_result:])
        kept_accepting = is_stalled or any(got.accept for got in results_in_trouble)
        mode = ", triggered" if triggered else ""
        description = f"{count} kills with {title}{mode}: all {accepted} accepted parts have their rows"
        checks.expect(accepted and kept_accepting and not problems, f"{description} {problems or ''}")


def drill_fault(rig: Rig, checks: Checks, title: str, fault: Fault, trouble: Trouble) -> None:
    """Cause one fault and end it. The station must stay ready through a fault of the disk, but not of the camera."""
    station = start_until_ready(rig)
    ready = fault is Fault.DISK

    def is_published() -> bool:
        status = rig.mqtt_status()
        return status["ready"] == ready and fault in status["faults"]

    time.sleep(2)
    with trouble(station):
        raised_s = wait_for(lambda: rig.plc_shows(ready, fault))
        published = wait_for(is_published) is not None
        before = len(rig.plc.taken)
        steady = wait_for(lambda: not rig.plc_shows(ready, fault), HOLD_S) is None
        results = rig.plc.taken[before:]
    cleared_s = wait_for(lambda: rig.plc_shows(True))
    before = len(rig.plc.taken)
    resumed = wait_for(lambda: sum(got.accept for got in rig.plc.taken[before:]) >= 5) is not None
    station.terminate()
    station.wait(60)

    run = rig.runs[-1]
    timing = f"the fault was raised after {seconds(raised_s)}, and cleared {seconds(cleared_s)} after its cause"
    checks.expect(None not in (raised_s, cleared_s), f"{title}: {timing}")
    checks.expect(
        published and steady and resumed, f"{title}: it was published, held steady, and parts passed after it"
    )
    if ready:
        ages_ms = [got.age_ms for got in results if got.crossed]
        in_time = ages_ms and not any(got.late for got in results if got.crossed)
        checks.expect(in_time, f"{title}: {len(ages_ms)} verdicts meanwhile, at most {max(ages_ms, default=0)} ms old")
    else:
        blind_s = sum(float(event["blind_s"] or 0) for event in read_table(run, "events.csv"))
        is_safe = blind_s >= HOLD_S and not any(got.accept for got in results)
        checks.expect(is_safe, f"{title}: nothing was accepted meanwhile, and {blind_s:.1f} s are logged as blind")
    totals = read_manifest(run)["totals"]
    damaged = list(damaged_files(run))
    has_all_parts = len(parts_of(run)) == totals["counted"] + totals["uncrossed"]
    has_all_frames = sum(1 for _ in read_table(run, "frames.csv")) == totals["frames"]
    checks.expect(
        has_all_parts and has_all_frames and not damaged, f"{title}: every part and frame has its row {damaged or ''}"
    )


def drill_short_camera_faults(rig: Rig, checks: Checks, rng: random.Random) -> None:
    """Cause many short faults, as the parts in view when the picture comes back are the easiest to misjudge."""
    station = start_until_ready(rig)
    for state in SHORT_CAMERA_FAULTS:
        with rig.camera_fault(state):
            time.sleep(rng.uniform(0.3, 1.5))
        time.sleep(rng.uniform(0.7, 1.2))
    checks.expect(
        wait_for(lambda: rig.plc_shows(True)) is not None,
        f"ready after {len(SHORT_CAMERA_FAULTS)} short faults of the camera",
    )
    station.terminate()
    station.wait(60)


def check_records(rig: Rig, checks: Checks) -> None:
    """Check the tables of all runs against what the plant received, and against the simulator's truth."""
    uids = [row["uid"] for run in rig.runs for row in parts_of(run)]
    lost = unrecorded(rig, [run for run in rig.runs if run not in rig.stalled_runs], only_accepted=False)
    heard = len(rig.mqtt_messages("parts"))
    taken = len(rig.plc.taken)
    checks.expect(
        len(set(uids)) == len(uids), f"{len(uids)} records in {len(rig.runs)} runs, each with its own identity"
    )
    announced = f"of {taken} results at the PLC and {heard} by MQTT, only those of a stalled, killed run may lack rows"
    checks.expect(heard and taken and not lost, f"{announced} {lost or ''}")
    found = sum(map(against_truth, rig.runs), Counter[str]())
    false_passes = sum(count for name, count in found.items() if name.endswith("PASS") and name != "good PASS")
    table = ", ".join(f"{count} {name}" for name, count in sorted(found.items()))
    checks.expect(found["good PASS"] and not false_passes, f"{false_passes} false passes: {table}")
    checks.expect("Traceback" not in (rig.folder / "station.log").read_text(), "no traceback")


def drill(kills: int, seed: int) -> int:
    checks = Checks()
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        rig = Rig(Path(folder).resolve(), stack)
        drill_kills(rig, checks, kills, random.Random(seed))
        drill_kills_with_disk_faults(rig, checks, max(kills // 15, 1), random.Random(seed))
        drill_fault(rig, checks, "full disk", Fault.DISK, lambda _: rig.full_disk())
        drill_fault(rig, checks, "stalled writes", Fault.DISK, lambda station: rig.stalled_writes(station, STALL_S))
        for state in ("lost", "stalled", "frozen", "dark"):
            drill_fault(rig, checks, f"camera {state}", Fault.CAMERA, lambda _, state=state: rig.camera_fault(state))
        drill_short_camera_faults(rig, checks, random.Random(seed))
        check_records(rig, checks)
        if checks.failed:
            print((rig.folder / "station.log").read_text()[-8000:])
    return checks.failed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0, help="for the random moments of the kills and faults")
    parser.add_argument("--inner", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.environ["PATH"] += f"{os.pathsep}/usr/sbin"
    missing = [program for program in PROGRAMS if not shutil.which(program)]
    if missing:
        parser.error(f"missing: {', '.join(missing)}")
    if args.inner:
        return bool(drill(args.kills, args.seed))
    in_namespaces = ["unshare", "--map-root-user", "--mount", "--net"]
    this_drill = ["-u", "-m", "tools.drills.faults", *sys.argv[1:], "--inner"]
    return subprocess.run([*in_namespaces, sys.executable, *this_drill], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
