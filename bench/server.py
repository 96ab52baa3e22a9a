"""`tensorweld serve` in a process of its own, for its benchmark and its tests."""

from __future__ import annotations

import subprocess
import sys
import threading
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

# Ray starts slowly on a busy machine.
PATIENCE = 600


@contextmanager
def python_process(*arguments: object, env: Mapping[str, str] | None = None) -> Iterator[subprocess.Popen[str]]:
    """Nothing that it starts outlives the block."""
    command = [sys.executable, *map(str, arguments)]
    # Ray signals whole process groups, which must not be the caller's.
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env, process_group=0) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                family = family_of(process.pid)
                for member in family:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


def family_of(pid: int) -> list[psutil.Process]:
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def read_until(process: subprocess.Popen[str], start: str) -> list[str]:
    """The lines that it prints, up to the first that starts so."""
    assert process.stdout is not None
    watchdog = threading.Timer(PATIENCE, process.kill)
    watchdog.start()
    lines = []
    try:
        for line in process.stdout:
            lines.append(line.rstrip())
            if line.startswith(start):
                return lines
    finally:
        watchdog.cancel()
    raise RuntimeError(f"it ended without printing {start!r}: {lines}")


@contextmanager
def ray_process(
    *arguments: object, ready: str, env: Mapping[str, str] | None = None
) -> Iterator[tuple[subprocess.Popen[str], list[str]]]:
    """A process that starts Ray, and its lines up to `ready`.

    A node gives its agents a fixed 15 s to start, which an overloaded machine can miss, so it has several tries.
    """
    for tries_left in reversed(range(4)):
        with python_process(*arguments, env=env) as process:
            try:
                lines = read_until(process, ready)
            except RuntimeError:
                if tries_left:
                    continue
                raise
            yield process, lines
            return


@dataclass
class Server:
    process: subprocess.Popen[str]
    banner: list[str]

    @property
    def address(self) -> str:
        return self.banner[-1].rpartition("http://")[2]

    def metrics(self) -> dict[str, float]:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{self.address}/metrics", timeout=PATIENCE) as response:
            samples = [line.rpartition(" ") for line in response.read().decode().splitlines() if line[0] != "#"]
        return {name.removeprefix("tensorweld_"): float(value) for name, _, value in samples}

    def calls(self) -> dict[str, float]:
        """How many each replica has made."""
        return {name.split('"')[1]: value for name, value in self.metrics().items() if name.startswith("calls_total")}


@contextmanager
def serve(*arguments: object, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    with ray_process("-m", "tensorweld", "serve", "--port", 0, *arguments, ready="Serving", env=env) as (
        process,
        lines,
    ):
        yield Server(process, lines)
        process.terminate()
        process.wait(PATIENCE)
