import pytest


@pytest.fixture
def no_library_noise():
    """Overrides the parent folder's check for silence, as these tests run commands that print."""
