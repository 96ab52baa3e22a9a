"""Single operators, small and large, beside eager PyTorch. None may be much slower."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F

from bench.beside_eager import Cases, Shape, main
from bench.zoo import Case


class Call(torch.nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.function(*inputs)


def on(function: Callable[..., torch.Tensor], count: int = 1) -> Callable[[Shape], Case]:
    return lambda shape: (Call(function), tuple(torch.randn(shape).half() for _ in range(count)))


def indexed(function: Callable[..., torch.Tensor], whole: bool) -> Callable[[Shape], Case]:
    """With an index for each element of a row, or else for each row. No index repeats."""

    def build(shape: Shape) -> Case:
        index = torch.rand(shape).argsort(-1) if whole else torch.randperm(shape[0])
        return Call(function), (torch.randn(shape).half(), index)

    return build


def layer(make: Callable[[int], torch.nn.Module], axis: int = 1) -> Callable[[Shape], Case]:
    return lambda shape: (make(shape[axis]).half(), (torch.randn(shape).half(),))


MATRICES = [(197, 1023), (4096, 8192)]
ROWS = [(1, 50257), *MATRICES]
CUBES = [(8, 197, 63), (64, 512, 1024)]
IMAGES = [(1, 32, 57, 57), (16, 128, 128, 128)]
SQUARES = [(197, 197), (1023, 1023), (4096, 4096)]
HEADS = [(1, 12, 1023, 64), (1, 16, 8192, 64), (2, 32, 4096, 128)]

CASES: Cases = {
    "add": (on(torch.add, 2), [(197, 1023), (4095, 8191)]),
    "transpose": (on(lambda x: x.T.contiguous()), MATRICES),
    "concatenate": (on(lambda x, y: torch.cat([x, y], -1), 2), MATRICES),
    "top 50": (on(lambda x: x.topk(50)[0]), ROWS),
    "top 2000": (on(lambda x: x.topk(2000)[0]), [(1, 50257), (16, 500_000)]),
    "sort": (on(lambda x: x.sort()[0]), ROWS),
    "argmax": (on(lambda x: x.argmax(-1)), ROWS),
    "softmax of rows": (on(lambda x: x.softmax(-1)), ROWS),
    "softmax of columns": (on(lambda x: x.softmax(0)), MATRICES),
    "cumsum of rows": (on(lambda x: x.float().cumsum(-1)), ROWS),
    "cumsum of columns": (on(lambda x: x.float().cumsum(0)), MATRICES),
    "sum": (on(lambda x: x.float().sum()), [*CUBES, (9_999_991,)]),
    "sum of axis 0": (on(lambda x: x.sum(0)), CUBES),
    "sum of axis 1": (on(lambda x: x.sum(1)), CUBES),
    "sum of axis 2": (on(lambda x: x.sum(2)), CUBES),
    "gather": (indexed(lambda x, i: x.gather(1, i), True), MATRICES),
    "select rows": (indexed(lambda x, i: x.index_select(0, i), False), MATRICES),
    "scatter": (indexed(lambda x, i: x.scatter(1, i, x), True), MATRICES),
    "add to rows": (indexed(lambda x, i: x.index_add(0, i, x), False), MATRICES),
    "layer norm": (layer(torch.nn.LayerNorm), MATRICES),
    "group norm": (layer(lambda channels: torch.nn.GroupNorm(32, channels)), IMAGES),
    "resize, nearest": (on(lambda x: F.interpolate(x, scale_factor=2)), IMAGES),
    "resize, bilinear": (on(lambda x: F.interpolate(x, scale_factor=2, mode="bilinear")), IMAGES),
    "resize, bicubic": (on(lambda x: F.interpolate(x, scale_factor=1.5, mode="bicubic")), IMAGES),
    "max pool": (on(lambda x: F.max_pool2d(x, 3, 2, 1)), IMAGES),
    "convolution": (layer(lambda c: torch.nn.Conv2d(c, c, 3, padding=1)), [*IMAGES, (32, 96, 56, 56)]),
    "convolution, 1-D": (layer(lambda c: torch.nn.Conv1d(c, c, 7, padding=3)), [(1, 80, 1023), (16, 256, 8192)]),
    "convolution, 3-D": (
        layer(lambda c: torch.nn.Conv3d(c, c, 3, padding=1)),
        [(1, 16, 9, 21, 21), (2, 64, 32, 64, 64)],
    ),
    "convolution, transposed": (layer(lambda c: torch.nn.ConvTranspose2d(c, c // 2, 4, 2, 1)), IMAGES),
    "convolution, grouped": (layer(lambda c: torch.nn.Conv2d(c, c, 3, padding=1, groups=c // 8)), IMAGES),
    "linear": (layer(lambda width: torch.nn.Linear(width, width)), SQUARES),
    "matmul": (on(torch.matmul, 2), [*SQUARES, (96, 512, 512)]),
    "attention": (on(F.scaled_dot_product_attention, 3), HEADS),
    "attention, causal": (on(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True), 3), HEADS),
}


if __name__ == "__main__":
    main("bench.operators")
