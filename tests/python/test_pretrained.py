"""Trained weights have outliers that random ones lack.

TENSORWELD_TEST_MODELS may name a folder that holds each model in a folder of its own, such as `resnet18.a1_in1k`.
"""

import os
from pathlib import Path

import pytest
import torch

from checking import check, device_of

pytestmark = [
    pytest.mark.pretrained,
    pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=["float32", "float16"]),
]


def local_folder(name):
    root = os.environ.get("TENSORWELD_TEST_MODELS")
    return Path(root, name.split("/")[-1]) if root else None


class SentenceEncoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, mask):
        tokens = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        weights = mask[..., None].to(tokens.dtype)
        return torch.nn.functional.normalize((tokens * weights).sum(1) / weights.sum(1))


def test_minilm_embeds_padded_sentences(dtype, backend):
    from transformers import AutoModel, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = AutoTokenizer.from_pretrained(local_folder(name) or name)
    model = SentenceEncoder(AutoModel.from_pretrained(local_folder(name) or name)).to(dtype)

    def tokens(*sentences):
        batch = tokenizer(list(sentences), padding="max_length", max_length=16, return_tensors="pt")
        return [batch[key].to(device_of(backend)) for key in ("input_ids", "attention_mask")]

    unseen = tokens("A cat sleeps on the sofa.", "Rates rose again.", "The kitten is napping on a couch in the sun.")
    engine = check(model, tokens("Hello.", "A second sentence, a little longer.", "Third"), backend, others=[unseen])
    cat, rates, kitten = engine(*unseen).float()
    assert cat @ kitten > 0.5 > cat @ rates


def test_resnet18_recognises_a_cat(dtype, backend):
    import timm
    from PIL import Image
    from skimage import data

    name = "timm/resnet18.a1_in1k"
    folder = local_folder(name)
    model = timm.create_model(f"local-dir:{folder}" if folder else f"hf-hub:{name}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    photograph = prepare(Image.fromarray(data.chelsea()))[None].to(device_of(backend))
    with torch.no_grad():
        expected = model.to(photograph.device)(photograph).topk(5).indices

    photograph = photograph.to(dtype)
    top = check(model.to(dtype), [photograph], backend)(photograph).topk(5).indices
    # The third and fourth logits are 0.005 apart, under three steps of float16, so their order is not fixed in it.
    arrange = sorted if dtype == torch.float16 else list
    assert arrange(top[0].tolist()) == arrange(expected[0].tolist())
    assert top[0, 0] == expected[0, 0]
    assert 281 <= top[0, 0] <= 285  # ImageNet's domestic cats.
