"""A real Ray cluster on loopback, whose nodes have caches of their own."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from edgeeval.runner.cluster import loopback

# `ray start`, with the node's address as its first argument. Ray lets a node join only if it may
# use the network, and would then look for its address by connecting to a public DNS server.
RAY_START = """
import sys
from ray._private import ray_constants, services
from ray.scripts.scripts import main

address = sys.argv[1]
sys.argv[1:2] = ["start", "--node-ip-address", address]
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda *_: address
main()
"""


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, what, limit_s=180):
    end = time.monotonic() + limit_s
    while not condition():
        assert time.monotonic() < end, f"no sign of {what}"
        time.sleep(0.05)


def has_weights(process):
    with suppress(psutil.Error):
        return any(each.path.endswith(".gguf") for each in process.memory_maps())
    return False


class Node:
    def __init__(self, ip, folder, *options, **environment):
        self.ip, self.cache, log = ip, folder / ip, folder / f"{ip}.log"
        command = [sys.executable, "-c", RAY_START, ip, "--block", *options]
        command += ["--num-cpus", "1", "--resources", json.dumps(loopback.RESOURCES)]
        command += ["--memory", str(2**32), "--object-store-memory", str(2**27)]
        command += ["--min-worker-port", "0", "--max-worker-port", "0"]
        own = {"EDGEEVAL_CACHE": str(self.cache), "PYTHONUNBUFFERED": "1"}
        with log.open("w") as output, loopback.environment(loopback.node_variables()):
            # These workers keep the node's home, and must not write into the package.
            own["HOME"] = str(shutil.copytree(Path.home(), folder / f"{ip}-home"))
            self._process = psutil.Popen(
                command, env=os.environ | own | environment, stdout=output, stderr=subprocess.STDOUT
            )

        def is_up():
            assert self._process.poll() is None, log.read_text()
            return "Ray runtime started" in log.read_text()

        try:
            wait_until(is_up, f"node {ip}")
        except BaseException:
            self.kill()
            raise

    def workers(self):
        found = []
        for child in self._process.children(recursive=True):
            with suppress(psutil.Error):
                found += [child] * "".join(child.cmdline()).startswith("ray::Worker")
        return found

    def received(self):
        return sorted(path.name for path in self.cache.glob("received/*/[!.]*"))

    def kill(self):
        if self._process.poll() is None:
            for process in [self._process, *self._process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()


class Cluster:
    def __init__(self, folder):
        self._folder, port, client_port = folder, free_port(), free_port()
        self.address, self.client_address = f"127.0.0.2:{port}", f"ray://127.0.0.2:{client_port}"
        options = ["--head", f"--port={port}", f"--temp-dir={folder}", "--include-dashboard=false"]
        self.head = Node("127.0.0.2", folder, *options, f"--ray-client-server-port={client_port}")
        self._count = 2

    @contextmanager
    def node(self, **environment):
        self._count += 1
        ip = f"127.0.0.{self._count}"
        node = Node(ip, self._folder, "--address", self.address, **environment)
        try:
            yield node
        finally:
            node.kill()


@contextmanager
def cluster():
    # Ray's sockets need a shorter path than pytest's folders have.
    folder = Path(tempfile.mkdtemp(prefix="ray"))
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        made = Cluster(folder)
        stack.callback(made.head.kill)
        yield made
