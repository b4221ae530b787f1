"""What `teach` returns: a job that can be used at once or saved, with the report on it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from lastream.config import Config
from lastream.config.document import Document
from lastream.config.revision import Revision, look_key, model_path
from lastream.config.version import KeyPath, Version
from lastream.inspection.appearance.file import AppearanceFile
from lastream.station.admission import save_job
from lastream.station.stills import Still
from lastream.system.files import check_writable, write_user_file
from lastream.teaching.job_file import job_text, variety_path
from lastream.teaching.learning import Stray
from lastream.teaching.products import TeachingResults
from lastream.teaching.report import ReportLine, warning_line
from lastream.values.errors import InputError, LastreamError
from lastream.values.wording import counted, errors_worded_by, in_python_terms

_UNSAVED = Path("taught.yaml")  # names the job in a run's records until it is saved


class NewJob(NamedTuple):
    """All that the text of a newly taught job is made from."""

    results: TeachingResults
    source_name: str
    config: Config


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TaughtJob:
    """A job that `teach` has learned. Give it to `Pipeline`, `run` or `teach`. Printed, it is the command's report."""

    parts_used: int  # how many it learned from or, with `add`, how many were added
    left_out: Sequence[Stray] = ()  # each with a `name` and `why`
    escapes: Sequence[str] = ()  # a sentence on each bad part that passes
    error: Exception | None = None  # why the command would end with status 1, after saving
    is_addition: bool = False  # it comes from `add`
    origin: NewJob | Document  # a Document is the job file to which parts were added
    looks: Mapping[str, AppearanceFile]  # by product: the appearance models that saving writes
    report: Sequence[ReportLine]
    recipe_warnings: Sequence[str] = ()  # these are in the report too
    source_warnings: Sequence[str] = ()  # about the pictures and the arguments
    known_bad: Sequence[Still] = ()  # saving must not let one of these pass that did not before
    tried_against: str = ""  # the id of a version against which `known_bad` showed no new escape

    @cached_property
    def version(self) -> Version:
        """The job exactly as it would be read from its files."""
        path = self.origin.path if isinstance(self.origin, Document) else _UNSAVED
        return Revision(path, self.text(path), self._model_files()).version

    @property
    def job_id(self) -> str:
        return self.version.job_id

    @property
    def config(self) -> Config:
        """The job with its defaults. `config.part` has the limits."""
        return self.version.config

    @property
    def products(self) -> TeachingResults:
        """The limits, proof and advice for each product. The only product of a job has the name ''."""
        return self.origin.results if isinstance(self.origin, NewJob) else {}

    @property
    def warnings(self) -> list[str]:
        """All that should be read before the job is trusted."""
        return [in_python_terms(warning) for warning in (*self.recipe_warnings, *self._other_warnings())]

    def text(self, path: Path) -> str:
        """Return the text of the job file, with the files that it names given relative to `path`."""
        return self.origin.text if isinstance(self.origin, Document) else job_text(*self.origin, path)

    def check_writable(self, path: Path, overwrite: bool) -> None:
        """Raise OutputError if `save` may not write the job or one of its appearance models."""
        for file in (path, *(model_path(path, name) for name in self.looks)):
            check_writable(file, overwrite, "job")

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> str:
        """Write the job and its appearance models as a new version, whole or not at all. Return its `job_id`.

        Raises:
            LastreamError: A file exists or cannot be written, or a known bad part would pass that did not before.
        """
        path = Path(path)
        with errors_worded_by(in_python_terms):
            if isinstance(self.origin, Document):
                self._require_same_file(self.origin, path)
            self.check_writable(path, overwrite)
            # The folder must exist before the job is read back, as it may name ../camera.yaml.
            with suppress(OSError):  # save_job reports a folder that cannot be made
                path.parent.mkdir(parents=True, exist_ok=True)
            version = save_job(
                path,
                self.text(path),
                self._model_files(),
                self._history_note(),
                more_bad=self.known_bad,
                tried_against=self.tried_against,
            )
            for name, result in self.products.items():
                if result.variety.rows:
                    write_user_file(variety_path(path, name), result.variety.picture(), True, "picture")
        return version.job_id

    def __repr__(self) -> str:
        lines = [*self.report, *map(warning_line, self._other_warnings())]
        if self.is_addition:
            lines.append(ReportLine(f"Added    {counted(self.parts_used, 'part')}"))
        return in_python_terms("\n".join(line.text for line in lines))

    def _history_note(self) -> str:
        """Return how this version came about, for the job's history."""
        if isinstance(self.origin, NewJob) and not self.is_addition:
            return f"teach, from {self.origin.source_name}"
        return f"teach --add, of {counted(self.parts_used, 'part')}"

    def _other_warnings(self) -> list[str]:
        """Return the warnings that are not in the report."""
        warnings = list(self.source_warnings)
        if self.error:
            warnings.append(str(self.error))
        return warnings

    def _model_files(self) -> dict[KeyPath, bytes]:
        return {look_key(name): look.text().encode() for name, look in self.looks.items()}

    def _require_same_file(self, document: Document, path: Path) -> None:
        """Raise InputError unless `path` is the file that the parts were added to, and it has not been edited since.

        Saved elsewhere, the job would lack its other files and its history.
        """
        if path.resolve() != document.path.resolve():
            raise InputError(f"The parts were added to {document.path}, so save the job there.")
        on_disk = Document(path).text
        if on_disk != document.text and on_disk != self.version.text:
            raise InputError(f"{path} has changed since the parts were added to it. Add them again.")


def escape_error(escapes: Sequence[str]) -> LastreamError | None:
    """Return the error with which `teach` ends if bad parts pass, or None if none does."""
    if not escapes:
        return None
    return LastreamError(
        f"The recipe does not reject {counted(len(escapes), 'bad part')}. Look at each ESCAPE: one that is in fact "
        "good does no harm. Otherwise light the defect better, bring the camera closer, or tighten a limit."
    )
