"""`lastream teach`, which learns a job from good parts."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from lastream.cli.options import ConfigFile, MaxFrames, NoDisplay, require_opencv
from lastream.cli.terminal import say
from lastream.teaching.defaults import LIVE_PARTS, MAX_PARTS
from lastream.values.errors import OutputError
from lastream.values.wording import counted

if TYPE_CHECKING:
    from lastream.teaching.taught_job import TaughtJob

SOURCES = "A camera, a video, rtsp://..., sim:, a recorded run, a still image or a folder of stills"
PARTS = f"Stop after N parts; by default {LIVE_PARTS} from a live source, and all the parts in a file."
STREAM = "Read a folder as consecutive frames of a belt, not as separate stills."
EXAMPLE = "Show which part to learn: a frame number, from 0, and the left, top, width and height of a box round it."
BAD = "Pictures of bad parts, which the job must reject."
PRODUCTS = "Teach a separate product for each size of part that is shown."
COUNT_ONLY = "Learn only how to find the part, and write no recipe: the job counts and does not judge."
ADD = "Add these good parts, such as rejects that proved good, to the appearance model of the job in --config."
DEEP = (
    "Also describe the appearance with a pretrained network. That helps with few examples and with natural produce, "
    "and works only on stills and triggered pictures."
)
WEIGHTS = "With --deep: read the network's weights from this folder, not from the model hub."


def teach(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=SOURCES)],
    config: ConfigFile = None,
    out: Annotated[Path, typer.Option("--out", metavar="JOB", help="The job file to write.")] = Path("recipe.yaml"),
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace that file if it exists.")] = False,
    parts: Annotated[int | None, typer.Option("--parts", metavar="N", min=1, max=MAX_PARTS, help=PARTS)] = None,
    stream: Annotated[bool, typer.Option("--stream", help=STREAM)] = False,
    example: Annotated[str | None, typer.Option("--example", metavar="FRAME:X,Y,W,H", help=EXAMPLE)] = None,
    bad: Annotated[Path | None, typer.Option("--bad", metavar="FOLDER", help=BAD)] = None,
    products: Annotated[bool, typer.Option("--products", help=PRODUCTS)] = False,
    add: Annotated[bool, typer.Option("--add", help=ADD)] = False,
    count_only: Annotated[bool, typer.Option("--count-only", help=COUNT_ONLY)] = False,
    deep: Annotated[bool, typer.Option("--deep", help=DEEP)] = False,
    weights: Annotated[Path | None, typer.Option("--weights", metavar="FOLDER", help=WEIGHTS)] = None,
    no_display: NoDisplay = False,
    max_frames: MaxFrames = None,
) -> None:
    """Learn a job from good parts: it passes them and rejects anything else. Also reports on the image quality."""
    require_opencv()
    from lastream.cli.frontend import TerminalFrontend
    from lastream.config.revision import model_path, require_job_file
    from lastream.system.files import check_writable
    from lastream.teaching.teach import teach as teach_job

    if not add:  # checked before any part is shown, so that no work is lost
        require_job_file(out)
        check_writable(out, overwrite)
        check_writable(model_path(out), overwrite, "model")
    taught = teach_job(
        source,
        config,
        bad=bad,
        stream=stream,
        example=example,
        products=products,
        count_only=count_only,
        add=add,
        deep=deep,
        weights=weights,
        parts=parts,
        max_frames=max_frames,
        frontend=TerminalFrontend(None if no_display else out.parent),
    )
    for line in taught.report:
        say(line.text, line.style)
    if add and config:
        job_id = taught.save(config, overwrite=True)
        added = counted(taught.parts_used, "part")
        say(f"Added    {added} to {config}, which is now {job_id}. `lastream history` can undo that.", "bold")
    else:
        _save(taught, out, overwrite)
    if taught.error:
        raise taught.error


def _save(taught: "TaughtJob", out: Path, overwrite: bool) -> None:
    from lastream.config.revision import model_path
    from lastream.teaching.job_file import variety_path

    try:
        taught.check_writable(out, overwrite)  # the message from `save` would name Python arguments, not options
        job_id = taught.save(out, overwrite=overwrite)
    except OutputError:
        say(f"This is the job. Keep it:\n{taught.text(out)}")
        raise
    for name, result in taught.products.items():
        say(f"Look     {model_path(out, name)}; keep it beside the job")
        if result.variety.rows:
            say(f"Shown    {variety_path(out, name)} has a row for each look or part that the warning is about")
    say(f"Version  {job_id}")
    say(f"Job      {out}; give it to `run` or `inspect` with --config", "bold")
