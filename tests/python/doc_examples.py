"""The fenced blocks of the README and the docs, and tiny stand-ins for the models and files that they use."""

import re
import shlex
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

import tensorweld
from onnx_checking import parse, randn
from tensorweld import webnn

ROOT = Path(__file__).parents[2]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@dataclass
class Example:
    page: Path
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks():
    """Those that name no language are output or pictures."""
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        text = page.read_text(encoding="utf-8")
        for found in re.finditer(r"^ *```(\w*)\n(.*?)^ *```$", text, re.MULTILINE | re.DOTALL):
            if found[1]:
                yield Example(page, text.count("\n", 0, found.start()) + 2, found[1], textwrap.dedent(found[2]))


def commands():
    """Each command of the shell's blocks."""
    for block in blocks():
        lines = block.text.replace("\\\n", " ").splitlines() if block.language == "sh" else []
        for offset, line in enumerate(lines):
            for command in " ".join(map(shlex.quote, shlex.split(line, comments=True))).split(" '&&' "):
                if command:
                    yield Example(block.page, block.line + offset, "sh", command)


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = torch.nn.Embedding(10, 64), torch.nn.Linear(64, 64)

    def forward(self, ids, mask):
        return self.head(self.words(ids)) * mask[..., None]


def onnx_encoder(ids="ids", mask="mask", result="embedding"):
    inputs = ", ".join(f"int64[batch, length] {name}" for name in (ids, mask) if name)
    return parse(
        f"""encoder ({inputs}) => (float[batch, length, 4] {result}) {{
            kept = {f"Mul({ids}, {mask})" if mask else f"Identity({ids})"}
            {result} = Gather(words, kept)
        }}""",
        words=randn(8000, 4),
    ).SerializeToString()


def onnx_classifier():
    text = (
        "classifier (float[batch, 3, 8, 8] images) => (float[batch, 3, 1, 1] logits) { logits = GlobalMaxPool(images) }"
    )
    return parse(text).SerializeToString()


def write_files():
    """In the current folder."""
    ids = np.ones((2, 5), np.int64)
    Path("model.onnx").write_bytes(onnx_encoder())
    tensorweld.compile("model.onnx", backend="cpu").save("model.weld")
    np.savez("inputs.npz", ids=ids, mask=ids)
    np.save("ids.npy", ids)
    np.save("mask.npy", ids)


def needs_gpu(example):
    """Or the emulator."""
    return example.text.startswith("tensorweld build") or any(word in example.text for word in ("cuda:1", ".culprit"))


def language_model():
    import transformers

    from architectures import DECODER

    transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model("llama", **DECODER)
    ).save_pretrained("llama")
    prompt = {"input_ids": torch.tensor([[3, 4, 5]], device=DEVICE), "max_new_tokens": 3}
    return {"AutoModelForCausalLM": transformers.AutoModelForCausalLM, "name": "llama", "inputs": prompt}


def names_for(code):
    """What a block of Python uses without defining it. Its files are written to the current folder."""
    ids, mask = torch.randint(10, (2, 16), device=DEVICE), torch.ones(2, 16, dtype=torch.long, device=DEVICE)
    model, inputs = Encoder().eval().to(DEVICE), (ids, mask)
    names = {"tensorweld": tensorweld, "torch": torch, "model": model, "ids": ids, "mask": mask, "batches": [inputs]}
    names |= dict.fromkeys(("inputs", "example", "example_inputs"), inputs)
    if ".culprit" in code:
        # Only `inputs` overflow float16.
        model, example = torch.nn.Linear(64, 64).to(DEVICE), torch.randn(16, 64, device=DEVICE)
        engine = tensorweld.compile(model, example, backend="cuda", precision="fp16")
        names |= {"model": model, "example": example, "inputs": (example * 1e6,), "engine": engine}
    elif "engine." in code and "engine = " not in code:
        names["engine"] = tensorweld.compile(model, inputs)
    if "input_ids" in code:
        Path("model.onnx").write_bytes(onnx_encoder("input_ids", "attention_mask"))
    if "images" in code:
        Path("model.onnx").write_bytes(onnx_classifier())
        names |= {"images": randn(1, 3, 8, 8), "model": torch.nn.Conv2d(3, 4, 16, 16).eval().to(DEVICE)}
    if "context." in code and "context = " not in code:
        context = names["context"] = webnn.ML().create_context()
        builder = context.create_graph_builder()
        names["graph"] = builder.build({"y": builder.relu(builder.input("x", [2], "float32"))})
    if ".generate(" in code:
        names |= language_model()
    return names
