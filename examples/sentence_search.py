"""Finds the sentence that answers a question, with a pretrained embedding model compiled by tensorweld."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from transformers import AutoModel, AutoTokenizer

import tensorweld

SENTENCES = [
    "The bakery on the corner opens at six.",
    "Air scatters short wavelengths of sunlight more than long ones.",
    "A GPU runs thousands of threads at once.",
    "Tides are caused mostly by the pull of the Moon.",
    "She tuned the cello before the concert began.",
]


class Embedder(torch.nn.Module):
    """Gives each sentence the mean of its tokens' vectors, scaled to length one."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.encoder = AutoModel.from_pretrained(name)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        tokens = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        total = (tokens.float() * mask[..., None]).sum(1)
        return total / (total * total).sum(1, keepdim=True).sqrt()


def milliseconds(call: Callable[[], torch.Tensor]) -> float:
    """The median time until the result is in host memory."""
    times = []
    for _ in range(30):
        start = time.perf_counter()
        call().cpu()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2", help="a hub name or a folder")
    options = parser.parse_args()

    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    model = Embedder(options.model).eval().to(device, dtype)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    text = tokenizer([options.question, *SENTENCES], padding=True, truncation=True, return_tensors="pt").to(device)
    inputs = (text["input_ids"], text["attention_mask"])

    start = time.perf_counter()
    engine = tensorweld.compile(model, inputs)
    build_seconds = time.perf_counter() - start
    vectors = engine(*inputs)

    print(f"\n{options.question}")
    for similarity, sentence in sorted(zip((vectors[1:] @ vectors[0]).tolist(), SENTENCES, strict=True), reverse=True):
        print(f"  {similarity:5.2f}  {sentence}")
    print(f"\nCompiled for the {engine.backend} back end in {build_seconds:.1f} s.")
    print(f"Largest difference from PyTorch: {(vectors - model(*inputs)).abs().max():.1e}")
    ours, eager = milliseconds(lambda: engine(*inputs)), milliseconds(lambda: model(*inputs))
    print(f"A call takes {ours:.2f} ms, and {eager:.2f} ms in eager PyTorch.")


if __name__ == "__main__":
    main()
