"""ModelScope's real client, against a loopback server that answers as that client expects."""

import hashlib
import json
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from edgeeval.errors import InputError
from edgeeval.models import source
from edgeeval.models.hub import Access
from tests.support.commands import process, write_suite
from tests.support.servers import dead_url, serving

REPO = "someone/tiny"


def site(folder, damaged=None, repo=REPO):
    def answer(url):
        parts = urlsplit(url)
        if parts.path == f"/api/v1/models/{repo}/repo/files":
            files = [
                {"Path": p.name, "Size": len(data), "Sha256": hashlib.sha256(data).hexdigest()}
                for p in folder.iterdir()
                if (data := p.read_bytes())
            ]
            return 200, {}, json.dumps({"Code": 200, "Data": {"Files": files}}).encode()
        if parts.path == f"/api/v1/models/{repo}/repo":
            [name] = parse_qs(parts.query)["FilePath"]
            data = (folder / name).read_bytes()
            return 200, {}, data[::-1] if name == damaged else data
        return 404, {}, b"{}"

    return serving(answer, with_query=True)


@pytest.fixture
def run(tmp_path):
    suite = write_suite(tmp_path / "s.jsonl", ["你好"])

    def run(url, model, *options, code=0, **environment):
        command = ["run", "--source", "modelscope", "--model", model, "--judge", "builtin"]
        command += ["--suite", suite, "--max-tokens", 2, "--json", *options]
        environment |= {"MODELSCOPE_API_MAX_RETRIES": 0, "MODELSCOPE_DOWNLOAD_MAX_RETRIES": 0}
        environment |= {"MODELSCOPE_ENDPOINT": url, "MODELSCOPE_CACHE": tmp_path / "client"}
        return process(*command, code=code, MODELSCOPE_HOME=tmp_path / "home", **environment)

    return run


def test_a_model_comes_from_modelscope_and_then_runs_offline(run, tiny, tiny_q4):
    with site(tiny) as url:
        assert "ModelScope does not serve someone/else" in run(url, "someone/else", code=2).stderr
        summary = json.loads(run(url, REPO).stdout)
    assert summary["provenance"]["model"]["source"] == "modelscope"
    assert summary["arms"][1]["sha256"] == hashlib.sha256(tiny_q4.read_bytes()).hexdigest()
    found = source.resolve(REPO, Access("modelscope", offline=True))
    assert (found.revision, found.missing()) == (summary["provenance"]["model"]["revision"], {})


def test_an_owner_is_asked_for_under_its_name_there(run, tiny):
    with site(tiny, repo="OpenBMB/MiniCPM4-0.5B") as url:
        summary = json.loads(run(url, "minicpm4-0.5b", "--quant", "f16").stdout)
    assert summary["provenance"]["model"]["name"] == "openbmb/MiniCPM4-0.5B"


def test_a_damaged_download_or_no_network_is_a_clear_error(run, tiny, tmp_path):
    cache = tmp_path / "cache"
    with dead_url() as url:
        assert "from ModelScope" in run(url, REPO, code=2, EDGEEVAL_CACHE=cache).stderr
    with site(tiny, damaged="config.json") as url:
        assert "FileIntegrityError" in run(url, REPO, code=2, EDGEEVAL_CACHE=cache).stderr
    assert not list(cache.glob(f"modelscope/{REPO}/*/config.json"))


def test_a_missing_client_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "modelscope_hub", None)
    with pytest.raises(InputError, match="pip install modelscope-hub"):
        source.resolve(REPO, Access("modelscope"))
