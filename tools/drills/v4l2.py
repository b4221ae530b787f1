"""Read from a real V4L2 driver, the kernel's virtual camera vivid, under qemu. Exits 1 if any check fails.

Needs Debian on x86-64 with qemu-system-x86, busybox-static and cpio, and an unpacked kernel package:
    apt-get download $(apt-cache depends linux-image-amd64 | awk '/Depends/ {print $2; exit}')
    dpkg-deb -x linux-image-*.deb kernel
    uv run python -m tools.drills.v4l2 kernel

The guest has no network, sees the host's Python and this checkout read-only, and runs v4l2_guest.py.
"""

import argparse
import lzma
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODULES = ("virtio_pci", "9pnet_virtio", "9p", "vivid")
VIVID_OPTIONS = "node_types=0x20001 num_inputs=1 input_types=0"  # a webcam, with its metadata device
PASSED = "guest exit status 0"
TIME_LIMIT_S = 600


def modules_in_order(kernel: Path) -> dict[str, bytes]:
    """Return the kernel modules that the guest needs, each after those that it depends on.

    An unpacked package has no modules.dep, so the dependencies are read from the modules themselves.
    """
    files = {path.name.split(".")[0].replace("-", "_"): path for path in kernel.rglob("*.ko*")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in ordered or name not in files:  # a module with no file is built into the kernel
            return
        data = files[name].read_bytes()
        if files[name].suffix == ".xz":
            data = lzma.decompress(data)
        for needed in re.search(rb"\0depends=([^\0]*)", data)[1].decode().split(","):
            add(needed.replace("-", "_"))
        ordered[name] = data

    for name in MODULES:
        add(name)
    return ordered


def shared_folders() -> list[Path]:
    """Return the host's folders that the guest needs, without those that lie inside another."""
    needed = {Path(folder).resolve() for folder in ("/usr", "/etc/alternatives", sys.base_prefix, sys.prefix)}
    needed.add(ROOT)
    return sorted(folder for folder in needed if not needed.intersection(folder.parents))


def init_script(modules: list[str], folders: list[Path]) -> str:
    lines = ["#!/busybox sh", "/busybox mkdir -p /box /proc /sys /dev /tmp", "/busybox --install -s /box"]
    lines += ["export PATH=/box", "mount -t proc proc /proc", "mount -t sysfs sys /sys", "mount -t devtmpfs dev /dev"]
    lines += [f"insmod /{name}.ko {VIVID_OPTIONS if name == 'vivid' else ''}" for name in modules]
    for number, folder in enumerate(shlex.quote(str(folder)) for folder in folders):
        lines += [
            f"mkdir -p {folder}",
            f"mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host{number} {folder}",
        ]
    lines += ["ln -s usr/lib /lib", "ln -s usr/lib64 /lib64", f"cd {shlex.quote(str(ROOT))}"]
    lines += [shlex.join([sys.executable, "-B", "-m", "tools.drills.v4l2_guest"]) + " 2>/tmp/stderr", "status=$?"]
    lines += ["if [ -s /tmp/stderr ]; then echo FAIL stderr is not empty:; cat /tmp/stderr; status=1; fi"]
    return "\n".join([*lines, "echo guest exit status $status", "poweroff -f", ""])


def build_initramfs(kernel: Path, folders: list[Path], root: Path) -> Path:
    modules = modules_in_order(kernel)
    for name, data in modules.items():
        (root / f"{name}.ko").write_bytes(data)
    shutil.copy(shutil.which("busybox"), root / "busybox")
    (root / "init").write_text(init_script(list(modules), folders))
    (root / "init").chmod(0o755)
    names = "\n".join(path.name for path in root.iterdir()).encode()
    subprocess.run(["cpio", "--quiet", "-o", "-H", "newc", "-O", "initramfs"], input=names, cwd=root, check=True)
    return root / "initramfs"


def boot(image: Path, initramfs: Path, folders: list[Path]) -> bool:
    """Run the guest, print its console, and return whether its checks passed."""
    command = ["timeout", "--foreground", str(TIME_LIMIT_S), "qemu-system-x86_64", "-accel", "tcg", "-cpu", "Nehalem"]
    command += ["-m", "1024", "-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot"]
    command += ["-kernel", str(image), "-initrd", str(initramfs), "-append", "console=ttyS0 loglevel=1 panic=-1"]
    for number, folder in enumerate(folders):
        command += ["-virtfs", f"local,path={folder},mount_tag=host{number},security_model=none,readonly=on"]
    passed = False
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as qemu:
        for line in qemu.stdout:
            print(line, end="", flush=True)
            passed |= line.strip() == PASSED
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernel", type=Path, help="the folder into which the kernel package was unpacked")
    kernel = parser.parse_args().kernel
    missing = [name for name in ("qemu-system-x86_64", "busybox", "cpio") if not shutil.which(name)]
    if missing:
        parser.error(f"missing: {', '.join(missing)}")
    image = next(kernel.glob("boot/vmlinuz-*"), None)
    if image is None:
        parser.error(f"{kernel} has no boot/vmlinuz-*")
    folders = shared_folders()
    with tempfile.TemporaryDirectory() as root:
        return not boot(image, build_initramfs(kernel, folders, Path(root)), folders)


if __name__ == "__main__":
    sys.exit(main())
