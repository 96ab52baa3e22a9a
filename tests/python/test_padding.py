"""Work on a batch's padding is skipped where no result depends on it. The emulator leaves NaN in what is skipped."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import tensorweld
from checking import check
from tensorweld import _testing

WIDTH = 64

ENDINGS = {
    "mean": lambda x, mask: (x * mask[..., None].to(x.dtype)).sum(1) / mask.sum(1, keepdim=True),
    "first": lambda x, mask: x[:, 0].tanh(),
    "zeroed": lambda x, mask: torch.where(mask[..., None].bool(), x, 0),
    "all": lambda x, mask: x,
    "second": lambda x, mask: x[:, 20],
    "unmasked_mean": lambda x, mask: x.mean(1),
    "shifted_mask": lambda x, mask: (x * mask.flip(0)[..., None].to(x.dtype)).sum(1),
}


class Encoder(nn.Module):
    def __init__(self, ending):
        super().__init__()
        self.ending = ENDINGS[ending]
        self.mix = nn.ModuleList(nn.Linear(WIDTH, 3 * WIDTH) for _ in range(2))
        self.out = nn.ModuleList(nn.Linear(WIDTH, WIDTH) for _ in range(2))
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x, mask):
        for mix, out in zip(self.mix, self.out, strict=True):
            q, k, v = mix(x).unflatten(-1, (3, 1, WIDTH)).permute(2, 0, 3, 1, 4)
            mixed = F.scaled_dot_product_attention(q, k, v, mask.bool()[:, None, None])
            x = self.norm(x + out(mixed.transpose(1, 2).flatten(2)))
        return self.ending(x, mask)


def batch(sequences, length, holes=False):
    mask = torch.arange(length) < torch.randint(1, length + 1, (sequences, 1))
    if holes:
        mask &= torch.rand(sequences, length) < 0.3
        mask[:, 5] = True
    return [torch.randn(sequences, length, WIDTH).half(), mask.long()]


def skipping_steps(ending, inputs):
    steps = _testing.lower(Encoder(ending).half().eval(), tuple(inputs), 90).steps
    return sum("live rows" in step.detail for step in steps)


@pytest.mark.parametrize("ending", ["mean", "first", "zeroed"])
def test_rows_that_no_result_needs_are_skipped(ending):
    assert skipping_steps(ending, batch(24, 100)) >= 3
    assert skipping_steps(ending, batch(4, 100)) == 0


@pytest.mark.parametrize("ending", ["all", "second", "unmasked_mean", "shifted_mask"])
def test_rows_that_a_result_needs_are_not(ending):
    assert skipping_steps(ending, batch(24, 100)) == 0


@pytest.mark.gpu
@pytest.mark.parametrize("ending", ["mean", "first", "zeroed"])
def test_results_do_not_change(ending, cuda):
    check(Encoder(ending).half(), batch(24, 100), cuda, others=[batch(24, 100, holes=True)])


@pytest.mark.gpu
def test_verify_does_not_blame_the_skipped_rows(cuda):
    inputs = batch(24, 100)
    verification = tensorweld.compile(Encoder("mean").half().eval(), tuple(inputs), backend=cuda).verify(*inputs)
    assert verification.passed and verification.kernels_checked > 5


@pytest.mark.gpu
def test_results_do_not_change_at_any_size(cuda):
    sizes = {0: Dim("batch", min=2, max=1000), 1: Dim("length", min=6, max=512)}
    others = [batch(3, 7), batch(650, 70)]
    check(Encoder("mean").half(), batch(600, 20), cuda, others=others, dynamic_shapes=(sizes, sizes))
