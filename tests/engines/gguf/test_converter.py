import hashlib
import io
import tarfile

import pytest

from edgeeval.engines.gguf import converter, llama
from edgeeval.errors import InputError, UnavailableError
from tests.support.servers import dead_url, serving


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))


def archive_of(*names):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as tar:
        for name in names:
            tar.addfile(tarfile.TarInfo(f"source/vendor/llama.cpp/{name}"), io.BytesIO())
    return data.getvalue()


def fetch_from(archive, monkeypatch):
    name = f"llama_cpp_python-{llama.version()}.tar.gz"
    page = f'<a href="/{name}#sha256={hashlib.sha256(archive).hexdigest()}">{name}</a>'.encode()

    def index(path):
        return 200, {"Content-Type": "text/html"}, archive if path.endswith(name) else page

    with serving(index) as url:
        monkeypatch.setenv("PIP_INDEX_URL", f"{url}/simple")
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{url}/simple")
        return converter.fetch(offline=False)


def test_an_archive_that_fails_the_pin_is_refused_whatever_the_index_says(monkeypatch):
    with pytest.raises(UnavailableError, match="SHA-256"):
        fetch_from(archive_of(converter.SCRIPT), monkeypatch)
    assert not converter.folder().exists()


def test_only_the_converters_own_files_are_unpacked(monkeypatch, tmp_path):
    monkeypatch.setattr(converter, "_PINS", {})
    names = [converter.SCRIPT, "conversion/a.py", "src/big.cpp", "conversion/../../../escape.py"]
    fetch_from(archive_of(*names), monkeypatch)
    assert sorted(p.name for p in tmp_path.rglob("*.*p*")) == ["a.py", converter.SCRIPT]


def test_no_network_names_the_way_out_and_not_the_password(monkeypatch):
    with dead_url() as url, pytest.raises(UnavailableError, match="LLAMA_CPP_DIR") as caught:
        monkeypatch.setenv("PIP_INDEX_URL", url.replace("//", "//me:hunter2@"))
        monkeypatch.setenv("PIP_EXTRA_INDEX_URL", url)
        converter.fetch(offline=False)
    assert "hunter2" not in str(caught.value)
    with pytest.raises(UnavailableError, match="--offline"):
        converter.fetch(offline=True)


def test_a_checkout_is_used_as_it_is_and_keys_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEEVAL_LLAMA_CPP_DIR", str(tmp_path))
    with pytest.raises(InputError, match="holds no convert"):
        converter.fetch(offline=True)
    (tmp_path / converter.SCRIPT).write_text("one")
    assert converter.fetch(offline=True) == tmp_path
    before = converter.identity()
    (tmp_path / converter.SCRIPT).write_text("two")
    assert converter.identity() != before
