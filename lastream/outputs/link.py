"""The base class of the links to other machines, and how one is opened. config/links/ has their settings."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from lastream.config.job import Job
from lastream.config.links.link import LinkSettings
from lastream.outputs.controls import Controls
from lastream.outputs.health import Health
from lastream.outputs.output import Item, Output
from lastream.outputs.totals import JobLot, LotTotals
from lastream.values.errors import require


@dataclass(frozen=True, slots=True)
class LinkContext:
    """What a link is told about its run."""

    job: Job  # the job with which the run starts
    run_id: str
    source_name: str  # without any password
    columns: Sequence[str]  # of parts.csv
    health: Health = field(default_factory=Health)
    controls: Controls = field(default_factory=Controls)
    totals: Mapping[JobLot, LotTotals] = field(default_factory=dict)  # of the station's earlier runs


class Link(Output[Item]):
    """An output that a key under `outputs` switches on.

    It is made before the run folder, so that a port in use leaves no folder behind. If the run then cannot start,
    `close` is the only other call that it gets.
    """

    @abstractmethod
    def __init__(self, settings: LinkSettings, context: LinkContext) -> None:
        """Check the settings and bind any port, but send nothing yet. Raises LastreamError."""

    def begin(self, folder: Path) -> None:
        """Called once the station is fully set up, with the run folder. From here on the link may connect and send."""


def open_link(settings: LinkSettings, context: LinkContext) -> Link[Any]:
    """Import and make the link. Raises LastreamError, as for a missing extra or certificate, or a port in use."""
    for library in settings.libraries:
        require(library, settings.extra)
    return resolve_name(settings.output)(settings, context)
