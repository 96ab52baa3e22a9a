"""A model's replicas, as a deployment of Ray Serve."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import serve
from ray.exceptions import RayActorError
from ray.serve.handle import DeploymentHandle

from tensorweld._core import Error
from tensorweld._serve.batching import Arrays
from tensorweld._serve.cluster import plan_replicas
from tensorweld._serve.protocol import Failure
from tensorweld._serve.replica import Replica

_LOGGING = {"log_level": "ERROR", "enable_access_log": False}
_ATTEMPTS = 3


class Deployment:
    def __init__(self, name: str, handle: DeploymentHandle, count: int, device: str, timeout: float) -> None:
        self._name, self._handle, self._timeout = name, handle, timeout
        self.count, self.device = count, device

    async def run(self, inputs: Arrays) -> tuple[str, Arrays]:
        try:
            replica, result = await asyncio.wait_for(self._run_on_any(inputs), self._timeout)
        except asyncio.TimeoutError:
            raise Failure(f"no replica answered within {self._timeout:g} s", 504) from None
        if isinstance(result, str):
            raise Failure(result)
        return replica, result

    async def _run_on_any(self, inputs: Arrays) -> Any:
        # A call changes nothing, so it is safe to repeat. Not for ever: it may be what kills the replicas.
        for _ in range(_ATTEMPTS):
            try:
                return await self._handle.remote(inputs)
            except RayActorError:
                continue
        raise Failure(f"{_ATTEMPTS} replicas in turn died with this request in hand", 503)

    async def running(self) -> int:
        application = (await asyncio.to_thread(serve.status)).applications.get(self._name)
        deployments = application.deployments.values() if application else []
        return sum(status.replica_states.get("RUNNING", 0) for status in deployments)


@contextmanager
def deploy(
    name: str, path: Path, *, backend: str, device: str | None, count: int | None, timeout: float
) -> Iterator[Deployment]:
    """Keeps replicas of an engine file running on the Ray that this process has joined."""
    if name in serve.status().applications:
        serve.delete(name)  # What a killed server left.
    nodes = sum(node["Alive"] and "CPU" in node["Resources"] for node in ray.nodes())
    device, count, share = plan_replicas(ray.available_resources(), nodes, device, count)
    replicas = serve.deployment(Replica).options(
        num_replicas=count,
        ray_actor_options={"num_gpus": share, "num_cpus": 0} if device == "cuda" else {"num_cpus": share},
        # The batcher bounds the calls under way. A replica that refused one would make Ray's router back off.
        max_ongoing_requests=1000,
        max_constructor_retry_count=2,
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.1,
        logging_config=_LOGGING,
    )
    # The nodes need not share a file system.
    contents = ray.put(np.fromfile(path, np.uint8))
    serve.start(proxy_location="Disabled", logging_config=_LOGGING)
    try:
        try:
            handle = serve.run(replicas.bind([contents], backend, device), name=name, route_prefix=None)
        except RuntimeError as error:
            raise Error(f"the replicas did not start: {error}") from error
        yield Deployment(name, handle, count, device, timeout)
    finally:
        serve.delete(name)
        # An empty Serve without proxies would keep the cluster's next user from having any.
        status = serve.status()
        if not status.applications and not status.proxies:
            serve.shutdown()
