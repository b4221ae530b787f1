import pytest

from lastream.kernels import cache, guard


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """Keeps a test's kernels out of the user's cache."""
    guard.compiled_check()  # loaded first, so that it is not compiled into the test's cache
    folder = tmp_path / "cache" / "kernels"
    folder.mkdir(parents=True)
    monkeypatch.setattr(cache, "root", lambda: folder)
    return folder
