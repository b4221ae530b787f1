"""Tests the image, started as a container engine would start it, with a read-only root and no network.

`.ci/container` builds it, and sets IMAGE_ROOT to the folder of its files and IMAGE_CONFIG to Buildah's description.
"""

import json
import os
import platform
import shutil
import signal
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil
import pytest

from tests.runs import ROOT, line_count, manifest, sim, table, wait_until

IMAGE = Path(os.environ["IMAGE_ROOT"])
CONFIG = json.loads(os.environ["IMAGE_CONFIG"])["OCIv1"]["config"]
CLIP_PARTS = 9
MOUNT_AND_RUN = """
image=$1 volume=$2
shift 2
mount --bind -o ro "$image" "$image"
mount --bind "$volume" "$image/data"
mount -t proc proc "$image/proc"
mount -t tmpfs tmpfs "$image/dev"
cp -a /dev/null /dev/urandom "$image/dev"
mkdir -m 1777 "$image/dev/shm"
ip link set lo up
exec "$@"
"""


class Container:
    def __init__(self, volume: Path) -> None:
        self.volume = volume
        self.processes: list[subprocess.Popen[str]] = []

    def start(
        self, *arguments: str, user: str = CONFIG["User"], entry: Sequence[str] = CONFIG["Entrypoint"]
    ) -> subprocess.Popen[str]:
        namespaces = ["unshare", "--mount", "--net", "--pid", "--kill-child"]
        mounts = ["sh", "-ec", MOUNT_AND_RUN, "sh", IMAGE, self.volume]
        as_user = ["unshare", "--root", IMAGE, "--wd", CONFIG["WorkingDir"], "--setuid", user, "--setgid", user]
        command = [*namespaces, *mounts, *as_user, "env", "-i", *CONFIG["Env"], *entry, *arguments]
        self.processes.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        return self.processes[-1]

    def run(self, *arguments: str, **start_options: Sequence[str]) -> str:
        process = self.start(*arguments, **start_options)
        output = process.communicate(timeout=900)[0]
        assert process.returncode == 0, output
        return output

    def targets_used(self) -> list[str]:
        """Return the targets whose kernels are exactly those in the volume's cache: none, if anything was compiled."""
        cached = machine_code(self.volume / ".cache")
        return [each.name for each in (IMAGE / "opt/lastream/compiled").iterdir() if machine_code(each) == cached]

    def crossings(self) -> int:
        return sum(row["crossed"] == "true" for row in table(self.volume / "run/parts.csv"))


def machine_code(cache: Path) -> dict[Path, bytes]:
    return {path.relative_to(cache): path.read_bytes() for path in cache.rglob("*.nb?")}


@pytest.fixture
def container(tmp_path: Path) -> Iterator[Container]:
    shutil.copymode(IMAGE / "data", tmp_path)  # as an engine does for a new volume
    shutil.copy(ROOT / "recordings/washers.mp4", tmp_path)
    container = Container(tmp_path)
    yield container
    for process in container.processes:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("user", [CONFIG["User"], "4321"])
def test_it_counts_without_compiling_and_not_as_root(container: Container, user: str) -> None:
    assert "ompiling" not in container.run("run", "washers.mp4", "--out", "run", user=user)
    assert container.crossings() == CLIP_PARTS
    assert (container.volume / "run").stat().st_uid == int(user) != 0
    assert container.targets_used()


def test_it_teaches_judges_and_reports_without_compiling(container: Container) -> None:
    """The demo's exit status says that each part got one record, and that no bad one passed."""
    container.run("demo", "--out", "demo", "--web", "8080", "--max-frames", "60")
    container.run("demo")
    container.run("report", "demo")
    good = sim(paced=False, min_diameter_px=50, max_diameter_px=50)
    container.run("teach", good, "--parts", "20", "--no-display", "--out", "job.yaml")
    container.run("run", good, "--config", "job.yaml", "--max-frames", "200", "--out", "run")
    assert "PASS" in {row["verdict"] for row in table(container.volume / "run/parts.csv")}
    assert container.targets_used()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="emulates x86 processors")
@pytest.mark.parametrize(("processor", "target"), [("Nehalem", "x86-64-v2"), ("Haswell", "x86-64-v3")])
def test_another_processor_gets_its_own_kernels(container: Container, processor: str, target: str) -> None:
    shutil.copy(shutil.which("qemu-x86_64-static"), container.volume / "qemu")
    emulated = ["./qemu", "-cpu", processor, "/opt/lastream/bin/python", "/usr/local/bin/lastream"]
    command = ["run", sim(paced=False, frames=20), "--out"]
    container.run(*command, "emulated", entry=emulated)
    assert container.targets_used() == [target]
    container.run(*command, "native")
    assert table(container.volume / "emulated/circles.csv") == table(container.volume / "native/circles.csv") != []


def test_a_stop_ends_a_run_cleanly(container: Container) -> None:
    process = container.start("run", sim(), "--out", "run")
    wait_until(lambda: line_count(container.volume / "run/parts.csv") > 2)
    (first_process,) = psutil.Process(process.pid).children()
    first_process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0
    assert manifest(container.volume / "run")["totals"]["counted"] == container.crossings() >= 2


def test_a_volume_that_cannot_be_written_is_named(container: Container) -> None:
    container.volume.chmod(0o755)
    process = container.start("run", "washers.mp4")
    output = process.communicate(timeout=60)[0]
    assert process.returncode == 1
    assert "--user" in output and "Traceback" not in output
