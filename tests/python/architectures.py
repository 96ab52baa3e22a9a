"""Architectures from timm, torchvision, transformers and diffusers, as small as each can be, with random weights.

Each entry gives a module and its inputs.
"""

import pytest
import torch
from torch.utils import _pytree as pytree

from bench import zoo

BATCH = 2
VOCABULARY = 96
ENCODER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}
TEXT = ENCODER | {"vocab_size": VOCABULARY, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
DECODER = TEXT | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
BOTH = {
    **{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in [("layers", 1), ("ffn_dim", 48)]},
    **{"d_model": 32, "encoder_attention_heads": 2, "decoder_attention_heads": 2},
}
TOKENS = {name: TEXT[name] for name in ("vocab_size", "pad_token_id", "bos_token_id", "eos_token_id")}
T5 = TOKENS | {"d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 1}
WHISPER = BOTH | TOKENS | {"num_mel_bins": 8, "max_source_positions": 12, "decoder_start_token_id": 3}
UNET = {
    "sample_size": 8,
    "block_out_channels": (16, 32),
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"),
    "up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"),
    "cross_attention_dim": 16,
    "attention_head_dim": 2,
}
VAE = {
    "block_out_channels": (8, 16),
    "norm_num_groups": 4,
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
}


class Tensors(torch.nn.Module):
    """Calls a model by keyword, and gives the floats among its results."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, list(names)

    def forward(self, *inputs):
        results = self.model(**dict(zip(self.names, inputs, strict=True)))
        return [x for x in pytree.tree_leaves(results) if isinstance(x, torch.Tensor) and x.is_floating_point()]


def by_keyword(model, inputs):
    zoo.roughen(model)
    return Tensors(model, inputs), tuple(inputs.values())


def images(size, channels=3):
    return torch.randn(BATCH, channels, size, size)


def tokens(length=9, prefix=""):
    mask = torch.ones(BATCH, length, dtype=torch.long)
    mask[0, -2:] = 0
    return {f"{prefix}input_ids": torch.randint(3, VOCABULARY, (BATCH, length)), f"{prefix}attention_mask": mask}


def with_statistics(model, x):
    """Fresh batch norms are the identity or zero, under which a wrong folding looks right."""
    with torch.no_grad():
        for norm in model.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.weight.uniform_(0.2, 0.6)
                norm.bias.normal_(0.3, 0.1)
                norm.momentum = 1.0
        model.train()(torch.randn(8, *x.shape[1:]))
    return model, (x,)


def from_timm(name, size=32, **options):
    def build():
        import timm

        return with_statistics(timm.create_model(name, num_classes=10, **options), images(size))

    return build


def from_torchvision(make, shape=(3, 32, 32)):
    def build():
        models = pytest.importorskip("torchvision.models")
        return with_statistics(make(models), torch.randn(BATCH, *shape))

    return build


def from_transformers(name, config, inputs=tokens, head="AutoModel"):
    def build():
        import transformers

        settings = transformers.AutoConfig.for_model(name, use_cache=False, **config)
        return by_keyword(getattr(transformers, head).from_config(settings), inputs())

    return build


def from_diffusers(name, config, inputs):
    def build():
        diffusers = pytest.importorskip("diffusers")
        return by_keyword(getattr(diffusers, name)(**config), inputs())

    return build


def pixels(size=32):
    return lambda: {"pixel_values": images(size)}


def translation():
    return tokens() | tokens(5, "decoder_")


def recurrent(kind):
    return lambda: (kind(8, 16, num_layers=2, bidirectional=True, batch_first=True), (torch.randn(BATCH, 4, 8),))


def torch_transformer():
    model = torch.nn.Transformer(32, 2, 1, 1, 48, batch_first=True)
    inputs = {"src": torch.randn(BATCH, 7, 32), "tgt": torch.randn(BATCH, 5, 32)}
    return by_keyword(model, inputs)


TINY_RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
PATCHES = ENCODER | {"image_size": 32, "patch_size": 8}
EXPERTS = DECODER | {"num_local_experts": 4, "num_experts_per_tok": 2}
ONE_EACH = (1, 1, 1, 1)

ARCHITECTURES = {
    "convnext": from_timm("convnext_atto", depths=ONE_EACH, dims=(8, 16, 16, 32), ls_init_value=0.5),
    "efficientnet": from_timm("test_efficientnet"),
    "mixer": from_timm("mixer_s16_224", img_size=32),
    "mobilenet_v3": from_timm("mobilenetv3_small_050", 64),
    "nfnet": from_timm("test_nfnet"),
    "pvt": from_timm("pvt_v2_b0", depths=ONE_EACH, embed_dims=(8, 16, 40, 64)),
    "resnext": from_timm(
        "resnext50_32x4d", 64, layers=ONE_EACH, channels=(16, 16, 32, 32), cardinality=4, base_width=16
    ),
    "swin": from_timm(
        "swin_tiny_patch4_window7_224", img_size=32, embed_dim=16, depths=(2, 2), num_heads=(2, 2), window_size=4
    ),
    "densenet": from_torchvision(lambda m: m.DenseNet(4, (2, 2), 8, num_classes=10)),
    "lraspp": from_torchvision(
        lambda m: m.segmentation.LRASPP(
            m._utils.IntermediateLayerGetter(m.mobilenet_v3_small().features, {"1": "low", "4": "high"}), 16, 40, 5, 16
        )
    ),
    "shufflenet": from_torchvision(lambda m: m.ShuffleNetV2([2, 2, 2], [8, 16, 16, 32, 32], 10), (3, 64, 64)),
    "squeezenet": from_torchvision(lambda m: m.squeezenet1_1(num_classes=10), (3, 35, 35)),
    "vit": from_torchvision(lambda m: torch.nn.Sequential(m.VisionTransformer(32, 8, 2, 2, 32, 48).encoder), (17, 32)),
    "albert": from_transformers("albert", TEXT | {"embedding_size": 16}),
    "bart": from_transformers("bart", BOTH | TOKENS, translation, "AutoModelForSeq2SeqLM"),
    "bert": from_transformers("bert", TEXT),
    "bloom": from_transformers("bloom", TEXT),
    "clip": from_transformers(
        "clip", {"text_config": TEXT, "vision_config": PATCHES, "projection_dim": 16}, lambda: tokens() | pixels()()
    ),
    "deberta": from_transformers("deberta-v2", TEXT | {"relative_attention": True, "pos_att_type": ["p2c", "c2p"]}),
    "detr": from_transformers(
        "detr", BOTH | {"num_queries": 5, "backbone_config": TINY_RESNET}, pixels(), "AutoModelForObjectDetection"
    ),
    "dinov2": from_transformers("dinov2", PATCHES, pixels(48)),
    "falcon": from_transformers("falcon", TEXT),
    "gemma2": from_transformers("gemma2", DECODER | {"sliding_window": 4}),
    "gpt2": from_transformers("gpt2", TEXT, head="AutoModelForCausalLM"),
    "gpt_neox": from_transformers("gpt_neox", TEXT),
    "llama": from_transformers("llama", DECODER, head="AutoModelForCausalLM"),
    "mixtral": from_transformers("mixtral", EXPERTS),
    "qwen3_moe": from_transformers(
        "qwen3_moe",
        DECODER | {"num_experts": 12, "num_experts_per_tok": 1, "moe_intermediate_size": 16},
        lambda: tokens(4),
    ),
    "modernbert": from_transformers("modernbert", TEXT | {"local_attention": 4, "cls_token_id": 0, "sep_token_id": 2}),
    "mpnet": from_transformers("mpnet", TEXT),
    "opt": from_transformers("opt", TEXT | {"ffn_dim": 48, "word_embed_proj_dim": 32}),
    "qwen3": from_transformers("qwen3", DECODER),
    "roberta": from_transformers("roberta", TEXT),
    "segformer": from_transformers(
        "segformer",
        {"depths": ONE_EACH, "hidden_sizes": (8, 16, 40, 64), "decoder_hidden_size": 16},
        pixels(),
        "AutoModelForSemanticSegmentation",
    ),
    "t5": from_transformers("t5", T5, translation, "AutoModelForSeq2SeqLM"),
    "wav2vec2": from_transformers(
        "wav2vec2",
        ENCODER
        | {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 8}
        | {"num_conv_pos_embedding_groups": 2},
        lambda: {"input_values": torch.randn(BATCH, 200)},
        "AutoModelForCTC",
    ),
    "whisper": from_transformers(
        "whisper",
        WHISPER,
        lambda: {"input_features": torch.randn(BATCH, 8, 24)} | tokens(5, "decoder_"),
        "AutoModelForSpeechSeq2Seq",
    ),
    "gru": recurrent(torch.nn.GRU),
    "lstm": recurrent(torch.nn.LSTM),
    "transformer": torch_transformer,
    "dit": from_diffusers(
        "DiTTransformer2DModel",
        {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 2, "sample_size": 8},
        lambda: {"hidden_states": images(8, 4), "timestep": torch.tensor([3, 7]), "class_labels": torch.tensor([1, 2])},
    ),
    "unet": from_diffusers(
        "UNet2DConditionModel",
        UNET,
        lambda: {
            "sample": images(8, 4),
            "timestep": torch.tensor(5),
            "encoder_hidden_states": torch.randn(BATCH, 5, 16),
        },
    ),
    "vae": from_diffusers("AutoencoderKL", VAE, lambda: {"sample": images(16)}),
}
