"""Keeps NumPy's and SciPy's matrix library (BLAS) to one thread while teaching or calibrating."""

from contextlib import AbstractContextManager

from threadpoolctl import threadpool_limits


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS for a `with` block, and then restore the caller's setting.

    The matrices are small, so more threads gain nothing. They also wait for each other by spinning, which makes the
    work several times as slow on a busy computer.
    """
    return threadpool_limits(1, user_api="blas")
