#!/opt/lastream/bin/python
"""The image's `lastream` command. It copies the fastest kernels for this processor into the user's cache, and runs."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import llvmlite.binding

COMPILED = Path("/opt/lastream/compiled")  # holds a cache folder for each target processor

# The levels of the x86-64 ABI, from SSE4.2 to AVX-512, each with the features that it adds.
X86_LEVELS = {
    "x86-64-v2": "cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


def supported_targets() -> list[str]:
    """Return LLVM's names for the targets whose code this processor can run, the fastest last."""
    if platform.machine() != "x86_64":
        return ["generic"]  # on aarch64 that has NEON
    features = llvmlite.binding.get_host_cpu_features()
    targets = []
    for level, needed in X86_LEVELS.items():
        if not all(features.get(feature) for feature in needed.split()):
            break
        targets.append(level)
    return targets


def numba_settings(target: str) -> dict[str, str]:
    """Return the environment that fixes Numba's target. Otherwise the kernels' cache key depends on the processor."""
    return {"NUMBA_CPU_NAME": target, "NUMBA_CPU_FEATURES": "", "NUMBA_ENABLE_AVX": "1"}


def main() -> None:
    targets = [target for target in supported_targets() if (COMPILED / target).is_dir()]
    if not targets:
        sys.exit("Error: this processor is too old for the image, which needs x86-64-v2 (SSE4.2).")
    fastest = targets[-1]
    os.environ.update(numba_settings(fastest))

    # The kernels are copied, as Numba reads only a cache that it can write, and the image may be read-only.
    cache = os.environ["XDG_CACHE_HOME"]
    copy = ["cp", "--recursive", "--update", "--no-target-directory", str(COMPILED / fastest), cache]
    failure = subprocess.run(copy, capture_output=True, text=True).stderr
    if failure:
        remedy = "Mount a volume on /data that this user can write, or run as the volume's owner with --user."
        sys.exit(f"Error: user {os.getuid()} cannot write {cache} ({failure.splitlines()[0]}). {remedy}")

    from lastream.__main__ import main as run_command

    run_command()


if __name__ == "__main__":
    main()
