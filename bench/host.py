"""The CPU time of a call with three inputs and one output whose addresses change: `python -m bench.host`."""

from __future__ import annotations

import statistics
import time

import torch

import tensorweld

CALLS_PER_RUN = 100
RUNS = 40


class Model(torch.nn.Module):
    """Each input enters at a kernel of its own, so a call touches four kernels' arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(64, 64) for _ in range(4))

    def forward(self, a: torch.Tensor, b: torch.Tensor, c: torch.Tensor) -> torch.Tensor:
        first, second, third, last = self.layers
        result: torch.Tensor = last(third(second(first(a)) + b) + c)
        return result


def microseconds_per_call(engine: tensorweld.Engine, sets_of_addresses: int) -> float:
    """Runs are short and start on an idle GPU, so no call waits for room in the queue."""
    inputs = [torch.randn(3, 16, 64, device="cuda").half().unbind() for _ in range(sets_of_addresses)]
    results: list[object] = [None] * sets_of_addresses
    runs = []
    for run in range(RUNS):
        turns = [call % sets_of_addresses for call in range(run * CALLS_PER_RUN, (run + 1) * CALLS_PER_RUN)]
        torch.cuda.synchronize()
        start = time.perf_counter()
        for turn in turns:
            results[turn] = engine(*inputs[turn])
        runs.append(time.perf_counter() - start)
    return 1e6 * statistics.median(runs[RUNS // 2 :]) / CALLS_PER_RUN


def main() -> None:
    model = Model().eval().half().cuda()
    example = tuple(torch.randn(16, 64, device="cuda").half() for _ in range(3))
    for sets in (1, 3, 1000):
        microseconds = microseconds_per_call(tensorweld.compile(model, example), sets)
        print(f"{sets:5} sets of addresses in turn: {microseconds:.1f} µs of CPU time a call")


if __name__ == "__main__":
    main()
