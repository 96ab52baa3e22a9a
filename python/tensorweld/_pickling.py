"""An engine travels to another process, such as a Ray worker, as the bytes of its .weld file."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import tensorweld


def reduce_engine(engine: tensorweld.Engine) -> tuple[Any, ...]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "engine.weld")
        engine.save(path)
        # A GPU's number means nothing in another process: Ray shows each worker only those that it was given.
        return engine_from_bytes, (path.read_bytes(), engine.backend, engine._device.partition(":")[0])


def engine_from_bytes(contents: Any, backend: str, device: str) -> tensorweld.Engine:
    # The engine maps the file. The mapping outlives the file's name, except on Windows, which keeps both.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "engine.weld")
        path.write_bytes(contents)
        return tensorweld.load(path, backend=backend, device=device)
