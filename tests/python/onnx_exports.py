"""The benchmark's architectures at reduced depth, to be exported to ONNX."""

import timm
import torch
from transformers import WhisperConfig
from transformers.models.whisper.modeling_whisper import WhisperEncoder

from bench import zoo


def _vision(name, side, **options):
    def build(batch):
        model = timm.create_model(name, num_classes=16, **options)
        for norm in model.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.weight.data.uniform_(0.5, 1)
                norm.bias.data.normal_(0.3, 0.1)
                norm.running_var.uniform_(0.5, 1.5)
        return model, (torch.randn(batch, 3, side, side),)

    return build


def _whisper(batch):
    config = WhisperConfig(
        d_model=128, encoder_layers=2, encoder_attention_heads=2, encoder_ffn_dim=256, max_source_positions=48
    )
    config._attn_implementation = "sdpa"
    return zoo.FirstOutput(WhisperEncoder(config), "input_features"), (torch.randn(batch, 80, 96),)


_TEXT = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 300}
MODELS = {
    "resnet": _vision("resnet50", 64, layers=(1, 1, 1, 1), channels=(16, 16, 32, 32)),
    "mobilenetv2": _vision("mobilenetv2_050", 64),
    "efficientnet": _vision("test_efficientnet", 64),
    "vit": _vision("vit_base_patch16_224", 64, img_size=64, depth=2, embed_dim=128, num_heads=2),
    "bert": zoo.text("bert", 32, intermediate_size=256, **_TEXT),
    "roberta": zoo.text("roberta", 32, intermediate_size=256, **_TEXT),
    "distilbert": zoo.text("distilbert", 32, hidden_dim=256, **_TEXT),
    "gpt2": zoo.text("gpt2", 32, bos_token_id=1, eos_token_id=1, **_TEXT),
    "llama": zoo.text("llama", 32, intermediate_size=256, num_key_value_heads=1, **_TEXT),
    "whisper": _whisper,
}


def build(name, dtype):
    torch.manual_seed(0)
    model, inputs = MODELS[name](1)
    zoo.roughen(model)
    return model.eval().to(dtype), tuple(x.to(dtype) if x.is_floating_point() else x for x in inputs)
