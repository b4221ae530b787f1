"""Growing and joining structured arrays. The records are copied as bytes, as NumPy would copy field by field."""

import numpy as np


def grown(records: np.ndarray, size: int) -> np.ndarray:
    """Return a copy that is extended to `size` records with zeros."""
    larger = np.zeros(size, records.dtype)
    larger.view(np.uint8)[: records.nbytes] = records.view(np.uint8)
    return larger


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return a new array with the records of `first` and then those of `second`."""
    return np.frombuffer(bytearray(first.tobytes() + second.tobytes()), first.dtype)
