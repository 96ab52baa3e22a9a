"""Branches, loops, and sizes that depend on data, compiled whole."""

import pytest
import torch
import torchvision
from torch._higher_order_ops.while_loop import while_loop
from torch.export import Dim

import tensorweld
from checking import Function, check, copies, device_of
from tensorweld._pytorch.backend import backend as tensorweld_backend


def waits(engine):
    return sum(step.kernel == "wait" for step in engine.report().steps)


class Exits(torch.nn.Module):
    """Both branches use one layer, and one branch has a branch of its own."""

    def __init__(self):
        super().__init__()
        self.shared, self.deep = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)

    def further(self, x):
        return torch.cond(x.max() > 2, lambda x: self.deep(self.shared(x)), lambda x: x.tanh(), (x,))

    def forward(self, x):
        return torch.cond(x.sum() > 0, self.further, lambda x: self.shared(x).relu(), (x,)) + 1


def halve_until_small(x):
    count = torch.zeros((), dtype=torch.int64, device=x.device)
    return while_loop(lambda i, y: y.abs().max() > 1, lambda i, y: (i + 1, y / 2 + x[0] / 100), (count, x.clone()))


def count_in_python(x):
    steps, y = while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y + x[i] * i), (0, x.clone()))
    return y * steps


def read_numbers(x):
    count = (x[0] > 0).sum().item()
    return x[:, :count] * x.max().item(), x.flatten()[x.argmin().item()], torch.arange(count, device=x.device) + count


def assign_by_mask(x):
    y, mask = x.clone(), x > 0
    y[mask] = x[mask].cumsum(0)
    return y


def route(x):
    """A mixture of experts, as eager models write it."""
    result, choice = torch.zeros_like(x), x[:, :3].argmax(1)
    for expert in range(3):
        (tokens,) = torch.where(choice == expert)
        result.index_add_(0, tokens, x[tokens] * (expert + 1))
    return result


CASES = {
    "nested_branches": (Exits, 2),
    "branches_of_two_shapes": (lambda x: torch.cond(x.sum() > 0, lambda x: x[:1] * 2, lambda x: x + 1, (x,)), 1),
    "branch_on_an_item": (lambda x: torch.cond((x.sum() > 0).item(), lambda: x.sin(), lambda: x.cos()), 1),
    "loop": (halve_until_small, 2),
    "loop_over_an_integer": (count_in_python, None),
    "numbers": (read_numbers, 1),
    "number_in_arithmetic": (lambda x: x * x.max().item() + x.argmax().item(), 0),
    "nonzero": (lambda x: ((x > 0).nonzero(), x.masked_select(x[0] < 0) * 2, x[0].masked_select(x > 0)), 1),
    "bins": (lambda x: x.abs().flatten().int().bincount(minlength=2), 1),
    "mask": (lambda x: (x[x[:, 0] > 0] @ x.t()).softmax(-1), 1),
    "assignment": (assign_by_mask, 1),
    "unique": (lambda x: x.round().unique(return_inverse=True, return_counts=True), 1),
    "repeats": (lambda x: x.repeat_interleave(x[:, 0].abs().long(), 0), 1),
    "experts": (route, 1),
}


@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name, backend):
    if name in ("loop_over_an_integer", "numbers") and torch.__version__ < "2.9":
        pytest.skip("PyTorch cannot yet export it")
    function, expected_waits = CASES[name]
    others = [[torch.rand(3, 4)], [torch.rand(3, 4) * 9], [-torch.rand(3, 4)]]
    engine = check(function() if function is Exits else function, [torch.randn(3, 4) * 2], backend, others=others)
    assert expected_waits in (None, waits(engine))


def test_a_branch_on_a_size_does_not_wait(backend):
    def function(x):
        return torch.cond(x.shape[0] > 4, lambda x: x.sum(0), lambda x: x[0] * 2, (x,))

    shapes = (({0: Dim("rows", min=2, max=20)},),)
    assert (
        waits(check(function, [torch.randn(3, 4)], backend, others=[[torch.randn(9, 4)]], dynamic_shapes=shapes)) == 0
    )


def test_what_the_model_asserts_is_checked(backend):
    def function(x, count):
        n = count.item()
        torch._check(n % 2 == 0)
        return x.narrow(0, 0, n).view(-1, 2)

    x, good, *bad = copies([torch.randn(6), *torch.tensor([4, 3, 8, -2])], device_of(backend))
    engine = tensorweld.compile(Function(function), (x, good), backend=backend)
    for count in bad:
        with pytest.raises(tensorweld.Error, match=r"expected a size|assertion|out of range"):
            engine(x, count)
    assert torch.equal(engine(x, good), x[:4].view(2, 2))


def test_torch_compile_takes_a_branch(backend):
    model, device = Exits().to(device_of(backend)), device_of(backend)
    compiled = torch.compile(model, backend=tensorweld_backend, options={"backend": backend}, fullgraph=True)
    with torch.no_grad():
        for x in (torch.rand(3, 4, device=device) * 9, -torch.rand(3, 4, device=device)):
            torch.testing.assert_close(compiled(x), model(x))


def boxes(count, extent=100):
    corners = torch.rand(count, 2) * extent
    return torch.cat([corners, corners + torch.rand(count, 2) * extent / 2], 1)


@pytest.mark.filterwarnings("ignore:`create_unbacked_symint` is deprecated")
def test_non_maximum_suppression(backend):
    def function(boxes, scores):
        return boxes[torchvision.ops.nms(boxes, scores, 0.3)]

    # Each box of the chain overlaps only its neighbours.
    chain = torch.tensor([0.0, 0, 10, 10]) + torch.arange(150)[:, None] * torch.tensor([4.0, 0, 4, 0])
    others = [[boxes(n), torch.rand(n)] for n in (1, 700)] + [[chain, -torch.arange(150.0)]]
    count = {0: Dim("count", min=1, max=5000)}
    check(function, [boxes(40), torch.rand(40)], backend, others=others, dynamic_shapes=((count, count),))


@pytest.mark.filterwarnings("ignore:`create_unbacked_symint` is deprecated")
def test_segments_are_saved_with_kernels_for_other_gpus(backend, tmp_path):
    def function(boxes, scores):
        return Exits.further(layers, boxes)[torchvision.ops.nms(boxes, scores, 0.3)]

    layers = Exits().requires_grad_(False)
    module, inputs = Function(function), (boxes(30), torch.rand(30))
    module.layers = layers
    tensorweld.compile(module, inputs, backend=backend).save(tmp_path / "model.weld", architectures=["sm_75", "sm_90"])
    torch.testing.assert_close(tensorweld.load(tmp_path / "model.weld", backend=backend)(*inputs), module(*inputs))


@pytest.mark.parametrize(("samples", "aligned"), [(2, False), (-1, False), (-1, True)])
def test_roi_align(samples, aligned, backend):
    def function(x, regions):
        return torchvision.ops.roi_align(x, regions, (3, 2), 0.5, samples, aligned)

    tiny_and_huge = torch.tensor([[5, 5, 5.1, 5.2], [-30, -9, 90, 70], [7, 7, 7, 7]])
    regions = torch.cat([torch.randint(2, (23, 1)), torch.cat([boxes(20, 30) - 4, tiny_and_huge])], 1)
    check(function, [torch.randn(2, 3, 13, 15), regions], backend)


def test_roi_align_keeps_an_infinity_or_a_nan_in_its_regions():
    x = torch.randn(1, 3, 40, 40)
    x[0, :, 3, 3] = torch.tensor([torch.inf, -torch.inf, torch.nan])
    regions = torch.tensor([[0, 0.3, 0.2, 8.1, 8.3], [0, 20, 20, 35, 35]])
    check(lambda *given: torchvision.ops.roi_align(*given, 2), [x, regions], "cpu")


def test_roi_align_of_a_large_image_waits_for_its_number_of_samples():
    regions = torch.cat([torch.zeros(300, 1), boxes(300)], 1)
    assert waits(
        check(lambda *given: torchvision.ops.roi_align(*given, 7), [torch.randn(1, 8, 300, 300), regions], "cpu")
    )


@pytest.mark.gpu
@pytest.mark.parametrize(("count", "length"), [(5, 3000), (50, 5001), (700, 9000)])
def test_top_k_that_is_tuned_for_many_rows(count, length, cuda):
    def compiler(module, example):
        many = example[0].new_empty(20_000, length)
        shapes = (({0: Dim("rows", min=1, max=20_000)},),)
        return tensorweld.compile(module, (many,), backend=cuda, dynamic_shapes=shapes)

    rising = torch.arange(float(length))
    rows = torch.stack([torch.randperm(length).float(), rising, -rising])
    check(lambda x: tuple(x.topk(count)), [rows], cuda, compiler=compiler)


@pytest.mark.gpu
def test_one_engine_sorts_and_scans_every_length(cuda):
    def function(x):
        return x.sort(stable=True).indices, x.topk(2).values, x.float().cumsum(1)

    others = [[torch.randn(2, length).half()] for length in (2, 64, 65, 4097)]
    check(function, [torch.randn(2, 50).half()], cuda, others=others, dynamic_shapes=(({1: Dim("length", min=2)},),))
