"""Whole calls of `generate` at batch 1: accelerated, and in transformers with a static cache and `torch.compile`."""

from __future__ import annotations

import argparse
import copy
import functools
from typing import Any

import torch

import tensorweld
from bench import zoo
from bench.whole_calls import measure, print_ratio, print_row

TARGET = 2.0
PEERS = {"eager": {}, "compile": {"cache_implementation": "static"}}  # A static cache makes `generate` compile.


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    decoders = [name.removesuffix("_decode") for name in zoo.MODELS if name.endswith("_decode")]
    parser.add_argument("models", nargs="*", default=decoders[:1], help=f"of {', '.join(decoders)}")
    parser.add_argument("--peers", nargs="*", default=list(PEERS), choices=PEERS, help="compile takes minutes")
    parser.add_argument("--prompt", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=192)
    parser.add_argument("--sample", action="store_true", help="with top-k and top-p, in place of greedy search")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    device, dtype = options.device, torch.float16 if options.device == "cuda" else torch.float32

    for name in options.models:
        model: Any = zoo.build(f"{name}_decode", 1, device, dtype)[0].model
        ids = torch.randint(3, model.config.vocab_size, (1, options.prompt), device=device)
        settings = {"max_new_tokens": options.tokens, "attention_mask": torch.ones_like(ids), "pad_token_id": 0}
        settings |= {"do_sample": True, "top_k": 50, "top_p": 0.9} if options.sample else {}
        print(f"{name}: {options.tokens} tokens after a prompt of {options.prompt}")
        results = []
        for runner in ["tensorweld", *options.peers]:
            subject = copy.deepcopy(model)
            accelerated = tensorweld.accelerate(subject) if runner == "tensorweld" else None
            call = functools.partial(subject.generate, ids, **settings, **PEERS.get(runner, {}))
            results.append(measured := measure(call, device, options.runs, accelerated))
            new, ours = (each.result[0, options.prompt :].tolist() for each in (measured, results[0]))
            same = next((i for i, (a, b) in enumerate(zip(new, ours, strict=False)) if a != b), len(new))
            remark = "" if accelerated or options.sample else f"the first {same} of {len(new)} tokens are ours too"
            print_row(runner, f"{len(new) / measured.seconds:.0f} tokens/s", measured, remark)
        print_ratio(results[0], results[1:], TARGET)


if __name__ == "__main__":
    main()
