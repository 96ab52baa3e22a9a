"""The base of programs' own engine caches."""

from typing import Any


class BaseEngineCache:
    """Accepted as `custom_engine_cache` and never called: kernels are in tensorweld's own cache."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
