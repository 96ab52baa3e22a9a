"""Calls with gradients on, through each interface."""

import copy
import gc
import weakref

import pytest
import torch
from torch import nn

import tensorweld
import tensorweld.torch as torch_tensorrt
from checking import Function, device_of
from tensorweld._pytorch import partition
from tensorweld._pytorch.backend import backend as tensorweld_backend


@pytest.fixture(autouse=True)
def engine_calls(monkeypatch):
    """Has an item for each call of a part that `torch.compile` has made."""
    calls, forward = [], partition.Part.forward
    monkeypatch.setattr(partition.Part, "__call__", lambda *values: calls.append(1) or forward(*values))
    torch.compiler.reset()
    return calls


def compiled(model, backend="cpu", dynamic=None, **options):
    return torch.compile(model, backend=tensorweld_backend, dynamic=dynamic, options={"backend": backend, **options})


def accelerated(model):
    return tensorweld.accelerate(model, backend="cpu")


both = pytest.mark.parametrize("speed_up", [compiled, accelerated])


def network(*more):
    return nn.Sequential(nn.Linear(4, 8), *more, nn.Tanh(), nn.Linear(8, 4)).eval()


def gradients(model):
    return [parameter.grad for parameter in model.parameters()]


def assert_same(program, plain, speed_up=compiled, **tolerances):
    """`program(model)` gives the same, and leaves the same weights and gradients."""
    outcomes = []
    for model in speed_up(copy.deepcopy(plain)), plain:
        torch.manual_seed(0)
        outcomes.append((program(model), list(model.parameters()), list(model.buffers()), gradients(model)))
    torch.testing.assert_close(*outcomes, **tolerances)


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        x = torch.randn(3, 4, device=next(model.parameters()).device)
        (model(x).square().sum() + model(-x).sum()).backward()
        optimizer.step()


def test_a_compiled_model_trains(backend, engine_calls):
    assert_same(train, network().to(device_of(backend)), lambda model: compiled(model, backend))
    assert len(engine_calls) == 6


def test_backward_within_a_compiled_function_is_not_traced(engine_calls):
    def step(model):
        model(torch.ones(3, 4)).square().sum().backward()

    plain = network()
    assert_same(lambda model: (step if model is plain else compiled(step))(model), plain, lambda model: model)
    assert len(engine_calls) == 1


def test_an_accelerated_model_with_tied_weights_trains_in_eval():
    plain = nn.Sequential(*(nn.Linear(4, 4) for _ in range(2))).eval()
    plain[1].weight = plain[0].weight
    assert_same(train, plain, accelerated)


@pytest.mark.parametrize(("layer", "cause"), [(nn.Dropout(), "dropout"), (nn.BatchNorm1d(8), "writes to")])
def test_pytorch_runs_what_cannot_be_repeated(layer, cause, engine_calls):
    with pytest.warns(UserWarning, match=f"gradients are on and it .*{cause}"):
        assert_same(train, network(layer).train())
    assert not engine_calls


class Broken(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last, self.unused = (nn.Linear(4, 4) for _ in range(3))

    def forward(self, x):
        y = self.first(x)[:, None]
        y = nn.functional.scaled_dot_product_attention(y, y, y)
        torch._dynamo.graph_break()
        return self.last(y) * y, self.unused(y), y.detach() + 1


def test_inputs_graph_breaks_hooks_and_second_derivatives(engine_calls):
    def program(model):
        model.last.weight.register_hook(lambda gradient: gradient * 2)
        x = torch.randn(3, 5, 4, requires_grad=True)
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # It has a second derivative.
            y, _, constant = model(x)
            [slope] = torch.autograd.grad(y.mul_(2).sum(), x, create_graph=True)
            (slope.square().sum() + y.sum()).backward()
        return x.grad, constant.requires_grad

    assert_same(program, Broken().eval(), lambda model: compiled(model, dynamic=True), rtol=1e-4, atol=1e-4)
    assert len(engine_calls) == 2


def test_one_graph_gives_each_block_its_own_gradients(engine_calls):
    apply = compiled(lambda block, x: block(x).tanh())

    def program(blocks):
        x = torch.randn(2, 4)
        for block in [*blocks, *blocks]:
            x = apply(block, x) if blocks is not plain else block(x).tanh()
        x.sum().backward()

    assert_same(program, plain := nn.ModuleList([nn.Linear(4, 4), nn.Linear(4, 4)]), lambda blocks: blocks)
    assert len(engine_calls) == 4


@both
def test_backward_has_the_autocast_of_its_call(speed_up):
    def program(model):
        with torch.autocast("cpu", torch.bfloat16):
            y = model(torch.randn(3, 4))
        y.sum().backward()

    assert_same(program, network(), speed_up, rtol=0, atol=0)


@both
def test_a_model_may_be_converted_between_calls(speed_up):
    def program(model):
        model(x := torch.randn(3, 4))
        return torch.autograd.grad(model.double().float()(x).sum(), list(model.parameters()))

    assert_same(program, network(), speed_up)


@both
def test_a_weight_must_not_change_before_backward(speed_up):
    y = speed_up(model := network())(torch.randn(3, 4))
    model.load_state_dict(network().state_dict())
    with pytest.raises(tensorweld.Error, match="changed in place"):
        y.sum().backward()


@both
def test_what_the_model_detaches_stays_detached(speed_up):
    model = speed_up(nn.Sequential(nn.Linear(4, 4), Function(lambda y: (y, y.detach() * 2))).eval())
    with torch.no_grad():
        model(x := torch.randn(3, 4))
    assert [y.requires_grad for y in model(x)] == [True, False]


@both
def test_a_deleted_model_is_freed(speed_up):
    speed_up(model := network())(torch.randn(3, 4))
    memory = weakref.ref(model[0].weight.untyped_storage())
    del model
    gc.collect()
    assert memory() is None


def test_results_that_share_memory():
    model = compiled(nn.Sequential(nn.Linear(4, 4), Function(lambda y: (y, y[0]))))
    whole, row = model(torch.randn(3, 4))
    assert torch.equal(row.mul_(2), whole[0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        whole.sum().backward()


@pytest.mark.filterwarnings("ignore:tensorweld leaves a graph")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[0],
        lambda x: x.mul_(2).sum().detach(),
        lambda x: torch.func.grad(lambda y: y.sin().sum())(x),
        lambda x: torch.func.vjp(torch.sin, x)[1](x)[0],
        lambda x: torch.utils.checkpoint.checkpoint(torch.sin, x, use_reentrant=False),
    ],
    ids=["view", "write", "grad", "vjp", "checkpoint"],
)
def test_other_ways_to_a_gradient(function):
    outcomes = []
    for each in compiled(function), function:
        leaf = torch.arange(6.0).view(2, 3).requires_grad_()
        result = each(x := leaf * 1).mul_(3)
        outcomes.append((result, torch.autograd.grad(result.sum() + x.sum(), leaf)))
        with torch.no_grad():
            outcomes[-1] += (each(leaf * 1),)
    torch.testing.assert_close(*outcomes)


def test_frozen_weights_cannot_be_trained():
    with pytest.raises(tensorweld.Error, match="frozen weights"):
        compiled(network(), freeze=True)(torch.randn(3, 4)).sum().backward()


def test_an_engine_refuses_to_cut_a_gradient_off(tmp_path):
    model, x = network(), torch.randn(3, 4, requires_grad=True)
    engine = tensorweld.compile(model, x, backend="cpu")
    engine.save(tmp_path / "model.weld")
    loaded = tensorweld.load(tmp_path / "model.weld", backend="cpu")
    for each in engine, loaded, loaded, torch_tensorrt.compile(model, inputs=[x], device="cpu"):
        torch.testing.assert_close(y := each(x), model(x))
        with pytest.raises(tensorweld.Error, match="gives no gradients"):
            (y + x).sum().backward()
        assert not each(x.detach()).requires_grad


def test_the_drop_in_s_lazy_forms_train():
    assert_same(train, network(), lambda model: torch_tensorrt.compile(model, ir="torch_compile"))
    assert_same(train, network(), torch_tensorrt.MutableTorchTensorRTModule)
