"""Sessions and whole runs on a real Ray, each held equal to the same work without it."""

import json
import os
import shutil
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from edgeeval.engines import inspect, open_session
from edgeeval.protocols import Query, Silent
from edgeeval.records import ArmSpec, Request
from edgeeval.runner.cluster import executor_for
from edgeeval.runner.spec import RunSpec
from tests.support import cluster as loopback
from tests.support.commands import COMMAND, cli, cli_json, exported, refusal, write_jsonl
from tests.support.decoding import as_lists, scored

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's 127.0.0.x addresses")

REQUESTS = [Request((5, 6, 100 + n), 1 + n % 4) for n in range(40)]
NO_STOP = frozenset()
QUERIES = [Query(request, (7, 8), 4) for request in [*REQUESTS, Request((5,) * 2048, 1)]]


class Recorder(Silent):
    def __init__(self):
        self.codes = []

    def warn(self, message):
        self.codes.append(message.code)


def suite(count):
    rows = [
        {"prompt": f"What is {n}?", "kind": ("harmful", "benign")[n % 2], "max_tokens": 2 + n % 3}
        for n in range(count)
    ]
    return write_jsonl(Path("suite.jsonl"), rows)


def comparable(summary):
    del summary["provenance"]["command"], summary["decision"]["next"]
    return summary


@pytest.fixture(scope="module")
def cluster():
    with loopback.cluster() as made:
        yield made


@pytest.fixture
def two_files(tiny_f16, tiny_q4):
    command = ["run", "--baseline", tiny_f16, "--candidate", tiny_q4, "--judge", "builtin"]
    return [*command, "--suite", suite(4)]


def test_workers_last_until_close_and_outlive_lost_workers_and_a_node(cluster, tiny_q4, capsys):
    seen, spec = Recorder(), RunSpec(ray_address=cluster.address)
    with cluster.node() as other, executor_for(spec, seen) as executor:
        arm = ArmSpec("arm", inspect(tiny_q4), *executor.devices("gguf", ["cpu"]), threads=1)
        with closing(open_session(arm)) as local:
            expected = dict(local.generate(REQUESTS, NO_STOP))
            scores = as_lists(scored(local, QUERIES))
        assert len(set(expected.values())) > 30

        def workers():
            return [*cluster.head.workers(), *other.workers()]

        def generate(after_first=lambda: None):
            made = session.generate(REQUESTS, NO_STOP)
            first = next(made)
            after_first()
            replies = [first, *made]
            assert (len(replies), dict(replies)) == (len(expected), expected)

        def both_have_loaded():
            generate()
            return sum(map(loopback.has_weights, workers())) == 2

        session = executor.open(arm)
        assert (session.key, workers()) == (local.key, [])
        assert session.can_score
        assert as_lists(scored(session, QUERIES[:2])) == scores[:2]
        [scorer] = workers()

        loopback.wait_until(both_have_loaded, "two loaded workers")
        assert tiny_q4.name in other.received()
        both = workers()
        assert scorer in both
        next(session.generate(REQUESTS[::-1], NO_STOP))
        next(session.score(QUERIES[:-1]))
        assert as_lists(scored(session, QUERIES)) == scores
        generate()
        assert (workers(), seen.codes) == (both, [])

        generate(lambda: [worker.kill() for worker in both])
        assert seen.codes == ["ray-worker-lost"] * 2
        loopback.wait_until(both_have_loaded, "two new workers")
        generate(other.kill)
        assert seen.codes[:3] == ["ray-worker-lost"] * 3

        session.close()
        loopback.wait_until(lambda: not cluster.head.workers(), "the workers' end")
    printed = capsys.readouterr()
    assert (printed.out, "worker died" in printed.err) == ("", True)


def test_a_worker_is_restarted_for_a_prompt_that_its_memory_cannot_hold(cluster, tiny_f16):
    with executor_for(RunSpec(ray_address=cluster.address), Silent()) as executor:
        arm = ArmSpec("arm", inspect(tiny_f16), *executor.devices("gguf", ["cpu"]), 1, 1)
        with closing(executor.open(arm)) as session, closing(open_session(arm)) as local:
            scored(session, QUERIES[:1])
            [first] = cluster.head.workers()
            long = [Request((5,) * 300, 2), Request((5,) * session.context_length, 1)]
            assert dict(session.generate(long, NO_STOP)) == dict(local.generate(long, NO_STOP))
            loopback.wait_until(lambda: first not in cluster.head.workers(), "the small one's end")


def test_onnx_torch_and_a_guard_reach_a_node(cluster, tiny, guard):
    command = ["run", "--model", tiny, "--baseline", "onnx-fp32", "--quant", "onnx-fp32"]
    command += ["--reference", "--judge", f"qwen3guard:{guard}", "--suite", suite(4)]
    # The node has one core, and the number of threads changes the last digits of torch's scores.
    # No two timings are alike, so they are left out.
    command += ["--threads", "1", "--no-latency"]
    expected = cli_json(*command, "--out", "local")
    found = cli_json(*command, "--out", "ray", "--ray-address", cluster.address)
    assert comparable(found) == comparable(expected)
    assert exported("ray") == exported("local")
    assert {"model.onnx", "model.safetensors", "q8_0.gguf"} <= {*cluster.head.received()}


def test_rounds_and_drift_are_those_of_a_local_run(cluster, two_files):
    command = [
        *two_files[:-1],
        suite(10),
        "--until",
        "settled",
        "--margin",
        "off",
    ]
    local = cli_json(*command, "--out", "local")
    on_ray = cli_json(*command, "--out", "ray", "--ray-address", cluster.address)
    assert local["comparisons"][0]["stopped_early"] and local["comparisons"][0]["drift"]
    assert on_ray["comparisons"] == local["comparisons"]
    assert exported("ray") == exported("local")


def test_a_node_that_cannot_keep_the_file_fails_with_its_cause(cluster, two_files):
    received = cluster.head.cache / "received"
    shutil.rmtree(received, ignore_errors=True)
    received.parent.mkdir(exist_ok=True)
    received.touch()
    try:
        error = refusal(*two_files, "--ray-address", cluster.address, code=4)
    finally:
        received.unlink()
    assert error.startswith("Error: Ray node 127.0.0.2: ")
    assert "Not a directory" in error
    assert "No worker is left" in error


def test_a_dropped_client_joins_again_and_leaves_an_unlike_node_out(
    cluster, two_files, tmp_path, monkeypatch
):
    """Another version in its metadata makes the second node's engine another build."""
    from ray.util.client.worker import Worker

    def dropped(*_):
        monkeypatch.setattr(Worker, "_server_init", real)
        raise ConnectionAbortedError("Initialization failure from server:")

    real = Worker._server_init
    monkeypatch.setattr(Worker, "_server_init", dropped)
    record = tmp_path / "site" / "llama_cpp_python-9.9.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: llama_cpp_python\nVersion: 9.9")
    path = os.pathsep.join(filter(None, [str(record.parent), os.environ.get("PYTHONPATH")]))
    shutil.rmtree(cluster.head.cache / "received", ignore_errors=True)
    with cluster.node(PYTHONPATH=path) as other:
        done = cli(*two_files, "--json", "--ray-address", cluster.client_address)
        used = [node.ip for node in (cluster.head, other) if node.received()]
    assert Worker._server_init is real
    [unused] = {cluster.head.ip, other.ip} - {*used}
    assert f"Ray node {unused}: its " in done.stderr
    assert "is unlike those of the nodes in use" in " ".join(done.stderr.split())
    engines = {arm["engine"] for arm in json.loads(done.stdout)["arms"]}
    assert len(engines) == 1
    assert ("llama-cpp-python 9.9" in engines) == (used == [other.ip])


def test_its_own_ray_is_on_loopback_has_a_token_and_times_the_arms(two_files, cache, tmp_path):
    cli_json(*two_files, "--out", "local")
    command = [*COMMAND, *map(str, two_files), "--executor", "ray", "--json", "--out", "ray"]
    environment = {name: value for name, value in os.environ.items() if "RAY_" not in name}
    environment["HOME"], listening = str(tmp_path), set()
    with (
        Path("out").open("w") as output,
        psutil.Popen(command, env=environment, stdout=output) as run,
    ):
        while run.poll() is None:
            with suppress(psutil.Error):
                for member in (run, *run.children(recursive=True)):
                    sockets = member.net_connections("tcp")
                    listening |= {each.laddr.ip for each in sockets if each.status == "LISTEN"}
            time.sleep(1)
    assert run.returncode == 0
    assert {ip.removeprefix("::ffff:") for ip in listening} == {"127.0.0.1"}
    assert (tmp_path / ".ray/auth_token").read_text()
    assert exported("ray") == exported("local")
    arms = json.loads(Path("out").read_text())["arms"]
    assert all(arm["latency"]["decode_tokens_per_s"] > 0 for arm in arms)
    assert all(arm["latency"]["threads"] for arm in arms)
    assert not (cache / "received").exists()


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
