"""Settings that keep a Ray from listening on, or contacting, anything beyond loopback."""

from __future__ import annotations

import os
import secrets
import site
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from edgeeval.errors import EdgeEvalError

# Ray's head node reads its home folder late, and can outlive an interrupted start. So this
# folder is part of the package: a temporary one could be gone by then.
_HOME = Path(__file__).with_name("home")
_HOME_VARIABLE = "USERPROFILE" if os.name == "nt" else "HOME"

# Ray takes any /dev/accel* for a TPU, and then asks Google's metadata server for its type.
RESOURCES = {"TPU": 0}

# Settings for a user's own cluster, which would connect this one to other machines.
_OUTWARD_VARIABLES = (
    "RAY_DASHBOARD_AGGREGATOR_AGENT_EVENTS_EXPORT_ADDR",
    "RAY_ENABLE_K8S_TOKEN_AUTH",
    "RAY_JOB_CONFIG_JSON_ENV_VAR",
    "RAY_OVERRIDE_RESOURCES",
    "RAY_REDIS_ADDRESS",
    "RAY_RUNTIME_ENV_HOOK",
    "RAY_grpc_enable_http_proxy",
)


def node_variables() -> dict[str, str | None]:
    """The environment variables to start a node with. Those that are None must be unset."""
    if not (_HOME / "ray_bootstrap_config.yaml").is_file():
        raise EdgeEvalError(f"{_HOME} lacks ray_bootstrap_config.yaml. Install edgeeval again.")
    return {
        **dict.fromkeys(_OUTWARD_VARIABLES),
        # At 0, on any system, Ray takes loopback for the node's address, and listens only there.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # The head of `ray start` would still report that its reports are turned off.
        "RAY_USAGE_STATS_REPORT_URL": "",
        # A worker that loads ONNX Runtime would report to Microsoft.
        "ORT_DISABLE_TELEMETRY": "1",
        _HOME_VARIABLE: str(_HOME),
        # Ray would look in the new home for packages from `pip install --user`, and for its token.
        "PYTHONUSERBASE": site.getuserbase(),
        **_token_variables(),
    }


def init_options() -> dict[str, Any]:
    """The arguments of `ray.init`. Workers get the user's home back, since their cache is in it."""
    return {
        "include_dashboard": False,
        "resources": dict(RESOURCES),
        "runtime_env": {"env_vars": {_HOME_VARIABLE: str(Path.home())}},
    }


@contextmanager
def driver_settings(*, own_ray: bool) -> Iterator[None]:
    """Change, for a while, the settings that Ray read from the environment when it was imported."""
    from ray._private import ray_constants as constants

    before = constants.ENABLE_RAY_CLUSTER, constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    # Ray would find this machine's address by connecting a socket to a public DNS server. A driver
    # that joins a cluster does not need to, since the cluster tells it the address of its node.
    constants.ENABLE_RAY_CLUSTER = False
    if own_ray:
        # Under `uv run`, each worker would install its packages again, from the package index.
        constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER, constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = before


@contextmanager
def environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    """Set or unset environment variables, and put them back as they were afterwards."""
    before = {name: os.environ.get(name) for name in variables}
    try:
        _update_environment(variables)
        yield
    finally:
        _update_environment(before)


def _update_environment(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _token_variables() -> dict[str, str]:
    """Point Ray to the token in the user's home, and make one if there is none, as Ray would."""
    has_token = os.environ.get("RAY_AUTH_TOKEN") or os.environ.get("RAY_AUTH_TOKEN_PATH")
    if has_token or os.environ.get("RAY_AUTH_MODE", "").lower() == "disabled":
        return {}
    path = Path.home() / ".ray" / "auth_token"
    if not (path.is_file() and path.read_bytes().strip()):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
        path.chmod(0o600)
        path.write_text(secrets.token_hex(32), encoding="ascii")
    return {"RAY_AUTH_TOKEN_PATH": str(path)}
