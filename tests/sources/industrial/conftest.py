import pytest


@pytest.fixture
def no_library_noise():
    """These tests run commands, which print."""
