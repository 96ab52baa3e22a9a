"""Operators that work in place, seen through inputs, buffers and views."""

from argparse import Namespace

import pytest
import torch
import torch.nn.functional as F

import tensorweld
import tensorweld.torch
from checking import Function, check, device_of


def on_an_intermediate(x):
    y = x * 2
    y.relu_().add_(x)
    y *= 3
    return y + 1


def on_an_input(x):
    before = x + 1
    x.mul_(2)
    return before, x


def overwriting_an_input(x):
    x.zero_()
    return x + 1


def through_a_view(x):
    y = x + 1
    y[:, 1:3].neg_()
    y[0] = 7
    return y


def under_a_view(x):
    y = x + 1
    view = y.view(-1)
    y.mul_(2)
    return view


def through_a_view_of_an_input(x):
    x.t()[1].add_(5)
    return x.sum()


def through_an_operator_that_returns_its_argument(x):
    y = x + 1
    y.contiguous().float().relu_()
    return y


def through_dropout(x):
    y = x + 1
    F.dropout(y, 0.5, training=False).relu_()
    return y


def on_a_copy(x):
    x.t().contiguous().zero_()
    x.double().zero_()
    return x + 1


def by_mask_and_index(x):
    y = x.clone()
    y[y > 0] = 0.5
    y[torch.tensor([2, 0], device=x.device)] += 1
    return y


def with_promotion(x):
    y = x.half()
    y += x * 1e-3
    return y


@pytest.mark.parametrize(
    "function",
    [
        on_an_intermediate,
        on_an_input,
        overwriting_an_input,
        through_a_view,
        under_a_view,
        through_a_view_of_an_input,
        through_an_operator_that_returns_its_argument,
        through_dropout,
        on_a_copy,
        by_mask_and_index,
        with_promotion,
    ],
)
def test_writes(function, backend):
    check(function, [torch.randn(3, 4)], backend, others=[[torch.randn(3, 4)]])


def test_an_updated_input_with_other_strides_is_copied_back(backend):
    others = [[torch.randn(4, 3).t()], [torch.randn(3, 9)[:, 1::2]]]
    check(on_an_input, [torch.randn(3, 4)], backend, others=others)


def remember(position, row, cache):
    cache.index_copy_(0, position, row)
    return cache.sum(0)


@pytest.mark.parametrize("cache", [torch.zeros(5, 4), torch.zeros(4, 5).t()], ids=["row_major", "transposed"])
def test_a_cache_carries_over_between_calls(cache, backend):
    calls = [[torch.tensor([position]), torch.randn(1, 4)] for position in (1, 4, 1, 0)]
    check(Function(remember, cache=cache), calls[0], backend, others=calls[1:])


def test_a_buffer_written_through_a_view(backend):
    def shift(row, history):
        history[1:] = history[:-1].clone()
        history[0] = row
        return history.mean(0)

    calls = [[torch.randn(4)] for _ in range(3)]
    check(Function(shift, history=torch.zeros(3, 4)), calls[0], backend, others=calls[1:])


@pytest.mark.parametrize("columns", [slice(None), slice(1, None, 2)], ids=["dense", "with_gaps"])
def test_the_engine_shares_state_with_its_module(columns, backend):
    device = device_of(backend)
    module = Function(lambda x, total: total.add_(x) * 1, total=torch.zeros(2, 8, device=device)[:, columns])
    x = torch.ones_like(module.total)
    engine = tensorweld.compile(module, (x,), backend=backend)
    assert module.total.eq(0).all()
    engine(x)
    assert module.total.eq(1).all()
    module.total.fill_(10)
    assert engine(x).eq(11).all()


def test_a_buffer_that_is_assigned_anew(backend):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros((), dtype=torch.int64))

        def forward(self, x):
            self.count = self.count + 1
            return x * self.count

    check(Counter(), [torch.randn(3)], backend, others=[[torch.randn(3)]])


@pytest.mark.parametrize("norm", [torch.nn.BatchNorm1d, torch.nn.InstanceNorm1d])
def test_a_norm_in_training_mode_updates_its_statistics(norm, backend):
    class Training(norm):
        def train(self, mode=True):
            return self

    others = [[torch.randn(4, 3, 5) * 3 + 1]]
    check(Training(3, affine=True, track_running_stats=True), [torch.randn(4, 3, 5)], backend, others=others)


class Delay(torch.nn.Module):
    """Gives its state from before the call."""

    def forward(self, x):
        before, self.state = self.state, self.state + x
        return before


# PyTorch 2.8 refuses most of them itself, in its own words.
KEEPS_ASSIGNMENTS = torch.__version__ >= "2.9"


def through_numpy(x):
    """Only Dynamo can trace it."""
    return torch.from_numpy(x.numpy() * 2)


def strictly(layer, x):
    return tensorweld.torch.compile(torch.nn.Sequential(Function(through_numpy), layer), inputs=[x], strict=True)


@pytest.mark.parametrize("around", [lambda layer: layer, torch.nn.Sequential], ids=["root", "submodule"])
def test_a_buffer_that_is_returned_and_assigned_anew(around):
    (layer := Delay()).register_buffer("state", torch.zeros(4))
    check(around(layer), [torch.randn(4)], "cpu", others=[[torch.randn(4)]] * 2)


@pytest.mark.skipif(not KEEPS_ASSIGNMENTS, reason="this Dynamo refuses them")
def test_a_strict_trace_keeps_what_is_assigned_to_a_buffer():
    (layer := Delay()).register_buffer("state", torch.zeros(4))
    model = strictly(layer, x := torch.ones(4))
    assert [model(x)[0] for _ in range(3)] == [0, 2, 4] and layer.state[0] == 6


def test_a_write_through_a_view_before_a_branch():
    def function(x):
        y = x * 2
        y[0] = 1
        return torch.cond(y.sum() > 0, torch.sin, torch.cos, (y,))

    check(function, [torch.randn(2, 4)], "cpu")


class Stateful(torch.nn.Module):
    def __init__(self, state, update, read=lambda state: state):
        super().__init__()
        self.state, self.update, self.read = state, update, read

    def forward(self, x):
        self.state = self.update(self.state, x)
        return self.read(self.state) * x


@pytest.mark.filterwarnings("ignore:.*assigned during export")
@pytest.mark.parametrize("compiler", [tensorweld.compile, strictly])
@pytest.mark.parametrize(
    "arguments",
    [
        (torch.zeros(4), torch.add),
        (None, lambda state, x: x if state is None else state + x),
        ((torch.zeros(4),), lambda state, x: (state[0] + x,), lambda state: state[0]),
        ([], lambda state, x: state.append(x * 2) or state, sum),
        (Namespace(sum=torch.zeros(4)), lambda s, x: setattr(s, "sum", s.sum + x) or s, lambda state: state.sum),
    ],
    ids=["tensor", "none at first", "tuple", "list", "object"],
)
def test_state_in_a_plain_attribute_is_refused(arguments, compiler):
    with pytest.raises(tensorweld.Error, match=r"by assigning '(1\.)?state" if KEEPS_ASSIGNMENTS else "state"):
        compiler(Stateful(*arguments), torch.randn(4))


@pytest.mark.filterwarnings("ignore:.*assigned during export")
@pytest.mark.parametrize("update", [lambda _, x: x * 2, lambda table, _: torch.arange(4.0) if table is None else table])
def test_what_is_only_kept_or_made_once_is_no_state(update):
    check(Stateful(None, update), [torch.randn(4)], "cpu", others=[[torch.randn(4)]])
