"""Times each model compiled from PyTorch beside the same model exported to ONNX and compiled from that file."""

from __future__ import annotations

import argparse
import copy
import fcntl
import importlib.util
import multiprocessing
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from bench.cases import HEADLINE_MODELS

TARGET = 1.10
# An exporter folds batch norms and scales in 16 bits, so the file itself is further from float32 than the module is.
EXPORT_ALLOWANCE = 2
# ONNX has no state, so a decoding step with its caches as buffers cannot be exported.
MODELS = [model for model in HEADLINE_MODELS if not model.endswith("_decode")]


def export(model: Any, example: Any, path: Path, exporter: str, **options: Any) -> Path:
    """`exporter` is "torchscript" or "dynamo"."""
    import torch

    if exporter == "torchscript" and len(example) > 1:
        # It writes the mask of scaled_dot_product_attention in float32, and so all that follows.
        model = copy.deepcopy(model)
        model.model.set_attn_implementation("eager")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, example, path, dynamo=exporter == "dynamo", verbose=False, **options)
    return path


def measure(name: str, exporter: str, options: argparse.Namespace, scratch: Path) -> tuple[str, bool]:
    """A row of the table, and whether the results were right."""
    with (scratch / "lock").open("a") as lock:
        # Shared to prepare, and alone to be timed.
        fcntl.flock(lock, fcntl.LOCK_SH)
        return compare(name, exporter, options, scratch, lambda: fcntl.flock(lock, fcntl.LOCK_EX))


def compare(
    name: str, exporter: str, options: argparse.Namespace, scratch: Path, wait_until_alone: Callable[[], None]
) -> tuple[str, bool]:
    import torch

    import tensorweld
    from bench import accuracy, runners, timing, zoo

    torch.set_grad_enabled(False)
    model, example = zoo.build(name, options.batch, options.device, getattr(torch, options.dtype))
    judge = accuracy.Judge(model, example)
    path = export(model, example, scratch / f"{name.replace(':', '_')}_{exporter}.onnx", exporter)
    # Each gets its inputs in its own layout: PyTorch's images are channels-last, and ONNX's are not.
    row_major = tuple(x.contiguous() for x in example)
    engines = [
        (tensorweld.compile(source, inputs, backend=options.device), inputs)
        for source, inputs in ((model, example), (path, row_major))
    ]
    worst = max(judge.check(engines[1][0]), key=lambda check: check.error / check.limit)
    right = worst.error <= EXPORT_ALLOWANCE * worst.limit
    timers = [timing.Timer(runners.rotating(engine, inputs), options.device) for engine, inputs in engines]
    timers[0].synchronize()

    wait_until_alone()
    times = []
    for timer in timers:
        timer.warm_up()
        times.append(timer.back_to_back(options.runs))
    ratio = times[1] / times[0]
    steps = " and ".join(str(len(engine.report().steps)) for engine, _ in engines)
    verdict = "WRONG" if not right else "met" if ratio <= TARGET else "missed"
    row = f"| {name} | {exporter} | {steps} | {worst.error:.1e} of {EXPORT_ALLOWANCE * worst.limit:.1e} "
    row += f"| {times[0]:.0f} | {times[1]:.0f} | {ratio:.2f} | {verdict} |"
    if options.profile:
        row += "".join(f"\n{engine.profile(*inputs)}" for engine, inputs in engines)
    return row, right


def main() -> int:
    parser = argparse.ArgumentParser("python -m bench.through_onnx", description=__doc__)
    exporters = ["torchscript", "dynamo"] if importlib.util.find_spec("onnxscript") else ["torchscript"]
    add = parser.add_argument
    add("--models", nargs="+", default=MODELS, metavar="NAME", help="names in bench/zoo.py, or timm:NAME")
    add("--exporters", nargs="+", choices=["torchscript", "dynamo"], default=exporters, help="dynamo needs onnxscript")
    add("--batch", type=int, default=1)
    add("--dtype", choices=["float16", "float32"], default="float16")
    add("--device", choices=["cuda", "cpu"], default="cuda")
    add("--runs", type=int, default=15, help="timed runs of ten calls")
    add("--profile", action="store_true", help="print both engines' times by layer")
    options = parser.parse_args()

    print(f"| Model | Exporter | Steps | Error | From PyTorch (µs) | Through ONNX (µs) | Ratio | Target {TARGET:.2f} |")
    print("| --- | --- | --- | --- | ---: | ---: | ---: | --- |", flush=True)
    cases = [(name, exporter) for name in options.models for exporter in options.exporters]
    all_right = True
    with (
        tempfile.TemporaryDirectory(prefix="tensorweld-bench-") as scratch,
        ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool,
    ):
        futures = [pool.submit(measure, *case, options, Path(scratch)) for case in cases]
        for (name, exporter), future in zip(cases, futures, strict=True):
            error = future.exception()
            row, right = (f"| {name} | {exporter} | failed: {error!r} |", False) if error else future.result()
            print(row, flush=True)
            all_right &= right
    return 0 if all_right else 1


if __name__ == "__main__":
    sys.exit(main())
