from pathlib import Path

import pytest

from edgeeval.suites import download
from tests.support.servers import dead_url


@pytest.fixture(autouse=True)
def _no_network(tmp_path, monkeypatch):
    """An empty cache, and downloads that end at a loopback port unless a test serves them."""
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setenv("HF_TOKEN", "placeholder")
    with dead_url() as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setattr(download, "GITHUB_RAW", url)
        yield


@pytest.fixture
def real():
    def real(name):
        path = Path(__file__).parents[4] / "shared/data" / name
        if not path.is_file():
            pytest.skip(f"{name} is not beside the checkout")
        return path

    return real
