"""Clocks. All times are medians, in microseconds."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

import torch

CALLS_PER_RUN = 10
WARM_UP_SECONDS = 0.3


class Timer:
    def __init__(self, call: Callable[[], None], device: str) -> None:
        self.call = call
        self.on_gpu = device == "cuda"
        self.synchronize: Callable[[], None] = torch.get_device_module(device).synchronize

    def warm_up(self) -> None:
        # Long enough for the clocks to rise from idle.
        end = time.perf_counter() + WARM_UP_SECONDS
        while time.perf_counter() < end:
            self._run()

    def back_to_back(self, runs: int) -> float:
        return statistics.median(self._run() for _ in range(runs)) / CALLS_PER_RUN

    def one_call(self, calls: int) -> tuple[float, float]:
        """The time until a call on an idle device returns, and until its result is ready."""
        returned, ready = [], []
        for _ in range(calls):
            start = time.perf_counter()
            self.call()
            returned.append(time.perf_counter() - start)
            self.synchronize()
            ready.append(time.perf_counter() - start)
        return 1e6 * statistics.median(returned), 1e6 * statistics.median(ready)

    def _run(self) -> float:
        if not self.on_gpu:
            began = time.perf_counter()
            self._calls()
            return 1e6 * (time.perf_counter() - began)
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        self._calls()
        end.record()
        self.synchronize()
        return 1e3 * float(start.elapsed_time(end))

    def _calls(self) -> None:
        for _ in range(CALLS_PER_RUN):
            self.call()
