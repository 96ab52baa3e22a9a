"""Runs a diffusers pipeline before and after `accelerate`: a named one, or a tiny one with random weights."""

import argparse
from typing import Any

import diffusers
import torch

import tensorweld


def tiny_pipeline() -> Any:
    torch.manual_seed(0)
    unet = diffusers.UNet2DModel(
        sample_size=16,
        block_out_channels=(32, 64),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "AttnDownBlock2D"),
        up_block_types=("AttnUpBlock2D", "UpBlock2D"),
    )
    return diffusers.DDPMPipeline(unet.eval(), diffusers.DDPMScheduler())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="an unconditional pipeline such as google/ddpm-cifar10-32, or a folder")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--output", help="where to save the image")
    options = parser.parse_args()

    torch.backends.cudnn.allow_tf32 = False  # Otherwise both results are only as close as TF32 allows.
    pipeline = diffusers.DiffusionPipeline.from_pretrained(options.model) if options.model else tiny_pipeline()
    pipeline.to("cuda" if torch.cuda.is_available() else "cpu")

    def draw() -> Any:
        seed = torch.Generator().manual_seed(0)
        return pipeline(generator=seed, num_inference_steps=options.steps, output_type="np").images

    expected = draw()
    tensorweld.accelerate(pipeline)
    images = draw()

    if options.output:
        pipeline.numpy_to_pil(images)[0].save(options.output)
    print(f"Same as PyTorch: {abs(images - expected).max() < 0.5 / 255}, to {abs(images - expected).max():.1e}")
    print(str(tensorweld.report(pipeline)).partition("\nSteps")[0])


if __name__ == "__main__":
    main()
