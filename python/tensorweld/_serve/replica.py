"""What runs in each of Ray Serve's replicas."""

from __future__ import annotations

import os
import sys

import ray
from ray import serve
from ray._common.network_utils import build_address
from ray.serve._private import replica as ray_replica

from tensorweld._core import Error
from tensorweld._pickling import engine_from_bytes
from tensorweld._serve.batching import Arrays


def _listen_on_node_address() -> None:
    """Once it is constructed, a replica opens a gRPC server on every address, and no option says otherwise."""
    add_port = ray_replica.add_port_to_grpc_server
    address = build_address(ray.util.get_node_ip_address(), 0)
    ray_replica.add_port_to_grpc_server = lambda server, _: add_port(server, address)


class Replica:
    def __init__(self, contents: list[ray.ObjectRef], backend: str, device: str) -> None:
        """`contents` holds the one reference to the .weld file's bytes. In a list, Ray passes it on as it is."""
        _listen_on_node_address()
        self._engine = engine_from_bytes(ray.get(contents[0]), backend, device)
        self._name = f"{ray.get_runtime_context().get_node_id()[:8]}/{serve.get_replica_context().replica_id.unique_id}"

    # It never yields, so calls come one at a time, and an error that the GPU finds is that of the present call.
    async def __call__(self, inputs: Arrays) -> tuple[str, Arrays | str]:
        """Its name, and the outputs or what is wrong with the inputs."""
        try:
            outputs = self._engine._run_any(inputs)
            self._engine.synchronize()
        except Error as error:
            self._exit_if_broken()
            return self._name, str(error)
        return self._name, outputs

    def _exit_if_broken(self) -> None:
        """A fault of the GPU lasts as long as the process, whereas bad input is reported once."""
        try:
            self._engine.synchronize()
        except Error as error:
            print(f"tensorweld serve: a replica stops, to be replaced: {error}", file=sys.stderr, flush=True)
            os._exit(1)
