"""Finds the network's weights, in a folder or on the model hub, and verifies their checksum."""

import hashlib
from pathlib import Path

import numpy as np

from lastream.values.errors import ConfigError, require

REPOSITORY, FILE = "facebook/dinov2-small", "model.safetensors"
_REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"  # a pinned commit, so that a cached file works offline
_REMEDY = f"Put {FILE} of {REPOSITORY} in a folder, and name that with `teach --weights` or as part.appearance.weights."


def find_weights(folder: Path | None) -> Path:
    """Return the file's path. Without a folder, it is downloaded once into the hub's cache. Raises LastreamError."""
    if folder:
        return folder / FILE
    hub = require("huggingface_hub", "deep")
    try:
        return Path(hub.hf_hub_download(REPOSITORY, FILE, revision=_REVISION))
    except Exception as error:  # the client passes on the errors of whichever HTTP library it has
        cause = str(error.__cause__ or error).partition("\n")[0].rstrip(".")
        raise ConfigError(
            f"The network's weights are not on this computer, and the model hub did not give them ({cause}). {_REMEDY}"
        ) from None


def checksum_of(path: Path) -> str:
    """Return the file's SHA-256. Raises ConfigError."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise ConfigError(f"Cannot read the network's weights, {path}: {error.strerror}. {_REMEDY}") from None


def read_weights(path: Path, checksum: str) -> dict[str, np.ndarray]:
    """Return the weights by name. Raises LastreamError if they are damaged, or do not have this checksum."""
    safetensors = require("safetensors", "deep")
    found = checksum_of(path)
    if found != checksum:
        raise ConfigError(
            f"{path} has the checksum {found[:12]}, but the look was taught with the weights {checksum[:12]}. "
            "Restore those, or teach again."
        )
    try:
        return dict(require("safetensors.numpy", "deep").load_file(path))
    except (safetensors.SafetensorError, TypeError) as error:  # the latter for a data type that NumPy lacks
        raise ConfigError(f"{path} is damaged, or holds no weights ({error}). {_REMEDY}") from None
