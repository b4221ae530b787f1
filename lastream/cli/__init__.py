"""The command line. Each command imports the heavy modules only when it runs, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from lastream import __version__
from lastream.cli import batch, calibrate, demo, history, reload, replay, report, run, setup, teach, train, verify
from lastream.cli.logged import showing_warnings
from lastream.cli.terminal import complain
from lastream.values.errors import LastreamError

# A pretty traceback would show local variables, and an address among them may hold a password.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
COMMANDS = (
    demo.demo,
    setup.setup,
    run.run,
    replay.replay,
    run.inspect,
    teach.teach,
    train.train,
    run.cameras,
    verify.verify,
    history.history,
    reload.reload,
    report.report,
    batch.batch,
)
for command in COMMANDS:
    app.command()(command)
app.add_typer(calibrate.app, name="calibrate")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lastream {__version__}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find, count, measure and judge circular parts in a camera stream. Try `lastream demo`."""


def main() -> None:
    """Run the command line as a program. This may end the process at once, so call `execute` from Python instead."""
    try:
        execute()
    except SystemExit as ended:
        # Only a command that opened a source has imported this module. Importing it here would load OpenCV for all.
        if drivers := sys.modules.get("lastream.sources.driver_thread"):
            drivers.exit_if_a_driver_hangs(int(ended.code or 0))
        raise


def execute() -> None:
    """Run the command in `sys.argv`. Always raises SystemExit."""
    try:
        with showing_warnings("lastream.sources"):
            app(prog_name="lastream")
    except LastreamError as error:
        complain(str(error))
        sys.exit(1)
