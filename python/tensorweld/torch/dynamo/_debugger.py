"""Logging what is compiled within a block."""

from __future__ import annotations

import contextlib
import logging as python_logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensorweld.torch import logging


@contextlib.contextmanager
def Debugger(log_level: str = "debug", *, logging_dir: str | None = None, **of_tensorrt: Any) -> Iterator[None]:
    """Logs each engine's report: to `torch_tensorrt_logging.log` in `logging_dir` if given, and otherwise to stderr."""
    if log_level not in logging._CONTEXTS:
        raise ValueError(f"expected log_level to be one of {', '.join(logging._CONTEXTS)}, got {log_level!r}")
    handler: python_logging.Handler = python_logging.StreamHandler()
    if logging_dir is not None:
        Path(logging_dir).mkdir(parents=True, exist_ok=True)
        handler = python_logging.FileHandler(Path(logging_dir, "torch_tensorrt_logging.log"), encoding="utf-8")
    logging._LOGGER.addHandler(handler)
    try:
        with logging._CONTEXTS[log_level]():
            yield
    finally:
        logging._LOGGER.removeHandler(handler)
        handler.close()
