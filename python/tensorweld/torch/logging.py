"""The level of the logger `torch_tensorrt`. At INFO it logs each report, and above WARNING fallback is silent."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Iterator
from enum import IntEnum
from warnings import catch_warnings, filterwarnings

_LOGGER = logging.getLogger("torch_tensorrt")


class Level(IntEnum):
    InternalError = logging.CRITICAL
    Error = logging.ERROR
    Warning = logging.WARNING
    Info = logging.INFO
    Debug = logging.DEBUG
    Graph = logging.DEBUG - 1


def set_level(level: int) -> None:
    _LOGGER.setLevel(level)


set_reportable_log_level = set_level


@contextlib.contextmanager
def _at(level: int) -> Iterator[None]:
    before = _LOGGER.level
    set_level(level)
    try:
        yield
    finally:
        set_level(before)


@contextlib.contextmanager
def _warnings_at_level() -> Iterator[None]:
    with catch_warnings():
        if not _LOGGER.isEnabledFor(Level.Warning):
            filterwarnings("ignore", "tensorweld")
        yield


internal_errors = functools.partial(_at, Level.InternalError)
errors = functools.partial(_at, Level.Error)
warnings = functools.partial(_at, Level.Warning)
info = functools.partial(_at, Level.Info)
debug = functools.partial(_at, Level.Debug)
graphs = functools.partial(_at, Level.Graph)
_CONTEXTS = {
    "internal_errors": internal_errors,
    "error": errors,
    "warning": warnings,
    "info": info,
    "debug": debug,
    "graphs": graphs,
}
