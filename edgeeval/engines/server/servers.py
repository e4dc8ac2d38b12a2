"""Finds out which kind of server is behind a URL."""

from __future__ import annotations

from edgeeval.engines.server.compatible import CompatibleServer
from edgeeval.engines.server.link import Link
from edgeeval.engines.server.llama_server import LlamaServer
from edgeeval.engines.server.served import reported_shape
from edgeeval.engines.server.spec import ServerSpec
from edgeeval.errors import InputError
from edgeeval.records import Device


def open_server(spec: ServerSpec, thinking: bool) -> LlamaServer | CompatibleServer:
    endpoint = spec.endpoint
    api = Link(endpoint, endpoint.address)
    models = api.look("/models")
    api.require_access(models)
    if models.is_transient and models.status != 501:
        raise InputError(
            f"{api.name} is not ready: {api.trouble(models)}. Check the URL, and that the server "
            "has loaded its model and listens where this machine can reach it (--host)."
        )
    device = Device(f"server-{endpoint.host}", f"a server at {endpoint.host}", endpoint.address)
    root = endpoint.without_version()
    native = Link(root, root.address)
    # A gateway may pass on a llama-server's list, but nothing else outside /v1.
    if reported_shape(models.body) and native.look("/props").status != 404:
        return LlamaServer(spec, native, device)
    return CompatibleServer(spec, api, device, models.body, thinking)
