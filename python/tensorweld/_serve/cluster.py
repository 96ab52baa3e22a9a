"""Starts or joins Ray, so that it listens no further than it must and reports to nobody.

Ray reads these variables when it is imported, so this module must be called before that.
"""

from __future__ import annotations

import logging
import math
import os
import secrets
import sys

from tensorweld._core import Error

# Despite its name, this holds on every system. Each of Ray's servers binds loopback if that is its node's address, and
# without it Ray finds that address by opening a socket towards 8.8.8.8, even when it is told 127.0.0.1.
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
NO_REPORTS = {"RAY_USAGE_STATS_ENABLED": "0"}


def keep_private() -> None:
    """Prepares this process to start Ray nodes that only it and its children can use."""
    if "ray" in sys.modules:
        raise Error("Ray has been imported, so it is too late to keep it on loopback")
    # Whoever reaches Ray can run code through it, and other users of this machine reach loopback.
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    os.environ.update(LOOPBACK_ONLY | NO_REPORTS | token)
    # Ray's agent logs every second that it finds no dashboard, and would keep gigabytes of that.
    os.environ.setdefault("RAY_ROTATION_MAX_BYTES", str(16 << 20))
    # Ray lowers its workers' priority, so any other busy process would hold up the replicas.
    os.environ.setdefault("RAY_worker_niceness", "0")
    from ray._private.node import Node

    # Ray starts the dashboard's process even with the dashboard off. Its one task then is to gather usage data, for
    # which it asks the clouds' metadata addresses whether or not it may report. No option prevents that.
    Node.start_api_server = lambda *_, **__: None


def start_private_ray() -> None:
    keep_private()
    import ray

    try:
        # Ray asks Google's metadata address about any TPU that it finds.
        ray.init("local", include_dashboard=False, resources={"TPU": 0}, logging_level=logging.ERROR)
    except Exception as error:  # Ray raises nothing narrower.
        raise Error(f"Ray did not start: {error}") from error


def join(address: str) -> None:
    os.environ.update(NO_REPORTS)
    if address.rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]"):
        os.environ.update(LOOPBACK_ONLY)
    import ray

    try:
        ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise Error(f"cannot join the Ray cluster at {address}: {error}") from error


def plan_replicas(free: dict[str, float], nodes: int, device: str | None, count: int | None) -> tuple[str, int, float]:
    """The device, the number of replicas, and each one's share of a GPU or of a core."""
    device = device or ("cuda" if free.get("GPU", 0) >= 1 else "cpu")
    resource = "GPU" if device == "cuda" else "CPU"
    units = int(free.get(resource, 0))
    if units == 0:
        raise Error(f"Ray has no free {resource}")
    # On the CPU, one engine uses all of its node's cores.
    count = count or (units if device == "cuda" else min(nodes, units))
    # Ray counts in ten-thousandths, and a share cannot span two GPUs.
    return device, count, 10_000 // math.ceil(count / units) / 10_000
