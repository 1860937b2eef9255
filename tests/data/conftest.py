import pytest


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """An empty NBSRC_DATA, and an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("NBSRC_DATA", str(tmp_path / "data"))
    return tmp_path / "data"
