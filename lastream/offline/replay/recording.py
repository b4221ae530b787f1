"""The raw frames of an earlier run as a source, and what else a replay takes over from that run."""

import os
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from lastream.config import Config
from lastream.config.job import Job
from lastream.config.loading import with_calibration_loaded
from lastream.config.version import Version
from lastream.inspection.own_check import FunctionCheck
from lastream.offline.replay.comparison import late_start
from lastream.outputs.output import LotChange, RecipeChange
from lastream.outputs.run_folder import MANIFEST, PastRun, read_manifest, read_run
from lastream.outputs.run_jobs import read_changes
from lastream.outputs.run_tables import TRIGGERS_FILE
from lastream.outputs.segments import RAW_FOLDER, read_segment, segments
from lastream.outputs.table import SOURCE
from lastream.outputs.table_reader import read_table, text_of_cell
from lastream.sources import Source, SourceSettings, open_source
from lastream.station.capture import Pace
from lastream.station.run import RunOptions
from lastream.station.state_file import ResumedBatch
from lastream.values.errors import InputError, SourceError
from lastream.values.frame import Frame, MissedPicture, TriggerRequest

MAX_DELAY_S = 0.5  # after a longer hold-up, such as a pause, the pace restarts instead of hurrying to catch up


class RecordedSource(Source):
    """Gives a run's frames with their recorded indices and times. It drops none, as that would change results."""

    def __init__(self, folder: Path, past: PastRun, paced: bool) -> None:
        super().__init__(f"replay of {folder}", SourceSettings())
        self.fps = past.source_fps
        self.white_level = past.white_level
        self.frame_count = past.recorded_frames
        self._segments = segments(folder)
        if not self._segments and past.around_s and self.frame_count == 0:
            raise SourceError(f"{folder} kept frames only round rejects and faults, and had none.")
        if not self._segments and (folder / RAW_FOLDER).is_dir():
            raise SourceError(f"The raw frames that --record kept in {folder} have rotated away, or been deleted.")
        if not self._segments:
            raise SourceError(f"{folder} has no raw frames. Only a run made with --record can be replayed.")
        self._frames = self._read_all()
        self._missed: deque[MissedPicture] = deque()
        self._trigger_numbers: dict[int, int] = {}  # the PLC's number for each trigger, by frame index
        if (folder / TRIGGERS_FILE).exists():
            self._read_triggers(folder)
        self._pace = Pace(self.fps) if paced else None
        self._last_read_s = time.perf_counter()

    def read(self) -> Frame | None:
        if self._pace and time.perf_counter() - self._last_read_s > MAX_DELAY_S:
            self._pace = Pace(self.fps)
        frame = next(self._frames, None)
        if frame and self._pace:
            time.sleep(self._pace.wait_s(frame.time_s))
        self._last_read_s = time.perf_counter()
        return frame

    def missed_before(self, index: float) -> list[MissedPicture]:
        missed = []
        while self._missed and self._missed[0].index < index:
            missed.append(self._missed.popleft())
        return missed

    def close(self) -> None:
        self._frames.close()

    def _read_triggers(self, run: Path) -> None:
        """Read what the raw frames lack: triggers with no picture, the PLC's numbers, and the pictures' names."""
        try:
            for row in read_table(run, TRIGGERS_FILE, "frame"):
                index = int(row["frame"])
                if row.get("trigger"):
                    self._trigger_numbers[index] = int(row["trigger"])
                if not row["parts"]:  # an empty cell, unlike 0, means that no picture came
                    cause = text_of_cell(row["detail"])
                    self._missed.append(MissedPicture(index, float(row["time_s"]), cause, request=self._request(index)))
                if SOURCE in row:
                    self.picture_names[index] = text_of_cell(row[SOURCE])
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{run / TRIGGERS_FILE} is not as lastream wrote it: a row cannot be read.") from error

    def _request(self, index: int) -> TriggerRequest | None:
        return (
            TriggerRequest(time.perf_counter_ns(), self._trigger_numbers[index])
            if index in self._trigger_numbers
            else None
        )

    def _read_all(self) -> Generator[Frame, None, None]:
        last_index = -1
        for path in self._segments:
            try:
                for frame in read_segment(path):
                    if frame.index <= last_index:
                        raise ValueError(f"frame {frame.index} is out of order")
                    last_index = frame.index
                    yield replace(frame, white_level=self.white_level, request=self._request(frame.index))
            except (OSError, ValueError) as error:
                self.tell("skipped", f"Cannot read all of {path}: {getattr(error, 'strerror', None) or error}.")


def is_run(spec: str | Path) -> bool:
    """Return whether this is a run's folder. As in `open_source`, a bare number is a camera, but a `Path` is not."""
    is_camera = isinstance(spec, str) and spec.isdecimal()
    return not is_camera and os.path.isfile(Path(spec) / MANIFEST)  # noqa: PTH113 - it never raises


def open_source_or_run(spec: str, config: Config) -> Source:
    """Open a source as `open_source` does or, given a run's folder, that run's recording."""
    if is_run(spec):
        past, _ = read_run(Path(spec))
        return RecordedSource(Path(spec), past, paced=False)
    return open_source(spec, config.source, config.simulator)


def as_replay_of(run: Path, config: Config, options: RunOptions, checks: Sequence[FunctionCheck] = ()) -> RunOptions:
    """Return `options`, extended to repeat the run's changes of job and lot, and the batch that it resumed.

    The parts of a live run also keep their uids, unless the recording is only clips or has lost its start.
    """
    past, recorded = read_run(run)
    changes = read_changes(run, checks)
    if config.part != recorded.part:  # another recipe is being tried on the whole run
        changes = [change for change in changes if isinstance(change, LotChange)]
    elif _job_and_label_ids(config) != _job_and_label_ids(recorded):
        changes = list(_apply_config_to_reloads(config, changes))
    has_same_ids = past.live and not (past.around_s or late_start(run))
    return replace(options, parts_of=past.run_id if has_same_ids else None, changes=changes, batch=_resumed_batch(run))


def checks_difference(past: PastRun, checks: Sequence[FunctionCheck]) -> str:
    """Describe for the user how these Python checks differ from a run's. The text is empty if they are the same."""
    given = [check.name for check in checks]
    lacking = [name for name in past.checks if name not in given]
    added = [name for name in given if name not in past.checks]
    recorded = set(zip(past.checks, past.check_hashes, strict=False))
    in_both = [check for check in checks if check.name in past.checks]
    changed = [check.name for check in in_both if (check.name, check.source_hash) not in recorded]
    sentences = []
    if lacking:
        sentences.append(f"The run also judged by the Python checks {', '.join(lacking)}. Give them with --check.")
    if added:
        sentences.append(f"The run did not have the Python checks {', '.join(added)}.")
    if changed:
        state = "has changed since the run" if any(past.check_hashes) else "was not recorded by the run, and may differ"
        sentences.append(f"The source of {', '.join(changed)} {state}.")
    if not sentences and given != past.checks:
        sentences.append(f"The run had its Python checks in another order: {', '.join(past.checks)}.")
    return " ".join(sentences)


def _resumed_batch(run: Path) -> ResumedBatch | None:
    stored = read_manifest(run).get("resumed_batch")
    try:
        return None if stored is None else TypeAdapter(ResumedBatch).validate_python(stored)
    except ValidationError:
        raise InputError(f"{run / MANIFEST} is damaged: resumed_batch cannot be read.") from None


def _job_and_label_ids(config: Config) -> tuple[str, str]:
    version = Version(with_calibration_loaded(config))
    return version.job_id, version.labels_id


def _apply_config_to_reloads(
    config: Config, changes: Iterable[RecipeChange | LotChange]
) -> Iterator[RecipeChange | LotChange]:
    """Yield the run's changes, with each reload before the first changeover rebuilt on the replay's `config`.

    A reload replaced only the recipe, so the replay's other keys must stay in force after it.
    """
    has_changed_over = False
    for change in changes:
        if isinstance(change, RecipeChange):
            has_changed_over = has_changed_over or change.is_changeover
            if not has_changed_over:
                reloaded = with_calibration_loaded(config.model_copy(update={"part": change.job.config.part}))
                job = Job(Version(reloaded, change.job.name), change.job.own_checks, number=change.job.number)
                change = replace(change, job=job)
        yield change
