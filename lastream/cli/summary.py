"""What is printed when a run, a replay or a still is done."""

import math
from collections import Counter
from pathlib import Path

from lastream.cli.terminal import say, warn
from lastream.inspection.recipe import Recipe
from lastream.offline.replay.comparison import NO_RECORD, Comparison, Differences, VerdictChanges
from lastream.outputs.run_tables import PartRows
from lastream.pipeline.result import Result
from lastream.simulation.rehearsal import EjectorTotals
from lastream.sources.images import ImageFile
from lastream.station.station import Summary
from lastream.station.worker import Delivery
from lastream.values.part import Part, Tally
from lastream.values.verdict import Verdict
from lastream.values.wording import counted

MAX_LISTED_GAPS = 20
MAX_LISTED_PARTS = 30
MAX_LISTED_CHANGES = 50
MAX_SETTING_CHARACTERS = 120  # a setting may hold a whole picture or model


def print_summary(totals: Summary, folder: Path) -> None:
    uncrossed = f", and {totals.uncrossed:,} seen that never crossed the line" if totals.uncrossed else ""
    rate = f"{totals.duration_s:.1f} s ({totals.frames / max(totals.duration_s, 1e-3):.1f} fps)"
    if totals.triggers:
        print_triggers("Triggers", totals.triggers)
    if uncrossed and not totals.counted:
        say(f"Parts    {totals.uncrossed:,} seen, but 0 counted, as they never crossed the line", "bold")
        say("         For parts that lie still, use `lastream inspect` on a picture, or `counting: {mode: triggered}`.")
    else:
        say(f"Parts    {totals.counted:,} counted{uncrossed}", "bold")
    if totals.glimpses and not totals.counted:
        seen = counted(totals.glimpses, "round object")
        say(f"         {seen} showed too briefly to be followed: raise the frame rate or lengthen the view", "yellow")
    elif totals.frames and not (totals.counted or totals.uncrossed):
        say("         If parts did pass, point at one with `lastream teach --example`.", "yellow")
    print_tally(totals, f"; the {totals.uncrossed:,} that never crossed did not pass" if uncrossed else "")
    _print_ejector(totals.ejector)
    say(f"Frames   {totals.frames:,} in {rate}, {totals.dropped:,} dropped; {totals.ended}")
    if totals.frames:
        figures = f"p50 {totals.latency_p50_ms:.2f} ms, p99 {totals.latency_p99_ms:.2f} ms"
        say(f"Latency  {figures}, max {totals.latency_max_ms:.2f} ms, from capture to result")
    if totals.source_faults:
        faults = counted(totals.source_faults, "fault")
        say(f"Blind    {totals.blind_s:.1f} s in {faults} of the source; parts may have passed unseen", "yellow")
    for output in totals.outputs:
        _print_losses(output)
    say(f"Results  {folder}")


def _print_losses(output: Delivery) -> None:
    if output.lost or output.failed:
        what = "it may be incomplete"
        if output.lost:
            what = f"{output.lost:,} of {output.lost + output.written:,} {output.unit}"
        # The cause of a failure is in the error with which the command ends.
        cause = "" if output.failed else f" ({output.error or 'it could not keep up'})"
        say(f"Lost     {output.name}: {what}{cause}", "yellow")
    if output.rescued:
        say(f"These rows are missing from {output.name}. Keep them:\n{output.rescued}")


def _print_ejector(totals: EjectorTotals | None) -> None:
    if totals is None:
        return
    bad = f"{totals.bad_got_by:,} of {counted(totals.bad, 'bad part')} got by"
    good = f"{totals.good_ejected:,} of {counted(totals.good, 'good part')} ejected"
    say(f"Ejector  {bad}; {good}", "bold red" if totals.bad_got_by else "bold")


def print_triggers(title: str, triggers: Tally) -> None:
    reasons = f"; {triggers.reasons_text()}" if triggers.reasons else ""
    say(f"{title} {triggers.counted:,}: {triggers.verdicts_text()}{reasons}", "bold")


def print_tally(tally: Tally, remark: str = "") -> None:
    if tally.classes:
        say(f"Classes  {tally.classes_text()}", "bold")
    if tally.verdicts:
        say(f"Verdicts {tally.verdicts_text()}{remark}", "bold")
    if tally.reasons:
        say(f"Reasons  {tally.reasons_text()}")
    for title, counts in (("Lanes", tally.lanes), ("Grades", tally.grades)):
        if counts:
            say(f"{title:9}{', '.join(f'{name}: {count:,}' for name, count in counts.items())}")
    if tally.batches:
        say(f"Batches  {tally.batches:,} filled")


def print_still(path: ImageFile, result: Result) -> None:
    """Print a table of one picture's parts. If there are too many to list, those that did not pass are preferred."""
    parts = result.parts
    say(f"{path}: {counted(len(parts), 'part')}, {counted(len(result.circles), 'circle')}", "bold")
    unit = "mm" if any(part.measurement and part.measurement.mm for part in parts) else "px"
    columns = ("part_id", "x_px", "y_px", f"outer_diameter_{unit}", f"inner_diameter_{unit}")
    if parts:
        say("".join(f"{title:>11}" for title in ("part", "x px", "y px", f"outer {unit}", f"inner {unit}")))
    rows = PartRows(columns)
    listed = sorted(parts, key=lambda part: part.verdict is Verdict.PASS)[:MAX_LISTED_PARTS]
    for part in sorted(listed, key=lambda part: part.id):
        cells = "".join(f"{cell:>11}" for cell in rows.cells(part))
        say(f"{cells}{_labels_of(part)}  {part.verdict or '':8}{part.detail}".rstrip())
    if len(parts) > MAX_LISTED_PARTS:
        say(f"  and {len(parts) - MAX_LISTED_PARTS:,} more in parts.csv")
    if trigger := result.trigger:
        say(f"  The picture: {trigger.verdict}  {trigger.detail}".rstrip(), "bold")
    for notice in result.notices:
        warn(f"{path}: {notice.message}")


def _labels_of(part: Part) -> str:
    """Return a part's class, its grade and what the user's own checks measured, each after two spaces."""
    labels = ""
    if part.class_name:
        labels += f"  {part.class_name:10}"
    if part.grade:
        labels += f"  grade {part.grade}"
    for column, value in part.values_of(part.measured).items():
        if value is not None:
            labels += f"  {column} {value:.6g}"
    return labels


def print_recipe_changes(before: Recipe | None, now: Recipe | None) -> None:
    old = before.model_dump(exclude_none=True) if before else {}
    new = now.model_dump(exclude_none=True) if now else {}
    title = "Recipe"
    for key in old | new:
        if old.get(key) != new.get(key):
            say(f"{title:9}{key} was {_setting_text(old.get(key))}, is {_setting_text(new.get(key))}")
            title = ""


def _setting_text(value: object) -> str:
    text = "not set" if value is None else str(value).replace("'", "")
    return text if len(text) <= MAX_SETTING_CHARACTERS else f"{text[:MAX_SETTING_CHARACTERS]}..."


def print_comparison(comparison: Comparison, changes_table: Path) -> None:
    _print_rotated(comparison)
    if comparison.gaps:
        listed = comparison.gaps[:MAX_LISTED_GAPS]
        spans = [f"{first}-{last}" if first != last else str(first) for first, last in listed]
        more = len(comparison.gaps) - len(spans)
        named = ", ".join(spans) + (f" and {counted(more, 'more gap')}" if more else "")
        say(f"Gaps     the recording lacks {counted(comparison.missing_frames, 'frame')}: {named}", "yellow")
        say("         Results after a gap can differ for that reason alone.")
    if comparison.unlogged_frames:
        say(f"Extra    the run's tables lack {counted(comparison.unlogged_frames, 'recorded frame')}", "yellow")
    _print_differences("Circles ", "frame", comparison.frames)
    _print_differences("Records ", "part", comparison.parts, with_examples=not comparison.verdicts.changes)
    if comparison.triggers.compared:
        _print_differences("Triggers", "trigger", comparison.triggers)
    if comparison.verdicts.compared:
        print_verdict_changes(comparison.verdicts, changes_table)
    if comparison.same:
        say("The replay gives the same circles and parts as the run.", "bold green")
    elif comparison.frames.compared and not comparison.differs:
        say("The replay gives the same as the run, but for the frames that were not recorded.", "bold yellow")
    elif comparison.frames.compared:
        say("The replay differs from the run.", "bold red")
    else:
        say("There was no frame to compare.", "bold red")


def _print_rotated(comparison: Comparison) -> None:
    """Say which of the run's files the storage quota has deleted, wholly or in part."""
    if start := comparison.late_start:
        say(f"Rotated  the raw frames before frame {start} are gone, so parts are matched by place", "yellow")
        say("         Results can differ for that reason alone, most of all for the parts then in view.")
    for name, frame in comparison.rotated.items():
        lacking = "is gone" if frame == math.inf else f"is whole only from frame {frame}"
        say(f"Rotated  {name} {lacking}", "yellow")


def _print_differences(title: str, noun: str, differences: Differences, with_examples: bool = True) -> None:
    compared = counted(differences.compared, noun)
    if differences.differing:
        say(f"{title} differ in {differences.differing:,} of {compared}")
    else:
        say(f"{title} the same in {compared}")
    if with_examples:
        for example in differences.examples:
            say(f"         {example}")


def print_verdict_changes(found: VerdictChanges, table: Path) -> None:
    if not found.changes:
        say(f"Changes  none in {counted(found.compared, 'verdict')}")
        return
    kinds = Counter(f"{change.was} to {change.now}" for change in found.changes)
    by_kind = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    say(f"Changes  {len(found.changes):,} of {counted(found.compared, 'verdict')}: {by_kind}; all in {table}", "bold")
    for change in found.changes[:MAX_LISTED_CHANGES]:
        why = change.detail
        if not why and change.reasons_before:
            why = f"it had {change.reasons_before}"
        noun = "new part" if change.was == NO_RECORD else "part"
        say(f"         {noun} {change.part_id}, frame {change.frame}: {change.was} -> {change.now}  {why}".rstrip())
    if len(found.changes) > MAX_LISTED_CHANGES:
        say(f"         and {len(found.changes) - MAX_LISTED_CHANGES:,} more")
