"""One call of each part of a diffusion pipeline for a 1024 x 1024 image, accelerated and in PyTorch."""

from __future__ import annotations

import argparse
import functools
from typing import Any

import diffusers
import torch

import tensorweld
from bench import zoo
from bench.accuracy import relative_error
from bench.runners import Captured, compile_peer
from bench.whole_calls import measure, print_ratio, print_row

TARGET = 1.3
PEERS = ("eager", "default", "max-autotune")
GUIDED = 2  # Classifier-free guidance doubles the batch.


class UNet(torch.nn.Module):
    """SDXL's."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.model: Any = diffusers.UNet2DConditionModel(
            block_out_channels=(320, 640, 1280),
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
            transformer_layers_per_block=(1, 2, 10),
            attention_head_dim=(5, 10, 20),
            cross_attention_dim=2048,
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=256,
            projection_class_embeddings_input_dim=2816,
        )
        shapes = [(4, side, side), (77, 2048), (1280,), (6,)]
        self.example = (*(torch.randn(GUIDED, *shape) for shape in shapes), torch.tensor(500))

    def forward(self, latent: Any, text: Any, pooled: Any, crop: Any, time: Any) -> torch.Tensor:
        return self.model(latent, time, text, added_cond_kwargs={"text_embeds": pooled, "time_ids": crop}).sample


class DiT(torch.nn.Module):
    """DiT-XL/2, at its largest published size: half the side of the others."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.model: Any = diffusers.DiTTransformer2DModel(out_channels=8, sample_size=side // 2)
        self.example = torch.randn(GUIDED, 4, side // 2, side // 2), torch.full((GUIDED,), 500), torch.arange(GUIDED)

    def forward(self, latent: Any, time: Any, labels: Any) -> torch.Tensor:
        return self.model(latent, time, labels).sample


class Decoder(torch.nn.Module):
    """That of Stable Diffusion's VAE."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.model: Any = diffusers.AutoencoderKL(
            block_out_channels=(128, 256, 512, 512),
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            layers_per_block=2,
        )
        self.example = (torch.randn(1, 4, side, side),)

    def forward(self, latent: Any) -> torch.Tensor:
        return self.model.decode(latent).sample


MODELS = {"unet": UNet, "dit": DiT, "vae": Decoder}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"of {', '.join(MODELS)}")
    parser.add_argument("--peers", nargs="*", default=PEERS[:2], choices=PEERS, help="all but eager take minutes")
    parser.add_argument("--side", type=int, default=128, help="of the latent, an eighth of the image's")
    parser.add_argument("--static", action="store_true", help="dynamic_shapes=False, which compiles sooner")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    device, dtype = options.device, torch.float16 if options.device == "cuda" else torch.float32

    for name in options.models:
        torch.manual_seed(0)
        with torch.device(device):
            model: Any = MODELS[name](options.side)
        zoo.roughen(model)
        model = model.eval().to(dtype, memory_format=torch.channels_last)
        inputs = tuple(x.to(dtype) if x.is_floating_point() else x for x in model.example)
        print(f"{name}: {sum(weight.numel() for weight in model.parameters()) / 1e6:.0f} M parameters")
        plain = measure(functools.partial(model, *inputs), device, options.runs)
        print_row("no graph", f"{1e3 * plain.seconds:.2f} ms", plain, "")
        peers = [plain]
        for peer in options.peers:
            function = compile_peer(peer, model)
            call = (
                Captured(function, inputs).replaying(inputs)
                if device == "cuda"
                else functools.partial(function, *inputs)
            )
            peers.append(measure(call, device, options.runs))
            print(f"  {peer:<11} {1e3 * peers[-1].seconds:13.2f} ms   in a CUDA graph", flush=True)
        tensorweld.accelerate(model.model, dynamic_shapes=not options.static)
        ours = measure(functools.partial(model, *inputs), device, options.runs, model.model)
        difference = f"differs from eager by {relative_error(ours.result, plain.result):.1e}"
        print_row("tensorweld", f"{1e3 * ours.seconds:.2f} ms", ours, difference)
        print_ratio(ours, peers, TARGET)


if __name__ == "__main__":
    main()
