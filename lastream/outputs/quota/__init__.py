"""Keeping a station's runs under a disk quota, by deleting only what it can show that it wrote."""

from lastream.outputs.quota.keeper import QuotaKeeper
from lastream.outputs.quota.opening import open_quota
from lastream.outputs.quota.rotation import Quota
from lastream.outputs.quota.storage import NO_QUOTA, Kind, Storage

__all__ = ["NO_QUOTA", "Kind", "Quota", "QuotaKeeper", "Storage", "open_quota"]
