"""Whole architectures at small sizes, with random weights."""

import pytest
import timm
import torch
from torch.export import Dim

from bench import zoo
from checking import check

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=["float32", "float16"])


def vision(name, size=64, **options):
    def build(batch):
        model = timm.create_model(name, num_classes=200, **options)
        with torch.no_grad():
            for norm in model.modules():
                if isinstance(norm, torch.nn.BatchNorm2d):
                    norm.weight.uniform_(0.2, 0.6)
                    norm.bias.normal_(0.3, 0.1)
                    norm.momentum = 1.0
            model.train()(torch.randn(8, 3, size, size))
        return model, (torch.randn(batch, 3, size, size),)

    return build


def whisper_encoder(batch):
    from transformers import WhisperConfig
    from transformers.models.whisper.modeling_whisper import WhisperEncoder

    config = WhisperConfig(
        d_model=64, encoder_layers=2, encoder_attention_heads=2, encoder_ffn_dim=128, max_source_positions=50
    )
    config._attn_implementation = "sdpa"
    return zoo.FirstOutput(WhisperEncoder(config), "input_features"), (torch.randn(batch, 80, 100),)


SMALL_MODELS = {
    "resnet": vision("resnet50", layers=(1, 2, 1, 1), channels=(8, 16, 16, 32)),
    "mobilenet": vision("mobilenetv2_035"),
    "efficientnet": vision("test_efficientnet"),
    "vit": vision("vit_base_patch16_224", 48, img_size=48, embed_dim=64, depth=2, num_heads=2),
    "bert": zoo.bert(hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128),
    "whisper_encoder": whisper_encoder,
    "llama_decode": zoo.llama_decode(128, 192, 2, 4, 2, 300),
}


@pytest.fixture
def build(monkeypatch):
    monkeypatch.setattr(zoo, "MODELS", SMALL_MODELS)
    return lambda name, batch, dtype: zoo.build(name, batch, "cpu", dtype)


@DTYPES
@pytest.mark.parametrize("name", SMALL_MODELS)
def test_architecture(name, dtype, backend, build):
    model, inputs = build(name, 1, dtype)
    check(model, inputs, backend, others=zoo.unseen_inputs(model, inputs))


def test_bert_with_a_varying_batch_and_length(backend, build):
    model, (ids, mask) = build("bert", 3, torch.float16)
    mask[0, 5:] = 0
    sizes = {0: Dim("batch", min=1, max=8), 1: Dim("length", min=2, max=128)}
    others = [(ids[:1, :7], mask[:1, :7]), (ids, mask)]
    check(
        model, (ids[:2, :16].clone(), mask[:2, :16].clone()), backend, others=others, dynamic_shapes=((sizes, sizes),)
    )


@pytest.mark.parametrize(
    "name", ["convnext_atto", "ghostnet_050", "mobilenetv3_small_050", "mobilevit_xxs", "test_nfnet", "pvt_v2_b0"]
)
def test_other_vision_models(name):
    check(*vision(name)(1), "cpu")


@pytest.mark.parametrize("name", ["bloom", "deberta-v2", "gemma2", "gpt2", "modernbert", "mpnet", "roberta"])
def test_other_text_models(name):
    if name == "deberta-v2" and not hasattr(torch.jit, "script"):
        pytest.skip("transformers needs TorchScript for it")
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    model, inputs = zoo.text(name, 12, vocab_size=100, pad_token_id=1, **sizes)(2)
    check(model, inputs, "cpu", others=zoo.unseen_inputs(model, inputs))


@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_recurrent_layers(kind, backend):
    check(kind(8, 16, bidirectional=True), [torch.randn(3, 2, 8)], backend)
