"""Small models that reach each path of each kernel family. A case gives (module, inputs, the kernels it must use)."""

import torch
import torch.nn.functional as F
from torch import nn

from checking import Function

HALF, BFLOAT, FLOAT = torch.float16, torch.bfloat16, torch.float32


def random(*shape, dtype=HALF):
    return torch.randn(*shape).to(dtype)


def image(*shape, dtype=HALF):
    return random(*shape, dtype=dtype).contiguous(memory_format=torch.channels_last)


def linear(rows, depth, columns, dtype=HALF, kernel="matmul"):
    return nn.Sequential(nn.Linear(depth, columns), nn.GELU()).to(dtype), [random(rows, depth, dtype=dtype)], [kernel]


class Gated(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.norm = nn.RMSNorm(width, eps=1e-6)
        self.first, self.gate, self.up = nn.Linear(width, width), nn.Linear(width, hidden), nn.Linear(width, hidden)
        nn.init.uniform_(self.norm.weight, 0.5, 1.5)

    def forward(self, x):
        x = self.norm(self.first(x))
        return F.silu(self.gate(x)) * self.up(x)


class PostNorm(nn.Module):
    """The norm feeds a matmul and a residual. `mean` shifts its rows, and one channel is an outlier."""

    def __init__(self, width, mean):
        super().__init__()
        self.first, self.norm, self.second = nn.Linear(width, width), nn.LayerNorm(width), nn.Linear(width, width)
        nn.init.uniform_(self.norm.weight, 0.5, 1.5)
        nn.init.normal_(self.norm.bias)
        self.first.bias.data += mean
        self.first.bias.data[3] += mean / 4

    def forward(self, x):
        x = self.norm(self.first(x) + x)
        return self.second(x) + x


class Downsampling(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(128, 64, 3, stride=2, padding=1), nn.Conv2d(64, 96, 1)
        self.shortcut = nn.Conv2d(128, 96, 1, stride=2)

    def forward(self, x):
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def convolution(channels, outputs, size, side, batch=1, dtype=HALF, kernels=("matmul",), **options):
    module = nn.Sequential(nn.Conv2d(channels, outputs, size, **options), nn.ReLU()).to(dtype)
    return module, [image(batch, channels, side, side + 1, dtype=dtype)], list(kernels)


def attention(heads, queries, keys, size, key_heads=None, mask=None, dtype=HALF, kernels=("attention",), **options):
    def attend(q, k, v, *masks):
        mixed = F.scaled_dot_product_attention(q, k, v, *masks, enable_gqa=key_heads is not None, **options)
        return mixed.transpose(1, 2).flatten(2)

    inputs = [random(2, heads, queries, size, dtype=dtype)]
    inputs += [random(2, key_heads or heads, keys, size, dtype=dtype) for _ in range(2)]
    if mask == "padding":
        inputs.append((torch.arange(keys) < torch.tensor([keys // 3, keys])[:, None])[:, None, None])
    if mask == "window":
        behind = torch.arange(queries)[:, None] + keys - queries - torch.arange(keys)
        # Padding on the left leaves the first queries of one sequence nothing to see.
        inputs.append(
            (behind >= 0) & (behind < 200) & (torch.arange(keys) >= torch.tensor([0, 90])[:, None, None, None])
        )
    if mask == "scattered":
        inputs.append(torch.rand(heads, queries, keys) < 0.5)
    if mask == "added":
        bias = random(2, heads, queries, keys, dtype=dtype)
        inputs.append(bias.masked_fill(bias > 1, -torch.inf))
    return Function(attend), inputs, kernels and list(kernels)


def decode_step(size, length, position, dtype=HALF, batch=2, kernels=("attention_decode",)):
    def step(q, k, v, position, keys, values):
        keys.index_copy_(2, position, k * 2)
        values.index_copy_(2, position, v)
        mask = (torch.arange(length, device=q.device) <= position)[None, None, None]
        return F.scaled_dot_product_attention(q, keys, values, mask, enable_gqa=True)

    caches = {name: random(batch, 2, length, size, dtype=dtype) for name in ("keys", "values")}
    inputs = [random(batch, heads, 1, size, dtype=dtype) for heads in (4, 2, 2)]
    return Function(step, **caches), [*inputs, torch.tensor([position])], list(kernels)


def function(body, *inputs, kernels):
    return Function(body), list(inputs), kernels


def squeeze_excite(batch, side):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.depthwise = nn.Conv2d(96, 96, 5, padding=2, groups=96)
            self.squeeze, self.excite, self.project = nn.Conv2d(96, 6, 1), nn.Conv2d(6, 96, 1), nn.Conv2d(96, 24, 1)

        def forward(self, x):
            x = F.silu(self.depthwise(x))
            return self.project(x * self.excite(F.silu(self.squeeze(x.mean((2, 3), keepdim=True)))).sigmoid())

    return Block().half(), [image(batch, 96, side, side)], None


def grouped_normalization(batch, channels, groups, side, dtype=HALF):
    """Of a channels-last image with a large mean."""

    def normalize(x, scale, bias):
        # PyTorch's own channels-last kernel loses a variance under such a mean.
        return F.silu(F.group_norm(x.contiguous(), groups, scale, bias))

    module = Function(normalize, scale=random(channels, dtype=dtype), bias=random(channels, dtype=dtype))
    return module, [image(batch, channels, side, side + 1, dtype=dtype) + 50], None


class GatedHalves(nn.Linear):
    def forward(self, x):
        values, gates = super().forward(x).chunk(2, -1)
        return values * F.gelu(gates)


def with_ties(*shape, dtype=HALF):
    x = ((torch.randn(*shape) * 30).round() / 7).to(dtype)
    # Converting a tensor can give NaN a sign, by which PyTorch sorts on a GPU.
    x.view(-1)[[1, 3, 4, 6, 8, 9]] = torch.tensor([torch.nan, 0.0, -0.0, -torch.inf, torch.inf, torch.nan], dtype=dtype)
    return x


def sort(x, passes=0, **options):
    kernels = ["tally", "scan", "sort"] * passes or ["sort"]
    return function(lambda x: tuple(x.sort(stable=True, **options)), x, kernels=[*kernels, "map"])


def topk(rows, length, count, launches, **options):
    distinct = torch.randperm(rows * length).view(rows, length) - 1000.5
    return function(lambda x: tuple(x.topk(count, **options)), distinct, kernels=["sort"] * launches + ["map"])


def projections(x, *weights):
    query, key, value = (F.linear(x, weight) for weight in weights)
    return query * torch.cat([key, value, key], 1)


def gated(x, gate, up):
    return F.silu(F.linear(x, gate)) * F.linear(x, up)


class Branches(nn.Module):
    """A chain of small products that does not need the large ones beside it."""

    def __init__(self):
        super().__init__()
        self.large, self.small = (
            nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Tanh()) for _ in range(3))) for _ in range(2)
        )

    def forward(self, x, condition):
        return self.large(x).cumsum(0) * self.small(condition)


CASES = {
    "matmul": lambda: linear(128, 256, 192),
    "matmul_bfloat16": lambda: linear(70, 128, 96, BFLOAT),
    "matmul_odd_sizes": lambda: linear(67, 77, 45),
    "matmul_split_depth": lambda: linear(49, 2048, 128),
    "matmul_long_depth": lambda: linear(20, 12000, 32),
    "matmul_large": lambda: linear(1100, 576, 1000),
    "matmul_float32_split": lambda: linear(130, 520, 100, FLOAT),
    "matmul_float32_split_odd_sizes": lambda: linear(200, 177, 131, FLOAT),
    "matmul_float32": lambda: linear(70, 100, 66, FLOAT, "matmul_plain"),
    "matmul_float64": lambda: linear(70, 40, 130, torch.float64, "matmul_plain"),
    "matmul_float32_large": lambda: linear(1400, 40, 1150, FLOAT),
    "matmul_float32_deep": lambda: (nn.Linear(1152, 70), [random(30, 1152, dtype=FLOAT)], ["matmul_plain", "map"]),
    "matmul_batched": lambda: function(
        lambda a, b: a @ b.mT, random(3, 40, 64), random(3, 50, 64), kernels=["map", "matmul"]
    ),
    "matmul_by_rows_of_an_input": lambda: function(
        torch.matmul, random(2, 70, 520), random(2, 520, 200), kernels=["matmul"]
    ),
    "matmul_scaled_by_a_scalar": lambda: function(
        lambda x, w, s: F.linear(x, w) * (s * s),
        random(9, 64),
        random(32, 64),
        torch.tensor(0.7).half(),
        kernels=["matmul"],
    ),
    "matmul_by_an_input": lambda: function(F.linear, random(70, 200), random(104, 200), kernels=["matmul"]),
    "matmul_by_three_inputs": lambda: function(
        projections, random(70, 72), *(random(columns, 72) / 8 for columns in (192, 64, 64)), kernels=["matmul", "map"]
    ),
    "matmul_gated_by_inputs": lambda: function(
        gated, random(70, 136), random(192, 136) / 8, random(192, 136) / 8, kernels=["matmul"]
    ),
    "matvec_by_an_input": lambda: function(F.linear, random(2, 200), random(104, 200), kernels=["matvec"]),
    "independent_chains": lambda: (
        Branches().half(),
        [random(70, 64), random(1, 64)],
        ["matmul", "matmul", "matvec", "matmul", "matvec", "scan", "matvec", "map"],
    ),
    "matmul_with_moved_rows": lambda: function(
        lambda x, w, y: (x @ w).view(4, 9, 3, 12).permute(1, 2, 0, 3) + y,
        random(36, 64),
        random(64, 36),
        random(9, 3, 4, 12),
        kernels=["map", "matmul"],
    ),
    "matmul_gated": lambda: (Gated(128, 96).half(), [random(33, 128)], ["matmul", "matmul"]),
    "matmul_normalized": lambda: (PostNorm(192, 0).half(), [random(2, 50, 192)], ["matmul", "matmul"]),
    "matmul_normalized_after_reshape": lambda: (
        nn.Sequential(nn.Linear(64, 64), nn.Flatten(0, 1), nn.LayerNorm(64), nn.Linear(64, 32)).half(),
        [random(2, 35, 64)],
        ["matmul", "matmul"],
    ),
    "matmul_normalized_large_mean": lambda: (PostNorm(256, 60).half(), [random(70, 256)], ["matmul", "matmul"]),
    "matvec": lambda: linear(1, 576, 301, kernel="matvec"),
    "matvec_two_rows_bfloat16": lambda: linear(2, 4096, 64, BFLOAT, "matvec"),
    "matvec_long": lambda: linear(1, 30001, 6, kernel="matvec"),
    "matvec_short": lambda: linear(1, 6, 100, kernel="matvec"),
    "matvec_float32": lambda: linear(5, 200, 50, FLOAT, "matvec"),
    "matvec_gated": lambda: (Gated(128, 96).half(), [random(1, 128)], ["matvec", "matvec"]),
    "matvec_normalized_large_mean": lambda: (
        nn.Sequential(nn.LayerNorm(512), nn.Linear(512, 40)).half(),
        [random(2, 512) + 200],
        ["matvec"],
    ),
    "convolution": lambda: convolution(64, 48, 3, 14, batch=2, padding=1),
    "convolution_deep": lambda: convolution(256, 64, 3, 7, padding=1),
    "convolution_strided_dilated": lambda: convolution(128, 32, 3, 17, batch=3, padding=(2, 1), stride=2, dilation=2),
    "convolution_narrow": lambda: convolution(24, 40, 3, 11, padding=1),
    "convolution_stem": lambda: convolution(3, 32, 7, 32, padding=3, stride=2, kernels=["matmul_patches"]),
    "convolution_stem_of_planes": lambda: (
        nn.Conv2d(3, 40, 3, padding=1).bfloat16(),
        [random(2, 3, 9, 21, dtype=BFLOAT)],
        ["matmul_patches", "map"],
    ),
    "convolution_stem_of_even_windows": lambda: convolution(
        2, 16, 4, 37, batch=2, stride=2, kernels=["matmul_patches"]
    ),
    "convolution_patches": lambda: convolution(3, 64, 16, 63, stride=16),
    "convolution_pointwise_strided": lambda: convolution(64, 64, 1, 14, stride=2),
    "convolution_depthwise": lambda: convolution(48, 48, 3, 20, stride=1, padding=1, groups=48, kernels=["map"]),
    "convolution_grouped": lambda: convolution(64, 64, 3, 9, padding=1, groups=4),
    "convolution_small_groups": lambda: convolution(48, 96, 3, 9, padding=1, groups=12, kernels=["map"]),
    "convolution_transposed": lambda: (
        nn.ConvTranspose2d(64, 24, 3, 2, 1, output_padding=1).half(),
        [image(2, 64, 7, 9)],
        ["matmul", "map"],
    ),
    "convolution_float32": lambda: convolution(5, 7, 3, 9, padding=1, dtype=FLOAT, kernels=["matmul_plain"]),
    "convolution_float32_split": lambda: convolution(64, 48, 3, 14, batch=2, padding=1, dtype=FLOAT),
    "convolution_depthwise_large": lambda: convolution(96, 96, 5, 27, batch=8, padding=2, groups=96, kernels=["map"]),
    "convolution_added": lambda: (Downsampling().half(), [image(2, 128, 14, 14)], ["matmul", "matmul"]),
    "convolution_of_doubled_image": lambda: (
        nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(128, 128, 3, padding=1)).half(),
        [image(2, 128, 15, 16)],
        ["matmul", "map"],
    ),
    "group_norm": lambda: grouped_normalization(2, 80, 8, 9),
    "group_norm_large": lambda: grouped_normalization(1, 160, 16, 115),
    "group_norm_float32": lambda: grouped_normalization(3, 12, 3, 5, FLOAT),
    "matmul_gated_halves": lambda: (GatedHalves(64, 96).half(), [random(100, 64)], ["matmul"]),
    "squeeze_excite": lambda: squeeze_excite(1, 9),
    "squeeze_excite_large": lambda: squeeze_excite(6, 28),
    "attention": lambda: attention(2, 128, 128, 64),
    "attention_padded": lambda: attention(3, 50, 100, 32, mask="padding"),
    "attention_added_mask": lambda: attention(2, 70, 77, 80, mask="added"),
    "attention_heads_of_72": lambda: attention(2, 70, 150, 72),
    "attention_heads_of_152": lambda: attention(1, 40, 100, 152),
    "attention_heads_of_8": lambda: attention(2, 40, 100, 8),
    "attention_causal": lambda: attention(4, 300, 300, 128, key_heads=2, is_causal=True),
    "attention_long_bfloat16": lambda: attention(1, 200, 1100, 40, dtype=BFLOAT),
    "attention_window": lambda: attention(2, 450, 450, 64, mask="window", kernels=["mask_bits", "attention"]),
    "attention_scattered_mask": lambda: attention(2, 70, 99, 32, mask="scattered", kernels=["mask_bits", "attention"]),
    "attention_long_padded": lambda: attention(1, 70, 700, 32, mask="padding", kernels=["mask_bits", "attention"]),
    "attention_rising_scores": lambda: function(
        lambda q, k, v: F.scaled_dot_product_attention(q.abs(), k, v),
        random(1, 2, 70, 32),
        random(1, 2, 600, 32) + torch.linspace(-9, 9, 600, dtype=HALF)[:, None],
        random(1, 2, 600, 32),
        kernels=["map", "attention"],
    ),
    "attention_wide_heads": lambda: attention(1, 70, 130, 512, kernels=["attention", "attention", "map"]),
    "attention_spelled_out": lambda: function(
        lambda q, k, v, bias: ((q * 0.2) @ k.mT + bias).softmax(-1) @ v,
        *(random(5, 3, 49, 32) for _ in range(3)),
        random(3, 49, 49),
        kernels=["attention"],
    ),
    "attention_odd_head_size": lambda: attention(2, 40, 40, 36, kernels=["map", "attention", "map"]),
    "attention_float32": lambda: attention(2, 20, 30, 16, dtype=FLOAT, kernels=["attention_plain"]),
    "attention_float32_masked": lambda: attention(
        3, 70, 150, 80, mask="added", dtype=FLOAT, kernels=["attention_plain"]
    ),
    "attention_float32_causal": lambda: attention(
        24, 130, 130, 36, key_heads=6, is_causal=True, dtype=FLOAT, kernels=["attention_plain"]
    ),
    "attention_float64": lambda: attention(2, 20, 30, 16, dtype=torch.float64, kernels=None),
    "attention_one_query": lambda: attention(3, 1, 1500, 96, mask="added", kernels=["attention_decode"]),
    "decode": lambda: decode_step(64, 512, 256),
    "decode_many_sequences": lambda: decode_step(
        32, 300, 140, batch=100, kernels=["scatter", "scatter", "mask_bits", "attention"]
    ),
    "decode_first_position_float32": lambda: decode_step(32, 40, 0, FLOAT),
    "layer_norm": lambda: function(lambda x: F.layer_norm(x, (1000,)), random(37, 1000) + 50, kernels=["reduce"]),
    "layer_norm_of_long_rows": lambda: function(
        lambda x: F.layer_norm(x, (30000,)), random(80, 30000), kernels=["reduce"]
    ),
    "softmax_of_columns": lambda: function(lambda x: x.softmax(1), random(3, 100, 40, dtype=FLOAT), kernels=["reduce"]),
    "sum_of_everything": lambda: function(torch.sum, torch.rand(300, 1000), kernels=["reduce", "reduce"]),
    "sum_of_scattered_axes": lambda: function(
        lambda x: x.sum((0, 2)), torch.randint(9, (5, 7, 33, 3)), kernels=["reduce"]
    ),
    "sum_of_a_prime_count": lambda: function(torch.sum, torch.rand(100003), kernels=["reduce", "map"]),
    "transpose_in_squares": lambda: function(
        lambda x: (x.permute(0, 2, 3, 1) + 1).contiguous(), random(3, 224, 28, 28), kernels=["map"]
    ),
    "pooling_of_planes": lambda: function(lambda x: F.max_pool2d(x, 3, 2, 1), random(2, 24, 29, 30), kernels=["map"]),
    "map_of_odd_sizes": lambda: function(torch.add, random(1023, 1023), random(1023, 1023), kernels=["map"]),
    "independent_maps": lambda: function(
        lambda x, y: (x.exp(), y.flip(0) + 1), random(999), random(7, 9), kernels=["map"]
    ),
    "scatter_add": lambda: function(
        lambda x, i, u: x.index_add(0, i, u),
        torch.zeros(5, 3, dtype=torch.int16),
        torch.randint(5, (200,)),
        torch.randint(9, (200, 3), dtype=torch.int16),
        kernels=["map", "scatter", "map"],
    ),
    "scan_short_rows": lambda: function(lambda x: (x * 2).cumsum(-1), random(70, 13), kernels=["scan"]),
    "scan_two_tiles": lambda: function(lambda x: x.cumsum(-1), random(3, 5000, dtype=FLOAT), kernels=["scan"]),
    "scan_long_row": lambda: function(lambda x: x.cumsum(0), torch.rand(530_001), kernels=["clear", "scan"]),
    "scan_long_masks": lambda: function(lambda x: x.cumsum(1), torch.rand(2, 9000) < 0.5, kernels=["clear", "scan"]),
    "scan_columns": lambda: function(lambda x: x.cumprod(1), torch.rand(2, 300, 5) / 10 + 0.95, kernels=["scan"]),
    "sort_short_rows": lambda: sort(with_ties(70, 13, dtype=FLOAT), descending=True),
    "sort_in_a_block": lambda: sort(with_ties(2, 3000)),
    "sort_columns_int64": lambda: sort(torch.randint(-50, 50, (2, 150, 3)) << 40, dim=1),
    "sort_long_rows": lambda: sort(with_ties(2, 4500, dtype=FLOAT), passes=4),
    "sort_long_row_bfloat16": lambda: sort(with_ties(9000, dtype=BFLOAT), passes=2, descending=True),
    "sort_long_row_int8": lambda: sort(torch.randint(-128, 128, (5000,), dtype=torch.int8), passes=1),
    "topk_of_experts": lambda: topk(33, 60, 4, launches=1),
    "topk_of_a_vocabulary": lambda: topk(2, 20_011, 50, launches=2),
    "topk_many": lambda: topk(1, 9000, 1000, launches=3, largest=False),
    "topk_from_a_shortlist": lambda: function(
        lambda x: tuple(x.topk(600)),
        torch.randperm(20_000).view(2, -1) - 1000.5,
        kernels=["clear", *["shortlist"] * 3, *["sort"] * 3, "map"],
    ),
}
