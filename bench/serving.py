"""Requests a second and latency of `tensorweld serve`: `python -m bench.serving [--tiny] [--seconds S]`."""

from __future__ import annotations

import argparse
import asyncio
import json
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch

import tensorweld
from bench import zoo
from bench.server import serve

CLIENTS = 1, 16, 64
ROUNDS = 3
DATATYPES = {"int64": "INT64", "float32": "FP32", "float16": "FP16"}


class MeanOfTokens(torch.nn.Module):
    """What an embedding service returns."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
        return self.model(*inputs).mean(1)


def build_engine(tiny: bool) -> tuple[tensorweld.Engine, dict[str, np.ndarray]]:
    """An engine for batches of up to 64 rows, and the inputs of one row."""
    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    if tiny:
        model: torch.nn.Module = torch.nn.Linear(64, 64).to(device, dtype).eval()
        inputs: tuple[torch.Tensor, ...] = (torch.randn(16, 1, 64, device=device, dtype=dtype),)
    else:
        model, inputs = zoo.build("minilm_l6", 16, device, dtype)
    batch = {0: torch.export.Dim("batch", max=max(CLIENTS))}
    engine = tensorweld.compile(MeanOfTokens(model), (inputs,), backend=device, dynamic_shapes=[(batch,) * len(inputs)])
    return engine, {name: x[:1].cpu().numpy() for name, x in zip(engine.input_names, inputs, strict=True)}


def encode_request(inputs: dict[str, np.ndarray]) -> bytes:
    tensors = [
        {
            "name": name,
            "datatype": DATATYPES[x.dtype.name],
            "shape": x.shape,
            "parameters": {"binary_data_size": x.nbytes},
        }
        for name, x in inputs.items()
    ]
    text = json.dumps({"inputs": tensors, "parameters": {"binary_data_output": True}}).encode()
    body = text + b"".join(x.tobytes() for x in inputs.values())
    lengths = f"Inference-Header-Content-Length: {len(text)}\r\nContent-Length: {len(body)}"
    return f"POST /v2/models/model/infer HTTP/1.1\r\nHost: localhost\r\n{lengths}\r\n\r\n".encode() + body


async def load(address: str, request: bytes, clients: int, seconds: float) -> tuple[list[float], float]:
    """Each request's latency, and the time for all. The clients use bare sockets, so as not to be what is measured."""
    latencies = []
    start = time.perf_counter()

    async def client() -> None:
        reader, writer = await asyncio.open_connection(*address.split(":"))
        while (sent := time.perf_counter()) < start + seconds:
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.findall(rb"\ncontent-length: (\d+)", head)[0]))
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(body.decode())
            latencies.append(time.perf_counter() - sent)
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return latencies, time.perf_counter() - start


def call_directly(
    engine: tensorweld.Engine, inputs: dict[str, np.ndarray], seconds: float
) -> tuple[list[float], float]:
    engine.run(inputs)
    latencies = []
    start = time.perf_counter()
    while (called := time.perf_counter()) < start + seconds:
        engine.run(inputs)
        latencies.append(time.perf_counter() - called)
    return latencies, sum(latencies)


def print_row(way: str, clients: int, rounds: list[tuple[list[float], float]]) -> tuple[float, float]:
    """Gives the requests a second, and the median latency in milliseconds."""
    latencies = np.concatenate([latencies for latencies, _ in rounds])
    rate = len(latencies) / sum(seconds for _, seconds in rounds)
    median, p99 = 1e3 * np.percentile(latencies, [50, 99])
    print(f"| {way} | {clients} | {rate:.1f} | {median:.2f} | {p99:.2f} |", flush=True)
    return rate, median


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--tiny", action="store_true", help="One small layer for MiniLM, which leaves the server's cost"
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="For each row of the table")
    options = parser.parse_args()
    seconds = options.seconds / ROUNDS
    engine, inputs = build_engine(options.tiny)
    request = encode_request(inputs)

    with ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.weld")
        engine.save(path)
        servers = {
            way: stack.enter_context(serve(path, "--backend", engine.backend, "--replicas", 1, "--max-batch", rows))
            for way, rows in [("Unbatched", 1), ("Batched", max(CLIENTS))]
        }
        print(*servers["Batched"].banner[:-1], sep="\n")
        print("| Way | Clients | Requests/s | Median ms | p99 ms |\n| --- | --- | --- | --- | --- |")
        print_row("Direct call", 1, [call_directly(engine, inputs, options.seconds)])
        rates, medians = {}, {}
        for clients in CLIENTS:
            # The two take turns, so that they share the machine's noise. The first round warms up.
            rounds = [
                {way: asyncio.run(load(server.address, request, clients, seconds)) for way, server in servers.items()}
                for _ in range(1 + ROUNDS)
            ]
            for way in servers:
                rates[way, clients], medians[way, clients] = print_row(way, clients, [r[way] for r in rounds[1:]])
    print(f"Batching at 64 clients: {rates['Batched', 64] / rates['Unbatched', 64]:.1f}x (target on a GPU: at least 3)")
    print(f"It adds for one client: {medians['Batched', 1] - medians['Unbatched', 1]:.2f} ms (target: under 1)")


if __name__ == "__main__":
    main()
