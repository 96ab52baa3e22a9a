"""The defaults that programs import, mostly to clear TensorRT's caches. Nothing is written to these places."""

import os
import tempfile

ENGINE_CACHE_DIR = os.path.join(tempfile.gettempdir(), "torch_tensorrt_engine_cache")
TIMING_CACHE_PATH = os.path.join(ENGINE_CACHE_DIR, "timing_cache.bin")
ENGINE_CACHE_SIZE = 5 << 30
MIN_BLOCK_SIZE = 1
