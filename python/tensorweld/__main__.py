"""The `tensorweld` command: the native command line, with what needs Python added."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import tensorweld
from tensorweld import _core
from tensorweld._serve import command as serve

# Commands written in Python: the name, a line for --help, and a function from its arguments to the exit status.
_COMMANDS: list[tuple[str, str, Callable[[list[str]], int]]] = [
    ("serve", "Serve a model over HTTP, on this machine or a Ray cluster", serve.main),
]


def _read_exported_program(path: Path) -> _core.EngineSource:
    try:
        import torch
    except ImportError as error:
        raise tensorweld.Error(f"reading {path} takes PyTorch, which is not installed") from error
    try:
        with path.open("rb") as file:
            program = torch.export.load(file)
    except Exception as error:
        raise tensorweld.Error(f"cannot read {path} as what torch.export.save writes: {error}") from error
    return tensorweld.compile(program, backend="cpu")._source()


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:
        # Python would notice Ctrl-C only once the command has ended.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    words = [os.fsencode(word) for word in (sys.argv[1:] if arguments is None else arguments)]
    status: int = _core.run_command_line(words, _COMMANDS, _read_exported_program)
    return status


if __name__ == "__main__":
    sys.exit(main())
