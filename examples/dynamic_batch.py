"""A Torch-TensorRT program with one import changed: compiles for a range of batches, saves, loads and calls."""

import tempfile
from pathlib import Path

import torch

import tensorweld.torch as torch_tensorrt


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Sequential(
        torch.nn.Conv2d(3, 16, 3, stride=2),
        torch.nn.BatchNorm2d(16),
        torch.nn.ReLU(),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(16, 10),
    )
    model = model.eval().to(device)
    images = torch_tensorrt.Input(min_shape=(1, 3, 32, 32), opt_shape=(4, 3, 32, 32), max_shape=(16, 3, 32, 32))
    compiled = torch_tensorrt.compile(model, ir="dynamo", inputs=[images], min_block_size=1)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "classifier.pt2"
        torch_tensorrt.save(compiled, path, inputs=[images])
        loaded = torch_tensorrt.load(path).module()

    for batch in (1, 7, 16):
        x = torch.randn(batch, 3, 32, 32, device=device)
        print(f"batch {batch}: differs from PyTorch by {(loaded(x) - model(x)).abs().max().item():.1e}")


if __name__ == "__main__":
    main()
