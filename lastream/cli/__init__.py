"""The command line: parsing and printing. Commands import the rest when they run, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from lastream import __version__
from lastream.cli import demo, inspect, replay, run, teach
from lastream.cli.terminal import complain
from lastream.errors import LastreamError

# A pretty traceback would show local variables, and an address among them may hold a password.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for command in (demo.demo, run.run, replay.replay, inspect.inspect, teach.teach):
    app.command()(command)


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
    """Find, count and measure circular parts in a camera stream. Try `lastream demo`."""


def main() -> None:
    try:
        app(prog_name="lastream")
    except LastreamError as error:
        complain(str(error))
        sys.exit(1)
