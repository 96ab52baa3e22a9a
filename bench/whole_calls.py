"""What the benchmarks of `accelerate` share."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import tensorweld


@dataclass
class Measured:
    result: Any
    first_seconds: float  # With compiling.
    seconds: float
    peak_bytes: int  # Beyond what was allocated before.


def measure(call: Callable[[], Any], device: str, runs: int, accelerated: Any = None) -> Measured:
    """Times calls until their work is done. The memory of an `accelerated` model includes its engines'."""
    module, times, before = torch.get_device_module(device), [], 0
    for run in range(2 + runs):
        if run == 2 and device == "cuda":
            module.reset_peak_memory_stats()
            before = module.memory_allocated()
        module.synchronize()
        start = time.perf_counter()
        result = call()
        module.synchronize()
        times.append(time.perf_counter() - start)
    peak = module.max_memory_allocated() - before if device == "cuda" else 0
    if accelerated is not None:
        report: Any = tensorweld.report(accelerated)
        if report.fallback_ops or report.eager_calls:
            print(f"Left to PyTorch: {[*report.fallback_ops, *report.eager_calls]}")
        peak += report.weight_bytes + max((engine.arena_bytes for engine in report.engines), default=0)
    return Measured(result, times[0], statistics.median(times[2:]), peak)


def print_row(runner: str, figure: str, measured: Measured, remark: str) -> None:
    memory = f"{measured.peak_bytes / 1e6:.0f} MB beyond the weights"
    print(f"  {runner:<11} {figure:>16}   first call {measured.first_seconds:5.1f} s   {memory}   {remark}", flush=True)


def print_ratio(ours: Measured, peers: list[Measured], target: float) -> None:
    if peers:
        ratio = min(peer.seconds for peer in peers) / ours.seconds
        print(f"  {ratio:.2f}x the best peer that was run, target {target}x: {'met' if ratio >= target else 'MISSED'}")
