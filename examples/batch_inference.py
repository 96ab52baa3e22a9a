"""Runs an engine over a data set, on the workers of a Ray cluster: `python batch_inference.py ADDRESS`."""

import sys

import numpy as np
import ray
import torch

import tensorweld

device = "cuda" if torch.cuda.is_available() else "cpu"
model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.GELU(), torch.nn.Linear(64, 4)).eval()
engine = tensorweld.compile(model.to(device), torch.randn(256, 16, device=device), dynamic_shapes=True)


class Classify:
    def __init__(self, engine: tensorweld.Engine) -> None:
        self.engine = engine  # It arrives as the bytes of its .weld file, and needs no torch here.

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"label": self.engine(batch["data"]).argmax(axis=1)}


ray.init(sys.argv[1])
features = np.random.default_rng(0).standard_normal((1000, 16), dtype=np.float32)
labels = ray.data.from_numpy(features).map_batches(
    Classify, fn_constructor_args=(engine,), batch_size=256, num_gpus=1 if engine.backend == "cuda" else 0
)
print("Rows in each class:", np.bincount([row["label"] for row in labels.take_all()]))
print("Called directly:   ", np.bincount(engine(features).argmax(axis=1)))
