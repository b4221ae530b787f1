"""`lastream cameras`."""

from lastream.cli.startup import require_opencv
from lastream.cli.terminal import note, say


def cameras() -> None:
    """List the USB, GenICam and Basler cameras, each with the SOURCE that opens it."""
    require_opencv()
    from lastream.sources.listing import Listed, list_cameras

    found, hints = list_cameras()
    if found:
        width = max(len(camera.source) for camera in [*found, Listed("SOURCE", "")])
        say(f"{'SOURCE':{width}}  Camera", "bold")
        for source, model, obstacle in found:
            say(f"{source:{width}}  {model}" + (f" (cannot be opened now: {obstacle})" if obstacle else ""))
    else:
        say("No camera was found.")
    for hint in hints:
        note(hint)
