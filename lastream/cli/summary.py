"""What is printed when a run or a replay closes."""

from pathlib import Path

from lastream.cli.terminal import counted, say
from lastream.runtime.comparison import Comparison, Differences
from lastream.runtime.station import Totals

NAMED_GAPS = 20


def print_summary(totals: Totals, folder: Path) -> None:
    uncrossed = f", and {totals.uncrossed:,} seen that never crossed the line" if totals.uncrossed else ""
    rate = f"{totals.duration_s:.1f} s ({totals.frames / max(totals.duration_s, 1e-3):.1f} fps)"
    say(f"Parts    {totals.counted:,} counted{uncrossed}", "bold")
    say(f"Frames   {totals.frames:,} in {rate}, {totals.dropped:,} dropped; {totals.ended}")
    if totals.frames:
        figures = f"p50 {totals.latency_p50_ms:.2f} ms, p99 {totals.latency_p99_ms:.2f} ms"
        say(f"Latency  {figures}, max {totals.latency_max_ms:.2f} ms, from capture to result")
    if totals.source_faults:
        faults = counted(totals.source_faults, "fault")
        say(f"Blind    {totals.blind_s:.1f} s in {faults} of the source; parts may have passed unseen", "yellow")
    for output in totals.outputs:
        if output.lost or output.failed:
            what = f"{output.lost:,} of {output.lost + output.written:,} {output.unit}" if output.lost else "its end"
            say(f"Lost     {output.name}: {what} ({output.error or 'it could not keep up'})", "yellow")
        if output.rescued:
            say(f"These rows are missing from {output.name}. Keep them:\n{output.rescued}")
    say(f"Results  {folder}")


def print_comparison(comparison: Comparison) -> None:
    if comparison.gaps:
        spans = [f"{first}-{last}" if first != last else str(first) for first, last in comparison.gaps[:NAMED_GAPS]]
        more = len(comparison.gaps) - len(spans)
        named = ", ".join(spans) + (f" and {counted(more, 'more gap')}" if more else "")
        say(f"Gaps     the recording lacks {counted(comparison.missing_frames, 'frame')}: {named}", "yellow")
        say("         Results after a gap can differ for that reason alone.")
    if comparison.unlogged_frames:
        say(f"Extra    the run's tables lack {counted(comparison.unlogged_frames, 'recorded frame')}", "yellow")
    _print_differences("Circles ", "frame", comparison.frames)
    _print_differences("Records ", "part", comparison.parts)
    if comparison.same:
        say("The replay gives the same circles and parts as the run.", "bold green")
    elif comparison.frames.compared and not (comparison.frames.differing or comparison.parts.differing):
        say("The replay gives the same as the run, but for the frames that were not recorded.", "bold yellow")
    elif comparison.frames.compared:
        say("The replay differs from the run.", "bold red")
    else:
        say("There was no frame to compare.", "bold red")


def _print_differences(title: str, noun: str, differences: Differences) -> None:
    compared = counted(differences.compared, noun)
    say(
        f"{title} differ in {differences.differing:,} of {compared}"
        if differences.differing
        else f"{title} the same in {compared}"
    )
    for example in differences.examples:
        say(f"         {example}")
