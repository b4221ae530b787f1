"""A station from its command to its end. It goes between running and its set-up, on one port, as its pages ask."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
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
from lastream.station.admission import admit, use_job
from lastream.station.run import Run, RunOptions
from lastream.station.station import Summary
from lastream.station.systemd import Supervisor
from lastream.system.files import check_writable
from lastream.values.errors import LastreamError, SourceError

if TYPE_CHECKING:
    from lastream.web.setup.draft import Draft

POLL_S, GOODBYE_S = 0.1, 0.3
NOTIFY_SOCKET = "NOTIFY_SOCKET"


class Operation:
    """Its methods raise LastreamError. Call one of them, once, on the main thread."""

    def __init__(
        self,
        source: str,
        options: RunOptions,
        want_window: bool = False,
        jobs: Path | None = None,
        number: int | None = None,
        checks: Sequence[CheckFunction] = (),
    ) -> None:
        """`jobs` is a folder of them, and `number` the one to start with."""
        self._source, self._options, self._want_window = source, options, want_window
        self._jobs, self._number, self._checks = jobs, number, checks
        self._began_with_set_up = self._has_run = False
        self._page: WebSettings | None = None
        self._draft: Draft | None = None  # while the set-up is due or open
        self._notify_socket: str | None = None

    def run(self) -> None:
        self._finish(*self._run())
        self._alternate()

    def set_up(self, page: WebSettings, opens_browser: bool) -> None:
        from lastream.web.setup.draft import Draft

        assert self._options.config_file
        self._began_with_set_up, self._page, self._draft = True, page, Draft(self._options.config_file)
        self._alternate(opens_browser)

    def _alternate(self, opens_browser: bool = False) -> None:
        problem = ""
        while (draft := self._draft) and self._serve_set_up(draft, problem, opens_browser):
            self._draft, problem, opens_browser = None, "", False
            job_file = self._options.config_file if self._jobs else draft.path
            self._options = replace(self._options, config_file=job_file)
            try:
                ended = self._run()
            except LastreamError as error:  # the user is at the page, and can mend it there
                self._draft, problem = draft, f"The run did not start. {error}"
                complain(problem)
            else:
                self._finish(*ended)

    def _run(self) -> tuple[Run, Summary]:
        options = self._options
        folder = (
            JobFolder(self._jobs, options.config_file, self._checks, parent_of(options.out)) if self._jobs else None
        )
        job = folder.start(self._number) if folder else use_job(options.config_file, warn, self._checks)
        if folder:
            admit(job, folder.file_of(job.number), warn)
        config = job.config
        with_window = get_ready(self._want_window, config.detector.method, job.gauges or bool(folder))
        if self._began_with_set_up:
            opened = open_source_or_run(self._source, config)
            options = replace(options, realtime=not opened.live)
        else:
            opened = open_source(self._source, config.source, config.simulator)
        out = _unused(options.out) if self._has_run else options.out
        options = replace(options, out=out, jobs=folder, run_id=new_run_id())
        prepare = (lambda run: self._prepare_set_up(run, job, folder)) if self._may_set_up(job) else None
        try:
            return run_to_end(opened, job, options, with_window, prepare)
        finally:
            if self._notify_socket:
                os.environ[NOTIFY_SOCKET] = self._notify_socket

    def _finish(self, run: Run, summary: Summary) -> None:
        """If the set-up is due, a failure does not end the station, and the next run goes on with the last lot."""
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
        """Whoever starts a set-up is an engineer. At any other station, only the secret tells one from an operator."""
        if self._began_with_set_up:
            return True
        file = self._options.config_file
        if not (web_secret() and self._options.plant(job).web):
            return False
        if self._jobs:
            return True
        return file is not None and file.suffix.lower() in (".yaml", ".yml") and file.is_file()

    def _prepare_set_up(self, run: Run, job: Job, folder: JobFolder | None) -> None:
        """All that could keep the set-up from opening is tried while the run can still go on."""
        from lastream.web.setup.draft import Draft

        if fault := run.station.fault:
            raise SourceError(fault)
        number, file = run.controls.job.number, self._options.config_file
        path = folder.file_of(number) if folder else file
        assert path
        check_writable(path, overwrite=True, noun="job")
        self._draft = Draft(path, load_config(file) if folder else None)
        self._number = number or None
        self._page = page = self._options.plant(job).web
        assert page
        self._options = replace(self._options, web_host=page.host, web_port=page.port)
        # A run that ends tells systemd that the service is stopping, which would have the set-up killed.
        self._notify_socket = os.environ.pop(NOTIFY_SOCKET, None)

    def _serve_set_up(self, draft: "Draft", problem: str, opens_browser: bool) -> bool:
        """Gives whether the user has asked for a run."""
        from lastream.web.setup.feed import open_feed
        from lastream.web.setup.server import SetupServer
        from lastream.web.setup.steps import Steps

        assert self._page
        get_ready(False, draft.config.detector.method, gauging=True)
        health = Health()
        supervisor = Supervisor(health)
        is_stills = not self._has_run  # a run takes a folder for the frames of a belt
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
                supervisor.ping()
            time.sleep(GOODBYE_S)  # for the answer to reach the page
        say(f"Job      {draft.path}" if draft.is_saved else f"Job      not saved: {draft.path} is as it was", "bold")
        return server.wants_run.is_set() and not requests.stop


def _open_browser(url: str) -> None:
    import webbrowser

    if sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY"):
        webbrowser.open(url)


def _unused(out: Path | None) -> Path | None:
    """For a later run: `out`-2, or the next that is free. Without `out`, each run has a new folder anyway."""
    if out is None:
        return None
    first = Path(os.path.realpath(out))
    names = (first.with_name(f"{first.name}-{number}") for number in count(2))
    return next(folder for folder in names if not os.path.lexists(folder))
