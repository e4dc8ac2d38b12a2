"""The settings that keep Ray on loopback. No test here starts a Ray without them."""

import ipaddress
import os
import re
import shutil
import site
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
import ray
from ray._common.usage import usage_lib
from ray._private import ray_constants, services, worker
from ray._private.accelerators import TPUAcceleratorManager
from ray._private.resource_and_label_spec import ResourceAndLabelSpec
from ray._private.runtime_env import uv_runtime_env_hook

from edgeeval.protocols import Silent
from edgeeval.runner.cluster import executor_for, loopback
from edgeeval.runner.spec import RunSpec
from tests.support.commands import refusal

REPOSITORY = Path(__file__).parents[3]
# Starts a Ray twice in one process, as two calls of edgeeval.run do, and runs a task on each.
OWN_RAY = """
import os
from pathlib import Path
from edgeeval.protocols import Silent
from edgeeval.runner.cluster import executor_for
from edgeeval.runner.spec import RunSpec

before = dict(os.environ)
for _ in range(2):
    with executor_for(RunSpec(executor="ray"), Silent()):
        import ray

        assert ray.get(ray.remote(lambda: Path.home()).remote()) == Path.home()
    assert os.environ == before
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


@pytest.fixture
def at_start(monkeypatch):
    """Calls a function in place of `ray.init`, with its options, and gives what it returned."""
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(services, "node_ip_address_from_perspective", lambda *_: "192.0.2.7")

    def call(function, address=None):
        results = []
        monkeypatch.setattr(ray, "init", lambda _, **options: results.append(function(options)))
        with executor_for(RunSpec(executor="ray", ray_address=address), Silent()):
            [result] = results
        return result

    return call


def test_the_head_does_not_ask_which_cloud_it_is_in(at_start, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: "asked")

    def provider(_=None):
        path = str(Path.home() / "ray_bootstrap_config.yaml")
        return usage_lib.get_cluster_config_to_report(path).cloud_provider

    assert (at_start(provider), provider()) == (None, "asked")


def test_no_usage_is_reported(at_start, monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    assert not at_start(lambda _: usage_lib.usage_stats_enabled())
    assert not at_start(lambda _: usage_lib._usage_stats_report_url())
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    assert at_start(lambda _: os.environ["ORT_DISABLE_TELEMETRY"]) == "1"


def test_a_tpu_is_not_looked_up(at_start, monkeypatch):
    monkeypatch.setattr(TPUAcceleratorManager, "get_current_node_num_accelerators", lambda: 4)

    def manager(options):
        return ResourceAndLabelSpec._get_current_node_accelerator(0, options["resources"])[0]

    assert (at_start(manager), manager({"resources": {}})) == (None, TPUAcceleratorManager)


def test_workers_install_nothing_under_uv_run(at_start, monkeypatch):
    monkeypatch.setattr(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", True)
    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run"])
    monkeypatch.setattr(uv_runtime_env_hook, "hook", lambda _: {"py_executable": "uv run"})

    def runtime_env(_=None):
        return worker._maybe_modify_runtime_env({}, False)

    assert (at_start(runtime_env), runtime_env()) == ({}, {"py_executable": "uv run"})


@pytest.mark.parametrize("address", [None, "auto"])
def test_the_driver_does_not_look_for_its_address_on_the_network(at_start, address):
    assert at_start(lambda _: ray.util.get_node_ip_address(), address) in ("127.0.0.1", "::1")
    assert ray.util.get_node_ip_address() == "192.0.2.7"


def test_proxies_and_packages_are_kept_and_a_clusters_settings_are_not(at_start, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("RAY_REDIS_ADDRESS", "127.0.0.1:1")
    before = dict(os.environ)
    inherited = at_start(lambda _: dict(os.environ))
    assert inherited["https_proxy" if os.name != "nt" else "HTTPS_PROXY"] == "http://127.0.0.1:1"
    assert inherited["PYTHONUSERBASE"] == site.getuserbase()
    assert "RAY_REDIS_ADDRESS" not in inherited
    assert os.environ == before


def test_a_start_that_fails_leaves_the_environment_as_it_was(at_start):
    def interrupted(_):
        os.environ["RAY_AUTH_MODE"] = "token"
        raise KeyboardInterrupt

    before = dict(os.environ)
    with pytest.raises(KeyboardInterrupt):
        at_start(interrupted)
    assert (os.environ, ray_constants.ENABLE_RAY_CLUSTER) == (before, True)


def test_the_token_is_private_and_stays_in_the_users_home(at_start, home):
    path = Path(at_start(lambda _: os.environ["RAY_AUTH_TOKEN_PATH"]))
    token = path.read_text()
    assert (path, len(token)) == (home / ".ray/auth_token", 64)
    assert os.name == "nt" or path.stat().st_mode & 0o777 == 0o600
    assert at_start(lambda _: path.read_text()) == token


@pytest.mark.parametrize("name", ["RAY_AUTH_MODE", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"])
def test_the_users_choice_of_token_stands(home, monkeypatch, name):
    monkeypatch.setenv(name, "disabled")
    assert "RAY_AUTH_TOKEN_PATH" not in loopback.node_variables()
    assert not (home / ".ray").exists()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((ray.util, "get_node_ip_address", lambda: "192.0.2.7"), "would listen on the network"),
        ((loopback, "_HOME", Path("missing")), "lacks ray_bootstrap_config.yaml"),
    ],
)
def test_no_ray_is_started_where_the_settings_would_not_hold(monkeypatch, fault, cause):
    monkeypatch.setattr(ray, "init", init := Mock())
    monkeypatch.setattr(*fault)
    assert cause in refusal("run", "--executor", "ray", code=4)
    init.assert_not_called()


def test_a_real_ray_names_no_address_beyond_loopback(tmp_path):
    """It runs in a network namespace that has only loopback, so nothing could leave."""
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    traced = [*isolated, "strace", "-f", "--seccomp-bpf", "-o", tmp_path / "calls"]
    traced += ["-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-s", "0"]
    if not shutil.which("unshare") or subprocess.run([*traced, "true"], check=False).returncode:
        pytest.skip("needs strace, ip and the right to make a network namespace")
    command = [*traced, sys.executable, "-c", OWN_RAY]
    subprocess.run(command, cwd=REPOSITORY, check=True, timeout=600)
    pattern = r'port=htons\((\d+)\)[^}]*?(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    targets = re.findall(pattern, (tmp_path / "calls").read_text())
    hosts = {ipaddress.ip_address(host.removeprefix("::ffff:")) for _, host in targets}
    assert hosts
    assert {host for host in hosts if not host.is_loopback} == set()
    # A name server on loopback would pass a question on.
    assert "53" not in {port for port, _ in targets}
