"""`lastream demo`."""

from lastream.cli.options import MaxFrames, NoDisplay, Out, Record, WebPort
from lastream.cli.page import note_page
from lastream.cli.startup import get_ready, require_opencv

HEADLESS_FRAMES = 480


def demo(
    out: Out = None,
    no_display: NoDisplay = False,
    record: Record = False,
    max_frames: MaxFrames = None,
    web: WebPort = None,
) -> None:
    """Inspect washers on a simulated belt, with nothing to set up. With no window or page it ends after 8 s."""
    require_opencv()
    from lastream.assembly import Job, RunOptions
    from lastream.assembly.demo import demo_config, score
    from lastream.cli.summary import print_score
    from lastream.cli.watching import raise_failure, run_to_end
    from lastream.outputs.run_folder import check_unused
    from lastream.simulation.belt import Belt
    from lastream.sources import open_source

    check_unused(out)
    with_window = get_ready(not no_display, gauging=True)
    config = demo_config(None if with_window or web else HEADLESS_FRAMES)
    job, options = Job(config), RunOptions("demo", out, record, max_frames=max_frames, web_port=web, on_page=note_page)
    run, totals = run_to_end(open_source("sim:", belt=config.simulator), job, options, with_window)
    raise_failure(run, totals)
    print_score(score(run.folder, Belt(config.simulator), totals.ended == "end of source"))
