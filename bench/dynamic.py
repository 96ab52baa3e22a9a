"""BERT-base compiled once for a range of shapes, beside an engine for each shape alone; and the time of a refit."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.export import Dim

import tensorweld.torch as torch_tensorrt
from bench import zoo
from bench.accuracy import relative_error
from bench.runners import rotating
from bench.timing import Timer

SHAPES = ["1x8", "1x128", "1x512", "3x77", "8x128", "16x384", "64x32", "64x512"]
TUNED_FOR = (8, 128)
MOST_SLOWDOWN, MOST_FIRST_CALL_MS, MOST_REFIT_SECONDS = 1.15, 10, 0.2


def seconds(action: Callable[[], Any], device: str) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    action()
    synchronize()
    return time.perf_counter() - start


def tokens(shape: tuple[int, ...], device: str) -> zoo.Inputs:
    ids = torch.randint(0, 30000, shape, device=device)
    return ids, torch.ones_like(ids)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=SHAPES, metavar="BATCHxLENGTH")
    parser.add_argument("--model", default="bert_base", choices=["bert_base", "minilm_l6"])
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    device, dtype = options.device, torch.float16 if options.device == "cuda" else torch.float32

    model, _ = zoo.build(options.model, 1, device, dtype)
    sizes = {0: Dim("batch", min=1, max=64), 1: Dim("length", min=8, max=512)}
    program = torch.export.export(model, tokens(TUNED_FOR, device), dynamic_shapes=((sizes, sizes),))
    module = torch_tensorrt.dynamo.compile(program, device=device, require_full_compilation=True)
    print(f"{options.model} on {module.engine.report().device}, for batch 1 to 64 and length 8 to 512")
    print(f"Targets: at most {MOST_SLOWDOWN}x the static time, and a first call under {MOST_FIRST_CALL_MS} ms")
    print("   shape  static us dynamic us         ratio  first call ms extra ms difference")
    for name in options.shapes:
        inputs = tokens(tuple(map(int, name.split("x"))), device)
        # From the same trace, with the sizes fixed before the compiler sees them.
        static = module._compilation.build(shapes=[x.shape for x in inputs])
        expected = static(*inputs)
        static(*inputs)  # Leaves PyTorch's allocator a block for the next result.
        first = 1e3 * seconds(lambda: module.engine(*inputs), device)  # noqa: B023
        difference = relative_error(module.engine(*inputs), expected)
        times = []
        for engine in (static, module.engine):
            timer = Timer(rotating(engine, inputs), device)
            timer.warm_up()
            times.append(timer.back_to_back(options.runs))
        ratio = times[1] / times[0]
        print(
            f"{name:>8} {times[0]:10.0f} {times[1]:10.0f} {ratio:6.2f} {verdict(ratio <= MOST_SLOWDOWN):6}"
            f" {first:7.1f} {verdict(first < MOST_FIRST_CALL_MS):6} {first - times[1] / 1e3:8.1f} {difference:10.1e}",
            flush=True,
        )

    inputs = tokens((2, 16), device)
    for weight in model.parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    before = relative_error(module(*inputs), model(*inputs))
    refit = seconds(lambda: torch_tensorrt.dynamo.refit_module_weights(module, program, in_place=True), device)
    after = relative_error(module(*inputs), model(*inputs))
    print(f"Refit: {refit:.3f} s, target {MOST_REFIT_SECONDS} s, {verdict(refit < MOST_REFIT_SECONDS)}")
    print(f"Difference from PyTorch with the new weights: {before:.1e} before it, {after:.1e} after")


if __name__ == "__main__":
    main()
