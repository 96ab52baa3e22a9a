"""The default path on a CPU beside ONNX Runtime's own Python package, on one file: `python -m bench.delegation`."""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import tensorweld
from bench import timing, zoo

TARGET = 1.05
CALLS_PER_TURN = 10


def measure(name: str, file: Path, turns: int) -> str:
    import onnxruntime

    model, example = zoo.build(name, 1, "cpu", torch.float32)
    tensorweld.compile(model, example, backend="cpu").save(file)
    engine, session = tensorweld.compile(file, device="cpu"), onnxruntime.InferenceSession(file)
    inputs = {port.name: x.contiguous().numpy() for port, x in zip(session.get_inputs(), example, strict=True)}
    calls: list[Callable[[], Any]] = [lambda: engine.run(inputs), lambda: session.run(None, inputs)]
    # Their threads spin for a while after a call, so they take long turns. The best is the least disturbed.
    times = [[timing.Timer(call, "cpu").one_call(CALLS_PER_TURN)[0] for call in calls] for _ in range(turns)]
    through, direct = map(min, zip(*times, strict=True))
    times_text = f"{through:9.0f} µs on {engine.backend}, {direct:9.0f} µs directly"
    return f"{name:16} {times_text}: ratio {through / direct:.3f} (target {TARGET})"


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.delegation", description=__doc__)
    parser.add_argument("--models", nargs="+", default=["mobilenetv2", "minilm_l6"], metavar="NAME")
    parser.add_argument("--turns", type=int, default=10)
    options = parser.parse_args()
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            print(measure(name, Path(folder, f"{name}.onnx"), options.turns), flush=True)


if __name__ == "__main__":
    main()
