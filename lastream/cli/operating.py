"""`run` and `setup` from start to end: a station switches between running and its set-up page, on one web port."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from lastream.cli.options import get_ready, noting_signals
from lastream.cli.terminal import complain, note, say, warn
from lastream.cli.watching import run_to_end
from lastream.config import load_config
from lastream.config.folder import JobFolder
from lastream.config.job import Job
from lastream.config.links.web import WebSettings, web_secret
from lastream.inspection.check import CheckFunction
from lastream.offline.replay.recording import open_source_or_run
from lastream.outputs.health import Health
from lastream.outputs.output import LotChange
from lastream.outputs.run_folder import new_run_id, parent_of
from lastream.outputs.run_jobs import read_changes
from lastream.sources import open_source
from lastream.station.admission import admit, load_and_admit
from lastream.station.run import Run, RunOptions
from lastream.station.station import Summary
from lastream.station.systemd import SystemdNotifier
from lastream.system.files import check_writable
from lastream.values.errors import LastreamError, SourceError

if TYPE_CHECKING:
    from lastream.web.setup.draft import Draft

POLL_S = 0.1
LAST_REPLY_S = 0.3  # the set-up's server stays open this long, so that its last reply reaches the page
NOTIFY_SOCKET = "NOTIFY_SOCKET"


class Operation:
    """One `run` or `setup` command. Call `run` or `set_up` once, on the main thread. Both raise LastreamError."""

    def __init__(
        self,
        source: str,
        options: RunOptions,
        want_window: bool = False,
        jobs: Path | None = None,
        number: int | None = None,
        checks: Sequence[CheckFunction] = (),
    ) -> None:
        """`jobs` is a folder of numbered jobs, and `number` is the job to start with."""
        self._source = source
        self._options = options
        self._want_window = want_window
        self._jobs = jobs
        self._number = number
        self._checks = checks
        self._began_with_set_up = False
        self._has_run = False
        self._page: WebSettings | None = None
        self._draft: Draft | None = None  # the job being edited, while the set-up is open or about to open
        self._notify_socket: str | None = None  # systemd's address, which is hidden from a run that ends for the set-up

    def run(self) -> None:
        self._finish(*self._run())
        self._alternate()

    def set_up(self, page: WebSettings, opens_browser: bool) -> None:
        from lastream.web.setup.draft import Draft

        assert self._options.config_file
        self._began_with_set_up = True
        self._page = page
        self._draft = Draft(self._options.config_file)
        self._alternate(opens_browser)

    def _alternate(self, opens_browser: bool = False) -> None:
        """Serve the set-up and then run, for as long as the user asks for one after the other."""
        problem = ""
        while self._draft:
            draft = self._draft
            wants_run = self._serve_set_up(draft, problem, opens_browser)
            if not wants_run:
                return
            self._draft = None
            problem = ""
            opens_browser = False
            job_file = self._options.config_file if self._jobs else draft.path
            self._options = replace(self._options, config_file=job_file)
            try:
                ended = self._run()
            except LastreamError as error:  # the user is at the page, and can mend it there
                self._draft = draft
                problem = f"The run did not start. {error}"
                complain(problem)
            else:
                self._finish(*ended)

    def _run(self) -> tuple[Run, Summary]:
        options = self._options
        folder = None
        if self._jobs:
            folder = JobFolder(self._jobs, options.config_file, self._checks, parent_of(options.out))
            job = folder.start(self._number)
            admit(job, folder.file_of(job.number), warn)
        else:
            job = load_and_admit(options.config_file, warn, self._checks)
        config = job.config
        with_window = get_ready(self._want_window, config.detector.method, job.gauges or bool(folder))
        if self._began_with_set_up:
            opened = open_source_or_run(self._source, config)
            options = replace(options, realtime=not opened.live)
        else:
            opened = open_source(self._source, config.source, config.simulator)
        out = _next_free_folder(options.out) if self._has_run else options.out
        options = replace(options, out=out, jobs=folder, run_id=new_run_id())
        prepare = partial(self._prepare_set_up, job=job, folder=folder) if self._may_set_up(job) else None
        try:
            return run_to_end(opened, job, options, with_window, prepare)
        finally:
            if self._notify_socket:
                os.environ[NOTIFY_SOCKET] = self._notify_socket

    def _finish(self, run: Run, summary: Summary) -> None:
        """Raise the run's failure, unless the set-up opens next. Then print it, and keep the lot for the next run."""
        self._has_run = True
        if not self._draft:
            run.raise_failure(summary)
            return
        try:
            changes = read_changes(run.folder, self._checks)
            lots = [change.lot for change in changes if isinstance(change, LotChange)]
            known = [lot for lot in (self._options.lot, *lots) if lot is not None]
            self._options = replace(self._options, lot=known[-1] if known else None)
            run.raise_failure(summary)
        except LastreamError as error:
            complain(str(error))

    def _may_set_up(self, job: Job) -> bool:
        """Whether the live page may open the set-up.

        It may after `lastream setup`. Otherwise it needs the web secret, which is all that tells an engineer from an
        operator, and a job file that can be edited.
        """
        if self._began_with_set_up:
            return True
        file = self._options.config_file
        if not (web_secret() and self._options.plant(job).web):
            return False
        if self._jobs:
            return True
        return file is not None and file.suffix.lower() in (".yaml", ".yml") and file.is_file()

    def _prepare_set_up(self, run: Run, job: Job, folder: JobFolder | None) -> None:
        """Get the set-up ready before the run ends, so that the run can continue if this raises LastreamError."""
        from lastream.web.setup.draft import Draft

        if fault := run.station.fault:
            raise SourceError(fault)
        number = run.controls.job.number
        config_file = self._options.config_file
        path = folder.file_of(number) if folder else config_file
        assert path
        check_writable(path, overwrite=True, noun="job")
        self._draft = Draft(path, load_config(config_file) if folder else None)
        self._number = number or None
        page = self._options.plant(job).web
        assert page
        self._page = page
        self._options = replace(self._options, web_host=page.host, web_port=page.port)
        # A run that ends tells systemd that the service is stopping, which would have the set-up killed.
        self._notify_socket = os.environ.pop(NOTIFY_SOCKET, None)

    def _serve_set_up(self, draft: "Draft", problem: str, opens_browser: bool) -> bool:
        """Serve the set-up page until the user ends it. Return whether the user has asked for a run."""
        from lastream.web.setup.feed import open_feed
        from lastream.web.setup.server import SetupServer
        from lastream.web.setup.steps import Steps

        assert self._page
        get_ready(want_window=False, method=draft.config.detector.method, gauging=True)
        health = Health()
        systemd = SystemdNotifier(health)
        is_stills = not self._has_run  # after a run, a folder of pictures is the frames of a belt, as the run took it
        with (
            closing(open_feed(self._source, draft.config)) as feed,
            closing(SetupServer(Steps(feed, draft, is_stills), self._page, problem)) as server,
            noting_signals() as requests,
        ):
            note(f"The set-up is at {self._page.url}. To end it, press Ctrl-C.")
            if opens_browser:
                _open_browser(self._page.url)
            while not (requests.stop or server.wants_run.wait(POLL_S)):
                health.awake()
                systemd.ping()
            time.sleep(LAST_REPLY_S)
        say(f"Job      {draft.path}" if draft.is_saved else f"Job      not saved: {draft.path} is as it was", "bold")
        return server.wants_run.is_set() and not requests.stop


def _open_browser(url: str) -> None:
    import webbrowser

    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        webbrowser.open(url)


def _next_free_folder(out: Path | None) -> Path | None:
    """Return OUT-2, OUT-3 or the next free name, for a later run. Without `out`, each run gets a new folder anyway."""
    if out is None:
        return None
    first = Path(os.path.realpath(out))
    names = (first.with_name(f"{first.name}-{number}") for number in count(2))
    return next(folder for folder in names if not os.path.lexists(folder))
