"""What lower precisions cost on pretrained models, which it downloads. The text is Python's own language reference."""

from __future__ import annotations

import argparse
import pydoc_data.topics
import re
from collections.abc import Callable
from typing import Any

import torch

import tensorweld
from bench.zoo import FirstOutput

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOPICS = ("objects", "execmodel", "exceptions", "naming", "types", "import", "function", "class")


def paragraphs() -> list[str]:
    return [" ".join(pydoc_data.topics.topics[topic].split()) for topic in TOPICS]


def compiled(model: torch.nn.Module, example: tuple[torch.Tensor, ...], precision: str, backend: str) -> Any:
    program = torch.export.export(model, example)
    # Without an example, the build does not run the model.
    program.example_inputs = None
    return tensorweld.compile(program, backend=backend, precision=precision)


def embeddings(precisions: list[str], backend: str) -> None:
    from transformers import AutoModel, AutoTokenizer

    sentences = [s for text in paragraphs() for s in re.findall(r"(?<=\. )[A-Z][a-zA-Z ,]{30,140}\.", text)]
    tokenizer: Any = AutoTokenizer.from_pretrained(ENCODER)
    batch = tokenizer(sorted(set(sentences))[:64], padding=True, return_tensors="pt")
    inputs = batch["input_ids"], batch["attention_mask"]
    model = FirstOutput(AutoModel.from_pretrained(ENCODER), "input_ids", "attention_mask").eval()

    def embed(function: Callable[..., torch.Tensor]) -> torch.Tensor:
        return (function(*inputs) * inputs[1][..., None]).sum(1)

    expected = embed(model)
    for precision in precisions:
        cosines = torch.cosine_similarity(embed(compiled(model, inputs, precision, backend)), expected)
        target = " (target: 0.995)" if precision == "fp8" else ""
        print(
            f"{precision}: cosine of {len(cosines)} embeddings {cosines.mean():.5f}, least {cosines.min():.5f}{target}"
        )


def perplexities(precisions: list[str], backend: str, tokens: int) -> None:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(LANGUAGE_MODEL)
    ids = tokenizer(paragraphs(), truncation=True, max_length=tokens, return_tensors="pt")["input_ids"]
    language_model = AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL, dtype=torch.float32)
    language_model.config.use_cache = False
    model = FirstOutput(language_model, "input_ids").eval()

    def perplexity(function: Callable[..., torch.Tensor]) -> float:
        return float(torch.nn.functional.cross_entropy(function(ids)[:, :-1].flatten(0, 1), ids[:, 1:].flatten()).exp())

    expected = perplexity(model)
    for precision in precisions:
        actual = perplexity(compiled(model, (ids,), precision, backend))
        target = " (target: under 1%)" if precision == "w8" else ""
        print(f"{precision}: perplexity {actual:.3f} from {expected:.3f}, {actual / expected - 1:+.2%}{target}")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.quality", description=__doc__)
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--embeddings", nargs="*", default=["fp16", "fp8", "int8"], metavar="PRECISION")
    parser.add_argument("--perplexity", nargs="*", default=["w8", "w4"], metavar="PRECISION")
    parser.add_argument("--tokens", type=int, default=128, help="of each of the eight texts")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    if options.embeddings:
        embeddings(options.embeddings, options.backend)
    if options.perplexity:
        perplexities(options.perplexity, options.backend, options.tokens)


if __name__ == "__main__":
    main()
