"""How a version becomes the active job: it is saved, restored, or edited by hand and then used.

In each case it is first tried on the job's challenge set (its known bad parts), and then recorded in the job's history.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from lastream.config import Config
from lastream.config.document import Document
from lastream.config.editing import entry_text, with_entry, with_key
from lastream.config.history import History
from lastream.config.job import Job
from lastream.config.loading import is_look, load_version, named_files
from lastream.config.revision import Revision, products_using_look, require_job_file
from lastream.config.version import NON_VERDICT_SECTIONS, KeyPath, Version, is_version_file
from lastream.inspection.check import CheckFunction
from lastream.station.challenge import challenge_pictures, describe_new_escapes, find_escapes, list_escapes, new_escapes
from lastream.station.stills import Still
from lastream.values.errors import ConfigError, InputError, LastreamError, OutputError

Warn = Callable[[str], None]


class NewEscapeError(ConfigError):
    """A change to a job would let a known bad part pass, or could not be tried on the known bad parts."""


def load_and_admit(path: Path | None, warn: Warn, checks: Iterable[CheckFunction] = ()) -> Job:
    """Load and admit the job in a file, or return the default job if there is no file. Raises LastreamError."""
    if path is None:
        return Job(Config(), checks)
    job = Job(load_version(path), checks)
    admit(job, path, warn)
    return job


def admit(job: Job, path: Path, warn: Warn, running: Version | None = None) -> None:
    """If the job at `path` was edited by hand, try it on its challenge set and record it as a new version.

    Call this before judging with a job that was read from a file. `running` is the version that a reload replaces.
    The job is compared with that if the history gives none. A history that cannot be read or written is only a warning,
    because the run folder stores the version too. Raises NewEscapeError.
    """
    if is_version_file(path) or not path.is_file():  # a pipe has no folder to keep a history in
        return
    history = History(path)
    try:
        if history.ends_with(job.version):
            return
        before = history.latest()
    except LastreamError as error:
        if running:
            require_no_new_escape(running, job)
        else:
            _require_no_escape(job, why=str(error))
        warn(f"Job {job.id} is not recorded in its history. {error}")
        return
    if before:
        try:
            require_no_new_escape(before, job)
        except NewEscapeError as error:
            remedy = f"To go back: lastream history {path} --restore {before.job_id}"
            raise NewEscapeError(f"{path} has changed. {error}\n{remedy}") from None
    elif running:
        require_no_new_escape(running, job)
    try:
        with history.locked():
            history.record_as_found(job.version)
    except LastreamError as error:
        warn(f"Job {job.id} is not recorded in its history. {error}")


def save_job(
    path: Path,
    text: str,
    new_files: Mapping[KeyPath, bytes],
    how: str,
    who: str = "",
    more_bad: Sequence[Still] = (),
    base: Config | None = None,
    tried_against: str = "",
) -> Version:
    """Save a job atomically, and return its new version. After a LastreamError the job is unchanged.

    Args:
        new_files: The content of each new or changed file, by the key that names it.
        how, who: What the history says about this save.
        more_bad: Pictures of bad parts to try this change on, besides the challenge set.
        base: For a job in a folder of jobs, the settings that it inherits from the station's own file.
        tried_against: The id of a version against which the change is known to have no new escape in `more_bad`.
            They are not tried again if that is the version which it replaces.
    """
    return _commit(Revision(path, text, new_files, base), how, who, more_bad, base, tried_against)


def restore(path: Path, version: Version) -> Version:
    """Make an earlier version the job again, keeping the sections that decide no verdict. Raises LastreamError."""
    require_job_file(path)
    if not version.text:
        cause = "it never had a job file"
        raise InputError(f"Job {version.job_id} cannot be restored: {cause}. Give its .job.json file to --config.")
    text = version.text
    with suppress(ConfigError):  # a job that is missing or damaged is replaced whole
        text = _with_present_sections(text, Document(path), keep_challenge=_has_challenge_set(path))
    files = dict(version.files)
    for key_path in filter(is_look, named_files(Document(path, text))):
        files[key_path] = _appearance_file_at(key_path, version)
    revision = Revision(path, text, files, version.station)
    if revision.version.job_id != version.job_id:
        cause = "its text no longer loads as the same job"
        raise InputError(f"Job {version.job_id} cannot be restored: {cause}. Give its .job.json file to --config.")
    return _commit(revision, "restored", base=version.station)


def require_no_new_escape(old: Version, new: Job, more_bad: Sequence[Still] = ()) -> None:
    """Raise NewEscapeError if the new job passes a known bad part that the old version rejected.

    The challenge sets of both are used, so that a change cannot avoid the test by removing its challenge set.
    """
    if old.job_id == new.version.job_id:
        return
    old_folder = old.config.challenge.bad
    new_folder = new.config.challenge.bad
    folders = set()
    if old_folder and os.path.lexists(old_folder):  # it may have been moved since
        folders.add(old_folder)
    if new_folder:
        folders.add(new_folder)
    bad = list(more_bad)
    try:
        for folder in sorted(folders):
            bad += challenge_pictures(Path(folder), "bad")
        escapes = new_escapes(Job(old, new.own_checks), new, bad) if bad else []
    except LastreamError as error:
        raise NewEscapeError(f"The change cannot be tried on the known bad parts. {error}") from None
    if escapes:
        raise NewEscapeError(describe_new_escapes(escapes))


def _require_no_escape(job: Job, why: str) -> None:
    """Raise NewEscapeError unless the job rejects its whole challenge set. `why` is the history's error."""
    folder = job.config.challenge.bad
    if not folder:
        return
    rule = "With no earlier version to compare, the job must reject all its known bad parts."
    try:
        escapes = find_escapes(job, challenge_pictures(Path(folder), "bad"))
    except LastreamError as error:
        raise NewEscapeError(f"{rule} {error}\n{why}") from None
    if escapes:
        raise NewEscapeError(f"{rule}\n{list_escapes(escapes)}\n{why}")


def _commit(
    revision: Revision,
    how: str,
    who: str = "",
    more_bad: Sequence[Still] = (),
    base: Config | None = None,
    tried_against: str = "",
) -> Version:
    """Under the history's lock, try the revision on the challenge set, write it and record it."""
    path = revision.path
    version = revision.version
    history = History(path)
    with history.locked():
        on_disk = _version_on_disk(path, base)
        if on_disk:
            history.finish_killed_save(on_disk)
        before = history.latest() or on_disk
        if before:
            job = Job(version)
            untried_bad = () if before.job_id == tried_against else more_bad
            try:
                require_no_new_escape(before, job, untried_bad)
            except NewEscapeError as error:
                history.store(version)  # so that what was taught is not lost
                kept = f"The refused version is {history.file_of(version.job_id)}."
                raise NewEscapeError(f"{error}\n{path} is unchanged. {kept}") from None
        history.begin_save(version, how, who, on_disk)
        revision.write()
        try:
            history.finish_save()
        except OutputError as error:
            raise OutputError(f"{path} was saved. {error}") from None
    return version


def _version_on_disk(path: Path, base: Config | None) -> Version | None:
    try:
        return load_version(path, base)
    except ConfigError:
        return None


def _has_challenge_set(path: Path) -> bool:
    """Whether the last version in use had a challenge set. A refused edit may have removed it from the file."""
    latest = History(path).latest()
    return bool(latest and latest.config.challenge.bad)


def _with_present_sections(text: str, present: Document, keep_challenge: bool) -> str:
    """Return the text with its sections that decide no verdict replaced by those of the present job."""
    restored = Document(present.path, text)
    for name in NON_VERDICT_SECTIONS:
        if present.sections.get(name) == restored.sections.get(name):
            continue
        if name in present.sections:
            text = with_entry(text, [name], entry_text(present.text, [name]))
        elif not (name == "challenge" and keep_challenge):
            text = with_key(text, [name], None)
    return text


def _appearance_file_at(key_path: KeyPath, version: Version) -> bytes:
    """Return the content of the appearance model that this key names, or of any model if no product uses that one."""
    assert version.config.part
    recipes = version.config.part.by_product
    products = products_using_look(key_path, Document(Path(), version.text)) or list(recipes)
    return recipes[products[0]].appearance.model.text().encode()
