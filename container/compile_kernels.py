"""Compiles the kernels into the image, for each target processor.

A kernel is compiled by running it, so only targets that the building machine can run are compiled.
"""

import os
import subprocess
import sys

from start import COMPILED, numba_settings, supported_targets

COMPILE = "from lastream.kernels.loading import *; load_kernels(kernel_groups('la', gauging=True), print)"

for target in supported_targets():
    print(f"Kernels for {target}", flush=True)
    environment = os.environ | numba_settings(target) | {"XDG_CACHE_HOME": str(COMPILED / target)}
    subprocess.run([sys.executable, "-P", "-c", COMPILE], env=environment, check=True)
