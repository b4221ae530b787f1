"""Work on what was recorded: replays, batches and reports."""
