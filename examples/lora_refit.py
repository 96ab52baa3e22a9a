"""Swaps LoRA adapters in a compiled model: by refitting it, and with a module that follows the weights."""

import copy

import torch

import tensorweld.torch as torch_tensorrt

RANK = 4


def merge_random_adapter(model: torch.nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            up, down = torch.randn(layer.out_features, RANK), torch.randn(RANK, layer.in_features)
            layer.weight.data += 0.02 * (up @ down).to(layer.weight.device)


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    base = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.GELU(), torch.nn.Linear(256, 64)).eval().to(device)
    x = torch.randn(8, 64, device=device)

    compiled = torch_tensorrt.dynamo.compile(torch.export.export(base, (x,)), inputs=[x], immutable_weights=False)
    for adapter in ("first", "second"):
        tuned = copy.deepcopy(base)
        merge_random_adapter(tuned)
        refitted = torch_tensorrt.dynamo.refit_module_weights(compiled, torch.export.export(tuned, (x,)))
        print(f"{adapter} adapter by refit: differs from PyTorch by {(refitted(x) - tuned(x)).abs().max().item():.1e}")

    mutable = torch_tensorrt.MutableTorchTensorRTModule(base)
    mutable(x)
    merge_random_adapter(base)
    print(f"adapter merged in place: differs from PyTorch by {(mutable(x) - base(x)).abs().max().item():.1e}")


if __name__ == "__main__":
    main()
