from __future__ import annotations

import os
import re
import shutil
import tempfile
import urllib.request
from pathlib import Path

from tensorweld.webnn._native import FilePath, OperationError, ValidationError

_FILES = {"graph": "model.webnn", "weights": "model.weights", "manifest": "manifest.json"}


class Hub:
    """Graph files from the Hugging Face hub, or from the mirror that `HF_ENDPOINT` names, in pywebnn's cache."""

    def __init__(self, cache_dir: FilePath | None = None) -> None:
        self.cache_dir = Path.home() / ".cache" / "webnn" if cache_dir is None else Path(cache_dir)

    def download_model(self, model_id: str, force: bool = False) -> dict[str, str]:
        """The paths of the `graph`, `weights` and `manifest` of "user/name". Files in the cache stay unless `force`."""
        folder = self._folder(model_id)
        folder.mkdir(parents=True, exist_ok=True)
        endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
        # The files enter the cache only once all have arrived whole.
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            wanted = [name for name in _FILES.values() if force or not (folder / name).exists()]
            for name in wanted:
                url = f"{endpoint}/{model_id}/resolve/main/{name}"
                try:
                    urllib.request.urlretrieve(url, Path(staging, name))
                except OSError as error:
                    raise OperationError(f"cannot download {url}: {error}") from error
            for name in wanted:
                Path(staging, name).replace(folder / name)
        return {key: str(folder / name) for key, name in _FILES.items()}

    def list_cached_models(self) -> list[str]:
        graphs = self.cache_dir.glob(f"*--*/{_FILES['graph']}")
        return sorted(graph.parent.name.replace("--", "/", 1) for graph in graphs)

    def clear_cache(self, model_id: str | None = None) -> None:
        """Deletes one model, or all. Other files in the cache's folder stay."""
        for cached in self.list_cached_models():
            if model_id in (None, cached):
                shutil.rmtree(self._folder(cached))

    def _folder(self, model_id: str) -> Path:
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model_id, re.ASCII):
            raise ValidationError(f"expected a model id such as 'user/name', got {model_id!r}")
        return self.cache_dir / model_id.replace("/", "--")
