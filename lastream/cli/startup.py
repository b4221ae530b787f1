"""Loading the heavy libraries, and saying why if that is slow or fails."""

from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

from lastream.cli.terminal import note
from lastream.errors import LastreamError

SYSTEM_LIBRARIES = "On Debian or Ubuntu: sudo apt-get install libgl1 libglib2.0-0"


def require_opencv() -> None:
    """Call this before importing anything that needs OpenCV."""
    try:
        import_module("cv2")
    except ImportError as error:
        remedy = f"It needs system libraries, even with no screen. {SYSTEM_LIBRARIES}"
        raise LastreamError(f"OpenCV cannot be loaded: {error}. {remedy if '.so' in str(error) else ''}") from None


def get_ready(want_window: bool, method: str = "la", gauging: bool = False) -> bool:
    """Load or compile the kernels, before any camera opens. Returns whether to open a window."""
    from lastream.assembly.kernels import kernel_groups, load_kernels
    from lastream.outputs.window import why_no_window

    with ThreadPoolExecutor(1) as pool:
        probe = pool.submit(why_no_window) if want_window else None
        load_kernels(kernel_groups(method, gauging), note)
    if probe and probe.result():
        note(f"Running without a window: {probe.result()}.")
    return probe is not None and probe.result() is None
