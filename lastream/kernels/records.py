"""Arrays of records, as the kernels use them."""

import numpy as np


def grown(records: np.ndarray, size: int) -> np.ndarray:
    """With blank ones added. They are copied as bytes, as NumPy would go field by field."""
    more = np.zeros(size, records.dtype)
    more.view(np.uint8)[: records.nbytes] = records.view(np.uint8)
    return more


def joined(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """A new array with the records of both, also copied as bytes."""
    return np.frombuffer(bytearray(first.tobytes() + second.tobytes()), first.dtype)
