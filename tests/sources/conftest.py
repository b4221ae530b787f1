import os
import shutil
import subprocess

import pytest


@pytest.fixture(autouse=True)
def no_library_noise(capfd):
    """The sources name each fault themselves; OpenCV, FFmpeg and libpng must add nothing."""
    yield
    assert tuple(capfd.readouterr()) == ("", "")


@pytest.fixture
def ffmpeg():
    if not shutil.which("ffmpeg") and os.environ.get("CI") != "true":
        pytest.skip("needs ffmpeg")

    def run(options, path, data=None):
        subprocess.run(["ffmpeg", "-v", "error", "-y", *options.split(), path], input=data, check=True)
        return path

    return run
