"""Where the file systems of Windows and Linux differ, for tests that run on both."""

import re
import sys
from pathlib import Path

import pytest


def os_error_message(failing_call, **options):
    with pytest.raises(OSError) as raised:
        failing_call(**options)
    return raised.value.strerror


NO_SUCH_FILE = os_error_message(Path(__file__).with_name("no such file").stat)
FILE_IN_THE_WAY = os_error_message(Path(__file__, "folder").mkdir, parents=True)


def allowed_name(name):
    """Return a file name without the characters that this system forbids."""
    return re.sub(r'[<>:"|?*\\\x00-\x1f]', "", name) if sys.platform == "win32" else name
