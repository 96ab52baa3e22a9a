"""cumsum, sort, top-k and non-maximum suppression beside eager PyTorch: `python -m bench.ordering [name ...]`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

import tensorweld
from bench.timing import Timer

TARGET = 1.1  # The most time that we may take, in units of PyTorch's.
RUNS = 7
HALF, FLOAT = torch.float16, torch.float32

Operator = Callable[..., Any]


def topk(count: int) -> Operator:
    return lambda x: tuple(x.topk(count))


OPERATORS: dict[str, Operator] = {
    "cumsum": lambda x: x.cumsum(-1),
    "cumsum of columns": lambda x: x.cumsum(0),
    "sort": lambda x: tuple(x.sort(stable=True)),
    **{f"topk {count}": topk(count) for count in (8, 50, 1000)},
}
CASES = [
    ("cumsum", (8, 512), FLOAT),
    ("cumsum", (16384, 1023), HALF),
    ("cumsum", (1, 50257), FLOAT),
    ("cumsum", (1, 1 << 25), FLOAT),
    ("cumsum of columns", (4096, 4096), FLOAT),
    ("cumsum of columns", (8, 1 << 20), HALF),
    ("sort", (1, 100), FLOAT),
    ("sort", (65536, 32), FLOAT),
    ("sort", (4096, 1023), HALF),
    ("sort", (1024, 4096), FLOAT),
    ("sort", (1, 50257), FLOAT),
    ("sort", (64, 32000), HALF),
    ("sort", (1, 1 << 24), FLOAT),
    ("topk 8", (8192, 128), HALF),
    ("topk 50", (1, 50257), FLOAT),
    ("topk 50", (256, 128256), HALF),
    ("topk 1000", (1, 1 << 22), FLOAT),
    ("topk 1000", (512, 32768), FLOAT),
]


class Model(torch.nn.Module):
    def __init__(self, operator: Operator) -> None:
        super().__init__()
        self.operator = operator

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.operator(*inputs)


def microseconds(call: Callable[[], Any], as_graph: bool) -> float:
    call()
    if as_graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            call()
        call = graph.replay
    return Timer(call, "cuda").back_to_back(RUNS)


def compare(name: str, operator: Operator, inputs: tuple[torch.Tensor, ...], as_graph: bool = True) -> None:
    engine = tensorweld.compile(Model(operator), inputs, backend="cuda")
    ours, theirs = engine(*inputs), operator(*inputs)
    if name.startswith("cumsum"):
        exact = operator(inputs[0].double())
        is_right = bool((ours - exact).norm() <= max(2 * (theirs - exact).norm(), 1e-5 * exact.norm()))
    else:
        # Top-k may pick any of equal elements.
        pairs = list(zip(ours, theirs, strict=True))
        is_right = all(torch.equal(*pair) for pair in (pairs[:1] if name.startswith("topk") else pairs))
    our_time = microseconds(lambda: engine(*inputs), False)
    their_time = microseconds(lambda: operator(*inputs), as_graph)
    case = f"{name} {list(inputs[0].shape)} {str(inputs[0].dtype).removeprefix('torch.')}"
    verdict = "WRONG" if not is_right else "ok" if our_time <= TARGET * their_time else "slow"
    print(f"{case:44}{our_time:10.1f}{their_time:10.1f}{our_time / their_time:8.2f}  {verdict}", flush=True)


def compare_suppression(count: int) -> None:
    import torchvision

    corners = torch.rand(count, 2, device="cuda") * 600
    boxes = torch.cat([corners, corners + 20 + torch.rand_like(corners) * 150], 1)
    inputs = (boxes, torch.randperm(count, device="cuda").float())
    # It waits for the number of boxes, so it cannot be captured.
    compare("nms", lambda *given: (torchvision.ops.nms(*given, 0.5),), inputs, as_graph=False)


def main() -> None:
    def is_wanted(name: str) -> bool:
        return name.startswith(tuple(sys.argv[1:]) or "")

    print(f"{'µs':44}{'ours':>10}{'PyTorch':>10}{'ratio':>8}  (target: at most {TARGET})")
    torch.manual_seed(0)
    for name, shape, dtype in CASES:
        if is_wanted(name):
            compare(name, OPERATORS[name], (torch.randn(shape, dtype=dtype, device="cuda"),))
    for count in (300, 5000) if is_wanted("nms") else ():
        compare_suppression(count)


if __name__ == "__main__":
    main()
