"""Finding a station's quota."""

import hashlib
import os
import socket
from pathlib import Path

from lastream.outputs.quota.ledger import Ledger
from lastream.outputs.quota.rotation import LOG_SHARE, Quota
from lastream.outputs.run_folder import SEGMENTED, check_unused, parent_of, unwritable
from lastream.outputs.settings import StorageSettings

JOURNAL_BYTES = (32e3, 2e6)  # the least and the most


def open_quota(out: Path | None, settings: StorageSettings, source_name: str) -> Quota | None:
    """For a run into `out`, and those beside it. A station without a name is known by its computer and its source."""
    if (limit_bytes := settings.quota_bytes) is None:
        return None
    check_unused(out, SEGMENTED)
    parent = parent_of(out)
    unnamed = hashlib.sha256(os.fsencode(f"{socket.gethostname()} {source_name}")).hexdigest()[:16]
    journal_bytes = min(max(LOG_SHARE * limit_bytes, JOURNAL_BYTES[0]), JOURNAL_BYTES[1])
    try:
        parent.mkdir(parents=True, exist_ok=True)
        parent = parent.resolve()
        ledger = Ledger(parent / f".lastream-{settings.station or unnamed}.sqlite", journal_bytes)
        return Quota(parent, ledger, limit_bytes)
    except OSError as error:
        raise unwritable(parent, error) from error
