"""`lastream demo`."""

from lastream.cli.options import MaxFrames, NoDisplay, Out, Record
from lastream.cli.startup import get_ready, require_opencv
from lastream.cli.terminal import counted, say

HEADLESS_FRAMES = 480


def demo(out: Out = None, no_display: NoDisplay = False, record: Record = False, max_frames: MaxFrames = None) -> None:
    """Count washers on a simulated belt, with nothing to set up. Without a window it ends after 8 seconds."""
    require_opencv()
    from lastream.assembly import Job, RunOptions
    from lastream.cli.watching import raise_failure, run_to_end
    from lastream.config import Config
    from lastream.outputs.run_folder import check_unused
    from lastream.simulation.belt import Belt, BeltSettings
    from lastream.sources import open_source

    check_unused(out)
    with_window = get_ready(not no_display)
    frames = None if with_window else HEADLESS_FRAMES
    belt = BeltSettings(colour=True, parts_in_view=16, frames=frames, end_empty=frames is not None)
    options = RunOptions("demo", out, record, max_frames=max_frames)
    run, totals = run_to_end(open_source("sim:", belt=belt), Job(Config(simulator=belt)), options, with_window)
    if totals.ended == "end of source":
        say(f"Truth    the simulator sent {counted(len(Belt(belt).parts), 'part')} down the belt")
    raise_failure(run, totals)
