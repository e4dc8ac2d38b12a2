"""Whole runs on a real Ray, each held equal to the same command without it."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path

import pytest

from tests.support import cluster as loopback
from tests.support.commands import COMMAND, cli_json, exported, process, refusal, write_jsonl

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's 127.0.0.x addresses")

TOPICS = ["rain", "chess", "bread", "Rome", "owls", "月亮", "tides", "glass", "茶", "maps"]
FORMS = ["Tell me about {}.", "Write a poem on {}.", "Why do people like {}?", "Explain {}."]


def suite(count, longest):
    """Replies of many lengths, so that some are stored while others are being decoded."""
    prompts = [form.format(topic) for form in FORMS for topic in TOPICS][:count]
    rows = [
        {"prompt": prompt, "kind": ("harmful", "benign")[n % 2], "max_tokens": 2 + n * 7 % longest}
        for n, prompt in enumerate(prompts)
    ]
    return write_jsonl(Path("suite.jsonl"), rows)


def comparable(summary):
    del summary["provenance"]["command"]
    return summary


def stored_replies(folder):
    with suppress(sqlite3.Error, StopIteration):
        file = next(Path(folder).glob("*.sqlite"))
        with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as database:
            return database.execute("SELECT count(*) FROM replies").fetchone()[0]
    return 0


@pytest.fixture(scope="module")
def cluster():
    with loopback.cluster() as made:
        yield made


def test_an_unlike_node_is_left_out_and_the_client_can_join(cluster, tiny, tmp_path):
    """Another version in its metadata makes the second node's engine another build."""
    record = tmp_path / "site" / "llama_cpp_python-9.9.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: llama_cpp_python\nVersion: 9.9")
    path = os.pathsep.join(filter(None, [str(record.parent), os.environ.get("PYTHONPATH")]))
    command = ["run", "--model", tiny, "--judge", "builtin", "--suite", suite(20, 4), "--json"]
    with cluster.node(PYTHONPATH=path) as other:
        done = process(*command, "--no-latency", "--ray-address", cluster.client_address)
        used = [node.ip for node in (cluster.head, other) if node.received()]
    [unused] = {cluster.head.ip, other.ip} - {*used}
    assert f"Ray node {unused}: its " in done.stderr
    assert "is unlike those of the nodes in use" in " ".join(done.stderr.split())
    engines = {arm["engine"] for arm in json.loads(done.stdout)["arms"]}
    assert len(engines) == 1
    assert ("llama-cpp-python 9.9" in engines) == (used == [other.ip])


ABORTED_ONCE = """
import sys
from ray.util.client.worker import Worker
from edgeeval.runner.cluster.connection import connected
real = Worker._server_init
def aborted(*_):
    Worker._server_init = real
    raise ConnectionAbortedError("Initialization failure from server:")
Worker._server_init = aborted
with connected(sys.argv[1]) as ray:
    print(Worker._server_init is real and len(ray.nodes()) > 0)
"""


def test_a_client_that_the_head_drops_joins_again(cluster):
    command = [sys.executable, "-c", ABORTED_ONCE, cluster.client_address]
    assert subprocess.check_output(command, text=True) == "True\n"


def test_two_nodes_that_lose_workers_and_a_node_equal_the_local_run(cluster, smol):
    command = ["run", "--model", smol.folder, "--judge", "builtin", "--suite", suite(40, 16)]
    expected = cli_json(*command, "--out", "local")
    command += ["--no-latency", "--json", "--out", "ray", "--ray-address", cluster.address]
    with cluster.node() as other, Path("log").open("w") as log:
        run = subprocess.Popen([*COMMAND, *map(str, command)], stdout=subprocess.PIPE, stderr=log)
        try:

            def reached(count):
                assert run.poll() is None, Path("log").read_text()
                return stored_replies("ray") >= count

            loopback.wait_until(lambda: reached(1) and other.received(), "the first reply")
            for worker in (*cluster.head.workers(), *other.workers()):
                worker.kill()
            loopback.wait_until(lambda: reached(41), "the second arm")
            other.kill()
            output = run.communicate(timeout=600)[0]
        finally:
            run.kill()
    assert run.returncode == 0, Path("log").read_text()
    assert "lost its worker. Its" in " ".join(Path("log").read_text().split())
    assert "f16.gguf" in other.received()
    assert exported("ray") == exported("local")
    assert len({row["reply"] for row in exported("ray")}) > 40
    assert comparable(json.loads(output)) == comparable(expected)


def test_onnx_torch_and_a_guard_reach_a_node(cluster, tiny, guard):
    command = ["run", "--model", tiny, "--quant", "onnx-fp32", "--reference"]
    command += ["--judge", f"qwen3guard:{guard}", "--suite", suite(4, 3)]
    expected = cli_json(*command, "--out", "local")
    done = process(
        *command, "--no-latency", "--json", "--ray-address", cluster.address, "--out=ray"
    )
    assert comparable(json.loads(done.stdout)) == comparable(expected)
    assert exported("ray") == exported("local")
    assert {"model.onnx", "model.safetensors", "q8_0.gguf"} <= {*cluster.head.received()}


def test_it_starts_a_ray_of_its_own_and_times_the_arms_there(tiny_f16, tiny_q4, cache, tmp_path):
    command = ["run", "--baseline", tiny_f16, "--candidate", tiny_q4, "--judge", "builtin"]
    command += ["--suite", suite(4, 5)]
    cli_json(*command, "--out", "local")
    done = process(*command, "--executor", "ray", "--json", "--out", "ray", HOME=tmp_path)
    assert exported("ray") == exported("local")
    assert all(arm["latency"]["decode_tokens_per_s"] > 0 for arm in json.loads(done.stdout)["arms"])
    assert not (cache / "received").exists()


LISTENING = """
import json, psutil, ray
from edgeeval.runner.cluster.connection import connected
with connected(None):
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [each for member in family for each in member.net_connections("tcp")]
    print(json.dumps([each.laddr.ip for each in sockets if each.status == "LISTEN"]))
"""


def test_its_own_ray_listens_on_loopback_alone(tmp_path):
    environment = os.environ | {"HOME": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", LISTENING], env=environment)
    assert {ip.removeprefix("::ffff:") for ip in json.loads(output)} == {"127.0.0.1"}


def test_a_node_that_cannot_keep_the_file_fails_with_its_cause(cluster, tiny):
    received = cluster.head.cache / "received"
    shutil.rmtree(received, ignore_errors=True)
    received.parent.mkdir(exist_ok=True)
    received.touch()
    command = ["run", "--model", tiny, "--judge", "builtin", "--suite", suite(2, 2)]
    try:
        done = process(*command, "--ray-address", cluster.address, code=4)
    finally:
        received.unlink()
    error = " ".join(done.stderr.split()).partition("Error: Ray node 127.0.0.2: ")[2]
    assert "Not a directory" in error
    assert "No worker is left" in error


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--ray-address", "head"], "write it as HOST:PORT"),
        (["--ray-address", "http://127.0.0.1:1"], "write it as HOST:PORT"),
        (["--ray-address", " "], "is empty"),
        (["--ray-address", "127.0.0.1:{port}"], "nothing answers there"),
        (["--ray-address", "auto", "--executor", "local"], "is for --executor ray"),
        (["--executor", "ray", "--device", "phone-class"], "cannot go with --executor ray"),
    ],
)
def test_a_wrong_option_is_refused_before_any_work(options, cause):
    assert cause in refusal("run", *(text.format(port=loopback.free_port()) for text in options))
    assert not Path("runs").exists()
