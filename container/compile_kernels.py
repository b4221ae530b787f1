"""Compiles the image's kernels. To compile a kernel is to run it, so only for the targets that the builder supports."""

import os
import subprocess
import sys

from start import COMPILED, numba_settings, supported_targets

COMPILE = "from lastream.kernels.loading import *; load_kernels(kernel_groups('la', gauging=True), print)"

for target in supported_targets():
    print(f"Kernels for {target}", flush=True)
    environment = os.environ | numba_settings(target) | {"XDG_CACHE_HOME": str(COMPILED / target)}
    subprocess.run([sys.executable, "-P", "-c", COMPILE], env=environment, check=True)
