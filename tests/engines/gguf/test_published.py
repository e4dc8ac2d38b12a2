"""Split files, and files by their `hf:` names from a local server with the hub's API."""

import hashlib
import json
import shutil
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import gguf
import huggingface_hub.constants
import numpy as np
import pytest
from huggingface_hub import hf_api

import edgeeval
from edgeeval.engines import inspect
from edgeeval.errors import InputError
from edgeeval.records import Request
from tests.support.commands import cli_json, refusal, write_suite
from tests.support.decoding import session_for, trace
from tests.support.servers import serving

REPO, FIRST, SECOND = "maker/Tiny-GGUF", "a" * 40, "b" * 40
PAGE = 2


@pytest.fixture(scope="module")
def parts(tiny_f16, tmp_path_factory):
    """The file in three parts, as llama.cpp's own writer splits it."""
    reader, folder = gguf.GGUFReader(tiny_f16), tmp_path_factory.mktemp("split")
    most = -(-len(reader.tensors) // 3)
    writer = gguf.GGUFWriter(folder / "Tiny-F16.gguf", "qwen3", split_max_tensors=most)
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), *field.types)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    return sorted(folder.iterdir())


class Hub:
    """Lists a revision's files two to a page. `failing` is a part of the URLs that get a 500."""

    def __init__(self, files):
        self.revisions, self.latest, self.failing = {FIRST: files}, FIRST, None
        self.url, self.asked = "", []

    def __call__(self, url):
        path, query = unquote(urlsplit(url).path), parse_qs(urlsplit(url).query)
        self.asked.append(path)
        if self.failing and self.failing in url:
            return 500, {}, b"{}"
        if REPO not in path:
            return 401, {"X-Error-Code": "RepoNotFound"}, b"{}"
        _, revision, name = [*path.partition(REPO)[2][1:].split("/", 2), "", ""][:3]
        revision = self.latest if revision in ("", "main") else revision
        if revision not in self.revisions:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b"{}"
        files = self.revisions[revision]
        if "/resolve/" in path:
            body = files[name].read_bytes()
            etag = f'"{hashlib.sha256(body).hexdigest()}"'
            return 200, {"X-Repo-Commit": revision, "ETag": etag}, body
        if "/tree/" not in path:
            return 200, {}, json.dumps({"id": REPO, "sha": revision}).encode()
        entries = [{"type": "directory", "path": "F16", "oid": "0"}] + [
            {"type": "file", "path": each, "size": file.stat().st_size, "oid": "0"}
            for each, file in files.items()
            if "/" not in each or query["recursive"] == ["True"]
        ]
        start = int(query.get("cursor", [0])[0])
        link = f'<{self.url}{path}?recursive=True&cursor={start + PAGE}>; rel="next"'
        headers = {"Link": link} if entries[start + PAGE :] else {}
        return 200, headers, json.dumps(entries[start : start + PAGE]).encode()


@pytest.fixture
def hub(parts, tiny_q4, tmp_path, monkeypatch):
    others = ("mmproj-F16.gguf", "Tiny-BF16.gguf", "Tiny-Q4_K_M.gguf", "../Tiny-Q4_K_M.gguf")
    names = (*others, "Tiny-Q2_K.gguf", "Tiny-Q2_K_L.gguf", "Tiny-Q8_0.gguf", "old/Tiny-Q8_0.gguf")
    made = Hub(dict.fromkeys(names, tiny_q4) | {f"F16/{part.name}": part for part in parts})
    with serving(made, with_query=True) as made.url:
        template = made.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", made.url)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_XET", True)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda _: None)
        monkeypatch.setattr(hf_api.api, "endpoint", made.url)
        monkeypatch.setenv("EDGEEVAL_CACHE", str(tmp_path / "cache"))
        yield made


@pytest.fixture
def run():
    suite = write_suite(Path("s.jsonl"), ["Name a colour.", "你好"])
    return ["run", "--suite", suite, "--judge", "builtin", "--max-tokens", 2]


def test_a_split_file_is_the_whole_model(parts, tiny_f16, run):
    split, whole, request = inspect(parts[0]), inspect(tiny_f16), Request((5, 6, 7), 2)
    assert (split.name, split.tensor_types) == ("Tiny-F16", whole.tensor_types)
    assert split.bytes == sum(part.stat().st_size for part in parts)
    logits = [trace(session_for(each), [request])[request][1] for each in (split, whole)]
    assert np.array_equal(*logits)
    summary = cli_json(*run, "--baseline", parts[0], "--quant", "q8_0")
    assert summary["arms"][1]["tensor_types"].keys() == {"Q8_0", "F32"}
    assert not any("Ollama" in text for text in summary["warnings"])


def test_every_part_counts(parts):
    copies = [Path(shutil.copy(part, ".")) for part in parts]
    copies[2].write_bytes(copies[2].read_bytes()[:-2] + b"\1\1")
    assert inspect(copies[0]).sha256 != inspect(parts[0]).sha256
    for wrong in (copies[1], shutil.copy(copies[0], "renamed.gguf")):
        with pytest.raises(InputError, match=r"the first of all 3, .*-00001-of-00003\.gguf"):
            inspect(wrong)
    copies[1].unlink()
    with pytest.raises(InputError, match=r"00002-of-00003\.gguf: cannot be read"):
        inspect(copies[0])


def test_a_run_downloads_just_its_files_and_keeps_their_revision(hub, run, tiny_q4, tiny_f16):
    command = [*run, "--baseline", f"hf:{REPO}:f16", "--candidate", f"hf:{REPO}"]
    assert "must be downloaded" in refusal(*command, "--dry-run")
    first = cli_json(*command)
    assert [arm["name"] for arm in first["arms"]] == ["Tiny-F16", "Tiny-Q4_K_M"]
    assert first["arms"][1]["sha256"] == inspect(tiny_q4).sha256
    assert len({path for path in hub.asked if "/resolve/" in path}) == 4
    assert f"hf:{REPO}:Q4_K_M@{FIRST}" in first["decision"]["next"][0]

    hub.latest = SECOND
    hub.revisions[SECOND] = hub.revisions[FIRST] | {"Tiny-Q4_K_M.gguf": tiny_f16}
    assert cli_json(*command)["arms"] == first["arms"]
    hub.asked.clear()
    assert cli_json(*command, "--offline")["arms"] == first["arms"] and not hub.asked
    options = {"baseline": tiny_f16, "suite": "s.jsonl", "judge": "builtin", "no_latency": True}
    names = [f"hf:{REPO}+kv8", f"hf:{REPO}:old/Tiny-Q8_0.gguf@{FIRST}"]
    arms = edgeeval.run(candidate=names, max_tokens=2, **options).summary.arms
    assert [(arm.name, arm.sha256) for arm in arms[1:]] == [
        ("Tiny-Q4_K_M+kv8", inspect(tiny_f16).sha256),
        ("Tiny-Q8_0", inspect(tiny_q4).sha256),
    ]


@pytest.mark.parametrize(
    ("name", "failing", "cause"),
    [
        (
            f"{REPO}:Q8_0",
            None,
            "2 files for Q8_0. Name one, as in hf:maker/Tiny-GGUF:Tiny-Q8_0.gguf",
        ),
        (f"{REPO}:Q4_K", None, "no files for Q4_K"),
        (f"{REPO}@{SECOND}", None, "HTTP 404"),
        ("maker/other", None, "HTTP 401"),
        ("no-owner", None, "write it as hf:OWNER/REPO"),
        (REPO, "cursor=4", "HTTP 500"),
        (f"{REPO}:Q2_K", "/resolve/", "Cannot reach the hub"),
    ],
)
def test_what_cannot_be_had_is_named(hub, run, tiny_f16, name, failing, cause):
    hub.failing = failing
    assert cause in refusal(*run, "--baseline", tiny_f16, "--candidate", f"hf:{name}")
    assert not Path("runs").exists()
