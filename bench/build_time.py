"""The time to a first result with an empty and with a warm cache, beside a cold `torch.compile`.

Each figure comes from a new process. Processes import and make their models side by side, then take turns.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.cases import HEADLINE_MODELS

COLD_SECONDS, WARM_SECONDS, TIMES_SOONER = 3, 0.4, 5
# Libraries print too.
MARK = "build_time: "

Times = dict[str, float]


def report_and_wait(times: Times) -> None:
    print(MARK + json.dumps(times), flush=True)
    if not sys.stdin.readline():
        os._exit(0)


def work(role: str, name: str, device: str, capture_alone: bool) -> None:
    import torch

    import tensorweld
    from bench import zoo
    from tensorweld._pytorch.pipeline import capture

    torch.set_grad_enabled(False)
    synchronize = torch.get_device_module(device).synchronize
    model, example = zoo.build(name, 1, device, torch.float16)
    synchronize()
    if capture_alone:
        report_and_wait({})
    start = time.perf_counter()
    if role == "peer":
        torch.compile(model)(*example)
        synchronize()
        return report_and_wait({"total": time.perf_counter() - start})

    program = capture(model, example, None, None)[0]
    captured = time.perf_counter() - start
    if not capture_alone:
        report_and_wait({})
    start = time.perf_counter()
    engine = tensorweld.compile(program, backend=device)
    compiled = time.perf_counter()
    engine(*example)
    engine.synchronize()
    end = time.perf_counter()
    graph = engine.report().build_seconds + end - compiled
    report_and_wait(
        {"capture": captured, "graph": graph, "translate": end - start - graph, "total": captured + end - start}
    )


class Worker:
    def __init__(self, role: str, name: str, options: argparse.Namespace, scratch: Path) -> None:
        folder = scratch / name.replace(":", "_")
        caches = {
            variable: str(folder / variable)
            for variable in ("TENSORWELD_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        }
        # Capture uses one core, so it need wait only where the figure is compared with the peer's.
        job = [role, name, options.device, role != "warm" and not options.no_peer]
        self.label = f"{name}, {role}"
        self.process = subprocess.Popen(
            [sys.executable, "-m", "bench.build_time", "--work", json.dumps(job)],
            env=os.environ | caches | {"CUDA_CACHE_DISABLE": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def read(self) -> Times:
        for line in self.process.stdout or ():
            if line.startswith(MARK):
                return json.loads(line.removeprefix(MARK))
        raise SystemExit(f"{self.label} ended with status {self.process.wait()}")

    def take_turn(self) -> Times:
        print(file=self.process.stdin, flush=True)
        return self.read()


def describe(name: str, cold: Times, warm: Times, peer: Times | None = None) -> str:
    line = (
        f"{name:20} graph to first result: cold {cold['graph']:.2f} s (target {COLD_SECONDS}), "
        f"warm {warm['graph']:.2f} s (target {WARM_SECONDS}). "
        f"With capture {cold['capture']:.2f} s and translation {cold['translate']:.2f} s: {cold['total']:.2f} s"
    )
    if peer:
        line += (
            f"; torch.compile {peer['total']:.1f} s, {peer['total'] / cold['total']:.1f} times (target {TIMES_SOONER})"
        )
    return line


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.build_time", description=__doc__)
    parser.add_argument("--models", nargs="+", default=HEADLINE_MODELS, metavar="NAME", help="names in bench/zoo.py")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--no-peer", action="store_true", help="skip torch.compile, and capture side by side")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="models that prepare side by side")
    parser.add_argument("--work", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work:
        return work(*json.loads(options.work))

    roles = ["cold", "warm"] if options.no_peer else ["cold", "warm", "peer"]
    with tempfile.TemporaryDirectory(prefix="tensorweld-bench-", ignore_cleanup_errors=True) as scratch:
        for first in range(0, len(options.models), options.jobs):
            names = options.models[first : first + options.jobs]
            teams = {name: [Worker(role, name, options, Path(scratch)) for role in roles] for name in names}
            workers = [worker for team in teams.values() for worker in team]
            for worker in workers:
                worker.read()
            for name, team in teams.items():
                print(describe(name, *(worker.take_turn() for worker in team)), flush=True)
            # They end only now, since a process that leaves the GPU stalls the others.
            for worker in workers:
                worker.process.communicate()


if __name__ == "__main__":
    main()
