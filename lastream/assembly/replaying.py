"""What a replay takes over from its run."""

from dataclasses import replace
from pathlib import Path

from lastream.assembly.manifest import read_run
from lastream.assembly.run import RunOptions
from lastream.config import Config
from lastream.outputs import recipes_table
from lastream.runtime.comparison import late_start


def as_replay_of(run: Path, config: Config, options: RunOptions) -> RunOptions:
    """The same identities, unless the recording's start has rotated away, and the same reloads of the same recipe."""
    past, recorded = read_run(run)
    changes = recipes_table.read_changes(run) if config.part == recorded.part else []
    return replace(options, parts_of=past.run_id if past.live and not late_start(run) else None, recipe_changes=changes)
