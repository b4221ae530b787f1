"""The ways in which a version becomes the job: it is saved, restored, or edited by hand and then used.

Each is first tried on the job's challenge set, and then recorded in its history.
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
from lastream.config.revision import KeyPath, Revision, require_job_file, users_of_look
from lastream.config.version import BESIDE_THE_VERDICT, Version, is_version_file
from lastream.inspection.check import CheckFunction
from lastream.station.challenge import describe_new_escapes, known_pictures, new_escapes
from lastream.station.stills import Still
from lastream.values.errors import ConfigError, InputError, LastreamError, OutputError

Warn = Callable[[str], None]


class NewEscapeError(ConfigError):
    """A change would let a known bad part pass, or cannot be shown not to."""


def use_job(path: Path | None, warn: Warn, checks: Iterable[CheckFunction] = ()) -> Job:
    """Load a job in order to judge with it. Without a file, that is the defaults. Raises LastreamError."""
    if path is None:
        return Job(Config(), checks)
    job = Job(load_version(path), checks)
    admit(job, path, warn)
    return job


def admit(job: Job, path: Path, warn: Warn) -> None:
    """Call this before judging with a job that was read from `path`. An edit by hand becomes a version.

    A history that cannot be read or written stops no station, as the run folder has the version too.
    Raises NewEscapeError.
    """
    if is_version_file(path) or not path.is_file():  # a pipe has no place for a history
        return
    history = History(path)
    try:
        if history.ends_with(job.version):
            return
        before = history.latest()
    except LastreamError as error:
        warn(f"Job {job.id} is not recorded, nor tried against the version before. {error}")
        return
    if before:
        try:
            require_no_new_escape(before, job)
        except NewEscapeError as error:
            remedy = f"To go back: lastream history {path} --restore {before.job_id}"
            raise NewEscapeError(f"{path} has changed. {error}\n{remedy}") from None
    try:
        with history.locked():
            history.record_as_found(job.version)
    except LastreamError as error:
        warn(f"Job {job.id} is not recorded. {error}")


def save_job(
    path: Path,
    text: str,
    new_files: Mapping[KeyPath, bytes],
    how: str,
    who: str = "",
    more_bad: Sequence[Still] = (),
    base: Config | None = None,
) -> Version:
    """Write a job, whole or not at all. Raises LastreamError, as for a new escape, and then nothing has changed.

    `new_files` has the content for each key whose file is new. `more_bad` adds to the challenge set for this change.
    `base` is what a job in a folder of jobs has from its station's own file.
    """
    return _commit(Revision(path, text, new_files, base), how, who, more_bad, base)


def restore(path: Path, version: Version) -> Version:
    """Make a version the job again. The sections that decide no verdict stay as they are. Raises LastreamError."""
    require_job_file(path)
    if not version.text:
        raise InputError(f"Job {version.job_id} never was a job file, so none can be made of it. Give it to --config.")
    text = version.text
    with suppress(ConfigError):  # a job that is missing or damaged is replaced whole
        text = _with_sections_of(Document(path), text, _has_challenge_set(path))
    files = dict(version.files)
    for key_path in filter(is_look, named_files(Document(path, text))):
        files[key_path] = _look_at(key_path, version)
    revision = Revision(path, text, files, version.station)
    if revision.version.job_id != version.job_id:
        raise InputError(f"The text of job {version.job_id} does not give that job any more. Give it to --config.")
    return _commit(revision, "restored", base=version.station)


def require_no_new_escape(old: Version, new: Job, more_bad: Sequence[Still] = ()) -> None:
    """Try the challenge sets of both versions, so that no change can take away its own test. Raises NewEscapeError."""
    if old.job_id == new.version.job_id:
        return
    folders = set()
    if (old_folder := old.config.challenge.bad) and os.path.lexists(old_folder):  # it may have been moved since
        folders.add(old_folder)
    if new_folder := new.config.challenge.bad:
        folders.add(new_folder)
    try:
        bad = [*more_bad, *(each for folder in sorted(folders) for each in known_pictures(Path(folder), "bad"))]
        escapes = new_escapes(Job(old, new.own_checks), new, bad) if bad else []
    except LastreamError as error:
        raise NewEscapeError(f"The change cannot be tried on the known bad parts. {error}") from None
    if escapes:
        raise NewEscapeError(describe_new_escapes(escapes))


def _commit(
    revision: Revision, how: str, who: str = "", more_bad: Sequence[Still] = (), base: Config | None = None
) -> Version:
    path, version = revision.path, revision.version
    history = History(path)
    with history.locked():
        on_disk = _version_on_disk(path, base)
        if on_disk:
            history.finish_killed_save(on_disk)
        before = history.latest() or on_disk
        if before:
            job = Job(version)
            try:
                require_no_new_escape(before, job, more_bad)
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
    """Whether the last version in use had one. An edit that was refused may have taken it out of the file."""
    latest = History(path).latest()
    return bool(latest and latest.config.challenge.bad)


def _with_sections_of(present: Document, text: str, keeps_challenge: bool) -> str:
    """The text, with the present job's sections that decide no verdict."""
    restored = Document(present.path, text)
    for name in BESIDE_THE_VERDICT:
        if present.sections.get(name) == restored.sections.get(name):
            continue
        if name in present.sections:
            text = with_entry(text, [name], entry_text(present.text, [name]))
        elif not (name == "challenge" and keeps_challenge):
            text = with_key(text, [name], None)
    return text


def _look_at(key_path: KeyPath, version: Version) -> bytes:
    """The file of the look that this key names. If no product uses it, any look will do in its place."""
    assert version.config.part
    recipes = version.config.part.by_product
    users = users_of_look(key_path, Document(Path(), version.text)) or list(recipes)
    return recipes[users[0]].appearance.model.text().encode()
